"""The models in data/pickles-0.1.0.xz, and what is done with each once it is open.

To make that file anew, run this script from a checkout of fastmlp 0.1.0 (commit bf74e28):
`PYTHONPATH=. python path/to/old_pickle_cases.py path/to/pickles-0.1.0.xz`.
"""

import io
import lzma
import pickle
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
import scipy.sparse

import fastmlp
from fastmlp import MLP, MLPClassifier, MLPRegressor
from tests.user_formulas import log_cosh, softsign

# Stored, since the models recognise their data by its bits, and sines differ between systems.
X = np.load(Path(__file__).parent / "data" / "pickles-0.1.0-inputs.npy")  # (60, 3)
VALUES = X[:, 0] * X[:, 1] + 10
CLASSES = np.digitize(X[:, 0], [-0.4, 0.4])
WORDS = np.array(["low", "middle", "high"])[CLASSES]
LABELS = scipy.sparse.csr_array((X > [0, 0, 5]).astype(int))
WEIGHTS = 1 + np.arange(60) % 3
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
SINGLE = X.astype(np.float32)


class Case(NamedTuple):
    make: Callable
    train: Callable  # done before it is pickled, and again afterwards
    inputs: object = X
    edit: Callable = lambda model: None


def outputs(model, inputs):
    """Its predictions, and for an estimator its last loss and its counts too."""
    predicted = getattr(model, "predict_proba", model.predict)(inputs)
    counts = [getattr(model, name, 0) for name in ("loss_", "n_iter_", "t_")]
    scores = getattr(model, "validation_scores_", None) or []
    return [np.ravel(predicted).tolist(), [float(each) for each in counts + scores]]


def regressor(**options):
    defaults = {"hidden_layer_sizes": 4, "max_iter": 5, "batch_size": 20, "random_state": 0}
    return lambda: MLPRegressor(**defaults | {"learning_rate_init": 0.02} | options)


def classifier(**options):
    defaults = {"hidden_layer_sizes": 4, "max_iter": 5, "batch_size": 20, "random_state": 0}
    return lambda: MLPClassifier(**defaults | {"learning_rate_init": 0.02} | options)


def prune(model):
    model.coefs_[0][1] = 0
    model.intercepts_[1] = model.intercepts_[1] + 1


def four_steps(model):
    for _ in range(4):
        model.partial_fit(X, VALUES)


CASES = {
    "mlp": Case(
        lambda: MLP("3-5-3", "gelu", dropout=0.2, schedule=fastmlp.CosineDecay(9), seed=4),
        lambda net: net.fit(X, CLASSES, 3, 16),
    ),
    "mlp with scaling and names": Case(
        lambda: MLP(
            "3-4-1",
            loss=2 * fastmlp.losses.huber(delta=0.5) + fastmlp.losses.mse,
            optimizer=fastmlp.SGD(0.05, momentum=0.9),
            schedule=fastmlp.ReduceOnPlateau(0.5, patience=0, threshold=0.3),
            standardize=True,
            dtype="float64",
        ),
        lambda net: net.fit(FRAME, VALUES, 4, 16),
        FRAME,
    ),
    "mlp with own formulas": Case(
        lambda: MLP("3-4-4-1", [softsign, "tanh"], log_cosh(sharpness=2), fastmlp.AdamW(0.02)),
        lambda net: net.fit(X, VALUES, 3, 16),
    ),
    "perceptron": Case(
        lambda: fastmlp.Perceptron(3, activation="signum"),
        lambda unit: unit.fit(X, np.where(CLASSES == 2, 1, -1), 1),
    ),
    "classifier with names": Case(
        classifier(standardize=True, dropout=0.2),
        lambda model: model.partial_fit(FRAME, WORDS, classes=np.unique(WORDS)),
        FRAME,
    ),
    "classifier with early stopping": Case(
        classifier(early_stopping=True, warm_start=True, validation_fraction=0.3, monitor="loss"),
        lambda model: model.fit(X, CLASSES == 1, WEIGHTS),
    ),
    "classifier with sparse labels": Case(
        classifier(activation=fastmlp.activations.tanh, warm_start=True),
        lambda model: model.fit(X, LABELS),
    ),
    "regressor with scaling in float32": Case(
        regressor(standardize=True), lambda model: model.partial_fit(SINGLE, VALUES), SINGLE
    ),
    "regressor with edits": Case(regressor(standardize=True), four_steps, X, prune),
    "regressor with own formulas": Case(
        regressor(activation=[softsign], loss="quantile"), four_steps
    ),
    "regressor with an adaptive rate": Case(
        regressor(solver="sgd", learning_rate="adaptive", tol=1e3, n_iter_no_change=1), four_steps
    ),
    "regressor with a falling rate": Case(
        regressor(solver="sgd", learning_rate="invscaling", power_t=0.2), four_steps
    ),
    "regressor with own validation rows": Case(
        regressor(early_stopping=True, warm_start=True),
        lambda model: model.fit(X[:40], VALUES[:40], X_val=X[40:], y_val=VALUES[40:]),
    ),
    "regressor with lbfgs": Case(
        regressor(solver="lbfgs", warm_start=True, loss="poisson"),
        lambda model: model.fit(X, VALUES),
    ),
}
SETTINGS = {
    "history": fastmlp.History([2.0, 1.0], [3.0, 4.0], [0.1, 0.1], 0, True),
    "optimizers": [fastmlp.SGD(0.1, 0.9, True), fastmlp.Adam(0.2), fastmlp.AdamW(0.3)],
    "schedules": [
        fastmlp.StepDecay(3),
        fastmlp.ExponentialDecay(0.9),
        fastmlp.CosineDecay(5, 1),
        fastmlp.ReduceOnPlateau(0.5),
    ],
}
FORMULAS = [3 * fastmlp.losses.quantile(q=0.8) + log_cosh, fastmlp.activations.silu, softsign]


def pickles(value):
    by_joblib = io.BytesIO()
    joblib.dump(value, by_joblib)
    by_protocol = {protocol: pickle.dumps(value, protocol) for protocol in range(6)}
    return by_protocol | {"joblib": by_joblib.getvalue()}


def write(path):
    samples = {
        "settings": pickles(SETTINGS),
        "formulas": pickles(FORMULAS),
        "unfitted": pickles(MLPClassifier(7, "tanh", alpha=0.5)),
    }
    for name, case in CASES.items():
        model = case.make()
        case.train(model)
        case.edit(model)
        samples[name] = pickles(model)
        samples[name]["before"] = outputs(model, case.inputs)
        case.train(model)
        samples[name]["after"] = outputs(model, case.inputs)
    with lzma.open(path, "wb") as file:
        pickle.dump(samples, file)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(sys.argv[1])
