import numpy as np
import pytest

from benchmarks.scaling import mpi_command
from fastmlp import MLP, SGD
from fastmlp.data.dataset import Data
from fastmlp.training import feeds
from fastmlp.training.scoring import scores

from .helpers import (
    assert_close,
    assert_same_bits,
    blobs,
    forced_split,
    needs_mpi,
    python_command,
    run,
)


def test_sample_weights_count_as_repeats(backend):
    X, y = blobs(50)
    counts = np.arange(50) % 4
    weighted, repeated = (MLP("6-9-3", dtype="float64", backend=backend) for _ in range(2))
    losses = weighted.fit(X, y, 3, sample_weight=counts).loss
    assert_close(losses, repeated.fit(X.repeat(counts, 0), y.repeat(counts), 3).loss, 1e-12)


@pytest.mark.parametrize("split", [(1, 1), (2, 1), (1, 2)], ids=str)
def test_a_batch_that_weighs_nothing_is_skipped(backend, split):
    X, y = blobs(60)
    kept = np.arange(60) // 20 != 1
    with forced_split(*split):
        weighted, without = (MLP("6-40-3", backend=backend) for _ in range(2))
        losses = weighted.fit(X, y, 2, 20, sample_weight=kept, shuffle=False).loss
        assert losses == without.fit(X[kept], y[kept], 2, 20, shuffle=False).loss
    assert_same_bits(weighted, without)


def test_balanced_class_weights():
    X, y = blobs()
    balanced, by_hand = MLP("6-3"), MLP("6-3")
    balanced.fit(X, y, 2, class_weight="balanced")
    by_hand.fit(X, y, 2, sample_weight=(200 / (3 * np.bincount(y)))[y])
    assert_same_bits(balanced, by_hand)


X, Y = blobs(120)
WEIGHTS = np.random.default_rng(0).exponential(size=120) * np.linspace(1, 50, 120)
WEIGHTS[::7] = WEIGHTS[40:60] = 0
KEPT = WEIGHTS > 0


def make(backend="auto", **options):
    return MLP("6-9-3", optimizer=SGD(0.01), dtype="float64", backend=backend, **options)


def in_chunks(*arrays):
    return list(zip(*(np.split(array, [25, 40, 60, 61]) for array in arrays), strict=True))


@pytest.mark.parametrize("batch_size", [1, 16])
def test_a_balanced_rare_class_is_as_likely_as_the_common_one(native, batch_size):
    y = np.arange(4000) % 100 == 0
    net = MLP("1-2", optimizer=SGD(2e-5 * batch_size), backend=native)
    net.biases[0] = [1, 0]
    net.fit(np.zeros((4000, 1)), y, 150, batch_size, class_weight="balanced")
    assert net.predict([[0]])[0, 1] == pytest.approx(0.5, abs=0.03)


def test_balanced_classes_count_their_rows_by_weight():
    counts = np.arange(120) % 4 * (1 + (Y == 0))
    weighted, repeated = make(), make()
    weighted.fit(X, Y, 2, 999, sample_weight=counts, class_weight="balanced")
    repeated.fit(X.repeat(counts, 0), Y.repeat(counts), 2, 999, class_weight="balanced")
    assert_close(weighted.get_parameters(), repeated.get_parameters(), 1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e-3, 1e305])
def test_the_scale_of_the_weights_makes_no_difference(backend, scale):
    def history(scale):
        net = MLP("6-9-3", optimizer=SGD(0.01), standardize=True, backend=backend)
        weights, classes = scale * WEIGHTS, [scale, 2 * scale, scale]
        run = net.fit(X, Y, 2, 8, (X, Y, weights), sample_weight=weights, class_weight=classes)
        return run.loss + run.val_loss

    assert_close(history(scale), history(1), 1e-6)


@pytest.mark.parametrize("batch_size", [1, 16])
@pytest.mark.parametrize("chunked", [False, True])
def test_rows_of_weight_zero_are_absent(backend, batch_size, chunked):
    inputs, targets = X.copy(), X[:, :3].copy()
    inputs[~KEPT], targets[~KEPT] = -1e300, 1e300
    given = inputs, targets, WEIGHTS
    dropped = tuple(array[KEPT] for array in given)

    def history(arrays, source):
        net = MLP("6-9-3", loss="mse", standardize=True, backend=backend)
        if chunked:
            run = net.fit(source, None, 2, batch_size, arrays, shuffle=False)
        else:
            run = net.fit(*arrays[:2], 2, batch_size, arrays, sample_weight=arrays[2])
        return run.loss + run.val_loss

    assert_close(history(given, in_chunks(*given)), history(dropped, [dropped]), 1e-6)


def test_rows_of_weight_zero_are_still_checked():
    inputs, labels = X.copy(), Y.copy()
    inputs[7, 2], labels[14] = np.nan, 9
    with pytest.raises(ValueError, match=r"X\[7, 2\] is NaN"):
        make().fit(inputs, Y, sample_weight=WEIGHTS)
    with pytest.raises(ValueError, match=r"y\[14\] is 9"):
        make().fit(X, labels, class_weight={2: 0})


@pytest.mark.parametrize("batch_size", [1, 16])
def test_reported_losses_are_weighted_means(backend, batch_size):
    net = MLP("6-3", optimizer=SGD(1e-30), dtype="float64", backend=backend)
    by_row = -np.log(net.predict(X)[np.arange(120), Y])
    held = feeds.held_out(
        Data(X, Y, labelled=True),
        net._learner.architecture,
        0.3,
        feeds.Dice(net._learner.engine, 0),
    )
    history = net.fit(X, Y, 1, batch_size, 0.3, sample_weight=WEIGHTS)
    assert history.loss[0] == pytest.approx(np.average(by_row[~held], weights=WEIGHTS[~held]))
    assert history.val_loss[0] == pytest.approx(np.average(by_row[held], weights=WEIGHTS[held]))


@pytest.mark.parametrize("standardize", [False, True])
def test_chunks_and_files_weigh_their_rows_as_an_array_does(backend, standardize, tmp_path):
    options = {"epochs": 2, "batch_size": 8, "class_weight": {1: 4}, "shuffle": False}
    array, chunked, mapped = (make(backend, standardize=standardize) for _ in range(3))
    expected = array.fit(X, Y, sample_weight=WEIGHTS, **options).loss
    assert_close(chunked.fit(in_chunks(X, Y, WEIGHTS), **options).loss, expected, 1e-12)
    np.save(tmp_path / "X.npy", X)
    file = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_close(mapped.fit(file, Y, sample_weight=WEIGHTS, **options).loss, expected, 1e-12)


def test_a_file_may_have_long_stretches_of_weight_zero(monkeypatch, tmp_path):
    monkeypatch.setattr(feeds, "SPAN_ROWS", 512)
    file = np.memmap(tmp_path / "X", "f4", "w+", shape=(5000, 1))
    net = MLP("1-2")
    net.fit(file, np.zeros(5000), 1, 1, sample_weight=np.arange(5000) < 3)
    assert net._learner.model.settings.steps == 3


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_one_shot_source_divides_by_the_mean_weight_so_far(checkpointed, tmp_path):
    net = MLP("1-1", loss="mse", optimizer=SGD(0.1), dtype="float64")
    source = (([[0]], [1], [weight]) for weight in (10, 30))
    net.fit(source, epochs=1, batch_size=1, checkpoint=tmp_path / "run" if checkpointed else None)
    first = 0.1 * 2
    assert net.biases[0][0] == pytest.approx(first + 0.1 * 2 * (1 - first) * 30 / 20)


def test_chunks_must_all_have_weights_or_none():
    with pytest.raises(ValueError, match="chunk 1: all chunks must have sample weights"):
        make().fit([(X, Y), (X, Y, WEIGHTS)], batch_size=120)


def test_scores_count_factors():
    net = make()
    data = Data(X, Y, labelled=True, factors=WEIGHTS / WEIGHTS[KEPT].mean())
    assert scores(net._learner.engine, data) == pytest.approx(net.evaluate(X, Y, WEIGHTS))


@needs_mpi
def test_ranks_share_one_mean_weight_and_one_scaling():
    code = """
        import numpy as np
        from mpi4py import MPI
        from fastmlp import MLP, SGD

        comm = MPI.COMM_WORLD
        X = np.random.default_rng(0).normal(size=(60, 2))
        X[:, 1] = np.arange(60) == 5
        y, weights = X[:, 0] > 0.5, np.tile([1.0, 20.0], 30)
        own = slice(comm.rank, None, 2) if comm.rank < 2 else slice(0)
        together, alone = (
            MLP("2-2", optimizer=SGD(0.1), standardize=True, dtype="float64", backend="numpy")
            for _ in range(2)
        )
        options = {"epochs": 2, "batch_size": 2, "class_weight": "balanced", "shuffle": False}
        together.fit(X[own], y[own], sample_weight=weights[own], comm=comm, **options)
        alone.fit(X, y, sample_weight=weights, **options)
        np.testing.assert_allclose(together.predict(X), alone.predict(X), rtol=1e-9)
        print("same")
    """
    python, *arguments = python_command(code)
    assert run([*mpi_command(3), python, "-m", "mpi4py", *arguments], 120).count("same") == 3


def test_a_weighted_source_resumes_from_a_checkpoint(tmp_path):
    def stop(history):
        if len(history) == 2:
            raise KeyError

    source, options = in_chunks(X, Y, WEIGHTS), {"epochs": 3, "batch_size": 8}
    straight, stopped, resumed = (make(standardize=True) for _ in range(3))
    straight.fit(source, **options)
    with pytest.raises(KeyError):
        stopped.fit(source, checkpoint=tmp_path / "run", callback=stop, **options)
    resumed.fit(source, checkpoint=tmp_path / "run", callback=lambda history: False, **options)
    assert_same_bits(resumed, straight)
