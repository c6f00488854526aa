"""MPI and Dask, on loopback only."""

import itertools
import sys

import joblib
import pytest
from dask.distributed import Client
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV

from benchmarks.scaling import mpi_command
from fastmlp import MLPClassifier
from fastmlp.training.cluster import rows_before

from .helpers import blobs, needs_mpi, run


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_mpi(backend, ranks, tmp_path):
    output = run(
        [
            *mpi_command(ranks),
            sys.executable,
            "-m",
            "mpi4py",
            "-m",
            "tests.mpi_job",
            backend,
            tmp_path,
        ],
        400,
    )
    assert output.count("finished") == ranks


@pytest.mark.parametrize("counts", [[5, 0, 17], [1, 1, 1, 100], [0, 3]])
def test_each_position_of_an_epoch_takes_one_more_row(counts):
    table = [rows_before(position, counts) for position in range(sum(counts) + 1)]
    assert table[-1] == counts
    for before, after in itertools.pairwise(table):
        assert sorted(new - old for old, new in zip(before, after, strict=True)) == [0] * (
            len(counts) - 1
        ) + [1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_searches_and_ensembles_on_a_dask_cluster():
    X, y = blobs()
    model = MLPClassifier(8, max_iter=30, learning_rate_init=0.02, random_state=0, threads=1)
    search = GridSearchCV(model, {"alpha": [1e-4, 1.0]}, cv=2, scoring="neg_log_loss")
    local = search.fit(X, y).cv_results_["mean_test_score"].tolist()
    cluster = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        Client(n_workers=2, threads_per_worker=1, **cluster) as client,
        joblib.parallel_config("dask", n_jobs=-1),
    ):
        assert search.fit(X, y).cv_results_["mean_test_score"].tolist() == local
        assert BaggingClassifier(model, 4).fit(X, y).score(X, y) > 0.95
        assert any(client.run(lambda: "fastmlp.estimators" in sys.modules).values())
