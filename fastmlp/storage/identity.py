"""What tells one training run from another. Each entry is named as an error would name it."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..data.dataset import Data
from ..model.architecture import Architecture
from ..training.cluster import Cluster
from ..training.description import by_argument, describe, formula_digests, plain, to_json
from ..training.fit import Options
from ..training.learner import Learner
from ..training.sources import Sources
from . import state
from .file import checksum
from .migrations import State


def drawn_layers(learner: Learner) -> set[int]:
    """Those whose weights are still the ones that the seed gave."""
    weights = learner.model.weights
    layers = set(range(len(weights)))
    for layer, rows, values in learner.drawn_weights():
        if not np.array_equal(weights[layer][rows], values.astype(learner.architecture.dtype)):
            layers.discard(layer)
    return layers


def model_identity(learner: Learner) -> dict[str, Any]:
    """Under `seed=None`, it is the same whichever seed was drawn."""
    model = learner.model
    identity = by_argument(describe(learner))
    parameters = model.layout.views(model.planes[0])
    arrays = state.plane_views(model.layout, model.live_planes)
    moments = {name: array for name, array in arrays.items() if name not in parameters}
    if learner.recipe.seed_drawn:
        identity["seed"] = None
        for layer in drawn_layers(learner):
            del parameters[model.layout.weight(layer).name]
    return identity | {
        "formulas": formula_digests(learner),
        "starting weights": checksum("", parameters),
        "optimizer state": checksum(to_json(model.clock), moments),
        "scaling": checksum("", state.scaling_arrays(model)),
        "earlier training": list(learner.progress),
    }


def call_identity(options: Options, sources: Sources, cluster: Cluster) -> dict[str, Any]:
    data = None if sources.data is None else sources.data.fingerprint()
    held = None
    if sources.validation is not None and not isinstance(options.validation, float):
        held = sources.validation.data.fingerprint()
    given = {
        "data or sample weights": cluster.gather(data),
        "validation data": cluster.gather(held),
        "class_weight": _class_weights(options.class_weight),
    }
    return plain(options.comparable() | given)


def _class_weights(given: Any) -> Any:
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, Mapping):
        return sorted((int(label), float(weight)) for label, weight in given.items())
    return [float(weight) for weight in given]


def has_weights_of(learner: Learner, saved: State) -> bool:
    """Whether it has the stored parameters, after as many epochs."""
    model = learner.model
    return learner.progress.epochs == saved.header["progress"][0] and all(
        np.array_equal(array, saved.arrays.get(name, ()))
        for name, array in model.layout.views(model.planes[0]).items()
    )


def is_loaded_from(learner: Learner, saved: State) -> bool:
    header, arrays = state.view(learner)
    del header["columns"], header["target_columns"]  # this fit may have added names
    return all(value == saved.header.get(name) for name, value in header.items()) and all(
        np.array_equal(array, saved.arrays.get(name, ())) for name, array in arrays.items()
    )


class WatchedSource:
    """A source of chunks, with a digest of each of its first two passes.

    Two that differ show a source that shuffles or augments, which no later pass can be held to.
    """

    def __init__(self, source: Iterable[Any], architecture: Architecture) -> None:
        self.source = source
        self.architecture = architecture
        self.passes: list[str] = []

    def __iter__(self) -> Iterator[Any]:
        return self._watched_pass() if len(self.passes) < 2 else iter(self.source)

    def _watched_pass(self) -> Iterator[Any]:
        digest = hashlib.sha256()
        for chunk in self.source:
            yield chunk  # first, so that the feed is the one to report a bad chunk
            X, y, *rest = chunk
            data = Data.read(self.architecture, X, y, rest[0] if rest else None, shard=True)
            digest.update(data.fingerprint().encode())
        self.passes.append(digest.hexdigest())

    def matches(self, stored: list[str], feed: Any) -> bool:
        """Whether it may be the source that gave the `stored` passes. It reads `feed` to see."""
        if len(set(stored)) != 1:
            return True
        if self._next_pass(feed) == stored[0]:
            return True
        # After a single pass, it is not yet known whether the source varies.
        may_vary = len(stored) == 1 and not isinstance(self.source, Iterator)
        return may_vary and self._next_pass(feed) != self.passes[0]

    def _next_pass(self, feed: Any) -> str:
        for _ in feed.scan():
            pass
        return self.passes[-1]
