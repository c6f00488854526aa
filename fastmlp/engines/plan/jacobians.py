"""The operations for a block's Jacobians. The job's outputs are (rows, outputs × width).

The forward pass runs once, and keeps its slopes. Then each output takes one pass back through the
network or, if there are fewer inputs than outputs, each input takes one pass forward.
"""

import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from ...formulas.activations import identity
from ...model.affine import Affine
from ...model.architecture import Architecture
from ..kernels.records import Outer
from .activating import is_linear, is_plain_relu
from .arena import NOWHERE, Matrix
from .group import Group
from .head import HeadOps
from .products import batch_product
from .program import batch_rows


def goes_forward(architecture: Architecture) -> bool:
    """Whether a Jacobian by the inputs is built input by input, as (rows, inputs × outputs)."""
    return architecture.output is identity and architecture.layers[0] < architecture.layers[-1]


class JacobianOps:
    """For a group of one member, with no turned layers, whose layers have been added."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.model = group.model
        self.arena = group.arena
        self.rows = group.rows
        self.widths = group.widths
        [self.program] = group.members
        self.owners = [owner for [owner] in group.owners]
        # The derivatives at the inputs and at each layer's sums. All passes reuse them.
        self.derivatives = [self.arena.matrix(len(self.rows), width) for width in self.widths]
        self.gains = NOWHERE
        if self.model.layout.gains:
            self.gains = group.gains(self.owners[0], self.program.weights).repeated

    def add(self) -> None:
        if self.group.task.goal == "parameter_jacobian":
            self._by_parameters()
        elif goes_forward(self.model.architecture):
            self._by_inputs_forward()
        else:
            self._by_inputs_backward()

    def _into(self, place: int, a: Matrix, b: Matrix, depth: int, gate: Matrix = NOWHERE) -> Matrix:
        """derivatives[place] = a b, times the slopes if that is a hidden layer."""
        task, relu = self.group.task, False
        if place > 0 and not is_linear(self.model, task, place - 1):
            relu = is_plain_relu(self.model, task, place - 1)
            gate = self.owners[place].values if relu else self.owners[place].slopes
        c, columns = self.derivatives[place], self.widths[place]
        batch_product(self.program, a, b, c, self.rows, columns, depth, gate=gate, relu=relu)
        return c

    def _by_inputs_forward(self) -> None:
        model, widths = self.model, self.widths
        weights = [self.group.weights(owner, layer) for layer, owner in enumerate(self.owners)]
        output_scale = model.output_scaling.scale if model.output_scaling else np.ones(widths[-1])
        one = self.arena.filled(1, 1.0)
        for column in range(widths[0]):
            gain = one if self.gains is NOWHERE else self.gains.at(0, column)
            tangents = self._into(1, gain, weights[0].at(column), depth=1)
            for layer in range(1, len(weights)):
                tangents = self._into(layer + 1, tangents, weights[layer], widths[layer])
            input_scale = model.input_scaling.scale[column] if model.input_scaling else 1
            scaling = Affine(np.zeros(widths[-1]), output_scale * input_scale)
            self.program.scatter(
                tangents, self.rows, range(widths[-1]), scaling, offset=column * widths[-1]
            )

    def _passes_back(self, to_inputs: bool, gate: Matrix) -> Iterator[int]:
        """Yields each output in turn, once `derivatives` holds its gradients."""
        widths, last = self.widths, self.group.last
        layers = range(last, -1 if to_inputs else 0, -1)
        transposed = {layer: self._transposed_weights(layer) for layer in layers}
        head = HeadOps(self.model, self.group.task, self.group.shares(last)[0])
        for output in head.gradients_of_outputs(self.derivatives[-1]):
            for layer in layers:
                deltas = self.derivatives[layer + 1]
                own_gate = gate if layer == 0 else NOWHERE
                self._into(layer, deltas, transposed[layer], widths[layer + 1], own_gate)
            yield output

    def _transposed_weights(self, layer: int) -> Matrix:
        """Made once a job, where the backward pass would make them for each product."""
        fan_in, fan_out = self.widths[layer : layer + 2]
        weights = self.group.weights(self.owners[layer], layer)
        copy = self.arena.matrix(fan_out, fan_in)
        self.program.transpose(weights, copy, rows=fan_in, columns=fan_out)
        self.program.entry_ops.append(self.program.block_ops.pop())
        return copy

    def _by_inputs_backward(self) -> None:
        scaling, inputs = self.model.input_scaling, range(self.widths[0])
        for output in self._passes_back(to_inputs=True, gate=self.gains):
            self.program.scatter(
                self.derivatives[0],
                self.rows,
                inputs,
                scaling.derivative if scaling else None,
                offset=output * len(inputs),
            )

    def _by_parameters(self) -> None:
        """A gain's derivative is its input times the gradient there."""
        layout, inputs = self.model.layout, self.owners[0].values
        sizes = [math.prod(parameter.shape) for parameter in layout.parameters.values()]
        starts = dict(zip(layout.parameters, accumulate([0, *sizes]), strict=False))
        for output in self._passes_back(to_inputs=layout.gains is not None, gate=inputs):
            first = output * sum(sizes)
            for layer in range(len(self.owners)):
                self._outer(layer, first + starts[layout.weight(layer).name])
            places = {layout.bias(layer).name: layer + 1 for layer in range(len(self.owners))}
            if layout.gains:
                places[layout.gains.name] = 0
            for name, place in places.items():
                columns = range(self.widths[place])
                self.program.scatter(
                    self.derivatives[place], self.rows, columns, None, offset=first + starts[name]
                )

    def _outer(self, layer: int, first_column: int) -> None:
        owner, deltas = self.owners[layer], self.derivatives[layer + 1]
        values = self.group.gained.get(owner, owner.values)
        op = Outer(
            self.arena.kernel("outer"),
            array=self.program.job_field("outputs"),
            values=values.address,
            deltas=deltas.address,
            values_stride=values.stride,
            deltas_stride=deltas.stride,
            first_column=first_column,
            height=self.widths[layer],
            columns=self.widths[layer + 1],
            **batch_rows(self.rows),
        )
        self.program.block_ops.append(op)
