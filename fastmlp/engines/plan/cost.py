"""The cost model: how many threads a task gets, and how they divide it.

Times are nanoseconds on a nominal core. They are constants, never measured at run time, so that
the same thread count always gives the same plan and the same bits.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...base.buffers import LINE_BYTES, round_up
from ...formulas.bodies import Body
from ...model.architecture import Architecture
from ..kernels.target import Target

MULTIPLY_NS = 0.125  # one vector multiply-add
ROW_NS = 6.0  # finding a row and its target
ACTIVATE_NS = 1.5  # one vector through an activation, or through the gather
LOSS_NS = 10.0  # one vector through the loss
UPDATE_NS = 3.0  # one vector through the optimizer
READ_NS = 0.4  # one vector of weights from beyond the L1 cache
# These two are for cores that share no cache, so that threads do not lose wherever they land.
CROSSING_NS = 8.0  # one cache line handed to another core
BARRIER_NS = 800.0
OVERRUN_LINES = 1000  # of a neighbour's weights, taken by the prefetcher
WAKE_NS = 40_000.0  # helpers stay awake only between training calls
THREAD_MARGIN = 1.1  # what more threads must gain, since the model is rough

BLOCK_BYTES = 1 << 19  # a block's values and deltas, in half of an L2 cache
MAX_BLOCK_BYTES = 1 << 24
BLOCK_UNIT = 48  # a multiple of every tile height and vector length


class Task(NamedTuple):
    """What a plan does, to batches of up to `rows` rows."""

    goal: str  # predict, evaluate, gradient, backward, train or update; see Engine
    rows: int
    inputs: np.dtype | int  # the dtype of dense rows, or the entries in an average sparse row
    targets: np.dtype | None = None
    labelled: bool = False
    weighted: bool = False
    factored: bool = False
    dropout: bool = False
    many_steps: bool = False  # in each call
    raw: bool = False
    layer: int | None = None
    upstream: bool = False  # the targets are a gradient to pass back, and there is no loss

    @property
    def sparse(self) -> bool:
        return isinstance(self.inputs, int)

    @property
    def learns(self) -> bool:
        return self.goal not in ("predict", "evaluate")


class Split(NamedTuple):
    """Each of `groups` takes a share of the batch through the network, `block` rows at a time.

    A group has its own buffers and gradient. Its `members` threads divide each layer's inputs.
    """

    groups: int
    members: int
    block: int
    nanoseconds: float

    @property
    def threads(self) -> int:
        return self.groups * self.members


def divide(count: int, parts: int, unit: int = 1) -> list[range]:
    """`parts` nearly equal ranges that start on multiples of `unit`. The last may be empty."""
    units = -(-count // unit)
    edges = [min(count, -(-units * part // parts) * unit) for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(edges)]


def owned_inputs(architecture: Architecture, layer: int, members: int) -> list[range]:
    """Each member's inputs of a layer, in whole cache lines."""
    return divide(architecture.layers[layer], members, LINE_BYTES // architecture.dtype.itemsize)


def transposing_pays(body: Body, rows: int, columns: int, dtype: np.dtype, lanes: int) -> bool:
    """Whether a formula wastes more on a narrow layer's empty lanes than three transposes cost."""
    if rows < lanes or 2 * columns > lanes:
        return False
    operations = sum(bool(step.operands) for step in body.trace(8 * dtype.itemsize).steps)
    return operations * (1 - columns / lanes) > 18


def _block(architecture: Architecture, task: Task, share: int, members: int) -> int:
    """As many rows as stay in cache, but enough to pay for each pass over the weights."""
    itemsize, layers = architecture.dtype.itemsize, architecture.layers
    line = LINE_BYTES // itemsize
    widths = [round_up(width, line) for width in layers]
    row_bytes = itemsize * (widths[0] * (not task.sparse) + 2 * sum(widths[1:]))
    if architecture.parameter_count * itemsize > BLOCK_BYTES:
        rows = min(max(512, 96 * members), MAX_BLOCK_BYTES // row_bytes)
    else:
        rows = min(max(BLOCK_BYTES // row_bytes, 192), 288) * members
    blocks = max(1, round(share / max(rows, BLOCK_UNIT)))
    return share if blocks == 1 else round_up(-(-share // blocks), BLOCK_UNIT)


def estimate(
    architecture: Architecture, target: Target, task: Task, groups: int, members: int
) -> Split:
    lanes, threads = target.lanes(architecture.dtype.itemsize), groups * members
    share = -(-task.rows // groups)
    block = _block(architecture, task, share, members)
    blocks, crossing = -(-share // block), CROSSING_NS * target.vector_bytes / LINE_BYTES
    inputs, outputs = architecture.layers[0] * (not task.sparse), architecture.layers[-1]
    time = share * (ROW_NS + (inputs * ACTIVATE_NS + outputs * LOSS_NS) / lanes) / members
    for layer, (fan_in, fan_out) in enumerate(architecture.shapes):
        vectors = -(-fan_out // lanes)
        weights = fan_in * vectors
        products = 1 + task.learns * (1 + (layer > 0))
        part = len(owned_inputs(architecture, layer, members)[0]) / fan_in
        if layer == 0 and isinstance(task.inputs, int):
            time += share * part * products * task.inputs * vectors * 3 * READ_NS
        else:
            time += part * products * weights * (share * MULTIPLY_NS + blocks * READ_NS)
        time += share * vectors * ACTIVATE_NS / members
        if (
            members > 1
        ):  # partial sums, and then deltas, are written on one core and read on another
            time += (
                share * vectors * (1 + task.learns) * (crossing * (members - 1) / members + READ_NS)
            )
            if task.learns and not task.many_steps:  # see PRIVATE_BYTES in plan.py
                time += min(weights, OVERRUN_LINES) * crossing
        if task.learns:
            time += weights * UPDATE_NS * (1 / threads if groups > 1 else part)
            # Gradients travel to the thread that updates, and new weights travel back.
            time += 2 * weights * crossing * (groups - 1) / threads
    stages = len(architecture.shapes) * (1 + task.learns) * blocks if members > 1 else 4
    time += stages * BARRIER_NS * (threads - 1).bit_length()
    if threads > 1 and task.goal != "train":
        time += WAKE_NS
    return Split(groups, members, block, time)


def choose_split(architecture: Architecture, target: Target, task: Task, threads: int) -> Split:
    counts = sorted({threads, *(2**power for power in range(threads.bit_length()))})
    best = estimate(architecture, target, task, 1, 1)
    for count in counts[1:]:
        groupings = (
            groups for groups in range(1, min(count, task.rows) + 1) if count % groups == 0
        )
        splits = (estimate(architecture, target, task, g, count // g) for g in groupings)
        split = min(splits, key=lambda each: each.nanoseconds)
        if split.nanoseconds * THREAD_MARGIN < best.nanoseconds:
            best = split
    return best
