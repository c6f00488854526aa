import numpy as np
import pytest
import scipy.sparse
from sklearn.preprocessing import StandardScaler

from fastmlp import MLP
from fastmlp.data.dataset import Data
from fastmlp.training.cluster import Cluster
from fastmlp.training.feeds import ArrayFeed, Dice, held_out
from fastmlp.training.scaling import measure_scaling

from .helpers import assert_close, assert_same_bits


def test_standardize_uses_training_rows_and_returns_user_units(backend):
    random = np.random.default_rng(0)
    X = random.standard_normal((200, 3)) * [1e-3, 100, 0] + [5, 1.7e9, 0.1]
    y = 1e4 + 300 * random.standard_normal((200, 2))
    scaled, by_hand = (
        MLP("3-8-2", loss="mse", standardize=flag, backend=backend) for flag in (True, False)
    )
    learner = scaled._learner
    kept = ~held_out(Data(X, y), learner.architecture, 0.25, Dice(learner.engine, 0))
    deviations = np.where([True, True, False], X[kept].std(axis=0), 1)
    Xs, ys = (
        (X - X[kept].mean(axis=0)) / deviations,
        (y - y[kept].mean(axis=0)) / y[kept].std(axis=0),
    )
    assert_close(
        scaled.fit(X, y, 3, 32, 0.25).val_loss, by_hand.fit(Xs, ys, 3, 32, 0.25).val_loss, 1e-5
    )
    assert_close(
        scaled.predict(X), by_hand.predict(Xs) * y[kept].std(axis=0) + y[kept].mean(axis=0), 1e-6
    )
    assert scaled.evaluate(X, y)["rmse"] == pytest.approx(
        np.sqrt(np.mean((scaled.predict(X) - y) ** 2))
    )


def scaling_of(X, weights=None, chunk_rows=None):
    net = MLP([X.shape[1], 1], loss="mse", standardize=True, dtype="float64")
    arrays = [X, np.zeros(X.shape[0])] + ([] if weights is None else [weights])
    if chunk_rows is None:
        net.fit(*arrays[:2], 1, sample_weight=weights)
    else:
        starts = range(0, X.shape[0], chunk_rows)
        net.fit([[array[at : at + chunk_rows] for array in arrays] for at in starts], epochs=1)
    return net._learner.model.input_scaling


def ordinary_columns(rows=1000):
    random = np.random.default_rng(0)
    outlier = random.normal(size=rows)
    outlier[3] = 1e4
    return np.column_stack(
        [
            1e6 + random.normal(size=rows),
            random.lognormal(sigma=3, size=rows),
            outlier,
            random.random(rows) < 0.3,
            random.poisson(1, rows),
            np.full(rows, 0.1),
        ]
    )


@pytest.mark.parametrize("form", ["weights", "factors", "both"])
def test_ordinary_columns_and_targets_match_standard_scaler(form):
    X = ordinary_columns()
    y = (np.arange(1000) % 200 == 0) * 5.0  # a rare target keeps its deviation
    first, second = np.random.default_rng(1).integers(4, size=(2, 1000)).astype(float)
    given = {"weights": first, "factors": second} if form == "both" else {form: first * second}
    architecture = MLP("6-1", loss="mse")._learner.architecture
    scalings = measure_scaling(architecture, ArrayFeed(Data(X, y, **given)), Cluster())
    for scaling, values in zip(scalings, (X, y[:, None]), strict=True):
        expected = StandardScaler().fit(values, sample_weight=first * second)
        np.testing.assert_allclose(scaling.shift, expected.mean_, rtol=1e-12)
        np.testing.assert_allclose(1 / scaling.scale, expected.scale_, rtol=1e-9)


@pytest.mark.parametrize("chunk_rows", [None, 3, 250])
def test_a_mostly_constant_column_is_scaled_by_its_departures(chunk_rows):
    X = np.tile([0.0, 1, 1e6, 37, 0, 0], (1000, 1))
    X[:40, 0] = 1  # as in a table sorted by category
    X[500, 1] = 0
    X[::100, 2] += 250
    X[[7, 900], 3] += [-3, 3]
    X[[1, 2], 4] = [1e-3, 7e-3]
    X[::32, 5] = 1
    scaling = scaling_of(X, chunk_rows=chunk_rows)
    np.testing.assert_allclose(1 / scaling.scale, [1, 1, 250, 3, 5e-3, 1], rtol=1e-9)
    np.testing.assert_allclose(scaling.shift, X.mean(axis=0), rtol=1e-12)


def test_rarity_goes_by_weight_and_sets_in_gradually():
    X = np.array([[0.0], [1]]).repeat(50, axis=0)
    shares = np.linspace(0.01, 0.3, 30)
    deviations = [1 / scaling_of(X, np.repeat([1 - p, p], 50)).scale[0] for p in shares]
    np.testing.assert_allclose(deviations[:10], 1)
    np.testing.assert_allclose(deviations[19:], np.sqrt(shares * (1 - shares))[19:])
    assert np.abs(np.diff(deviations)).max() < 0.1


COUNTS = np.random.default_rng(0).poisson([0.01, 0.1, 1, 3, 0], (200, 5))


@pytest.mark.parametrize("chunk_rows", [None, 7])
def test_sparse_columns_are_scaled_about_zero(chunk_rows):
    weights = np.arange(200) % 3
    scaling = scaling_of(scipy.sparse.csr_array(COUNTS), weights, chunk_rows)
    rare, _, *common, _ = COUNTS.repeat(weights, axis=0).T
    expected = [np.sqrt(np.mean(np.square(values))) for values in (rare[rare > 0], *common)]
    np.testing.assert_allclose(1 / scaling.scale[[0, 2, 3, 4]], [*expected, 1])
    assert not scaling.shift.any()


def untidy(dense, kind=scipy.sparse.csr_array):
    """Each value in two entries, in falling order, with zeros stored and rubbish at the end."""
    lines = dense if kind is scipy.sparse.csr_array else dense.T
    count, length = lines.shape
    halves = np.hstack([lines // 2, lines - lines // 2])[:, ::-1]
    indices = np.tile(np.arange(length)[::-1], 2 * count)
    matrix = kind((halves.ravel(), indices, 2 * length * np.arange(count + 1)), dense.shape)
    matrix.data = np.append(matrix.data, np.nan)
    matrix.indices = np.append(matrix.indices, -5).astype(matrix.indptr.dtype)
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


def with_duplicates(dense):
    rows, columns = np.nonzero(dense)
    values = np.append(dense[rows, columns] + 2, np.full(len(rows), -2))
    return scipy.sparse.coo_array((values, (np.tile(rows, 2), np.tile(columns, 2))), dense.shape)


SPARSE_FORMS = {
    "untidy csr": untidy,
    "untidy csc": lambda dense: untidy(dense, scipy.sparse.csc_array),
    "coo with duplicates": with_duplicates,
    "bsr": lambda dense: scipy.sparse.bsr_array(dense, blocksize=(2, 5)),
    "dia": scipy.sparse.dia_array,
    "dok": scipy.sparse.dok_array,
    "lil": scipy.sparse.lil_matrix,
    "bytes": lambda dense: scipy.sparse.csr_matrix(dense.astype("u1")),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", SPARSE_FORMS)
def test_every_sparse_form_reads_alike_and_stays_as_it_is(backend, form):
    dense, y = 20 * COUNTS, COUNTS[:, 2] > 0
    matrix = SPARSE_FORMS[form](dense)
    stored = matrix.nnz
    net, expected = (MLP("5-9-2", standardize=True, backend=backend) for _ in range(2))
    net.fit(matrix, y, 2, 32)
    expected.fit(scipy.sparse.csr_array(dense.astype(float)), y, 2, 32)
    assert_same_bits(net, expected)
    assert matrix.nnz == stored


def test_a_repeated_true_is_still_one():
    matrix = scipy.sparse.csr_array((np.ones(3, bool), [0, 0, 0], [0, 2, 3]), (2, 1))
    assert scaling_of(matrix).scale.tolist() == [1]
