"""What one call to `fit` or `partial_fit` leaves for the next, beside the public attributes."""

from dataclasses import dataclass

import numpy as np

from ..data.columns import Names


@dataclass
class Carryover:
    """Plain values, since pickles hold them by these names. Replace them; never edit one."""

    # Column names. Those of X are here only if `feature_names_in_` does not hold them.
    input_names: Names = None
    target_names: Names = None
    sparse_labels: bool = False  # multilabel y was sparse, so predictions are too

    # The learning rate, and the `Options.rate_settings` that led to it. None with no optimizer.
    rate: float | None = None
    rate_settings: tuple[str, float, float] | None = None

    # The stopping rule: epochs without a gain, in "training" loss or validation "score" or "loss".
    stalls: int = 0
    watched: str | None = None
    validation_fingerprint: str | None = None

    # The rows of X that early stopping holds out, and a fingerprint of their inputs.
    held_rows: np.ndarray | None = None
    held_fingerprint: str | None = None

    # The last `ClassWeights.table`, and the mean that its weights are divided by.
    class_table: np.ndarray | None = None
    class_mean: float = 1.0
