"""Report sections on start-up, large data and conduct under stress."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial

import numpy as np

from fastmlp.bench import calls
from fastmlp.bench.measure import fresh_process, time_in_turns
from fastmlp.bench.workload import Workload

from .contenders import race
from .effort import Effort
from .tables import table
from .workloads import STANDARD

FIRST_FIT = """
import fastmlp, numpy
X = numpy.random.default_rng(0).random((1000, 64))
fastmlp.MLP("64-100-10", backend="{}").fit(X, numpy.arange(1000) % 10, epochs=2)
"""


def _seconds(code: str, before: str = "", **environment: str) -> float:
    timed = (
        f"import time\n{before}\nt = time.perf_counter()\n{code}\nprint(time.perf_counter() - t)"
    )
    return float(
        subprocess.check_output([sys.executable, "-c", timed], env=os.environ | environment)
    )


def start_up(effort: Effort) -> str:
    samples = []
    for _ in range(effort.repeats):
        with tempfile.TemporaryDirectory() as cache:
            numba = [_seconds(FIRST_FIT.format("numba"), NUMBA_CACHE_DIR=cache) for _ in range(2)]
        samples.append(
            [
                *numba,
                _seconds(FIRST_FIT.format("c"), "import numpy"),
                _seconds("import sklearn.neural_network"),
            ]
        )
    names = (
        "numba, cold cache",
        "numba, warm cache",
        "c, beyond `import numpy`",
        "`import sklearn.neural_network`",
    )
    return table(
        names, [[f"{statistics.median(each):.2f} s" for each in zip(*samples, strict=True)]]
    )


def _sources(workload: Workload, rows: int, repeats: int) -> list[float]:
    X, y = workload.data(rows)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/X.npy", X)
        chunks = list(zip(np.array_split(X, 10), np.array_split(y, 10), strict=True))
        sources = (
            (X, y),
            (np.load(f"{folder}/X.npy", mmap_mode="r"), y),
            (chunks, None),
            (X[: rows // 10], y[: rows // 10]),
        )
        fits = [
            (partial(calls.network(workload).fit, *source, 3, workload.batch), 1)
            for source in sources
        ]
        return [timing.seconds for timing in time_in_turns(fits, repeats)]


def large_data(effort: Effort) -> str:
    rows = []
    for name, count in effort.some(
        [("tabular", 1_000_000), ("narrow", 2_000_000), ("image", 100_000)]
    ):
        with fresh_process() as run:
            memory, mapped, chunks, tenth = run(
                _sources, STANDARD[name], 2000 if effort.quick else count, effort.repeats
            )
        rows.append(
            (
                name,
                f"{count:,}",
                f"{memory / mapped:.0%}",
                f"{memory / chunks:.0%}",
                f"{memory / tenth:.1f}x",
            )
        )
    return table(
        ("workload", "rows", "warm memmap", "ten chunks", "time ÷ that for a tenth of the rows"),
        rows,
    )


def _last_over_first(epochs: int) -> float:
    """Half of the inputs fall silent after the start, so their moments decay toward zero."""
    workload, ends = STANDARD["tabular"], []
    net, (X, y) = calls.network(workload, threads=1), workload.data()
    net.fit(X, y, 1)
    X[:, ::2] = 0
    net.fit(X, y, epochs, callback=lambda history: ends.append(time.perf_counter()))
    lengths = np.diff(ends)
    return float(np.median(lengths[-4:]) / np.median(lengths[:4]))


def _interrupt_delay(backend: str) -> float:
    net, sent = calls.network(STANDARD["wide"], backend=backend), []
    X, y = np.broadcast_to(np.float32(1), (10**7, 1024)), np.broadcast_to(0, 10**7)
    net.fit(X[:40_000], y[:40_000], 1, 40_000)
    threading.Timer(
        1, lambda: (sent.append(time.perf_counter()), signal.raise_signal(signal.SIGINT))
    ).start()
    try:
        net.fit(X, y, 1, len(X))
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]
    raise AssertionError("the fit ended before it was interrupted")


def conduct(effort: Effort) -> str:
    workloads, rows = effort.some(list(STANDARD.values())), []
    for backend in effort.some(["numba", "c"]):
        crowded = race(
            {str(n): {"name": backend, "cores": 1, "threads": n} for n in (1, 4)},
            workloads,
            min(effort.repeats, 3),
        )
        worst = max(four.seconds / one.seconds for one, four in zip(*crowded.values(), strict=True))
        with fresh_process(FASTMLP_BACKEND=backend) as run:
            ageing = run(_last_over_first, 9 if effort.quick else 500)
            rows.append(
                (
                    backend,
                    f"{run(_interrupt_delay, backend):.2f} s",
                    f"{worst:.2f}x",
                    f"{ageing:.2f}x",
                )
            )
    header = (
        "Ctrl-C in a long full-batch step",
        "4 threads on 1 core ÷ 1 thread, worst workload",
        "epoch 500 ÷ epoch 1",
    )
    return table(("backend", *header), rows)
