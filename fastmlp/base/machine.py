"""What this process may use of the machine: cores and memory."""

import contextlib
import functools
import math
import os
import resource
import sys
from pathlib import Path
from typing import Any

_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*names: str) -> list[int]:
    """The numbers in those of these cgroup files that exist. "max" and -1 mean no limit."""
    words = [
        w
        for name in names
        if (_CGROUP / name).exists()
        for w in (_CGROUP / name).read_text().split()
    ]
    return [int(word) for word in words if word.isdecimal()]


@functools.cache
def _quota_cores() -> float:
    # joblib.cpu_count reads this too, but importing joblib takes longer than a small fit.
    numbers = _cgroup_numbers("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return math.ceil(numbers[0] / numbers[1]) if len(numbers) == 2 else math.inf


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(allowed or 1, _quota_cores()))


def default_threads() -> int:
    """The usable cores, within the limits that joblib and batch systems put in the environment."""
    given = (
        os.environ.get(name, "").split(",")[0] for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
    )
    return min([usable_cores(), *(int(text) for text in given if text.isdecimal() and int(text))])


@functools.lru_cache(maxsize=1)
def _thread_pools(modules: int) -> Any:
    """Looked for again when the number of modules changes, since SciPy brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def limit_blas(threads: int | None) -> contextlib.AbstractContextManager[Any]:
    if threads is None:
        return contextlib.nullcontext()
    return _thread_pools(len(sys.modules)).limit(limits=threads, user_api="blas")


@functools.cache
def _machine_bytes() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_cgroup_numbers("memory.max", "memory/memory.limit_in_bytes")])


def require_memory(size: int, what: str) -> None:
    """Refuse now what the system would grant on credit, and then kill the process for using."""
    if size < 1 << 24:
        return
    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    limit = min([_machine_bytes(), *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
    if size > limit:
        raise MemoryError(
            f"{what} needs {size / 2**30:,.1f} GiB, and there are {limit / 2**30:,.1f}"
        )
