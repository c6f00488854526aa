"""The engine over native kernels: it finds a plan for each call, and runs it in short slices."""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import SparseRows
from ..data import WINDOW_BYTES, Data
from ..engine import Engine, Order, Sums, selection
from ..errors import DivergenceError, OutOfRange
from ..formulas.bodies import PERMUTE
from ..formulas.shuffle import domain_bits
from ..machine import default_threads
from ..model import Model
from .cost import Task, choose_split
from .plan import Plan
from .records import INVALID, KERNEL_TYPE, Shuffle
from .target import Kernels
from .team import run_on_team

MAX_PLANS = 8
MANY_STEPS = 16


def _bucket(rows: int) -> int:
    """Rounded up to four significant bits, so that similar sizes share a plan."""
    spare = rows.bit_length() - 4
    return rows if spare <= 0 else -(-rows >> spare) << spare


@functools.cache
def _shuffle_kernel(kernels: Kernels) -> Any:
    return KERNEL_TYPE(kernels.formula(PERMUTE, np.dtype("f8")))


class NativeEngine(Engine):
    def __init__(self, model: Model, threads: int | None, kernels: Kernels, bf16: bool) -> None:
        super().__init__(model, threads)
        self.name, self.kernels, self.bf16 = kernels.name, kernels, bf16
        self.dtype, self.layers = model.architecture.dtype, model.architecture.layers
        # Idle plans. A call takes one out while it runs, so concurrent calls each get their own.
        self._plans: dict[tuple[Any, ...], Plan] = {}

    def forget_plans(self) -> None:
        self._plans = {}

    def make_plan(self, task: Task, dry: bool = False) -> Plan:
        threads = self.threads or default_threads()
        split = choose_split(self.model.architecture, self.kernels.target, task, threads)
        return Plan(self.model, task, split, self.kernels, self.bf16, dry)

    def _take(self, key: tuple[Any, ...]) -> Plan:
        plan = self._plans.pop(key, None)
        if plan is None:
            for oldest in list(self._plans)[: -MAX_PLANS + 1]:
                self._plans.pop(oldest, None)
            plan = self.make_plan(Task(*key))
        return plan

    def _key(self, goal: str, rows: int, data: Data, *rest: Any) -> tuple[Any, ...]:
        """A `Task`, as a plain tuple because that is several times quicker to make."""
        inputs, targets = data.inputs, data.targets
        source = (
            1 << (len(inputs.values) // len(inputs)).bit_length() if data.sparse else inputs.dtype
        )
        return (
            goal,
            _bucket(rows),
            source,
            None if targets is None else targets.dtype,
            data.labelled,
            data.weights is not None,
            *rest,
        )

    def _run(self, plan: Plan, data: Data, order: Order, batch: int) -> Sums:
        job, inputs = plan.job, data.inputs
        if type(inputs) is SparseRows:
            job.inputs, job.indices, job.offsets = (
                id(inputs.values),
                id(inputs.indices),
                id(inputs.offsets),
            )
        else:
            job.inputs = id(inputs)
        job.targets, job.weights, job.batch = id(data.targets), id(data.weights), batch
        if type(order) is range:
            job.order, job.begin, job.end = 0, order.start, order.stop
        else:
            job.order, job.begin, job.end = id(order), 0, len(order)
        status = (
            self.kernels.run(plan.address) if plan.threads == 1 else run_on_team(self.kernels, plan)
        )
        if status:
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
        size = max(1, 4 * WINDOW_BYTES // (8 * self.layers[0] * unit)) * unit
        for start in range(0, len(order), size):
            piece = data.take(selection(order[start : start + size]))
            if not self._is_direct(piece):
                piece.inputs = piece.inputs.matrix.toarray()
            yield start, piece, range(len(piece))

    def _one_pass(
        self, goal: str, data: Data, order: Order, *options: Any,
        outputs: np.ndarray | None = None, first_row: int = 0, step: int | None = None,
    ) -> tuple[Sums, Any]:  # fmt: skip
        """Take all these rows as one batch. Returns their sums and their gradient, if any."""
        sums, gradient = Sums(), None
        for position, piece, rows in self._converted(data, order):
            key = self._key(goal, len(rows), piece, *options)
            plan = self._take(key)
            written = None if outputs is None else outputs[position:]
            plan.job.outputs = id(written)
            plan.job.step_offset = 0 if step is None else step - int(self.model.settings.steps)
            for start in range(0, len(rows), plan.rows_per_call):
                part = rows[start : start + plan.rows_per_call]
                plan.job.row_offset = first_row + position + start
                sums = sums.plus(self._run(plan, piece, part, len(part)))
                if plan.task.learns:
                    if gradient is None:
                        gradient = (
                            plan.gradient if len(part) == len(order) else plan.gradient.copy()
                        )
                    else:
                        gradient += plan.gradient
            self._plans[key] = plan
        return sums, gradient

    def forward(
        self, inputs: Any, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        rows = len(inputs)
        outputs = np.empty((rows, self.layers[-1 if layer is None else layer + 1]), self.dtype)
        if type(inputs) is np.ndarray and step is None:
            # A short cut for repeated small calls, where each Python operation counts.
            key = (
                "predict",
                _bucket(rows),
                inputs.dtype,
                None,
                False,
                False,
                False,
                False,
                raw,
                layer,
            )
            plan = self._plans.get(key)
            if (
                plan
                and plan.threads == 1
                and rows <= plan.rows_per_call
                and (plan := self._plans.pop(key, None))
            ):
                job = plan.job
                job.inputs, job.outputs, job.begin, job.end, job.batch = (
                    id(inputs),
                    id(outputs),
                    0,
                    rows,
                    rows,
                )
                status = self.kernels.run(plan.address)
                self._plans[key] = plan
                if status:
                    raise OutOfRange
                return outputs
        options = step is not None, False, raw, layer
        self._one_pass("predict", Data(inputs), range(rows), *options, outputs=outputs, step=step)
        return outputs

    def evaluate(self, data: Data, order: Order) -> Sums:
        return self._one_pass("evaluate", data, order)[0]

    def gradient(
        self, data: Data, order: Order, first_row: int | None = None
    ) -> tuple[Sums, np.ndarray]:
        return self._one_pass(
            "gradient", data, order, first_row is not None, first_row=first_row or 0
        )

    def backward(
        self,
        data: Data,
        upstream: bool,
        raw: bool = False,
        step: int | None = None,
        by_inputs: bool = True,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        by_inputs = by_inputs and not data.sparse
        outputs = np.empty((len(data), self.layers[0]), self.dtype) if by_inputs else None
        task = "backward" if by_inputs else "gradient", data, range(len(data))
        options = step is not None, False, raw, None, upstream
        return self._one_pass(*task, *options, outputs=outputs, step=step)[1], outputs

    def update(self, gradient: np.ndarray, weight: float) -> float:
        key = "update", 1, self.dtype
        plan = self._take(key)
        plan.gradient[...], plan.job.given_weight = gradient, weight
        penalty = self._run(plan, Data(None), range(1), 1).penalty
        self._plans[key] = plan
        return penalty

    def train(self, data: Data, order: Order, batch_size: int) -> Sums:
        batch_size = min(batch_size, len(order))
        if self._is_direct(data):
            key = self._key("train", batch_size, data, True, len(order) >= MANY_STEPS * batch_size)
            plan = self._take(key)
            size = plan.rows_per_call // batch_size * batch_size
            if size >= len(order):
                total = self._run(plan, data, order, batch_size)
            elif size:
                total = Sums()
                for start in range(0, len(order), size):
                    total = total.plus(
                        self._run(plan, data, order[start : start + size], batch_size)
                    )
            self._plans[key] = plan
            if size:
                return total
        elif 8 * self.layers[0] * batch_size <= 4 * WINDOW_BYTES:
            total = Sums()
            for _, piece, rows in self._converted(data, order, batch_size):
                total = total.plus(self.train(piece, rows, batch_size))
            return total
        return super().train(data, order, batch_size)  # each step is too long for one call

    def permutation(self, count: int, keys: Sequence[int]) -> np.ndarray:
        order, bits = np.empty(count + 1, np.int64), domain_bits(count)
        op = Shuffle(order.ctypes.data, count, 2**bits - 1, bits // 2, *keys)
        _shuffle_kernel(self.kernels)(ctypes.addressof(op), 0, 0, 0)
        return order[:count]

    def workspace_bytes(self, batch_size: int) -> int:
        task = Task(
            "train", _bucket(batch_size), self.dtype, self.dtype, dropout=True, many_steps=True
        )
        return self.make_plan(task, dry=True).arena.size
