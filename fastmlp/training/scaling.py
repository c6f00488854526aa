"""Means and deviations of the training rows, for `standardize=True`."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..base.errors import OutOfRange
from ..data.dataset import Data, windows
from ..data.moments import Majority, Moments, weight_apart
from ..engines.engine import Order, selection
from ..model.affine import Affine
from ..model.architecture import Architecture
from .cluster import Cluster
from .feeds import Feed

# Shares of the rows that depart from a column's usual value. Up to the first the column is rare,
# from the second it is ordinary, and in between its variance moves from one rule to the other.
RARE_SHARE, ORDINARY_SHARE = 0.1, 0.2
LARGE_OFFSET = 1e3
SPARSE_ROW_ENTRIES = 64  # assumed, to size a window of sparse rows


def measure_scaling(
    architecture: Architecture, feed: Feed, cluster: Cluster
) -> tuple[Affine, Affine | None]:
    """The scaling of the inputs, and of the targets if the loss allows it.

    Rows count by weight × factor, as they do in the loss.
    """
    inputs, targets, majority = Moments(), Moments(), Majority()
    for data, order in feed.scan():
        with np.errstate(all="ignore"):  # a bad value shows in the variance
            for part, weights in _weighted_parts(data, order):
                inputs = inputs.merged(Moments.of(part.inputs, weights))
                majority = majority.merged(Majority.of(part.inputs, weights))
                if architecture.standardizes_targets:
                    targets = targets.merged(Moments.of(part.targets, weights))
        if not (inputs.is_finite and targets.is_finite):
            raise data.explain(architecture, OutOfRange("the data's variance overflows float64"))

    inputs = _over_ranks(inputs, cluster)
    targets = _over_ranks(targets, cluster)
    majority = _over_ranks(majority, cluster)
    if inputs.weight == 0:
        raise OutOfRange("all sample weights of the training rows are zero")
    inputs = _with_rare_columns_widened(inputs, majority, feed, cluster)
    # Centred, a constant column is 0 whatever its scale. But an export adds offset × scale × weight
    # to a bias, and under a scale of 1 a Unix time would leave that bias few digits, or none.
    offsets = abs(inputs.mean)
    input_scaling = _affine(inputs, np.where(offsets > LARGE_OFFSET, offsets, 1))
    return input_scaling, _affine(targets, 1) if architecture.standardizes_targets else None


def _weighted_parts(data: Data, order: Order) -> Iterator[tuple[Data, np.ndarray | None]]:
    """Windows of the rows that weigh something, each with its weights."""
    width = SPARSE_ROW_ENTRIES if data.sparse else data.inputs.shape[1]
    for window in windows(len(order), width):
        part = data.take(selection(order[window]))
        weights = part.row_weights()
        if weights is None or (weights > 0).all():
            yield part, weights
        elif len(present := np.flatnonzero(weights > 0)) > 0:
            yield part.take(present), weights[present]


def _over_ranks(statistic: Any, cluster: Cluster) -> Any:
    return functools.reduce(type(statistic).merged, cluster.gather(statistic))


def _with_rare_columns_widened(
    moments: Moments, majority: Majority, feed: Feed, cluster: Cluster
) -> Moments:
    """Measure a mostly constant column on the rows that depart from its usual value.

    A 0/1 column that is 1 in one row of 2,000 has a deviation of 1/45. Divided by that, its few
    ones would drown every other input. Measured in this way, they stay 1 above the zeros.
    """
    suspected = (majority.lead > moments.weight / 8) & ~moments.is_constant
    columns = np.flatnonzero(suspected)
    if len(columns) == 0:
        return moments

    # The vote has only estimated. A second pass counts, so the pieces' sizes make no difference.
    usual = majority.value[columns]
    apart = np.zeros(len(columns))
    for data, order in feed.scan():
        for part, weights in _weighted_parts(data, order):
            apart += weight_apart(part.inputs, weights, columns, usual)
    share = np.sum(cluster.gather(apart), axis=0) / moments.weight

    ordinary = moments.variance[columns]
    about_usual = ordinary + np.square(moments.mean[columns] - usual)
    rare = np.divide(about_usual, share, out=ordinary.copy(), where=share > 0)
    rarity = np.interp(share, [RARE_SHARE, ORDINARY_SHARE], [1, 0])
    variance = moments.variance.copy()
    variance[columns] += rarity * (rare - ordinary)
    return moments._replace(variance=variance)


def _affine(moments: Moments, if_constant: Any) -> Affine:
    deviation = np.where(moments.is_constant, if_constant, np.sqrt(moments.variance))
    return Affine(moments.mean, 1 / deviation)
