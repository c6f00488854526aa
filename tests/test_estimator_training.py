"""The estimators between and during calls: parameters, callbacks, threads, overflow, pickles."""

import copy
import io
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import joblib
import numpy as np
import pytest
import skops.io
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor

from .helpers import assert_close, blobs
from .user_formulas import softsign

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, CLASSES = blobs(120, 3)
Y = X[:, 0] * X[:, 1] / 5
OPTIONS = {"hidden_layer_sizes": 8, "max_iter": 4, "random_state": 0}
PATIENCE = 60  # seconds, after which a test has hung

# Parameters set between calls


@pytest.mark.parametrize(
    ("solver", "change", "in_their_optimizer"),
    [
        ("adam", {"learning_rate_init": 0.05}, {"learning_rate_init": 0.05}),
        ("adam", {"epsilon": 0.1}, {"epsilon": 0.1}),
        ("adam", {"alpha": 30, "batch_size": 7, "shuffle": False}, {}),
        ("adam", {"activation": "tanh", "random_state": 5, "batch_size": 9}, {}),
        ("sgd", {"learning_rate_init": 0.02}, {"learning_rate": 0.02}),
        ("sgd", {"momentum": 0.3}, {"momentum": 0.3}),
        ("sgd", {"nesterovs_momentum": False}, {"nesterov": False}),
        ("sgd", {"learning_rate": "invscaling"}, {"learning_rate": 0.001 / 121**0.5}),
    ],
)
def test_a_parameter_takes_effect_and_the_optimizer_goes_on(solver, change, in_their_optimizer):
    ours = MLPRegressor(solver=solver, **OPTIONS).partial_fit(X, Y).set_params(**change)
    theirs = neural_network.MLPRegressor(solver=solver, **OPTIONS).partial_fit(X, Y)
    vars(theirs.set_params(**change)._optimizer).update(in_their_optimizer)
    assert_close(ours.partial_fit(X, Y).predict(X), theirs.partial_fit(X, Y).predict(X), 1e-10)


def test_another_solver_starts_afresh():
    ours = MLPRegressor(**OPTIONS).partial_fit(X, Y).set_params(solver="sgd")
    theirs = ours.to_sklearn()
    assert_close(ours.partial_fit(X, Y).predict(X), theirs.partial_fit(X, Y).predict(X), 1e-10)


@pytest.mark.parametrize(
    "change",
    [{"beta_1": 0.2}, {"beta_2": 0.2}, {"dropout": 0.5}, {"loss": "quantile", "quantile": 0.9}],
)
def test_further_parameters_take_effect(change):
    changed, plain = (MLPRegressor(**OPTIONS).partial_fit(X[:9], Y[:9]) for _ in range(2))
    changed.set_params(**change)
    assert abs(changed.partial_fit(X, Y).coefs_[0] - plain.partial_fit(X, Y).coefs_[0]).max() > 1e-5


def test_a_new_rate_replaces_an_adapted_one():
    options = {"solver": "sgd", "learning_rate": "adaptive", "momentum": 0, "n_iter_no_change": 1}
    ours = MLPRegressor(tol=1e9, **options, **OPTIONS).fit(X, Y).set_params(learning_rate_init=0.01)
    theirs = ours.to_sklearn()
    assert_close(ours.partial_fit(X, Y).predict(X), theirs.partial_fit(X, Y).predict(X), 1e-10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden_layer_sizes": 5}, "differs from the layers"),
        ({"loss": "poisson"}, "needs a new fit"),
        ({"learning_rate_init": -1}, "'learning_rate_init' parameter"),
        ({"early_stopping": True}, "early_stopping"),
    ],
)
def test_a_parameter_that_cannot_take_effect_is_refused(change, message):
    model, plain = (MLPRegressor(**OPTIONS).partial_fit(X, Y) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).partial_fit(X, abs(Y))
    model.set_params(**plain.get_params())
    assert model.partial_fit(X, Y).loss_curve_ == plain.partial_fit(X, Y).loss_curve_
    np.testing.assert_array_equal(model.predict(X), plain.predict(X))


def test_a_callback_can_set_the_rate():
    frozen = MLPRegressor(callback=lambda m: m.set_params(learning_rate_init=1e-15) is None)
    frozen.set_params(**OPTIONS).fit(X, Y)
    assert frozen.n_iter_ == 4
    assert_close(frozen.predict(X), MLPRegressor(**OPTIONS).partial_fit(X, Y).predict(X), 1e-10)


def test_held_out_rows_stay_held_out_in_another_dtype():
    seen = []
    model = MLPRegressor(hidden_layer_sizes=(), alpha=0, early_stopping=True, warm_start=True)
    model.set_params(max_iter=2, callback=lambda m: seen.append(m.coefs_[0].copy()))
    for dtype in ("f8", "f4"):
        model.fit(np.eye(40, dtype=dtype) / 3, np.arange(40.0))
    assert (np.ptp(seen, axis=0) == 0).sum() == 4


# Callbacks and threads


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_callback_may_use_the_estimator_anywhere(solver, standardize):
    def use(model):
        expected = model.predict(X)
        for get in (
            lambda: model.predict(X),
            lambda: pickle.loads(pickle.dumps(model)).predict(X),
            lambda: model.to_sklearn().predict(X),
            lambda: model.to_mlp().predict(X)[:, 0],
            lambda: copy.copy(model).predict(X),
        ):
            assert_close(pool.submit(get).result(PATIENCE), expected, 1e-10)

    class Used(MLPRegressor):
        def __reduce__(self):  # pickle cannot find a local function
            return object.__new__, (MLPRegressor,), self.__getstate__() | {"callback": None}

    options = OPTIONS | {"solver": solver, "standardize": standardize}
    with ThreadPoolExecutor(1) as pool:
        used = Used(callback=use, **options).fit(X, Y)
    np.testing.assert_array_equal(used.predict(X), MLPRegressor(**options).fit(X, Y).predict(X))


def test_a_callback_may_send_the_estimator_to_workers():
    scores = []

    def score(model):
        sent = copy.copy(model).set_params(callback=None)
        jobs = (joblib.delayed(each.score)(X, Y) for each in (model, sent))
        scores.append([model.score(X, Y), *joblib.Parallel(2, timeout=PATIENCE)(jobs)])

    MLPRegressor(callback=score, backend="numpy", **OPTIONS | {"max_iter": 2}).fit(X, Y)
    assert len(scores) == 2
    assert np.ptp(scores, axis=1).max() < 1e-12


def test_a_callback_may_wait_for_more_training():
    def train_more(model):
        model.set_params(callback=None)
        pool.submit(model.partial_fit, X, Y).result(PATIENCE)

    model = MLPRegressor(shuffle=False, **OPTIONS).partial_fit(X, Y)
    plain = copy.deepcopy(model).partial_fit(X, Y).partial_fit(X, Y)
    with ThreadPoolExecutor(1) as pool:
        model.set_params(callback=train_more).partial_fit(X, Y)
    np.testing.assert_array_equal(model.predict(X), plain.predict(X))


def test_calls_from_several_threads_all_count():
    model = MLPRegressor(**OPTIONS).partial_fit(X, Y)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: model.partial_fit(X, Y), range(39)))
    assert (model.t_, len(model.loss_curve_)) == (40 * len(X), 40)


@pytest.fixture
def quick_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("standardize", [False, True])
def test_another_thread_sees_whole_steps(backend, solver, standardize, quick_switches):
    steps, seen = [], []
    started, answered, done = threading.Event(), threading.Event(), threading.Event()

    def record(model):
        steps.append(model.predict(X[:5]))
        assert len(model.coefs_) == 2  # so that each step is also written into the arrays
        started.set()
        if model.n_iter_ % 10 == 0:  # the watcher must overlap with the whole fit
            answered.clear()
            assert answered.wait(PATIENCE)

    def watch():
        started.wait(PATIENCE)
        while not done.is_set():
            seen.append(model.predict(X[:5]))
            answered.set()

    model = MLPRegressor(solver=solver, standardize=standardize, backend=backend, callback=record)
    model.set_params(max_iter=60, tol=0, random_state=0)  # an epoch is one step
    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            model.fit(X, Y)
        finally:
            done.set()
            started.set()
        watcher.result()
    distances = abs(np.array(seen)[:, None] - np.array(steps)).max(axis=2)  # (seen, steps)
    assert len(set(distances.argmin(axis=1))) >= 6
    assert distances.min(axis=1).max() < 1e-10


def test_another_thread_never_sees_half_written_arrays():
    predictions = []

    class Watched(np.ndarray):
        def __setitem__(self, index, values):  # coefs_ are written by now, and this is not
            predictions.append(pool.submit(model.predict, X))
            wait(predictions, 0.2)  # in vain, since the prediction waits for the writing
            super().__setitem__(index, values)

    model = MLPRegressor(**OPTIONS).fit(X, Y)
    model.intercepts_[0] = model.intercepts_[0].view(Watched)
    with ThreadPoolExecutor(1) as pool:
        model.partial_fit(X, Y)
    (prediction,) = predictions
    assert_close(prediction.result(), model.predict(X), 1e-12)


# Overflow


@pytest.mark.parametrize("monitor", ["score", "loss"])
def test_an_overflow_in_validation_is_not_divergence(monitor):
    counts = np.exp(X[:, 0] / 4).round()
    outliers = np.vstack([X[:20], 1e6 * np.eye(3), -1e6 * np.eye(3)])
    options = OPTIONS | {"loss": "poisson", "max_iter": 15, "tol": 0}
    model = MLPRegressor(early_stopping=True, monitor=monitor, **options)
    with pytest.warns(ConvergenceWarning, match="overflowed in every epoch"):
        model.fit(X, counts, X_val=outliers, y_val=counts[:26])
    assert np.isnan(model.validation_scores_).sum() == 15
    np.testing.assert_array_equal(
        model.predict(X), MLPRegressor(**options).fit(X, counts).predict(X)
    )


def test_divergence_keeps_the_best_weights():
    def derail(model):
        if model.n_iter_ == 20:
            model.set_params(learning_rate_init=1e30)

    model = MLPRegressor(solver="sgd", early_stopping=True, callback=derail, batch_size=20)
    model.set_params(random_state=0, n_iter_no_change=99)
    with pytest.warns(ConvergenceWarning, match="diverged.*best validation score"):
        model.fit(X[:80], Y[:80], X_val=X[80:], y_val=Y[80:])
    assert model.score(X[80:], Y[80:]) == pytest.approx(max(model.validation_scores_[:20]))


def test_a_callbacks_error_passes_and_the_training_stays():
    def fail(model):
        if model.n_iter_ == 2:
            raise fastmlp.DivergenceError("of another model")

    model = MLPRegressor(callback=fail, **OPTIONS)
    with pytest.raises(fastmlp.DivergenceError, match="another"):
        model.fit(X, Y)
    plain = MLPRegressor(**OPTIONS | {"max_iter": 2}).fit(X, Y)
    np.testing.assert_array_equal(model.predict(X), plain.predict(X))


# Storing


def through_joblib(model):
    file = io.BytesIO()
    joblib.dump(model, file)
    return joblib.load(io.BytesIO(file.getvalue()))


def through_skops(model):
    stored = skops.io.dumps(model)
    return skops.io.loads(stored, trusted=skops.io.get_untrusted_types(data=stored))


STORES = {f"protocol {p}": lambda m, p=p: pickle.loads(pickle.dumps(m, p)) for p in range(6)}
STORES |= {"joblib": through_joblib, "skops": through_skops, "deepcopy": copy.deepcopy}
MODELS = {
    "adam": {"standardize": True, "dropout": 0.2, "class_weight": {1: 3}},
    "formulas": {"hidden_layer_sizes": (4, 4), "activation": [softsign, fastmlp.activations.elu]},
    "sgd": {"solver": "sgd", "learning_rate": "invscaling", "early_stopping": True},
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
def test_a_stored_estimator_predicts_and_trains_on_alike(store, options):
    model = MLPClassifier(**OPTIONS | options).fit(X, CLASSES)
    for change in ({"warm_start": True}, {"activation": "tanh"}):
        loaded = store(model.set_params(**change))
        np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
        for each in (model, loaded):
            (each.fit if each.early_stopping else each.partial_fit)(X[::-1], CLASSES[::-1])
        np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
        assert loaded.loss_curve_ == model.loss_curve_


@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
def test_a_pickle_names_only_the_public_class(options):
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    Listing(io.BytesIO(pickle.dumps(MLPClassifier(**OPTIONS | options).fit(X, CLASSES)))).load()
    assert {name for name in named if name.startswith(("fastmlp", "sklearn"))} == {
        "fastmlp.MLPClassifier"
    }


def test_a_newer_pickle_is_refused():
    state = MLPRegressor().__getstate__() | {"_format": 2}
    with pytest.raises(ValueError, match="newer fastmlp"):
        MLPRegressor().__setstate__(state)
