"""How products keep memory busy where the weights overflow the L2 cache."""

from typing import Any

from ...base.buffers import LINE_BYTES
from ...model.parameters import PLANES
from ..kernels.records import Update
from .arena import Matrix
from .program import Program


def should_sweep(program: Program, b: Matrix, rows: int, columns: int) -> bool:
    """Whether to take a few whole rows of b at a time, in the order in which memory holds them.

    A tall panel takes a little of each long row, which the CPU's own prefetchers cannot follow.
    """
    target = program.arena.target
    long_rows = not b.turned and columns * b.itemsize >= target.page_bytes // 2
    return program.streams_weights and long_rows and rows <= target.sweep_rows


def ahead_to_factor(b: Matrix, width: int, depth: range, columns: range) -> dict[str, Any]:
    """The fields with which a product of `width` columns reads ahead to this part of b."""
    ahead, rows = b.at(depth.start, columns.start), len(depth)
    if b.turned:  # its columns lie one after another, so they are read as one run
        ahead = Matrix(b.at(0, columns.start).address, width, b.itemsize)
        rows = len(columns) * b.step // width
    # Few rows have fewer turns than b has lines, so each turn fetches neighbouring lines too.
    return {"ahead": ahead, "ahead_rows": rows, "planes": PLANES, "plane": LINE_BYTES // b.itemsize}


def ahead_to_update(program: Program, update: Update) -> dict[str, Any]:
    """The fields with which a gradient reads ahead to the weights and moments of its strips."""
    return {
        "ahead": Matrix(update.weights, update.stride, program.arena.dtype.itemsize),
        "ahead_rows": update.rows,
        "planes": program.live_planes,
        "plane": update.plane,
    }
