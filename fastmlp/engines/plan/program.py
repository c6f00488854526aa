"""One thread's list of operations, and the memory that they point to."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from ...base import buffers, machine
from ...data.dataset import finite_range
from ...formulas.bodies import COLLECT, Body
from ...formulas.objective import ANY_REAL, Range
from ...model.affine import Affine
from ..kernels.records import Job, Move, Rearrange, Update
from ..kernels.target import Kernels

PAGE_BYTES = 4096
PREFETCH_BYTES = 3072  # how far the gather reads ahead


class Matrix(NamedTuple):
    """Strides count elements: `stride` between rows and `step` between columns."""

    address: int
    stride: int
    itemsize: int
    step: int = 1

    def at(self, row: int, column: int = 0) -> Matrix:
        offset = (row * self.stride + column * self.step) * self.itemsize
        return Matrix(self.address + offset, self.stride, self.itemsize, self.step)

    @property
    def T(self) -> Matrix:
        return Matrix(self.address, self.step, self.itemsize, self.stride)


class Arena:
    """Owns all that a plan's addresses point to. If `dry`, it only counts bytes."""

    def __init__(
        self, kernels: Kernels, dtype: np.dtype, job: int, threads: int, dry: bool
    ) -> None:
        self.kernels, self.dtype, self.job, self.dry = kernels, dtype, job, dry
        self.target, self.lanes = kernels.target, kernels.target.lanes(dtype.itemsize)
        self.held: list[Any] = []
        self.size = 0
        # Prefetchers run on to the end of a page, and would take lines that another core writes.
        self.margin = PAGE_BYTES // dtype.itemsize if threads > 1 else 0

    def hold(self, thing: Any) -> int:
        """Keep a record or an array alive, and return its address."""
        self.held.append(thing)
        return thing.ctypes.data if isinstance(thing, np.ndarray) else ctypes.addressof(thing)

    def array(self, count: int) -> np.ndarray:
        self.size += (count + self.margin) * self.dtype.itemsize
        if not self.dry:
            machine.require_memory(self.size, "the workspace")
        return buffers.aligned_zeros((0 if self.dry else count) + self.margin, self.dtype)[:count]

    def matrix(self, rows: int, columns: int) -> Matrix:
        stride = buffers.row_stride(columns, self.dtype.itemsize)
        array = self.array(buffers.round_up(rows, self.lanes) * stride)
        return Matrix(self.hold(array), stride, self.dtype.itemsize)

    def kernel(self, family: str, **options: Any) -> int:
        return 0 if self.dry else self.kernels.kernel(family, self.dtype, **options)

    def formula(self, body: Body) -> int:
        if self.dry:
            return 0
        return self.kernels.formula(
            body, np.dtype("f8") if body.family == "advance" else self.dtype
        )


def batch_rows(rows: range) -> dict[str, int]:
    """The header of an op that covers these rows of a block."""
    return {"batched": 1, "first_row": rows.start, "rows": len(rows)}


class Program:
    def __init__(self, arena: Arena, bf16: bool, planes: np.ndarray) -> None:
        self.arena, self.bf16 = arena, bf16
        self.weights, self.moments = planes[0].ctypes.data, planes[1].ctypes.data  # flat buffers
        self.entry_ops: list[Any] = []
        self.exit_ops: list[Any] = []
        self.block_ops: list[Any] = []
        self.closing_ops: list[Any] = []
        self._scratch: dict[str, tuple[int, int]] = {}  # purpose → address, elements

    def scratch(self, purpose: str, rows: int, columns: int) -> Matrix:
        """A private buffer that the next op with this purpose reuses."""
        arena = self.arena
        stride = buffers.row_stride(columns, arena.dtype.itemsize)
        size = buffers.round_up(rows, arena.lanes) * stride
        if self._scratch.get(purpose, (0, -1))[1] < size:
            self._scratch[purpose] = arena.hold(arena.array(size)), size
        return Matrix(self._scratch[purpose][0], stride, arena.dtype.itemsize)

    def rearrange(self, kernel: int, source: Matrix, target: Matrix, **extent: int) -> Matrix:
        strides = {"source_stride": source.stride, "target_stride": target.stride}
        op = Rearrange(kernel, source=source.address, target=target.address, **strides, **extent)
        self.block_ops.append(op)
        return target

    def move(
        self, kernel: str, array: str, buffer: Matrix, rows: range, columns: range,
        scaling: Affine | None, limits: Range = ANY_REAL, source: Any = None,
    ) -> None:  # fmt: skip
        """Gather these rows and columns of one of the job's arrays, or scatter to them."""
        arena, (low, high) = self.arena, finite_range(limits, self.arena.dtype)
        options = {} if source is None else {"source": source.str[1:]}
        op = Move(
            arena.kernel(kernel, scaled=scaling is not None, **options),
            array=arena.job + getattr(Job, array).offset,
            buffer=buffer.address,
            shift=arena.hold(scaling.shift[columns.start :]) if scaling else 0,
            scale=arena.hold(scaling.scale[columns.start :]) if scaling else 0,
            stride=buffer.stride,
            first_column=columns.start,
            columns=len(columns),
            lookahead=min(16, 1 + PREFETCH_BYTES // (len(columns) * buffer.itemsize)),
            low=low,
            high=high,
            **batch_rows(rows),
        )
        self.block_ops.append(op)

    def add_up(
        self, parts: Matrix, count: int, apart: int, target: Matrix, **extent: int
    ) -> Update:
        """The op for target = the sum of `count` matrices that lie `apart` rows from each other."""
        return Update(
            self.arena.formula(COLLECT),
            weights=target.address,
            gradient=parts.address,
            stride=target.stride,
            gradient_stride=parts.stride,
            parts=count,
            part_stride=apart * parts.stride,
            **extent,
        )

    def transpose(self, source: Matrix, target: Matrix, **extent: int) -> Matrix:
        return self.rearrange(self.arena.kernel("transpose"), source, target, **extent)

    def strip(self, columns: int, rows: int = 0) -> Matrix:
        """Where a product with no c leaves each strip for its finish."""
        return self.scratch("strip", max(rows, 8), columns)  # 8 is the tallest tile
