"""A shift and a scale for each column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Affine(NamedTuple):
    """x → (x - shift) * scale, column by column, in float64."""

    shift: np.ndarray
    scale: np.ndarray

    def __call__(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return ((x - self.shift) * self.scale).astype(dtype)

    @property
    def inverse(self) -> Affine:
        return Affine(-self.shift * self.scale, 1 / self.scale)

    @property
    def derivative(self) -> Affine:
        """The map that takes a gradient back through this one."""
        return Affine(np.zeros_like(self.shift), self.scale)
