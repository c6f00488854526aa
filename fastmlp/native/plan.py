"""A plan: a task's buffers, and the table of operations that each thread runs."""

import ctypes
import math
from typing import Any

from ..formulas import bodies
from ..model import Model
from .cost import Split, Task, divide
from .group import Group, parameters
from .program import Arena, Finish, Matrix, Program
from .records import BARRIER, COMMIT, Address, Job, Op, Update, Worker
from .target import Kernels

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
        self.programs = [Program(arena, bf16 and task.learns) for _ in range(split.threads)]
        self.clips = task.goal in ("train", "update") and model.settings.clip_norm < math.inf
        # When one block holds the whole batch, each strip of the gradient is complete as soon as
        # it is computed, and goes straight into the update.
        fused = (
            task.goal == "train" and split.block >= task.rows and not (self.clips or task.sparse)
        )
        self.parts = 1 if task.goal == "update" else split.groups
        if task.learns and not fused:
            self.part_size = model.layout.size + arena.margin
            self.gradients = arena.array(self.parts * self.part_size)
            self.gradient = self.gradients[: model.layout.size]
        if task.goal != "update":
            for index in range(split.groups):
                self._plan_block(index, fused)
        if task.learns and not fused:
            self._plan_closing()
        for index, (worker, program) in enumerate(zip(self.workers, self.programs, strict=True)):
            worker.job, worker.group = self.address, index // split.members
            worker.block_ops = self._table(program.block_ops)
            worker.closing_ops = self._table(program.closing_ops)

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
            group.backward(self.gradients[index * self.part_size :].ctypes.data)
        if not (fused and group.last):  # there, the backward pass's own barriers keep steps apart
            group.barrier()

    def _commit(self) -> Op:
        return Op(self.arena.formula(bodies.ADVANCE), kind=COMMIT)

    def _update(
        self, program: Program, body: bodies.Body, weights: Matrix, gradient: Matrix, **fields: Any
    ) -> Update:
        tally = Worker.squares if body is bodies.COLLECT else Worker.weight_squares
        worker = self.workers[self.programs.index(program)]
        return Update(
            self.arena.formula(body),
            weights=weights.address,
            gradient=gradient.address,
            tally=ctypes.addressof(worker) + tally.offset,
            stride=weights.stride,
            gradient_stride=gradient.stride,
            plane=self.model.layout.size,
            **fields,
        )

    def _fused_update(self, program: Program, layer: int, is_bias: int, rows: range) -> Finish:
        weights = parameters(self.model, self.model.planes.ctypes.data, layer)[is_bias]
        body = bodies.update(self.model.rule)

        def finish(column: int, columns: int) -> Update:
            place = weights.at(rows.start, column), program.strip(columns)
            fields = {"columns": columns, "parts": 1, "transient": 1, "penalized": not is_bias}
            return self._update(program, body, *place, **fields)

        return finish

    def _plan_closing(self) -> None:
        """Each thread adds up the groups' gradients for some rows of each layer, and updates them."""
        updates = self.task.goal in ("train", "update")
        collects = self.clips or (not updates and self.parts > 1)
        if self.split.members == 1 or self.task.goal == "update":
            self._closing_barrier()
        if collects:
            self._sweep(bodies.COLLECT, self.gradients.ctypes.data, self.parts)
            self._closing_barrier()
        if updates:
            for program in self.programs:
                program.closing_ops.append(self._commit())
            parts = 1 if collects else self.parts
            self._sweep(bodies.update(self.model.rule), self.model.planes.ctypes.data, parts)
            self._closing_barrier()

    def _closing_barrier(self) -> None:
        for program in self.programs if self.threads > 1 else ():
            program.closing_ops.append(Op(kind=BARRIER))

    def _sweep(self, body: bodies.Body, base: int, parts: int) -> None:
        for layer, (fan_in, fan_out) in enumerate(self.model.layout.shapes):
            targets = parameters(self.model, base, layer)
            gradients = parameters(self.model, self.gradients.ctypes.data, layer)
            shares = [
                (each, 0, rows)
                for each, rows in zip(self.programs, divide(fan_in, self.threads), strict=True)
            ]
            for program, is_bias, rows in (
                *shares,
                (self.programs[-1 - layer % self.threads], 1, range(1)),
            ):
                place = targets[is_bias].at(rows.start), gradients[is_bias].at(rows.start)
                penalized = body is bodies.COLLECT or not is_bias
                fields = {
                    "rows": len(rows),
                    "columns": fan_out,
                    "parts": parts,
                    "part_stride": self.part_size,
                    "penalized": penalized,
                }
                program.closing_ops += (
                    [self._update(program, body, *place, **fields)] if rows else []
                )
