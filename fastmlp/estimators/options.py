"""The estimators' parameters: which values are valid, and those that the solvers read."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

# scikit-learn has no public way to declare valid parameters.
from sklearn.utils._param_validation import Interval, StrOptions

from ..engines.backends import BACKENDS
from ..formulas.activations import ACTIVATIONS, Activation

SHARED_CONSTRAINTS = {
    "solver": [StrOptions({"lbfgs", "sgd", "adam", "adamw"})],
    "learning_rate": [StrOptions({"constant", "invscaling", "adaptive", "cosine"})],
    "weight_decay": [Interval(Real, 0, None, closed="left")],
    "activation": [StrOptions(set(ACTIVATIONS)), Activation, list, tuple],
    "dropout": [Interval(Real, 0, 1, closed="left"), list, tuple],
    "monitor": [StrOptions({"score", "loss"})],
    "callback": [callable, None],
    "standardize": ["boolean"],
    "backend": [StrOptions({"auto", *BACKENDS})],
    "threads": [Interval(Integral, 1, None, closed="left"), None],
}
CLASSIFIER_CONSTRAINTS = SHARED_CONSTRAINTS | {
    "class_weight": [StrOptions({"balanced"}), dict, list, None],
}
REGRESSOR_CONSTRAINTS = SHARED_CONSTRAINTS | {
    "loss": [StrOptions({"squared_error", "poisson", "absolute_error", "quantile"})],
    "quantile": [Interval(Real, 0, 1, closed="neither")],
}


@dataclass(frozen=True)
class Options:
    """A copy of the parameters that steer a solver."""

    solver: str
    alpha: float
    batch_size: int | str
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    tol: float
    verbose: bool | int
    momentum: float
    nesterovs_momentum: bool
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
    max_fun: int
    weight_decay: float

    @classmethod
    def of(cls, estimator: Any) -> "Options":
        return cls(**{field.name: getattr(estimator, field.name) for field in fields(cls)})

    @property
    def schedule(self) -> str:
        """scikit-learn's own schedules apply only under sgd."""
        applies = self.solver == "sgd" or self.learning_rate == "cosine"
        return self.learning_rate if applies else "constant"

    @property
    def rate_settings(self) -> tuple[str, float, float]:
        """What decides the learning rate. Once one of these changes, the rate starts anew."""
        power = self.power_t if self.schedule == "invscaling" else 0.0
        return self.schedule, self.learning_rate_init, power

    def say(self, message: str) -> None:
        if self.verbose:
            print(message)
