"""To and from scikit-learn's own estimators, which have no public way to be given a model."""

import copy
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.preprocessing import LabelBinarizer

from .carryover import Carryover
from .network import Network

SKLEARN_ACTIVATIONS = ("identity", "logistic", "tanh", "relu")


def unfitted_twin(counterpart: Any, parameters: dict[str, Any], network: Network) -> Any:
    functions = network.learner.architecture.activations
    names = {each.name for each in functions}
    if len(names) > 1 or not all(
        each.builtin and each.name in SKLEARN_ACTIVATIONS for each in functions
    ):
        raise ValueError(
            f"scikit-learn takes one of {SKLEARN_ACTIVATIONS} for all layers, "
            f"not {parameters['activation']}"
        )
    twin = counterpart()
    shared = {name: parameters[name] for name in twin.get_params()}
    shared["activation"] = names.pop() if names else "identity"
    if shared["solver"] == "adamw":
        shared["solver"] = "adam"
    if shared["learning_rate"] == "cosine":
        shared["learning_rate"] = "constant"
    poisson = network.blueprint.output == "exp"
    if "loss" in shared:
        shared["loss"] = "poisson" if poisson else "squared_error"
    elif poisson:
        raise ValueError("this version of scikit-learn has no Poisson loss")
    return twin.set_params(**shared)


def fitted_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Copies of the public ones, but for the weights."""
    return {
        name: copy.deepcopy(value)
        for name, value in dict(attributes).items()
        if name.endswith("_") and name not in ("coefs_", "intercepts_")
    }


def fill_twin(
    twin: Any, attributes: dict[str, Any], network: Network, carryover: Carryover
) -> None:
    vars(twin).update(fitted_attributes(attributes))
    twin.coefs_, twin.intercepts_ = network.model.lock.read(network.export)
    twin._best_coefs = copy.deepcopy(twin.coefs_)
    twin._best_intercepts = copy.deepcopy(twin.intercepts_)
    twin._no_improvement_count = carryover.stalls
    # scikit-learn has no place for these, and leaves them alone until `carryover_of` reads them.
    twin._fastmlp_columns = carryover.input_names, carryover.target_names
    if hasattr(twin, "classes_"):
        multilabel = network.layers[-1] > 1 and network.blueprint.output == "logistic"
        twin._label_binarizer = label_binarizer(twin.classes_, multilabel, carryover.sparse_labels)


def carryover_of(other: Any) -> Carryover:
    input_names, target_names = getattr(other, "_fastmlp_columns", (None, None))
    sparse_labels = hasattr(other, "classes_") and other._label_binarizer.sparse_input_
    return Carryover(
        input_names=input_names, target_names=target_names, sparse_labels=sparse_labels
    )


def label_binarizer(classes: np.ndarray, multilabel: bool, sparse: bool) -> LabelBinarizer:
    """As scikit-learn's classifier would have fitted it."""
    if not multilabel:
        return LabelBinarizer().fit(classes)
    row = np.ones((1, len(classes)), int)
    return LabelBinarizer().fit(scipy.sparse.csr_array(row) if sparse else row)
