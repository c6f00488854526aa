"""The first layer on CSR rows, and its deferred updates. Contracts: records.py."""

import ctypes
from collections.abc import Iterator
from typing import Any

from ...formulas import updates
from ...formulas.lanes import Tape
from ...model.settings import Settings
from ..emit.emitter import Emitter
from ..emit.values import Value, Variable
from .elementwise import apply_rule
from .moves import array_data, row_at
from .records import CatchUp, Job, PastStep, SparseProduct, Worker


def _entries(k: Emitter, op: Any, worker: Value, rows: Value) -> Iterator[tuple[Value, ...]]:
    """A loop over the block's entries whose features are this op's: (row, entry, feature)."""
    state = k.read(Worker, worker)
    job = k.read(Job, state.job)
    features, offsets = array_data(k, job.indices, "i4"), array_data(k, job.offsets, "i8")
    for row in k.range(0, rows):
        bounds = offsets + row_at(k, job, state.position + op.first_row + row)
        for entry in k.range(bounds.load(), (bounds + 1).load()):
            feature = (features + entry).load().to("i8")
            with k.when((feature >= op.first_feature) & (feature < op.last_feature)):
                yield row, entry, feature


def sparse_product(
    k: Emitter, address: Value, worker: Value, _first: Value, rows: Value, *, gradient: bool
) -> None:
    """Each entry of a sparse row adds a multiple of one dense row to another.

    Forward, a row of the weights goes into a row of the sums. For the gradient, a row of the deltas
    goes into a row of the table.
    """
    op, state = k.read(SparseProduct, address), k.read(Worker, worker)
    values = array_data(k, k.view(Job, state.job).inputs, k.dtype)
    if gradient:
        with k.when((state.first_block != 0) & (op.touched != 0)):
            _clear_touched_rows(k, op)
    for row, entry, feature in _entries(k, op, worker, rows):
        x = Variable((values + entry).load(), "x")
        with k.when(op.scale != 0):
            x.value *= (k.pointer(op.scale, "f8") + feature).load().to(k.dtype)
        with k.when(op.gains != 0):
            x.value *= (k.pointer(op.gains) + feature).load()
        dense = k.pointer(op.dense) + row * op.dense_stride
        weights = k.pointer(op.table) + feature * op.table_stride
        source, target = (dense, weights) if gradient else (weights, dense)
        for column in k.range(0, op.columns, k.lanes):
            (target + column).increase(k.vector(x.value) * (source + column).load(k.lanes))
        if gradient:
            _note_touched(k, op, feature)


def _note_touched(k: Emitter, op: Any, feature: Value) -> None:
    mark = k.pointer(op.marks, "u1") + feature
    with k.when(op.touched != 0):
        touched = k.pointer(op.touched, "i4")
        count = touched.load()
        (touched + 1 + count.to("i8")).store(feature.to("i4"))  # either way, so nothing branches
        touched.store(count + (mark.load() == 0).to("i4"))
    mark.store(k.constant(1, "u1"))


def _clear_touched_rows(k: Emitter, op: Any) -> None:
    """A batch touches few rows of a large table, and the others are still zero."""
    touched = k.pointer(op.touched, "i4")
    for index in k.range(0, touched.load().to("i8")):
        feature = (touched + 1 + index).load().to("i8")
        (k.pointer(op.marks, "u1") + feature).store(op.keep_marks.to("u1"))
        for column in k.range(0, op.columns, k.lanes):
            (k.pointer(op.table) + feature * op.table_stride + column).store(k.vector(0))
    with k.when(op.keep_marks == 0):
        touched.store(k.constant(0, "i4"))


def _steps_taken(k: Emitter, state: Any) -> Value:
    """In this job. The model's own count moves only at its end."""
    settings = k.view(Settings, k.view(Job, state.job).settings)
    return (state.steps - settings.steps).to("i8")


def _past_step(k: Emitter, op: Any, step: Value) -> Any:
    return k.view(PastStep, op.past + step * ctypes.sizeof(PastStep))


def note_step(k: Emitter, address: Value, worker: Value, _first: Value, _count: Value) -> None:
    """After a commit, write down what a deferred update needs to know of that step."""
    op, state = k.read(CatchUp, address), k.read(Worker, worker)
    past = _past_step(k, op, _steps_taken(k, state) - 1)
    for name, value in updates.for_parameter(state, op).items():
        setattr(past, name, value)
    past.penalty = state.l2 * op.penalized * state.step_rows.to("f8") / 2


def catch_up(
    k: Emitter, address: Value, worker: Value, _first: Value, rows: Value, *, tape: Tape
) -> None:
    """Give rows of a sparse first layer the updates that they have missed, all in one visit.

    The optimizer moves every row in every step, even with no gradient. For a large table that
    means streaming it through the caches. Here a row takes all its steps while it is in the L1
    cache: just before a batch needs it, or else at the end of the job. The results are the same.
    """
    op, state = k.read(CatchUp, address), k.read(Worker, worker)
    taken = _steps_taken(k, state)
    penalty = Variable(k.vector(0), "penalty")
    with k.when(op.batched != 0):
        for _, _, feature in _entries(k, op, worker, rows):
            _replay_steps(k, op, tape, feature, taken, penalty)
    with k.when(op.batched == 0):
        for feature in k.range(op.first_feature, op.last_feature):
            _replay_steps(k, op, tape, feature, taken, penalty)
            _drop_gradient(k, op, feature)  # of a step that failed
            (k.pointer(op.steps_done, "u1") + feature).store(k.constant(0, "u1"))
    k.view(Worker, worker).penalty += penalty.value.total().to("f8")


def _replay_steps(
    k: Emitter, op: Any, tape: Tape, feature: Value, taken: Value, penalty: Variable
) -> None:
    """A row's stored gradient belongs to the first step that it has missed."""
    lanes, offset = k.lanes, feature * op.stride
    steps_done = k.pointer(op.steps_done, "u1") + feature
    moments = k.pointer(op.moments) + offset
    planes = {"weight": k.pointer(op.weights) + offset, "moment1": moments}
    planes["moment2"] = moments + op.plane
    for step in k.range(steps_done.load().to("i8"), taken):
        past = _past_step(k, op, step)
        scalars = {name: k.vector(getattr(past, name)) for name in updates.RULE_SCALARS}
        marked = (k.pointer(op.marks, "u1") + feature).load() != 0
        gradients = k.pointer(k.where(marked, op.gradient + offset * k.dtype.itemsize, op.zeros))
        tally = Variable(k.vector(0), "tally")
        for column in k.range(0, op.columns, lanes):
            places = {name: start + column for name, start in planes.items()}
            tally.value += apply_rule(k, tape, scalars, places, (gradients + column).load(lanes))
        penalty.value += tally.value * k.vector(past.penalty)
        _drop_gradient(k, op, feature)
    steps_done.store(taken.to("u1"))


def _drop_gradient(k: Emitter, op: Any, feature: Value) -> None:
    mark = k.pointer(op.marks, "u1") + feature
    with k.when(mark.load() != 0):
        mark.store(k.constant(0, "u1"))
        for column in k.range(0, op.columns, k.lanes):
            (k.pointer(op.gradient) + feature * op.stride + column).store(k.vector(0))
