"""A plan: a task's buffers, and the tables of operations that its workers run."""

import ctypes
import math
import sys

import numpy as np

from ...model.model import Model
from ..kernels.catalogue import RUN_STAGE, Backend
from ..kernels.records import Job, Worker
from . import deferring
from .arena import Arena
from .group import Group
from .jacobians import JacobianOps
from .program import Program, meet
from .task import Split, Task
from .updating import FusedGradient, StoredGradient, commit

CALL_NS = 40e6  # Python sees Ctrl-C only between calls


class Plan:
    """Set the job's arrays and range, then run `address`. One caller at a time may use it.

    A `dry` plan compiles and allocates nothing, and only says how large it would be.
    """

    def __init__(
        self,
        model: Model,
        task: Task,
        split: Split,
        backend: Backend,
        bf16: bool,
        dry: bool = False,
    ) -> None:
        self.model = model
        self.planes = model.planes  # kept alive: the tables below hold only their address
        self.task = task
        self.split = split
        self.threads = split.threads
        rows_in_time = int(task.rows * CALL_NS / split.nanoseconds)
        self.rows_per_call = max(split.block * split.groups, rows_in_time)
        self.steps_per_call = sys.maxsize
        self.arena = Arena(backend, model.architecture.dtype, split.threads, dry)
        self.workers = (Worker * split.threads)()
        self.job = Job(
            workers=ctypes.addressof(self.workers),
            settings=ctypes.addressof(model.settings),
            run_stage=self.arena.address(RUN_STAGE),
            threads=split.threads,
            groups=split.groups,
            block=split.block,
        )
        self.address = ctypes.addressof(self.job)
        self.programs = [self._program(index, bf16) for index in range(split.threads)]
        self.gradient = np.empty(0)  # the summed gradient, where one is stored
        self._add_operations()
        for program in self.programs:
            program.write_tables()

    def _program(self, index: int, bf16: bool) -> Program:
        worker = self.workers[index]
        worker.job = self.address
        worker.group = index // self.split.members
        rounds = bf16 and self.task.learns and not self.task.jacobian
        return Program(self.arena, worker, self.model, rounds)

    def _add_operations(self) -> None:
        task = self.task
        clips = task.updates and self.model.settings.clip_norm < math.inf
        one_block = self.split.block >= task.rows
        needs_whole_gradient = clips or task.sparse or self.model.layout.gains is not None
        if task.jacobian:
            for group in self._groups():
                group.forward()
                JacobianOps(group).add()
        elif not task.learns:
            for group in self._groups():
                group.forward()
                group.barrier()
        elif task.goal == "train" and one_block and not needs_whole_gradient:
            self._add_fused_steps()
        else:
            self._add_stored_steps(clips)

    def _groups(self) -> list[Group]:
        size = self.split.members
        return [
            Group(self.model, self.task, self.split.block, self.programs[start : start + size])
            for start in range(0, self.threads, size)
        ]

    def _give_private_copies(self, of_weights: bool) -> None:
        """They pay only over many steps; see `Target.private_bytes`."""
        arena, size = self.arena, self.model.layout.size
        small = self.model.planes[0].nbytes <= arena.target.private_bytes
        if self.task.many_steps and self.threads > 1 and small:
            for program in self.programs:
                program.moments = arena.hold(arena.array(2 * size))
                if of_weights:
                    program.weights = arena.hold(arena.array(size))

    def _add_fused_steps(self) -> None:
        self._give_private_copies(of_weights=True)
        [group] = self._groups()
        group.forward()
        group.barrier()
        for program in self.programs:
            program.block_ops.append(commit(program))
        group.backward(FusedGradient(self.model))
        # The next step clears the tallies that the commit reads, so a barrier must lie between.
        # The backward pass has one after each hidden layer.
        has_hidden_layers = group.last > 0
        if not has_hidden_layers:
            group.barrier()

    def _add_stored_steps(self, clips: bool) -> None:
        task = self.task
        self._give_private_copies(of_weights=False)
        groups = [] if task.goal == "update" else self._groups()
        parts = max(1, len(groups))
        # An update adds up the parts as it reads them, unless it must first know their norm.
        collects = clips or (parts > 1 and not task.updates)
        stored = StoredGradient(self.model, self.programs, parts, collects)
        self.gradient = stored.first_part
        architecture, target = self.model.architecture, self.arena.target
        gains = self.model.layout.gains
        if (
            parts == 1
            and not (collects or gains)
            and deferring.deferring_pays(architecture, target, task)
        ):
            stored.defer_first_layer(range(self.split.block))
            self.steps_per_call = deferring.MAX_STEPS
        for index, group in enumerate(groups):
            group.forward()
            group.barrier()
            group.backward(stored.part(index))
            group.barrier()
            if gains:
                group.split_gain_gradient(stored.part(index).address)
        # All gradients must be whole. A group's last barrier, which all workers meet, may do.
        if self.split.members == 1 or gains or not groups:
            meet(self.programs, "closing_ops")
        if collects:
            stored.add_collection()
        if task.updates:
            stored.add_updates()
