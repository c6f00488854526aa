"""A tabular estimator as versioned plain data: in a pickle, and in a file."""

from numbers import Integral
from typing import Any

import numpy as np

from ..storage import file
from ..storage.migrations import FORMAT_VERSION, State, require_known
from .ensemble import Ensemble


def to_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    if "_ensemble" in attributes:
        attributes["_ensemble"] = attributes["_ensemble"].to_plain()
    return attributes | {"_version": FORMAT_VERSION}


def from_pickle(state: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(state)
    require_known(str(attributes.pop("_version")))
    if "_ensemble" in attributes:
        header, arrays = attributes["_ensemble"]
        attributes["_ensemble"] = Ensemble.from_plain(header, arrays, attributes["backend"])
    return attributes


def _plain_parameters(estimator: Any) -> dict[str, Any]:
    """As JSON can hold them. The backend and the threads belong to the machine."""
    parameters = estimator.get_params()
    del parameters["backend"], parameters["threads"]
    if not isinstance(parameters["random_state"], Integral):
        parameters["random_state"] = None
    if not isinstance(parameters["categorical_features"], (str, Integral, type(None))):
        parameters["categorical_features"] = list(parameters["categorical_features"])
    if hasattr(parameters.get("class_weight"), "items"):  # JSON's keys could only be text
        parameters["class_weight"] = list(parameters["class_weight"].items())
    return parameters


def save(estimator: Any, path: file.Path) -> None:
    ensemble, arrays = estimator._ensemble.to_plain()
    fitted = {}
    for name, value in vars(estimator).items():
        if name.endswith("_") and isinstance(value, np.ndarray):
            listed = value.astype(str) if value.dtype.kind in "SM" else value
            fitted[name] = {"dtype": value.dtype.str, "values": listed.tolist()}
        elif name.endswith("_"):
            fitted[name] = value
    description = {
        "task": estimator._task,
        "parameters": _plain_parameters(estimator),
        "fitted": fitted,
        "ensemble": ensemble,
    }
    file.write(path, State({"version": FORMAT_VERSION, "tabular": description}, arrays))


def rebuild(kinds: dict[str, Any], saved: State, backend: str, threads: int | None) -> Any:
    """`kinds` has the estimators' classes, by task."""
    description = saved.header["tabular"]
    parameters = description["parameters"]
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    estimator = kinds[description["task"]](**parameters, backend=backend, threads=threads)
    for name, value in description["fitted"].items():
        if not name.endswith("_") or name.startswith("_"):
            raise LookupError(f"{name} is no fitted attribute")
        if isinstance(value, dict):
            value = np.array(value["values"], value["dtype"])
        setattr(estimator, name, value)
    estimator._ensemble = Ensemble.from_plain(description["ensemble"], saved.arrays, backend)
    return estimator
