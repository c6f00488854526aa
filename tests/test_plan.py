"""What the planner decides, checked without timing anything."""

import ctypes
import platform
import sys
import tracemalloc

import numpy as np
import pytest

from benchmarks.workloads import STANDARD
from fastmlp import MLP
from fastmlp.bench.calls import network
from fastmlp.bench.measure import fit_memory, fresh_process
from fastmlp.bench.workload import Workload
from fastmlp.engines import native_engine
from fastmlp.engines.kernels.records import BARRIER, COLUMNS, Product, Update
from fastmlp.engines.plan import shelves
from fastmlp.engines.plan.task import Task

from .helpers import blobs, run, run_python

UPDATE_WORK = 24  # multiply-adds that take as long as one parameter's update


def training_plan(workload, threads):
    net = network(workload, threads=threads)
    task = Task(
        "train", workload.batch, net.dtype, targets=net.dtype, dropout=True, many_steps=True
    )
    return net._learner.engine.dry_plan(task)


def work(op, rows):
    """In multiply-adds, for a block of this many rows."""
    live = max(0, min(op.rows, rows - op.first_row)) if op.batched else op.rows
    if isinstance(op, Product) and op.batch_is == COLUMNS:
        return op.height * live * op.depth
    if isinstance(op, Product):
        updated = op.transient * max(op.height, 1) * UPDATE_WORK
        return op.columns * (live * max(op.height or op.depth, 1) + updated)
    return (
        live * op.columns * (op.parts + UPDATE_WORK * bool(op.moments))
        if isinstance(op, Update)
        else 0
    )


def stages(plan, rows):
    """Work as (stage, thread), where barriers end the stages."""
    split, table = plan.split, []
    share = -(-rows // split.groups)
    for index, program in enumerate(plan.programs):
        own, sums = min(share, rows - index // split.members * share), [0]
        blocks = [(program.block_ops, own - start) for start in range(0, share, split.block)]
        for ops, left in [*blocks, (program.closing_ops, 0)]:
            for op in ops:
                sums += [0] * (op.kind == BARRIER)
                sums[-1] += work(op, left)
        table.append(sums)
    return np.array(table).T  # fails unless all threads meet equally often


@pytest.mark.parametrize("threads", [8, 64])
@pytest.mark.parametrize("name", STANDARD)
def test_plans_for_many_threads_are_balanced(name, threads):
    workload = STANDARD[name]
    plan = training_plan(workload, threads)
    table = stages(plan, workload.batch)
    assert table.sum() >= workload.flops / 2
    assert table.sum() / plan.threads / table.max(axis=1).sum() > 0.75
    assert plan.threads == threads or name not in ("wide", "narrow")
    assert plan.threads == 1 or name != "tiny"


def test_the_workspace_does_not_grow_with_the_batch(native):
    net = MLP("200-512-512-10", backend=native, threads=2)
    assert net.memory(2**24) <= 1.05 * net.memory(65_536) < 32 * 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="resets the peak through /proc")
@pytest.mark.parametrize(
    "workload", [Workload("200-512-512-10", 65_536), Workload("1500-1500-10", 32)], ids=str
)
def test_memory_predicts_the_measured_peak(backend, workload):
    with fresh_process() as in_process:
        measured = in_process(fit_memory, workload, backend=backend, threads=2)
    assert network(workload, backend=backend, threads=2).memory(workload.batch) == pytest.approx(
        measured, rel=0.2
    )
    assert backend == "numpy" or workload.batch < 65_536 or measured <= 32 * 2**20


def test_the_array_record_matches_numpy():
    from fastmlp.engines.kernels.records import Array

    array = np.zeros((5, 7))[::-1, ::2]
    record = Array.from_address(id(array))
    assert (record.data, record.dimensions) == (array.ctypes.data, 2)
    assert tuple((ctypes.c_ssize_t * 2).from_address(record.strides)) == array.strides


def test_fit_does_not_copy_x(native):
    X, y = np.zeros((20_000, 400), "u1"), np.zeros(20_000, int)
    net = MLP("400-8-2", backend=native)
    net.fit(X, y, 1, 4)
    tracemalloc.start()
    net.fit(X, y, 1, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) + 2 * net._learner.model.planes.nbytes  # the order, and a snapshot


COUNTING_MALLOC = """
#include <stddef.h>
long allocations;
#define COUNTED(name, parameters, arguments) \\
    void *__libc_##name parameters; \\
    void *name parameters { allocations++; return __libc_##name arguments; }
COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *old, size_t size), (old, size))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="preloads a library over glibc")
def test_a_step_allocates_nothing(native, tmp_path):
    """It counts calls, since a peak misses memory that each step frees again."""
    (tmp_path / "count.c").write_text(COUNTING_MALLOC)
    run(["gcc", "-shared", "-fPIC", "count.c", "-o", "count.so"], cwd=tmp_path)
    code = """
        import ctypes, sys, numpy as np, fastmlp
        counter = ctypes.c_long.in_dll(ctypes.CDLL(sys.argv[2]), "allocations")
        net = fastmlp.MLP("20-16-2", dropout=0.1, backend=sys.argv[1])
        def allocations(steps):
            X, y, before = np.ones((4 * steps, 20)), np.zeros(4 * steps, int), counter.value
            net.fit(X, y, 1, 4)
            return counter.value - before
        allocations(100)
        print(allocations(100), allocations(5100))
    """
    library = tmp_path / "count.so"
    output = run_python(code, native, library, LD_PRELOAD=library, PYTHONMALLOC="malloc")
    few, many = map(int, output.split())
    assert few > 0  # the counter works
    assert many - few < 500  # for 5,000 more steps


@pytest.mark.parametrize("most", [40, 3000])
def test_changing_row_counts_build_no_more_plans(native, monkeypatch, most):
    net, (X, y) = MLP("6-40-3", backend=native), blobs(most)

    def call_with(sizes):
        for rows in sizes:
            net.predict(X[:rows])
            net.hidden(X[:rows])
            net.step(X[:rows], y[:rows])
            net.evaluate(X[:rows], y[:rows])
            net.loss_and_gradient(X[:rows], y[:rows])
            net.input_gradient(X[:rows], y[:rows])

    call_with(np.geomspace(1, most, 80).round().astype(int))
    monkeypatch.setattr(native_engine, "Plan", None)
    call_with(np.random.default_rng(0).integers(1, most, 100))


def test_idle_plans_keep_to_their_budget(native, monkeypatch):
    monkeypatch.setattr(shelves, "LEAST_BUDGET", 0)
    net, (X, _) = MLP("6-40-3", backend=native, threads=1), blobs(100)
    for dtype in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"):
        net.predict(abs(X).astype(dtype))
    assert sum(map(len, net._learner.engine._shelves.values())) == shelves.BUDGET_IN_LARGEST
