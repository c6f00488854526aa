"""`pytest benchmarks`: the standard workloads, each contender in its own process."""

from typing import Any

import pytest

from fastmlp.bench.measure import Timing, fresh_process
from fastmlp.engines.backends import BACKENDS

from .contenders import PEERS, core_counts, prepare
from .workloads import STANDARD

_prepared: list[Any] = []  # in the contender's process


def _prepare(workload: str, name: str) -> int:
    _prepared[:] = prepare(STANDARD[workload], name) or ()
    return _prepared[1]


def _call() -> None:
    _prepared[0]()


@pytest.mark.parametrize(
    ("name", "cores"),
    [(name, cores) for name in (*BACKENDS, *PEERS) for cores in core_counts(name)],
)
@pytest.mark.parametrize("workload", STANDARD)
def test_fit(benchmark: Any, timings: Any, workload: str, name: str, cores: int | None) -> None:
    benchmark.group = workload
    with fresh_process(cores) as run:
        steps = benchmark.extra_info["steps"] = run(_prepare, workload, name)
        benchmark.pedantic(run, (_call,), rounds=5, warmup_rounds=1)
    if benchmark.stats:
        timing = Timing(tuple(seconds / steps for seconds in benchmark.stats.stats.data))
        timings.setdefault(workload, {}).setdefault(name, []).append(timing)
