"""Report sections on `TabularClassifier` and `TabularRegressor`, against boosting and RealMLP."""

import time
import warnings
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error

import fastmlp
from fastmlp.bench.measure import added_memory, fresh_process, time_in_turns

from .effort import Effort
from .peer_boosting import CatBoost, lightgbm
from .real_tables import TABLES, RealTable
from .tables import table

EFFORTS = "fast", "default", "best"
QUICK_ROWS = 60


class Result(NamedTuple):
    error: float
    seconds: float


def _model(name: str, classifies: bool, threads: int = 1) -> Any:
    if name in EFFORTS:
        kind = fastmlp.TabularClassifier if classifies else fastmlp.TabularRegressor
        return kind(name, random_state=0, threads=threads, progress=False)
    if name == "RealMLP":
        from .peer_realmlp import RealMLP

        return RealMLP(classifies)
    return CatBoost(classifies, threads) if name == "CatBoost" else lightgbm(classifies)


def _result(name: str, real: RealTable, rows: int | None = None, threads: int = 1) -> Result:
    """The time is that of `fit`, from the raw frame on."""
    warnings.simplefilter("ignore")
    X, X_test, y, y_test = real.split()
    model, started = _model(name, real.classifies, threads), time.perf_counter()
    model.fit(X[:rows], y[:rows])
    seconds = time.perf_counter() - started
    return Result(real.error(model, X_test, y_test), seconds)


def _compile() -> None:
    """All kernels that the tables need, so that no time includes Numba's."""
    for real in TABLES:
        _result("default", real, 1000)


def _race(names: tuple[str, ...], effort: Effort) -> dict[str, list[Result]]:
    """On one core. The contenders take turns on each table."""
    results: dict[str, list[Result]] = {name: [] for name in names}
    with fresh_process(1) as run:
        if not effort.quick:
            run(_compile)
        for real in effort.some(TABLES):
            for name in names:
                results[name].append(run(_result, name, real, QUICK_ROWS if effort.quick else None))
    return results


def _ratios(own: list[Result], others: list[Result]) -> tuple[list[float], list[float]]:
    """Of the errors, and of the times."""
    return (np.array(own) / np.array(others)).T.tolist()


def _plot(ratios: dict[str, tuple[list[float], list[float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, (errors, times) in ratios.items():
        dots = axes.scatter(times, errors, s=10, alpha=0.35)
        mean = geometric_mean(times), geometric_mean(errors)
        axes.scatter(*mean, s=90, color=dots.get_facecolor(), alpha=1, edgecolor="k", label=name)
    axes.axhline(1, color="gray", linewidth=0.5)
    axes.set(xscale="log", xlabel="time ÷ CatBoost's", ylabel="error ÷ CatBoost's")
    axes.legend(title="geometric mean")
    figure.savefig(path, dpi=100)


def real_tables(effort: Effort, folder: Path) -> str:
    results = _race(("CatBoost", "LightGBM", *EFFORTS), effort)
    catboost = results["CatBoost"]
    ratios = {name: _ratios(own, catboost) for name, own in results.items()}
    _plot(ratios, folder / "tables.png")
    del ratios["CatBoost"]
    summary = [
        (
            name,
            *(f"{figure(errors):.3f}" for figure in (geometric_mean, median, max)),
            sum(error > 1 for error in errors),
            f"{geometric_mean(times):.3f}",
        )
        for name, (errors, times) in ratios.items()
    ]
    rows = [
        (
            real.name,
            f"{'log-loss' if real.classifies else 'RMSE'} {result.error:.5g}",
            f"{result.seconds:.1f}",
            *(f"{errors[index]:.3f} in {times[index]:.2f}" for errors, times in ratios.values()),
        )
        for index, (real, result) in enumerate(zip(TABLES, catboost, strict=False))
    ]
    parts = [
        table(("÷ CatBoost", "error", "median", "worst", "tables lost", "time"), summary),
        "![Error against time, for each table and in geometric mean](tables.png)",
        table(("table", "CatBoost", "seconds", *ratios), rows),
    ]
    return "\n\n".join(parts)


def realmlp(effort: Effort) -> str:
    results = _race(("default", "RealMLP"), effort)
    errors, times = _ratios(results["default"], results["RealMLP"])
    return (
        f"The default has {geometric_mean(errors):.3f} of RealMLP's error "
        f"({max(errors):.3f} on its worst table), in {geometric_mean(times):.3f} of its time."
    )


def _synthetic(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """50 float64 columns, of which 12 count. The noise's RMSE is 0.5."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((50, rows))
    y = np.sin(2 * x[0]) + x[1] * x[2] + (x[3] > 0.5) * x[4] + abs(x[5]) + x[6:12].sum(axis=0) / 3
    return pd.DataFrame(x.T, copy=False).add_prefix("x"), y + random.normal(0, 0.5, rows)


def _large(name: str, rows: int) -> tuple[float, float, float]:
    """Seconds, the peak memory that the fit adds over the table's own, and the test error."""
    if name in EFFORTS:
        _model(name, False).fit(*_synthetic(300, 0))  # loads the kernels
    (X, y), model = _synthetic(rows, 0), _model(name, False, threads=2)
    started = time.perf_counter()
    memory = added_memory(lambda: model.fit(X, y))
    seconds = time.perf_counter() - started
    X_test, y_test = _synthetic(50_000, 1)
    error = root_mean_squared_error(y_test, model.predict(X_test))
    return seconds, memory / X.memory_usage().sum(), error


def _one_over_two_threads(real: RealTable, rows: int | None) -> float:
    _result("default", real, 1000)
    one, two = (_result("default", real, rows, threads).seconds for threads in (1, 2))
    return one / two


def _one_row(real: RealTable, rows: int, repeats: int) -> float:
    """Our time over CatBoost's, each from a one-row frame in the form that it takes."""
    X, X_test, y, _ = real.split()
    ours, peer = (
        _model(n, real.classifies).fit(X[:rows], y[:rows]) for n in ("default", "CatBoost")
    )
    row, prepared = X_test[:1], peer.prepared(X_test[:1])
    calls = [
        (lambda: [ours.predict(row) for _ in range(50)], 50),
        (lambda: [peer.model.predict(prepared) for _ in range(50)], 50),
    ]
    own, theirs = time_in_turns(calls, repeats)
    return own.seconds / theirs.seconds


def _spread(ratios: list[float]) -> str:
    return f"{geometric_mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def table_scaling(effort: Effort) -> str:
    some, few = effort.some(TABLES[::3]), QUICK_ROWS if effort.quick else None
    with fresh_process() as run:
        gains = [run(_one_over_two_threads, real, few) for real in some]
        latencies = [run(_one_row, real, few or 1000, effort.repeats) for real in some]
    rows = []
    for name, count in effort.some([("default", 10**5), ("default", 10**6), ("CatBoost", 10**6)]):
        with fresh_process() as run:
            seconds, memory, error = run(_large, name, few or count)
        rows.append((name, f"{count:,}", f"{seconds:.1f}", f"{memory:.2f}", f"{error:.4f}"))
    return (
        f"Over every third table, one thread takes {_spread(gains)} times as long as two. "
        f"Predicting one row takes {_spread(latencies)} of CatBoost's time.\n\n"
        + table(
            ("50 columns, 2 threads", "rows", "seconds", "memory added ÷ table's", "RMSE"), rows
        )
    )
