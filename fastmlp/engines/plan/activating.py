"""The operations that apply a hidden layer's activation and dropout."""

import contextlib
from collections.abc import Iterator

from ...formulas import bodies
from ...formulas.activations import identity
from ...model.model import Model
from ..kernels.records import Activate
from .cost import Task, transposing_pays
from .products import Finish
from .program import Matrix, Program, batch_rows


def is_linear(model: Model, task: Task, layer: int) -> bool:
    """Whether this layer's sums pass on as they are."""
    activations, dropout = model.architecture.activations, model.architecture.dropout
    if layer == len(activations):
        return True
    return activations[layer] is identity and not (task.dropout and dropout[layer])


@contextlib.contextmanager
def activation_ops(
    model: Model,
    task: Task,
    program: Program,
    layer: int,
    rows: range,
    columns: range,
    values: Matrix,
    slopes: Matrix,
) -> Iterator[Finish | None]:
    """Around the ops that put sums in `values`: yields their finish, or adds ops after them."""
    if is_linear(model, task, layer):
        yield None
        return
    arena, rate = program.arena, model.architecture.dropout[layer] * task.dropout
    mode = "dropout" if rate else "train" if task.learns else "predict"
    body = bodies.activate(model.architecture.activations[layer], mode)
    kernel, extent = arena.formula(body), batch_rows(rows)
    if rate or not transposing_pays(body, len(rows), len(columns), arena.dtype, arena.lanes):
        yield lambda column, count: Activate(
            kernel,
            values=values.at(0, column).address,
            slopes=slopes.at(0, column).address,
            stride=values.stride,
            columns=count,
            first_column=columns.start + column,
            key=model.layer_key(layer),
            rate=rate,
            **extent,
        )
        return
    yield None
    # A narrow layer, so put rows in the lanes. Its padding comes back as it went in.
    turned, turned_slopes = (arena.matrix(len(columns), len(rows)) for _ in range(2))
    program.transpose(values, turned, columns=len(columns), **extent)
    op = Activate(kernel, rows=len(columns), columns=len(rows), stride=turned.stride)
    op.values, op.slopes = turned.address, turned_slopes.address
    program.block_ops.append(op)
    program.transpose(turned, values, height=len(columns), **extent)
    if task.learns:
        program.transpose(turned_slopes, slopes, height=len(columns), **extent)
