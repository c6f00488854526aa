"""The operations that apply a hidden layer's activation and dropout."""

from dataclasses import dataclass

from ...formulas import bodies
from ...formulas.activations import identity, relu
from ...model.model import Model
from ..kernels.records import Activate
from .arena import Matrix
from .products import Finish
from .program import Program, batch_rows
from .task import Task


def is_linear(model: Model, task: Task, layer: int) -> bool:
    """Whether this layer's sums pass on as they are."""
    activations = model.architecture.activations
    if layer == len(activations):
        return True
    return activations[layer] is identity and not drops(model, task, layer)


def drops(model: Model, task: Task, layer: int) -> bool:
    dropout = model.architecture.dropout
    return task.dropout and layer < len(dropout) and dropout[layer] > 0


def is_plain_relu(model: Model, task: Task, layer: int) -> bool:
    """The products apply it in their registers, and take its slopes from its outputs."""
    activations = model.architecture.activations
    return layer < len(activations) and activations[layer] is relu and not drops(model, task, layer)


@dataclass
class Share:
    """The part of a layer's sums that one member finishes, and where it holds them."""

    program: Program
    rows: range
    columns: range
    values: Matrix  # the sums, and then the activations
    slopes: Matrix  # the activation's derivative, times any dropout mask


def activation_ops(model: Model, task: Task, layer: int, share: Share) -> Finish | None:
    """What makes the op for each piece of a share's sums. A linear layer needs none."""
    if is_linear(model, task, layer):
        return None
    if drops(model, task, layer):
        mode = "dropout"
    else:
        mode = "train" if task.learns and not is_plain_relu(model, task, layer) else "predict"
    body = bodies.activate(model.architecture.activations[layer], mode)

    def on_units(column: int, count: int) -> Activate:
        return Activate(
            share.program.arena.formula(body),
            values=share.values.at(0, column).address,
            slopes=share.slopes.at(0, column).address,
            stride=share.values.stride,
            columns=count,
            first_column=share.columns.start + column,
            key=model.layer_key(layer),
            rate=model.architecture.dropout[layer],
            **batch_rows(share.rows),
        )

    def on_rows(row: int, count: int) -> Activate:
        return Activate(
            share.program.arena.formula(body),
            values=share.values.at(row).address,
            slopes=share.slopes.at(row).address,
            stride=share.values.step,
            columns=count,
            first_row=share.rows.start + row,
            rows=len(share.columns),
            turned=True,
        )

    return on_rows if share.values.turned else on_units
