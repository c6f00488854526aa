"""The engine over native kernels: it finds a plan for each call, and runs it in short slices."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..base.buffers import units
from ..base.errors import DivergenceError, OutOfRange
from ..base.machine import default_threads
from ..data.arrays import NATIVE_DTYPES
from ..data.dataset import WINDOW_BYTES, Data
from ..data.sparse import SparseRows
from ..formulas.bodies import PERMUTE
from ..formulas.shuffle import domain_bits
from ..model.model import Model
from . import transposing
from .engine import Engine, Gradients, Order, Sums, selection
from .kernels.catalogue import Backend, Kernel
from .kernels.records import INVALID, KERNEL_TYPE, Shuffle, array_address
from .plan.cost import choose_split
from .plan.jacobians import goes_forward
from .plan.plan import Plan
from .plan.shelves import Shelf, Shelves, bucket
from .plan.task import Goal, Split, Task
from .team import free_team

MANY_STEPS = 16
FEW_ROWS = 1024


def _task(goal: Goal, rows: int, data: Data, **options: Any) -> Task:
    inputs, entries = data.inputs, 0
    if data.sparse:  # the next power of two, so that similar matrices share a plan
        inputs, entries = inputs.values, 1 << (len(inputs.values) // len(inputs)).bit_length()
    return Task(
        goal,
        rows,
        inputs.dtype,
        entries,
        None if data.targets is None else data.targets.dtype,
        data.labelled,
        data.weights is not None,
        data.factors is not None,
        **options,
    )


def _whole_steps(rows: int, runs: int, rows_per_call: int) -> Iterator[range]:
    size = max(1, rows_per_call // runs) * runs
    return (range(start, min(start + size, rows)) for start in range(0, rows, size))


class NativeEngine(Engine):
    def __init__(self, model: Model, threads: int | None, backend: Backend, bf16: bool) -> None:
        super().__init__(model, threads)
        self.name = backend.name
        self.backend = backend
        self.bf16 = bf16
        self.dtype = model.architecture.dtype
        self.layers = model.architecture.layers
        self._convertible_rows = 4 * WINDOW_BYTES // (8 * self.layers[0])  # at a time
        self._shelves = Shelves()

    def forget_plans(self) -> None:
        self._shelves = Shelves()  # plans that are running now go back to the old ones

    def _split(self, task: Task) -> Split:
        threads = self.threads or default_threads()
        return choose_split(self.model.architecture, self.backend.target, task, threads)

    def dry_plan(self, task: Task) -> Plan:
        return Plan(self.model, task, self._split(task), self.backend, self.bf16, dry=True)

    def _take(self, task: Task) -> tuple[Plan, Shelf]:
        """A plan, and where to put it back."""
        shelves = self._shelves
        shelf = shelves.get(task)
        if shelf is None:
            shelf = shelves.add(task, self._split(task))
        try:
            return shelf.pop(), shelf
        except IndexError:
            plan = Plan(self.model, shelf.task, shelf.split, self.backend, self.bf16)
        shelves.make_room(shelf, plan)
        return plan, shelf

    def _run(self, plan: Plan, data: Data, order: Order, batch: int) -> Sums:
        """The job only borrows the arrays, so they must live until it returns."""
        job, inputs = plan.job, data.inputs
        if type(inputs) is SparseRows:
            job.indices = array_address(inputs.indices)
            job.offsets = array_address(inputs.offsets)
            inputs = inputs.values
        job.inputs = array_address(inputs)
        if plan.task.targets is not None:
            job.targets = array_address(data.targets)
        if data.extras is not None:
            job.extras = array_address(data.extras)
        if plan.task.weighted:
            job.weights = array_address(data.weights)
        if plan.task.factored:
            job.factors = array_address(data.factors)
        if type(order) is range:
            job.order, job.begin, job.end = None, order.start, order.stop
        else:
            order = np.ascontiguousarray(order, np.int64)
            job.order, job.begin, job.end = array_address(order), 0, len(order)
        job.batch = batch
        if plan.threads > 1:
            job.team = free_team(self.backend, plan.threads)
        if status := self.backend.run(plan.address):
            raise OutOfRange if status == INVALID else DivergenceError
        return Sums(job.loss, job.weight, job.penalty)

    def _is_direct(self, data: Data) -> bool:
        """Centring would fill a sparse matrix, so then its rows are made dense, a few at a time."""
        scaling = self.model.input_scaling
        return data.native and not (scaling and data.sparse and scaling.shift.any())

    def _converted(
        self, data: Data, order: Order, unit: int = 1
    ) -> Iterator[tuple[int, Data, Order]]:
        """(position, data that the kernels can read, its order), in multiples of `unit` rows."""
        if self._is_direct(data):
            yield 0, data, order
            return
        size = max(1, self._convertible_rows // unit) * unit
        for start in range(0, len(order), size):
            piece = data.take(selection(order[start : start + size]))
            if not self._is_direct(piece):
                piece.inputs = piece.inputs.matrix.toarray()
            yield start, piece, range(len(piece))

    def _one_pass(
        self,
        goal: Goal,
        data: Data,
        order: Order,
        outputs: np.ndarray | None = None,
        step: int | None = None,
        first_row: int = 0,
        **options: Any,
    ) -> tuple[Sums, Any]:
        """Take all these rows as one batch. Returns their sums and their gradient, if any."""
        sums, gradient = Sums(), None
        for position, piece, rows in self._converted(data, order):
            task = _task(goal, bucket(len(rows)), piece, dropout=step is not None, **options)
            plan, shelf = self._take(task)
            if outputs is not None:
                written = outputs[position:]
                plan.job.outputs = array_address(written)
            plan.job.step_offset = (step or 0) - int(self.model.settings.steps)
            for start in range(0, len(rows), plan.rows_per_call):
                part = rows[start : start + plan.rows_per_call]
                plan.job.row_offset = first_row + position + start
                sums = sums.plus(self._run(plan, piece, part, len(part)))
                if gradient is not None:
                    gradient += plan.gradient
                elif task.learns and not task.jacobian:
                    gradient = plan.gradient if len(part) == len(order) else plan.gradient.copy()
            shelf.append(plan)
        return sums, gradient

    def forward(
        self, inputs: Any, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        rows = len(inputs)
        outputs = np.empty((rows, self.layers[-1 if layer is None else layer + 1]), self.dtype)
        if type(inputs) is np.ndarray and step is None and inputs.dtype in NATIVE_DTYPES:
            # A short cut for repeated small calls, where each Python operation counts.
            key, known = (rows, inputs.dtype, layer, raw), self._shelves.predicting
            try:
                shelf = known[key]
                plan = shelf.pop()
            except LookupError:
                task = Task("predict", bucket(rows), inputs.dtype, raw=raw, layer=layer)
                plan, shelf = self._take(task)
                if rows <= FEW_ROWS:
                    known[key] = shelf
            if rows <= plan.rows_per_call:
                job = plan.job
                job.inputs, job.outputs = array_address(inputs), array_address(outputs)
                job.begin, job.end, job.batch = 0, rows, rows
                if plan.threads > 1:
                    job.team = free_team(self.backend, plan.threads)
                status = self.backend.run(plan.address)
                shelf.append(plan)
                if status:
                    raise OutOfRange
                return outputs
            shelf.append(plan)
        self._one_pass("predict", Data(inputs), range(rows), outputs, step, raw=raw, layer=layer)
        return outputs

    def evaluate(self, data: Data, order: Order) -> Sums:
        sums, _ = self._one_pass("evaluate", data, order)
        return sums

    def gradient(
        self, data: Data, order: Order, first_row: int | None = None
    ) -> tuple[Sums, np.ndarray]:
        step = None if first_row is None else int(self.model.settings.steps)
        return self._one_pass("gradient", data, order, step=step, first_row=first_row or 0)

    def backward(
        self, data: Data, upstream: bool, raw: bool, step: int | None, by_inputs: bool
    ) -> Gradients:
        at_inputs = None
        if by_inputs and not data.sparse:
            at_inputs = np.empty((len(data), self.layers[0]), self.dtype)
        goal: Goal = "gradient" if at_inputs is None else "backward"
        _, gradient = self._one_pass(
            goal, data, range(len(data)), at_inputs, step, raw=raw, upstream=upstream
        )
        return gradient, at_inputs

    def jacobian(self, inputs: np.ndarray, by_parameters: bool) -> np.ndarray:
        architecture, rows = self.model.architecture, len(inputs)
        width = architecture.parameter_count if by_parameters else self.layers[0]
        flat = np.empty((rows, self.layers[-1] * width), self.dtype)
        goal: Goal = "parameter_jacobian" if by_parameters else "input_jacobian"
        self._one_pass(goal, Data(inputs), range(rows), flat)
        if not by_parameters and goes_forward(architecture):
            return flat.reshape(rows, width, -1).transpose(0, 2, 1)
        return flat.reshape(rows, -1, width)

    def rollout(self, loop: np.ndarray, residual: bool) -> None:
        """One job, whose batches are the steps: its outputs are its own inputs, one step on."""
        runs, rows = loop.shape[1], loop.reshape(-1, self.layers[0])
        plan, shelf = self._take(
            Task("predict", bucket(runs), rows.dtype, loop=True, residual=residual)
        )
        following = rows[runs:]
        plan.job.outputs = array_address(following)
        with contextlib.suppress(OutOfRange):
            for part in _whole_steps(len(following), runs, plan.rows_per_call):
                self._run(plan, Data(rows), part, runs)
        shelf.append(plan)

    def rollout_gradient(self, loop: np.ndarray, slopes: np.ndarray, residual: bool) -> np.ndarray:
        """One batch, whose blocks are the steps. The arrays are read from their ends."""
        runs = loop.shape[1]
        inputs = loop[:-1].reshape(-1, self.layers[0])[::-1]
        targets = slopes.reshape(-1, self.layers[-1])[::-1]
        options: dict[str, Any] = {"upstream": True, "loop": True, "residual": residual}
        task = Task("backward", bucket(runs), inputs.dtype, targets=targets.dtype, **options)
        plan, shelf = self._take(task)
        earlier = targets[runs:]
        plan.job.outputs, plan.job.block = array_address(earlier), runs
        total = np.zeros_like(plan.gradient)
        for part in _whole_steps(len(inputs), runs, plan.rows_per_call):
            self._run(plan, Data(inputs, targets), part, len(part))
            total += plan.gradient
        shelf.append(plan)
        return total

    def update(self, gradient: np.ndarray, weight: float) -> float:
        plan, shelf = self._take(Task("update", 1, self.dtype))
        shelf.append(plan)  # only the holder of the model's lock uses it
        plan.gradient[...] = gradient
        plan.job.given_weight = weight
        return self._run(plan, Data(gradient), range(1), 1).penalty

    def _pieces(
        self, data: Data, order: Order, batch_size: int
    ) -> Iterator[tuple[Data, Order, Callable[..., tuple[int, Sums]]]]:
        if batch_size > self._convertible_rows and not self._is_direct(data):
            yield data, order, self._one_step
            return
        for _, piece, rows in self._converted(data, order, batch_size):
            # A fit keeps its batch size, but single steps come in any size.
            capacity = batch_size if len(rows) > batch_size else bucket(batch_size)
            many_steps = len(rows) >= MANY_STEPS * batch_size
            task = _task("train", capacity, piece, dropout=True, many_steps=many_steps)
            yield piece, rows, functools.partial(self._some_steps, task)

    def _some_steps(
        self, task: Task, data: Data, order: Order, batch_size: int
    ) -> tuple[int, Sums]:
        """As many as one native call should take. Returns their rows and their sums.

        It finds its plan anew, since another thread may have changed the model since the last.
        """
        plan, shelf = self._take(task)
        shelf.append(plan)  # only the holder of the model's lock uses it
        steps = min(plan.rows_per_call // batch_size, plan.steps_per_call)
        if steps == 0:  # even one takes several calls
            return self._one_step(data, order, batch_size)
        order = order[: steps * batch_size]
        rates = self.model.coming_rates(units(len(order), batch_size))
        plan.job.rates = None
        if rates is not None:
            plan.job.rates = array_address(rates)
            self.model.settings.lr = rates[-1]  # for `History`
        return len(order), self._run(plan, data, order, batch_size)

    def permutation(self, count: int, keys: Sequence[int]) -> np.ndarray:
        order, bits = np.empty(count + 1, np.int64), domain_bits(count)
        op = Shuffle(order.ctypes.data, count, 2**bits - 1, bits // 2, *keys)
        self._shuffle(ctypes.addressof(op), 0, 0, 0)
        return order[:count]

    @functools.cached_property
    def _shuffle(self) -> Any:
        return KERNEL_TYPE(self.backend.address(Kernel.of_formula(PERMUTE, self.dtype)))

    def row_major(self, array: np.ndarray) -> np.ndarray:
        return transposing.row_major(self.backend, array)

    def workspace_bytes(self, batch_size: int) -> int:
        task = Task(
            "train", batch_size, self.dtype, targets=self.dtype, dropout=True, many_steps=True
        )
        plan = self.dry_plan(task)
        if plan.rows_per_call >= batch_size:
            return plan.arena.size
        # A step that is cut into calls also holds their summed gradient, and the update's copy.
        return plan.arena.size + 2 * self.model.planes[0].nbytes
