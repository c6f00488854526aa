"""Report sections on real data, read from installed packages."""

import time
import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from plotnine.data import diamonds
from sklearn import datasets, neural_network
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale
from statsmodels import datasets as surveys

import fastmlp
from examples import fashion_mnist
from fastmlp.bench.measure import fresh_process, time_in_turns
from fastmlp.engines import backends

from .contenders import core_counts
from .effort import Effort
from .tables import table


def _table(name: str) -> tuple[Any, Any, str]:
    """Scaled float64 inputs, targets, and the estimator for them."""
    if name in ("iris", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    elif name == "fair":
        survey = surveys.fair.load_pandas()
        X, y = survey.exog, survey.endog.to_numpy() > 0
    elif name == "randhie":
        survey = surveys.randhie.load_pandas()
        X, y = survey.exog, np.log1p(survey.endog.to_numpy())
    elif name == "diamonds":
        X, y = (
            pd.get_dummies(diamonds[:50_000].drop(columns="cut")),
            diamonds.cut.cat.codes.to_numpy()[:50_000],
        )
    elif name.startswith("wide"):  # synthetic, with as many columns as the name says
        X, y = datasets.make_classification(
            3000, int(name.split()[1]), n_informative=30, n_classes=3, random_state=0
        )
    else:  # synthetic documents of 100 words, with Zipf's frequencies
        words = np.random.default_rng(0).zipf(1.2, (2000, 100)) % 100_000
        counts = scipy.sparse.coo_array(
            (np.ones(words.size), (np.arange(words.size) // 100, words.ravel())), (2000, 100_000)
        )
        return (
            TfidfTransformer().fit_transform(counts.tocsr()),
            (words == 7).any(axis=1),
            "MLPClassifier",
        )
    return (
        np.ascontiguousarray(scale(np.asarray(X, float))),
        y,
        "MLPRegressor" if name == "randhie" else "MLPClassifier",
    )


def _time_estimator(
    ours: bool, name: str, method: str, rows: int | None, options: Any, repeats: int
) -> tuple[float, float, int]:
    """Seconds, the score on the rows trained on, and the number of rows."""
    warnings.simplefilter("ignore")
    X, y, kind = _table(name)
    model = getattr(fastmlp if ours else neural_network, kind)(random_state=0, **options)
    if method == "fit":
        call, count = partial(model.fit, X, y), 1
    else:
        bound = getattr(model.fit(X, y), method)
        arguments = (X[:rows], y[:rows]) if method == "partial_fit" else (X[:rows],)
        call, count = lambda: [bound(*arguments) for _ in range(100)], 100
    return time_in_turns([(call, count)], repeats)[0].seconds, model.score(X, y), rows or len(y)


def estimators(effort: Effort) -> str:
    cases: list[tuple[str, str, int | None, Any]] = [
        (name, "fit", None, {}) for name in ("iris", "digits", "fair", "randhie", "diamonds")
    ]
    cases += [(f"wide, {count} columns", "fit", None, {}) for count in (180, 400)]
    cases += [
        ("digits", "fit", None, {"solver": "lbfgs"}),
        ("TF-IDF, 100,000 columns", "fit", None, {"max_iter": 2}),
    ]
    cases += [
        ("digits", method, rows, {"max_iter": 5})
        for method in ("partial_fit", "predict")
        for rows in (1, 1000)
    ]
    rows = []
    for case in effort.some(cases):
        results = []
        for ours, cores in [(True, None), *((False, cores) for cores in core_counts("sklearn"))]:
            with fresh_process(cores) as run:
                results.append(run(_time_estimator, ours, *case, min(effort.repeats, 3)))
        (seconds, score, count), (their_seconds, their_score, _) = results[0], min(results[1:])
        call = " ".join(
            [f"`{case[1]}`", *(f"{k}={v}" for k, v in case[3].items() if case[1] == "fit")]
        )
        times = (
            f"{seconds * 1e3:,.3f}",
            f"{their_seconds * 1e3:,.3f}",
            f"**{their_seconds / seconds:.1f}x**",
        )
        rows.append((case[0], call, f"{count:,}", *times, f"{score:.3f}, {their_score:.3f}"))
    return table(
        ("data", "call", "rows", "ours (ms)", "scikit-learn (ms)", "ratio", "scores"), rows
    )


def fashion(quick: bool) -> Any:
    """In quick mode, random pixels of the same shape, so that no data set is needed."""
    if quick:
        return [(np.random.default_rng(0).random((300, 784), "f4"), np.arange(300) % 10)] * 2
    return fashion_mnist.load()


def accuracy(effort: Effort) -> str:
    (train, test), rows = fashion(effort.quick), []
    for precision in ("full", "bf16") if backends.native("numba").target.bf16 else ("full",):
        scores = []
        for seed in range(effort.rounds):
            net, started = (
                fastmlp.MLP("784-256-128-100-10", precision=precision, seed=seed),
                time.perf_counter(),
            )
            net.fit(*train, epochs=20, batch_size=128)
            seconds = time.perf_counter() - started
            scores.append(net.evaluate(*test)["accuracy"])
        rows.append(
            (
                f'`precision="{precision}"`',
                ", ".join(f"{s:.2%}" for s in scores),
                f"{np.mean(scores):.2%}",
                f"{seconds:.1f}",
            )
        )
    return table(("Fashion-MNIST", "test accuracy by seed", "mean", "seconds"), rows)
