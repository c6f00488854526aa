"""The estimators against scikit-learn's, and the options that those lack."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import neural_network
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor
from fastmlp.base.machine import default_threads, usable_cores

from .helpers import assert_close, blobs, run_python
from .sklearn_versions import IS_BEFORE_1_9, needs_sklearn_1_7

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = blobs(230)
WEIGHTS = np.random.default_rng(0).random(230)
TASKS = {
    "multiclass": ("MLPClassifier", {}, np.array(["a", "b", "c"])[Y]),
    "binary": ("MLPClassifier", {"activation": "logistic"}, Y == 1),
    "multilabel": ("MLPClassifier", {"activation": "tanh"}, (X[:, :3] > 0).astype(int)),
    "regression": ("MLPRegressor", {}, X[:, 0] * X[:, 1] / 5),
    "multi-output": ("MLPRegressor", {"activation": "identity"}, X[:, :2] / 3),
    "poisson": ("MLPRegressor", {"loss": "poisson", "activation": "tanh"}, np.stack([Y, Y * Y], 1)),
}
TASK_NAMES = [
    pytest.param(name, marks=needs_sklearn_1_7) if name == "poisson" else name for name in TASKS
]
SOLVERS = {
    "adam": {"epsilon": 1e-3},
    "early stopping": {"early_stopping": True, "n_iter_no_change": 2},
    "momentum": {"solver": "sgd", "nesterovs_momentum": False, "shuffle": False},
    "invscaling": {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
    "adaptive": {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 1},
    "lbfgs": {"solver": "lbfgs", "max_iter": 8},
}


def pair(task, backend="auto", **options):
    name, own, y = TASKS[task]
    options = (
        {
            "hidden_layer_sizes": (12, 7),
            "batch_size": 50,
            "max_iter": 12,
            "alpha": 0.3,
            "random_state": 3,
        }
        | own
        | options
    )
    return (
        getattr(fastmlp, name)(backend=backend, **options),
        getattr(neural_network, name)(**options),
        y,
    )


def assert_same_model(ours, theirs, tolerance=1e-8):
    for name, expected in vars(theirs).items():
        if name in ("coefs_", "intercepts_"):
            assert_close(
                np.concatenate(getattr(ours, name), None), np.concatenate(expected, None), tolerance
            )
        elif name.endswith("_") and np.asarray(expected).dtype.kind == "f":
            assert_close(getattr(ours, name), expected, tolerance)
        elif name.endswith("_"):
            np.testing.assert_array_equal(getattr(ours, name), expected, name)
    for method in (
        ("predict_proba", "predict_log_proba") if hasattr(ours, "classes_") else ("predict",)
    ):
        assert_close(getattr(ours, method)(X), getattr(theirs, method)(X), tolerance)
    if hasattr(ours, "classes_"):
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("task", TASK_NAMES)
@pytest.mark.parametrize(
    "weights", [(), pytest.param((WEIGHTS,), marks=needs_sklearn_1_7)], ids=["plain", "weighted"]
)
def test_the_same_seed_gives_the_same_model(backend, task, solver, weights):
    if IS_BEFORE_1_9 and (task, solver) == ("multiclass", "early stopping"):
        pytest.skip("scikit-learn cannot yet stop early on text labels")
    ours, theirs, y = pair(task, backend, **SOLVERS[solver])
    assert_same_model(ours.fit(X, y, *weights), theirs.fit(X, y, *weights))


@pytest.mark.parametrize("task", TASK_NAMES)
def test_warm_start_partial_fit_and_sparse_input(task):
    *models, y = pair(task, warm_start=True)
    for model in models:
        model.fit(scipy.sparse.csc_array(X), y).fit(scipy.sparse.csr_matrix(X), y)
        model.set_params(warm_start=False).partial_fit(X[:90], y[:90]).partial_fit(X[90:], y[90:])
    assert_same_model(*models)


def test_signatures_extend_scikit_learns():
    for ours, theirs, _ in map(pair, ("binary", "regression")):
        assert type(theirs)().get_params().items() <= type(ours)().get_params().items()
    assert MLPRegressor("poisson").loss == "poisson"


@pytest.mark.parametrize("standardize", [False, True])
def test_coefs_describe_the_model_and_edits_take_effect(standardize):
    def by_hand(model):
        return (
            np.maximum(X @ model.coefs_[0] + model.intercepts_[0], 0) @ model.coefs_[1]
            + model.intercepts_[1]
        )[:, 0]

    model = MLPRegressor(hidden_layer_sizes=9, max_iter=3, standardize=standardize).fit(
        X, 100 + 7 * Y
    )
    model = pickle.loads(pickle.dumps(model))
    assert_close(model.predict(X), by_hand(model), 1e-12)
    assert_close(
        model.hidden_outputs(X), np.maximum(X @ model.coefs_[0] + model.intercepts_[0], 0), 1e-12
    )
    model.coefs_[0][2] = 5
    assert_close(model.predict(X), by_hand(model), 1e-12)
    model.intercepts_[1] = own = np.array([3.0])
    model.predict(X)
    own += 1
    assert_close(model.predict(X), by_hand(model), 1e-12)
    model.coefs_, model.intercepts_ = (
        [model.coefs_[0][:, :4], model.coefs_[1][:4]],
        [np.ones(4), own],
    )
    assert_close(model.predict(X), by_hand(model), 1e-12)


def test_standardize_equals_a_scaler():
    options = {"max_iter": 5, "random_state": 0}
    scaled = make_pipeline(StandardScaler(), MLPClassifier(**options)).fit(50 * X + 9, Y)
    assert_close(
        MLPClassifier(standardize=True, **options).fit(50 * X + 9, Y).predict_proba(X),
        scaled.predict_proba(X),
        1e-9,
    )


@pytest.mark.parametrize("task", TASK_NAMES)
def test_conversion_both_ways(task):
    ours, theirs, y = pair(task)
    assert_same_model(type(ours).from_sklearn(theirs.fit(X, y)), theirs)
    converted = ours.set_params(standardize=True).fit(X, y).to_sklearn()
    assert type(converted) is type(theirs)
    assert_same_model(ours, converted)
    assert converted.partial_fit(X, y).t_ == ours.t_ + len(X)


def test_what_scikit_learn_cannot_express_is_refused():
    model = MLPClassifier((5, 5), ["gelu", "tanh"], max_iter=1).fit(X, Y)
    assert_close(model.to_mlp().predict(X), model.predict_proba(X), 1e-12)
    with pytest.raises(ValueError, match="scikit-learn takes one of"):
        model.to_sklearn()
    with pytest.raises(ValueError, match="there are 1 hidden"):
        MLPClassifier(5, ["gelu", "tanh"]).fit(X, Y)


def test_held_out_rows_stay_held_out_on_a_warm_start():
    model = MLPRegressor(
        hidden_layer_sizes=(),
        alpha=0,
        early_stopping=True,
        warm_start=True,
        max_iter=3,
        validation_fraction=0.25,
    )
    firsts = []
    model.set_params(callback=lambda m: firsts.append(m.coefs_[0].copy()))
    for _ in range(3):
        model.fit(np.eye(40), np.arange(40.0))
    assert (np.ptp(firsts, axis=0) == 0).sum() == 10  # a row's own weight moves only if it trains


def test_own_validation_rows_never_train_and_the_best_loss_is_restored():
    rows, y, seen = np.eye(40), np.linspace(-1, 1, 40), []
    model = MLPRegressor(
        hidden_layer_sizes=(), alpha=0, early_stopping=True, monitor="loss", learning_rate_init=0.1
    )
    model.set_params(callback=lambda m: seen.append(m.coefs_[0].copy()), random_state=0)
    model.fit(rows[:30], y[:30], X_val=rows[30:], y_val=y[30:])
    assert (np.ptp(seen, axis=0)[:, 0] > 0).tolist() == [True] * 30 + [False] * 10
    assert -model.best_validation_score_ == pytest.approx(
        np.mean((model.predict(rows[30:]) - y[30:]) ** 2) / 2
    )
    assert model.best_validation_score_ > model.validation_scores_[-1]


def test_faults_that_are_not_copied():
    model = MLPClassifier(warm_start=True, max_iter=3).fit(X, Y)
    assert len(model.set_params(early_stopping=True).fit(X, Y).validation_scores_) == 3
    assert np.isfinite(model.predict_log_proba(1e6 * X)).all()
    assert np.isfinite(
        MLPClassifier(batch_size=10, shuffle=False, max_iter=2).fit(X, Y, np.arange(230) > 40).loss_
    )
    with pytest.raises(ValueError, match="Negative"):
        MLPClassifier().fit(X, Y, -WEIGHTS)
    with pytest.raises(ValueError, match=r"y\[\d+\] is -"):
        MLPRegressor("poisson").fit(X, -Y)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        wild = MLPRegressor(
            activation="identity", solver="sgd", learning_rate_init=9, early_stopping=True
        ).fit(X, Y)
    assert wild.n_iter_ < 10
    assert np.isfinite(wild.predict(X)).all()


def test_a_refused_fit_keeps_the_fitted_model():
    model = MLPRegressor("poisson", max_iter=2).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError):
        model.fit(X[:, :3], -Y)
    np.testing.assert_array_equal(model.predict(X), before)


def test_ctrl_c_warns_and_keeps_the_model():
    def interrupt(model):
        if model.n_iter_ == 3:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="interrupted"):
        model = MLPClassifier(callback=interrupt, random_state=0).fit(X, Y)
    np.testing.assert_array_equal(
        model.predict_proba(X), MLPClassifier(max_iter=3, random_state=0).fit(X, Y).predict_proba(X)
    )


def test_options_that_should_change_nothing():
    def fitted(**options):
        return MLPClassifier((9, 9), max_iter=4, random_state=0, **options).fit(X, Y)

    plain, dropped = fitted().loss_curve_, fitted(dropout=[0.5, 0])
    assert (
        fitted(dropout=[0, 0]).loss_curve_
        == fitted(callback=lambda m: m.predict(X) is None).loss_curve_
        == plain
    )
    assert dropped.loss_curve_ != plain
    np.testing.assert_array_equal(dropped.predict_proba(X), dropped.predict_proba(X))
    assert fitted(class_weight={0: 1}).loss_curve_ == plain


@pytest.mark.parametrize(("loss", "share"), [("absolute_error", 0.5), ("quantile", 0.9)])
def test_quantile_losses(loss, share):
    random = np.random.default_rng(0)
    x = random.random((3000, 1))
    y = 2 * x[:, 0] + random.exponential(1, 3000)
    model = MLPRegressor(loss, 16, quantile=0.9, learning_rate_init=0.005, random_state=0).fit(x, y)
    assert np.mean(y < model.predict(x)) == pytest.approx(share, abs=0.03)


def test_one_thread_asked_for_is_one_thread_used(backend):
    code = """
        import sys, threading, threadpoolctl, numpy as np, fastmlp
        from fastmlp.formulas import activations
        blas, relu = set(), activations.relu.value
        def spy(x, m):
            if isinstance(x, np.ndarray):
                pools = threadpoolctl.threadpool_info()
                blas.update(pool["num_threads"] for pool in pools if pool["user_api"] == "blas")
            return relu(x, m)
        spy.__name__, spy.__module__, activations.relu.value = "relu", relu.__module__, spy
        model = fastmlp.MLPClassifier(500, max_iter=1, threads=1, backend=sys.argv[1])
        model.fit(np.ones((400, 300)), np.ones(400))
        print(threading.active_count(), max(blas, default=1))
    """
    assert run_python(code, backend).split() == ["1", "1"]


def test_wide_sparse_input_is_never_made_dense(native):
    random = np.random.default_rng(0)
    y = random.integers(2, size=2000)
    words = np.column_stack([y, random.integers(2, 100_000, (2000, 9))])
    matrix = scipy.sparse.csr_array(
        (np.ones(20_000, "f4"), words.ravel(), np.arange(2001) * 10), (2000, 100_000)
    )
    model = MLPClassifier(8, max_iter=5, learning_rate_init=0.02, backend=native, threads=1)
    tracemalloc.start()
    assert model.fit(matrix, y).score(matrix, y) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 100_000 * 4  # one dense batch


@pytest.mark.parametrize("parallel", ["loky", "threading"])
def test_searches_and_ensembles(parallel):
    model = MLPClassifier(8, max_iter=40, learning_rate_init=0.02, random_state=0)
    pipeline, grid = make_pipeline(StandardScaler(), model), {"mlpclassifier__alpha": [1e-4, 1e3]}
    frame = pd.DataFrame(X, columns=list("abcdef"))
    with joblib.parallel_config(parallel, n_jobs=2):
        search = GridSearchCV(pipeline, grid, cv=3).fit(frame, Y)
        bagged = BaggingClassifier(model, 3, random_state=0).fit(X, Y)
    assert search.best_score_ == cross_val_score(clone(pipeline), frame, Y, cv=3).mean() > 0.95
    assert bagged.score(X, Y) > 0.95
    assert CalibratedClassifierCV(model, cv=2).fit(X, Y).score(X, Y) > 0.95


def test_joblib_workers_share_the_cores():
    counts = joblib.Parallel(2)(joblib.delayed(default_threads)() for _ in range(2))
    assert max(counts) <= max(1, usable_cores() // 2)


def test_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            MLPClassifier(max_iter=2, random_state=0)
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=False)
        )
        split = [(np.arange(100), np.arange(100, 230))]
        routed = cross_validate(
            model, X, Y, cv=split, params={"sample_weight": WEIGHTS}, return_estimator=True
        )
    assert routed["estimator"][0].loss_ == clone(model).fit(X[:100], Y[:100], WEIGHTS[:100]).loss_


def test_a_subclass_has_its_own_defaults_checked():
    class Careless(MLPRegressor):
        def __init__(self, alpha=-1):
            super().__init__(alpha=alpha)

    with pytest.raises(ValueError, match="'alpha' parameter of Careless"):
        Careless().fit(X, Y)
