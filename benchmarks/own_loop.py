"""The report section on a user's own loop: each job beside PyTorch and JAX."""

from typing import Any

from fastmlp.bench.workload import Workload

from .contenders import named, race
from .effort import Effort
from .tables import microseconds, table


def _networks(small: str, large: str, rows: tuple[int, int], **options: Any) -> list[Workload]:
    pairs = zip((small, large), rows, strict=True)
    return [Workload(layers, count, "tanh", "mse", **options) for layers, count in pairs]


# Each is a function of that name in loop_fastmlp.py, loop_torch.py and loop_jax.py.
JOBS = {
    "policy_gradient": (
        "own gradient and `update`",
        _networks("4-32-2", "64-256-256-8", (64, 512)),
    ),
    "input_jacobian": ("`jacobian`", _networks("6-64-64-3", "32-256-256-16", (200, 500))),
    "parameter_jacobian": (
        '`jacobian(by="parameters")`',
        _networks("2-10-10-1", "8-64-64-4", (600, 500), dtype="float64"),
    ),
    "simulation": ("`compiled`, a row", _networks("6-64-64-3", "32-256-256-16", (1, 1))),
    "rollout": ("`rollout`, a step", _networks("3-64-64-2", "24-256-256-16", (1, 64))),
    "fit_rollout": ("`fit_rollout`, 50 steps", _networks("3-64-2", "24-256-256-16", (16, 64))),
}


def own_loop(effort: Effort) -> str:
    rows = []
    for job, (title, workloads) in effort.some(list(JOBS.items())):
        workloads = effort.some(workloads)
        entries = named("numba", "torch", "jax", interface=job, family="loop")
        timings = race(entries, workloads, effort.repeats)
        for workload, ours, *peers in zip(workloads, *timings.values(), strict=True):
            ratio = min(peer.seconds for peer in peers) / ours.seconds
            shape = f"{workload.layers} × {workload.batch}"
            rows.append((title, shape, *map(microseconds, (ours, *peers)), f"**{ratio:.2f}x**"))
    by_hand = named("numba", interface="simulation_by_hand", family="loop")
    workloads = effort.some(JOBS["simulation"][1])
    timings = race(by_hand, workloads, effort.repeats)["numba"]
    return (
        table(("job", "layers × rows", "fastmlp", "PyTorch", "JAX", "best peer ÷ fastmlp"), rows)
        + "\n\nOn the networks of `compiled`, a forward pass written by hand for "
        f"`@njit(fastmath=True)` takes {' and '.join(map(microseconds, timings))} µs."
    )
