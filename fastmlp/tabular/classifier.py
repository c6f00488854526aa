"""`TabularClassifier`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from ..base.checks import real_in
from ..formulas import losses
from .base import BaseTabular, Targets
from .cells import is_missing


def _log_probabilities(logits: np.ndarray, classes: int) -> np.ndarray:
    """Two classes share one output, the second's log odds."""
    if logits.shape[1] == 1:
        logits = (logits * [0.0, 1.0])[:, :classes]
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


class _Classes(Targets):
    def __init__(self, y: np.ndarray, weights: np.ndarray, class_weight: Any) -> None:
        if y.dtype.kind == "O" and any(each is None or each != each for each in set(y)):
            row = next(row for row, label in enumerate(y) if is_missing(label))
            raise ValueError(f"y[{row}] is a missing value; fill it or drop its row")
        check_classification_targets(y)
        self.labels, indices = np.unique(y, return_inverse=True)
        self.classes = len(self.labels)
        self.loss = losses.cross_entropy if self.classes > 2 else losses.binary_cross_entropy
        self.table = self._class_weights(class_weight, np.bincount(indices, weights))

    def _class_weights(self, given: Any, totals: np.ndarray) -> np.ndarray:
        if given is None:
            return np.ones(self.classes)
        if isinstance(given, str) and given == "balanced":
            return totals.mean() / np.where(totals > 0, totals, 1)
        if not isinstance(given, Mapping):
            raise ValueError(f"class_weight must be 'balanced' or a dict, not {given!r}")
        labels = self.labels.tolist()
        # A fold of a search may lack a class, so unknown names are an error only beside omissions.
        if (unknown := set(given) - set(labels)) and set(labels) - set(given):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}")
        return np.array([real_in(f"class_weight[{c!r}]", given.get(c, 1)) for c in labels])

    def encode(self, y: np.ndarray) -> np.ndarray:
        places = {label: place for place, label in enumerate(self.labels.tolist())}
        try:
            return np.fromiter(map(places.__getitem__, y.tolist()), np.intp)
        except KeyError as error:
            raise ValueError(f"y_val holds the class {error}, which y lacks") from None

    def weights(self, targets: np.ndarray) -> np.ndarray:
        return self.table[targets]

    def prior(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        logs = np.log(np.bincount(targets, weights, max(2, self.classes)) + 0.5)
        return logs - logs.mean() if self.classes > 2 else logs[1:] - logs[0]

    def score(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        predicted = _log_probabilities(outputs, self.classes).argmax(axis=1)
        return float(np.average(predicted == targets, weights=weights))

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.labels}


class TabularClassifier(ClassifierMixin, BaseTabular):
    """Classes from a raw table, with no tuning. docs/tables.md describes every argument.

    Example::

        model = TabularClassifier(random_state=0).fit(frame, y)
        model.predict_proba(new_frame)
    """

    __module__ = "fastmlp"

    _task = "tabular classifier"
    classes_: np.ndarray

    def __init__(
        self,
        effort: str = "default",
        *,
        categorical_features: Any = None,
        class_weight: Any = None,
        random_state: Any = None,
        threads: int | None = None,
        backend: str = "auto",
        progress: bool | None = None,
    ) -> None:
        self.effort = effort
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.random_state = random_state
        self.threads = threads
        self.backend = backend
        self.progress = progress

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> Targets:
        return _Classes(y, weights, self.class_weight)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return _log_probabilities(self._outputs(X), len(self.classes_))

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]
