"""scikit-learn's MLP, with its stopping rule and L2 term off."""

import warnings

import numpy as np
from sklearn import neural_network

import fastmlp
from fastmlp.bench.calls import Call
from fastmlp.bench.workload import Workload

REGRESSION_LOSSES = {"mse": "squared_error", "error_energy": "squared_error", "poisson": "poisson"}


def fit(workload: Workload, ours: bool = False) -> Call | None:
    """With `ours`, the same call goes to fastmlp's estimator."""
    library = fastmlp if ours else neural_network
    if workload.activation not in ("identity", "logistic", "tanh", "relu"):
        return None
    if workload.loss in REGRESSION_LOSSES:
        model = library.MLPRegressor(REGRESSION_LOSSES[workload.loss])
    elif workload.loss.endswith("cross_entropy"):
        model = library.MLPClassifier()
    else:
        return None
    model.set_params(
        hidden_layer_sizes=workload.widths[1:-1],
        activation=workload.activation,
        batch_size=workload.batch,
        max_iter=workload.epochs,
        shuffle=workload.rows > workload.batch,
        alpha=0,
        n_iter_no_change=np.inf,
    )
    X, y = workload.data()
    warnings.simplefilter("ignore")
    return lambda: model.fit(X, y), workload.steps
