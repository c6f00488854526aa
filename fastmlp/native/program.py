"""One thread's list of operations, and how a product is cut to fit tiles and caches."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import machine
from ..formulas.bodies import COLLECT, Body
from ..formulas.objective import ANY_REAL, Range
from ..model import Affine
from ..data import finite_range
from .cost import divide
from .records import Job, Move, Product, Rearrange, Record, Update
from .target import Kernels

PANEL_BYTES = 1 << 18  # the piece of b that all strips of a pass over, kept in the L2 cache
PAGE_BYTES = 4096
MAX_DEPTH = 1024
STRIP_COLUMNS = 512  # so that a strip of c is still in the L1 cache for its finish
STREAM_DEPTH = 16
PREFETCH_BYTES = 3072  # how far the gather reads ahead

# (first column, columns) of a piece of c → the op that finishes its strips
Finish = Callable[[int, int], Record]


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
        return machine.aligned_zeros((0 if self.dry else count) + self.margin, self.dtype)[:count]

    def matrix(self, rows: int, columns: int) -> Matrix:
        stride = machine.row_stride(columns, self.dtype.itemsize)
        array = self.array(machine.round_up(rows, self.lanes) * stride)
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
    def __init__(self, arena: Arena, bf16: bool) -> None:
        self.arena, self.bf16 = arena, bf16
        self.block_ops: list[Any] = []
        self.closing_ops: list[Any] = []
        self._scratch: dict[str, tuple[int, int]] = {}  # purpose → address, elements

    def scratch(self, purpose: str, rows: int, columns: int) -> Matrix:
        """A private buffer that the next op with this purpose reuses."""
        arena = self.arena
        stride = machine.row_stride(columns, arena.dtype.itemsize)
        size = machine.round_up(rows, arena.lanes) * stride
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
        self, parts: Matrix, count: int, apart: int, target: Matrix, rows: range, columns: int
    ) -> None:
        """target = the sum of `count` matrices that lie `apart` rows from each other."""
        op = Update(
            self.arena.formula(COLLECT),
            weights=target.address,
            gradient=parts.address,
            stride=target.stride,
            gradient_stride=parts.stride,
            parts=count,
            part_stride=apart * parts.stride,
            columns=columns,
            **batch_rows(rows),
        )
        self.block_ops.append(op)

    def _panels(self, columns: int, limit: int) -> Iterator[tuple[int, int, int]]:
        """(first column, columns, vectors in a tile), avoiding slow tiles of one vector."""
        lanes, widest = self.arena.lanes, self.arena.target.tile_vectors
        full, rest = divmod(-(-columns // lanes), widest)
        tail = [rest] if rest else []
        if rest == 1 and full and widest > 2:
            full, tail = full - 1, [widest - 1, 2]
        tile = widest * lanes
        for piece in divide(full * tile, -(-full // max(1, limit // tile)), tile) if full else ():
            yield piece.start, len(piece), widest
        start = full * tile
        for vectors in tail:
            yield start, vectors * lanes, vectors
            start += vectors * lanes

    def product(
        self,
        a: Matrix,
        b: Matrix,
        c: Matrix | None,
        batch: range,
        columns: int,
        *,
        depth: int = 0,
        height: int = 0,
        start: Matrix | None = None,
        gate: Matrix | None = None,
        finish: Finish | None = None,
    ) -> None:
        """c = start + a b, as in `records.Product`. With no c, strips go to `strip(columns)`."""
        arena, header = self.arena, batch_rows(batch)
        rows, full_depth = (height, len(batch)) if height else (len(batch), depth)
        # Packing pays only where each packed value is used many times.
        bf16 = self.bf16 and min(rows, columns, full_depth) >= 32
        itemsize = 2 if bf16 else a.itemsize
        limit, depth_limit = STRIP_COLUMNS, MAX_DEPTH
        if (
            not height
            and b.step == 1
            and rows <= 8
            and depth * columns * itemsize > 4 * PANEL_BYTES
        ):
            limit, depth_limit = 4 * STRIP_COLUMNS, STREAM_DEPTH  # read b row by row, as it lies
        pieces = 1 if height or gate or not depth else -(-depth // depth_limit)
        depths = divide(depth, pieces, arena.lanes)
        limit = min(
            limit, PANEL_BYTES // (itemsize * max(1, len(batch) if height else len(depths[0])))
        )
        if bf16:
            a = self._pack_a(a, batch, depth, height)

        for column, width, vectors in self._panels(columns, limit):
            target = self.strip(width) if c is None else c.at(0, column)
            before = start and start.at(0, column)
            for piece in depths:
                panel = self._panel(
                    b.at(piece.start, column), batch, len(piece), width, bf16, height
                )
                last = piece is depths[-1]
                op = Product(
                    arena.kernel("product", vectors=vectors, bf16=bf16),
                    a=a.at(0, piece.start >> bf16).address,
                    a_stride=a.stride,
                    a_depth_stride=a.step,
                    b=panel.address,
                    b_stride=panel.stride,
                    c=target.address,
                    c_stride=target.stride,
                    start=before.address if before else 0,
                    start_stride=before.stride if before else 0,
                    finish=arena.hold(finish(column, width)) if finish and last else 0,
                    columns=width,
                    depth=len(piece) + bf16 >> bf16,
                    height=height,
                    gate=gate.at(0, column).address if gate else 0,
                    gate_stride=gate.stride if gate else 0,
                    transient=c is None,
                    **header,
                )
                self.block_ops.append(op)
                before = target

    def column_sums(
        self, b: Matrix, c: Matrix | None, batch: range, columns: int, finish: Finish | None = None
    ) -> None:
        """Added to c, or handed to `finish`."""
        op = Product(
            self.arena.kernel("column_sums"),
            b=b.address,
            b_stride=b.stride,
            c=(c or self.strip(columns)).address,
            start=c.address if c else 0,
            finish=self.arena.hold(finish(0, columns)) if finish else 0,
            columns=columns,
            **batch_rows(batch),
        )
        self.block_ops.append(op)

    def strip(self, columns: int) -> Matrix:
        return self.scratch("strip", 8, columns)

    def _pack_a(self, a: Matrix, batch: range, depth: int, height: int) -> Matrix:
        """a in bfloat16, with pairs along the depth."""
        kernel, header = self.arena.kernel, batch_rows(batch)
        if height:
            pairs = self.scratch("a", (len(batch) + 1) // 2, height)
            return self.rearrange(kernel("pair_rows"), a.T, pairs, columns=height, **header).T
        pairs = self.scratch("a", len(batch), (depth + 1) // 2)
        return self.rearrange(kernel("copy", bf16=True), a, pairs, columns=depth, **header)

    def _panel(
        self, b: Matrix, batch: range, depth: int, width: int, bf16: bool, height: int
    ) -> Matrix:
        """A piece of b as the tiles need it: rows contiguous and, for bf16, paired."""
        kernel = self.arena.kernel
        if b.step != 1:
            b = b.T
            if bf16:
                pairs = self.scratch("pairs", width, (depth + 1) // 2)
                b = self.rearrange(kernel("copy", bf16=True), b, pairs, rows=width, columns=depth)
                depth = (depth + 1) // 2
            panel = self.scratch("b", depth, width)
            return self.rearrange(kernel("transpose"), b, panel, rows=width, columns=depth)
        extent = batch_rows(batch) if height else {"rows": depth}
        if bf16:
            panel = self.scratch("b", (extent["rows"] + 1) // 2, width)
            return self.rearrange(kernel("pair_rows"), b, panel, columns=width, **extent)
        return b
