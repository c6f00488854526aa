"""Markdown tables, and the one that compares the standard workloads."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean
from typing import Any

from fastmlp.bench.measure import Timing

from .contenders import PEERS, fastest
from .workloads import STANDARD


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)
    )


def microseconds(timing: Timing | None) -> str:
    if timing is None:
        return "–"
    value = timing.seconds * 1e6
    return f"{value:,.{0 if value >= 100 else 1}f} ±{timing.spread / 2:.0%}"


def standard_table(names: Sequence[str], timings: dict[str, list[Any]], peak: float) -> str:
    """`timings` has a list for each contender, in the order of the workloads' `names`."""
    rows, ratios = [], []
    for index, name in enumerate(names):
        workload, ours = STANDARD[name], timings["numba"][index].seconds
        ratios.append(
            fastest([timings[peer][index] for peer in PEERS if peer in timings]).seconds / ours
        )
        cells = [microseconds(each[index]) for each in timings.values()]
        shape = f"{workload.layers} × {workload.batch:,}"
        rows.append(
            [name, shape, *cells, f"**{ratios[-1]:.2f}x**", f"{workload.flops / ours / peak:.0%}"]
        )
    header = "workload", "layers × batch", *timings, "best peer ÷ numba", "of peak"
    summary = f"Geometric mean: **{geometric_mean(ratios):.2f}x**."
    summary += f" Measured peak: {peak / 1e9:.0f} GFLOP/s."
    return f"{table(header, rows)}\n\n{summary}"
