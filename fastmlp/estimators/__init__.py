"""scikit-learn's MLP estimators, as adapters over fastmlp's training loop."""

from .classifier import MLPClassifier
from .regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
