import contextlib
import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from fastmlp.base import buffers, system
from fastmlp.engines import native_engine as engine
from fastmlp.engines.kernels.target import Target
from fastmlp.engines.plan import cost

ROOT = Path(__file__).parents[1]
WINDOWS = sys.platform == "win32"
BACKENDS = os.environ.get("FASTMLP_TEST_BACKENDS", "numba,c,numpy").split(",")
if WINDOWS and "c" in BACKENDS:
    BACKENDS.remove("c")
NATIVE_BACKENDS = [name for name in BACKENDS if name != "numpy"]
needs_posix = pytest.mark.skipif(WINDOWS, reason="needs fork, signals, limits, links or file modes")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_mpi = pytest.mark.skipif(WINDOWS, reason="MPICH has no wheel for Windows")
START_METHODS = ["spawn"] if WINDOWS else ["fork", "spawn"]


def blobs(rows=200, inputs=6, classes=3, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows)
    centres = 2 * np.random.default_rng(99).standard_normal((classes, inputs))
    return centres[y] + random.standard_normal((rows, inputs)), y


def targets_for(loss, rows, outputs, random):
    if loss == "cross_entropy":
        return random.integers(outputs, size=rows)
    if loss in ("binary_cross_entropy", "rosenblatt"):
        return random.integers(2, size=(rows, outputs))
    if loss.startswith("poisson"):
        return random.poisson(2, (rows, outputs))
    return random.standard_normal((rows, outputs // 2 if loss == "gaussian_nll" else outputs))


def assert_same_bits(net, other):
    np.testing.assert_array_equal(net.get_parameters(), other.get_parameters())


def assert_close(actual, expected, tolerance):
    """Relative to the largest expected value."""
    scale = max(np.abs(expected).max(), 1e-3)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def python_command(code, *args):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]


def run(command, timeout=600, cwd=ROOT, **environment):
    """The output of a command that must succeed."""
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def run_python(code, *args, **options):
    return run(python_command(code, *args), **options)


@contextlib.contextmanager
def forced_split(groups, members, block=None):
    """The cost model would keep networks of test size on one thread and in one block."""

    def choose(architecture, target, task, threads):
        split = cost.estimate(architecture, target, task, min(groups, task.rows), members)
        return split._replace(block=min(block or split.block, split.block))

    with mock.patch.object(engine, "choose_split", choose):
        yield


def _forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access, old = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(old))
    else:
        assert system.C_LIBRARY.mprotect(*page, 0) == 0


def guarded_zeros(count, dtype, at_end=True):
    """An array that touches a page which may be neither read nor written."""
    size = count * np.dtype(dtype).itemsize
    inside = buffers.round_up(size, mmap.PAGESIZE)
    pages = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + inside):
        _forbid_page(pages.ctypes.data + offset)
    start = mmap.PAGESIZE + (inside - size if at_end else 0)
    return pages[start : start + size].view(dtype)


@contextlib.contextmanager
def guard_pages(at_end):
    def allocate(count, dtype):
        return guarded_zeros(count, dtype, at_end)

    with (
        mock.patch.object(buffers, "aligned_zeros", allocate),
        mock.patch.object(Target, "page_bytes", 0),
    ):
        yield
