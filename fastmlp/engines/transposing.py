"""A row-major copy of a column-major array, made by the transposing kernel."""

import ctypes

import numpy as np

from ..data.arrays import row_major_copy
from .kernels.catalogue import Backend, Kernel
from .kernels.records import KERNEL_TYPE, Rearrange

BAND_ROWS = 512  # few enough that their half-written lines stay in cache


def row_major(backend: Backend, array: np.ndarray) -> np.ndarray:
    """The kernel only moves bits, so it serves every dtype as wide as a float."""
    (rows, columns), itemsize = array.shape, array.itemsize
    lanes = backend.target.lanes(itemsize)
    has_kernel = itemsize in (4, 8) and array.strides[0] == itemsize and array.flags.aligned
    if not has_kernel or min(rows, columns) < lanes:
        return row_major_copy(array)

    transpose = KERNEL_TYPE(backend.address(Kernel.of("transpose", np.dtype(f"f{itemsize}"))))
    copy = np.empty(array.shape, array.dtype)
    source, target, column_bytes = array.ctypes.data, copy.ctypes.data, array.strides[1]
    # It takes whole squares, so the last band and the last span overlap those before them.
    band = min(BAND_ROWS, rows - rows % lanes)
    op = Rearrange(source_stride=column_bytes // itemsize, target_stride=columns, columns=band)
    spans = [range(columns - columns % lanes)]
    if columns % lanes:
        spans.append(range(columns - lanes, columns))
    for start in range(0, rows, band):
        top = min(start, rows - band)
        for span in spans:
            op.source = source + top * itemsize + span.start * column_bytes
            op.target = target + (top * columns + span.start) * itemsize
            transpose(ctypes.addressof(op), 0, 0, len(span))
    return copy
