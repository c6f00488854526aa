"""Checking an array that is to replace one of a model's own."""

from typing import Any

import numpy as np

from ..formulas.objective import ANY_REAL
from .arrays import real_array
from .dataset import check_values


def checked_like(name: str, given: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = real_array(name, given)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    check_values(name, array, ANY_REAL, dtype)
    return array
