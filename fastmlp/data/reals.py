"""Checks that a NumPy array holds real numbers, and how an error names one of them."""

from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any

import numpy as np

_NOT_REAL = complex, np.complexfloating, np.timedelta64  # though they count as Numbers
_KIND_NAMES = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}


def place(name: str, index: Iterable[Any]) -> str:
    return f"{name}[{', '.join(map(str, index))}]"


def as_numbers(
    name: str, array: np.ndarray, locate: Callable[[tuple[int, ...]], str] | None = None
) -> np.ndarray:
    """The array as integers or floats. `locate` names an index, if `place` would not do."""
    kind = array.dtype.kind
    if kind in "iuf":
        return array
    if kind == "b":
        return array.view(np.uint8)
    if kind != "O":
        held = _KIND_NAMES.get(kind, array.dtype)
        raise ValueError(f"{name} holds {held}; it must hold real numbers")
    if array.ndim == 0:
        raise ValueError(f"{name} must be an array, not {type(array.item()).__name__}")

    # NumPy would parse "1.5" and turn None into NaN, so look at the types first.
    if not all(map(_is_real, set(map(type, array.flat)))):
        index = next(index for index, value in np.ndenumerate(array) if not _is_real(type(value)))
        value = array[index]
        where = place(name, index) if locate is None else locate(index)
        what = "text" if isinstance(value, (str, bytes)) else "a missing or non-real value"
        raise ValueError(f"{where} is {what}, {value!r}; it must be a real number")
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} holds an integer too large for float64") from None


def _is_real(kind: type) -> bool:
    return issubclass(kind, (Number, np.bool_)) and not issubclass(kind, _NOT_REAL)
