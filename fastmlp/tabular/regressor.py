"""`TabularRegressor`."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from ..base.checks import look_up, real_in
from ..data.arrays import real_array
from ..data.dataset import check_values
from ..formulas import losses
from ..formulas.objective import ANY_REAL
from .base import BaseTabular, Targets


def _finite(y: np.ndarray) -> np.ndarray:
    values = real_array("y", y).astype(np.float64)
    check_values("y", values, ANY_REAL, values.dtype)
    return values


class _Values(Targets):
    """In standard units: (y - centre) / spread. `quantile` is None for the squared error."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, quantile: float | None) -> None:
        values, weights = _finite(y)[weights > 0], weights[weights > 0]
        self.range = float(values.min()), float(values.max())
        self.quantile = quantile
        self.loss = losses.mse if quantile is None else losses.quantile(q=quantile)
        # In units of the range first, so that no square overflows.
        half_range = (self.range[1] / 2 - self.range[0] / 2) or 1.0
        self.centre = float(np.average(values, weights=weights / weights.sum()))
        deviations = (values - self.centre) / half_range
        if quantile is None:
            spread = np.sqrt(np.average(deviations**2, weights=weights))
        else:  # which a heavy tail inflates less
            spread = np.average(abs(deviations), weights=weights)
        self.spread = float(half_range * spread) or 1.0

    def encode(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # in a row of no weight
            return ((_finite(y) - self.centre) / self.spread).astype(np.float32)

    def prior(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.quantile is None:
            return np.zeros(1)
        return np.quantile(targets, [self.quantile], weights=weights, method="inverted_cdf")

    def score(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        low, high = self.encode(np.array(self.range))
        return float(r2_score(targets, outputs[:, 0].clip(low, high), sample_weight=weights))

    def attributes(self) -> dict[str, Any]:
        return {"target_scaling_": np.array([self.centre, self.spread, *self.range])}


class TabularRegressor(RegressorMixin, BaseTabular):
    """Values from a raw table, with no tuning. docs/tables.md describes every argument.

    Example::

        model = TabularRegressor(random_state=0).fit(frame, y)
        model.predict(new_frame)
    """

    __module__ = "fastmlp"

    _task = "tabular regressor"
    target_scaling_: np.ndarray  # centre, spread, and the least and the greatest target

    def __init__(
        self,
        effort: str = "default",
        *,
        categorical_features: Any = None,
        loss: str = "squared_error",
        quantile: float = 0.5,
        random_state: Any = None,
        threads: int | None = None,
        backend: str = "auto",
        progress: bool | None = None,
    ) -> None:
        self.effort = effort
        self.categorical_features = categorical_features
        self.loss = loss
        self.quantile = quantile
        self.random_state = random_state
        self.threads = threads
        self.backend = backend
        self.progress = progress

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> Targets:
        quantile = real_in("quantile", self.quantile, low=1e-6, high=1)
        quantiles = {"squared_error": None, "absolute_error": 0.5, "quantile": quantile}
        if self.loss == "squared_error" and quantile != 0.5:
            raise ValueError(f"quantile={quantile} needs loss='quantile'")
        return _Values(y, weights, look_up("loss", self.loss, quantiles))

    def predict(self, X: Any) -> np.ndarray:
        """It stays within the range of the training targets."""
        outputs = self._outputs(X)[:, 0]
        centre, spread, least, greatest = self.target_scaling_.tolist()
        return np.minimum(np.maximum(outputs * spread + centre, least), greatest)
