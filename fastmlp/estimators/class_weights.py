"""`class_weight`, as factors that count the same in every batch."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from ..data.dataset import Data
from .carryover import Carryover


class ClassWeights(NamedTuple):
    table: np.ndarray  # (1, classes), or (labels, 2) for multilabel y
    labels: np.ndarray  # (rows, 1) or (rows, labels): each row's column in each row of the table

    @classmethod
    def read(cls, class_weight: Any, classes: np.ndarray, targets: np.ndarray) -> "ClassWeights":
        """`targets` are indices into `classes`, or rows of 0 and 1."""
        labels = targets.reshape(len(targets), -1).astype(np.intp)
        label_count = labels.shape[1]
        if label_count == 1:
            if isinstance(class_weight, list):
                raise ValueError("class_weight may be a list only for multilabel y")
            return cls(_weights(class_weight, classes, labels[:, 0])[None], labels)

        if not np.isin(targets, (0, 1)).all():
            raise ValueError("multilabel y must hold only 0 and 1")
        if class_weight == "balanced":
            class_weight = ["balanced"] * label_count
        if not isinstance(class_weight, list) or len(class_weight) != label_count:
            raise ValueError(
                f"multilabel y takes as class_weight 'balanced' or a list of {label_count} dicts"
            )
        pairs = zip(class_weight, labels.T, strict=True)
        table = np.array([_weights(given, np.arange(2), column) for given, column in pairs])
        return cls(table, labels)

    @property
    def by_row(self) -> np.ndarray:
        return self.table[np.arange(len(self.table)), self.labels].prod(axis=1)

    def mean(self, data: Data, rows: np.ndarray, earlier: Carryover | None) -> float:
        """What to divide the weights by, so that one batch of all `rows` gives the weighted mean.

        `partial_fit` passes what `earlier` calls left, since its rows may be too few to tell.
        """
        if earlier is not None:
            if earlier.class_table is not None and np.array_equal(earlier.class_table, self.table):
                return earlier.class_mean
            if not self._holds_every_class():
                return self._mean_of_even_classes()
        factors = self.by_row[rows]
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        counted = weights[factors > 0].sum()  # the engines leave out a row whose factor is 0
        return float(weights @ factors / counted) if counted > 0 else self._mean_of_even_classes()

    def _holds_every_class(self) -> bool:
        return all(len(np.unique(column)) == self.table.shape[1] for column in self.labels.T)

    def _mean_of_even_classes(self) -> float:
        return float(self.table.mean(axis=1, where=self.table > 0).prod())


def _weights(given: Any, classes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    if given == "balanced":
        counts = np.bincount(indices, minlength=len(classes))
        return len(indices) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    weights = compute_class_weight(given, classes=classes, y=classes)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(f"class weights must be finite, not negative and not all zero: {given}")
    return weights
