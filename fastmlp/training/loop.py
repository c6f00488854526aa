"""The one training loop. `MLP.fit` and the scikit-learn estimators both run it."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from ..base.errors import DivergenceError, OutOfRange
from ..data.dataset import Data
from ..engines.engine import Sums
from ..model.model import Model
from .signals import handlers_between_steps

# Either is enough between two copies of the model for copying to cost next to nothing.
SNAPSHOT_ROWS = 8192
SNAPSHOT_STEPS = 64
ADVICE = "Lower the learning rate, or scale the data (standardize=True)."


class _Fallback:
    """A copy of the model from the start, or from a recent epoch whose loss was still falling."""

    def __init__(self, model: Model, mark: Callable[[], Any]) -> None:
        self.model = model
        self.mark = mark
        self.snapshot = model.snapshot()
        self.marked = mark()
        self.description = "that it had before this call"
        self.least_loss = math.inf
        self.rows = 0.0  # trained on since the snapshot
        self.steps = model.settings.steps  # at the snapshot

    def follow(self, epoch: int, sums: Sums) -> None:
        falling = sums.mean < self.least_loss < math.inf
        self.least_loss = min(self.least_loss, sums.mean)
        self.rows += sums.weight
        steps = self.model.settings.steps
        if falling and (self.rows >= SNAPSHOT_ROWS or steps - self.steps >= SNAPSHOT_STEPS):
            self.snapshot = self.model.snapshot(self.snapshot)
            self.marked = self.mark()
            self.description = f"from after epoch {epoch + 1}"
            self.rows = 0
            self.steps = steps

    def restore(self, rewind: Callable[[Any], None]) -> None:
        self.model.restore(self.snapshot)
        rewind(self.marked)


def train(
    model: Model,
    epochs: Iterable[int],
    train_epoch: Callable[[int], Sums],
    after_epoch: Callable[[Sums], bool],
    *,
    data: Data | None = None,
    validate: Callable[[], None] = lambda: None,
    mark: Callable[[], Any] = lambda: None,
    rewind: Callable[[Any], None] = lambda marked: None,
    restore_best: Callable[[], str | None] = lambda: None,
) -> None:
    """Train until the epochs run out or `after_epoch` returns true. What that raises passes by.

    A bad value in `data`, met in training or by `validate`, shows in the first epoch and leaves
    the model as it was. Divergence leaves it at a recent epoch whose loss was still falling,
    unless `restore_best` restores better weights and says which. `mark` and `rewind` let the
    caller's own state go back with the model's.
    """
    previous: tuple[int, Sums] | None = None
    with handlers_between_steps(model):
        fallback = _Fallback(model, mark)
        for epoch in epochs:
            if previous is not None:  # only now, since nothing falls back on the last epoch
                fallback.follow(*previous)
            try:
                sums = train_epoch(epoch)
                if sums.weight == 0:
                    raise OutOfRange("all sample weights of the training rows are zero")
                validate()
            except OutOfRange as error:
                if data is None:  # a source of chunks, whose earlier steps are kept
                    raise
                if previous is None:
                    fallback.restore(rewind)
                raise data.explain(model.architecture, error) from None
            except DivergenceError as error:
                if data is None and error.args:  # the source's own, since engines give no message
                    raise
                held = restore_best()
                if held is None:
                    fallback.restore(rewind)
                    held = fallback.description
                raise DivergenceError(
                    f"training diverged in epoch {epoch + 1}: the loss or its gradient overflowed. "
                    f"The model holds the weights {held}. {ADVICE}"
                ) from None
            if after_epoch(sums):
                return
            previous = epoch, sums
