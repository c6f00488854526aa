"""How a matrix product becomes operations: which kernel, and pieces that fit tiles and caches."""

from collections.abc import Callable, Iterator
from typing import Any

from ..kernels.records import Product
from .cost import divide
from .program import Matrix, Program, batch_rows

PANEL_BYTES = 1 << 18  # the piece of b that all strips of a pass over, kept in the L2 cache
MAX_DEPTH = 1024
STRIP_COLUMNS = 512  # so that a strip of c is still in the L1 cache for its finish
BF16_LEAST = 32  # packing pays only where each packed value is used this many times
TRANSPOSE_COST = 5  # of one vector, in multiply-adds

# (first column, columns) of a piece of c → the op that finishes its strips
Finish = Callable[[int, int], Any]
NOWHERE = Matrix(0, 0, 0)  # a null pointer wherever it is indexed


def _vectors(program: Program, columns: int) -> int:
    return -(-columns // program.arena.lanes)


def _emit(
    program: Program,
    kernel: int,
    batch: range,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    start: Matrix,
    gate: Matrix = NOWHERE,
    finish: Any = None,
    **fields: int,
) -> None:
    op = Product(kernel, a_depth_stride=a.step, **fields, **batch_rows(batch))
    for name, matrix in ("a", a), ("b", b), ("c", c), ("start", start), ("gate", gate):
        setattr(op, name, matrix.address)
        setattr(op, f"{name}_stride", matrix.stride)
    op.finish = program.arena.hold(finish) if finish else 0
    program.block_ops.append(op)


def _panels(
    program: Program, columns: int, depth: int, bf16: bool
) -> Iterator[tuple[int, int, int]]:
    """(first column, columns, kernel), avoiding slow tiles of one vector."""
    arena = program.arena
    limit = min(STRIP_COLUMNS, PANEL_BYTES // (max(depth, 1) * arena.dtype.itemsize >> bf16))
    widest = arena.target.tile_vectors
    full, rest = divmod(_vectors(program, columns), widest)
    tail = [rest] if rest else []
    if rest == 1 and full and widest > 2:
        full, tail = full - 1, [widest - 1, 2]
    tile = widest * arena.lanes
    pieces = divide(full * tile, -(-full // max(1, limit // tile)), tile) if full else []
    start = 0
    for width, vectors in [(len(piece), widest) for piece in pieces] + [
        (n * arena.lanes, n) for n in tail
    ]:
        yield start, width, arena.kernel("product_bf16" if bf16 else "product", vectors=vectors)
        start += width


def _pair_rows(
    program: Program, purpose: str, source: Matrix, columns: int, **extent: int
) -> Matrix:
    pairs = program.scratch(purpose, (extent["rows"] + 1) // 2, columns)
    return program.rearrange(
        program.arena.kernel("pair_rows"), source, pairs, columns=columns, **extent
    )


def _pair_columns(
    program: Program, purpose: str, source: Matrix, columns: int, **extent: int
) -> Matrix:
    pairs = program.scratch(purpose, extent["rows"], (columns + 1) // 2)
    return program.rearrange(
        program.arena.kernel("pair_columns"), source, pairs, columns=columns, **extent
    )


def _tile_ready(program: Program, b: Matrix, depth: int, width: int, bf16: bool) -> Matrix:
    """A piece of b as the tiles need it: rows contiguous and, for bf16, paired."""
    if b.step == 1:
        return _pair_rows(program, "b", b, width, rows=depth) if bf16 else b
    stored = _pair_columns(program, "pairs", b.T, depth, rows=width) if bf16 else b.T
    depth = depth + bf16 >> bf16
    return program.transpose(stored, program.scratch("b", depth, width), rows=width, columns=depth)


def _dot_outputs(program: Program, b: Matrix, rows: int, columns: int, depth: int) -> int:
    """How many dot products make a vector of c, or 0 where tiles are the quicker way."""
    lanes = program.arena.lanes
    outputs = min(lanes, 1 << (columns - 1).bit_length())
    turning = TRANSPOSE_COST * depth
    tiles = rows * depth + turning * (b.step != 1)
    adding_lanes = 2 * (outputs + lanes.bit_length())
    dots = rows * (1.25 * (outputs + 1) * _vectors(program, depth) + adding_lanes) + turning * (
        b.step == 1
    )
    return outputs if dots < 0.9 * tiles else 0


def batch_product(
    program: Program,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    batch: range,
    columns: int,
    depth: int,
    *,
    start: Matrix | None = None,
    gate: Matrix | None = None,
    finish: Finish | None = None,
) -> None:
    """c = (start + a b) * gate, where the rows of a and c are the batch's."""
    arena, rows, start, gate = program.arena, len(batch), start or NOWHERE, gate or NOWHERE
    if outputs := _dot_outputs(program, b, rows, columns, depth):
        stored = b.T
        if b.step == 1:
            stored = program.transpose(
                b, program.scratch("b", columns, depth), rows=depth, columns=columns
            )
        last = finish and finish(0, columns)
        _emit(
            program,
            arena.kernel("dots", outputs=outputs),
            batch,
            a,
            stored,
            c,
            start,
            gate,
            last,
            columns=columns,
            depth=depth,
        )
        return

    bf16 = program.bf16 and min(rows, columns, depth) >= BF16_LEAST
    if bf16:
        a = _pair_columns(program, "a", a, depth, **batch_rows(batch))
    pieces = 1 if gate.address else -(-depth // MAX_DEPTH)
    depths = divide(depth, max(1, pieces), arena.lanes)
    for column, width, kernel in _panels(program, columns, len(depths[0]), bf16):
        target, before = c.at(0, column), start.at(0, column)
        for piece in depths:
            factors = (
                a.at(0, piece.start >> bf16),
                _tile_ready(program, b.at(piece.start, column), len(piece), width, bf16),
            )
            last = finish(column, width) if finish and piece is depths[-1] else None
            extent: dict[str, Any] = {"columns": width, "depth": len(piece) + bf16 >> bf16}
            _emit(
                program, kernel, batch, *factors, target, before, gate.at(0, column), last, **extent
            )
            before = target


def gradient_product(
    program: Program,
    values: Matrix,
    deltas: Matrix,
    target: Matrix | Finish,
    batch: range,
    fan_in: int,
    fan_out: int,
) -> None:
    """valuesᵀ deltas, added to a matrix or handed to a finish."""
    direct = fan_in * _vectors(program, fan_out)
    swapped = max(fan_out, 2) * _vectors(program, fan_in) + TRANSPOSE_COST * direct / len(batch)
    if swapped > 0.85 * direct:
        _sum_over_batch(program, values, deltas, target, batch, fan_in, fan_out)
        return
    # The fan-in fills the lanes better, so compute the transpose. Its spare rows stay zero.
    sideways = program.arena.matrix(fan_out, fan_in)
    _sum_over_batch(program, deltas, values, sideways, batch, fan_out, fan_in)
    upright = target if isinstance(target, Matrix) else program.strip(fan_out, fan_in)
    program.transpose(sideways, upright, rows=fan_out, columns=fan_in)
    program.block_ops += [] if isinstance(target, Matrix) else [target(0, fan_out)]


def _sum_over_batch(
    program: Program,
    left: Matrix,
    right: Matrix,
    target: Matrix | Finish,
    batch: range,
    height: int,
    columns: int,
) -> None:
    bf16, extent = (
        program.bf16 and min(height, columns, len(batch)) >= BF16_LEAST,
        batch_rows(batch),
    )
    a = (_pair_rows(program, "a", left, height, **extent) if bf16 else left).T
    for column, width, kernel in _panels(program, columns, len(batch), bf16):
        b = (
            _pair_rows(program, "b", right.at(0, column), width, **extent)
            if bf16
            else right.at(0, column)
        )
        _emit(
            program,
            kernel,
            batch,
            a,
            b,
            **_destination(program, target, column, width),
            height=height,
        )


def _destination(
    program: Program, target: Matrix | Finish, column: int, width: int
) -> dict[str, Any]:
    if isinstance(target, Matrix):
        return {"c": target.at(0, column), "start": target.at(0, column), "columns": width}
    place = {"c": program.strip(width), "start": NOWHERE, "columns": width}
    return place | {"finish": target(column, width), "transient": 1}


def column_sums(
    program: Program, deltas: Matrix, target: Matrix | Finish, batch: range, columns: int
) -> None:
    kernel = program.arena.kernel("column_sums")
    _emit(program, kernel, batch, NOWHERE, deltas, **_destination(program, target, 0, columns))
