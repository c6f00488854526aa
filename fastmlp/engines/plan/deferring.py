"""Deferred updates for a large sparse first layer; `catch_up` in kernels/sparse.py says why."""

import numpy as np

from ...base.buffers import units
from ...formulas import bodies
from ...model.architecture import Architecture
from ...model.model import Model
from ...model.parameters import PLANES
from ..kernels.records import CatchUp, PastStep
from ..kernels.target import Target
from .arena import Matrix
from .program import Program, batch_rows
from .task import Task

MAX_STEPS = 64  # in one job
LEAST_VECTORS = 4  # in a row. With fewer, each step would wait for the one before.
LONG_ROW_VECTORS = 16


def deferring_pays(architecture: Architecture, target: Target, task: Task) -> bool:
    (fan_in, fan_out), itemsize = architecture.shapes[0], architecture.dtype.itemsize
    vectors = units(fan_out, target.lanes(itemsize))
    table_bytes = fan_in * fan_out * itemsize
    # Visiting short rows is slower than streaming them from a cache, so a batch must skip most.
    streams_well = vectors < LONG_ROW_VECTORS and PLANES * table_bytes < target.l3_bytes
    most_entries = fan_in / 5 if streams_well else fan_in
    return (
        task.goal == "train"
        and 0 < task.rows * task.entries < most_entries
        and vectors >= LEAST_VECTORS
        and table_bytes > target.l2_bytes
    )


class DeferredRows:
    """One member's rows of the first layer, whose gradient is stored in `gradient`."""

    def __init__(self, model: Model, program: Program, features: range, gradient: Matrix) -> None:
        arena, parameter = program.arena, model.layout.weight(0)
        self.program = program
        self.marks = arena.hold(np.zeros(parameter.rows, np.uint8))
        self.kernel = arena.formula(bodies.catch_up(model.rule))
        self.fields = {
            "weights": arena.place(parameter, program.weights).address,
            "moments": arena.place(parameter, program.moments).address,
            "gradient": gradient.address,
            "zeros": arena.hold(arena.array(parameter.stride)),
            "marks": self.marks,
            "steps_done": arena.hold(np.zeros(parameter.rows, np.uint8)),
            "past": arena.hold((PastStep * MAX_STEPS)()),
            "stride": parameter.stride,
            "plane": model.layout.size,
            "columns": parameter.columns,
            "first_feature": features.start,
            "last_feature": features.stop,
            "rate_factor": parameter.rate_factor,
            "decays": parameter.decays,
            "penalized": parameter.penalized,
        }

    def add_catching_up(self, block: range) -> None:
        """Before each block's forward pass, and at the end of the job."""
        self.program.block_ops.append(CatchUp(self.kernel, **self.fields, **batch_rows(block)))
        self.program.exit_ops.append(CatchUp(self.kernel, **self.fields))

    def add_note(self) -> None:
        """After the step's commit."""
        op = CatchUp(self.program.arena.kernel("note_step"), **self.fields)
        self.program.closing_ops.append(op)
