"""Kernels that loop a formula over a buffer. Contracts: native/records.py."""

import math

from ...formulas.lanes import REDUCTIONS, Tape
from ...formulas.objective import MAX_PARAMETERS
from ...formulas.updates import SCALARS, SETTINGS
from ..emit.llvm import Emitter, Value, Variable
from .records import Activate, Head, Job, Settings, Shuffle, Update, Worker


def activate(
    k: Emitter, address: Value, worker: Value, first: Value, rows: Value, *, tape: Tape
) -> None:
    op, state = k.read(Activate, address), k.read(Worker, worker)
    step = state.steps.to("i8") + k.field(Job, state.job, "step_offset").load()
    lane_numbers = k.constant(range(k.lanes), k.bits_dtype, k.lanes)

    def bits(integer: Value) -> Value:
        return integer.to(k.bits_dtype).splat(k.lanes)

    for row in k.range(first, first + rows):
        for column in k.range(0, op.columns, k.lanes):
            places = {
                "y": k.pointer(op.values) + row * op.stride + column,
                "slope": k.pointer(op.slopes) + row * op.stride + column,
            }
            inputs = {
                "x": places["y"].load(k.lanes),
                "key": bits(op.key),
                "step": bits(step),
                "row": bits(state.batch_row + op.first_row + row),
                "unit": bits(op.first_column + column) + lane_numbers,
                "rate": k.vector(op.rate),
            }
            for name, result in k.replay(tape, inputs).items():
                places[name].store(result)


def head(k: Emitter, address: Value, worker: Value, _: Value, rows: Value, *, tape: Tape) -> None:
    op, lanes, zero = k.read(Head, address), k.lanes, k.vector(0)
    fixed = {f"parameter{i}": getattr(op, f"parameter{i}") for i in range(MAX_PARAMETERS)}
    fixed = {name: k.vector(value) for name, value in (fixed | {"width": op.columns}).items()}
    labelled = op.target_columns == 0

    def inputs_at(row: Value, column: Value) -> dict[str, Value]:
        def load(buffer: Value, index: Value) -> Value:
            return (k.pointer(buffer) + index * op.stride + row).load(lanes)

        def wrap(index: Value, period: Value) -> Value:
            return k.where(index < period, index, index - period)

        given = load(op.targets, k.where(labelled, 0, wrap(column, op.target_columns)))
        one_hot = k.where(given == k.vector(column), k.vector(1), zero)
        return fixed | {
            "outputs": load(op.outputs, column),
            "swapped": load(op.outputs, wrap(column + (op.columns >> 1), op.columns)),
            "targets": k.where(labelled, one_hot, given),
            "column": k.vector(column),
        }

    loss_total, weight_total = Variable(zero), Variable(zero)
    for row in k.range(0, rows, lanes):
        reduced: dict[int, Value] = {}
        for step, position in tape.steps.items():  # a pass over the columns for each reduction
            if step.operation in REDUCTIONS:
                adds = step.operation == "sum"
                total = Variable(k.vector(0 if adds else -math.inf))
                for column in k.range(0, op.columns):
                    x = k.replay_until(tape, inputs_at(row, column), reduced)[step.operands[0]]
                    total.value = total.value + x if adds else k.maximum(x, total.value)
                reduced[position] = total.value

        given = Variable(k.vector(1))
        with k.when(op.weights != 0):
            given.value = (k.pointer(op.weights) + row).load(lanes)
        weight = k.where(k.vector(range(lanes)) < k.vector(rows - row), given.value, 0)
        row_factor = Variable(k.vector(1))
        with k.when(op.factors != 0):
            row_factor.value = (k.pointer(op.factors) + row).load(lanes)
        weight = k.where(row_factor.value > 0, weight, 0)
        factor, row_loss = weight * row_factor.value * k.vector(op.factor), Variable(zero)
        for column in k.range(0, op.columns):
            values = k.replay_until(tape, inputs_at(row, column), reduced)
            place = k.pointer(op.results) + column * op.stride + row
            old = k.where(op.accumulate != 0, place.load(lanes), 0)
            place.store(values[tape.results["result"]] * factor + old)
            if "loss" in tape.results:
                row_loss.value += values[tape.results["loss"]]
        loss_total.value += k.where(weight > 0, row_loss.value * factor, 0)
        weight_total.value += weight

    if "loss" in tape.results:
        k.field(Worker, worker, "loss").increase(loss_total.value.total().to("f8"))
        with k.when(op.counts != 0):
            k.field(Worker, worker, "weight").increase(weight_total.value.total().to("f8"))


def update(
    k: Emitter, address: Value, worker: Value, first: Value, rows: Value, *, tape: Tape
) -> None:
    op, state, lanes = k.read(Update, address), k.read(Worker, worker), k.lanes
    scalars = {name: k.vector(getattr(state, name)) for name in SCALARS}
    scalars["penalized"] = k.vector(op.penalized)
    planes = [name for name in ("weight", "moment1", "moment2") if name in tape.results]
    gradient_row = k.where(op.transient != 0, first, 0)
    tally = Variable(k.vector(0))
    for row in k.range(first, first + rows):
        weights, moments = (k.pointer(base) + row * op.stride for base in (op.weights, op.moments))
        gradients = k.pointer(op.gradient) + (row - gradient_row) * op.gradient_stride
        for column in k.range(0, op.columns, lanes):
            gradient = Variable((gradients + column).load(lanes))
            for part in k.range(1, op.parts):
                gradient.value += (gradients + part * op.part_stride + column).load(lanes)
            starts = weights, moments, moments + op.plane
            places = {name: start + column for name, start in zip(planes, starts, strict=False)}
            old = {name: place.load(lanes) for name, place in places.items()}
            new = k.replay(tape, scalars | old | {"gradient": gradient.value})
            for name, place in places.items():
                place.store(new[name])
            tally.value += new["tally"]
    with k.when(op.tally != 0):
        k.pointer(op.tally, "f8").increase(tally.value.total().to("f8") * op.penalized)


def advance(
    k: Emitter, _op: Value, worker: Value, _row: Value, _rows: Value, *, tape: Tape
) -> None:
    """In float64 scalars: move this worker's clock on, and derive the step's scalars."""
    state = k.read(Worker, worker)
    settings = k.read(Settings, k.field(Job, state.job, "settings").load())
    inputs = vars(state) | {name: getattr(settings, name) for name in SETTINGS}
    for name, value in k.replay(tape, inputs).items():
        k.field(Worker, worker, name).store(value)


def shuffle(
    k: Emitter, address: Value, _worker: Value, _row: Value, _rows: Value, *, tape: Tape
) -> None:
    op, written = k.read(Shuffle, address), Variable(k.constant(0))
    inputs = {name: value.splat(k.lanes) for name, value in vars(op).items()}
    for first in k.range(0, op.mask, k.lanes):
        inputs["position"] = first.splat(k.lanes) + k.constant(range(k.lanes), "i8", k.lanes)
        rows = k.replay(tape, inputs)["row"]
        for row in map(rows.lane, range(k.lanes)):  # stored either way, so that nothing branches
            (k.pointer(op.order, "i8") + written.value).store(row)
            written.value += (row < op.count).to("i8")
