"""Matrix products: the register tile, and dot products. Contracts: records.py."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ...model.parameters import PLANES
from ..emit.emitter import Emitter
from ..emit.values import Pointer, Value, Variable
from .records import COLUMNS, DEPTH, ROWS, Op, Product, Worker
from .target import DOT_TILE_WIDTH


def product(
    k: Emitter,
    address: Value,
    worker: Value,
    _first: Value,
    batch_rows: Value,
    *,
    vectors: int,
    heights: tuple[int, ...],
    bf16: bool,
    reads_ahead: bool,
) -> None:
    """c = (start + a b) * gate, in strips of rows, and each strip in tiles.

    The same loops serve all three products of a layer:

        forward          (batch, fan_in) (fan_in, fan_out)   start is the bias
        input gradient   (batch, fan_out) (fan_out, fan_in)  b is the weights, transposed
        weight gradient  (fan_in, batch) (batch, fan_out)    a is the inputs, read transposed

    They also serve the transposes of the first two, where a is the weights.
    """
    op = k.read(Product, address)
    rows = k.where(op.batch_is == ROWS, batch_rows, op.height)
    op.columns = k.where(op.batch_is == COLUMNS, batch_rows, op.columns)
    batch_depth = (batch_rows + 1) >> 1 if bf16 else batch_rows  # bfloat16 rows come in pairs
    op.depth = k.where(op.batch_is == DEPTH, batch_depth, op.depth)
    op.start = k.where(_restarts(k, op, worker), 0, op.start)
    ahead = _ReadAhead(k, op, rows, vectors) if reads_ahead else None

    for row, height in k.row_groups(rows, heights):
        for column in k.range(0, op.columns, vectors * k.lanes):
            _tile(k, op, row, column, height, vectors, bf16, ahead)
        _finish(k, op, worker, row, height)


class _ReadAhead:
    """Prefetches the op's `ahead` in step with the tiles, so that memory works while they do.

    The requests are spread over all turns of the tiles' loops, since a burst would stall the core.
    `vectors`, the tile's width, must be a power of two.
    """

    FRACTION_BITS = 20

    def __init__(self, k: Emitter, op: Any, rows: Value, vectors: int) -> None:
        self.k, self.op, self.vectors = k, op, vectors
        # The vectors to fetch for each row of c and turn of the loop, in fixed point.
        work = k.maximum(rows * op.depth, 1)
        self.pace = ((op.ahead_rows * vectors) << self.FRACTION_BITS) // work
        self.plane_offsets = [k.minimum(op.planes - 1, plane) * op.plane for plane in range(PLANES)]

    def prefetch(self, row: Value, column: Value, height: int, turn: Value) -> None:
        """For this turn of the tile at (row, column), which covers the same columns of `ahead`."""
        k, op, vectors = self.k, self.op, self.vectors
        fetched = ((row * op.depth + turn * height) * self.pace) >> self.FRACTION_BITS
        ahead_row, vector = fetched >> (vectors.bit_length() - 1), fetched & (vectors - 1)
        place = k.pointer(op.ahead) + column + ahead_row * op.ahead_stride + vector * k.lanes
        for offset in self.plane_offsets:
            (place + offset).prefetch()


def _restarts(k: Emitter, op: Any, worker: Value) -> Value:
    """A weight gradient adds up over a step's blocks, so the first must not add to the old one."""
    return (op.batch_is == DEPTH) & (k.view(Worker, worker).first_block != 0)


def _gate_or_rectify(
    k: Emitter, op: Any, sums: list[Variable], gates: Callable[[], Iterator[Pointer]]
) -> None:
    """What happens to sums while they are still in registers. relu needs no other pass."""
    with k.when((op.gate == 0) & (op.relu != 0)):
        for total in sums:
            total.value = k.maximum(total.value, 0)
    with k.when((op.gate != 0) & (op.relu != 0)):
        for total, gate in zip(sums, gates(), strict=True):
            total.value = k.where(gate.load(k.lanes) > 0, total.value, 0)
    with k.when((op.gate != 0) & (op.relu == 0)):
        for total, gate in zip(sums, gates(), strict=True):
            total.value *= gate.load(k.lanes)


def _finish(k: Emitter, op: Any, worker: Value, first: Value | int, count: Value | int) -> None:
    """Hand these rows of c to the next op, such as an activation or the optimizer."""
    with k.when(op.finish != 0):
        k.call(k.view(Op, op.finish).kernel, op.finish, worker, first, count)


def _tile(
    k: Emitter,
    op: Any,
    row: Value,
    column: Value,
    height: int,
    vectors: int,
    bf16: bool,
    ahead: _ReadAhead | None,
) -> None:
    """A piece of c, `height` rows by `vectors` vectors, held in registers over the whole depth.

    A turn of the loop loads `vectors` vectors of b and `height` elements of a, and does
    height × vectors multiply-adds on them. So the loads keep up with the multipliers.
    """
    lanes = k.lanes
    sums = [[Variable(k.vector(0), "sum") for _ in range(vectors)] for _ in range(height)]
    all_sums = [total for row_sums in sums for total in row_sums]

    def places(matrix: Value, stride: Value, first_row: Value) -> Iterator[Pointer]:
        """Of each sum, in a matrix that is shaped like c."""
        corner = (k.pointer(matrix) + first_row * stride + column).pinned()
        for r in range(height):
            row_start = corner + r * stride
            yield from (row_start + v * lanes for v in range(vectors))

    with k.when((op.start != 0) & (op.batch_is != COLUMNS)):
        for total, place in zip(all_sums, places(op.start, op.start_stride, row), strict=True):
            total.value = place.load(lanes)
    with k.when((op.start != 0) & (op.batch_is == COLUMNS)):
        for r in range(height):
            element = (k.pointer(op.start) + row + r).load().splat(lanes)
            for total in sums[r]:
                total.value = element

    multiply_add = Value.fused_bf16 if bf16 else Value.fused
    a, b = k.pointer(op.a) + row * op.a_stride, k.pointer(op.b) + column
    for i in k.range(0, op.depth):
        if ahead:
            ahead.prefetch(row, column, height, i)
        a_column, b_row = a + i * op.a_depth_stride, b + i * op.b_stride
        b_vectors = [(b_row + v * lanes).load(lanes) for v in range(vectors)]
        for r in range(height):
            element = (a_column + r * op.a_stride).load().splat(lanes)
            for total, b_vector in zip(sums[r], b_vectors, strict=True):
                total.value = multiply_add(element, b_vector, total.value)

    _gate_or_rectify(k, op, all_sums, lambda: places(op.gate, op.gate_stride, row))
    c_row = k.where(op.transient != 0, 0, row)
    for total, place in zip(all_sums, places(op.c, op.c_stride, c_row), strict=True):
        place.store(total.value)


def dots(
    k: Emitter,
    address: Value,
    worker: Value,
    _first: Value,
    rows: Value,
    *,
    outputs: int,
    heights: tuple[int, ...],
) -> None:
    """The product with b stored transposed: the depth lies in the lanes, so few columns waste none.

    Each vector of c comes from `outputs` rows of the stored b, and its other lanes are zero.
    """
    op, lanes = k.read(Product, address), k.lanes
    most_sums = heights[0] * DOT_TILE_WIDTH
    for column in k.range(0, op.columns, lanes):
        for top, height in k.row_groups(rows, heights):
            width = min(outputs, most_sums // height)
            tiles = [
                _row_dots(k, op, top, column + first, height, width)
                for first in range(0, outputs, width)
            ]
            for r, parts in enumerate(zip(*tiles, strict=True)):
                [totals] = _add_neighbours(k, list(parts), lanes // width)
                _store_dots(k, op, top + r, column, Variable(totals, "result"))
    _finish(k, op, worker, 0, rows)


def _row_dots(
    k: Emitter, op: Any, row: Value, column: Value, height: int, width: int
) -> list[Value]:
    """A vector for each of `height` rows. It holds `width` dot products, each in several lanes."""
    a = (k.pointer(op.a) + row * op.a_stride).pinned()
    b = (k.pointer(op.b) + column * op.b_stride).pinned()
    sums = [[Variable(k.vector(0), "sum") for _ in range(width)] for _ in range(height)]
    for i in k.range(0, op.depth, k.lanes):
        a_vectors = [(a + i + r * op.a_stride).load(k.lanes) for r in range(height)]
        for j in range(width):
            b_vector = (b + i + j * op.b_stride).load(k.lanes)
            for a_vector, row_sums in zip(a_vectors, sums, strict=True):
                row_sums[j].value = a_vector.fused(b_vector, row_sums[j].value)
    return [_add_neighbours(k, [total.value for total in row_sums], width)[0] for row_sums in sums]


def _store_dots(k: Emitter, op: Any, row: Value, column: Value, result: Variable) -> None:
    with k.when(op.start != 0):
        result.value += (k.pointer(op.start) + row * op.start_stride + column).load(k.lanes)
    gate = k.pointer(op.gate) + row * op.gate_stride + column
    _gate_or_rectify(k, op, [result], functools.partial(iter, [gate]))
    (k.pointer(op.c) + row * op.c_stride + column).store(result.value)


def batch_dots(
    k: Emitter, address: Value, worker: Value, _first: Value, batch_rows: Value, *, height: int
) -> None:
    """A weight gradient from turned factors, a: (fan_in, batch) and b: (fan_out, batch).

    Each element of c is a dot product along the lanes. So no width wastes any, but each element
    ends in a sum over lanes, which only a long batch pays for.
    """
    op = k.read(Product, address)
    op.start = k.where(_restarts(k, op, worker), 0, op.start)
    for row, tile_height in k.row_groups(op.height, (height, 1)):
        for column in k.range(0, op.columns, min(DOT_TILE_WIDTH, k.lanes)):
            _dot_tile(k, op, batch_rows, row, column, tile_height)


def _dot_tile(k: Emitter, op: Any, depth: Value, row: Value, column: Value, height: int) -> None:
    lanes, width = k.lanes, min(DOT_TILE_WIDTH, k.lanes)
    a = (k.pointer(op.a) + row * op.a_stride).pinned()
    b = (k.pointer(op.b) + column * op.b_stride).pinned()
    sums = [Variable(k.vector(0), "sum") for _ in range(height * width)]

    def add_products(load: Callable[[Pointer], Value]) -> None:
        b_vectors = [load(b + j * op.b_stride) for j in range(width)]
        for r in range(height):
            a_vector = load(a + r * op.a_stride)
            for total, b_vector in zip(sums[r * width :], b_vectors, strict=False):
                total.value = a_vector.fused(b_vector, total.value)

    whole = depth - (depth & (lanes - 1))
    for i in k.range(0, whole, lanes):
        add_products(lambda start: (start + i).load(lanes))  # noqa: B023
    with k.when(whole < depth):  # the last vector's spare lanes hold anything, even NaN
        present = k.vector(range(lanes)) < k.vector(depth - whole)
        add_products(lambda start: k.where(present, (start + whole).load(lanes), 0))

    for first in range(0, len(sums), lanes):
        some_sums = [total.value for total in sums[first : first + lanes]]
        [totals] = _add_neighbours(k, some_sums, lanes)
        for index in range(first, min(first + lanes, len(sums)), width):
            place = k.pointer(op.c) + (row + index // width) * op.c_stride + column
            piece = totals.shuffle(totals, range(index - first, index - first + width))
            place.store(piece + k.where(op.start != 0, place.load(width), 0))


def _add_neighbours(k: Emitter, vectors: list[Value], count: int) -> list[Value]:
    """The sums of each `count` neighbouring lanes, packed into fewer vectors and padded with zeros.

    With `count` equal to the lanes, lane j of the result is the sum of the lanes of vectors[j].
    """
    evens, odds = range(0, 2 * k.lanes, 2), range(1, 2 * k.lanes, 2)
    for _ in range(count.bit_length() - 1):  # each round adds pairs, and joins two vectors
        if len(vectors) % 2:
            vectors = [*vectors, k.vector(0)]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [x.shuffle(y, evens) + x.shuffle(y, odds) for x, y in pairs]
    return vectors


def column_sums(k: Emitter, address: Value, worker: Value, _first: Value, rows: Value) -> None:
    """A bias's gradient: the product whose a is one row of ones.

    It keeps four sums, since a tile of one row would wait on each addition.
    """
    op, lanes = k.read(Product, address), k.lanes
    continues = (op.start != 0) & ~_restarts(k, op, worker)
    in_fours = rows - (rows & 3)
    for column in k.range(0, op.columns, lanes):
        b, c = k.pointer(op.b) + column, k.pointer(op.c) + column
        sums = [Variable(k.vector(0), "sum") for _ in range(4)]
        for row in k.range(0, in_fours, 4):
            for i, total in enumerate(sums):
                total.value += (b + (row + i) * op.b_stride).load(lanes)
        for row in k.range(in_fours, rows):
            sums[0].value += (b + row * op.b_stride).load(lanes)
        old = k.where(continues, c.load(lanes), 0)
        c.store(old + (sums[0].value + sums[1].value) + (sums[2].value + sums[3].value))
    _finish(k, op, worker, 0, 1)
