"""The memory that a plan's operations point to."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from ...base import buffers, machine
from ...formulas.bodies import Body
from ...model.parameters import Parameter
from ..kernels.catalogue import Backend, Kernel


class Matrix(NamedTuple):
    """Strides count elements: `stride` between rows and `step` between columns."""

    address: int
    stride: int
    itemsize: int
    step: int = 1

    def at(self, row: int, column: int = 0) -> Matrix:
        """The part that starts at this element."""
        offset = (row * self.stride + column * self.step) * self.itemsize
        return Matrix(self.address + offset, self.stride, self.itemsize, self.step)

    @property
    def T(self) -> Matrix:
        return Matrix(self.address, self.step, self.itemsize, self.stride)

    @property
    def turned(self) -> bool:
        """Whether it is stored transposed. A block's rows then lie in the lanes."""
        return self.step > 1

    @property
    def repeated(self) -> Matrix:
        """Its first row in place of every row."""
        return Matrix(self.address, 0, self.itemsize, self.step)


NOWHERE = Matrix(0, 0, 0)  # a null pointer wherever it is indexed


class Arena:
    """Owns all that a plan's addresses point to. If `dry`, it only counts bytes."""

    def __init__(self, backend: Backend, dtype: np.dtype, threads: int, dry: bool) -> None:
        self.backend = backend
        self.dtype = dtype
        self.dry = dry
        self.target = backend.target
        self.lanes = self.target.lanes(dtype.itemsize)
        self.held: list[Any] = []
        self.size = 0  # in bytes
        # A gap after each buffer, or a prefetcher would take lines that another core writes.
        self.margin = self.target.page_bytes // dtype.itemsize if threads > 1 else 0

    def hold(self, thing: Any) -> int:
        """Keep a record or an array alive, and return its address."""
        self.held.append(thing)
        return thing.ctypes.data if isinstance(thing, np.ndarray) else ctypes.addressof(thing)

    def array(self, count: int) -> np.ndarray:
        """Zeros. Padding that no operation writes therefore adds nothing to a sum."""
        self.size += (count + self.margin) * self.dtype.itemsize
        if self.dry:
            return np.empty(1, self.dtype)  # an address of its own
        machine.require_memory(self.size, "the workspace")
        return buffers.aligned_zeros(count + self.margin, self.dtype)[:count]

    def matrix(self, rows: int, columns: int) -> Matrix:
        """Padded both ways to whole vectors, since the transpose works on squares."""
        stride = buffers.row_stride(columns, self.dtype.itemsize)
        array = self.array(buffers.round_up(rows, self.lanes) * stride)
        return Matrix(self.hold(array), stride, self.dtype.itemsize)

    def filled(self, count: int, value: float) -> Matrix:
        """One row of this value, which stands for every row."""
        row = self.array(buffers.round_up(count, self.lanes))
        row[:] = value
        return Matrix(self.hold(row), 0, self.dtype.itemsize)

    def block(self, rows: int, columns: int, turned: bool) -> Matrix:
        return self.matrix(columns, rows).T if turned else self.matrix(rows, columns)

    def place(self, parameter: Parameter, flat: int) -> Matrix:
        """A parameter in the flat buffer at this address."""
        itemsize = self.dtype.itemsize
        return Matrix(flat + parameter.offset * itemsize, parameter.stride, itemsize)

    def address(self, kernel: Kernel) -> int:
        return 0 if self.dry else self.backend.address(kernel)

    def kernel(self, family: str, **options: Any) -> int:
        return self.address(Kernel.of(family, self.dtype, **options))

    def formula(self, body: Body) -> int:
        return self.address(Kernel.of_formula(body, self.dtype))
