"""SciPy's sparse matrices, in the one form that the engines read."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .reals import place


def is_sparse(given: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # if it is not loaded, nothing is sparse
    return sparse is not None and sparse.issparse(given)


class SparseRows:
    """A checked CSR matrix, with its three arrays in the types that the kernels read.

    Each row's indices ascend, and no zero is stored. So equal matrices have equal arrays, however
    they were built. The arrays may be the user's own, and are never written.
    """

    def __init__(self, matrix: Any, dtype: np.dtype) -> None:
        if matrix.dtype.kind not in "biuf":
            raise ValueError(f"X holds {matrix.dtype}; it must hold real numbers")
        csr = _canonical(matrix)
        self.shape: tuple[int, ...] = csr.shape
        with np.errstate(over="ignore"):
            self.values = np.require(csr.data, dtype, ["C", "A"])
        self.indices = np.require(csr.indices, np.int32, ["C", "A"])
        self.offsets = np.require(csr.indptr, np.int64, ["C", "A"])
        if not np.isfinite(self.values).all():
            entry = np.argmin(np.isfinite(self.values))
            row = np.searchsorted(self.offsets, entry, "right") - 1
            cell = place("X", [row, self.indices[entry]])
            raise ValueError(f"{cell} is {csr.data[entry]}; it must be finite in {dtype}")
        csr.data = self.values
        self.matrix = csr

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> SparseRows:
        return SparseRows(self.matrix[rows], self.values.dtype)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.indices.nbytes + self.offsets.nbytes

    def copy(self) -> SparseRows:
        return SparseRows(self.matrix.copy(), self.values.dtype)

    def followed_by(self, other: SparseRows) -> SparseRows:
        from scipy.sparse import vstack

        return SparseRows(vstack([self.matrix, other.matrix]), self.values.dtype)


def _canonical(matrix: Any) -> Any:
    """A new CSR object, which shares the matrix's arrays if they are in order already."""
    from scipy.sparse import csr_array

    rows, columns = matrix.shape
    if matrix.format == "csc":
        _check_structure(matrix, columns, rows)  # SciPy's conversion trusts the indices
    given = matrix.tocsr()
    _check_structure(given, rows, columns)
    used = given.indptr[-1]
    csr = csr_array((given.data[:used], given.indices[:used], given.indptr), shape=matrix.shape)
    if not (csr.has_canonical_format and csr.data.all()):
        csr = csr.copy()
        csr.sum_duplicates()  # in the matrix's own dtype, as its `toarray` does
        csr.eliminate_zeros()
    return csr


def _check_structure(matrix: Any, lines: int, line_length: int) -> None:
    """A line is a row of CSR, or a column of CSC. Storage after the last line may hold anything."""
    offsets = matrix.indptr
    if (
        len(offsets) == lines + 1
        and offsets[0] == 0
        and offsets[-1] <= min(len(matrix.indices), len(matrix.data))
        and (offsets[1:] >= offsets[:-1]).all()
    ):
        indices = matrix.indices[: offsets[-1]]
        if indices.min(initial=0) >= 0 and indices.max(initial=0) < line_length:
            return
    raise ValueError("X is a malformed sparse matrix: its indices point outside it")
