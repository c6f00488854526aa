"""`Data`: inputs, targets and sample weights whose shapes fit a network.

Shapes are checked here, before any kernel sees them. Values are checked by the engines as they
gather each batch, which costs no extra pass; `Data.explain` then names the culprit.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..base.errors import OutOfRange
from ..formulas.losses import NON_NEGATIVE
from ..formulas.objective import ANY_REAL, Range
from ..formulas.outputs import softmax
from ..model.architecture import Architecture
from .arrays import NATIVE_DTYPES, SparseRows, in_native_dtype, is_sparse, place, real_array

WINDOW_BYTES = 1 << 22  # the most that one pass over the data holds at a time
SAMPLED_ROWS = 1024


def windows(rows: int, columns: int) -> Iterator[slice]:
    size = max(1, WINDOW_BYTES // (8 * columns))
    return (slice(start, start + size) for start in range(0, rows, size))


def finite_range(limits: Range, dtype: np.dtype) -> Range:
    largest = float(np.finfo(dtype).max)
    return max(limits[0], -largest), min(limits[1], largest)


def target_range(architecture: Architecture, labelled: bool) -> Range:
    return (0, architecture.layers[-1] - 1) if labelled else architecture.target_range


def check_values(
    name: str, array: np.ndarray, limits: Range, dtype: np.dtype, rule: str = ""
) -> None:
    """Raise on the first value that is not finite and within limits once it is in `dtype`."""
    low, high = finite_range(limits, dtype)
    for window in windows(len(array), max(1, array[:1].size)):
        with np.errstate(over="ignore"):
            values = array[window].astype(dtype, copy=False)
        if low <= values.min() and values.max() <= high:
            continue
        index = np.argwhere(~((values >= low) & (values <= high)))[0]
        value, converted = array[window][tuple(index)], values[tuple(index)]
        index[0] += window.start
        if np.isnan(value):
            cause = "NaN (a missing value); it must be finite"
        elif np.isinf(value):
            cause = f"{value} (infinity); it must be finite"
        elif np.isinf(converted):
            cause = f"{value}, which overflows {dtype} to infinity"
        else:
            cause = f"{value}, out of range: {rule} from {limits[0]:g} to {limits[1]:.9g}"
        raise OutOfRange(f"{place(name, index)} is {cause}")


def read_inputs(X: Any, architecture: Architecture, shard: bool = False) -> np.ndarray | SparseRows:
    """Only a `shard` of a larger data set may be empty."""
    sparse = type(X) is not np.ndarray and is_sparse(X)
    inputs = X if sparse else real_array("X", X)
    shape, width = inputs.shape, architecture.layers[0]
    if shape and not shape[0]:
        if shard:
            return np.empty((0, width))
        raise ValueError("X has no rows")
    if len(shape) != 2:
        raise ValueError(f"X must be 2-D, (rows, {width}), but its shape is {shape}")
    if shape[1] != width:
        raise ValueError(f"X has {shape[1]} columns, but the network takes {width} inputs")
    return SparseRows(X, architecture.dtype) if sparse else inputs


def _check_whole(labels: np.ndarray) -> None:
    for window in windows(len(labels), 1):
        if len(wrong := np.flatnonzero(np.floor(labels[window]) < labels[window])):
            row = window.start + wrong[0]
            raise ValueError(f"y[{row}] is {labels[row]}, a fractional label; use whole numbers")


def _check_sums(probabilities: np.ndarray) -> None:
    for window in windows(*probabilities.shape):
        sums = probabilities[window].sum(axis=1, dtype="f8")
        if len(wrong := np.flatnonzero(abs(sums - 1) > 1e-3)):
            row = window.start + wrong[0]
            raise ValueError(f"y[{row}] sums to {sums[wrong[0]]:g}, but probabilities sum to 1")


def _read_targets(y: Any, rows: int, architecture: Architecture) -> tuple[np.ndarray, bool]:
    """The targets, and whether they are class indices."""
    if y is None:
        raise ValueError("y is missing")
    targets = real_array("y", y)
    shape, classifies = targets.shape, architecture.output is softmax
    width = architecture.target_width
    if shape and shape[0] != rows:
        raise ValueError(f"X has {rows} rows, but y has {shape[0]}")
    if classifies and shape[1:] in ((), (1,)) and shape:
        targets = targets if len(shape) == 1 else targets[:, 0]
        if targets.dtype.kind == "f":
            _check_whole(targets)
        return targets, True
    if shape != (rows, width) and (shape, width) != ((rows,), 1):
        labels = f"({rows},) class indices or " if classifies else ""
        raise ValueError(f"y has shape {shape}, but the network needs {labels}({rows}, {width})")
    if classifies and any(term.formula.on_logits for term in architecture.loss.terms):
        _check_sums(targets)
    return targets, False


class Data:
    """With `labelled`, the targets are class indices. `weights` and `factors` are float64.

    A batch's loss is Σ weight × factor × the row's loss, over Σ weight. So a weight counts against
    the others of its batch, and a factor counts the same in every batch. A row whose factor is 0
    is left out of both sums.
    """

    __slots__ = ("factors", "inputs", "labelled", "targets", "weights")

    def __init__(
        self,
        inputs: Any,
        targets: Any = None,
        weights: Any = None,
        labelled: bool = False,
        factors: Any = None,
    ) -> None:
        self.inputs, self.targets, self.labelled = inputs, targets, labelled
        self.weights, self.factors = weights, factors

    @classmethod
    def read(
        cls,
        architecture: Architecture,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        shard: bool = False,
    ) -> Data:
        inputs = read_inputs(X, architecture, shard)
        if not len(inputs) and not np.size(y):  # an empty y may have any shape
            return cls(inputs, np.empty((0, architecture.target_width)))
        targets, labelled = _read_targets(y, len(inputs), architecture)
        if sample_weight is None:
            return cls(inputs, targets, None, labelled)
        weights = real_array("sample_weight", sample_weight).astype(np.float64, copy=False)
        if weights.shape != (len(inputs),):
            raise ValueError(f"sample_weight has shape {weights.shape}, not ({len(inputs)},)")
        return cls(inputs, targets, weights, labelled)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def sparse(self) -> bool:
        return type(self.inputs) is SparseRows

    @property
    def native(self) -> bool:
        """Whether the kernels can read the arrays where they lie."""
        return (self.sparse or self.inputs.dtype in NATIVE_DTYPES) and (
            self.targets is None or self.targets.dtype in NATIVE_DTYPES
        )

    def take(self, rows: slice | np.ndarray) -> Data:
        """Those rows, in native dtypes."""
        inputs = self.inputs[rows] if self.sparse else in_native_dtype(self.inputs[rows])
        targets = None if self.targets is None else in_native_dtype(self.targets[rows])
        weights = None if self.weights is None else self.weights[rows]
        factors = None if self.factors is None else self.factors[rows]
        return Data(inputs, targets, weights, self.labelled, factors)

    def followed_by(self, other: Data) -> Data:
        forms = [(d.sparse, d.labelled, d.weights is None) for d in (self, other)]
        if forms[0] != forms[1]:
            raise ValueError("all chunks must agree in sparsity, kind of y and sample weights")
        if self.sparse:
            stacked = sys.modules["scipy.sparse"].vstack([self.inputs.matrix, other.inputs.matrix])
            inputs: Any = SparseRows(stacked, self.inputs.values.dtype)
        else:
            inputs = np.concatenate([self.inputs, other.inputs])
        targets = np.concatenate([self.targets, other.targets.reshape(-1, *self.targets.shape[1:])])
        weights = None if self.weights is None else np.concatenate([self.weights, other.weights])
        return Data(inputs, targets, weights, self.labelled)

    def fingerprint(self) -> str:
        """Of the size and of evenly spread rows, since reading a large file takes long."""
        sample = self.take(np.arange(0, len(self), len(self) // SAMPLED_ROWS + 1))
        digest = hashlib.sha256(str(len(self)).encode())
        for array in sample.arrays:
            digest.update(b"" if array is None else np.ascontiguousarray(array, "f8").tobytes())
        return digest.hexdigest()

    @property
    def arrays(self) -> list[Any]:
        return [self.inputs.values if self.sparse else self.inputs, self.targets, self.weights]

    def check(self, architecture: Architecture) -> None:
        dtype = architecture.dtype
        if not self.sparse:
            check_values("X", self.inputs, ANY_REAL, dtype)
        if self.targets is not None:
            rule = "labels run" if self.labelled else f"{architecture.loss} takes targets"
            check_values("y", self.targets, target_range(architecture, self.labelled), dtype, rule)
        if self.weights is not None:
            check_values("sample_weight", self.weights, NON_NEGATIVE, dtype, "weights run")

    def explain(self, architecture: Architecture, error: OutOfRange) -> OutOfRange:
        """The error that names the value which an engine refused."""
        try:
            self.check(architecture)
        except OutOfRange as found:
            return found
        return (
            error
            if error.args
            else OutOfRange(f"a value overflows {architecture.dtype} once scaled")
        )
