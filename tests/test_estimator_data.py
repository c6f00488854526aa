"""The estimators on data as users hold it: nulls, column names, offsets and class weights."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import neural_network
from sklearn.preprocessing import StandardScaler

from fastmlp import MLPClassifier, MLPRegressor

from .helpers import assert_close, blobs
from .sklearn_versions import needs_sklearn_1_7

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, CLASSES = blobs(120, 3)
Y = X[:, 0] * X[:, 1] / 5
OPTIONS = {"hidden_layer_sizes": 8, "max_iter": 3, "random_state": 0}

# Missing values

WHOLE = (1 + np.arange(120) % 3).tolist()
HOLED = [*WHOLE[:7], None, *WHOLE[8:]]
SERIES = {
    "pandas category": lambda values: pd.Series(values, dtype="Int64", name="grade").astype(
        pd.CategoricalDtype([1, 2, 3])
    ),
    "pandas Int64": lambda values: pd.Series(values, dtype="Int64", name="grade"),
    "pandas object": lambda values: pd.Series(values, dtype=object, name="grade"),
    "polars": lambda values: pl.Series("grade", values),
}
TABLES = {
    "pandas category": lambda values: pd.DataFrame(
        {"age": WHOLE, "grade": SERIES["pandas category"](values)}
    ),
    "polars": lambda values: pl.DataFrame({"age": WHOLE, "grade": values}),
    "arrow": lambda values: pa.table({"age": WHOLE, "grade": values}),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_null_in_a_table_is_named(table):
    whole, holed = table(WHOLE), table(HOLED)
    model = MLPRegressor(**OPTIONS).fit(whole, whole)
    stopping = MLPRegressor(early_stopping=True, **OPTIONS)
    for name, call in [
        ("X", lambda: model.fit(holed, whole)),
        ("y", lambda: model.partial_fit(whole, holed)),
        ("X", lambda: model.predict(holed)),
        ("y", lambda: model.score(whole, holed)),
        ("X_val", lambda: stopping.fit(whole, whole, X_val=holed, y_val=whole)),
        ("y_val", lambda: stopping.fit(whole, whole, X_val=whole, y_val=holed)),
    ]:
        with pytest.raises(ValueError, match=rf"{name}\[7, 1\] is NaN or null.*'grade'"):
            call()


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize("series", SERIES.values(), ids=SERIES)
def test_a_null_in_a_series_is_named(kind, series):
    holed = series(HOLED)
    model = kind(early_stopping=True, **OPTIONS).fit(X, WHOLE, series(WHOLE))
    for name, call in [
        ("y", lambda: model.fit(X, holed)),
        ("sample_weight", lambda: model.fit(X, WHOLE, holed)),
        ("sample_weight", lambda: model.score(X, WHOLE, holed)),
        (
            "sample_weight_val",
            lambda: model.fit(X, WHOLE, X_val=X, y_val=WHOLE, sample_weight_val=holed),
        ),
    ]:
        with pytest.raises(ValueError, match=rf"{name}\[7\] is NaN or null.*'grade'"):
            call()


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", np.nan],
        ["a", "b", None],
        np.array(["a", "b", pd.NA], object),
        pd.Categorical(["a", "b", None]),
        pa.array(["a", "b", None]).dictionary_encode(),
        np.ma.array([0, 1, 1], mask=[False, False, True]),
    ],
)
def test_a_missing_label_is_no_class(labels):
    with pytest.raises(ValueError, match=r"y\[2\] is (NaN|masked)"):
        MLPClassifier().fit(X[:3], labels)


# Column names

INPUTS = pd.DataFrame(X, columns=["a", "b", "c"])
TARGETS = pd.DataFrame((X[:, :2] > 0).astype(int), columns=["u", "v"])
ROUTES = {
    "itself": lambda model: model,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "copy": copy.copy,
    "scikit-learn": lambda model: type(model).from_sklearn(model.to_sklearn()),
}


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_column_names_survive_and_are_checked(kind, route):
    model = route(kind(warm_start=True, **OPTIONS).fit(INPUTS, TARGETS))
    before = model.predict(INPUTS)
    for method in (model.fit, model.partial_fit, model.score, model.to_mlp().evaluate):
        with pytest.raises(ValueError, match="order"):
            method(INPUTS[["c", "b", "a"]], TARGETS)
        with pytest.raises(ValueError, match="y's columns"):
            method(INPUTS, TARGETS[["v", "u"]])
    np.testing.assert_array_equal(model.predict(INPUTS), before)
    model.set_params(warm_start=False).fit(INPUTS[["c", "a"]], TARGETS[["v", "u"]])  # starts anew


def test_validation_tables_must_match_the_training_ones():
    model = MLPRegressor(early_stopping=True, **OPTIONS)
    with pytest.raises(ValueError, match="order"):
        model.fit(INPUTS, TARGETS, X_val=INPUTS[["c", "b", "a"]], y_val=TARGETS)
    with pytest.raises(ValueError, match="y's columns"):
        model.fit(INPUTS, TARGETS, X_val=INPUTS, y_val=TARGETS[["v", "u"]])
    assert not hasattr(model, "n_features_in_")


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_names_are_learnt_from_the_first_table():
    model = MLPRegressor(**OPTIONS).partial_fit(X, X[:, :2]).partial_fit(INPUTS, TARGETS)
    with pytest.raises(ValueError, match="X's columns"):
        model.predict(INPUTS[["c", "b", "a"]])
    with pytest.raises(ValueError, match="y's columns"):
        model.partial_fit(INPUTS, TARGETS[["v", "u"]])


# standardize

SKEWED = X * [1e4, 1, 1e-3] + [5e4, 0, 0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_scaling_survives_changes_between_fits(dtype):
    inputs = SKEWED.astype(dtype)
    scaled = StandardScaler().fit(inputs.astype("f8")).transform(inputs.astype("f8"))
    model = MLPClassifier(standardize=True, warm_start=True, **OPTIONS)
    oracle = MLPClassifier(warm_start=True, **OPTIONS)
    changes = [
        ({"solver": "lbfgs"}, dtype),
        ({}, dtype),
        ({"solver": "adam"}, "f4" if dtype == "f8" else "f8"),
        ({"activation": "tanh", "backend": "numpy"}, dtype),
        ({"solver": "sgd", "dropout": 0.2, "threads": 1}, dtype),
    ]
    for change, given in changes:
        model.set_params(**change).fit(inputs.astype(given), CLASSES)
        oracle.set_params(**change).fit(scaled.astype(given), CLASSES)
        assert_close(model.predict_proba(inputs), oracle.predict_proba(scaled), 1e-4)
        assert model.predict_proba(inputs).dtype == dtype


def test_standardize_switched_between_calls_keeps_the_predictions():
    inputs, targets = 3 * X + 5, 10 * Y + 50
    model = MLPRegressor(**OPTIONS).fit(inputs, targets).set_params(learning_rate_init=1e-14)
    before = model.predict(inputs)
    error = np.mean((before - targets) ** 2) / 2
    for standardize, unit in [(True, targets.var()), (False, 1)]:
        model.set_params(standardize=standardize, alpha=0).partial_fit(inputs, targets)
        assert_close(model.predict(inputs), before, 1e-9)
        assert model.loss_ == model.best_loss_ == pytest.approx(error / unit)


def test_one_row_gives_no_scaling():
    with pytest.raises(ValueError, match="1 sample"):
        MLPRegressor(standardize=True).partial_fit(X[:1], Y[:1])


def test_the_scaling_honours_sample_weights():
    counts = np.arange(120) % 3
    targets = np.where(counts > 0, Y, -9999)
    options = OPTIONS | {"standardize": True, "solver": "lbfgs"}
    weighted = MLPRegressor(**options).fit(SKEWED, targets, counts)
    repeated = MLPRegressor(**options).fit(SKEWED.repeat(counts, 0), targets.repeat(counts))
    assert_close(weighted.predict(SKEWED), repeated.predict(SKEWED), 1e-8)


@pytest.mark.parametrize(
    ("dtype", "offset", "spread"),
    [
        ("f4", 1.7e9, 0),
        ("f4", 1.7e9, 1e3),
        ("f4", 20240100, 9),
        ("f8", 1.7e18, 0),
        ("f8", 1e9, 1e4),
    ],
)
def test_coefs_equal_predict_whatever_the_offset(dtype, offset, spread):
    inputs = (X * [1, 1, spread] + [0, 0, offset]).astype(dtype)
    tolerance = 1e-5 if dtype == "f4" else 1e-9
    model = MLPRegressor(standardize=True, **OPTIONS).fit(inputs, Y)
    before = model.predict(inputs)
    assert_close(model.to_sklearn().predict(inputs), before, tolerance)
    hidden = np.maximum(inputs @ model.coefs_[0] + model.intercepts_[0], 0)
    assert_close(hidden @ model.coefs_[1][:, 0] + model.intercepts_[1], before, tolerance)

    model.intercepts_[-1] += 1e-3
    assert_close(model.predict(inputs), before + 1e-3, tolerance)
    assert_close(model.to_mlp().predict(inputs)[:, 0], before + 1e-3, tolerance)
    model.set_params(learning_rate_init=1e-14).partial_fit(inputs, Y)
    assert_close(model.predict(inputs), before + 1e-3, tolerance)


# class_weight


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize(
    ("class_weight", "y", "by_row"),
    [
        ({1: 4}, CLASSES, np.where(CLASSES == 1, 4, 1)),
        ({0: 0, 2: 9}, CLASSES, np.array([0, 1, 9])[CLASSES]),
        ("balanced", CLASSES, (40 / np.bincount(CLASSES))[CLASSES]),
        ([{1: 3}, {0: 5}], X[:, :2] > 0, np.where(X[:, :2] > 0, [3, 1], [1, 5]).prod(axis=1)),
    ],
)
@needs_sklearn_1_7
def test_in_a_full_batch_class_weights_equal_sample_weights(
    backend, solver, class_weight, y, by_row
):
    weights = 1 + np.arange(120) % 4
    options = OPTIONS | {"solver": solver, "alpha": 0.5}
    ours = MLPClassifier(class_weight=class_weight, backend=backend, **options).fit(X, y, weights)
    theirs = neural_network.MLPClassifier(**options).fit(X, y, weights * by_row)
    assert ours.loss_ == pytest.approx(theirs.loss_)
    assert_close(ours.predict_proba(X), theirs.predict_proba(X), 1e-8)


# With nothing in X to learn from, the predicted probability is the class's weighted share.
BLANK = np.zeros((2000, 1))
RARE = np.arange(2000) % 100 == 0
PLAIN_SGD = {"hidden_layer_sizes": (), "solver": "sgd", "momentum": 0, "random_state": 0}


@pytest.mark.parametrize("batch_size", [1, 10, 2000])
def test_class_weights_count_the_same_at_any_batch_size(native, batch_size):
    model = MLPClassifier(class_weight="balanced", backend=native, **PLAIN_SGD)
    model.set_params(batch_size=batch_size, learning_rate_init=2e-4 * batch_size, max_iter=80)
    model.set_params(n_iter_no_change=80).fit(BLANK, RARE)
    assert model.predict_proba(BLANK[:1])[0, 1] == pytest.approx(0.5, abs=0.02)


def test_class_weights_count_with_one_row_a_call():
    def step(label):
        model = MLPClassifier(class_weight={1: 7, 2: 0}, learning_rate_init=1e-6, **PLAIN_SGD)
        model.partial_fit(BLANK[:1], [2], classes=[0, 1, 2])
        assert model.t_ == 0
        model.intercepts_ = [np.zeros(3)]
        return model.partial_fit(BLANK[:1], [label]).intercepts_[0][label]

    assert step(1) == pytest.approx(7 * step(0))
    assert step(0) > step(2) == 0


def test_partial_fit_weighs_classes_as_the_fit_before_it_did():
    options = PLAIN_SGD | {"class_weight": {1: 99}, "max_iter": 1, "batch_size": 100}
    whole, in_pieces = (MLPClassifier(shuffle=False, **options).fit(BLANK, RARE) for _ in range(2))
    order = np.argsort(RARE)
    whole.partial_fit(BLANK, RARE[order])
    for rows in order.reshape(20, 100):
        in_pieces.partial_fit(BLANK[rows], RARE[rows])
    assert_close(in_pieces.intercepts_[0], whole.intercepts_[0], 1e-12)


@pytest.mark.parametrize("class_weight", [{0: -1}, {0: np.nan}, {0: 0, 1: 0}, [{0: 1}]])
def test_bad_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match=r"class.weight"):
        MLPClassifier(class_weight=class_weight).fit(BLANK, RARE)
