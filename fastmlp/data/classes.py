"""Which class each row has, and weights by class."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..base.checks import real_in
from ..formulas.losses import NON_NEGATIVE
from ..formulas.outputs import softmax
from ..model.architecture import Architecture
from .arrays import real_array
from .dataset import Data, check_values


def class_count(architecture: Architecture) -> int:
    """0 unless each row has one class: under softmax, or with a single yes-or-no output."""
    outputs = architecture.layers[-1]
    if architecture.output is softmax:
        return outputs
    if outputs == 1 and architecture.target_range == (0, 1):
        return 2
    return 0


def row_classes(data: Data, architecture: Architecture, rows: slice = slice(None)) -> Any:
    """None if there are no classes. Bad labels are clipped here, and reported by the engine."""
    count = class_count(architecture)
    if count == 0:
        return None
    targets = data.targets[rows]
    if architecture.output is softmax and not data.labelled:
        return targets.argmax(axis=1)
    labels = np.nan_to_num(targets.ravel().astype("f8"))
    return labels.clip(0, count - 1).round().astype(np.intp)


def _require_classes(architecture: Architecture) -> int:
    count = class_count(architecture)
    if count == 0:
        raise ValueError(
            f"class_weight needs one class a row, which {architecture.loss} here lacks"
        )
    return count


def class_totals(data: Data, architecture: Architecture, mask: np.ndarray | None) -> np.ndarray:
    """The weight of each class's rows, among those where `mask` is true."""
    count = _require_classes(architecture)
    rows = slice(None) if mask is None else mask
    classes = row_classes(data, architecture)
    return np.bincount(classes[rows], data.row_weights(rows), minlength=count)


def balanced_table(totals: np.ndarray) -> np.ndarray:
    """Weights that give all classes the same total. An absent class weighs as the rarest does."""
    if not totals.any():
        return np.ones(len(totals))
    rarest = totals[totals > 0].min()
    return rarest / np.maximum(totals, rarest)


def class_table(architecture: Architecture, class_weight: Any) -> np.ndarray:
    """Each class's weight from a mapping or a list, as a share of the largest."""
    count = _require_classes(architecture)
    if isinstance(class_weight, Mapping):
        if unknown := set(class_weight) - set(range(count)):
            raise ValueError(f"class_weight names {unknown}, but classes run from 0 to {count - 1}")
        given = [real_in(f"class_weight[{c}]", class_weight.get(c, 1)) for c in range(count)]
        table = np.array(given)
    else:
        table = real_array("class_weight", class_weight).astype("f8")
        if table.shape != (count,):
            raise ValueError(f"class_weight has shape {table.shape}, not ({count},)")
        check_values("class_weight", table, NON_NEGATIVE, table.dtype, "weights run")
    return table / table.max() if table.any() else table


def class_weighted(data: Data, architecture: Architecture, table: np.ndarray) -> Data:
    """With each row's factor multiplied by its class's weight."""
    factors = table[row_classes(data, architecture)]
    if data.factors is not None:
        factors *= data.factors
    return data.reweighted(weights=data.weights, factors=factors)
