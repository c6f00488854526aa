"""Matrix products: the register tile, and the sparse first layer. Contracts: native/records.py."""

from typing import Any

from ..emit.llvm import Emitter, Pointer, Value, Variable
from .moves import array_data, row_at
from .records import Job, Op, Product, SparseProduct, Worker


def product(
    k: Emitter,
    address: Value,
    worker: Value,
    _: Value,
    live: Value,
    *,
    vectors: int,
    heights: tuple[int, ...],
    bf16: bool,
) -> None:
    op = k.read(Product, address)
    over_batch = op.height != 0
    rows = k.where(over_batch, op.height, live)
    op.depth = k.where(over_batch, (live + 1) >> 1 if bf16 else live, op.depth)
    restart = over_batch & (k.field(Worker, worker, "first_block").load() != 0)
    op.start = k.where(restart, 0, op.start)

    for row, height in k.row_groups(k.constant(0), rows, heights):
        a = k.pointer(op.a) + row * op.a_stride
        c = k.pointer(op.c) + k.where(op.transient != 0, 0, row) * op.c_stride
        start = k.pointer(op.start) + row * op.start_stride
        gate = k.pointer(op.gate) + row * op.gate_stride
        for column in k.range(0, op.columns, vectors * k.lanes):
            places = k.pointer(op.b) + column, c + column, start + column, gate + column
            _tile(k, op, a, *places, height, vectors, bf16)
        _call(k, op.finish, worker, row, k.constant(height))


def _call(k: Emitter, op: Value, worker: Value, row: Value, rows: Value) -> None:
    with k.when(op != 0):
        k.call_address(k.field(Op, op, "kernel").load(), op, worker, row, rows)


def _tile(
    k: Emitter,
    op: Any,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    start: Pointer,
    gate: Pointer,
    height: int,
    vectors: int,
    bf16: bool,
) -> None:
    """A (height, vectors) piece of c, held in registers over the whole depth."""
    lanes, zero = k.lanes, k.vector(0)
    sums = {(r, v): Variable(zero) for r in range(height) for v in range(vectors)}
    with k.when(op.start != 0):
        for (r, v), total in sums.items():
            total.value = (start + r * op.start_stride + v * lanes).load(lanes)

    multiply_add = Value.fused_bf16 if bf16 else Value.fused
    for i in k.range(0, op.depth):
        a_column, b_row = a + i * op.a_depth_stride, b + i * op.b_stride
        b_vectors = [(b_row + v * lanes).load(lanes) for v in range(vectors)]
        for r in range(height):
            element = (a_column + r * op.a_stride).load().splat(lanes)
            for v in range(vectors):
                sums[r, v].value = multiply_add(element, b_vectors[v], sums[r, v].value)

    with k.when(op.gate != 0):
        for (r, v), total in sums.items():
            total.value *= (gate + r * op.gate_stride + v * lanes).load(lanes)
    for (r, v), total in sums.items():
        (c + r * op.c_stride + v * lanes).store(total.value)


def dots(k: Emitter, address: Value, worker: Value, _: Value, rows: Value, *, outputs: int) -> None:
    """The product with b stored transposed: the depth lies in the lanes, so few columns waste none.

    Each vector of c comes from `outputs` rows of the stored b, and its other lanes are zero.
    """
    op, lanes = k.read(Product, address), k.lanes
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    for column in k.range(0, op.columns, lanes):
        b = k.pointer(op.b) + column * op.b_stride
        for row in k.range(0, rows):
            sums = [Variable(k.vector(0)) for _ in range(outputs)]
            for i in k.range(0, op.depth, lanes):
                x = (k.pointer(op.a) + row * op.a_stride + i).load(lanes)
                for j, total in enumerate(sums):
                    total.value = x.fused((b + i + j * op.b_stride).load(lanes), total.value)
            vectors = [total.value for total in sums]
            for _round in range(lanes.bit_length() - 1):  # each adds neighbouring lanes
                vectors += [k.vector(0)] * (len(vectors) % 2)
                pairs = zip(vectors[::2], vectors[1::2], strict=True)
                vectors = [x.shuffle(y, evens) + x.shuffle(y, odds) for x, y in pairs]
            result = Variable(vectors[0])
            with k.when(op.start != 0):
                result.value += (k.pointer(op.start) + row * op.start_stride + column).load(lanes)
            with k.when(op.gate != 0):
                result.value *= (k.pointer(op.gate) + row * op.gate_stride + column).load(lanes)
            (k.pointer(op.c) + row * op.c_stride + column).store(result.value)
    _call(k, op.finish, worker, k.constant(0), rows)


def column_sums(k: Emitter, address: Value, worker: Value, _: Value, rows: Value) -> None:
    """The product whose a is one row of ones. A tile of one row would wait on each addition."""
    op, lanes = k.read(Product, address), k.lanes
    continues = (op.start != 0) & (k.field(Worker, worker, "first_block").load() == 0)
    for column in k.range(0, op.columns, lanes):
        b, c = k.pointer(op.b) + column, k.pointer(op.c) + column
        sums = [Variable(k.vector(0)) for _ in range(4)]
        for row in k.range(0, rows - 3, 4):
            for i, total in enumerate(sums):
                total.value += (b + (row + i) * op.b_stride).load(lanes)
        for row in k.range(rows & -4, rows):
            sums[0].value += (b + row * op.b_stride).load(lanes)
        old = k.where(continues, c.load(lanes), 0)
        c.store(old + (sums[0].value + sums[1].value) + (sums[2].value + sums[3].value))
    _call(k, op.finish, worker, k.constant(0), k.constant(1))


def sparse_product(
    k: Emitter, address: Value, worker: Value, _: Value, rows: Value, *, gradient: bool
) -> None:
    op, state = k.read(SparseProduct, address), k.read(Worker, worker)
    job = k.read(Job, state.job)
    values = array_data(k, job.inputs, k.dtype)
    features, offsets = array_data(k, job.indices, "i4"), array_data(k, job.offsets, "i8")
    table = k.pointer(op.table)
    touched = k.pointer(op.touched, "u1")
    if gradient:
        with k.when(state.first_block != 0):
            for feature in k.range(op.first_feature, op.last_feature):
                with k.when((touched + feature).load() != 0):
                    (touched + feature).store(op.keep_marks.to("u1"))
                    for column in k.range(0, op.columns, k.lanes):
                        (table + feature * op.table_stride + column).store(k.vector(0))

    for row in k.range(0, rows):
        bounds = offsets + row_at(k, job, state.position + op.first_row + row)
        dense = k.pointer(op.dense) + row * op.dense_stride
        for entry in k.range(bounds.load(), (bounds + 1).load()):
            feature = (features + entry).load().to("i8")
            with k.when((feature >= op.first_feature) & (feature < op.last_feature)):
                x = Variable((values + entry).load())
                with k.when(op.scale != 0):
                    x.value *= (k.pointer(op.scale, "f8") + feature).load().to(k.dtype)
                if gradient:
                    (touched + feature).store(k.constant(1, "u1"))
                weights = table + feature * op.table_stride
                source, target = (dense, weights) if gradient else (weights, dense)
                for column in k.range(0, op.columns, k.lanes):
                    (target + column).increase(k.vector(x.value) * (source + column).load(k.lanes))
