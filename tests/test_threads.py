"""Threads, forks, signals and leaks."""

import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastmlp import MLP
from fastmlp.base.machine import usable_cores
from fastmlp.base.system import C_LIBRARY
from fastmlp.engines import native_engine, team

from .helpers import (
    START_METHODS,
    assert_same_bits,
    blobs,
    forced_split,
    needs_linux,
    python_command,
    run_python,
)

X, Y = blobs(2048, 200)
PRELUDE = """
        import os, signal, sys, threading, time
        import numpy as np
        from tests.test_threads import X, Y, threaded
        backend = sys.argv[1]
"""


def threaded(backend, **options):
    return MLP("200-300-3", backend=backend, threads=2, **options)


@pytest.mark.parametrize("method", START_METHODS)
def test_children_train_after_the_parent_has(native, method):
    code = """
        import copy, multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        net = threaded(backend)
        net.fit(X, Y, 1)
        with ProcessPoolExecutor(2, multiprocessing.get_context(sys.argv[2])) as pool:
            results = [pool.submit(type(net).fit, net, X, Y, 2) for _ in range(2)]
            print([each.result() for each in results] == [net.fit(X, Y, 2)] * 2)
    """
    assert run_python(PRELUDE + code, native, method, timeout=120).strip() == "True"


@pytest.mark.parametrize("split", [(2, 1), (1, 2), (2, 2, 48), (1, 3, 48)], ids=str)
@pytest.mark.parametrize("help_", ["no team", "no helpers"])
def test_one_thread_running_all_parts_gives_the_teams_bits(native, monkeypatch, split, help_):
    def trained():
        net = threaded(native, dropout=0.1)
        return net, net.fit(X, Y, 2, 120).loss, net.input_gradient(X, Y).tolist()

    with forced_split(*split):
        helped, *expected = trained()
        if help_ == "no team":
            monkeypatch.setattr(native_engine, "free_team", lambda backend, size: 0)
        else:
            monkeypatch.setattr(team, "_teams", {})
            monkeypatch.setattr(team, "_start_thread", lambda function, seat: -1)
        alone, *results = trained()
    assert results == expected
    assert_same_bits(alone, helped)


@needs_linux
def test_helpers_take_part_of_the_work(native):
    code = """
        net = threaded(backend)
        before = set(os.listdir("/proc/self/task"))
        net.fit(X, Y, 1)
        [helper] = set(os.listdir("/proc/self/task")) - before
        def cpu_ticks():
            return int(open(f"/proc/self/task/{helper}/stat").read().rpartition(")")[2].split()[11])
        while cpu_ticks() < 3:
            net.fit(X, Y, 20)
    """
    run_python(PRELUDE + code, native, timeout=120)


@needs_linux
@pytest.mark.skipif(usable_cores() < 2, reason="needs a second core")
def test_a_helper_leaves_its_leaders_core_and_keeps_its_affinity(native):
    """The scheduler might move it too, so the test listens in on the helper's own calls."""
    code = """
        import ctypes
        from fastmlp.base import system
        from fastmlp.engines import team
        net, allowed = threaded(backend), os.sched_getaffinity(0)
        net.fit(X, Y, 1)
        [[own_team]], asked = team._teams.values(), []
        crowded = min(allowed)

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p)
        def set_affinity(thread, size, mask):
            bits = int.from_bytes(ctypes.string_at(mask, size), "little")
            asked.append({core for core in range(8 * size) if bits >> core & 1})
            return 0

        current_core = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: crowded)
        give_way = ctypes.CFUNCTYPE(None)(lambda: time.sleep(0.001))
        own_team.set_affinity = system.address_of(set_affinity)
        own_team.current_core = system.address_of(current_core)
        own_team.give_way = system.address_of(give_way)
        while len(asked) < 2:
            net.fit(X, Y, 1)
        print(asked[:2] == [allowed - {crowded}, allowed], flush=True)
        os._exit(0)  # the helper may still call back
    """
    assert run_python(PRELUDE + code, native, timeout=120).strip() == "True"


def test_a_busy_machine_gives_the_same_bits(native):
    quiet, crowded = threaded(native), threaded(native)
    quiet.fit(X, Y, 20)
    spin = python_command("import time; end = time.time() + 60\nwhile time.time() < end: pass")
    load = [subprocess.Popen(spin) for _ in range(3)]
    try:
        crowded.fit(X, Y, 20)
    finally:
        for process in load:
            process.kill()
            process.wait()
    assert_same_bits(crowded, quiet)


def test_gevents_patches_do_no_harm(native):
    code = """
        import sys, gevent.monkey
        gevent.monkey.patch_all()
        import gevent, numpy as np, fastmlp
        net = fastmlp.MLP("200-300-3", backend=sys.argv[1], threads=2)
        X = np.ones((4096, 200))
        jobs = [gevent.spawn(net.fit, X, np.zeros(4096), 2), gevent.spawn(net.predict, X)]
        print([len(job.get()) for job in jobs])
    """
    assert run_python(code, native, timeout=120) == "[2, 4096]\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the modes' numbers are x86's")
@pytest.mark.parametrize("mode", [0x400, 0x800, 0xC00], ids=["down", "up", "toward zero"])
def test_kernels_ignore_the_callers_rounding_mode_and_keep_it(native, mode):
    nearest, other = threaded(native), threaded(native)
    nearest.fit(X, Y, 2)
    C_LIBRARY.fesetround(mode)
    try:
        other.fit(X, Y, 2)
        predicted = other.predict(X[:1])
        assert C_LIBRARY.fegetround() == mode
    finally:
        C_LIBRARY.fesetround(0)
    assert_same_bits(other, nearest)
    np.testing.assert_array_equal(predicted, nearest.predict(X[:1]))


def test_the_callers_float_mode_is_untouched(native):
    threaded(native).fit(X, Y, 1)
    with ThreadPoolExecutor(1) as pool:  # a new thread inherits the mode
        for halve in (
            lambda: np.float32(1e-38) / 2,
            lambda: pool.submit(np.divide, np.float32(1e-38), 2).result(),
        ):
            assert halve().view("u4") != 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is slow on subnormals")
def test_moments_of_dead_units_never_go_subnormal(native):
    net = MLP("2-2", backend=native)
    net.step([[1, 1]], [0])
    net.fit(np.zeros((3000, 2)), np.zeros(3000), 1, 1)
    moments = abs(net._learner.model.planes[1:])

    assert not ((moments > 0) & (moments < np.finfo("f4").tiny)).any()


def test_ctrl_c_stops_a_long_full_batch_step(native):
    """The step would take hours, so the generous time-out still tells."""
    code = """
        import fastmlp
        net = fastmlp.MLP("200-2000-2000-3", backend=backend)
        net.fit(X, Y, 1, 2048)
        before, rows = net.get_parameters(), 10**8
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            net.fit(np.broadcast_to(X[0], (rows, 200)), np.broadcast_to(Y[0], rows), 1, rows)
        except KeyboardInterrupt:
            assert (net.get_parameters() == before).all()
            print(np.isfinite(net.predict(X[:5])).all(), np.isfinite(net.step(X[:5], Y[:5])))
    """
    assert run_python(PRELUDE + code, native, timeout=120).split() == ["True", "True"]


@needs_linux
def test_idle_helpers_sleep_and_do_not_hold_up_the_exit(native):
    code = """
        net = threaded(backend)
        before = set(os.listdir("/proc/self/task"))
        net.fit(X, Y, 1)
        [helper] = set(os.listdir("/proc/self/task")) - before
        def state():
            status = open(f"/proc/self/task/{helper}/stat").read()
            return status.rpartition(")")[2].split()[0]
        time.sleep(0.5)  # the longest rest is shorter
        while state() != "S":
            time.sleep(0.01)
        print({state() for _ in range(100)})
        threading.Thread(target=threaded(backend).fit, args=(X, Y, 10**9), daemon=True).start()
        time.sleep(0.2)
    """
    assert run_python(PRELUDE + code, native, timeout=120).strip() == "{'S'}"


@needs_linux
def test_a_thousand_fits_leak_nothing(native):
    code = """
        import gc
        gc.disable()  # a model's memory must go with its last reference
        def usage(fits):
            for seed in range(fits):
                threaded(backend, seed=seed).fit(X[:400], Y[:400], 1, 100 + seed % 50, 0.1)
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/task"))
        (memory, threads), (later_memory, later_threads) = usage(100), usage(1000)
        print(later_memory - memory, later_threads - threads)
    """
    grown, more_threads = map(int, run_python(PRELUDE + code, native).split())
    assert grown < 8 * 2**20  # one model takes about 1 MiB
    assert more_threads == 0
