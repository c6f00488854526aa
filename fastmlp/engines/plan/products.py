"""How a matrix product becomes operations: which kernel, and pieces that fit tiles and caches."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from ...base.buffers import units
from ..kernels.records import COLUMNS, DEPTH, Product
from . import streaming
from .arena import NOWHERE, Matrix
from .program import Program, batch_rows
from .task import divide
from .work import Work

# (first column, columns) of a piece of c as it is stored → the op that finishes its strips
Finish = Callable[[int, int], Any]
# The same, with the buffer that holds that piece of a gradient → the op that applies it
Update = Callable[[int, int, Matrix], Any]


class Panel(NamedTuple):
    """Some columns of b and c, and the tile whose width divides them."""

    column: int
    width: int
    vectors: int  # in a tile

    @property
    def columns(self) -> range:
        return range(self.column, self.column + self.width)

    def kernel(self, program: Program, bf16: bool = False, reads_ahead: bool = False) -> int:
        """Only the widest full-precision tile can read ahead. The narrow ones gain nothing."""
        arena = program.arena
        reads_ahead = reads_ahead and self.vectors == arena.target.tile_vectors and not bf16
        return arena.kernel("product", vectors=self.vectors, bf16=bf16, reads_ahead=reads_ahead)


def _vectors(program: Program, columns: int) -> int:
    return units(columns, program.arena.lanes)


def _add_product(
    program: Program, kernel: int, batch: range, finish: Any = None, **fields: Matrix | int
) -> None:
    """`fields` are those of the record. A matrix sets its address and its stride."""
    op = Product(kernel, **batch_rows(batch))
    for name, value in fields.items():
        if isinstance(value, Matrix):
            setattr(op, name, value.address)
            setattr(op, f"{name}_stride", value.stride)
            if name == "a":
                op.a_depth_stride = value.step
        else:
            setattr(op, name, value)
    if finish is not None:
        op.finish = program.arena.hold(finish)
    program.block_ops.append(op)


def _panels(
    program: Program, columns: int, depth: int, bf16: bool, long_strips: bool = False
) -> Iterator[Panel]:
    """The widest tiles, in panels that stay in cache, and then narrower ones for the rest.

    `long_strips` may overflow the L1 cache, where long runs of memory gain more.
    """
    arena, target = program.arena, program.arena.target
    widest = target.tile_vectors
    full_tiles, rest = divmod(_vectors(program, columns), widest)
    last_tiles = [rest] if rest else []  # in vectors
    if rest == 1 and full_tiles and widest > 2:  # a tile of one vector is slow, so 4 + 1 is 3 + 2
        full_tiles -= 1
        last_tiles = [widest - 1, 2]

    widths = []  # (columns, vectors in a tile)
    if full_tiles:
        tile = widest * arena.lanes
        column_bytes = max(depth, 1) * (2 if bf16 else arena.dtype.itemsize)
        strip_columns = full_tiles * tile if long_strips else target.strip_columns
        most_tiles = max(1, min(strip_columns, target.panel_bytes // column_bytes) // tile)
        pieces = divide(full_tiles * tile, units(full_tiles, most_tiles), tile)
        widths = [(len(piece), widest) for piece in pieces]
    widths += [(vectors * arena.lanes, vectors) for vectors in last_tiles]

    column = 0
    for width, vectors in widths:
        yield Panel(column, width, vectors)
        column += width


# For bfloat16, each float32 element of a factor holds two neighbours along the depth.


def _uses_bf16(program: Program, *sides: int) -> bool:
    return program.bf16 and min(sides) >= program.arena.target.bf16_least


def _pairs(count: int) -> int:
    return units(count, 2)


def _pair_rows(
    program: Program, purpose: str, source: Matrix, columns: int, **extent: int
) -> Matrix:
    pairs = program.scratch(purpose, _pairs(extent["rows"]), columns)
    return program.rearrange("pair_rows", source, pairs, columns=columns, **extent)


def _pair_columns(
    program: Program, purpose: str, source: Matrix, columns: int, **extent: int
) -> Matrix:
    pairs = program.scratch(purpose, extent["rows"], _pairs(columns))
    return program.rearrange("pair_columns", source, pairs, columns=columns, **extent)


def _tile_ready(program: Program, b: Matrix, depth: int, width: int, bf16: bool) -> Matrix:
    """A (depth, width) piece of b as the tiles need it: rows contiguous and, for bf16, paired."""
    if b.step == 1:
        return _pair_rows(program, "b", b, width, rows=depth) if bf16 else b
    stored = b.T  # (width, depth)
    if bf16:
        stored = _pair_columns(program, "pairs", stored, depth, rows=width)
        depth = _pairs(depth)
    return program.transpose(stored, program.scratch("b", depth, width), rows=width, columns=depth)


def batch_product(
    program: Program,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    batch: range,
    columns: int,
    depth: int,
    *,
    start: Matrix = NOWHERE,
    gate: Matrix = NOWHERE,
    relu: bool = False,
    finish: Finish | None = None,
) -> None:
    """c = (start + a b) * gate, for a: (batch, depth) and b: (depth, columns).

    a and c may be turned, and the gate is as c is. `relu` is as in the record.
    """
    arena = program.arena
    if c.turned:
        a = program.in_layout(a, True, batch, depth)
        for panel in _panels(program, len(batch), depth, bf16=False):
            row, count = panel.column, panel.width
            _add_product(
                program,
                panel.kernel(program),
                range(batch.start + row, batch.start + row + count),
                finish(row, count) if finish else None,
                a=b.T,
                b=a.at(row).T,
                c=c.at(row).T,
                start=start,
                gate=gate.at(row).T,
                batch_is=COLUMNS,
                height=columns,
                depth=depth,
                relu=relu,
            )
        return

    work = Work(arena.lanes, len(batch))
    if not a.turned and work.dots(columns, depth, b.turned) < work.tiles(columns, depth, b.turned):
        outputs = work.dot_outputs(columns)
        stored = b.T
        if b.step == 1:
            turned = program.scratch("b", columns, depth)
            stored = program.transpose(b, turned, rows=depth, columns=columns)
        _add_product(
            program,
            arena.kernel("dots", outputs=outputs),
            batch,
            finish(0, columns) if finish else None,
            a=a,
            b=stored,
            c=c,
            start=start,
            gate=gate,
            columns=columns,
            depth=depth,
            relu=relu,
        )
        return

    bf16 = _uses_bf16(program, len(batch), columns, depth)
    if bf16:
        a = _pair_columns(program, "a", a, depth, **batch_rows(batch))
    sweeps = (
        gate is NOWHERE and not bf16 and streaming.should_sweep(program, b, len(batch), columns)
    )
    piece_depth = arena.target.sweep_depth if sweeps else arena.target.tile_depth
    # A deep product adds up in c, piece by piece. Not so with a gate, which may lie in c itself.
    count = max(1, units(depth, piece_depth)) if gate is NOWHERE else 1
    pieces = divide(depth, count, arena.lanes)
    panels = _panels(program, columns, len(pieces[0]), bf16, long_strips=sweeps)
    # A single strip uses b as fast as it comes, so there is no work to hide a prefetch behind.
    reads_ahead = program.streams_weights and len(batch) > arena.target.strip_rows
    parts = [(panel, piece) for panel in panels for piece in pieces]
    for (panel, piece), following in zip_longest(parts, parts[1:]):
        column, width = panel.column, panel.width
        is_first, is_last = piece is pieces[0], piece is pieces[-1]
        ahead = {}
        if reads_ahead and following:
            next_panel, next_piece = following
            ahead = streaming.ahead_to_factor(b, width, next_piece, next_panel.columns)
        _add_product(
            program,
            panel.kernel(program, bf16, reads_ahead=bool(ahead)),
            batch,
            finish(column, width) if finish and is_last else None,
            a=a.at(0, _pairs(piece.start) if bf16 else piece.start),
            b=_tile_ready(program, b.at(piece.start, column), len(piece), width, bf16),
            c=c.at(0, column),
            start=(start if is_first else c).at(0, column),
            gate=gate.at(0, column),
            columns=width,
            depth=_pairs(len(piece)) if bf16 else len(piece),
            relu=relu and is_last,
            **ahead,
        )


def gradient_product(
    program: Program,
    values: Matrix,
    deltas: Matrix,
    target: Matrix | Update,
    batch: range,
    fan_in: int,
    fan_out: int,
) -> None:
    """valuesᵀ deltas, (fan_in, fan_out), added to a matrix or handed to the optimizer."""
    arena = program.arena
    work = Work(arena.lanes, len(batch))
    way, _ = work.gradient(fan_in, fan_out, program.layouts(values), program.layouts(deltas))
    if way == "dots":
        values = program.in_layout(values, True, batch, fan_in)
        deltas = program.in_layout(deltas, True, batch, fan_out)
        _batch_dots(program, values.T, deltas.T, target, batch, fan_in, fan_out)
        return
    if way == "direct":
        deltas = program.in_layout(deltas, False, batch, fan_out)
        _sum_over_batch(program, values, deltas, target, batch, fan_in, fan_out)
        return
    values = program.in_layout(values, False, batch, fan_in)
    # The fan-in fills the lanes better, so compute the transpose. Its spare rows stay zero.
    sideways = program.arena.matrix(fan_out, fan_in)
    _sum_over_batch(program, deltas, values, sideways, batch, fan_out, fan_in)
    if isinstance(target, Matrix):
        program.transpose(sideways, target, rows=fan_out, columns=fan_in)
    else:
        upright = program.strip(fan_out, fan_in)
        program.transpose(sideways, upright, rows=fan_out, columns=fan_in)
        program.block_ops.append(target(0, fan_out, upright))


def _sum_over_batch(
    program: Program,
    left: Matrix,
    right: Matrix,
    target: Matrix | Update,
    batch: range,
    height: int,
    columns: int,
) -> None:
    """leftᵀ right, for left: (batch, height) and right: (batch, columns)."""
    bf16 = _uses_bf16(program, height, columns, len(batch))
    if bf16:
        left = _pair_rows(program, "a", left, height, **batch_rows(batch))
    streams = program.streams_weights and not isinstance(target, Matrix)
    for panel in _panels(program, columns, len(batch), bf16, long_strips=streams):
        column, width = panel.column, panel.width
        b = right.at(0, column)
        if bf16:
            b = _pair_rows(program, "b", b, width, **batch_rows(batch))
        fields = _destination(program, target, column, width)
        if streams:
            fields |= streaming.ahead_to_update(program, fields["finish"])
        kernel = panel.kernel(program, bf16, reads_ahead=streams)
        _add_product(program, kernel, batch, a=left.T, b=b, height=height, **fields)


def _destination(
    program: Program, target: Matrix | Update, column: int, width: int
) -> dict[str, Any]:
    """The fields that say where some columns of a gradient go."""
    fields = {"batch_is": DEPTH, "columns": width}
    if isinstance(target, Matrix):
        return fields | {"c": target.at(0, column), "start": target.at(0, column)}
    strip = program.strip(width)
    return fields | {"c": strip, "transient": 1, "finish": target(column, width, strip)}


def _batch_dots(
    program: Program,
    a: Matrix,
    b: Matrix,
    target: Matrix | Update,
    batch: range,
    height: int,
    columns: int,
) -> None:
    """a bᵀ, for a: (height, batch) and b: (columns, batch)."""
    arena = program.arena
    kernel = arena.kernel("batch_dots", height=arena.target.dot_tile_height)
    # It does not write whole vectors, so the optimizer needs a buffer whose padding stays zero.
    c = target if isinstance(target, Matrix) else arena.matrix(height, columns)
    fields = _destination(program, c, 0, columns)
    _add_product(program, kernel, batch, a=a, b=b, height=height, **fields)
    if not isinstance(target, Matrix):
        program.block_ops.append(target(0, columns, c))


def column_sums(
    program: Program, deltas: Matrix, target: Matrix | Update, batch: range, columns: int
) -> None:
    """A bias's gradient."""
    if False not in program.layouts(deltas):
        ones = program.arena.filled(len(batch), 1.0)
        _batch_dots(program, ones, deltas.T, target, batch, 1, columns)
        return
    deltas = program.in_layout(deltas, False, batch, columns)
    kernel = program.arena.kernel("column_sums")
    _add_product(program, kernel, batch, b=deltas, **_destination(program, target, 0, columns))
