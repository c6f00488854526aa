"""What the exports need to know about `standardize`."""

import numpy as np

from ..model.affine import Affine

# A mean of 32 deviations costs five bits when the scaling is rounded, or folded into weights.
MILD_OFFSET = 32
# Weights times such a scale, or times its square, stay far inside float32's range.
MILD_SCALE = 2.0**40


def is_mild(scaling: Affine | None) -> bool:
    """Whether it may be done in the network's dtype. `predict` does it in float64."""
    if scaling is None:
        return True
    near_zero = np.abs(scaling.shift * scaling.scale) <= MILD_OFFSET
    in_range = (scaling.scale >= 1 / MILD_SCALE) & (scaling.scale <= MILD_SCALE)
    return bool(np.all(near_zero & in_range))
