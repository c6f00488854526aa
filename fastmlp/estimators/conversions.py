"""From an estimator to `MLP`, scikit-learn's class and skl2onnx, and back from scikit-learn."""

import copy
from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from ..mlp import MLP
from ..model.optimizers import Adam

SKLEARN_ACTIVATIONS = ("identity", "logistic", "tanh", "relu")


class Conversions:
    """A mixin for `BaseMLP`."""

    _counterpart: ClassVar[Any]  # scikit-learn's class

    def to_mlp(self: Any) -> MLP:
        """A copy of the fitted network, with a new Adam."""
        check_is_fitted(self, "coefs_")
        net = MLP._around(copy.deepcopy(self._learner()))
        net._learner.model.reset_optimizer()
        net.optimizer = Adam(self.learning_rate_init)
        return net

    def to_sklearn(self: Any) -> Any:
        """scikit-learn's estimator with the same predictions, but none of our training options."""
        check_is_fitted(self, "coefs_")
        functions = set(self._learner().architecture.activations)
        if len(functions) > 1 or any(
            not f.builtin or f.name not in SKLEARN_ACTIVATIONS for f in functions
        ):
            raise ValueError(
                f"scikit-learn takes one of {SKLEARN_ACTIVATIONS} for all layers, "
                f"not {self.activation}"
            )
        other = self._counterpart()
        parameters = {name: getattr(self, name) for name in other.get_params()}
        parameters["activation"] = functions.pop().name if functions else "identity"
        if parameters.get("loss", "poisson") != "poisson":
            parameters["loss"] = "squared_error"
        _copy_fitted(self, other.set_params(**parameters))
        other._no_improvement_count = getattr(self, "_stalls", 0)
        other._best_coefs, other._best_intercepts = copy.deepcopy((other.coefs_, other.intercepts_))
        return other

    @classmethod
    def from_sklearn(cls: Any, other: Any) -> Any:
        """A copy of scikit-learn's fitted estimator. Its optimizer starts afresh."""
        if not isinstance(other, cls._counterpart):
            raise TypeError(f"expected scikit-learn's {cls._counterpart.__name__}, not {other!r}")
        check_is_fitted(other)
        estimator = _copy_fitted(other, cls(**other.get_params()))
        estimator._learner()
        estimator._publish()
        return estimator


def _copy_fitted(source: Any, target: Any) -> Any:
    for name, value in vars(source).items():
        if name.endswith("_") or name == "_label_binarizer":
            setattr(target, name, copy.deepcopy(value))
    return target
