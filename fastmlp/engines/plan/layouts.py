"""Which layers are turned: computed with a block's rows in the lanes, in place of their units.

A width that fills no whole vectors then wastes no lanes, the backward pass needs no transposed
weights, and the loss finds its inputs as it needs them. But few rows fill the lanes badly, and
each change of layout costs a transpose. So the choice is a shortest path through the layers.
"""

import functools

from ...formulas import bodies
from ...formulas.activations import Activation, identity
from ...model.model import Model
from .activating import drops, is_linear, is_plain_relu
from .task import Task
from .work import Work

MARGIN = 1.03  # what turning a layer must gain, since the costs are rough
TURNING_IN_GATHER = 0.5  # of the cost of a pass of its own


@functools.lru_cache(maxsize=64)
def _activation_cost(activation: Activation, bits: int) -> float:
    """For one vector: about one for each operation, and its load and stores."""
    steps = bodies.activate(activation, "train").trace(bits).steps
    return 3 + sum(1 for step in steps if step.operands)


def _layer_cost(
    model: Model, task: Task, work: Work, layer: int, after_turned: bool, turned: bool
) -> float:
    """Forward and backward, where the layer before it is turned or not."""
    architecture = model.architecture
    fan_in, fan_out = architecture.shapes[layer]
    cost = work.batch_product(fan_out, fan_in, after_turned, False, turned)
    if not (is_linear(model, task, layer) or is_plain_relu(model, task, layer)):
        each = _activation_cost(architecture.activations[layer], 8 * architecture.dtype.itemsize)
        cost += each * work.block_vectors(fan_out, turned)
    if task.learns:
        if layer > 0:
            cost += work.batch_product(fan_in, fan_out, turned, True, after_turned)
        # A turned product leaves a turned copy of its first factor behind.
        values = {after_turned, after_turned or turned}
        deltas = {turned, after_turned or turned}
        cost += work.gradient(fan_in, fan_out, values, deltas)[1]
    return cost * MARGIN if turned else cost


def _can_gather_turned(model: Model, task: Task, work: Work) -> bool:
    """Gains and the gradient by the inputs work on the gathered block row by row.

    The inputs' dtype has no say, so that every dtype gives the same bits.
    """
    by_rows = task.sparse or task.goal == "backward" or model.architecture.input_gains
    return model.architecture.layers[0] >= work.lanes and not by_rows


def turned_blocks(model: Model, task: Task, widths: tuple[int, ...], work: Work) -> list[bool]:
    """One flag for each of these widths: the inputs, and then each layer's outputs."""
    if 2 * work.rows <= work.lanes:
        return [False] * len(widths)
    paths: dict[bool, tuple[float, list[bool]]] = {False: (0, [False])}  # the best, by last flag
    if _can_gather_turned(model, task, work):
        paths[True] = TURNING_IN_GATHER * work.turning(widths[0]), [True]
    for layer in range(len(widths) - 1):
        # Dropout's hash and the sparse product both work row by row.
        by_rows = drops(model, task, layer) or (layer == 0 and task.sparse)
        paths = {
            turned: min(
                (cost + _layer_cost(model, task, work, layer, before, turned), [*flags, turned])
                for before, (cost, flags) in paths.items()
            )
            for turned in ([False] if by_rows else [False, True])
        }
    # The loss works on turned blocks, and predictions leave by rows.
    turning = work.turning(widths[-1])
    if task.goal != "predict":
        ending = {False: 2 * turning if task.learns else turning, True: 0.0}
    elif task.raw or task.layer is not None or model.architecture.output is identity:
        ending = {False: 0.0, True: turning}
    else:
        ending = {False: 2 * turning, True: turning}
    return min((cost + ending[turned], flags) for turned, (cost, flags) in paths.items())[1]
