"""What this process may use of the machine: cores and memory."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_CGROUP = Path("/sys/fs/cgroup")
_PROC = Path("/proc")
SMALL_BYTES = 1 << 24  # not worth asking the system about


def _read(file: Path) -> str:
    """Empty where the system has no such file, or hides it."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _numbers(*files: Path) -> list[int]:
    """A cgroup's "max" and -1 mean no limit, and are left out."""
    return [int(word) for file in files for word in _read(file).split() if word.isdecimal()]


def _field(file: Path, name: str) -> int | None:
    """From a file with a name and a number on each line."""
    for line in _read(file).splitlines():
        words = line.replace(":", " ").split()
        if words and words[0] == name:
            return int(words[1])
    return None


def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and of all above it. A limit in any of them holds."""
    folders = [_CGROUP, _CGROUP / controller]  # the roots in versions 2 and 1
    for line in _read(_PROC / "self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == "":
            folder = _CGROUP
        elif controller in controllers.split(","):
            folder = _CGROUP / controller
        else:
            continue
        # A container may see its own group as the root, while the path starts at the host's.
        names = path.strip("/").split("/")
        while names and (".." in names or not os.path.isdir(folder.joinpath(*names))):
            del names[0]
        folders += [folder.joinpath(*names[: depth + 1]) for depth in range(len(names))]
    return list(dict.fromkeys(folders))


@functools.cache
def _quota_cores() -> float:
    # joblib.cpu_count reads only the root's quota, and importing it takes longer than a small fit.
    cores = math.inf
    for group in _cgroups("cpu"):
        files = group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        match _numbers(*files):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def _allowed_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # it spares the import of psutil
        return len(os.sched_getaffinity(0))
    import psutil

    if hasattr(psutil.Process, "cpu_affinity"):  # macOS has none
        return len(psutil.Process().cpu_affinity())
    return os.cpu_count() or 1


def usable_cores() -> int:
    return int(min(_allowed_cores(), _quota_cores()))


def default_threads() -> int:
    """The usable cores, within the limits that joblib and batch systems put in the environment."""
    threads = usable_cores()
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        outermost = os.environ.get(name, "").split(",")[0]  # OpenMP takes one for each nesting
        if outermost.isdecimal() and int(outermost) > 0:
            threads = min(threads, int(outermost))
    return threads


@functools.lru_cache(maxsize=1)
def _thread_pools(modules: int) -> Any:
    """Looked for again when the number of modules changes, since SciPy brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def limit_blas(threads: int | None) -> contextlib.AbstractContextManager[Any]:
    if threads is None:
        return contextlib.nullcontext()
    return _thread_pools(len(sys.modules)).limit(limits=threads, user_api="blas")


class _Allowance(NamedTuple):
    """One bound on this process's memory, in bytes."""

    limit: int
    used: int


def _allowances() -> Iterator[_Allowance]:
    import psutil  # here, since small networks never ask

    memory = psutil.virtual_memory()
    yield _Allowance(memory.total, memory.total - memory.available)

    for group in _cgroups("memory"):
        for limit in _numbers(group / "memory.max", group / "memory.limit_in_bytes"):
            used = sum(_numbers(group / "memory.current", group / "memory.usage_in_bytes"))
            # That includes cached files, which the system drops when it needs the room.
            stat = group / "memory.stat"
            cached = _field(stat, "total_inactive_file") or _field(stat, "inactive_file") or 0
            yield _Allowance(limit, used - cached)

    if sys.platform == "linux":
        process = psutil.Process()
        held = process.memory_info()
        for kind, used in ((psutil.RLIMIT_DATA, held.data), (psutil.RLIMIT_AS, held.vms)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                yield _Allowance(limit, used)


def require_memory(size: int, what: str) -> None:
    """Refuse now what the system would grant on credit, and then kill the process for using."""
    if size < SMALL_BYTES:
        return
    limit = min(allowance.limit for allowance in _allowances())
    if size > limit:
        raise MemoryError(
            f"{what} needs {size / 2**30:,.1f} GiB, and there are {limit / 2**30:,.1f}"
        )


def has_room(size: int) -> bool:
    """For a copy that only saves time: whether it takes at most half of the memory that is free."""
    if size < SMALL_BYTES:
        return True
    return all(2 * size <= allowance.limit - allowance.used for allowance in _allowances())
