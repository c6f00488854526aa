"""Weighing the recipes by their held-out outputs, which also calibrates the result."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from ..base.machine import limit_blas
from ..formulas.numpy_math import NumpyMath
from ..formulas.objective import Loss

MOST_ROWS = 200_000
# How firmly the shares start out equal, and the offsets at 0: in log-likelihood for a change of 1.
SHARE_PRIOR = 3.0
OFFSET_PRIOR = 0.5
LARGEST_SHARE = 2.0


def blend(
    outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, loss: Loss, classifies: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Shares (recipes,) and offsets (outputs,) for `outputs`: (recipes, rows, outputs).

    The shares need not add up to 1, so their sum is a temperature. The offsets make each class's
    mean probability its frequency, or a quantile cover its share of the rows.
    """
    kept = slice(None, None, len(targets) // MOST_ROWS + 1)
    outputs, targets, weights = outputs[:, kept].astype(np.float64), targets[kept], weights[kept]
    recipes, rows, width = outputs.shape
    wanted = targets[:, None] == np.arange(width) if width > 1 else targets[:, None]
    m: Any = NumpyMath(outputs.dtype, width)
    [(formula, _, parameters)] = loss.terms
    weights = (weights / weights.mean())[:, None]

    def total_and_slopes(z: np.ndarray) -> tuple[float, Any]:
        values: Any = formula.value(z, wanted, m, **parameters)
        slopes = formula.require_slope()(z, wanted, m, **parameters)
        return float(np.sum(values * weights)), slopes * weights

    # An error's scale is unknown, so it counts in units of the mean error, as a likelihood would.
    unit = 1.0 if classifies else max(2 * total_and_slopes(outputs.mean(axis=0))[0] / rows, 1e-12)
    start = np.concatenate([np.full(recipes, 1 / recipes), np.zeros(width)])
    priors = np.repeat([SHARE_PRIOR, OFFSET_PRIOR], [recipes, width])

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        total, slopes = total_and_slopes(np.tensordot(x[:recipes], outputs, 1) + x[recipes:])
        gradient = np.concatenate([np.tensordot(outputs, slopes, 2), slopes.sum(axis=0)]) / unit
        value = total / unit + priors @ (x - start) ** 2
        return value / rows, (gradient + 2 * priors * (x - start)) / rows

    bounds = [(0, LARGEST_SHARE)] * recipes + [(None, None)] * width
    with limit_blas(1):
        best = minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 50}).x
    return best[:recipes], best[recipes:]
