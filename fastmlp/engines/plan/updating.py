"""Where a step's gradient goes, and the operations that apply the optimizer to it."""

from collections.abc import Iterator
from typing import NamedTuple

from ...formulas import bodies
from ...model.model import Model
from ...model.parameters import Parameter
from ..kernels.records import COMMIT, Op, Update
from .arena import Matrix
from .products import Finish
from .program import Program, meet
from .task import divide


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

    def update(self, gradient: Matrix, column: int, columns: int, **fields: int) -> Update:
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

    overwritten = False

    def __init__(self, model: Model) -> None:
        self.model = model

    def target(self, program: Program, parameter: Parameter, rows: range) -> Finish:
        owned = OwnedRows(self.model, program, parameter, rows)
        owned.borrow()

        def update_strips(column: int, columns: int) -> Update:
            return owned.update(program.strip(columns), column, columns, parts=1, transient=1)

        return update_strips


class GradientPart(NamedTuple):
    """One group's flat buffer."""

    address: int
    overwritten: bool

    def target(self, program: Program, parameter: Parameter, rows: range) -> Matrix:
        return program.arena.place(parameter, self.address).at(rows.start)


class StoredGradient:
    """A flat buffer for each of `parts` groups, which the closing operations bring together.

    If it `collects`, they first add all parts into the first, and tally the squares of that sum.
    """

    def __init__(self, model: Model, programs: list[Program], parts: int, collects: bool) -> None:
        self.model = model
        self.programs = programs
        self.parts = parts
        self.collects = collects
        arena = programs[0].arena
        self.part_stride = model.layout.size + arena.margin
        self.buffers = arena.array(parts * self.part_stride)
        self.first_part = self.buffers[: model.layout.size]

    def part(self, index: int) -> GradientPart:
        address = self.buffers[index * self.part_stride :].ctypes.data
        return GradientPart(address, overwritten=self.collects and self.parts > 1)

    def _divided(self) -> Iterator[OwnedRows]:
        """Each parameter's rows, shared evenly. A single row goes to the last, who has fewest."""
        for parameter in self.model.layout.parameters.values():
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
        parts = {"parts": 1 if self.collects else self.parts, "part_stride": self.part_stride}
        for owned in self._divided():
            owned.borrow()
            gradient = owned.place(self.buffers.ctypes.data)
            op = owned.update(gradient, 0, owned.parameter.columns, **parts)
            owned.program.closing_ops.append(op)
        meet(self.programs, "closing_ops")
