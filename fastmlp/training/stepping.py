"""Single steps for a user's own loop: from rows, or from a gradient."""

from typing import Any

import numpy as np

from ..base.errors import DivergenceError, OutOfRange
from ..data.dataset import Data, checked_like
from ..engines.engine import Engine, Sums
from .learner import Learner
from .loop import ADVICE


def _divergence(learner: Learner, steps_before: float) -> DivergenceError:
    held = "before this step"
    if learner.model.settings.steps > steps_before:
        held = "after this step, with overflowed gradients taken as 0"
    return DivergenceError(
        "training diverged: the loss or its gradient overflowed. "
        f"The model holds the weights from {held}. {ADVICE}"
    )


def step(learner: Learner, X: Any, y: Any, sample_weight: Any) -> float:
    columns = learner.columns.checked(X, y)
    data = Data.read(learner.architecture, X, y, sample_weight)
    if learner.recipe.standardize:  # these two conditions spare calls on a hot path
        learner.require_scaling()
    if learner.rate_is_due:
        learner.ask_schedule()
    rows = len(data.inputs)
    steps = learner.model.settings.steps
    try:
        sums = learner.engine.train(data, range(rows), rows)
    except OutOfRange as error:
        raise data.explain(learner.architecture, error) from None
    except DivergenceError:
        raise _divergence(learner, steps) from None
    learner.columns = columns
    return sums.mean


def update(learner: Learner, gradient: Any) -> None:
    architecture = learner.architecture
    flat = checked_like("gradient", gradient, (architecture.parameter_count,), architecture.dtype)
    learner.ask_schedule()
    steps = learner.model.settings.steps
    try:
        learner.model.lock.alone(_update, learner.engine, flat)
    except DivergenceError:
        raise _divergence(learner, steps) from None


def _update(engine: Engine, flat: np.ndarray) -> None:
    model, settings = engine.model, engine.model.settings
    gradient = np.zeros_like(model.planes[0])
    model.layout.unpack(flat, gradient)
    l2, settings.l2 = settings.l2, 0  # the gradient of `loss_and_gradient` holds it already
    try:
        engine.apply(Sums(weight=1), gradient, rows=1)
    finally:
        settings.l2 = l2
