"""`MLPClassifier`."""

from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, log_softmax
from sklearn import neural_network
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel, unique_labels

from ..data.arrays import is_sparse, real_array
from ..data.dataset import Data
from ..formulas import losses
from ..formulas.objective import Loss
from .base import BaseMLP, has_stochastic_solver
from .class_weights import ClassWeights
from .conversions import label_binarizer
from .inputs import require_present_targets
from .options import CLASSIFIER_CONSTRAINTS
from .preparer import Call, Rows


class MLPClassifier(ClassifierMixin, BaseMLP):
    """scikit-learn's `MLPClassifier`. docs/sklearn.md describes the options from `dropout` on."""

    __module__ = "fastmlp"  # the path that pickles hold
    _counterpart = neural_network.MLPClassifier
    _parameter_constraints = _counterpart._parameter_constraints | CLASSIFIER_CONSTRAINTS

    classes_: np.ndarray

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
        weight_decay: float = 0.01,
        class_weight: Any = None,
    ) -> None:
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
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _is_multilabel(self, outputs: int) -> bool:
        return outputs > 1 and self.out_activation_ == "logistic"

    def _learn_targets(self, y: Any, call: Call, first: bool) -> None:
        multilabel = y.ndim == 2
        if multilabel and not is_multilabel(y):
            raise ValueError("y has several columns, so it must be multilabel: rows of 0 and 1")
        if call.incremental:
            self._declare_classes(y, call.classes)
        elif first:
            self.classes_ = unique_labels(y)
        elif not np.array_equal(found := unique_labels(y), self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {found}"
            )
        count = len(self.classes_)
        self.n_outputs_ = count if multilabel or count > 2 else 1
        if first:
            self.out_activation_ = "logistic" if multilabel or count <= 2 else "softmax"
            self._carryover.sparse_labels = is_sparse(y)

    def _declare_classes(self, y: Any, classes: Any) -> None:
        require_present_targets("classes", classes)
        if not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self.classes_ = unique_labels(y if y.ndim == 2 else classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(
                f"classes={classes!r} is not the same as on the first call: {self.classes_!r}"
            )

    def _encode(self, y: Any) -> np.ndarray:
        """Class indices, or a row of 0 and 1 for each multilabel row."""
        if (y.ndim == 2) != self._is_multilabel(self.n_outputs_):
            raise ValueError("y must be multilabel if, and only if, the first y was")
        if y.ndim == 2:
            return real_array("y", y)
        if not np.isin(y, self.classes_).all():
            raise ValueError(
                f"`y` has classes not in `self.classes_`, {self.classes_}: {np.unique(y)}"
            )
        return np.searchsorted(self.classes_, y)

    def _class_weights(self, targets: np.ndarray) -> ClassWeights | None:
        if self.class_weight is None:
            return None
        return ClassWeights.read(self.class_weight, self.classes_, targets)

    def _loss(self, outputs: int) -> Loss:
        if outputs == 1 or self._is_multilabel(outputs):
            return outputs * losses.binary_cross_entropy  # scikit-learn sums over the labels
        return losses.cross_entropy

    def _strata(self, data: Data) -> np.ndarray | None:
        """scikit-learn stratifies only two classes, and its messages call them by these names."""
        return np.where(data.targets, "True", "False") if self.n_outputs_ == 1 else None

    def _decide(self, probabilities: np.ndarray) -> np.ndarray:
        """What `_encode` would give for the predicted classes."""
        outputs = probabilities.shape[1]
        if self._is_multilabel(outputs):
            return (probabilities > 0.5).astype(int)
        if outputs > 1:
            return probabilities.argmax(axis=1)
        if len(self.classes_) == 1:
            return np.zeros(len(probabilities), np.intp)
        return (probabilities[:, 0] > 0.5).astype(np.intp)

    def _score_outputs(self, data: Data, outputs: np.ndarray) -> float:
        right = (self._decide(outputs) == data.targets).reshape(len(data), -1).all(axis=1)
        return float(np.average(right, weights=data.weights))

    @available_if(has_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One epoch. The first call needs all `classes`."""
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "partial_fit sees too few rows for class_weight='balanced': give a dict"
            )
        return self._fit(Call(Rows(X, y, sample_weight), incremental=True, classes=classes))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose prediction is right."""
        self._check_scored(y, sample_weight)
        return super().score(X, y, sample_weight)

    def predict(self, X: Any) -> Any:
        probabilities = self._forward(X)
        if self._carryover.sparse_labels:
            binarizer = label_binarizer(self.classes_, multilabel=True, sparse=True)
            return binarizer.inverse_transform(probabilities)
        decided = self._decide(probabilities)
        return decided if decided.ndim == 2 else self.classes_[decided]

    def _logits(self, X: Any) -> np.ndarray:
        """One column for each class or label."""
        logits = self._forward(X, raw=True)
        return np.hstack([-logits, logits]) if logits.shape[1] == 1 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        if getattr(self, "n_outputs_", None) == 1:
            return expit(self._logits(X))  # 1 - p would lose a small probability
        return self._forward(X)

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
