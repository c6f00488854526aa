"""One worker's tables of operations, and the simple operations that go into them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import buffers
from ...data.dataset import finite_range
from ...formulas.bodies import COLLECT
from ...formulas.objective import ANY_REAL, Range
from ...model.affine import Affine
from ...model.model import Model
from ..kernels.catalogue import TURNED_SOURCE_TYPES
from ..kernels.records import BARRIER, Address, Feedback, Job, Move, Op, Rearrange, Update, Worker
from ..kernels.target import TALLEST_TILE
from .arena import Arena, Matrix

MAX_LOOKAHEAD = 16  # rows


def batch_rows(rows: range) -> dict[str, int]:
    """The header of an op that covers these rows of a block."""
    return {"batched": 1, "first_row": rows.start, "rows": len(rows)}


def meet(programs: Sequence[Program], table: str) -> None:
    """Add a barrier to this table of each program. A lone one needs none."""
    if len(programs) > 1:
        for program in programs:
            getattr(program, table).append(Op(kind=BARRIER))


class Program:
    def __init__(self, arena: Arena, worker: Worker, model: Model, bf16: bool) -> None:
        self.arena = arena
        self.worker = worker
        self.bf16 = bf16  # whether large products may round their factors
        # The flat buffers that it works on: the model's own, unless it is given private copies.
        self.weights: int = model.planes[0].ctypes.data
        self.moments: int = model.planes[1].ctypes.data
        self.live_planes = len(model.live_planes)
        # Whether each pass must fetch the weights from beyond the L2 cache.
        self.streams_weights = model.planes[0].nbytes > arena.target.block_bytes
        self.entry_ops: list[Any] = []
        self.block_ops: list[Any] = []
        self.closing_ops: list[Any] = []
        self.exit_ops: list[Any] = []
        self._copies: dict[Matrix, Matrix] = {}
        self._scratch: dict[str, tuple[int, int]] = {}  # purpose → address, elements

    def write_tables(self) -> None:
        for name in ("entry_ops", "block_ops", "closing_ops", "exit_ops"):
            ops = getattr(self, name)
            table = (Address * (len(ops) + 1))(*map(ctypes.addressof, ops))
            setattr(self.worker, name, self.arena.hold(table))

    def tally(self, name: str) -> int:
        """The address of one of its worker's tallies."""
        return ctypes.addressof(self.worker) + getattr(Worker, name).offset

    def scratch(self, purpose: str, rows: int, columns: int) -> Matrix:
        """A private buffer that the next op with this purpose reuses."""
        arena = self.arena
        stride = buffers.row_stride(columns, arena.dtype.itemsize)
        size = buffers.round_up(rows, arena.lanes) * stride
        if purpose not in self._scratch or self._scratch[purpose][1] < size:
            self._scratch[purpose] = arena.hold(arena.array(size)), size
        return Matrix(self._scratch[purpose][0], stride, arena.dtype.itemsize)

    def strip(self, columns: int, rows: int = TALLEST_TILE) -> Matrix:
        """Where a product with no c leaves each strip for its finish."""
        return self.scratch("strip", max(rows, TALLEST_TILE), columns)

    def rearrange(self, family: str, source: Matrix, target: Matrix, **extent: int) -> Matrix:
        op = Rearrange(
            self.arena.kernel(family),
            source=source.address,
            target=target.address,
            source_stride=source.stride,
            target_stride=target.stride,
            **extent,
        )
        self.block_ops.append(op)
        return target

    def transpose(self, source: Matrix, target: Matrix, **extent: int) -> Matrix:
        return self.rearrange("transpose", source, target, **extent)

    def copy_turned(self, source: Matrix, target: Matrix, rows: range, columns: int) -> Matrix:
        """target = source, for two blocks of which one is turned."""
        if source.turned:
            self.transpose(source.T, target, height=columns, **batch_rows(rows))
        else:
            self.transpose(source, target.T, columns=columns, **batch_rows(rows))
        return target

    def layouts(self, block: Matrix) -> set[bool]:
        """The values of `turned` in which this block is at hand."""
        return {False, True} if block in self._copies else {block.turned}

    def in_layout(self, block: Matrix, turned: bool, rows: range, columns: int) -> Matrix:
        """The block itself, or a copy. Later calls get the same copy, so it must be final."""
        if block.turned == turned:
            return block
        if block not in self._copies:
            copy = self.arena.block(len(rows), columns, turned)
            self.copy_turned(block, copy, rows, columns)
            self._copies |= {block: copy, copy: block}
        return self._copies[block]

    def gather(
        self,
        array: str,
        dtype: np.dtype,
        buffer: Matrix,
        rows: range,
        columns: range,
        scaling: Affine | None = None,
        limits: Range = ANY_REAL,
    ) -> None:
        """Copy these rows and columns of one of the job's arrays into `buffer`."""
        arena = self.arena
        source, family = dtype.str[1:], "gather"
        if buffer.turned and len(columns) > 1:
            if source not in TURNED_SOURCE_TYPES:
                upright = arena.matrix(len(rows), len(columns))
                self.gather(array, dtype, upright, rows, columns, scaling, limits)
                self.copy_turned(upright, buffer, rows, len(columns))
                return
            family, buffer = "gather_turned", buffer.T
        kernel = arena.kernel(family, scaled=scaling is not None, source=source)
        op = self._move(kernel, array, buffer, rows, columns, scaling)
        op.low, op.high = finite_range(limits, arena.dtype)
        row_bytes = len(columns) * buffer.itemsize
        op.lookahead = min(MAX_LOOKAHEAD, 1 + arena.target.prefetch_bytes // row_bytes)

    def scatter(
        self, buffer: Matrix, rows: range, columns: range, scaling: Affine | None, offset: int = 0
    ) -> None:
        """Copy `buffer` into these rows of the job's outputs, at `offset` + these columns."""
        kernel = self.arena.kernel("scatter", scaled=scaling is not None)
        self._move(kernel, "outputs", buffer, rows, columns, scaling).first_column += offset

    def feed_back(
        self, buffer: Matrix, rows: range, columns: range, scaling: Affine | None, addend: str
    ) -> Feedback:
        """Like `scatter`, in a closed loop. `addend` names the job's array for a residual."""
        kernel = self.arena.kernel("feed_back", scaled=scaling is not None)
        op = self._move(kernel, "outputs", buffer, rows, columns, scaling, Feedback)
        op.addend = self.job_field(addend)
        return op

    def job_field(self, name: str) -> int:
        return self.worker.job + getattr(Job, name).offset

    def _move(
        self,
        kernel: int,
        array: str,
        buffer: Matrix,
        rows: range,
        columns: range,
        scaling: Affine | None,
        record: Any = Move,
    ) -> Any:
        op = record(
            kernel,
            array=self.job_field(array),
            buffer=buffer.address,
            stride=buffer.stride,
            first_column=columns.start,
            columns=len(columns),
            **batch_rows(rows),
        )
        if scaling:
            op.shift = self.arena.hold(scaling.shift[columns.start :])
            op.scale = self.arena.hold(scaling.scale[columns.start :])
        self.block_ops.append(op)
        return op

    def add_up(
        self, source: Matrix, target: Matrix, parts: int = 1, part_stride: int = 0, **extent: int
    ) -> Update:
        """The op for target = the sum of `parts` matrices. With one part, it copies."""
        return Update(
            self.arena.formula(COLLECT),
            weights=target.address,
            gradient=source.address,
            stride=target.stride,
            gradient_stride=source.stride,
            parts=parts,
            part_stride=part_stride,
            **extent,
        )
