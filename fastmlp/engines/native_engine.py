"""The engine over native kernels: it finds a plan for each call, and runs it in short slices."""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..base.buffers import round_up
from ..base.errors import DivergenceError, OutOfRange
from ..base.machine import default_threads
from ..data.arrays import SparseRows
from ..data.dataset import WINDOW_BYTES, Data
from ..formulas.bodies import PERMUTE
from ..formulas.shuffle import domain_bits
from ..model.model import Model
from .engine import Engine, Gradients, Order, Sums, selection
from .kernels.catalogue import Backend, Kernel
from .kernels.records import INVALID, KERNEL_TYPE, Shuffle, array_address
from .plan.cost import choose_split
from .plan.plan import Plan
from .plan.task import Goal, Task
from .team import free_team

MAX_PLANS = 8
MANY_STEPS = 16


def _bucket(rows: int) -> int:
    """Rounded up to four significant bits, so that similar sizes share a plan."""
    return round_up(rows, 1 << max(0, rows.bit_length() - 4))


def _task(goal: Goal, rows: int, data: Data, **options: Any) -> Task:
    inputs, entries = data.inputs, 0
    if data.sparse:  # the next power of two, so that similar matrices share a plan
        inputs, entries = inputs.values, 1 << (len(inputs.values) // len(inputs)).bit_length()
    return Task(
        goal,
        _bucket(rows),
        inputs.dtype,
        entries,
        None if data.targets is None else data.targets.dtype,
        data.labelled,
        data.weights is not None,
        data.factors is not None,
        **options,
    )


@functools.lru_cache(maxsize=256)
def _dense_prediction(rows: int, dtype: np.dtype, layer: int | None, raw: bool) -> Task:
    return Task("predict", _bucket(rows), dtype, raw=raw, layer=layer)


class NativeEngine(Engine):
    def __init__(self, model: Model, threads: int | None, backend: Backend, bf16: bool) -> None:
        super().__init__(model, threads)
        self.name = backend.name
        self.backend = backend
        self.bf16 = bf16
        self.dtype = model.architecture.dtype
        self.layers = model.architecture.layers
        self._convertible_rows = 4 * WINDOW_BYTES // (8 * self.layers[0])  # at a time
        # Idle plans. A call takes one out while it runs, so concurrent calls each get their own.
        self._plans: dict[Task, Plan] = {}

    def forget_plans(self) -> None:
        self._plans = {}  # a new dict, so that plans now running go back to the old one

    def make_plan(self, task: Task, dry: bool = False) -> Plan:
        threads = self.threads or default_threads()
        split = choose_split(self.model.architecture, self.backend.target, task, threads)
        return Plan(self.model, task, split, self.backend, self.bf16, dry)

    def _take(self, plans: dict[Task, Plan], task: Task) -> Plan:
        if plan := plans.pop(task, None):
            return plan
        for oldest in list(plans)[: 1 - MAX_PLANS]:
            plans.pop(oldest, None)
        return self.make_plan(task)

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
        plans, sums, gradient = self._plans, Sums(), None
        for position, piece, rows in self._converted(data, order):
            task = _task(goal, len(rows), piece, dropout=step is not None, **options)
            plan = self._take(plans, task)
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
                elif task.learns:
                    gradient = plan.gradient if len(part) == len(order) else plan.gradient.copy()
            plans[task] = plan
        return sums, gradient

    def forward(
        self, inputs: Any, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        plans, rows = self._plans, len(inputs)
        outputs = np.empty((rows, self.layers[-1 if layer is None else layer + 1]), self.dtype)
        if type(inputs) is np.ndarray and step is None:
            # A short cut for repeated small calls, where each Python operation counts.
            task = _dense_prediction(rows, inputs.dtype, layer, raw)
            plan = plans.pop(task, None)
            if plan and plan.threads == 1 and rows <= plan.rows_per_call:
                job = plan.job
                job.inputs, job.outputs = array_address(inputs), array_address(outputs)
                job.begin, job.end, job.batch = 0, rows, rows
                if self.backend.run(plan.address):
                    raise OutOfRange
                plans[task] = plan
                return outputs
            if plan:
                plans[task] = plan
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

    def update(self, gradient: np.ndarray, weight: float) -> float:
        plans, task = self._plans, Task("update", 1, self.dtype)
        plans[task] = plan = self._take(plans, task)
        plan.gradient[...] = gradient
        plan.job.given_weight = weight
        return self._run(plan, Data(gradient), range(1), 1).penalty

    def train(self, data: Data, order: Order, batch_size: int) -> Sums:
        batch_size = min(batch_size, len(order))
        total = Sums()
        if not self._is_direct(data):
            if batch_size > self._convertible_rows:
                return super().train(data, order, batch_size)
            for _, piece, rows in self._converted(data, order, batch_size):
                total = total.plus(self.train(piece, rows, batch_size))
            return total

        many_steps = len(order) >= MANY_STEPS * batch_size
        task = _task("train", batch_size, data, dropout=True, many_steps=many_steps)
        while len(order) > 0:
            done, sums = self.model.lock.alone(self._train_briefly, task, data, order, batch_size)
            total, order = total.plus(sums), order[done:]
        return total

    def _train_briefly(
        self, task: Task, data: Data, order: Order, batch_size: int
    ) -> tuple[int, Sums]:
        """As many whole steps as one call should take. Returns their rows and their sums.

        It finds its plan anew, since another thread may have changed the model since the last.
        """
        plans = self._plans
        plans[task] = plan = self._take(plans, task)
        if len(order) <= plan.rows_per_call:
            return len(order), self._run(plan, data, order, batch_size)
        if rows := plan.rows_per_call // batch_size * batch_size:
            return rows, self._run(plan, data, order[:rows], batch_size)
        return batch_size, self._step(data, order[:batch_size])  # which takes several calls

    def permutation(self, count: int, keys: Sequence[int]) -> np.ndarray:
        order, bits = np.empty(count + 1, np.int64), domain_bits(count)
        op = Shuffle(order.ctypes.data, count, 2**bits - 1, bits // 2, *keys)
        self._shuffle(ctypes.addressof(op), 0, 0, 0)
        return order[:count]

    @functools.cached_property
    def _shuffle(self) -> Any:
        return KERNEL_TYPE(self.backend.address(Kernel.of_formula(PERMUTE, self.dtype)))

    def workspace_bytes(self, batch_size: int) -> int:
        rows = _bucket(batch_size)
        task = Task("train", rows, self.dtype, targets=self.dtype, dropout=True, many_steps=True)
        plan = self.make_plan(task, dry=True)
        if plan.rows_per_call >= batch_size:
            return plan.arena.size
        # A step that is cut into calls also holds their summed gradient, and the update's copy.
        return plan.arena.size + 2 * self.model.planes[0].nbytes
