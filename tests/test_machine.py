import pytest

from fastmlp.base import machine


@pytest.mark.parametrize(
    ("files", "environment", "expected"),
    [
        ({"cpu.max": "max 100000"}, {}, 16),
        ({"cpu.max": "250000 100000"}, {}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 16),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, {}, 4),
        ({}, {"OMP_NUM_THREADS": "5,2"}, 5),
        ({}, {"OMP_NUM_THREADS": "", "NUMBA_NUM_THREADS": "2"}, 2),
    ],
)
def test_the_default_thread_count(tmp_path, monkeypatch, files, environment, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_quota_cores", machine._quota_cores.__wrapped__)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16), raising=False)
    monkeypatch.setattr("os.environ", environment)
    assert machine.default_threads() == expected
