"""Timing and peak memory, each in a fresh process."""

import contextlib
import multiprocessing
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from .. import __version__
from ..base.machine import default_threads
from .calls import Call, network
from .workload import Workload


class Timing(NamedTuple):
    """Seconds a step, one figure for each repeat."""

    samples: tuple[float, ...]

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        if len(self.samples) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / self.seconds


def time_in_turns(calls: Sequence[Call], repeats: int) -> list[Timing]:
    """The first round, which may compile, is left out."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats + 1):
        for (call, steps), own in zip(calls, samples, strict=True):
            started = time.perf_counter()
            call()
            own.append((time.perf_counter() - started) / steps)
    return [Timing(tuple(own[1:])) for own in samples]


def time_call(
    setup: Callable[..., Call | None], workload: Workload, repeats: int, **options: Any
) -> Timing | None:
    """None if this contender cannot run the workload."""
    prepared = setup(workload, **options)
    return time_in_turns([prepared], repeats)[0] if prepared else None


@contextlib.contextmanager
def fresh_process(cores: int | None = None, **environment: str) -> Iterator[Callable[..., Any]]:
    """Yields `run(function, *args)` for a new process, held to some cores from its start.

    macOS cannot hold a process to cores.
    """
    before = dict(os.environ)
    process = psutil.Process()
    allowed = process.cpu_affinity() if cores and hasattr(process, "cpu_affinity") else None
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they hold BLAS to an older kernel
        os.environ.pop(name, None)
    os.environ.update(environment)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            if allowed:
                process.cpu_affinity(allowed[:cores])
            pool.submit(int).result()  # the process starts here, and inherits both
        finally:
            os.environ.clear()
            os.environ.update(before)
            if allowed:
                process.cpu_affinity(allowed)
        yield lambda function, *args, **options: pool.submit(function, *args, **options).result()


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # getrusage would not forget earlier peaks
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def added_memory(call: Callable[[], Any]) -> int:
    """How far the call raises the process's peak resident bytes."""
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # forget earlier peaks
    before = _peak_bytes()
    call()
    return _peak_bytes() - before


def fit_memory(workload: Workload, **options: Any) -> int:
    """The peak bytes that making and fitting a network add, beside data and compiled code."""
    X, y = workload.data(2 * workload.batch)
    small = workload._replace(layers=f"4-{'-'.join(str(min(w, 200)) for w in workload.widths[1:])}")
    network(small, **options).fit(*small.data(400), 1, 200)  # loads the kernels
    return added_memory(lambda: network(workload, **options).fit(X, y, 1, workload.batch))


def describe_machine() -> dict[str, Any]:
    import numpy
    from threadpoolctl import threadpool_info

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = {
        name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)
    }
    family = f" (family {cpu['cpu family']}, model {cpu['model']})" if "cpu family" in cpu else ""
    blas = [
        f"{each['internal_api']} {each.get('architecture')}"
        for each in threadpool_info()
        if each["user_api"] == "blas"
    ]
    return {
        "cpu": cpu.get("model name", platform.machine()) + family,
        "threads": default_threads(),
        "blas": blas[0] if blas else "unknown",
        "python": platform.python_version(),
        "numpy": numpy.__version__,
        "fastmlp": __version__,
    }
