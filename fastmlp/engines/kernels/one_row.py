"""One row through one network, with its shapes and weights fixed in the code.

`net.compiled()` renders it with vectors for Numba, and `to_c` with scalars as plain C.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from ...base.buffers import round_up
from ...formulas import bodies
from ...formulas.formula import Formula
from ...model.affine import Affine
from ...model.model import Model
from ..emit.emitter import Emitter
from ..emit.values import Pointer, Value, Variable

SUMS = 8  # in registers at a time: enough to hide the latency of a multiply-add


class Memory(Protocol):
    def table(self, name: str, values: np.ndarray) -> Pointer:
        """Constants that become part of the code."""

    def buffer(self, name: str, count: int) -> Pointer:
        """Space on the stack, of the Emitter's dtype."""


class RowNetwork:
    """A copy of what `predict` needs of a model."""

    def __init__(self, model: Model) -> None:
        self.architecture = model.architecture
        self.input_scaling = model.input_scaling
        self.output_scaling = model.output_scaling
        self.weights, self.biases = model.lock.read(model.layer_copies)

    def write(
        self,
        k: Emitter,
        memory: Memory,
        read: Callable[[Value], Value],
        write: Callable[[Value, Value], None],
    ) -> None:
        """`read(i)` gives input i in any type, and `write(i, y)` takes output i."""
        architecture, scalars = self.architecture, Emitter(k.out, k.dtype, 1)
        widths = architecture.layers
        values = memory.buffer("inputs", widths[0])
        scale = _scaler(memory, "input", self.input_scaling, k.dtype)
        for i in k.range(0, k.constant(widths[0])):
            (values + i).store(scale(read(i), i))
        for layer, activation in enumerate([*architecture.activations, None]):
            values = self._layer(k, memory, layer, values, activation)
        scale = _scaler(memory, "output", self.output_scaling, k.dtype)
        _output(
            scalars, architecture.output, values, widths[-1], lambda i, y: write(i, scale(y, i))
        )

    def _layer(
        self, k: Emitter, memory: Memory, layer: int, inputs: Pointer, activation: Formula | None
    ) -> Pointer:
        """The weights are stored panel by panel, so that they are read from start to end."""
        fan_in, fan_out = self.weights[layer].shape
        vectors = math.ceil(fan_out / k.lanes)
        panel = math.ceil(vectors / math.ceil(vectors / SUMS))  # in vectors
        chains = min(SUMS // panel, fan_in)  # a narrow panel adds up several parts of the depth
        width, padded = panel * k.lanes, round_up(fan_out, panel * k.lanes)
        stored = np.pad(self.weights[layer], [(0, 0), (0, padded - fan_out)])
        stored = stored.reshape(fan_in, -1, width).transpose(1, 0, 2)
        weights = memory.table(f"weights{layer}", stored.astype(k.dtype).ravel())
        bias = np.pad(self.biases[layer], (0, padded - fan_out)).astype(k.dtype)
        biases = memory.table(f"biases{layer}", bias)
        outputs = memory.buffer(f"layer{layer}", padded)

        for column in k.range(0, k.constant(padded), width):
            starts = [(biases + column + v * k.lanes).load(k.lanes) for v in range(panel)]
            starts += [k.vector(0)] * (panel * (chains - 1))
            sums = [Variable(start, "sum") for start in starts]
            own_weights, in_chains = weights + column * fan_in, fan_in - fan_in % chains
            for i in k.range(0, k.constant(in_chains), chains):
                _add_rows(k, sums, panel, inputs + i, own_weights + i * width)
            rest = sums[: panel * (fan_in - in_chains)]
            _add_rows(k, rest, panel, inputs + in_chains, own_weights + in_chains * width)
            for v in range(panel):
                y = sums[v].value
                for other in sums[v + panel :: panel]:
                    y = y + other.value
                if activation is not None:
                    tape = bodies.activate(activation, "predict").trace(8 * k.dtype.itemsize)
                    y = k.replay(tape, {"x": y})["y"]
                (outputs + column + v * k.lanes).store(y)
        return outputs


def _add_rows(k: Emitter, sums: list[Variable], panel: int, x: Pointer, weights: Pointer) -> None:
    """Each `panel` of the sums takes the next input times the next row of the weights."""
    for row in range(len(sums) // panel):
        element = (x + row).load().splat(k.lanes)
        for v in range(row * panel, (row + 1) * panel):
            sums[v].value = element.fused((weights + v * k.lanes).load(k.lanes), sums[v].value)


def _scaler(
    memory: Memory, name: str, scaling: Affine | None, dtype: np.dtype
) -> Callable[[Value, Value], Value]:
    """(a number, its column) → that number scaled in float64, as `dtype`."""
    if scaling is None:
        return lambda x, column: x.to(dtype)
    shift = memory.table(f"{name}_shift", scaling.shift)
    scale = memory.table(f"{name}_scale", scaling.scale)
    return lambda x, at: ((x.to("f8") - (shift + at).load()) * (scale + at).load()).to(dtype)


def _output(
    k: Emitter, function: Formula, sums: Pointer, width: int, write: Callable[[Value, Value], None]
) -> None:
    """In scalars: a pass over the outputs for each sum or maximum, and one for the results."""
    tape = bodies.output(function).trace(8 * k.dtype.itemsize)

    def inputs_at(column: Value) -> dict[str, Value]:
        return {
            "outputs": (sums + column).load(),
            "column": k.vector(column),
            "width": k.vector(width),
        }

    reduced = k.reductions(tape, k.constant(width), inputs_at)
    for column in k.range(0, k.constant(width)):
        write(column, k.replay_until(tape, inputs_at(column), reduced)[tape.results["result"]])
