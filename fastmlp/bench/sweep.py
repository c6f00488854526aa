"""`python -m fastmlp bench`: speed and memory against batch size, for one network."""

from collections.abc import Iterator, Sequence
from typing import Any

from . import calls
from .measure import fit_memory, fresh_process, time_call
from .workload import Workload

COLUMNS = "batch", "backend", "rows/s", "GFLOP/s", "vs numpy", "peak MiB", "spread"


def record(name: str, workload: Workload, timing: Any, memory: int) -> dict[str, Any]:
    return {
        "batch": workload.batch,
        "backend": name,
        "rows_per_second": workload.batch / timing.seconds,
        "gflops": workload.flops / timing.seconds / 1e9,
        "peak_bytes": memory,
        "spread": timing.spread,
    }


def sweep(
    workloads: Sequence[Workload], backends: Sequence[str], repeats: int, threads: int | None = None
) -> Iterator[dict[str, Any]]:
    """A record for each workload and backend. NumPy always runs, as the yardstick."""
    for workload in workloads:
        records = []
        for name in dict.fromkeys(["numpy", *backends]):
            options = {"backend": name, "threads": threads}
            with fresh_process() as run:
                memory = run(fit_memory, workload, **options)
                records.append(
                    record(
                        name,
                        workload,
                        run(time_call, calls.fit, workload, repeats, **options),
                        memory,
                    )
                )
            yield records[-1] | {"speedup": records[-1]["gflops"] / records[0]["gflops"]}


def table_row(cells: Sequence[Any]) -> str:
    return "".join(f"{cell:>12}" for cell in cells)


def format_record(each: dict[str, Any]) -> str:
    speed = f"{each['rows_per_second']:,.0f}", f"{each['gflops']:.1f}", f"{each['speedup']:.1f}x"
    return table_row(
        [
            each["batch"],
            each["backend"],
            *speed,
            f"{each['peak_bytes'] / 2**20:.1f}",
            f"{each['spread']:.0%}",
        ]
    )


def plot(
    records: Sequence[dict[str, Any]],
    title: str,
    path: str,
    extra_panels: Sequence[tuple[str, str, float]] = (),
) -> None:
    """A panel is (key in the records, label, unit)."""
    from matplotlib.figure import Figure

    panels = [
        ("rows_per_second", "rows a second", 1.0),
        ("peak_bytes", "peak memory added (MiB)", 2.0**20),
        *extra_panels,
    ]
    figure = Figure(figsize=(4.2 * len(panels), 3.8), layout="constrained")
    for ax, (key, label, unit) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for name, marker in zip(
            dict.fromkeys(each["backend"] for each in records), "so+^v", strict=False
        ):
            own = [each for each in records if each["backend"] == name and each.get(key)]
            points = [each["batch"] for each in own], [each[key] / unit for each in own]
            ax.plot(*points, marker=marker, label=name)
        scale = "log" if any(each.get(key) for each in records) else "linear"
        ax.set(xscale=scale, yscale=scale, xlabel="batch size", ylabel=label)
        ax.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=110)
