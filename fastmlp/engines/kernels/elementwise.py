"""Kernels that loop a formula over a buffer. Contracts: records.py."""

import functools
from typing import Any

from ...formulas import updates
from ...formulas.functions import extra_index
from ...formulas.lanes import Tape
from ...formulas.objective import MAX_PARAMETERS
from ...formulas.shuffle import KEYS
from ...model.settings import Settings
from ..emit.emitter import Emitter
from ..emit.values import Pointer, Value, Variable
from .moves import array_data
from .records import Activate, Head, Job, Shuffle, Update, Worker


def activate(
    k: Emitter,
    address: Value,
    worker: Value,
    first: Value,
    rows: Value,
    *,
    tape: Tape,
    heights: tuple[int, ...],
) -> None:
    """values = f(values), (rows, columns), with the slopes and dropout if the formula has them."""
    op, state = k.read(Activate, address), k.read(Worker, worker)
    step = state.steps.to("i8") + k.view(Job, state.job).step_offset
    lane_numbers = k.constant(range(k.lanes), k.bits_dtype, k.lanes)

    def bits(integer: Value) -> Value:
        return integer.to(k.bits_dtype).splat(k.lanes)

    present = k.minimum(op.columns, state.rows_left - op.first_row)
    columns = k.where(op.turned != 0, present, op.columns)

    def places_at(row: Value, column: Value) -> dict[str, Pointer]:
        offset = row * op.stride + column
        return {"y": k.pointer(op.values) + offset, "slope": k.pointer(op.slopes) + offset}

    def inputs_at(row: Value, column: Value) -> dict[str, Value]:
        return {
            "x": places_at(row, column)["y"].load(k.lanes),
            # A dropout mask is a hash of these, so it does not depend on who computes it.
            "key": bits(op.key),
            "step": bits(step),
            "row": bits(state.batch_row + op.first_row + row),
            "unit": bits(op.first_column + column) + lane_numbers,
            "rate": k.vector(op.rate),
        }

    for top, height in k.row_groups(rows, heights):
        group = [first + top + r for r in range(height)]
        for column in k.range(0, columns, k.lanes):
            all_results = k.replay_abreast(tape, [inputs_at(row, column) for row in group])
            for row, results in zip(group, all_results, strict=True):
                places = places_at(row, column)
                for name, result in results.items():
                    places[name].store(result)


def head(
    k: Emitter, address: Value, worker: Value, _first: Value, rows: Value, *, tape: Tape
) -> None:
    """A loss term or an output function, on buffers of (columns, rows): a vector holds rows.

    A sum over a row's outputs is then a plain sum of vectors. Each such reduction takes one pass
    over the columns, and a last pass gives the results.
    """
    op, lanes, zero = k.read(Head, address), k.lanes, k.vector(0)
    loss_total, weight_total = Variable(zero, "loss_total"), Variable(zero, "weight_total")
    for row in k.range(0, rows, lanes):
        inputs_at = functools.partial(_head_inputs, k, op, tape, row)
        reduced = k.reductions(tape, op.columns, inputs_at)
        weight, row_factor = (_given_or_one(k, each, row) for each in (op.weights, op.factors))
        # The last vector's spare lanes hold anything, even NaN. They get no weight.
        present = k.vector(range(lanes)) < k.vector(rows - row)
        weight = k.where(present & (row_factor > 0), weight, 0)
        factor = weight * row_factor * k.vector(op.factor)
        row_loss = Variable(zero, "row_loss")
        for column in k.range(0, op.columns):
            values = k.replay_until(tape, inputs_at(column), reduced)
            place = k.pointer(op.results) + column * op.stride + row
            old = k.where(op.accumulate != 0, place.load(lanes), 0)
            result = values[tape.results["result"]] * factor + old
            place.store(k.where(weight > 0, result, 0))  # 0 × an overflow would be NaN
            if "loss" in tape.results:
                row_loss.value += values[tape.results["loss"]]
        loss_total.value += k.where(weight > 0, row_loss.value * factor, 0)
        weight_total.value += weight

    if "loss" in tape.results:
        tallies = k.view(Worker, worker)
        tallies.loss += loss_total.value.total().to("f8")
        with k.when(op.counts != 0):
            tallies.weight += weight_total.value.total().to("f8")


def _given_or_one(k: Emitter, buffer: Value, row: Value) -> Value:
    given = Variable(k.vector(1), "given")
    with k.when(buffer != 0):
        given.value = (k.pointer(buffer) + row).load(k.lanes)
    return given.value


def _head_inputs(k: Emitter, op: Any, tape: Tape, row: Value, column: Value) -> dict[str, Value]:
    """All that a formula may ask of one output, for a vector of rows."""

    def load(buffer: Value, index: Value) -> Value:
        return (k.pointer(buffer) + index * op.stride + row).load(k.lanes)

    def wrap(index: Value, period: Value) -> Value:
        return k.where(index < period, index, index - period)

    labelled = op.target_columns == 0
    given = load(op.targets, k.where(labelled, 0, wrap(column, op.target_columns)))
    one_hot = k.where(given == k.vector(column), k.vector(1), 0)
    parameters = [f"parameter{i}" for i in range(MAX_PARAMETERS)]
    extras = {
        step.literal: load(op.extras, k.constant(index))
        for step in tape.steps
        if (index := extra_index(step)) is not None
    }
    return (
        {name: k.vector(getattr(op, name)) for name in parameters}
        | extras
        | {
            "outputs": load(op.outputs, column),
            "swapped": load(op.outputs, wrap(column + (op.columns >> 1), op.columns)),
            "targets": k.where(labelled, one_hot, given),
            "column": k.vector(column),
            "width": k.vector(op.columns),
        }
    )


def update(
    k: Emitter, address: Value, worker: Value, first: Value, rows: Value, *, tape: Tape
) -> None:
    """Add up the parts of a gradient, and apply an optimizer's rule to (rows, columns) weights."""
    op, lanes = k.read(Update, address), k.lanes
    own_scalars = updates.for_parameter(k.read(Worker, worker), op)
    scalars = {name: k.vector(value) for name, value in own_scalars.items()}
    first_gradient_row = k.where(op.transient != 0, first, 0)
    tally = Variable(k.vector(0), "tally")
    for row in k.range(first, first + rows):
        moments = k.pointer(op.moments) + row * op.stride
        planes = {
            "weight": k.pointer(op.weights) + row * op.stride,
            "moment1": moments,
            "moment2": moments + op.plane,
        }
        gradients = k.pointer(op.gradient) + (row - first_gradient_row) * op.gradient_stride
        for column in k.range(0, op.columns, lanes):
            gradient = Variable((gradients + column).load(lanes), "gradient")
            for part in k.range(1, op.parts):
                gradient.value += (gradients + part * op.part_stride + column).load(lanes)
            places = {name: start + column for name, start in planes.items()}
            tally.value += apply_rule(k, tape, scalars, places, gradient.value)
    with k.when(op.tally != 0):
        k.pointer(op.tally, "f8").increase(tally.value.total().to("f8") * op.penalized)


def apply_rule(
    k: Emitter, tape: Tape, scalars: dict[str, Value], places: dict[str, Pointer], gradient: Value
) -> Value:
    """Update one vector of weights, and those moments that the rule has. Returns its tally."""
    used = {name: place for name, place in places.items() if name in tape.results}
    old = {name: place.load(k.lanes) for name, place in used.items()}
    new = k.replay(tape, scalars | old | {"gradient": gradient})
    for name, place in used.items():
        place.store(new[name])
    return new["tally"]


def advance(
    k: Emitter, _op: Value, worker: Value, _first: Value, _count: Value, *, tape: Tape
) -> None:
    """In float64 scalars: move this worker's clock on, and derive the step's scalars."""
    state = k.read(Worker, worker)
    job = k.view(Job, state.job)
    settings = k.read(Settings, job.settings)
    lr = Variable(settings.lr, "lr")
    with k.when(job.rates != 0):
        taken = (state.steps - settings.steps).to("i8")  # the model's count moves after the job
        lr.value = (array_data(k, job.rates, "f8") + taken).load()
    settings.lr = lr.value
    inputs = vars(state) | {name: getattr(settings, name) for name in updates.SETTINGS}
    for name, value in k.replay(tape, inputs).items():
        k.field(Worker, worker, name).store(value)


def shuffle(
    k: Emitter, address: Value, _worker: Value, _first: Value, _count: Value, *, tape: Tape
) -> None:
    """Permute the integers up to a power of two, a vector at a time, and keep the small ones."""
    op = k.read(Shuffle, address)
    inputs = {name: getattr(op, name).to("u8").splat(k.lanes) for name in ("mask", "half", *KEYS)}
    lane_numbers = k.constant(range(k.lanes), "u8", k.lanes)
    written = Variable(k.constant(0), "written")
    for first in k.range(0, op.mask, k.lanes):
        inputs["position"] = first.to("u8").splat(k.lanes) + lane_numbers
        rows = k.replay(tape, inputs)["row"].view("i8")
        for row in map(rows.lane, range(k.lanes)):  # stored either way, so that nothing branches
            (k.pointer(op.order, "i8") + written.value).store(row)
            written.value += (row < op.count).to("i8")
