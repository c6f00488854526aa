"""Means and deviations of the training rows, for `standardize=True`."""

from typing import Any, NamedTuple

import numpy as np

from ..base.errors import OutOfRange
from ..data.dataset import windows
from ..engines.engine import selection
from ..model.affine import Affine
from ..model.architecture import Architecture
from .cluster import Cluster
from .feeds import Feed


class Moments(NamedTuple):
    rows: int = 0
    mean: Any = 0.0
    squares: Any = 0.0  # the sum of squared deviations from the mean

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        centred = values.reshape(len(values), -1).astype(np.float64, order="C")
        mean = centred.mean(axis=0)
        centred -= mean
        return cls(len(values), mean, np.einsum("ij,ij->j", centred, centred))

    @classmethod
    def of_sparse(cls, rows: Any) -> "Moments":
        """About zero, since centring would fill the matrix."""
        squares = np.bincount(rows.indices, rows.values.astype("f8") ** 2, rows.shape[1])
        return cls(len(rows), np.zeros_like(squares, "f8"), squares)

    def merged(self, other: "Moments") -> "Moments":
        if not other.rows:
            return self
        rows, gap = self.rows + other.rows, other.mean - self.mean
        squares = self.squares + other.squares + gap * (gap * (self.rows * other.rows / rows))
        return Moments(rows, self.mean + gap * (other.rows / rows), squares)

    def affine(self) -> Affine:
        deviation = np.sqrt(self.squares / self.rows)
        constant = deviation <= 1e-12 * abs(self.mean)
        return Affine(self.mean, 1 / np.where(constant, 1, deviation))


def measure_scaling(
    architecture: Architecture, feed: Feed, cluster: Cluster
) -> tuple[Affine, Affine | None]:
    """The scaling of the inputs, and of the targets if the loss allows it."""
    inputs, targets = Moments(), Moments()
    with np.errstate(all="ignore"):
        for data, order in feed.scan():
            for window in windows(len(order), 64 if data.sparse else architecture.layers[0]):
                part = data.take(selection(order[window]))
                inputs = inputs.merged(
                    (Moments.of_sparse if part.sparse else Moments.of)(part.inputs)
                )
                if architecture.standardizes_targets:
                    targets = targets.merged(Moments.of(part.targets))
            if not np.isfinite(np.sum(inputs.squares) + np.sum(targets.squares)):
                raise data.explain(
                    architecture, OutOfRange("the data's variance overflows float64")
                )
    shards, inputs, targets = cluster.gather((inputs, targets)), Moments(), Moments()
    for shard_inputs, shard_targets in shards:
        inputs, targets = inputs.merged(shard_inputs), targets.merged(shard_targets)
    return inputs.affine(), targets.affine() if targets.rows else None
