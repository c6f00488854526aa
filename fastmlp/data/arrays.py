"""Turning what users hold into arrays that the engines can read, without copying where possible."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from .reals import as_numbers, place
from .sparse import is_sparse
from .tables import is_tabular, read_table, require_complete

# The gather kernel reads these where they lie, and converts as it goes.
NATIVE_DTYPES = frozenset(
    map(np.dtype, ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"))
)
TILE_ROWS, TILE_COLUMNS = 256, 128  # of a transposing copy: 256 KiB of float64, which L2 holds


def on_disk(array: Any) -> bool:
    """Whether this is a memory-mapped file or a view of one."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def real_array(name: str, given: Any) -> np.ndarray:
    """Real numbers, in a native dtype unless they lie on disk."""
    if type(given) is np.ndarray and given.dtype in NATIVE_DTYPES:
        return given
    array = as_numbers(name, _as_array(name, given))
    return array if on_disk(array) else in_native_dtype(array)


def _as_array(name: str, given: Any) -> np.ndarray:
    """Of any dtype. Raises on the missing values that NumPy would hide."""
    if isinstance(given, (list, tuple)):
        row_kinds = set(map(type, given)) - {float, int, list}
        if any(map(is_tabular, row_kinds)):
            for position, row in enumerate(given):
                require_complete(place(name, [position]), row)
        if any(issubclass(kind, np.ndarray) and hasattr(kind, "mask") for kind in row_kinds):
            given = np.ma.array(given)
    elif hasattr(type(given), "detach"):  # a PyTorch tensor
        tensor = given.detach()
        if str(tensor.dtype) == "torch.bfloat16":  # which NumPy lacks
            tensor = tensor.float()
        return tensor.numpy()
    elif is_sparse(given):
        return given.toarray()
    elif is_tabular(type(given)) and (array := read_table(name, given)) is not None:
        return array

    if isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False)):
        index = np.argwhere(np.ma.getmaskarray(given))[0]
        raise ValueError(f"{place(name, index)} is masked; fill or drop masked values")
    try:
        return np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    except TypeError as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None


def in_native_dtype(array: np.ndarray) -> np.ndarray:
    if array.dtype in NATIVE_DTYPES:
        return array
    native = array.dtype.newbyteorder("=")
    if native.kind == "f":  # float16 and long double have no kernels
        native = np.dtype("f4" if native.itemsize <= 4 else "f8")
    with np.errstate(over="ignore"):  # an infinity is reported later, with its place
        return array.astype(native)


def is_column_major(array: Any) -> bool:
    """Whether a column's values lie closer together than a row's, as they do in a DataFrame."""
    if not isinstance(array, np.ndarray) or array.ndim != 2 or min(array.shape) < 2:
        return False
    next_row, next_column = map(abs, array.strides)
    return 0 < next_row < next_column


def row_major_copy(array: np.ndarray) -> np.ndarray:
    """NumPy's own copy of a large column-major array would miss the cache at every value."""
    if not is_column_major(array):
        return array.copy(order="C")
    copy = np.empty(array.shape, array.dtype)
    # Each tile is read column by column into this buffer, and written row by row from it. The
    # padding keeps its columns from falling into the same few cache sets.
    buffer = np.empty((TILE_ROWS + 16, TILE_COLUMNS), array.dtype, order="F")
    for top in range(0, array.shape[0], TILE_ROWS):
        for left in range(0, array.shape[1], TILE_COLUMNS):
            tile = np.s_[top : top + TILE_ROWS, left : left + TILE_COLUMNS]
            source = array[tile]
            staged = buffer[: source.shape[0], : source.shape[1]]
            staged[...] = source
            copy[tile] = staged
    return copy
