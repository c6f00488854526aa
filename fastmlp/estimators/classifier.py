"""`MLPClassifier`."""

from typing import Any

import numpy as np
from scipy.special import expit, log_expit, log_softmax
from sklearn import neural_network
from sklearn.base import ClassifierMixin, _fit_context
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import column_or_1d
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from ..data.arrays import real_array
from ..data.dataset import Data
from ..formulas import losses
from ..formulas.objective import Loss
from .base import BaseMLP, constraints_of, has_stochastic_solver


class MLPClassifier(ClassifierMixin, BaseMLP):
    """scikit-learn's `MLPClassifier`. docs/sklearn.md describes the options from `dropout` on."""

    _counterpart = neural_network.MLPClassifier
    _parameter_constraints = constraints_of(
        _counterpart, class_weight=[StrOptions({"balanced"}), dict, list, None]
    )

    def __init__(
        self,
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
        class_weight: Any = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _multilabel(self) -> bool:
        return self._label_binarizer.y_type_.startswith("multilabel")

    def _learn_classes(self, y: Any) -> None:
        self._label_binarizer = LabelBinarizer().fit(y)
        self.classes_ = self._label_binarizer.classes_

    def _encode(self, y: Any, first: bool, incremental: bool) -> tuple[np.ndarray, Any]:
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        if isinstance(self.class_weight, list) and y.ndim == 1:
            raise ValueError("class_weight may be a list only for multilabel y")
        if not incremental:
            if first:
                self._learn_classes(y)
            elif not np.array_equal(found := unique_labels(y), self.classes_):
                raise ValueError(
                    "warm_start can only be used where `y` has the same classes as in the previous "
                    f"call to fit. Previously got {self.classes_}, `y` has {found}"
                )
        if not hasattr(self, "_label_binarizer"):  # the fitted attributes were set by hand
            self._learn_classes(self.classes_)
        count = len(self.classes_)
        self.n_outputs_ = count if self._multilabel or count > 2 else 1
        if self._multilabel or y.ndim == 2:
            y = real_array("y", self._label_binarizer.transform(y))
            return y, self.class_weight and compute_sample_weight(self.class_weight, y)
        if not np.isin(y, self.classes_).all():
            raise ValueError(
                f"`y` has classes not in `self.classes_`, {self.classes_}: {np.unique(y)}"
            )
        indices = np.searchsorted(self.classes_, y)
        if self.class_weight is None:
            return indices, None
        present, places = np.unique(indices, return_inverse=True)
        if self.class_weight == "balanced":
            return indices, compute_class_weight("balanced", classes=present, y=indices)[places]
        return indices, compute_class_weight(self.class_weight, classes=self.classes_, y=y)[indices]

    def _loss(self, outputs: int) -> Loss:
        if outputs == 1:
            return losses.binary_cross_entropy
        # scikit-learn sums over the labels.
        return outputs * losses.binary_cross_entropy if self._multilabel else losses.cross_entropy

    def _strata(self, data: Data) -> np.ndarray | None:
        return np.where(data.targets, "True", "False") if self.n_outputs_ == 1 else None

    def _decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Class indices, or a row of 0 and 1 for each multilabel row."""
        if self._multilabel:
            return (probabilities > 0.5).astype(int)
        if probabilities.shape[1] == 1:
            return (probabilities[:, 0] > 0.5) * (len(self.classes_) - 1)
        return probabilities.argmax(axis=1)

    def _score_outputs(self, data: Data, outputs: np.ndarray) -> float:
        right = (self._decide(outputs) == data.targets).reshape(len(data), -1).all(axis=1)
        return float(np.average(right, weights=data.weights))

    @available_if(has_stochastic_solver)
    @_fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Any:
        """One epoch. The first call needs all `classes`."""
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit sees too few rows for class_weight='balanced': give a dict"
            )
        if not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self._learn_classes(y if type_of_target(y).startswith("multilabel") else classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(
                f"classes={classes!r} is not the same as on the first call: {self.classes_!r}"
            )
        return self._fit(X, y, sample_weight, incremental=True)

    def predict(self, X: Any) -> Any:
        probabilities = self._forward(X)
        if self._multilabel:  # sparse where the training labels were
            return self._label_binarizer.inverse_transform(probabilities)
        return self.classes_[self._decide(probabilities)]

    def _logits(self, X: Any) -> np.ndarray:
        """One column for each class or label."""
        logits = self._forward(X, raw=True)
        return np.hstack([-logits, logits]) if logits.shape[1] == 1 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        return expit(self._logits(X)) if getattr(self, "n_outputs_", 0) == 1 else self._forward(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Where a probability underflows, its logarithm comes from the logits and stays finite."""
        probabilities = self.predict_proba(X)
        lost = probabilities < np.finfo(probabilities.dtype).tiny
        if not lost.any():
            return np.log(probabilities)
        logits = self._logits(X)
        exact = (
            log_softmax(logits, axis=1) if self.out_activation_ == "softmax" else log_expit(logits)
        )
        return np.log(probabilities, out=exact, where=~lost)
