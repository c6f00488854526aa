"""The loop that runs a plan, on the calling thread and on helpers. csrc/runner.c is its twin."""

import ctypes
import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from ..emit.jit import OPTIONS, X86, integer_intrinsic
from ..emit.llvm import Emitter, Value
from . import records
from .records import BARRIER, COMMIT, DIVERGED, INVALID

WORKER_BYTES = ctypes.sizeof(records.Worker)
ARRIVALS, FINISHED = records.Team.arrivals.offset, records.Team.finished.offset
FLUSH_SUBNORMALS = 0x8040  # MXCSR's flush-to-zero and denormals-are-zero bits

_options: Any = OPTIONS | {"no_cpython_wrapper": True}
_helper: Any = numba.njit(**_options)


def _viewer(record: Any) -> Any:
    """An intrinsic that views an address as this record, with fields to read and assign."""
    fields = [field for field in record._fields_ if not issubclass(field[1], ctypes.Array)]
    layout = {
        name: ("f8" if kind is records.Real else "i8", getattr(record, name).offset)
        for name, kind in fields
    }
    kind = numba.from_dtype(np.dtype(layout))  # type: ignore[call-overload]

    def typer(context: Any, address: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(kind))

        return kind(numba.int64), lower

    return intrinsic(typer)


as_job, as_worker, as_team = map(_viewer, (records.Job, records.Worker, records.Team))
as_op, as_settings = map(_viewer, (records.Op, records.Settings))


@integer_intrinsic
def call(k: Emitter, function: Value, *arguments: Value) -> Value:
    return k.call_address(function, *arguments)


@integer_intrinsic
def load(k: Emitter, address: Value) -> Value:
    return k.pointer(address).load_atomic()


@integer_intrinsic
def increment(k: Emitter, address: Value) -> Value:
    return k.pointer(address).increment_atomic()


@integer_intrinsic
def pause(k: Emitter, _: Value) -> None:
    if X86:
        k.pause()


@integer_intrinsic
def add_float_mode(k: Emitter, bits: Value) -> Value:
    """Returns the old mode. Only x86 is slow on subnormals."""
    return k.swap_float_control(lambda old: old | bits.to("i4")) if X86 else bits


@integer_intrinsic
def set_float_mode(k: Emitter, mode: Value) -> None:
    if X86:
        k.swap_float_control(lambda old: mode.to("i4"))


@_helper
def wait_until(team: Any, counter: int, goal: int) -> None:
    spins = 0
    while load(counter) < goal:
        spins += 1
        if spins > team.spins:
            call(team.give_way, 0)
        else:
            pause(0)


@_helper
def commit(job: Any, worker: Any, rows: int) -> None:
    """Every thread reads all tallies, so all reach the same decision."""
    loss, weight, squares, invalid = 0.0, job.given_weight, 0.0, 0
    for index in range(job.threads):
        other = as_worker(job.workers + index * WORKER_BYTES)
        loss += other.loss
        weight += other.weight
        squares += other.squares
        invalid |= other.invalid
    if invalid:
        worker.status = INVALID
    elif not abs(loss + squares) < math.inf:
        worker.status = DIVERGED
    worker.skipping = worker.status != 0 or weight == 0
    if not worker.skipping:
        worker.batch_weight, worker.batch_squares = weight, squares
        worker.loss_sum += loss / weight * rows
        worker.rows_sum += rows


@_helper
def run_ops(job: Any, address: int, ops: int, block_rows: int, batch_rows: int) -> None:
    worker = as_worker(address)
    while load(ops):
        op = as_op(load(ops))
        if op.kind == BARRIER:
            worker.meetings += job.threads
            increment(job.team + ARRIVALS)
            wait_until(as_team(job.team), job.team + ARRIVALS, worker.meetings)
        else:
            if op.kind == COMMIT:
                commit(job, worker, batch_rows)
            if not worker.skipping:
                rows = op.rows
                if op.batched and block_rows - op.first_row < rows:
                    rows = block_rows - op.first_row if block_rows > op.first_row else 0
                call(op.kernel, load(ops), address, 0, rows)
        ops += 8


@_helper
def work(job: Any, index: int) -> None:
    """One thread's part of a job."""
    mode = add_float_mode(FLUSH_SUBNORMALS)
    zero = np.int64(0)  # a literal would compile `run_ops` once more
    address = job.workers + index * WORKER_BYTES
    worker, settings = as_worker(address), as_settings(job.settings)
    worker.steps = settings.steps
    worker.beta1_power, worker.beta2_power = settings.beta1_power, settings.beta2_power
    worker.meetings = worker.status = worker.skipping = 0
    worker.loss_sum = worker.rows_sum = worker.penalty = 0.0
    run_ops(job, address, worker.entry_ops, zero, zero)
    begin = job.begin
    while begin < job.end and worker.status == 0:
        rows = job.batch if job.batch < job.end - begin else job.end - begin
        worker.loss = worker.weight = worker.squares = worker.weight_squares = 0.0
        worker.invalid = worker.skipping = 0
        # All groups run as many blocks, even empty ones, since they share the barriers.
        share = (rows + job.groups - 1) // job.groups
        first = worker.group * share
        last = first + share if first + share < rows else rows
        for row in range(first, first + share, job.block):
            worker.position, worker.batch_row = begin + row, job.row_offset + row
            worker.first_block = row == first
            run_ops(job, address, worker.block_ops, last - row, rows)
        run_ops(job, address, worker.closing_ops, zero, rows)
        worker.penalty += worker.weight_squares * worker.l2 * rows / 2
        begin += rows
    worker.skipping = 0
    run_ops(job, address, worker.exit_ops, zero, zero)
    set_float_mode(mode)


def run(address: int) -> int:
    """Run a job with this thread as worker 0, and return its status."""
    job = as_job(address)
    team, leader = as_team(job.team), as_worker(job.workers)
    if job.threads > 1:
        team.job, team.arrivals, team.finished = address, 0, 0
        for index in range(1, job.threads):
            call(team.release, load(team.locks + 8 * index))
    work(job, np.int64(0))
    if job.threads > 1:
        wait_until(team, job.team + FINISHED, job.threads - 1)

    mode = add_float_mode(0)
    job.status, job.loss, job.weight, job.penalty = leader.status, 0.0, 0.0, 0.0
    for index in range(job.threads):
        worker = as_worker(job.workers + index * WORKER_BYTES)
        job.loss += worker.loss
        job.weight += worker.weight
        job.penalty += worker.penalty
        if worker.invalid:
            job.status = INVALID
    if leader.rows_sum > 0:  # it trained
        job.loss, job.weight = leader.loss_sum, leader.rows_sum
        settings = as_settings(job.settings)
        settings.steps = leader.steps
        settings.beta1_power, settings.beta2_power = leader.beta1_power, leader.beta2_power
        if job.status == 0 and not job.penalty < math.inf:
            job.status = DIVERGED
    set_float_mode(mode)
    return job.status


def serve(address: int, index: int) -> int:
    """A helper's life: poll for a short while, then sleep, until there is a job."""
    team = as_team(address)
    lock = load(team.locks + 8 * index)
    while lock:
        polls = 0
        while not call(team.acquire, lock, np.int64(polls >= team.patience)):
            polls += 1
            pause(0)
        work(as_job(team.job), index)
        increment(address + FINISHED)
    return 0
