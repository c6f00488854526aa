"""Bringing the state that an earlier release stored up to today's format."""

import json
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..training.description import CUSTOM, by_argument

FORMAT_VERSION = 2
PLANE_PREFIXES = ("", "moment1.", "moment2.")  # of the arrays' names


class State(NamedTuple):
    """A JSON-ready header and unpadded arrays. See docs/file-format.md."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def require_known(version: Any) -> None:
    if str(version) not in [str(known) for known in range(1, FORMAT_VERSION + 1)]:
        raise ValueError(f"its format version is {version}; a newer fastmlp may read it")


def migrated(state: State) -> State:
    version = state.header.get("version", 1)  # the first format's header held none
    require_known(version)
    if version == 1:
        state = _from_version_1(state)
    return state


def _from_version_1(state: State) -> State:
    header: dict[str, Any] = state.header | {"version": 2, "target_columns": None}
    header["recipe"] = header["recipe"] | {"seed_drawn": False}
    arrays = dict(state.arrays)
    if "run" in header:
        header["run"] = _run_from_version_1(header)
    if "best" in arrays:
        arrays |= _best_from_version_1(header["layers"], arrays.pop("best"))
    return State(header, arrays)


def _run_from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    old = header["run"]
    history, first_epoch = old["history"], old["first_epoch"]
    call = {name: json.loads(text) for name, text in old["call"].items()}
    call["recipe"]["seed_drawn"] = False
    options = "batch_size", "shuffle", "patience", "min_delta", "validation"
    rates = []
    if call["recipe"]["schedule"] == CUSTOM:
        rates = list(enumerate(history["lr"], first_epoch))
    best = None
    if old["best_clock"] is not None:
        epochs = first_epoch + history["best_epoch"] + 1
        best = {
            "clock": old["best_clock"],
            "progress": [epochs, *header["progress"][1:]],
            "rule": None,  # not stored
        }
    return {
        "start": by_argument(call),
        "call": {name: call[name] for name in options},
        "format_1": {"first_epoch": first_epoch, "sampled_data": call["data"]},
        "epochs": len(history["loss"]),  # at least
        "finished": old["finished"],
        "stopped_by_callback": False,
        "history": history,
        "best": best,
        "rates": rates,
        "later_rates": None,
        "passes": [],
    }


def _best_from_version_1(layers: list[int], packed: np.ndarray) -> dict[str, np.ndarray]:
    """Each row of `packed` is a plane: all weights, then all biases."""
    shapes: dict[str, tuple[int, ...]] = {
        f"weight.{i}": shape for i, shape in enumerate(pairwise(layers))
    }
    shapes |= {f"bias.{i}": (width,) for i, width in enumerate(layers[1:])}
    arrays = {}
    for prefix, plane in zip(PLANE_PREFIXES, packed, strict=False):
        start = 0
        for name, shape in shapes.items():
            stop = start + int(np.prod(shape))
            arrays[f"best.{prefix}{name}"] = plane[start:stop].reshape(shape)
            start = stop
    return arrays
