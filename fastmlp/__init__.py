"""fastmlp: fast multilayer perceptrons on a CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from .base.errors import BackendError, DivergenceError
from .formulas import activations, losses
from .formulas.activations import activation
from .formulas.functions import Math
from .formulas.gradient_check import check_gradient
from .formulas.lanes import Lanes
from .formulas.objective import loss
from .loading import load
from .mlp import MLP
from .model.optimizers import SGD, Adam, AdamW
from .model.schedules import CosineDecay, EveryStep, ExponentialDecay, ReduceOnPlateau, StepDecay
from .perceptron import Perceptron
from .storage import old_pickles
from .training.history import History

if TYPE_CHECKING:
    from .estimators import MLPClassifier as MLPClassifier
    from .estimators import MLPRegressor as MLPRegressor
    from .tabular import TabularClassifier as TabularClassifier
    from .tabular import TabularRegressor as TabularRegressor

__version__ = "0.2.0"
__all__ = [
    "MLP",
    "SGD",
    "Adam",
    "AdamW",
    "BackendError",
    "CosineDecay",
    "DivergenceError",
    "EveryStep",
    "ExponentialDecay",
    "History",
    "Lanes",
    "Math",
    "Perceptron",
    "ReduceOnPlateau",
    "StepDecay",
    "activation",
    "activations",
    "check_gradient",
    "load",
    "loss",
    "losses",
]

_NEEDING_SKLEARN = {
    "MLPClassifier": ".estimators",
    "MLPRegressor": ".estimators",
    "TabularClassifier": ".tabular",
    "TabularRegressor": ".tabular",
}

old_pickles.install({"MLP": MLP, "load": load})


def __getattr__(name: str) -> Any:
    if name in _NEEDING_SKLEARN:
        return getattr(importlib.import_module(_NEEDING_SKLEARN[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
