"""Sizes and allocation of the buffers that kernels work on."""

import numpy as np

LINE_BYTES = 64  # a cache line


def aligned_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    """Starts on a cache line. Every buffer that a kernel writes comes from here."""
    raw = np.zeros(count * dtype.itemsize + LINE_BYTES, np.uint8)
    skip = -raw.ctypes.data % LINE_BYTES
    return raw[skip : skip + count * dtype.itemsize].view(dtype)


def units(count: int, unit: int) -> int:
    """How many it takes to hold `count`."""
    return (count + unit - 1) // unit


def round_up(count: int, unit: int) -> int:
    return units(count, unit) * unit


def row_stride(columns: int, itemsize: int) -> int:
    """Whole cache lines, and one more where rows would otherwise crowd into few cache sets."""
    size = round_up(columns * itemsize, LINE_BYTES)
    if size % 512 == 0:
        size += LINE_BYTES
    return size // itemsize
