"""The batch-size study: speed, memory and time to a given accuracy on Fashion-MNIST."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastmlp.bench import calls, sweep
from fastmlp.bench.measure import fit_memory, fresh_process
from fastmlp.bench.workload import Workload
from fastmlp.engines.backends import BACKENDS

from .contenders import named, race
from .effort import Effort
from .real_data import fashion
from .tables import table

LAYERS, BATCHES = "784-256-128-10", [1, 4, 16, 64, 256, 1024, 4096, 16_384, 60_000]
GOAL, GIVE_UP_SECONDS = 0.87, 20.0


def _trainer(
    name: str, workload: Workload, train: Any, test: Any
) -> tuple[Callable[[], Any], Callable[[], float]]:
    """One epoch, and the test accuracy."""
    if name != "torch":
        net = calls.network(workload, backend=name)
        return lambda: net.fit(*train, 1, workload.batch), lambda: net.evaluate(*test)["accuracy"]
    import torch

    from fastmlp.interop.torch import to_sequential

    from . import peer_torch

    model = to_sequential(calls.network(workload, backend="numpy"), logits=True)  # the same start
    update, data = peer_torch.stepper(workload, model), list(map(torch.from_numpy, train))
    return (
        lambda: peer_torch.epoch(update, data, workload.batch),
        lambda: (model(torch.from_numpy(test[0])).argmax(dim=1).numpy() == test[1]).mean(),
    )


def _time_to_goal(name: str, workload: Workload, quick: bool) -> float | None:
    """Training seconds until an epoch ends at the goal."""
    train, test = fashion(quick)
    _trainer(name, workload, [each[: 2 * workload.batch] for each in train], test)[0]()  # compiles
    (epoch, accuracy), seconds = _trainer(name, workload, train, test), 0.0
    while seconds < (0.01 if quick else GIVE_UP_SECONDS):
        started = time.perf_counter()
        epoch()
        seconds += time.perf_counter() - started
        if accuracy() >= GOAL:
            return seconds
    return None


def _memory(name: str, workload: Workload) -> int:
    if name != "torch":
        return fit_memory(workload, backend=name)
    from . import peer_torch

    return peer_torch.fit_memory(workload)


def study(effort: Effort, folder: Path) -> str:
    workloads = effort.some(
        [Workload(LAYERS, batch, full_batch=batch == 60_000) for batch in BATCHES]
    )
    records = []
    for name, timings in race(named(*BACKENDS, "torch"), workloads, min(effort.repeats, 3)).items():
        for workload, timing in zip(workloads, timings, strict=True):
            with fresh_process() as run:
                records.append(sweep.record(name, workload, timing, run(_memory, name, workload)))
                if effort.quick or 60_000 / records[-1]["rows_per_second"] < GIVE_UP_SECONDS / 2:
                    records[-1]["to_goal"] = run(_time_to_goal, name, workload, effort.quick)
    sweep.plot(
        records,
        f"{LAYERS}, Adam at its default rate",
        str(folder / "batch-size.png"),
        [("to_goal", f"seconds to {GOAL:.0%} on Fashion-MNIST", 1.0)],
    )
    best = {
        each["backend"]: each
        for each in sorted((r for r in records if r.get("to_goal")), key=lambda r: -r["to_goal"])
    }
    soonest = ", ".join(
        f"{name} {each['to_goal']:.1f} s at batch {each['batch']:,}"
        for name, each in reversed(best.items())
    )
    large, rows = Workload("200-512-512-10", 16 if effort.quick else 65_536), []
    for name in (*BACKENDS, "torch"):
        with fresh_process() as run:
            predicted = (
                "–"
                if name == "torch"
                else f"{calls.network(large, backend=name).memory(large.batch) / 2**20:.0f}"
            )
            rows.append((name, f"{run(_memory, name, large) / 2**20:.0f}", predicted))
    return (
        f"![Speed, memory and time to {GOAL:.0%} against batch size](batch-size.png)\n\n"
        f"Soonest to {GOAL:.0%}: {soonest}.\n\n"
        + table((f"{large.layers} × {large.batch:,}", "peak MiB added", "`net.memory`"), rows)
    )
