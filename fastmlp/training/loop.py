"""The one training loop. `MLP.fit` and the scikit-learn estimators both run it."""

import math
from collections.abc import Callable
from typing import Any

from ..base.errors import DivergenceError, OutOfRange
from ..data.dataset import Data
from ..engines.engine import Engine, Sums
from .cluster import Cluster
from .feeds import Feed

SNAPSHOT_ROWS = 8192  # between two copies of the model, so that copying costs next to nothing
ADVICE = "Lower the learning rate, or scale the data (standardize=True)."


def train(
    engine: Engine,
    feed: Feed,
    epochs: range,
    batch_size: int,
    after_epoch: Callable[[Sums], bool],
    *,
    data: Data | None = None,
    cluster: Cluster | None = None,
    mark: Callable[[], Any] = lambda: None,
    rewind: Callable[[Any], None] = lambda marked: None,
) -> None:
    """Train until the epochs run out or `after_epoch` returns true.

    A bad value in `data` shows in the first epoch, and leaves the model as it was. Divergence
    leaves it at a recent epoch whose loss was still falling. `mark` and `rewind` let the caller's
    own state go back with the model's.
    """
    model, cluster = engine.model, cluster or Cluster()
    safe, marked, held = model.snapshot(), mark(), "that it had before this call"
    least, rows = math.inf, 0.0
    for epoch in epochs:
        try:
            sums = cluster.train_epoch(engine, feed, epoch, batch_size)
            if not sums.weight:
                raise OutOfRange("all sample weights of the training rows are zero")
            if after_epoch(sums):
                return
        except (OutOfRange, DivergenceError) as error:
            model.restore(safe)
            rewind(marked)
            if isinstance(error, OutOfRange):
                raise (data.explain(model.architecture, error) if data else error) from None
            raise DivergenceError(
                f"training diverged in epoch {epoch + 1}: the loss or its gradient overflowed. "
                f"The model holds the weights {held}. {ADVICE}"
            ) from None
        rows += sums.weight
        if sums.mean < least < math.inf and rows >= SNAPSHOT_ROWS and epoch != epochs[-1]:
            safe, marked, held, rows = (
                model.snapshot(safe),
                mark(),
                f"from after epoch {epoch + 1}",
                0,
            )
        least = min(least, sums.mean)
