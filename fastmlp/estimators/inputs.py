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
NULL_TYPES = ("NoneType", "NAType", "NaTType")  # by name, so that pandas need not be imported


def are_clean(X: Any, y: Any) -> bool:
    """Whether scikit-learn's checks, which take longer than a small fit, would pass them as is."""
    if type(X) is not np.ndarray or type(y) is not np.ndarray:
        return False
    shapes_fit = X.ndim == 2 and X.size > 0 and y.shape == (len(X),)
    types_fit = X.dtype in INPUT_CHECKS["dtype"] and y.dtype.kind in "fiub"
    if not (shapes_fit and types_fit and X.flags.c_contiguous and y.flags.c_contiguous):
        return False
    with np.errstate(all="ignore"):
        return math.isfinite(X.sum()) and math.isfinite(y.sum())


def _is_missing(value: Any) -> bool:
    if isinstance(value, (float, np.floating)):
        return math.isnan(value)
    return type(value).__name__ in NULL_TYPES


def _may_hide_missing(objects: np.ndarray) -> bool:
    """A NaN among numbers is left to scikit-learn, which finds it sooner."""
    kinds = set(map(type, objects.flat))
    has_text = any(issubclass(kind, (str, bytes)) for kind in kinds)
    return (has_text and len(kinds) > 1) or any(kind.__name__ in NULL_TYPES for kind in kinds)


def require_present(name: str, given: Any) -> None:
    """Raise on a missing value that conversion to numbers or labels could hide."""
    require_complete(name, given)
    if not isinstance(given, np.ndarray) or given.ndim == 0:
        return
    if np.ma.is_masked(given):
        real_array(name, given)  # raises, and names the place
    if given.dtype.kind in "mM":
        missing = np.isnat(given)
    elif given.dtype.kind == "O" and _may_hide_missing(given):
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
