"""The seam between training logic and arithmetic.

Rows are given as `order`: int64 row numbers, or a `range` with step 1.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base.errors import DivergenceError, OutOfRange
from ..data.arrays import row_major_copy
from ..data.dataset import Data
from ..model.model import Model

Order = np.ndarray | range
Gradients = tuple[np.ndarray, np.ndarray | None]


class Sums(NamedTuple):
    """Totals that divide into a mean loss: (loss + penalty) / weight."""

    loss: float = 0.0
    weight: float = 0.0
    penalty: float = 0.0

    def plus(self, other: "Sums") -> "Sums":
        return Sums(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    @property
    def mean(self) -> float:
        return (self.loss + self.penalty) / self.weight if self.weight else float("nan")


def selection(order: Order) -> slice | np.ndarray:
    return slice(order.start, order.stop) if isinstance(order, range) else order


class Engine(ABC):
    """Methods raise `OutOfRange` on a bad value, and `DivergenceError` on overflow in training.

    Only `train` takes the model's lock, for a few steps at a time. Callers of `forward` and
    `evaluate` go through `lock.read`, and callers of the rest through `lock.alone`.
    """

    name: str

    def __init__(self, model: Model, threads: int | None) -> None:
        self.model, self.threads = model, threads

    @abstractmethod
    def forward(
        self, inputs: object, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        """Predictions; with `raw`, the last layer's sums; or the outputs of hidden `layer`.

        Dropout applies only if `step` is given, with the masks of that step.
        """

    @abstractmethod
    def evaluate(self, data: Data, order: Order) -> Sums:
        """The weighted loss and the weight of these rows."""

    @abstractmethod
    def gradient(
        self, data: Data, order: Order, first_row: int | None = None
    ) -> tuple[Sums, np.ndarray]:
        """Those sums, and the summed gradient in the model's layout, valid until the next call.

        Dropout applies only if `first_row` is given: the place of these rows in the batch.
        """

    @abstractmethod
    def backward(
        self, data: Data, upstream: bool, raw: bool, step: int | None, by_inputs: bool
    ) -> Gradients:
        """The summed loss's gradient in the model's layout, and by the inputs if they are dense.

        With `upstream`, Σ targets * forward(inputs, raw=raw, step=step) stands in for the loss.
        """

    @abstractmethod
    def jacobian(self, inputs: np.ndarray, by_parameters: bool) -> np.ndarray:
        """Of each row's predictions: (rows, outputs, inputs), or by the flat parameters."""

    def rollout(self, loop: np.ndarray, residual: bool) -> None:
        """Run a closed loop in place, on float64 (steps + 1, runs, inputs).

        A row starts with the state. Each step's prediction, plus its state if `residual`, becomes
        the state of the next. After an overflow, the states that follow mean nothing.
        """
        state = slice(self.model.architecture.target_width)
        with contextlib.suppress(OutOfRange), np.errstate(all="ignore"):
            for now, following in pairwise(loop):
                following[:, state] = self.forward(now)[:, state]
                if residual:
                    following[:, state] += now[:, state]

    def rollout_gradient(self, loop: np.ndarray, slopes: np.ndarray, residual: bool) -> np.ndarray:
        """Backpropagation through time: the gradient in the model's layout, as `gradient` gives it.

        `slopes`, float64 (steps + 1, runs, outputs), holds the loss's slope at each state of
        `loop`. It gains what each state adds to the loss through those that follow.
        """
        state = slice(self.model.architecture.target_width)
        total = np.zeros_like(self.model.planes[0])
        for step in reversed(range(len(loop) - 1)):
            data = Data(loop[step], slopes[step + 1])
            gradient, by_inputs = self.backward(data, True, False, None, True)
            total += gradient
            slopes[step, :, state] += by_inputs[:, state]  # type: ignore[index]
            if residual:
                slopes[step] += slopes[step + 1]
        return total

    @abstractmethod
    def update(self, gradient: np.ndarray, weight: float) -> float:
        """One optimizer step from a summed gradient. Returns the L2 penalty before the step."""

    @abstractmethod
    def permutation(self, count: int, keys: Sequence[int]) -> np.ndarray:
        """The shuffle of formulas/shuffle.py, as int64."""

    def row_major(self, array: np.ndarray) -> np.ndarray:
        """A copy of a column-major matrix."""
        return row_major_copy(array)

    @abstractmethod
    def workspace_bytes(self, batch_size: int) -> int:
        """What training needs beside the model."""

    def train(self, data: Data, order: Order, batch_size: int) -> Sums:
        """A step for each batch. Returns the steps' mean losses, each weighted by its rows."""
        batch_size = min(batch_size, len(order))
        total = Sums()
        for piece, rows, train_briefly in self._pieces(data, order, batch_size):
            while len(rows) > 0:
                done, sums = self.model.lock.alone(train_briefly, piece, rows, batch_size)
                total, rows = total.plus(sums), rows[done:]
        return total

    def _pieces(
        self, data: Data, order: Order, batch_size: int
    ) -> Iterable[tuple[Data, Order, Callable[..., tuple[int, Sums]]]]:
        """The rows in whole batches, each piece with what takes some steps on its first rows."""
        return [(data, order, self._one_step)]

    def _one_step(self, data: Data, order: Order, batch_size: int) -> tuple[int, Sums]:
        """Returns how many rows it took, and their sums."""
        rows = order[:batch_size]
        return len(rows), self.apply(*self.gradient(data, rows, 0), len(rows))

    def apply(self, sums: Sums, gradient: np.ndarray, rows: int) -> Sums:
        """Finish a step whose gradient is known. A batch that weighs nothing is skipped."""
        if not np.isfinite(sums.loss):
            raise DivergenceError
        if not sums.weight:
            return Sums()
        if (rates := self.model.coming_rates(1)) is not None:
            self.model.settings.lr = rates[0]
        return Sums(sums.mean * rows, rows, self.update(gradient, sums.weight) * rows)

    def forget_plans(self) -> None:  # noqa: B027
        """Called when the model's rule, clipping or scaling has changed."""
