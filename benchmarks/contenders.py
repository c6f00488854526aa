"""Who is timed, and how each is given its best: its own process, on one core and on all."""

import importlib
from collections.abc import Sequence
from typing import Any

from fastmlp.base.machine import usable_cores
from fastmlp.bench.calls import Call
from fastmlp.bench.measure import Timing, fresh_process, time_call
from fastmlp.bench.workload import Workload
from fastmlp.engines.backends import BACKENDS

PEERS = ("jax", "torch", "sklearn")


def prepare(
    workload: Workload, name: str, interface: str = "fit", family: str = "peer", **options: Any
) -> Call | None:
    """`family` is the first word of the modules that hold the `interface`."""
    module = f"benchmarks.{family}_{name}"
    if name in BACKENDS:
        module = "fastmlp.bench.calls" if family == "peer" else f"benchmarks.{family}_fastmlp"
        options["backend"] = name
    return getattr(importlib.import_module(module), interface)(workload, **options)


def core_counts(name: str) -> list[int | None]:
    """The native backends get only their default: choosing the thread count is their job."""
    return [None] if name in ("numba", "c") or usable_cores() == 1 else [1, None]


def time_all(
    name: str,
    workloads: Sequence[Workload],
    repeats: int,
    cores: int | None = None,
    environment: dict[str, str] | None = None,
    **options: Any,
) -> list[Any]:
    """A Timing for each workload, or None where the contender cannot run it."""
    with fresh_process(cores, **environment or {}) as run:
        return [run(time_call, prepare, each, repeats, name=name, **options) for each in workloads]


def fastest(timings: Sequence[Timing | None]) -> Any:
    return min(filter(None, timings), key=lambda timing: timing.seconds, default=None)


def race(
    entries: dict[str, dict[str, Any]], workloads: Sequence[Workload], repeats: int, rounds: int = 1
) -> dict[str, list[Any]]:
    """Each entry holds arguments of `time_all`. They take turns, so noise hits all alike."""
    runs: dict[tuple[str, int | None], list[Any]] = {}
    for _ in range(rounds):
        for label, entry in entries.items():
            ours = entry.get("ours") or "cores" in entry
            for cores in [entry.get("cores")] if ours else core_counts(entry["name"]):
                runs.setdefault((label, cores), []).append(
                    time_all(workloads=workloads, repeats=repeats, **entry | {"cores": cores})
                )
    pooled = {
        key: [
            tries[0] and Timing(sum((each.samples for each in tries), ()))
            for tries in zip(*lists, strict=True)
        ]
        for key, lists in runs.items()
    }
    return {
        label: [
            fastest(each)
            for each in zip(*(v for k, v in pooled.items() if k[0] == label), strict=True)
        ]
        for label in entries
    }


def named(*names: str, **options: Any) -> dict[str, dict[str, Any]]:
    return {name: {"name": name, **options} for name in names}
