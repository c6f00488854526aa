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
    if architecture.output is softmax:
        return architecture.layers[-1]
    return 2 if (architecture.target_range, architecture.layers[-1]) == ((0, 1), 1) else 0


def row_classes(data: Data, architecture: Architecture, rows: slice = slice(None)) -> Any:
    """None if there are no classes. Bad labels are clipped here, and reported by the engine."""
    targets, count = data.targets[rows], class_count(architecture)
    if not count:
        return None
    if architecture.output is softmax and not data.labelled:
        return targets.argmax(axis=1)
    return np.nan_to_num(targets.ravel().astype("f8")).clip(0, count - 1).round().astype(np.intp)


def _require_classes(architecture: Architecture) -> int:
    if not (count := class_count(architecture)):
        raise ValueError(
            f"class_weight needs one class a row, which {architecture.loss} here lacks"
        )
    return count


def class_counts(data: Data, architecture: Architecture, held_out: np.ndarray | None) -> np.ndarray:
    count, classes = _require_classes(architecture), row_classes(data, architecture)
    return np.bincount(classes if held_out is None else classes[~held_out], minlength=count)


def class_table(architecture: Architecture, class_weight: Any, counts: Any) -> np.ndarray:
    """Each class's weight, from "balanced", a mapping or a list."""
    count = _require_classes(architecture)
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(f"unknown class_weight {class_weight!r}: use 'balanced' or numbers")
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
    if isinstance(class_weight, Mapping):
        if unknown := set(class_weight) - set(range(count)):
            raise ValueError(f"class_weight names {unknown}, but classes run from 0 to {count - 1}")
        return np.array(
            [real_in(f"class_weight[{c}]", class_weight.get(c, 1)) for c in range(count)]
        )
    table = real_array("class_weight", class_weight).astype("f8")
    if table.shape != (count,):
        raise ValueError(f"class_weight has shape {table.shape}, not ({count},)")
    check_values("class_weight", table, NON_NEGATIVE, architecture.dtype)
    return table


def class_weighted(data: Data, architecture: Architecture, table: np.ndarray) -> Data:
    weights = table[row_classes(data, architecture)]
    weights = weights if data.weights is None else weights * data.weights
    return Data(data.inputs, data.targets, weights, data.labelled)
