"""Matrix products: the register tile, dot products, and the sparse first layer.

Contracts: records.py.
"""

from collections.abc import Iterator
from typing import Any

from ..emit.emitter import Emitter
from ..emit.values import Pointer, Value, Variable
from .moves import array_data, row_at
from .records import Job, Op, Product, SparseProduct, Worker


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
) -> None:
    """c = (start + a b) * gate, in strips of rows, and each strip in tiles.

    The same loops serve all three products of a layer:

        forward          (batch, fan_in) (fan_in, fan_out)   start is the bias
        input gradient   (batch, fan_out) (fan_out, fan_in)  b is the weights, transposed
        weight gradient  (fan_in, batch) (batch, fan_out)    a is the inputs, read transposed
    """
    op = k.read(Product, address)
    over_batch = op.height != 0  # the weight gradient's form
    rows = k.where(over_batch, op.height, batch_rows)
    batch_depth = (batch_rows + 1) >> 1 if bf16 else batch_rows  # bfloat16 rows come in pairs
    op.depth = k.where(over_batch, batch_depth, op.depth)
    # A weight gradient adds up over a step's blocks, so the first must not add to the last step's.
    restart = over_batch & (k.view(Worker, worker).first_block != 0)
    op.start = k.where(restart, 0, op.start)

    for row, height in k.row_groups(rows, heights):
        for column in k.range(0, op.columns, vectors * k.lanes):
            _tile(k, op, row, column, height, vectors, bf16)
        _finish(k, op, worker, row, height)


def _finish(k: Emitter, op: Any, worker: Value, first: Value | int, count: Value | int) -> None:
    """Hand these rows of c to the next op, such as an activation or the optimizer."""
    with k.when(op.finish != 0):
        k.call(k.view(Op, op.finish).kernel, op.finish, worker, first, count)


def _tile(
    k: Emitter, op: Any, row: Value, column: Value, height: int, vectors: int, bf16: bool
) -> None:
    """A piece of c, `height` rows by `vectors` vectors, held in registers over the whole depth.

    A turn of the loop loads `vectors` vectors of b and `height` elements of a, and does
    height × vectors multiply-adds on them. So the loads keep up with the multipliers.
    """
    lanes = k.lanes
    sums = {(r, v): Variable(k.vector(0), "sum") for r in range(height) for v in range(vectors)}

    def places(
        matrix: Value, stride: Value, first_row: Value
    ) -> Iterator[tuple[Variable, Pointer]]:
        """Each sum, with its place in a matrix that is shaped like c."""
        corner = (k.pointer(matrix) + first_row * stride + column).pinned()
        for r in range(height):
            row_start = corner + r * stride
            for v in range(vectors):
                yield sums[r, v], row_start + v * lanes

    with k.when(op.start != 0):
        for total, place in places(op.start, op.start_stride, row):
            total.value = place.load(lanes)

    multiply_add = Value.fused_bf16 if bf16 else Value.fused
    a, b = k.pointer(op.a) + row * op.a_stride, k.pointer(op.b) + column
    for i in k.range(0, op.depth):
        a_column, b_row = a + i * op.a_depth_stride, b + i * op.b_stride
        b_vectors = [(b_row + v * lanes).load(lanes) for v in range(vectors)]
        for r in range(height):
            element = (a_column + r * op.a_stride).load().splat(lanes)
            for v in range(vectors):
                sums[r, v].value = multiply_add(element, b_vectors[v], sums[r, v].value)

    with k.when(op.gate != 0):
        for total, place in places(op.gate, op.gate_stride, row):
            total.value *= place.load(lanes)
    for total, place in places(op.c, op.c_stride, k.where(op.transient != 0, 0, row)):
        place.store(total.value)


def dots(
    k: Emitter, address: Value, worker: Value, _first: Value, rows: Value, *, outputs: int
) -> None:
    """The product with b stored transposed: the depth lies in the lanes, so few columns waste none.

    Each vector of c comes from `outputs` rows of the stored b, and its other lanes are zero.
    """
    op, lanes = k.read(Product, address), k.lanes
    for column in k.range(0, op.columns, lanes):
        b = k.pointer(op.b) + column * op.b_stride
        for row in k.range(0, rows):
            sums = [Variable(k.vector(0), "sum") for _ in range(outputs)]
            for i in k.range(0, op.depth, lanes):
                x = (k.pointer(op.a) + row * op.a_stride + i).load(lanes)
                for j, total in enumerate(sums):
                    total.value = x.fused((b + i + j * op.b_stride).load(lanes), total.value)
            result = Variable(_totals_in_lanes(k, [total.value for total in sums]), "result")
            with k.when(op.start != 0):
                result.value += (k.pointer(op.start) + row * op.start_stride + column).load(lanes)
            with k.when(op.gate != 0):
                result.value *= (k.pointer(op.gate) + row * op.gate_stride + column).load(lanes)
            (k.pointer(op.c) + row * op.c_stride + column).store(result.value)
    _finish(k, op, worker, 0, rows)


def _totals_in_lanes(k: Emitter, vectors: list[Value]) -> Value:
    """Lane j of the result is the sum of the lanes of vectors[j], or zero if there is none."""
    evens, odds = range(0, 2 * k.lanes, 2), range(1, 2 * k.lanes, 2)
    for _ in range(k.lanes.bit_length() - 1):  # each round adds neighbours, and joins two vectors
        if len(vectors) % 2:
            vectors = [*vectors, k.vector(0)]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [x.shuffle(y, evens) + x.shuffle(y, odds) for x, y in pairs]
    return vectors[0]


def column_sums(k: Emitter, address: Value, worker: Value, _first: Value, rows: Value) -> None:
    """A bias's gradient: the product whose a is one row of ones.

    It keeps four sums, since a tile of one row would wait on each addition.
    """
    op, lanes = k.read(Product, address), k.lanes
    continues = (op.start != 0) & (k.view(Worker, worker).first_block == 0)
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


def sparse_product(
    k: Emitter, address: Value, worker: Value, _first: Value, rows: Value, *, gradient: bool
) -> None:
    """The first layer on CSR rows: each entry adds a multiple of one row to another.

    Forward, a row of the weights goes into a row of the sums. For the gradient, a row of the deltas
    goes into a row of the table.
    """
    op, state = k.read(SparseProduct, address), k.read(Worker, worker)
    job = k.read(Job, state.job)
    values = array_data(k, job.inputs, k.dtype)
    features, offsets = array_data(k, job.indices, "i4"), array_data(k, job.offsets, "i8")
    table = k.pointer(op.table)
    touched = k.pointer(op.touched, "u1")
    if gradient:
        with k.when(state.first_block != 0):
            _clear_touched_rows(k, op)

    for row in k.range(0, rows):
        bounds = offsets + row_at(k, job, state.position + op.first_row + row)
        dense = k.pointer(op.dense) + row * op.dense_stride
        for entry in k.range(bounds.load(), (bounds + 1).load()):
            feature = (features + entry).load().to("i8")
            with k.when((feature >= op.first_feature) & (feature < op.last_feature)):
                x = Variable((values + entry).load(), "x")
                with k.when(op.scale != 0):
                    x.value *= (k.pointer(op.scale, "f8") + feature).load().to(k.dtype)
                if gradient:
                    (touched + feature).store(k.constant(1, "u1"))
                weights = table + feature * op.table_stride
                source, target = (dense, weights) if gradient else (weights, dense)
                for column in k.range(0, op.columns, k.lanes):
                    (target + column).increase(k.vector(x.value) * (source + column).load(k.lanes))


def _clear_touched_rows(k: Emitter, op: Any) -> None:
    """A batch touches few rows of a large table, and the others are still zero."""
    touched = k.pointer(op.touched, "u1")
    for feature in k.range(op.first_feature, op.last_feature):
        with k.when((touched + feature).load() != 0):
            (touched + feature).store(op.keep_marks.to("u1"))
            for column in k.range(0, op.columns, k.lanes):
                (k.pointer(op.table) + feature * op.table_stride + column).store(k.vector(0))
