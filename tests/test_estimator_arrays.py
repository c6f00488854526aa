"""Assigning, copying and editing `coefs_` and `intercepts_`, with scikit-learn as the oracle."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn import neural_network

from fastmlp import MLPRegressor

from .helpers import assert_close, blobs
from .sklearn_versions import needs_sklearn_1_7

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, _ = blobs(90)
Y = X[:, 0] * X[:, 1] / 5
OPTIONS = {"hidden_layer_sizes": 9, "max_iter": 3, "learning_rate_init": 0.02, "random_state": 0}


def by_hand(model, inputs=X):
    hidden = np.maximum(inputs @ model.coefs_[0] + model.intercepts_[0], 0)
    return (hidden @ model.coefs_[1] + model.intercepts_[1])[:, 0]


def pruned(arrays):
    return [np.where(abs(each) > 0.3, each, 0) for each in arrays]


# Each story uses a fitted model, and yields what it sees on the way.


def swap_and_restore(model):
    old = model.coefs_
    model.coefs_ = pruned(old)
    yield model.predict(X)
    yield old[0]
    model.coefs_ = old
    yield model.predict(X)
    yield model.partial_fit(X, Y).predict(X)


def swap_one_array(model):
    old = model.coefs_[1]
    model.coefs_[1] = 2 * old
    yield model.predict(X)
    model.coefs_[1] = old
    yield model.predict(X)


def edit_through_a_flat_view(model):
    model.coefs_[0].ravel()[::2] = 0
    yield model.predict(X)
    model.coefs_[0].reshape(-1)[1] += 1
    model.intercepts_[1] *= 3
    yield model.partial_fit(X, Y).predict(X)


def edit_what_was_swapped_out(model):
    old = model.coefs_
    model.coefs_ = copy.deepcopy(old)
    old[0][...] = 0
    yield model.predict(X)


def keep_arrays_through_training(model):
    kept, first = model.coefs_, model.coefs_[0]
    model.partial_fit(X, Y)
    yield first
    model.set_params(warm_start=True).fit(X, Y)
    yield first
    model.set_params(solver="lbfgs").fit(X, Y)
    yield first
    yield kept[0]
    model.set_params(warm_start=False).fit(X, -Y)
    yield kept[0]
    model.coefs_ = kept
    yield model.predict(X)


def train_on_assigned_arrays(model):
    old, new = model.coefs_, pruned(model.coefs_)
    model.coefs_ = new
    yield model.set_params(warm_start=True).fit(X, Y).predict(X)
    yield old[0]
    yield new[0]


def shallow_copies(model):
    twin = copy.copy(model)
    twin.coefs_[0][0] = 1
    yield model.predict(X)
    twin.partial_fit(X, Y)
    yield model.predict(X)
    twin.coefs_ = pruned(twin.coefs_)
    yield twin.set_params(activation="tanh").predict(X)
    yield model.predict(X)
    yield twin.fit(X, -Y).predict(X)
    yield model.predict(X)


def deep_copies(model):
    model.coefs_[0][0] = 1
    by_attributes = type(model)()
    vars(by_attributes).update(copy.deepcopy(vars(model)))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), by_attributes):
        yield twin.predict(X)
        twin.coefs_[0][1] = 2
        yield twin.partial_fit(X, Y).predict(X)
    yield model.predict(X)


def share_with_another(model):
    other = type(model)(**OPTIONS | {"random_state": 1, "warm_start": True}).fit(X, -Y)
    other.coefs_, other.intercepts_ = model.coefs_, model.intercepts_
    yield other.predict(X)
    model.partial_fit(X, Y)
    yield other.predict(X)
    other.fit(X, -Y)
    yield model.predict(X)


def drop_units(model):
    model.coefs_ = [model.coefs_[0][:, :4].copy(), model.coefs_[1][:4].copy()]
    model.intercepts_[0] = model.intercepts_[0][:4].copy()
    yield model.predict(X)
    yield model.set_params(hidden_layer_sizes=4, warm_start=True).fit(X, Y).predict(X)


def change_the_output(model):
    model.out_activation_ = "logistic"
    yield model.predict(X)
    model.out_activation_ = "identity"
    yield model.set_params(loss="poisson", hidden_layer_sizes=2).predict(X)


def delete_the_weights(model):
    del model.coefs_
    yield hasattr(model, "coefs_")
    yield model.set_params(warm_start=True).fit(X, Y).predict(X)


@pytest.mark.parametrize(
    "story",
    [
        swap_and_restore,
        swap_one_array,
        edit_through_a_flat_view,
        edit_what_was_swapped_out,
        keep_arrays_through_training,
        train_on_assigned_arrays,
        shallow_copies,
        deep_copies,
        share_with_another,
        drop_units,
        pytest.param(change_the_output, marks=needs_sklearn_1_7),
        delete_the_weights,
    ],
)
def test_it_goes_as_in_scikit_learn(story, backend):
    ours = MLPRegressor(backend=backend, **OPTIONS).fit(X, Y)
    theirs = neural_network.MLPRegressor(**OPTIONS).fit(X, Y)
    for seen, expected in zip(story(ours), story(theirs), strict=True):
        assert_close(np.asarray(seen, float), np.asarray(expected, float), 1e-8)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("standardize", [False, True])
def test_restoring_gives_back_the_same_bits(standardize, dtype):
    inputs = (X + 100).astype(dtype)
    model, untouched = (
        MLPRegressor(standardize=standardize, **OPTIONS).fit(inputs, Y) for _ in range(2)
    )
    old = model.coefs_
    model.coefs_ = pruned(old)
    assert_close(model.predict(inputs), by_hand(model, inputs), 1e-5)
    model.coefs_ = old
    np.testing.assert_array_equal(model.predict(inputs), untouched.predict(inputs), strict=True)
    for each in (model, untouched):
        each.partial_fit(inputs, Y)
    np.testing.assert_array_equal(model.predict(inputs), untouched.predict(inputs))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("solver", ["sgd", "lbfgs"])
@pytest.mark.parametrize("assign", [False, True])
def test_a_callbacks_edits_are_trained_on(standardize, solver, assign):
    seen = []

    def raise_the_output(model):
        assert_close(model.predict(X), by_hand(model), 1e-10)
        seen.append(model.loss_)
        if model.n_iter_ in (1, 3) and assign:
            model.intercepts_ = [model.intercepts_[0], model.intercepts_[1] + 1000]
        elif model.n_iter_ in (1, 3):
            model.intercepts_[1] += 1000

    options = OPTIONS | {"learning_rate_init": 1e-9, "solver": solver}
    model = MLPRegressor(standardize=standardize, callback=raise_the_output, **options).fit(X, Y)
    assert len(seen) == model.n_iter_ == 3
    assert seen[1] > 100 * seen[0]
    assert model.predict(X).mean() > 500
    assert_close(model.predict(X), by_hand(model), 1e-10)


def test_read_only_arrays_predict_and_train(tmp_path):
    model = MLPRegressor(**OPTIONS).fit(X, Y)
    model.coefs_[0][0] = 1
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    frozen = copy.deepcopy(model)
    arrays = frozen.coefs_ = tuple(frozen.coefs_)
    for each in arrays:
        each.flags.writeable = False
    before = model.predict(X)
    after = model.partial_fit(X, Y).predict(X)
    for each in (mapped, frozen):
        np.testing.assert_array_equal(each.predict(X), before)
        np.testing.assert_array_equal(each.partial_fit(X, Y).predict(X), after)
        assert_close(by_hand(each), after, 1e-12)
    assert (arrays[0][0] == 1).all()


@pytest.mark.parametrize("standardize", [False, True])
def test_threads_predict_alike_after_an_edit(standardize):
    model = MLPRegressor(standardize=standardize, **OPTIONS).fit(X, Y)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            model.coefs_[1] += 0.1
            for predicted in pool.map(model.predict, [X] * 8):
                assert_close(predicted, by_hand(model), 1e-12)


def test_bad_arrays_are_named_and_lose_nothing():
    model = MLPRegressor(**OPTIONS).fit(X, Y)
    before, good = model.predict(X), model.intercepts_
    for bad, message in [
        (good[:1], "one array for each layer"),
        ([good[0][:3], good[1]], r"intercepts_\[0\] must have shape"),
        ([good[0], np.array([np.nan])], r"intercepts_\[1\].* NaN"),
    ]:
        model.intercepts_ = bad
        with pytest.raises(ValueError, match=message):
            model.predict(X)
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X, Y)
    model.intercepts_ = good
    np.testing.assert_array_equal(model.predict(X), before)
