"""The scaling for `standardize=True`, which `coefs_` must be able to hold."""

import numpy as np

from ..model.affine import Affine
from ..model.architecture import Architecture
from ..training.cluster import Cluster
from ..training.scaling import measure_scaling
from .stochastic import ReshuffledFeed

LARGE_OFFSET = 1e3


def foldable_scaling(
    architecture: Architecture, feed: ReshuffledFeed
) -> tuple[Affine, Affine | None]:
    """Of the inputs and of the targets. A large constant column is also divided by its value.

    Centred, it is 0 whatever its scale. But folding adds offset × scale × weight to a bias, and
    under a scale of 1 a Unix time would leave that bias few digits, or none.
    """
    (shift, scale), targets = measure_scaling(architecture, feed, Cluster())
    data, rows = feed.data, feed.rows
    if (weights := data.row_weights(rows)) is not None:
        rows = rows[weights > 0]
    for column in np.flatnonzero((scale == 1) & (abs(shift) > LARGE_OFFSET)):
        offset = abs(shift[column])
        if np.ptp(data.inputs[rows, column]) <= 1e-12 * offset:  # or else its deviation is 1
            scale[column] = 1 / offset
    return Affine(shift, scale), targets
