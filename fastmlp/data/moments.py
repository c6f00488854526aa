"""Weighted statistics of columns, measured on pieces of the rows and then merged.

`weights` are positive, or None if all rows count alike.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .sparse import SparseRows

# Fractions of the golden ratio's multiples: spread evenly, but in step with no period in the rows.
_SAMPLE_POINTS = np.arange(1, 32) * 0.6180339887498949 % 1


def _total(rows: Any, weights: np.ndarray | None) -> float:
    return len(rows) if weights is None else float(weights.sum())


def _column_means(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return values.mean(axis=0)
    return np.einsum("i,ij->j", weights / weights.sum(), values)  # a product would wake BLAS


def _sparse_means(rows: SparseRows, entries: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The column means of the matrix that has `entries` in place of these rows' values."""
    if weights is None:
        return np.bincount(rows.indices, entries, rows.shape[1]) / len(rows)
    shares = np.repeat(weights / weights.sum(), np.diff(rows.offsets))
    return np.bincount(rows.indices, entries * shares, rows.shape[1]).astype(np.float64)


class Moments(NamedTuple):
    weight: float = 0.0
    mean: Any = 0.0
    variance: Any = 0.0

    @classmethod
    def of(cls, rows: np.ndarray | SparseRows, weights: np.ndarray | None) -> Moments:
        """Sparse rows are measured about zero, since centring would fill the matrix."""
        total = _total(rows, weights)
        if isinstance(rows, SparseRows):
            squares = np.square(rows.values, dtype=np.float64)
            return cls(total, np.zeros(rows.shape[1]), _sparse_means(rows, squares, weights))
        centred = rows.reshape(len(rows), -1).astype(np.float64, order="C")
        mean = _column_means(centred, weights)
        centred -= mean
        if weights is None:
            return cls(total, mean, np.einsum("ij,ij->j", centred, centred) / total)
        return cls(total, mean, _column_means(np.square(centred, out=centred), weights))

    def merged(self, other: Moments) -> Moments:
        if other.weight == 0:
            return self
        weight = self.weight + other.weight
        own_share = self.weight / weight
        other_share = other.weight / weight
        gap = other.mean - self.mean
        within = own_share * self.variance + other_share * other.variance
        between = (own_share * gap) * (other_share * gap)
        return Moments(weight, self.mean + other_share * gap, within + between)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.variance).all())

    @property
    def is_constant(self) -> np.ndarray:
        """For each column, whether it varies by no more than rounding."""
        return np.sqrt(self.variance) <= 1e-12 * abs(self.mean)


class Majority(NamedTuple):
    """Boyer and Moore's vote: if one value fills most of a column, it ends up as `value`.

    `lead` estimates by how much the weight of that value exceeds that of all others.
    """

    value: Any = 0.0
    lead: Any = 0.0

    @classmethod
    def of(cls, rows: np.ndarray | SparseRows, weights: np.ndarray | None) -> Majority:
        """From a sample drawn by weight. In sparse rows, only zero stands for election."""
        total = _total(rows, weights)
        if isinstance(rows, SparseRows):
            return cls(np.zeros(rows.shape[1]), np.full(rows.shape[1], float(total)))
        points = _SAMPLE_POINTS[: len(rows)] * total
        drawn = points.astype(int) if weights is None else np.searchsorted(weights.cumsum(), points)
        sample = np.sort(rows[drawn].astype(np.float64), axis=0)
        median = sample[len(sample) // 2]
        share = (sample == median).mean(axis=0)
        return cls(median, total * np.maximum(2 * share - 1, 0))

    def merged(self, other: Majority) -> Majority:
        agreed = self.value == other.value
        return Majority(
            np.where(self.lead >= other.lead, self.value, other.value),
            np.where(agreed, self.lead + other.lead, abs(self.lead - other.lead)),
        )


def weight_apart(
    rows: np.ndarray | SparseRows,
    weights: np.ndarray | None,
    columns: np.ndarray,
    usual: np.ndarray,
) -> np.ndarray:
    """For each of these columns, the weight of the rows that do not hold its usual value."""
    if isinstance(rows, SparseRows):
        shares = _sparse_means(rows, rows.values != 0, weights)[columns]
    else:
        shares = _column_means(rows[:, columns] != usual, weights)
    return shares * _total(rows, weights)
