"""What each rank of test_distributed.py runs."""

import sys

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI

from fastmlp import MLP, SGD, DivergenceError

from .helpers import assert_close, assert_same_bits, blobs

comm, backend, folder = MPI.COMM_WORLD, sys.argv[1], sys.argv[2]
rank, last = comm.rank, comm.rank == comm.size - 1
X, Y = blobs(301)
WEIGHTS = np.random.default_rng(0).random(301)


def make(seed=0, loss="cross_entropy", **options):
    return MLP(
        "6-20-3", loss=loss, dtype="float64", backend=backend, threads=1, seed=seed, **options
    )


def assert_identical(net):
    assert all(
        np.array_equal(other, net.get_parameters())
        for other in comm.allgather(net.get_parameters())
    )


for edges in ([40, 290], [0, 120]):
    own = np.split(np.arange(301), edges[: comm.size - 1])[rank]
    options = {"standardize": True, "dropout": 0.2, "l2": 0.01, "clip_norm": 0.5}
    for loss, y, extra in (
        ("cross_entropy", Y, {"class_weight": "balanced"}),
        ("mse", 9 + X[:, :3], {}),
    ):
        together, alone = make(rank, loss, **options), make(0, loss, **options)
        shared = together.fit(
            X[own], y[own], 8, 301, (X[own], y[own]), sample_weight=WEIGHTS[own], comm=comm, **extra
        )
        expected = alone.fit(X, y, 8, 301, (X, y), sample_weight=WEIGHTS, **extra)
        assert_close(shared.loss + shared.val_loss, expected.loss + expected.val_loss, 1e-9)
        assert_close(together.get_parameters(), alone.get_parameters(), 1e-9)

    for batch_size in (1, 2, 50):
        net = make(rank)
        history = net.fit(
            X[own],
            Y[own],
            9,
            batch_size,
            0.2,
            patience=3,
            comm=comm,
            callback=lambda h: last and len(h) == 4,
        )
        assert len(history) == 4
        assert net._learner.model.settings.steps == 4 * -(
            -comm.allreduce(len(own) - round(0.2 * len(own))) // batch_size
        )
        assert_identical(net)

X, Y = X[rank :: comm.size], Y[rank :: comm.size]
broken = X.copy()
broken[-1, 2] = np.nan if last else 0


def fail_late(history):
    if last and len(history) == 2:
        raise KeyError("from the callback")


for arguments, options, kind, message in [
    ((broken, Y), {}, ValueError, r"X\[\d+, 2\] is NaN"),
    ((X[:, : 6 - last], Y), {}, ValueError, "X has 5 columns"),
    ((X, Y), {"batch_size": 8 + rank}, ValueError, "differ in batch_size"),
    ((X, Y), {"epochs": 3 - 3 * last}, ValueError, "epochs must be"),
    ((X, Y), {"callback": fail_late}, Exception, "from the callback"),
]:
    net = make()
    with pytest.raises(kind, match=message):
        net.fit(*arguments, comm=comm, **{"batch_size": 8} | options)
    assert_identical(net)
    assert net.epochs == 2 * ("callback" in options)

with pytest.raises(DivergenceError):
    make(loss="mse", optimizer=SGD(50.0)).fit(X, X[:, :3], 50, 8, comm=comm)

straight, resumed = make(), make()
straight.fit(X, Y, 5, 16, comm=comm)
with pytest.raises(Exception, match="from the callback"):
    make().fit(X, Y, 5, 16, comm=comm, checkpoint=f"{folder}/run", callback=fail_late)
seen = []
resumed.fit(
    X, Y, 5, 16, comm=comm, checkpoint=f"{folder}/run", callback=lambda h: seen.append(len(h))
)
assert seen == [2, 3, 4, 5]
assert_same_bits(resumed, straight)
with pytest.raises(ValueError, match="different data"):
    make().fit(X + 1 if last else X, Y, 5, 16, comm=comm, checkpoint=f"{folder}/run")

first, again = make(None), make(None)
for net in (first, again):
    net.fit(X, Y, 2, 16, 0.2, patience=3, comm=comm, checkpoint=f"{folder}/drawn")
assert_same_bits(first, again)
assert_identical(again)

table, targets = pd.DataFrame(X, columns=list("abcdef")), pd.DataFrame(X[:, :3], columns=[*"uvw"])
for name, swapped in [("X", (table.iloc[:, ::-1], targets)), ("y", (table, targets.iloc[:, ::-1]))]:
    with pytest.raises(ValueError, match=f"{name}'s columns differ"):
        make(loss="mse").fit(*swapped if last else (table, targets), 1, comm=comm)
net = make(loss="mse")
net.fit(*(table, targets) if last else (X, X[:, :3]), 1, comm=comm)
with pytest.raises(ValueError, match="y's columns differ"):  # on every rank
    net.evaluate(table, targets.iloc[:, ::-1])
print("finished")
