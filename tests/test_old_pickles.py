"""Pickles that fastmlp 0.1.0 wrote. old_pickle_cases.py says how they were made."""

import io
import lzma
import pickle
import sys

import joblib
import numpy as np
import pytest
import scipy.sparse

from fastmlp import MLP, MLPClassifier

from .helpers import ROOT, assert_close, run_python
from .old_pickle_cases import CASES, FORMULAS, FRAME, SETTINGS, VALUES, X, outputs
from .user_formulas import log_cosh, softsign

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]

SAMPLES = pickle.loads(lzma.decompress((ROOT / "tests/data/pickles-0.1.0.xz").read_bytes()))
WRITERS = [0, 1, 2, 3, 4, 5, "joblib"]


def opened(name, writer=4):
    stored = SAMPLES[name][writer]
    return joblib.load(io.BytesIO(stored)) if writer == "joblib" else pickle.loads(stored)


def assert_outputs(model, name, when):
    single = getattr(model, "dtype", None) == np.float32 or "float32" in name
    for actual, expected in zip(
        outputs(model, CASES[name].inputs), SAMPLES[name][when], strict=True
    ):
        assert_close(actual, expected, 1e-5 if single else 1e-9)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", CASES)
def test_it_predicts_the_same_and_trains_on(name, writer, monkeypatch):
    if writer in (0, 1, 2, 3):  # these hold only the names of a user's formulas
        monkeypatch.setattr(sys.modules["__main__"], "softsign", softsign, raising=False)
        monkeypatch.setattr(sys.modules["__main__"], "log_cosh", log_cosh, raising=False)
    model = opened(name, writer)
    again = pickle.loads(pickle.dumps(model))
    for each in (model, again):
        assert_outputs(each, name, "before")
        CASES[name].train(each)
        assert_outputs(each, name, "after")


def test_a_formula_that_was_not_stored_is_asked_for():
    with pytest.raises(ValueError, match=r"'softsign'.*import that name"):
        opened("mlp with own formulas", 2)
    loss, _, _ = opened("formulas", 2)
    with pytest.raises(ValueError, match="protocol below 4"):
        MLP("3-1", loss=loss).fit(X, VALUES)


@pytest.mark.parametrize("writer", WRITERS)
def test_settings_and_unfitted_estimators(writer):
    assert opened("settings", writer) == SETTINGS
    assert (
        opened("unfitted", writer).get_params() == MLPClassifier(7, "tanh", alpha=0.5).get_params()
    )


def test_formulas_train_as_new_ones_do():
    def trained(loss, *activations):
        net = MLP("3-4-4-1", activations, loss)
        net.fit(X, VALUES, 2)
        return net.get_parameters()

    np.testing.assert_array_equal(trained(*opened("formulas")), trained(*FORMULAS))


@pytest.mark.parametrize("name", ["mlp with scaling and names", "classifier with names"])
def test_column_names_are_still_checked(name):
    with pytest.raises(ValueError, match="order"):
        opened(name).predict(FRAME[["c", "b", "a"]])


def test_sparse_labels_stay_sparse():
    assert scipy.sparse.issparse(opened("classifier with sparse labels").predict(X))


@pytest.mark.parametrize("name", ["mlp", "regressor with edits"])
def test_it_opens_before_fastmlp_is_imported(name, tmp_path):
    (tmp_path / "model").write_bytes(SAMPLES[name][4])
    code = """
        import pickle, sys
        with open(sys.argv[1], "rb") as file:
            print(*pickle.load(file).predict([[0, 1, 2]]).ravel())
    """
    printed = np.array(run_python(code, tmp_path / "model").split(), float)
    assert_close(printed, opened(name).predict([[0, 1, 2]]).ravel(), 1e-6)
