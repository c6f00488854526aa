"""The tabular estimators, from raw frames to predictions."""

import copy
import datetime as dt
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmlp
from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.interop.onnx import to_onnx
from fastmlp.tabular import member

from .helpers import assert_close

NOISE = 0.3


def shop(rows=2000, seed=0):
    """A raw table, and what its target is made of."""
    random = np.random.default_rng(seed)
    effects = np.random.default_rng(99).standard_normal(60)
    store, hours = random.integers(60, size=rows), random.integers(24 * 400, size=rows)
    X = pd.DataFrame(
        {
            "price": np.exp(3 * random.standard_normal(rows) + 10),
            "member": random.random(rows) < 0.3,
            "colour": random.choice(["red", "green", "blue"], rows),
            "store": [f"store {each}" for each in store],
            "when": pd.Timestamp("2020-01-06") + pd.to_timedelta(hours, "h"),
            "age": np.where(random.random(rows) < 0.2, np.nan, random.integers(18, 80, rows)),
            "noise": random.standard_normal(rows),
            "constant": 1,
            "empty": np.nan,
            "order": [f"order-{seed}-{each}" for each in range(rows)],
        }
    )
    signal = np.log(X.price) / 3 + X.member + (X.colour == "red") + effects[store] + X.age.isna()
    signal += np.cos(hours * np.pi / 12) + (X.when.dt.day_of_week >= 5) + hours / 5000
    return X, signal.to_numpy(float), signal.to_numpy(float) + NOISE * random.standard_normal(rows)


X, SIGNAL, Y = shop()
X_NEW, SIGNAL_NEW, Y_NEW = shop(1000, seed=1)
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y, [5, 6.5])]


def fast(kind=TabularRegressor, **options):
    return kind(**{"effort": "fast", "random_state": 0} | options)


@pytest.fixture(scope="module")
def regressor():
    return TabularRegressor(random_state=0).fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    return fast(TabularClassifier).fit(X, LABELS)


def test_it_learns_from_every_kind_of_column(regressor):
    """Leaving out any one column's effect would cost more than 0.39."""
    assert np.std(regressor.predict(X_NEW) - SIGNAL_NEW) < 0.33
    assert regressor.oof_score_ == pytest.approx(regressor.score(X_NEW, Y_NEW), abs=0.03)


def test_importances_belong_to_the_original_columns(regressor):
    shares = pd.Series(regressor.feature_importances_, regressor.feature_names_in_)
    assert shares.sum() == pytest.approx(1)
    assert shares[["constant", "empty", "order"]].tolist() == [0, 0, 0]
    assert shares["noise"] < shares[["price", "member", "colour", "store", "when", "age"]].min() / 3


def test_one_row_predicts_as_it_does_among_many(regressor):
    one_by_one = [regressor.predict(X_NEW[row : row + 1])[0] for row in range(30)]
    assert_close(one_by_one, regressor.predict(X_NEW)[:30], 1e-5)


def test_unseen_and_extreme_values_give_sane_predictions(regressor):
    odd = X_NEW.assign(
        colour="mauve", store=None, price=np.inf, noise=-1e300, when=pd.NaT, empty="x"
    )
    assert Y.min() <= regressor.predict(odd).min() <= regressor.predict(odd).max() <= Y.max()


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_threads_change_nothing(effort):
    one, two = (fast(effort=effort, threads=n).fit(X[:200], Y[:200]) for n in (1, 2))
    np.testing.assert_array_equal(one.predict(X), two.predict(X))


def test_every_backend_learns(backend):
    assert fast(backend=backend).fit(X[:600], Y[:600]).score(X_NEW, Y_NEW) > 0.7


def test_a_table_too_large_to_encode_at_once_gives_the_same_model(monkeypatch):
    held = fast().fit(X[:500], Y[:500])
    monkeypatch.setattr(member, "HELD_BYTES", 0)
    monkeypatch.setattr(member, "PIECE_BYTES", 200_000)
    assert_close(fast().fit(X[:500], Y[:500]).predict(X), held.predict(X), 0.02)


def test_a_large_table_gets_fewer_networks(monkeypatch):
    monkeypatch.setattr("fastmlp.tabular.recipes.LARGE_ROWS", 100)
    x = np.random.default_rng(0).standard_normal((1000, 2))
    model = TabularRegressor("fast", random_state=0).fit(x, x[:, 0] * x[:, 1])
    assert len(model._ensemble.networks) == 2
    assert model.oof_score_ > 0.95


def test_probabilities_are_calibrated_on_a_rare_class():
    random = np.random.default_rng(0)
    x = random.standard_normal((40_000, 3))
    true = np.exp(np.column_stack([0 * x[:, 0], x[:, 0], x[:, 1] - 4.5]))
    true /= true.sum(axis=1, keepdims=True)
    y = (random.random((len(x), 1)) > true.cumsum(axis=1)).sum(axis=1)
    predicted = fast(TabularClassifier).fit(x[:10_000], y[:10_000]).predict_proba(x[10_000:])
    assert log_loss(y[10_000:], predicted) < log_loss(y[10_000:], true[10_000:]) + 0.006
    assert predicted[:, 2].mean() == pytest.approx((y[:10_000] == 2).mean(), rel=0.1)


def test_twenty_rows_with_a_class_of_one():
    x, y = np.arange(20.0)[:, None], ["a"] * 10 + ["b"] * 9 + ["c"]
    model = TabularClassifier(random_state=0).fit(x, y)
    assert model.predict([[2], [14]]).tolist() == ["a", "b"]
    assert (model.predict_proba(x)[:, 2] > 0).all()


def test_a_few_patterns_repeated_give_their_frequencies():
    x = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 100, axis=0)
    y = np.concatenate([np.arange(100) < ones for ones in (10, 80, 90, 30)])
    predicted = TabularClassifier(random_state=0).fit(x, y).predict_proba(x[::100])
    np.testing.assert_allclose(predicted[:, 1], [0.1, 0.8, 0.9, 0.3], atol=0.05)


@pytest.mark.parametrize("kind", [TabularClassifier, TabularRegressor])
def test_columns_that_say_nothing_give_the_prior(kind):
    y = np.arange(200) % 4 == 0
    model = fast(kind).fit(X[["constant", "empty", "order"]][:200], y)
    predict = model.predict if kind is TabularRegressor else lambda x: model.predict_proba(x)[:, 1]
    np.testing.assert_allclose(predict(X_NEW[["constant", "empty", "order"]]), 0.25, atol=0.03)


@pytest.mark.parametrize(
    ("class_weight", "scale", "expected"),
    [("balanced", 1, 0.5), ({True: 3}, 1, 0.25), (None, 9, 0.5)],
)
def test_class_and_sample_weights_move_the_probabilities(class_weight, scale, expected):
    y = np.arange(2000) % 10 == 0
    model = fast(TabularClassifier, class_weight=class_weight)
    model.fit(X[["noise"]], y, np.where(y, scale, 1))
    assert model.predict_proba(X_NEW[["noise"]])[:, 1].mean() == pytest.approx(expected, abs=0.03)


def test_rows_of_no_weight_are_absent():
    kept, columns = np.arange(300) % 3 > 0, ["price", "colour", "age"]
    weighted = fast().fit(X[columns][:300], np.where(kept, Y[:300], -1e200), kept)
    dropped = fast().fit(X[columns][:300][kept], Y[:300][kept])
    np.testing.assert_array_equal(weighted.predict(X[columns]), dropped.predict(X[columns]))


@pytest.mark.parametrize(
    ("options", "share"),
    [({"loss": "absolute_error"}, 0.5), ({"loss": "quantile", "quantile": 0.9}, 0.9)],
)
def test_quantiles_cover_their_share_everywhere(options, share):
    random = np.random.default_rng(0)
    x = random.random((12_000, 1))
    y = (0.2 + x[:, 0]) * random.exponential(1, len(x))
    below = (y < fast(**options).fit(x[:4000], y[:4000]).predict(x))[4000:]
    for half in (x[4000:, 0] < 0.5, x[4000:, 0] >= 0.5):
        assert below[half].mean() == pytest.approx(share, abs=0.03)


def test_groups_keep_the_score_honest():
    random, groups = np.random.default_rng(0), np.arange(1200) // 20
    x = random.standard_normal((60, 4))[groups] + 0.01 * random.standard_normal((1200, 4))
    y = random.standard_normal(60)[groups]  # it can only be learnt by heart
    assert fast().fit(x, y).oof_score_ > 0.8
    assert fast().fit(x, y, groups=[f"g{each}" for each in groups]).oof_score_ < 0.2


def test_own_validation_rows_give_the_score():
    model = fast().fit(X, Y, X_val=X_NEW, y_val=Y_NEW)
    assert model.oof_score_ == pytest.approx(model.score(X_NEW, Y_NEW), abs=1e-3)
    assert model.oof_score_ > 0.9


def test_the_progress_bar(capsys):
    fast().fit(X[:50], Y[:50])
    assert capsys.readouterr().err == ""
    fast(progress=True).fit(X[:50], Y[:50])
    assert "6/6" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.where(np.arange(2000) == 7, np.nan, Y)}, r"y\[7\] is NaN"),
        ({"y": Y[1:]}, "X has 2000 rows, but y has 1999"),
        ({"sample_weight": -np.ones(2000)}, r"sample_weight\[0\] is -1"),
        ({"groups": np.zeros(2000)}, "at least two"),
        ({"X_val": X_NEW}, "given together"),
        ({"X_val": X_NEW.iloc[:, ::-1], "y_val": Y_NEW}, "the order must be"),
        ({"X": X.rename(columns={"age": "price"})}, "several columns named"),
    ],
)
def test_a_refused_fit_names_the_cause_and_keeps_the_model(regressor, change, message):
    model = copy.copy(regressor)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | change)
    np.testing.assert_array_equal(model.predict(X_NEW), regressor.predict(X_NEW))


def test_pipelines_and_searches():
    chosen = make_column_transformer(("drop", ["noise"]), remainder="passthrough")
    pipeline = make_pipeline(chosen.set_output(transform="pandas"), fast())
    grid = {"tabularregressor__loss": ["squared_error", "absolute_error"]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X, Y)
    linear = LinearRegression().fit(X[["price", "member"]], Y)
    assert search.score(X_NEW, Y_NEW) > 0.9 > linear.score(X_NEW[["price", "member"]], Y_NEW)


@parametrize_with_checks([TabularClassifier("fast"), TabularRegressor("fast")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_files_and_pickles_hold_the_whole_model(request, name, tmp_path):
    model = request.getfixturevalue(name)
    model.save(tmp_path / "model")
    pickled = pickle.dumps(model, 2)
    assert b"fastmlp." not in pickled  # only the public class is named
    for twin in (fastmlp.load(tmp_path / "model"), pickle.loads(pickled)):
        assert twin.get_params() == model.get_params()
        assert twin.oof_score_ == model.oof_score_
        np.testing.assert_array_equal(twin.predict(X_NEW), model.predict(X_NEW), strict=True)


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_onnx_takes_the_raw_columns(request, name):
    model, new = request.getfixturevalue(name), X_NEW.copy()
    new.loc[:9, ["store", "colour"]] = "unseen"
    feed = {name: new[name].to_numpy(object) for name in ("colour", "store", "order")}
    feed["when"] = (new.when - dt.datetime(1970, 1, 1)).dt.total_seconds().to_numpy()
    feed |= {name: new[name].to_numpy(float) for name in new if name not in feed}
    outputs = onnxruntime.InferenceSession(to_onnx(model).SerializeToString()).run(None, feed)
    if name == "regressor":
        assert_close(outputs[0], model.predict(new), 1e-5)
    else:
        assert outputs[0].tolist() == model.predict(new).tolist()
        assert_close(outputs[1], model.predict_proba(new), 1e-4)
