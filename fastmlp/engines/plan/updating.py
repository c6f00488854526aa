"""Where a step's gradient goes, and the operations that apply the optimizer to it."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...formulas import bodies
from ...model.model import Model
from ...model.parameters import Parameter
from ..kernels.records import COMMIT, Op, SparseProduct, Update
from . import products
from .arena import Matrix
from .deferring import DeferredRows
from .program import Program, meet
from .task import divide, owned_inputs


def commit(program: Program) -> Op:
    """It must come after a barrier that follows the loss, and before the step's updates."""
    return Op(program.arena.formula(bodies.ADVANCE), kind=COMMIT)


class OwnedRows(NamedTuple):
    """Rows of a parameter, and the one worker that updates them."""

    model: Model
    program: Program
    parameter: Parameter
    rows: range

    def place(self, flat: int) -> Matrix:
        """Those rows in the flat buffer at this address."""
        return self.program.arena.place(self.parameter, flat).at(self.rows.start)

    def borrow(self) -> None:
        """Where the worker has private buffers, copy the rows in before a job, and out after."""
        program, planes = self.program, self.model.live_planes
        buffers = program.weights, program.moments, program.moments + planes[0].nbytes
        extent = {"rows": len(self.rows), "columns": self.parameter.columns}
        for plane, buffer in zip(planes, buffers, strict=False):
            if plane.ctypes.data != buffer:
                shared, own = self.place(plane.ctypes.data), self.place(buffer)
                program.entry_ops.append(program.add_up(shared, own, **extent))
                program.exit_ops.append(program.add_up(own, shared, **extent))

    def update(self, column: int, columns: int, gradient: Matrix, **fields: int) -> Update:
        """The op for these columns, whose gradient starts at `gradient`."""
        program, parameter = self.program, self.parameter
        return Update(
            program.arena.formula(bodies.update(self.model.rule)),
            weights=self.place(program.weights).at(0, column).address,
            moments=self.place(program.moments).at(0, column).address,
            gradient=gradient.address,
            tally=program.tally("weight_squares"),
            stride=parameter.stride,
            gradient_stride=gradient.stride,
            plane=self.model.layout.size,
            rows=len(self.rows),
            columns=columns,
            rate_factor=parameter.rate_factor,
            decays=parameter.decays,
            penalized=parameter.penalized,
            **fields,
        )


class FusedGradient:
    """Each strip goes from the L1 cache straight into the optimizer, and is never stored.

    That needs one block to hold the whole batch, so that a strip is complete at once.
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    def target(self, program: Program, parameter: Parameter, rows: range) -> products.Update:
        owned = OwnedRows(self.model, program, parameter, rows)
        owned.borrow()
        return functools.partial(owned.update, parts=1, transient=1)

    def track_rows(self, op: SparseProduct, program: Program) -> None:
        raise TypeError("a sparse gradient's rows come in any order, so they must be stored")


class GradientPart(NamedTuple):
    """One group's flat buffer."""

    address: int
    overwritten: bool  # other operations write to it too
    deferred: dict[Program, DeferredRows]

    def target(self, program: Program, parameter: Parameter, rows: range) -> Matrix:
        return program.arena.place(parameter, self.address).at(rows.start)

    def track_rows(self, op: SparseProduct, program: Program) -> None:
        if program in self.deferred:  # catching up clears them
            op.marks = self.deferred[program].marks
            return
        features = np.arange(op.first_feature, op.last_feature)
        touched = np.zeros(len(features) + 2, np.int32)  # with the count, and one to spare
        if self.overwritten:  # any row may be stale, so all stay listed
            touched[0] = len(features)
            touched[1:-1] = features
        op.touched = program.arena.hold(touched)
        op.marks = program.arena.hold(np.full(op.last_feature, self.overwritten, np.uint8))
        op.keep_marks = self.overwritten


class StoredGradient:
    """A flat buffer for each of `parts` groups, which the closing operations bring together.

    If it `collects`, they first add all parts into the first, and tally the squares of that sum.
    """

    def __init__(self, model: Model, programs: list[Program], parts: int, collects: bool) -> None:
        self.model = model
        self.programs = programs
        self.parts = parts
        self.collects = collects
        self.deferred: dict[Program, DeferredRows] = {}
        arena = programs[0].arena
        self.part_stride = model.layout.size + arena.margin
        self.buffers = arena.array(parts * self.part_stride)
        self.first_part = self.buffers[: model.layout.size]

    def part(self, index: int) -> GradientPart:
        address = self.buffers[index * self.part_stride :].ctypes.data
        return GradientPart(address, self.collects and self.parts > 1, self.deferred)

    def defer_first_layer(self, block: range) -> None:
        """Call this before the forward pass is added. There must be only one part."""
        weights = self.model.layout.weight(0)
        slices = owned_inputs(self.model.architecture, 0, len(self.programs))
        for program, features in zip(self.programs, slices, strict=True):
            gradient = program.arena.place(weights, self.buffers.ctypes.data)
            self.deferred[program] = DeferredRows(self.model, program, features, gradient)
            self.deferred[program].add_catching_up(block)

    def _divided(self) -> Iterator[OwnedRows]:
        """Each parameter's rows, shared evenly. A single row goes to the last, who has fewest."""
        for parameter in self.model.layout.parameters.values():
            if self.deferred and parameter is self.model.layout.weight(0):
                continue
            programs = self.programs if len(parameter.shape) == 2 else self.programs[-1:]
            for program, rows in zip(programs, divide(parameter.rows, len(programs)), strict=True):
                if len(rows) > 0:
                    yield OwnedRows(self.model, program, parameter, rows)

    def add_collection(self) -> None:
        for owned in self._divided():
            program, gradient = owned.program, owned.place(self.buffers.ctypes.data)
            extent = {"rows": len(owned.rows), "columns": owned.parameter.columns}
            op = program.add_up(gradient, gradient, self.parts, self.part_stride, **extent)
            op.tally = program.tally("squares")
            op.penalized = 1  # all parameters count toward the norm
            program.closing_ops.append(op)
        meet(self.programs, "closing_ops")

    def add_updates(self) -> None:
        for program in self.programs:
            program.closing_ops.append(commit(program))
        for rows in self.deferred.values():
            rows.add_note()
        parts = {"parts": 1 if self.collects else self.parts, "part_stride": self.part_stride}
        for owned in self._divided():
            owned.borrow()
            gradient = owned.place(self.buffers.ctypes.data)
            op = owned.update(0, owned.parameter.columns, gradient, **parts)
            owned.program.closing_ops.append(op)
        meet(self.programs, "closing_ops")
