"""Kernels that move data: gather, scatter, transpose and pack. Contracts: records.py."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ..emit.emitter import Emitter
from ..emit.values import Pointer, Value, Variable
from .records import Array, Job, Move, Rearrange, Worker


def array_data(k: Emitter, array: Value, dtype: Any) -> Pointer:
    return k.pointer(k.field(Array, array, "data").load(), dtype)


def row_at(k: Emitter, job: Any, position: Value) -> Value:
    """The row of the data at a position in the job's order."""
    row = Variable(position, "row")
    with k.when(job.order != 0):
        row.value = (array_data(k, job.order, "i8") + position).load()
    return row.value


def array_rows(
    k: Emitter, field: Value, first_column: Value, dtype: Any
) -> tuple[Pointer, Value, Value]:
    """Of the Array in this field of a job: that column, and the bytes between rows and columns."""
    array = k.read(Array, k.pointer(field, "i8").load())
    strides = k.pointer(array.strides, "i8")
    row_bytes, column_bytes = strides.load(), (strides + (array.dimensions.to("i8") - 1)).load()
    start = k.pointer(array.data, dtype).skip(first_column * column_bytes)
    return start, row_bytes, column_bytes


def widest_fit(k: Emitter, columns: Value, contiguous: Value, emit: Callable[[int], None]) -> None:
    """Run `emit(lanes)` with the widest vector that fits in a row, or else element by element."""
    choices = sorted({1, min(k.lanes, 4), k.lanes})
    chosen = k.constant(1)
    for lanes in choices[1:]:
        chosen = k.where(contiguous & (columns >= lanes), lanes, chosen)
    for lanes in choices:
        with k.when(chosen == lanes):
            emit(lanes)


def row_vectors(k: Emitter, columns: Value, lanes: int) -> Iterator[Value]:
    """Where a row's vectors start. The last overlaps the one before, so none leaves the row."""
    for column in k.range(0, columns, lanes):
        yield k.minimum(column, columns - lanes)


def converted(k: Emitter, op: Any, x: Value, column: Value, scaled: bool) -> Value:
    if scaled:
        shift, scale = ((k.pointer(p, "f8") + column).load(x.lanes) for p in (op.shift, op.scale))
        x = (x.to("f8") - shift) * scale
    return x.to(k.dtype)


@contextlib.contextmanager
def _checking(k: Emitter, op: Any, worker: Value, lanes: int) -> Iterator[Callable[[Value], Value]]:
    """Gives a function that passes values on, and flags the worker if one is out of range."""
    low, high = (limit.to(k.dtype).splat(lanes) for limit in (op.low, op.high))
    valid = Variable(low <= high, "valid")

    def checked(x: Value) -> Value:
        valid.value &= (x >= low) & (x <= high)
        return x

    yield checked
    with k.when((~valid.value).any()):
        k.view(Worker, worker).invalid = 1


def gather(
    k: Emitter,
    address: Value,
    worker: Value,
    _first: Value,
    rows: Value,
    *,
    source: str,
    scaled: bool,
) -> None:
    """Copy a block's rows out of the user's array: shuffled, converted, scaled and checked.

    This is the only pass over that array, so the check costs nothing more.
    """
    op, state = k.read(Move, address), k.read(Worker, worker)
    job = k.read(Job, state.job)
    data, row_bytes, column_bytes = array_rows(k, op.array, op.first_column, source)

    def copy_rows(lanes: int) -> None:
        with _checking(k, op, worker, lanes) as checked:
            for row in k.range(0, rows):
                position = state.position + op.first_row + row
                later = k.minimum(position + op.lookahead, job.end - 1)
                now, soon = (data.skip(row_at(k, job, at) * row_bytes) for at in (position, later))
                target = k.pointer(op.buffer) + row * op.stride
                for column in row_vectors(k, op.columns, lanes):
                    offset = column * (column_bytes if lanes == 1 else data.dtype.itemsize)
                    soon.skip(offset).prefetch()
                    x = converted(k, op, now.skip(offset).load(lanes), column, scaled)
                    (target + column).store(checked(x))

    widest_fit(k, op.columns, column_bytes == data.dtype.itemsize, copy_rows)


def gather_turned(
    k: Emitter,
    address: Value,
    worker: Value,
    _first: Value,
    rows: Value,
    *,
    source: str,
    scaled: bool,
) -> None:
    """`gather` and `transpose` in one pass, for at least a vector of columns."""
    op, state = k.read(Move, address), k.read(Worker, worker)
    job, lanes = k.read(Job, state.job), k.lanes
    data, row_bytes, column_bytes = array_rows(k, op.array, op.first_column, source)
    first, buffer = state.position + op.first_row, k.pointer(op.buffer)

    def row_start(position: Value, end: Value) -> Pointer:
        return data.skip(row_at(k, job, k.minimum(position, end - 1)) * row_bytes)

    with k.when(column_bytes == data.dtype.itemsize), _checking(k, op, worker, lanes) as checked:
        for row in k.range(0, rows, lanes):
            now = [row_start(first + row + i, first + rows) for i in range(lanes)]
            soon = [row_start(first + row + lanes + i, job.end) for i in range(lanes)]
            for column in row_vectors(k, op.columns, lanes):
                square = []
                for start, later in zip(now, soon, strict=True):
                    (later + column).prefetch()
                    x = (start + column).load(lanes)
                    square.append(checked(converted(k, op, x, column, scaled)))
                target = (buffer + column * op.stride + row).pinned()
                for i, vector in enumerate(_transposed(square)):
                    (target + i * op.stride).store(vector)

    with k.when(column_bytes != data.dtype.itemsize), _checking(k, op, worker, 1) as checked:
        for column in k.range(0, op.columns):
            for row in k.range(0, rows):
                x = row_start(first + row, job.end).skip(column * column_bytes).load()
                place = buffer + column * op.stride + row
                place.store(checked(converted(k, op, x, column, scaled)))


def scatter(
    k: Emitter, address: Value, worker: Value, _first: Value, rows: Value, *, scaled: bool
) -> None:
    """Copy a block's rows of a buffer, scaled, into the array that goes back to the user."""
    op = k.read(Move, address)
    first = k.view(Worker, worker).position + op.first_row
    data, row_bytes, _ = array_rows(k, op.array, op.first_column, k.dtype)

    def copy_rows(lanes: int) -> None:
        for row in k.range(0, rows):
            source = k.pointer(op.buffer) + row * op.stride
            target = data.skip((first + row) * row_bytes)
            for column in row_vectors(k, op.columns, lanes):
                x = (source + column).load(lanes)
                (target + column).store(converted(k, op, x, column, scaled))

    widest_fit(k, op.columns, op.columns > 0, copy_rows)


def _zip_lanes(x: Value, y: Value, half: int) -> Value:
    """x0 y0 x1 y1 ..., from the first or the second half of each."""
    picks = range(half * x.lanes // 2, (half + 1) * x.lanes // 2)
    return x.shuffle(y, [pick + side for pick in picks for side in (0, x.lanes)])


def _transposed(square: list[Value]) -> list[Value]:
    """By log2(lanes) perfect shuffles."""
    middle = len(square) // 2
    for _round in range(middle.bit_length()):
        pairs = zip(square[:middle], square[middle:], strict=True)
        square = [_zip_lanes(x, y, half) for x, y in pairs for half in (0, 1)]
    return square


def transpose(k: Emitter, address: Value, worker: Value, _first: Value, count: Value) -> None:
    """target = sourceᵀ, one square of lanes × lanes at a time, in registers."""
    op, lanes = k.read(Rearrange, address), k.lanes
    rows = k.where(op.height != 0, op.height, count)
    columns = k.where(op.height != 0, count, op.columns)
    for row in k.range(0, rows, lanes):
        for column in k.range(0, columns, lanes):
            source = k.pointer(op.source) + row * op.source_stride + column
            square = [(source + i * op.source_stride).load(lanes) for i in range(lanes)]
            target = k.pointer(op.target) + column * op.target_stride + row
            for i, vector in enumerate(_transposed(square)):
                (target + i * op.target_stride).store(vector)


def pair_columns(k: Emitter, address: Value, worker: Value, _first: Value, rows: Value) -> None:
    """Each float32 of the target holds two neighbouring columns' bfloat16."""
    op = k.read(Rearrange, address)
    for row in k.range(0, rows):
        source = k.pointer(op.source) + row * op.source_stride
        target = (k.pointer(op.target) + row * op.target_stride).view("u2")
        for column in k.range(0, op.columns, k.lanes):
            (target + column).store((source + column).load(k.lanes).to_bf16())


def pair_rows(k: Emitter, address: Value, worker: Value, _first: Value, rows: Value) -> None:
    """Each float32 of the target holds two rows' bfloat16. A last odd row is paired with zeros."""
    op, lanes = k.read(Rearrange, address), k.lanes
    for row in k.range(0, rows, 2):
        paired = row + 1 < rows
        upper = k.pointer(op.source) + row * op.source_stride
        lower = upper + k.where(paired, op.source_stride, 0)
        target = k.pointer(op.target) + (row >> 1) * op.target_stride
        for column in k.range(0, op.columns, lanes):
            x = (upper + column).load(lanes).to_bf16()
            y = k.where(paired, (lower + column).load(lanes), 0).to_bf16()
            picks = [lane + side for lane in range(lanes) for side in (0, lanes)]
            (target + column).store(x.shuffle(y, picks))
