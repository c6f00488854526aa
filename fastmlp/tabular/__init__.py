"""From a raw table to an ensemble of small networks. docs/tables.md describes the method."""

from . import stored
from .classifier import TabularClassifier
from .regressor import TabularRegressor

ESTIMATORS = {kind._task: kind for kind in (TabularClassifier, TabularRegressor)}

__all__ = ["TabularClassifier", "TabularRegressor", "stored"]
