"""Checks of users' data that scikit-learn's public ones lack."""

import math
from numbers import Number
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import check_non_negative

from ..data.arrays import real_array
from ..data.tables import require_complete

INPUT_CHECKS: dict[str, Any] = {"accept_sparse": ["csr", "csc"], "dtype": (np.float64, np.float32)}


def _is_missing(value: Any) -> bool:
    if isinstance(value, (float, np.floating)):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def require_present(name: str, given: Any) -> None:
    """Raise on a missing value that conversion to numbers or labels could hide."""
    require_complete(name, given)
    if not isinstance(given, np.ndarray) or given.ndim == 0:
        return
    if np.ma.is_masked(given):
        real_array(name, given)  # raises, and names the place
    if given.dtype.kind in "mM":
        missing = np.isnat(given)
    elif given.dtype.kind == "O" and not set(map(type, given.flat)) <= {str, int, bool}:
        missing = np.vectorize(_is_missing, otypes=[bool])(given)
    else:
        return
    if missing.any():
        index = np.argwhere(missing)[0].tolist()
        raise ValueError(f"{name}{index} is NaN or null, a missing value; fill it or drop its row")


def require_present_targets(name: str, given: Any) -> None:
    """As `require_present`, in any sequence too: NumPy would turn a NaN among text into "nan"."""
    require_present(name, given)
    if isinstance(given, (list, tuple)):
        require_present(name, np.asarray(given, dtype=object))
    elif not isinstance(given, np.ndarray):
        require_present(name, np.asarray(given))


def read_weights(name: str, given: Any, rows: int) -> np.ndarray | None:
    if given is None:
        return None
    require_present_targets(name, given)
    if isinstance(given, Number):
        given = np.full(rows, given)
    weights = check_array(given, ensure_2d=False, dtype=np.float64, order="C", input_name=name)
    if weights.shape != (rows,):
        raise ValueError(f"{name} has shape {weights.shape}, not ({rows},)")
    check_non_negative(weights, name)
    if not weights.any():
        raise ValueError(f"all weights in {name} are zero")
    return weights
