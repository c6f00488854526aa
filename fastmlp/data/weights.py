"""The mean of the positive weights, measured piece by piece."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .dataset import windows


class MeanWeight(NamedTuple):
    """Weights over this mean are `Data.factors`. It holds no sum, since that could overflow."""

    rows: int = 0
    mean: float = 0.0

    @classmethod
    def of(cls, weights: np.ndarray, mask: np.ndarray | None = None) -> MeanWeight:
        """Of the rows where `mask` is true, or of all."""
        total = cls()
        for window in windows(len(weights), 1):
            part = weights[window] if mask is None else weights[window][mask[window]]
            if positive := int(np.count_nonzero(part)):
                largest = float(part.max())
                share = float(np.sum(part / largest)) / positive
                total = total.merged(cls(positive, share * largest))
        return total

    def merged(self, other: MeanWeight) -> MeanWeight:
        if other.rows == 0:
            return self
        rows = self.rows + other.rows
        return MeanWeight(rows, self.mean + (other.mean - self.mean) * (other.rows / rows))

    def factors(self, weights: np.ndarray) -> np.ndarray:
        return weights / self.mean if self.rows else weights
