"""The seam between training logic and arithmetic.

Rows are given as `order`: int64 row numbers, or a `range` with step 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.errors import DivergenceError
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

    def forward_keeping(
        self, inputs: np.ndarray, raw: bool, step: int | None, by_inputs: bool
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Gradients]]:
        """`forward`, and the function from the gradient at its result to `backward`'s gradients.

        The inputs and the weights must be the same at both calls.
        """

        def backward(upstream: np.ndarray) -> Gradients:
            return self.backward(Data(inputs, upstream), True, raw, step, by_inputs)

        return self.forward(inputs, None, raw, step), backward

    @abstractmethod
    def update(self, gradient: np.ndarray, weight: float) -> float:
        """One optimizer step from a summed gradient. Returns the L2 penalty before the step."""

    @abstractmethod
    def permutation(self, count: int, keys: Sequence[int]) -> np.ndarray:
        """The shuffle of formulas/shuffle.py, as int64."""

    @abstractmethod
    def workspace_bytes(self, batch_size: int) -> int:
        """What training needs beside the model."""

    def train(self, data: Data, order: Order, batch_size: int) -> Sums:
        """A step for each batch. Returns the steps' mean losses, each weighted by its rows."""
        total = Sums()
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            total = total.plus(self.model.lock.alone(self._step, data, rows))
        return total

    def _step(self, data: Data, rows: Order) -> Sums:
        return self.apply(*self.gradient(data, rows, 0), len(rows))

    def apply(self, sums: Sums, gradient: np.ndarray, rows: int) -> Sums:
        """Finish a step whose gradient is known. A batch that weighs nothing is skipped."""
        if not np.isfinite(sums.loss):
            raise DivergenceError
        if not sums.weight:
            return Sums()
        return Sums(sums.mean * rows, rows, self.update(gradient, sums.weight) * rows)

    def forget_plans(self) -> None:  # noqa: B027
        """Called when the model's rule, clipping or scaling has changed."""
