"""Who is timed, and how each is given its best: its own process, on one core and on all."""

import importlib
from collections.abc import Sequence
from typing import Any

from fastmlp.bench.measure import Timing, fresh_process, time_call
from fastmlp.bench.workload import Workload
from fastmlp.machine import usable_cores

BACKENDS = ("numba", "c", "numpy")
PEERS = ("jax", "torch", "sklearn")


def _time(
    name: str, interface: str, workload: Workload, repeats: int, options: Any
) -> Timing | None:
    if name in BACKENDS:
        module, options = "fastmlp.bench.calls", {"backend": name, **options}
    else:
        module = f"benchmarks.peer_{name}"
    return time_call(
        getattr(importlib.import_module(module), interface), workload, repeats, **options
    )


def time_all(
    name: str,
    workloads: Sequence[Workload],
    repeats: int,
    interface: str = "fit",
    cores: int | None = None,
    environment: dict[str, str] | None = None,
    **options: Any,
) -> list[Timing | None]:
    with fresh_process(cores, **environment or {}) as run:
        return [run(_time, name, interface, workload, repeats, options) for workload in workloads]


def time_at_best(
    name: str, workloads: Sequence[Workload], repeats: int, *args: Any, **options: Any
) -> list[Timing | None]:
    """The native backends get only their default: choosing the thread count is their job."""
    counts = [None] if name in ("numba", "c") or usable_cores() == 1 else [1, None]
    runs = [time_all(name, workloads, repeats, *args, cores=cores, **options) for cores in counts]
    return [
        tries[0] and min(tries, key=lambda timing: timing.seconds)
        for tries in zip(*runs, strict=True)
    ]
