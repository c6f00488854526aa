"""Report sections on speed where users run: busy machines, changing sizes and wide frames."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastmlp.bench import calls
from fastmlp.bench.measure import fresh_process, time_in_turns
from fastmlp.bench.workload import Workload

from .effort import Effort
from .tables import table
from .workloads import STANDARD

SPIN = "print(flush=True)\nwhile True: pass"
TRAIN = """
import fastmlp, numpy
net, X, y = fastmlp.MLP("54-128-128-7"), numpy.ones((20_000, 54), "f4"), numpy.arange(20_000) % 7
net.fit(X, y, 1)
print(flush=True)
net.fit(X, y, 10**9, progress=False)
"""
NEIGHBOURS = {
    "nothing": [],
    **{f"{count} busy": [SPIN] * count for count in (1, 2, 4, 8)},
    **{f"{count} fastmlp": [TRAIN] * count for count in (1, 3)},
}
BUSY_WORKLOADS = "default", "tabular", "image", "small-batch", "full-batch"


@contextlib.contextmanager
def _beside(programs: list[str]) -> Iterator[None]:
    """Each program prints a line once it is at work."""
    with contextlib.ExitStack() as stack:
        for code in programs:
            command = [sys.executable, "-c", code]
            process: Any = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def _default_over_one(workload: Workload, repeats: int, before_each: str = "") -> float:
    """Total times, since a median would hide rare long stalls."""
    fits = [calls.fit(workload, threads=threads) for threads in (None, 1)]
    if before_each:
        fits = [_after_other_threads(workload, before_each, threads) for threads in (None, 1)]
    default, one = (sum(timing.samples) for timing in time_in_turns(fits, repeats))
    return default / one


def _after_other_threads(workload: Workload, library: str, threads: int | None) -> calls.Call:
    """Short fits, each right after a product that leaves the library's threads spinning."""
    matrix: Any = np.ones((256, 256), "f4")
    if library == "PyTorch":
        import torch

        matrix = torch.from_numpy(matrix)
    net, (X, y) = calls.network(workload, threads=threads), workload.data()
    rows = max(workload.batch, len(y) // 4)

    def call() -> None:
        for _ in range(4 * workload.epochs):
            matrix @ matrix
            net.fit(X[:rows], y[:rows], 1, workload.batch)

    return call, 1


def busy_machine(effort: Effort) -> str:
    names, rows = effort.some(list(BUSY_WORKLOADS)), []

    def measure(label: str, run: Callable[..., float], **options: str) -> None:
        # Beside two busy processes a fit gets half a core or a whole one, by luck that lasts long.
        repeats = effort.repeats * (6 if label == "2 busy" else 1)
        ratios = [run(_default_over_one, STANDARD[name], repeats, **options) for name in names]
        rows.append((label, *(f"{ratio:.2f}" for ratio in ratios)))

    with fresh_process() as run:
        for label, programs in effort.some(list(NEIGHBOURS.items())[::-1]):
            with _beside(programs):
                measure(label, run)
        rows.reverse()
        if not effort.quick:
            with _beside(NEIGHBOURS["8 busy"]):
                run(_default_over_one, STANDARD["default"], 1)
            measure("nothing, right after 8 busy", run)
    for library in effort.some(["BLAS", "PyTorch"]):
        with fresh_process() as run:
            measure(f"{library}'s spinning threads", run, before_each=library)
    return table(("beside", *names), rows)


METHODS: dict[str, Callable[..., Any]] = {
    "predict": lambda net, X, y: net.predict(X),
    "step": lambda net, X, y: net.step(X, y),
    "evaluate": lambda net, X, y: net.evaluate(X, y),
    "loss_and_gradient": lambda net, X, y: net.loss_and_gradient(X, y),
    "input_gradient": lambda net, X, y: net.input_gradient(X, y),
    "hidden": lambda net, X, y: net.hidden(X),
    "fit": lambda net, X, y: net.fit(X, y, 1),
}


def _changing_over_fixed(workload: Workload, method: str, most: int, repeats: int) -> float:
    X, y = workload.data(most)
    count = max(20, min(400, int(2e9 / workload._replace(batch=most).flops)))
    # Evenly spread sizes in a random order, so that their mean is the fixed size.
    changing = np.random.default_rng(0).permutation(np.linspace(1, most, count).round().astype(int))

    def loop(sizes: Any) -> calls.Call:
        call = partial(METHODS[method], calls.network(workload))
        batches = [(X[:rows], y[:rows]) for rows in sizes]
        return lambda: [call(*batch) for batch in batches], count

    timings = time_in_turns([loop(changing), loop([round(changing.mean())] * count)], repeats)
    return timings[0].seconds / timings[1].seconds


def changing_sizes(effort: Effort) -> str:
    workloads = effort.some([STANDARD[name] for name in ("tiny", "tabular", "image")])
    methods, rows = effort.some(list(METHODS)), []
    repeats = 5 * effort.repeats  # some last only milliseconds, so one hiccup covers several
    with fresh_process() as run:
        for workload in workloads:
            for most in (40, 3000):
                ratios = [
                    run(_changing_over_fixed, workload, method, most, repeats) for method in methods
                ]
                rows.append((workload.layers, f"1 to {most:,}", *(f"{r:.2f}" for r in ratios)))
    return table(("layers", "rows", *(f"`{method}`" for method in methods)), rows)


def _frame_over_array(workload: Workload, rows: int, repeats: int) -> float:
    import pandas as pd

    X, y = workload.data(rows)
    frame = pd.DataFrame(np.asfortranarray(X))
    fits = [(partial(calls.network(workload).fit, each, y), 1) for each in (frame, X)]
    timings = time_in_turns(fits, repeats)
    return timings[0].seconds / timings[1].seconds


def wide_frames(effort: Effort) -> str:
    cases = effort.some([("200-64-2", 20_000), ("784-100-10", 20_000), ("3000-32-2", 3000)])
    with fresh_process() as run:
        ratios = [
            run(
                _frame_over_array,
                Workload(layers, 128),
                500 if effort.quick else rows,
                effort.repeats,
            )
            for layers, rows in cases
        ]
    listed = ", ".join(
        f"{ratio:.2f} for {layers} on {rows:,} rows"
        for ratio, (layers, rows) in zip(ratios, cases, strict=True)
    )
    return f"A default `fit` on a DataFrame ÷ one on a row-major array: {listed}."
