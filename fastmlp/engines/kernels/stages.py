"""Running one worker's operations from one barrier to the next: a stage.

All of a worker's state is in its record, so any thread can run any worker's next stage. Who does
never changes a result. Contracts: records.py.
"""

import ctypes
import math
from typing import Any

from ...formulas.updates import CLOCK
from ...model.settings import Settings
from ..emit.emitter import Emitter
from ..emit.values import Value, Variable
from .records import BARRIER, COMMIT, DIVERGED, INVALID, Job, Op, Worker

# Worker.phase: which of its tables a worker is in. Each step is BLOCK, repeated, and CLOSING.
IDLE, ENTRY, BLOCK, CLOSING, EXIT = range(5)


def worker_at(job: Any, index: Value | int) -> Value:
    return job.workers + index * ctypes.sizeof(Worker)


def run_stage(k: Emitter, address: Value) -> Value:
    """Run this worker's next stage. Returns 1 if that was its last."""
    worker = k.view(Worker, address)
    job = k.view(Job, worker.job)
    with k.when(worker.phase == IDLE):
        _start_job(k, job, worker)

    running = Variable(k.constant(1), "running")
    for _ in k.repeat(lambda: running.value != 0):
        op = k.pointer(worker.cursor, "i8").load()
        worker.cursor += 8
        with k.when(op != 0):
            at_barrier = k.view(Op, op).kind == BARRIER
            running.value = (~at_barrier).to("i8")
            with k.when(~at_barrier):
                _run_op(k, job, worker, address, op)
        with k.when(op == 0):
            _next_table(k, job, worker)
            running.value = (worker.phase != IDLE).to("i8")
    return (worker.phase == IDLE).to("i8")


def _run_op(k: Emitter, job: Any, worker: Any, worker_address: Value, address: Value) -> None:
    op = k.view(Op, address)
    with k.when(op.kind == COMMIT):
        _commit(k, job, worker)
    with k.when(worker.skipping == 0):
        # The last block of a batch may be short, or even end before this op's rows begin.
        present = k.maximum(worker.rows_left - op.first_row, 0)
        rows = k.where(op.batched != 0, k.minimum(op.rows, present), op.rows)
        k.call(op.kernel, address, worker_address, 0, rows)


def _commit(k: Emitter, job: Any, worker: Any) -> None:
    """Decide whether this step updates. Each worker reads all tallies, so all decide alike."""
    loss, squares = (Variable(k.constant(0, "f8"), name) for name in ("loss", "squares"))
    weight = Variable(job.given_weight, "weight")
    invalid = Variable(k.constant(0), "invalid")
    for index in k.range(0, job.threads):
        other = k.view(Worker, worker_at(job, index))
        loss.value += other.loss
        weight.value += other.weight
        squares.value += other.squares
        invalid.value |= other.invalid
    finite = abs(loss.value + squares.value) < math.inf
    worker.status = k.where(invalid.value != 0, INVALID, k.where(finite, k.constant(0), DIVERGED))
    worker.skipping = (worker.status != 0) | (weight.value == 0)
    with k.when(worker.skipping == 0):
        rows = worker.step_rows.to("f8")
        worker.batch_weight = weight.value
        worker.batch_squares = squares.value
        worker.loss_sum += loss.value / weight.value * rows
        worker.rows_sum += rows


def _start_job(k: Emitter, job: Any, worker: Any) -> None:
    settings = k.view(Settings, job.settings)
    for name in CLOCK:  # each worker advances a copy of its own, so that none waits for another
        setattr(worker, name, getattr(settings, name))
    worker.status = worker.skipping = 0
    worker.loss_sum = worker.rows_sum = worker.penalty = 0
    worker.step_begin = job.begin
    _enter(worker, ENTRY, worker.entry_ops)


def _enter(worker: Any, phase: int, table: Value) -> None:
    worker.phase = phase
    worker.cursor = table


def _next_table(k: Emitter, job: Any, worker: Any) -> None:
    """The worker is at the end of a table. Move it to the next, or make it idle."""
    ended = worker.phase
    with k.when(ended == EXIT):
        worker.phase = IDLE
    with k.when(ended == BLOCK):
        worker.blocks_begin += job.block
        _next_block(k, job, worker)
    with k.when(ended == CLOSING):
        worker.penalty += worker.weight_squares * worker.l2 * worker.step_rows.to("f8") / 2
        worker.step_begin += worker.step_rows
    with k.when((ended == ENTRY) | (ended == CLOSING)):
        _next_step(k, job, worker)


def _next_step(k: Emitter, job: Any, worker: Any) -> None:
    worker.skipping = 0
    goes_on = (worker.step_begin < job.end) & (worker.status == 0)
    with k.when(goes_on):
        worker.step_rows = k.minimum(job.batch, job.end - worker.step_begin)
        worker.share = (worker.step_rows + job.groups - 1) // job.groups
        worker.loss = worker.weight = worker.squares = worker.weight_squares = 0
        worker.invalid = worker.blocks_begin = 0
        _next_block(k, job, worker)
    with k.when(~goes_on):
        _enter(worker, EXIT, worker.exit_ops)


def _next_block(k: Emitter, job: Any, worker: Any) -> None:
    """All groups run as many blocks, even empty ones, since they share the barriers."""
    goes_on = worker.blocks_begin < worker.share
    with k.when(goes_on):
        share_begin = worker.group * worker.share  # rows count from the start of the batch
        share_end = k.minimum(share_begin + worker.share, worker.step_rows)
        row = share_begin + worker.blocks_begin
        worker.position = worker.step_begin + row
        worker.batch_row = job.row_offset + row
        worker.rows_left = k.minimum(share_end - row, job.block)
        worker.first_block = worker.blocks_begin == 0
        _enter(worker, BLOCK, worker.block_ops)
    with k.when(~goes_on):
        _enter(worker, CLOSING, worker.closing_ops)
