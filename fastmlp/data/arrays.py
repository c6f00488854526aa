"""Turning what users hold into arrays that the engines can read, without copying where possible."""

from __future__ import annotations

import mmap
import sys
from numbers import Number
from typing import Any

import numpy as np

# The gather kernel reads these where they lie, and converts as it goes.
NATIVE_DTYPES = frozenset(
    map(np.dtype, ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"))
)
_NOT_REAL = complex, np.complexfloating, np.timedelta64  # though they count as Numbers


def is_sparse(given: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # if it is not loaded, nothing is sparse
    return sparse is not None and sparse.issparse(given)


def on_disk(array: Any) -> bool:
    """Whether this is a memory-mapped file or a view of one."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def column_names(given: Any) -> tuple[str, ...] | None:
    """A pandas, Polars or Arrow table's column names."""
    kind = type(given)  # on a DataFrame itself, any column's name is an attribute
    names = next(
        (getattr(given, each) for each in ("column_names", "columns") if hasattr(kind, each)), None
    )
    return None if names is None else tuple(map(str, names))


def place(name: str, index: Any) -> str:
    return f"{name}[{', '.join(map(str, index))}]"


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    if not array.ndim:
        raise ValueError(f"{name} must be an array, not {type(array.item()).__name__}")
    # NumPy would parse "1.5" and turn None into NaN, so look at the types first.
    for kind in set(map(type, array.flat)):
        if not issubclass(kind, (Number, np.bool_)) or issubclass(kind, _NOT_REAL):
            index, value = next((i, v) for i, v in np.ndenumerate(array) if type(v) is kind)
            what = "text" if isinstance(value, (str, bytes)) else "a missing or non-real value"
            raise ValueError(f"{place(name, index)} is {what}, {value!r}; it must be a real number")
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} holds an integer too large for float64") from None


def _from_table(name: str, table: Any, columns: tuple[str, ...]) -> Any:
    kinds = table.dtypes if hasattr(type(table), "dtypes") else table.schema.types
    for column, kind in zip(columns, kinds, strict=True):
        if str(kind).lower().startswith(("date", "time", "duration")):  # Polars would count days
            raise ValueError(f"{name}'s column {column!r} holds {kind}; it must hold real numbers")
    if len(set(kinds)) > 1 and all(getattr(kind, "kind", "O") in "biuf" for kind in kinds):
        return table.to_numpy(np.float64, na_value=np.nan)  # pandas would make these objects
    return table


def real_array(name: str, given: Any) -> np.ndarray:
    """Real numbers, in a native dtype unless they lie on disk."""
    if type(given) is np.ndarray and given.dtype in NATIVE_DTYPES:
        return given
    if hasattr(type(given), "detach"):  # a PyTorch tensor; NumPy has no bfloat16
        given = given.detach()
        given = (given.float() if str(given.dtype) == "torch.bfloat16" else given).numpy()
    elif is_sparse(given):
        given = given.toarray()
    elif columns := column_names(given):
        given = _from_table(name, given, columns)
    elif isinstance(given, (list, tuple)) and any(
        hasattr(kind, "mask") for kind in set(map(type, given))
    ):
        given = np.ma.array(given)
    if isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False)):
        index = np.argwhere(np.ma.getmaskarray(given))[0]
        raise ValueError(f"{place(name, index)} is masked; fill or drop masked values")
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    except TypeError as error:  # an Arrow table whose columns have no common type
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    kind = array.dtype.kind
    if kind == "O":
        return _from_objects(name, array)
    if kind not in "biuf":
        what = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}.get(kind)
        raise ValueError(f"{name} holds {what or array.dtype}; it must hold real numbers")
    if kind == "b":
        return array.view(np.uint8)
    return array if on_disk(array) else in_native_dtype(array)


def in_native_dtype(array: np.ndarray) -> np.ndarray:
    if array.dtype in NATIVE_DTYPES:
        return array
    kind, size = array.dtype.kind, array.dtype.itemsize
    with np.errstate(over="ignore"):  # an infinity is reported later, with its place
        return array.astype(f"f{min(max(size, 4), 8)}" if kind == "f" else f"{kind}{size}")


class SparseRows:
    """A checked CSR matrix, with its three arrays in the types that the kernels read."""

    def __init__(self, matrix: Any, dtype: np.dtype) -> None:
        if matrix.dtype.kind not in "biuf":
            raise ValueError(f"X holds {matrix.dtype}; it must hold real numbers")
        if matrix.format == "csc":
            self._check_structure(matrix, *matrix.shape[::-1])
        csr = matrix.tocsr()
        self.shape: tuple[int, ...] = csr.shape
        self._check_structure(csr, *self.shape)
        with np.errstate(over="ignore"):
            self.values = np.require(csr.data, dtype, ["C", "A"])
        self.indices = np.require(csr.indices, np.int32, ["C", "A"])
        self.offsets = np.require(csr.indptr, np.int64, ["C", "A"])
        parts = self.values, self.indices, csr.indptr
        self.matrix = sys.modules["scipy.sparse"].csr_array(parts, shape=self.shape)
        if not np.isfinite(self.values).all():
            entry = np.argmin(np.isfinite(self.values))
            index = np.searchsorted(self.offsets, entry, "right") - 1, self.indices[entry]
            raise ValueError(
                f"{place('X', index)} is {csr.data[entry]}; it must be finite in {dtype}"
            )

    @staticmethod
    def _check_structure(matrix: Any, major: int, minor: int) -> None:
        offsets, indices = matrix.indptr, matrix.indices
        if not (
            len(offsets) == major + 1
            and offsets[0] == 0
            and offsets[-1] <= min(len(indices), len(matrix.data))
            and (offsets[1:] >= offsets[:-1]).all()
            and 0 <= indices.min(initial=0) <= indices.max(initial=0) < minor
        ):
            raise ValueError("X is a malformed sparse matrix: its indices point outside it")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> SparseRows:
        return SparseRows(self.matrix[rows], self.values.dtype)
