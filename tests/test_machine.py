import sys
from types import SimpleNamespace

import pytest

from fastmlp.base import machine

GIB = 2**30
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Builds a machine with 16 cores and 64 GiB, from its cgroup files and the process's groups."""

    def build(files, groups=None, environment=None):
        files = {f"cgroup/{name}": text for name, text in files.items()}
        if groups is not None:
            files["proc/self/cgroup"] = groups
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "_CGROUP", tmp_path / "cgroup")
        monkeypatch.setattr(machine, "_PROC", tmp_path / "proc")
        monkeypatch.setattr(machine, "_quota_cores", machine._quota_cores.__wrapped__)
        monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16), raising=False)
        memory = SimpleNamespace(total=64 * GIB, available=40 * GIB)
        monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
        monkeypatch.setattr("os.environ", environment or {})

    return build


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("files", "groups", "expected"),
    [
        ({}, None, 16),
        ({"cpu.max": "max 100000"}, "0::/", 16),
        ({"cpu.max": "250000 100000"}, None, 3),
        ({"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, "0::/a/b", 2),
        ({"a/cpu.max": "800000 100000", "a/b:c/cpu.max": "50000 10000"}, "0::/a/b:c", 5),
        ({"a/cpu.max": "max 100000", "other/cpu.max": "100000 100000"}, "0::/a", 16),
        ({"cpu.max": "300000 100000"}, "0::/../outside", 3),
        (quota("cpu", -1), "1:cpu:/", 16),
        (quota("cpu/slurm", 400000) | quota("cpu/slurm/job", -1), "3:cpu,cpuacct:/slurm/job", 4),
        (quota("cpu/a", 100000), "4:cpuset:/a\n3:cpu:/\n0::/", 16),
        (quota("cpu", 600000), "3:cpu:/docker/1f", 6),
        (quota("cpu", 600000) | quota("cpu/inner", 200000), "3:cpu:/docker/1f/inner", 2),
    ],
)
def test_the_least_cpu_quota_above_the_process_holds(system, files, groups, expected):
    system(files, groups)
    assert machine.default_threads() == expected


@pytest.mark.parametrize(
    ("environment", "expected"),
    [({"OMP_NUM_THREADS": "5,2"}, 5), ({"OMP_NUM_THREADS": "", "NUMBA_NUM_THREADS": "2"}, 2)],
)
def test_the_environment_limits_threads(system, environment, expected):
    system({}, environment=environment)
    assert machine.default_threads() == expected


@pytest.mark.parametrize(
    ("files", "groups", "limit"),
    [
        ({}, None, 64),
        ({"a/memory.max": 2 * GIB, "a/b/memory.max": "max"}, "0::/a/b", 2),
        ({"a/memory.max": 8 * GIB, "a/b/memory.max": 3 * GIB}, "0::/a/b", 3),
        (
            {"memory/a/memory.limit_in_bytes": GIB, "memory/a/b/memory.limit_in_bytes": 2**63},
            "5:memory:/a/b\n0::/",
            1,
        ),
    ],
)
def test_the_least_memory_limit_above_the_process_holds(system, files, groups, limit):
    system(files, groups)
    machine.require_memory(limit * GIB, "this")
    with pytest.raises(MemoryError, match=f"there are {limit}.0"):
        machine.require_memory(limit * GIB + 1, "this")


@pytest.mark.parametrize(
    ("files", "room"),
    [
        ({}, 20),
        (
            {
                "a/memory.max": 10 * GIB,
                "a/memory.current": 9 * GIB,
                "a/memory.stat": f"anon 5\ninactive_file {3 * GIB}",
            },
            2,
        ),
    ],
)
def test_a_copy_may_take_half_of_the_free_memory(system, files, room):
    system(files, "0::/a")
    assert machine.has_room(room * GIB)
    assert not machine.has_room(room * GIB + 1)
