"""Checking a formula's derivative against central differences."""

from typing import Any, NamedTuple

import numpy as np

from .activations import Activation
from .numpy_math import NumpyMath
from .objective import Loss

STEP = 1e-6
SHAPE = 200, 4


class GradientCheck(NamedTuple):
    """The point where the derivative is furthest off. True if it is close enough even there."""

    ok: bool
    at: float
    claimed: float
    measured: float

    def __bool__(self) -> bool:
        return self.ok


def check_gradient(
    formula: Activation | Loss, x: Any = None, targets: Any = None, tolerance: float = 1e-5
) -> GradientCheck:
    """Compare in float64 at the points `x`, (rows, columns): by default, seeded random ones.

    Example: `assert check_gradient(my_activation)`.
    """
    random = np.random.default_rng(0)
    x = np.atleast_2d(np.asarray(2 * random.standard_normal(SHAPE) if x is None else x, "f8"))
    width, extras = x.shape[1], None
    if isinstance(formula, Loss):
        count = max(term.formula.extra_targets for term in formula.terms)
        if targets is None:
            shares = random.dirichlet(np.ones(width), len(x))
            targets = np.hstack([shares, random.uniform(0.1, 1, (len(x), count))])
        targets = np.asarray(targets)
        if count > 0:
            targets, extras = targets[:, :-count], targets[:, -count:]
    m: Any = NumpyMath(x.dtype, width, extras)

    def evaluate(x: Any) -> tuple[Any, Any]:
        """Each element's value and slope."""
        if isinstance(formula, Activation):
            y = formula.value(x, m)
            return y, formula.require_slope()(x, y, m)
        value: Any = 0
        slope: Any = 0
        for term, weight, given in formula.terms:
            value = value + weight * term.value(x, targets, m, **given)
            slope = slope + weight * term.require_slope()(x, targets, m, **given)
        return value, slope

    with np.errstate(all="ignore"):
        values, claimed = (np.broadcast_to(each, x.shape) for each in evaluate(x))
        nudges = STEP * np.eye(x.shape[1])
        changes = [
            np.broadcast_to(evaluate(x + h)[0] - evaluate(x - h)[0], x.shape) for h in nudges
        ]
        measured = np.stack([change.sum(axis=1) for change in changes], axis=1) / (2 * STEP)
        error = np.nan_to_num(abs(claimed - measured) / (1 + abs(measured)), nan=np.inf)
    defined = np.isfinite(values).all(axis=1, keepdims=True)
    if not defined.any():
        raise ValueError(f"{formula} is not finite on any row: give x from its domain")
    worst = np.unravel_index(np.argmax(np.where(defined, error, -1)), x.shape)
    return GradientCheck(
        bool(error[worst] <= tolerance), *(float(a[worst]) for a in (x, claimed, measured))
    )
