"""The operations that apply a hidden layer's activation and dropout."""

from dataclasses import dataclass

from ...formulas import bodies
from ...formulas.activations import identity
from ...model.model import Model
from ..kernels.records import Activate
from .arena import Matrix
from .products import Finish
from .program import Program, batch_rows
from .task import Task

TURNING_COST = 18  # of three transposes, in a formula's operations on one vector


def is_linear(model: Model, task: Task, layer: int) -> bool:
    """Whether this layer's sums pass on as they are."""
    activations, dropout = model.architecture.activations, model.architecture.dropout
    if layer == len(activations):
        return True
    return activations[layer] is identity and not (task.dropout and dropout[layer] > 0)


@dataclass
class Share:
    """The part of a layer's sums that one member finishes, and where it holds them."""

    program: Program
    rows: range
    columns: range
    values: Matrix  # the sums, and then the activations
    slopes: Matrix  # the activation's derivative, times any dropout mask


class ActivationOps:
    """Give `finish` to the product that makes the sums, and then call `add_rest`."""

    def __init__(self, model: Model, task: Task, layer: int, share: Share) -> None:
        self.task = task
        self.share = share
        self.linear = is_linear(model, task, layer)
        self.turned = False  # whether it works on a transposed copy, with rows in the lanes
        self.key = model.layer_key(layer)
        self.kernel = 0
        self.rate = 0.0
        if self.linear:
            return
        mode = "train" if task.learns else "predict"
        if task.dropout and model.architecture.dropout[layer] > 0:
            mode, self.rate = "dropout", model.architecture.dropout[layer]
        body = bodies.activate(model.architecture.activations[layer], mode)
        self.kernel = share.program.arena.formula(body)
        self.turned = self.rate == 0 and self._turning_pays(body)

    @property
    def finish(self) -> Finish | None:
        return None if self.linear or self.turned else self._on_strips

    def _turning_pays(self, body: bodies.Body) -> bool:
        """Whether the formula wastes more on a narrow layer's empty lanes than transposes cost."""
        arena, columns = self.share.program.arena, len(self.share.columns)
        if len(self.share.rows) < arena.lanes or 2 * columns > arena.lanes:
            return False
        steps = body.trace(8 * arena.dtype.itemsize).steps
        operations = sum(1 for step in steps if step.operands)
        return operations * (1 - columns / arena.lanes) > TURNING_COST

    def _on_strips(self, column: int, count: int) -> Activate:
        share = self.share
        return Activate(
            self.kernel,
            values=share.values.at(0, column).address,
            slopes=share.slopes.at(0, column).address,
            stride=share.values.stride,
            columns=count,
            first_column=share.columns.start + column,
            key=self.key,
            rate=self.rate,
            **batch_rows(share.rows),
        )

    def add_rest(self) -> None:
        if not self.turned:
            return
        share, program = self.share, self.share.program
        height, extent = len(share.columns), batch_rows(share.rows)
        # (columns, rows). The layer's padding comes back as it went in.
        values, slopes = (program.arena.matrix(height, len(share.rows)) for _ in range(2))
        program.transpose(share.values, values, columns=height, **extent)
        op = Activate(
            self.kernel,
            values=values.address,
            slopes=slopes.address,
            rows=height,
            columns=len(share.rows),
            stride=values.stride,
        )
        program.block_ops.append(op)
        program.transpose(values, share.values, height=height, **extent)
        if self.task.learns:
            program.transpose(slopes, share.slopes, height=height, **extent)
