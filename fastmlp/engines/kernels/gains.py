"""A learned gain on each input: the first layer computes (x * g) W. Contracts: records.py."""

from ..emit.emitter import Emitter
from ..emit.values import Value, Variable
from .records import Gains


def apply_gains(k: Emitter, address: Value, _worker: Value, _first: Value, rows: Value) -> None:
    """target = source * gains, for a block of inputs: (rows, columns)."""
    op, lanes = k.read(Gains, address), k.lanes
    for row in k.range(0, rows):
        source, target = (k.pointer(each) + row * op.stride for each in (op.source, op.target))
        for column in k.range(0, op.columns, lanes):
            gains = (k.pointer(op.gains) + column).load(lanes)
            (target + column).store((source + column).load(lanes) * gains)


def split_gradient(k: Emitter, address: Value, _worker: Value, _first: Value, rows: Value) -> None:
    """From G = xᵀ deltas, the gradients of both the weights and the gains.

    Row i of the weights' is g[i] G[i], and the gain's is W[i] · G[i]. That spares the product
    which would pass the deltas back to the inputs.
    """
    op, lanes = k.read(Gains, address), k.lanes
    for row in k.range(0, rows):
        weights, gradient = (k.pointer(each) + row * op.stride for each in (op.source, op.target))
        gain = (k.pointer(op.gains) + row).load().splat(lanes)
        dot = Variable(k.vector(0), "dot")
        for column in k.range(0, op.columns, lanes):
            piece = (gradient + column).load(lanes)
            dot.value = piece.fused((weights + column).load(lanes), dot.value)
            (gradient + column).store(piece * gain)
        (k.pointer(op.gain_gradient) + row).store(dot.value.total())
