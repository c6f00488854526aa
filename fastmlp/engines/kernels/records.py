"""The records that Python writes and the kernels read. The build turns these into C structs.

An operation's kernel is `kernel(op, worker, first, count)`: do rows [first, first + count) of `op`.
Strides count elements. A buffer's rows start on 64-byte lines and are padded to whole lines.
"""

import ctypes
from typing import Any, ClassVar

from ...formulas.shuffle import KEYS
from ...formulas.updates import CLOCK, RULE_SCALARS, SCALARS
from ...model.settings import Settings

Address = ctypes.c_void_p
Integer = ctypes.c_int64
Real = ctypes.c_double
KERNEL_TYPE = ctypes.CFUNCTYPE(None, Address, Address, Integer, Integer)
MASK_BYTES = 128  # of Linux's cpu_set_t

# Op.kind
KERNEL = 0
BARRIER = 1  # ends a stage: all workers arrive here before any goes on
COMMIT = 2  # add up the tallies, decide whether to update, and derive the step's scalars

# Job.status, if it is not 0
INVALID = 1  # a value in the data is outside its range
DIVERGED = 2

# Product.batch_is: which side of the product the block's rows are
ROWS = 0  # of a and c
DEPTH = 1  # as in a weight gradient
COLUMNS = 2  # of b and c: they lie in the lanes, and `start` is a column


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


def _line_gap(name: str) -> list[tuple[str, Any]]:
    """Keeps what different threads write off each other's cache lines and prefetched pairs."""
    return [(name, ctypes.c_char * 128)]


class Record(ctypes.Structure):
    _fields_: ClassVar[list[tuple[str, Any]]]


class Array(Record):
    """The start of a NumPy array object, as NumPy's C API fixes it.

    Reading it in the kernels saves the microsecond that Python needs for each `array.ctypes`.
    """

    _fields_ = [
        ("object_head", ctypes.c_char * object.__basicsize__),
        ("data", Address),
        ("dimensions", ctypes.c_int),
        *_fields(Address, "shape strides"),
    ]


array_address = id  # in CPython, of the array's Array record


class Team(Record):
    """Where the `size` threads of one job meet; see threads.py. `seats` holds a Seat for each.

    `acquire` to `set_affinity` are C functions, of which the last three may be null. A leader sets
    `busy` while it has the team. `stalled` is the time that leaders have lost in long waits, and
    `arrivals` counts all stages ever finished.
    """

    _fields_ = [
        *_line_gap("gap0"),
        *_fields(Address, "seats acquire release give_way clock"),
        *_fields(Address, "current_core get_affinity set_affinity"),
        *_fields(Integer, "size sleepers stalled"),
        *_line_gap("gap1"),
        ("busy", Integer),
        *_line_gap("gap2"),
        ("job", Address),
        ("arrivals", Integer),
        *_line_gap("gap3"),
    ]


class Seat(Record):
    """One thread's place in a team. `ticket` is the number of its worker's next stage.

    The first fields are a C timespec. A helper sleeps on `lock`, with `asleep` set if a leader
    should wake it. `core` is where the thread last was, and `allowed` and `free` are sets of cores.
    """

    _fields_ = [
        ("seconds", Integer),
        ("nanoseconds", ctypes.c_int32),
        *_fields(Address, "team lock"),
        *_fields(Integer, "index ticket asleep core"),
        *_fields(ctypes.c_char * MASK_BYTES, "allowed free"),
        *_line_gap("gap"),
    ]


class Job(Record):
    """One call: the positions [begin, end) of `order` (or those rows), `batch` to a step.

    `inputs` to `offsets` are Arrays. Each of the `groups` takes a share of a batch through the
    network, `block` rows at a time. Dropout numbers a batch's rows from `row_offset` and steps
    from `step_offset`. `given_weight` stands in for the tally when the gradient is given.
    `rates`, if not null, is an Array of the learning rate of each step that the job takes.
    `status` and the fields from `loss` on are the results.
    """

    _fields_ = [
        *_fields(Address, "inputs targets extras weights factors outputs order indices offsets"),
        *_fields(Address, "workers team settings run_stage rates"),
        *_fields(Integer, "threads groups block begin end batch row_offset step_offset status"),
        *_fields(Real, "given_weight loss weight penalty"),
    ]


class Worker(Record):
    """One part of a plan, usually run by a thread of its own, and how far it has come.

    `block_ops` run for each block, `closing_ops` end each step, and the other two frame the job.
    Each is a table of addresses that ends in 0. `cursor` points into the table that `phase` names.

    The step has `step_rows` rows, from `step_begin` in the job's order. Each group has a `share`
    of them, and this one is `blocks_begin` rows into its share, with `rows_left`. So the block is
    at `position` in the order, and at `batch_row` in its batch.

    `loss` to `invalid` are this step's tallies, which other workers read after a barrier.
    """

    _fields_ = [
        *_fields(Address, "job entry_ops block_ops closing_ops exit_ops cursor"),
        *_fields(Integer, "group phase step_begin step_rows share blocks_begin rows_left"),
        *_fields(Integer, "position batch_row first_block skipping status"),
        *_fields(Real, "batch_weight batch_squares loss_sum rows_sum weight_squares penalty"),
        *_fields(Real, " ".join(CLOCK + SCALARS)),
        *_line_gap("gap1"),
        *_fields(Real, "loss weight squares"),
        ("invalid", Integer),
        ("gap2", ctypes.c_char * 4096),  # prefetchers run on to the end of a page
    ]


# A `batched` op covers the block's rows from `first_row`, at most `rows` of them.
HEADER = [("kernel", Address), *_fields(Integer, "kind batched first_row rows")]


class Op(Record):
    """The fields that every operation starts with."""

    _fields_ = HEADER


class Product(Record):
    """c = (start + a b) * gate, for a: (rows, depth) and b: (depth, columns).

    Elements of a are broadcast, so it may have any strides. The columns are rounded up to the
    kernel's tile width. Where the batch is not the rows, c has `height` rows.
    `start` counts as zero where it is null, and in a step's first block if the batch is the depth.
    With `relu`, a product without a gate ends in relu, and a gate holds relu's outputs, which stand
    for their slopes. The op `finish` runs on each strip of c while that is in the L1 cache.
    If `transient`, every strip reuses the first rows of c.

    A kernel that reads ahead prefetches `ahead`, (ahead_rows, columns), in each of `planes`
    planes that lie `plane` apart. It never loads from there.
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "a b c start gate finish ahead"),
        *_fields(Integer, "a_stride a_depth_stride b_stride c_stride start_stride gate_stride"),
        *_fields(Integer, "batch_is columns depth height relu transient"),
        *_fields(Integer, "ahead_stride ahead_rows planes plane"),
    ]


class SparseProduct(Record):
    """With x the block's CSR rows: dense += x table, or table += xᵀ dense for the gradient.

    Both cover the features [first_feature, last_feature). `scale`, if not null, holds a float64
    factor for each feature, and `gains` another of the kernel's type. The gradient sets
    a byte in `marks` for each row that it adds to.
    If `touched` is not null, it also lists them there as int32, after their count. It then clears
    the listed rows in a step's first block, and forgets them unless `keep_marks`.
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "dense table scale gains marks touched"),
        *_fields(
            Integer, "dense_stride table_stride columns first_feature last_feature keep_marks"
        ),
    ]


class PastStep(Record):
    """A step's scalars for one parameter. `penalty` turns a sum of squares into its L2 term."""

    _fields_ = _fields(Real, " ".join((*RULE_SCALARS, "penalty")))


class CatchUp(Record):
    """Updates rows of `weights`: those that the block's CSR rows use if `batched`, and else all.

    For each feature, `steps_done` counts in a byte how many of the job's steps its row has had, and
    `marks` says whether its row of `gradient` waits to be applied. `zeros` is a row that stands in
    otherwise. `past` holds a PastStep for each step. The rest is as in Update and SparseProduct.
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "weights moments gradient zeros marks steps_done past"),
        *_fields(Integer, "stride plane columns first_feature last_feature"),
        *_fields(Real, "rate_factor decays penalized"),
    ]


class Gains(Record):
    """`source` and `target` are (rows, columns), with one stride; see gains.py.

    To apply the gains, they are the inputs before and after. To split a gradient, they are the
    first layer's weights and their gradient, with one gain for each row.
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "source target gains gain_gradient"),
        *_fields(Integer, "stride columns"),
    ]


class Activate(Record):
    """Applies an activation to `values` in place, and in training writes `slopes` beside them.

    If `turned`, the block's rows from `first_row` are the columns, and there is no dropout.
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "values slopes"),
        *_fields(Integer, "stride columns first_column key turned"),
        ("rate", Real),
    ]


class Move(Record):
    """Gathers rows of the Array that `array` points to into `buffer`, or scatters them to it.

    Values become (value - shift) * scale in float64 where those are given. A gather flags any
    value outside [low, high], and prefetches `lookahead` rows ahead. A turned gather's buffer is
    (columns, rows).
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "array buffer shift scale"),
        *_fields(Integer, "stride first_column columns lookahead"),
        *_fields(Real, "low high"),
    ]


class Feedback(Record):
    """A Move that scatters to a float64 Array, and adds to what is there if `accumulate`.

    If `residual`, it also adds the same place of the Array that `addend` points to.
    """

    _fields_ = [*Move._fields_, ("addend", Address), *_fields(Integer, "residual accumulate")]


class Outer(Record):
    """Writes each row's valuesᵀ deltas, (height, columns), unpadded into that row of an Array."""

    _fields_ = [
        *HEADER,
        *_fields(Address, "array values deltas"),
        *_fields(Integer, "values_stride deltas_stride first_column height columns"),
    ]


class Rearrange(Record):
    """Transposes or packs `source`, in whole vectors.

    For a transpose with a `height`, the source has that many rows and the batch is its columns.
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "source target"),
        *_fields(Integer, "source_stride target_stride columns height"),
    ]


class Head(Record):
    """A loss term or output function, on buffers of shape (columns, rows): rows lie in the lanes.

    results = factor * weights * formula(outputs, targets), added to the old if `accumulate`.
    `targets` has `target_columns` columns, which repeat; 0 means one column of class indices.
    `extras` holds the columns that a loss reads with `m.extra`.
    If `counts`, the weights (1 each where null) are added to the worker's tally.
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "outputs targets extras weights factors results"),
        *_fields(Integer, "stride columns target_columns accumulate counts"),
        *_fields(Real, "factor parameter0 parameter1 parameter2"),
    ]


class Update(Record):
    """Adds up `parts` gradients and applies a rule to `weights`, whose `moments` lie `plane` apart.

    If `transient`, the gradient holds only the rows of this call. The last three fields come from
    the parameter table. The rule's tally, times `penalized`, is added to the float64 at `tally`,
    if any.
    """

    _fields_ = [
        *HEADER,
        *_fields(Address, "weights moments gradient tally"),
        *_fields(Integer, "stride gradient_stride plane parts part_stride columns transient"),
        *_fields(Real, "rate_factor decays penalized"),
    ]


class Shuffle(Record):
    """Writes the permuted integers of [0, mask] that are below `count` to `order`.

    `order` has room for one more. This kernel runs on its own, with no worker.
    """

    _fields_ = [("order", Address), *_fields(Integer, " ".join(("count", "mask", "half", *KEYS)))]


RECORDS = [Settings, *Record.__subclasses__()]
