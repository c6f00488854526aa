"""The cost model: how many threads a task gets, and how they divide it.

Times are nanoseconds on a nominal core. They are constants, never measured at run time, so that
the same thread count always gives the same plan and the same bits.
"""

from ...base.buffers import LINE_BYTES, round_up, units
from ...model.architecture import Architecture
from ..kernels.target import Target
from .task import Split, Task, owned_inputs

MULTIPLY_NS = 0.125  # one vector multiply-add
ROW_NS = 6.0  # finding a row and its target
ACTIVATE_NS = 1.5  # one vector through an activation, or through the gather
LOSS_NS = 10.0  # one vector through the loss
UPDATE_NS = 3.0  # one vector through the optimizer
READ_NS = 0.4  # one vector of weights from beyond the L1 cache
SPARSE_NS = 1.2  # one vector of a sparse entry's row: two reads and a write
# These are for cores that share no cache, so that threads do not lose wherever they land.
CROSSING_NS = 8.0  # one cache line handed to another core
EXCHANGE_FACTOR = 1.3  # on that, for sums and deltas, which stall a product at both ends
BARRIER_NS = 800.0
OVERRUN_LINES = 1000  # of a neighbour's weights, taken by the prefetcher
WAKE_NS = 4_000.0  # the call to wake a helper; until it is up, the leader does its work
THREAD_MARGIN = 1.1  # what more threads must gain, since the model is rough

MAX_BLOCK_BYTES = 1 << 24


def block_rows(
    architecture: Architecture, target: Target, task: Task, share: int, members: int
) -> int:
    """As many rows as stay in cache, but enough to pay for each pass over the weights."""
    if task.loop and task.learns:
        return share
    itemsize = architecture.dtype.itemsize
    inputs, *others = (round_up(width, LINE_BYTES // itemsize) for width in architecture.layers)
    row_bytes = itemsize * ((0 if task.sparse else inputs) + 2 * sum(others))  # values and deltas
    if architecture.parameter_count * itemsize > target.block_bytes:
        # Each block reads the weights from beyond the L2 cache anyway, so make the blocks few.
        rows = min(max(512, 96 * members), MAX_BLOCK_BYTES // row_bytes)
    else:
        rows = min(max(target.block_bytes // row_bytes, 192), 288) * members
    blocks = max(1, round(share / max(rows, target.block_unit)))
    return share if blocks == 1 else round_up(units(share, blocks), target.block_unit)


def estimate(
    architecture: Architecture, target: Target, task: Task, groups: int, members: int
) -> Split:
    """The time of the busiest thread."""
    lanes, threads = target.lanes(architecture.dtype.itemsize), groups * members
    share = units(task.rows, groups)
    block = block_rows(architecture, target, task, share, members)
    blocks = units(share, block)
    crossing = CROSSING_NS * target.vector_bytes / LINE_BYTES  # for one vector
    passes = 2 if task.learns else 1  # forward, and backward

    if task.jacobian:
        time = share * _jacobian_ns(architecture, task, lanes)
        return Split(groups, members, block, time + WAKE_NS if threads > 1 else time)

    gathered = 0 if task.sparse else architecture.layers[0]
    ends = (gathered * ACTIVATE_NS + architecture.layers[-1] * LOSS_NS) / lanes
    time = share * (ROW_NS + ends) / members
    for layer, (fan_in, fan_out) in enumerate(architecture.shapes):
        vectors = units(fan_out, lanes)  # in a row of the sums
        weights = fan_in * vectors
        owned = len(owned_inputs(architecture, layer, members)[0]) / fan_in
        products = 3 if task.learns and layer > 0 else passes  # the first passes no deltas back
        if layer == 0 and task.sparse:
            time += owned * products * share * task.entries * vectors * SPARSE_NS
        else:
            time += owned * products * weights * (share * MULTIPLY_NS + blocks * READ_NS)
        time += share * vectors * ACTIVATE_NS / members
        if members > 1:
            # Partial sums, and then deltas, are written on one core and read on another.
            exchange = EXCHANGE_FACTOR * crossing * (members - 1) / members
            time += passes * share * vectors * (exchange + READ_NS)
            if task.learns and not task.many_steps:  # see `Target.private_bytes`
                time += min(weights, OVERRUN_LINES) * crossing
        if task.learns:
            time += weights * UPDATE_NS * (1 / threads if groups > 1 else owned)
            # Gradients travel to the thread that updates, and new weights travel back.
            time += 2 * weights * crossing * (groups - 1) / threads

    barriers = passes * len(architecture.shapes) * blocks if members > 1 else 4
    time += barriers * BARRIER_NS * (threads - 1).bit_length()  # it grows as log2(threads)
    if threads > 1 and task.goal != "train" and not task.loop:
        time += WAKE_NS
    return Split(groups, members, block, time)


def _allows(task: Task, groups: int, members: int) -> bool:
    if task.loop and task.learns:  # its blocks are the steps in time, which depend on each other
        return groups == 1
    return members == 1 or not task.jacobian


def _jacobian_ns(architecture: Architecture, task: Task, lanes: int) -> float:
    """For one row: a pass for each output or input, and the writing of the result."""
    inputs, outputs = architecture.layers[0], architecture.layers[-1]
    weights = sum(fan_in * units(fan_out, lanes) for fan_in, fan_out in architecture.shapes)
    if task.goal == "input_jacobian":
        return (1 + min(inputs, outputs)) * weights * MULTIPLY_NS + outputs * ROW_NS
    return (1 + outputs) * weights * MULTIPLY_NS + outputs * weights * CROSSING_NS


def choose_split(architecture: Architecture, target: Target, task: Task, threads: int) -> Split:
    """Among the powers of two up to `threads`, and that count itself."""
    counts = sorted({threads, *(2**power for power in range(threads.bit_length()))})
    best = estimate(architecture, target, task, 1, 1)
    if best.nanoseconds < 2 * BARRIER_NS:  # a short cut, for the sake of tiny fits
        return best
    for count in counts[1:]:
        splits = [
            estimate(architecture, target, task, groups, count // groups)
            for groups in range(1, min(count, task.rows) + 1)
            if count % groups == 0 and _allows(task, groups, count // groups)
        ]
        split = min(splits, key=lambda each: each.nanoseconds, default=best)
        if split.nanoseconds * THREAD_MARGIN < best.nanoseconds:
            best = split
    return best
