"""Kernels for Jacobians and closed loops, which write to the user's arrays. See records.py."""

from ..emit.emitter import Emitter
from ..emit.values import Value, Variable
from .moves import array_rows, converted, row_vectors, widest_fit
from .records import Feedback, Outer, Worker


def feed_back(
    k: Emitter, address: Value, worker: Value, _first: Value, rows: Value, *, scaled: bool
) -> None:
    """A scatter for a closed loop, whose few columns become part of the next block's rows."""
    op = k.read(Feedback, address)
    first = k.view(Worker, worker).position + op.first_row
    targets, target_bytes, _ = array_rows(k, op.array, op.first_column, "f8")
    addends, addend_bytes, _ = array_rows(k, op.addend, op.first_column, "f8")
    for row in k.range(0, rows):
        target = targets.skip((first + row) * target_bytes)
        addend = addends.skip((first + row) * addend_bytes)
        for column in k.range(0, op.columns):
            x = (k.pointer(op.buffer) + row * op.stride + column).load()
            total = Variable(converted(k, op, x, column, scaled).to("f8"), "total")
            with k.when(op.residual != 0):
                total.value += (addend + column).load()
            with k.when(op.accumulate != 0):
                total.value += (target + column).load()
            (target + column).store(total.value)


def outer(k: Emitter, address: Value, worker: Value, _first: Value, rows: Value) -> None:
    """For each row on its own, valuesᵀ deltas: a layer's part of a Jacobian by the parameters."""
    op = k.read(Outer, address)
    first = k.view(Worker, worker).position + op.first_row
    targets, target_bytes, _ = array_rows(k, op.array, op.first_column, k.dtype)

    def write_rows(lanes: int) -> None:
        for row in k.range(0, rows):
            deltas = k.pointer(op.deltas) + row * op.deltas_stride
            for i in k.range(0, op.height):
                value = (k.pointer(op.values) + row * op.values_stride + i).load().splat(lanes)
                target = targets.skip((first + row) * target_bytes) + i * op.columns
                for column in row_vectors(k, op.columns, lanes):
                    (target + column).store(value * (deltas + column).load(lanes))

    widest_fit(k, op.columns, op.columns > 0, write_rows)
