"""`MLPRegressor`."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import RegressorMixin, _fit_context
from sklearn.metrics import r2_score
from sklearn.utils import check_array, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if

from ..data.dataset import Data
from ..engines.engine import Sums
from ..formulas import losses
from ..formulas.objective import Loss
from .base import BaseMLP, constraints_of, has_stochastic_solver


class MLPRegressor(RegressorMixin, BaseMLP):
    """scikit-learn's `MLPRegressor`. docs/sklearn.md describes the options from `dropout` on."""

    _counterpart = neural_network.MLPRegressor
    _parameter_constraints = constraints_of(
        _counterpart,
        loss=[StrOptions({"squared_error", "poisson", "absolute_error", "quantile"})],
        quantile=[Interval(Real, 0, 1, closed="neither")],
    )

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: Any = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: Any = 0.0,
        monitor: str = "score",
        callback: Any = None,
        standardize: bool = False,
        backend: str = "auto",
        threads: int | None = None,
        quantile: float = 0.5,
    ) -> None:
        self._keep(locals())

    def _encode(self, y: Any, first: bool, incremental: bool) -> tuple[np.ndarray, Any]:
        if y.dtype.kind not in "fiu":
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        self.n_outputs_ = y.shape[1] if y.ndim == 2 else 1
        return y, None

    def _loss(self, outputs: int) -> Loss:
        if self.loss == "squared_error":
            return losses.error_energy
        if self.loss == "poisson":
            return outputs * losses.poisson_deviance
        return losses.quantile(q=self.quantile) if self.loss == "quantile" else losses.mae

    def _reported_loss(self, sums: Sums) -> float:
        """scikit-learn descends the sum over outputs of the squared error, but reports the mean."""
        shared_by = self.n_outputs_ if self.loss == "squared_error" else 1
        return (sums.loss / shared_by + sums.penalty) / sums.weight

    def _score_outputs(self, data: Data, outputs: np.ndarray) -> float:
        return float(r2_score(data.targets, outputs, sample_weight=data.weights))

    @available_if(has_stochastic_solver)
    @_fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """One epoch."""
        return self._fit(X, y, sample_weight, incremental=True)

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._forward(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
