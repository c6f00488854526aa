"""`MLPRegressor`."""

from typing import Any, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from ..data.dataset import Data
from ..engines.engine import Sums
from ..formulas import losses
from ..formulas.objective import Loss
from .base import BaseMLP, has_stochastic_solver
from .options import REGRESSOR_CONSTRAINTS
from .preparer import Call, Rows


class MLPRegressor(RegressorMixin, BaseMLP):
    """scikit-learn's `MLPRegressor`. docs/sklearn.md describes the options from `dropout` on."""

    __module__ = "fastmlp"  # the path that pickles hold
    _counterpart = neural_network.MLPRegressor
    _parameter_constraints = _counterpart._parameter_constraints | REGRESSOR_CONSTRAINTS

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
        weight_decay: float = 0.01,
        quantile: float = 0.5,
    ) -> None:
        self.loss = loss
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun
        self.dropout = dropout
        self.monitor = monitor
        self.callback = callback
        self.standardize = standardize
        self.backend = backend
        self.threads = threads
        self.weight_decay = weight_decay
        self.quantile = quantile

    def _learn_targets(self, y: Any, call: Call, first: bool) -> None:
        if first:
            self.n_outputs_ = y.shape[1] if y.ndim == 2 else 1
            self.out_activation_ = "exp" if self.loss == "poisson" else "identity"

    def _encode(self, y: Any) -> np.ndarray:
        if y.dtype.kind in "fiu":
            return y
        return check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")

    def _loss(self, outputs: int) -> Loss:
        if (self.loss == "poisson") != (self.out_activation_ == "exp"):
            raise ValueError(
                f"loss={self.loss!r} does not suit the fitted output function, "
                f"{self.out_activation_!r}: a change to or from 'poisson' needs a new fit"
            )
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
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch."""
        return self._fit(Call(Rows(X, y, sample_weight), incremental=True))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of y's variance that the predictions explain."""
        self._check_scored(y, sample_weight)
        return super().score(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._forward(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
