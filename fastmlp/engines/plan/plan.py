"""A plan: a task's buffers, and the table of operations that each thread runs."""

import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any

from ...formulas import bodies
from ...model.model import Model
from ..kernels.records import BARRIER, COMMIT, Address, Job, Op, Update, Worker
from ..kernels.target import Kernels
from .cost import Split, Task, divide
from .group import Group, parameters
from .products import Finish
from .program import Arena, Matrix, Program

# Prefetchers read on past the end of a thread's rows, into rows that its neighbour is updating.
# In a small model that can double a step's time, so each thread then works on a copy of its own.
PRIVATE_BYTES = 1 << 19
CALL_NS = 40e6  # Python sees Ctrl-C only between calls


class Plan:
    """Set the job's arrays and range, then run `address`. One caller at a time may use it."""

    def __init__(
        self,
        model: Model,
        task: Task,
        split: Split,
        kernels: Kernels,
        bf16: bool,
        dry: bool = False,
    ) -> None:
        self.model, self.task, self.split, self.threads = model, task, split, split.threads
        self.workers = (Worker * split.threads)()
        self.job = Job(
            workers=ctypes.addressof(self.workers),
            settings=ctypes.addressof(model.settings),
            threads=split.threads,
            groups=split.groups,
            block=split.block,
        )
        self.address = ctypes.addressof(self.job)
        self.rows_per_call = max(
            split.block * split.groups, int(task.rows * CALL_NS / split.nanoseconds)
        )
        self.arena = arena = Arena(
            kernels, model.architecture.dtype, self.address, split.threads, dry
        )
        self.programs = [
            Program(arena, bf16 and task.learns, model.planes) for _ in range(split.threads)
        ]
        self.updates = task.goal in ("train", "update")
        clips = self.updates and model.settings.clip_norm < math.inf
        # When one block holds the whole batch, each strip of the gradient is complete as soon as
        # it is computed, and goes straight into the update.
        fused = task.goal == "train" and split.block >= task.rows and not (clips or task.sparse)
        self.parts = 1 if task.goal == "update" else split.groups
        self.collects = clips or (not self.updates and self.parts > 1)  # all parts into the first
        if task.learns and not fused:
            self.part_size = model.layout.size + arena.margin
            self.gradients = arena.array(self.parts * self.part_size)
            self.gradient = self.gradients[: model.layout.size]
        if task.many_steps and split.threads > 1 and model.planes[0].nbytes <= PRIVATE_BYTES:
            for program in self.programs:
                program.moments = arena.hold(arena.array(2 * model.layout.size))
                if fused:
                    program.weights = arena.hold(arena.array(model.layout.size))
        if task.goal != "update":
            for index in range(split.groups):
                self._plan_block(index, fused)
        if task.learns and not fused:
            self._plan_closing()
        for index, (worker, program) in enumerate(zip(self.workers, self.programs, strict=True)):
            worker.job, worker.group = self.address, index // split.members
            for name in ("entry_ops", "block_ops", "closing_ops", "exit_ops"):
                setattr(worker, name, self._table(getattr(program, name)))

    def _table(self, ops: list[Any]) -> int:
        return self.arena.hold((Address * (len(ops) + 1))(*map(ctypes.addressof, ops)))

    def _plan_block(self, index: int, fused: bool) -> None:
        size = self.split.members
        members = self.programs[index * size : (index + 1) * size]
        group = Group(self.model, self.task, self.arena, self.split.block, members)
        group.forward()
        if fused:
            group.barrier()
            for member in members:
                member.block_ops.append(self._commit())
            group.backward(self._fused_update)
        elif self.task.learns:
            group.barrier()
            group.backward(
                self.gradients[index * self.part_size :].ctypes.data,
                self.collects and self.parts > 1,
            )
        if not (fused and group.last):  # there, the backward pass's own barriers keep steps apart
            group.barrier()

    def _commit(self) -> Op:
        return Op(self.arena.formula(bodies.ADVANCE), kind=COMMIT)

    def _rows(self, base: int, layer: int, is_bias: int, rows: range) -> Matrix:
        return parameters(self.model, base, layer)[is_bias].at(rows.start)

    def _update(
        self, program: Program, layer: int, is_bias: int, rows: range
    ) -> Callable[..., Update]:
        """Give these rows to a thread. Returns what makes their update ops from a gradient."""
        model, width = self.model, self.model.architecture.shapes[layer][1]
        homes = [plane.ctypes.data for plane in model.live_planes]
        places = program.weights, program.moments, program.moments + model.planes[0].nbytes
        for home, place in zip(homes, places, strict=False):
            if home != place:
                shared, own = (self._rows(base, layer, is_bias, rows) for base in (home, place))
                program.entry_ops.append(
                    program.add_up(shared, 1, 0, own, rows=len(rows), columns=width)
                )
                program.exit_ops.append(
                    program.add_up(own, 1, 0, shared, rows=len(rows), columns=width)
                )
        weights, moments = (self._rows(base, layer, is_bias, rows) for base in places[:2])

        def update(gradient: Matrix, column: int, columns: int, **fields: int) -> Update:
            return Update(
                self.arena.formula(bodies.update(model.rule)),
                weights=weights.at(0, column).address,
                moments=moments.at(0, column).address,
                gradient=gradient.address,
                tally=self._tally(program, Worker.weight_squares),
                stride=weights.stride,
                gradient_stride=gradient.stride,
                plane=model.layout.size,
                rows=len(rows),
                columns=columns,
                penalized=not is_bias,
                **fields,
            )

        return update

    def _tally(self, program: Program, field: Any) -> int:
        return ctypes.addressof(self.workers[self.programs.index(program)]) + field.offset

    def _fused_update(self, program: Program, layer: int, is_bias: int, rows: range) -> Finish:
        update = self._update(program, layer, is_bias, rows)
        return lambda column, columns: update(
            program.strip(columns), column, columns, parts=1, transient=1
        )

    def _plan_closing(self) -> None:
        """Each thread adds up the groups' gradients for its rows of each layer, and updates."""
        if self.split.members == 1 or self.task.goal == "update":
            self._closing_barrier()
        if self.collects:
            for program, place, gradient, width in self._shares():
                op = program.add_up(
                    gradient,
                    self.parts,
                    0,
                    gradient,
                    rows=len(place[2]),
                    columns=width,
                    penalized=1,
                )
                op.part_stride, op.tally = self.part_size, self._tally(program, Worker.squares)
                program.closing_ops.append(op)
            self._closing_barrier()
        if self.updates:
            for program in self.programs:
                program.closing_ops.append(self._commit())
            parts = {"parts": 1 if self.collects else self.parts, "part_stride": self.part_size}
            for program, place, gradient, width in self._shares():
                program.closing_ops.append(
                    self._update(program, *place)(gradient, 0, width, **parts)
                )
            self._closing_barrier()

    def _closing_barrier(self) -> None:
        for program in self.programs if self.threads > 1 else ():
            program.closing_ops.append(Op(kind=BARRIER))

    def _shares(self) -> Iterator[tuple[Program, tuple[int, int, range], Matrix, int]]:
        """(thread, (layer, is it the bias, rows), their gradient, columns)."""
        for layer, (fan_in, fan_out) in enumerate(self.model.architecture.shapes):
            shares = zip(
                self.programs, [0] * self.threads, divide(fan_in, self.threads), strict=True
            )
            for program, is_bias, rows in (*shares, (self.programs[-1], 1, range(1))):
                if rows:
                    gradient = self._rows(self.gradients.ctypes.data, layer, is_bias, rows)
                    yield program, (layer, is_bias, rows), gradient, fan_out
