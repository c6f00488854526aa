"""`Data`: inputs, targets and sample weights whose shapes fit a network.

Shapes are checked here, before any kernel sees them. Values are checked by the engines as they
gather each batch, which costs no extra pass; `Data.explain` then names the culprit.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..base.errors import OutOfRange
from ..formulas.losses import NON_NEGATIVE
from ..formulas.objective import ANY_REAL, Range
from ..formulas.outputs import softmax
from ..model.architecture import Architecture
from .arrays import NATIVE_DTYPES, in_native_dtype, real_array, row_major_copy
from .reals import place
from .sparse import SparseRows, is_sparse

WINDOW_BYTES = 1 << 22  # the most that one pass over the data holds at a time


def windows(rows: int, columns: int) -> Iterator[slice]:
    """Slices of the rows, each of about `WINDOW_BYTES` in float64."""
    size = max(1, WINDOW_BYTES // (8 * columns))
    return (slice(start, start + size) for start in range(0, rows, size))


def finite_range(limits: Range, dtype: np.dtype) -> Range:
    largest = float(np.finfo(dtype).max)
    return max(limits[0], -largest), min(limits[1], largest)


def target_range(architecture: Architecture, labelled: bool) -> Range:
    return (0, architecture.layers[-1] - 1) if labelled else architecture.target_range


def check_values(
    name: str,
    array: np.ndarray,
    limits: Range,
    dtype: np.dtype,
    rule: str = "",
    factors: np.ndarray | None = None,
) -> None:
    """Raise on the first value that is not finite and within limits once it is in `dtype`.

    A row whose factor is 0 is never computed with, so it may hold what overflows `dtype`.
    """
    low, high = finite_range(limits, dtype)
    for window in windows(len(array), max(1, array[:1].size)):
        given = array[window]
        with np.errstate(over="ignore"):
            values = given.astype(dtype, copy=False)
        if low <= values.min() and values.max() <= high:
            continue
        valid = (values >= low) & (values <= high)
        if factors is not None:
            absent = factors[window] == 0
            unused = given[absent]
            valid[absent] = np.isfinite(unused) & (unused >= limits[0]) & (unused <= limits[1])
        if valid.all():
            continue

        row, *column = np.argwhere(~valid)[0]
        value = given[row, *column]
        if np.isnan(value):
            cause = "NaN (a missing value); it must be finite"
        elif np.isinf(value):
            cause = f"{value} (infinity); it must be finite"
        elif np.isinf(values[row, *column]):
            cause = f"{value}, which overflows {dtype} to infinity"
        else:
            cause = f"{value}, out of range: {rule} from {limits[0]:g} to {limits[1]:.9g}"
        raise OutOfRange(f"{place(name, [window.start + row, *column])} is {cause}")


def checked_like(name: str, given: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that is to replace one of a model's own."""
    array = real_array(name, given)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    check_values(name, array, ANY_REAL, dtype)
    return array


def read_inputs(X: Any, architecture: Architecture, shard: bool = False) -> np.ndarray | SparseRows:
    """Only a `shard` of a larger data set may be empty."""
    sparse = type(X) is not np.ndarray and is_sparse(X)
    inputs = X if sparse else real_array("X", X)
    shape = inputs.shape
    width = architecture.layers[0]
    if shape and shape[0] == 0:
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
        fractional = np.floor(labels[window]) < labels[window]
        if fractional.any():
            row = window.start + fractional.argmax()
            raise ValueError(f"y[{row}] is {labels[row]}, a fractional label; use whole numbers")


def _check_sums(probabilities: np.ndarray) -> None:
    for window in windows(*probabilities.shape):
        sums = probabilities[window].sum(axis=1, dtype="f8")
        wrong = abs(sums - 1) > 1e-3
        if wrong.any():
            row = window.start + wrong.argmax()
            raise ValueError(f"y[{row}] sums to {sums[wrong][0]:g}, but probabilities sum to 1")


def _read_targets(y: Any, rows: int, architecture: Architecture) -> tuple[np.ndarray, bool]:
    """The targets, and whether they are class indices."""
    if y is None:
        raise ValueError("y is missing")
    targets = real_array("y", y)
    shape = targets.shape
    if shape and shape[0] != rows:
        raise ValueError(f"X has {rows} rows, but y has {shape[0]}")
    classifies = architecture.output is softmax
    one_column = shape == (rows,) or shape == (rows, 1)
    if classifies and one_column:
        labels = targets if len(shape) == 1 else targets[:, 0]
        if labels.dtype.kind == "f":
            _check_whole(labels)
        return labels, True
    width = architecture.target_width
    if not (one_column if width == 1 else shape == (rows, width)):
        indices = f"({rows},) class indices or " if classifies else ""
        raise ValueError(f"y has shape {shape}, but the network needs {indices}({rows}, {width})")
    if classifies and any(term.formula.on_logits for term in architecture.loss.terms):
        _check_sums(targets)
    return targets, False


def _split_extras(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The usual targets, and the last `count` columns as float64."""
    if y is None:
        raise ValueError("y is missing")
    columns = real_array("y", y)
    if columns.ndim != 2 or columns.shape[1] <= count:
        raise ValueError(
            f"y has shape {columns.shape}, but the loss needs its usual targets "
            f"and then {count} extra columns"
        )
    return columns[:, :-count], columns[:, -count:].astype(np.float64, copy=False)


def _joined(first: np.ndarray | None, second: Any) -> np.ndarray | None:
    """The rows of both. A single column may be 1-D in one array and 2-D in the other."""
    if first is None:
        return None
    return np.concatenate([first, second.reshape(-1, *first.shape[1:])])


class Data:
    """With `labelled`, the targets are class indices. `weights` and `factors` are float64.

    A batch's loss is Σ weight × factor × the row's loss, over Σ weight. So a weight counts against
    the others of its batch, and a factor counts the same in every batch. A row whose factor is 0
    is left out of both sums. `extras` are float64 too: the columns of y that follow the targets.
    """

    __slots__ = ("extras", "factors", "inputs", "labelled", "targets", "weights")

    def __init__(
        self,
        inputs: Any,
        targets: Any = None,
        weights: Any = None,
        labelled: bool = False,
        factors: Any = None,
        extras: Any = None,
    ) -> None:
        self.inputs = inputs
        self.targets = targets
        self.labelled = labelled
        self.weights = weights
        self.factors = factors
        self.extras = extras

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
        if shard and len(inputs) == 0 and 0 in np.shape(y):  # an empty y may have any shape
            return cls(inputs, np.empty((0, architecture.target_width)))
        extras = None
        if architecture.extra_targets:
            y, extras = _split_extras(y, architecture.extra_targets)
        targets, labelled = _read_targets(y, len(inputs), architecture)
        if sample_weight is None:
            return cls(inputs, targets, None, labelled, None, extras)
        weights = real_array("sample_weight", sample_weight).astype(np.float64, copy=False)
        if weights.shape != (len(inputs),):
            raise ValueError(f"sample_weight has shape {weights.shape}, not ({len(inputs)},)")
        return cls(inputs, targets, weights, labelled, None, extras)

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
        extras = None if self.extras is None else self.extras[rows]
        return Data(inputs, targets, weights, self.labelled, factors, extras)

    @property
    def nbytes(self) -> int:
        parts = self.inputs, self.targets, self.weights, self.factors, self.extras
        return sum(part.nbytes for part in parts if part is not None)

    def copy(self) -> Data:
        """Row-major, and sharing no memory with this one."""
        inputs = self.inputs.copy() if self.sparse else row_major_copy(self.inputs)
        targets, weights, factors, extras = (
            None if array is None else row_major_copy(array)
            for array in (self.targets, self.weights, self.factors, self.extras)
        )
        return Data(inputs, targets, weights, self.labelled, factors, extras)

    def reweighted(self, *, weights: Any = None, factors: Any = None) -> Data:
        """The same rows, with these in place of both their weights and their factors."""
        return Data(self.inputs, self.targets, weights, self.labelled, factors, self.extras)

    def row_weights(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray | None:
        """Weight × factor for those rows, or None if all count alike."""
        if self.factors is None:
            return None if self.weights is None else self.weights[rows]
        if self.weights is None:
            return self.factors[rows]
        return self.weights[rows] * self.factors[rows]

    @property
    def _form(self) -> tuple[bool, ...]:
        return self.sparse, self.labelled, self.weights is None, self.factors is None

    def followed_by(self, other: Data) -> Data:
        if self._form != other._form:
            raise ValueError("all chunks must agree in sparsity, kind of y and sample weights")
        if self.sparse:
            inputs = self.inputs.followed_by(other.inputs)
        else:
            inputs = _joined(self.inputs, other.inputs)
        return Data(
            inputs,
            _joined(self.targets, other.targets),
            weights=_joined(self.weights, other.weights),
            labelled=self.labelled,
            factors=_joined(self.factors, other.factors),
            extras=_joined(self.extras, other.extras),
        )

    def fingerprint(self) -> str:
        """A digest of every value and of X's dtype, whatever the memory order or sparse format."""
        if self.sparse:
            inputs = [self.inputs.values, self.inputs.indices, self.inputs.offsets]
        else:
            inputs = [self.inputs]
        digest = hashlib.sha256(repr((self.inputs.shape, self._form)).encode())
        for array in inputs:  # as they are, since bytes widened to float64 take 8 times as long
            digest.update(in_native_dtype(array[:0]).dtype.str.encode())
            for block in _row_major_blocks(array):
                digest.update(block.data)
        for array in (self.targets, self.weights, self.factors, self.extras):
            if array is not None:
                for block in _row_major_blocks(array):
                    digest.update(block.astype(np.float64, copy=False).data)
        return digest.hexdigest()

    def check(self, architecture: Architecture) -> None:
        """Raise on the first value that the network cannot take."""
        self.check_rows(architecture)
        for array in (self.weights, self.factors):
            if array is not None:
                check_weights(array, architecture.dtype)

    def check_rows(self, architecture: Architecture) -> None:
        """`check` for the inputs and the targets alone."""
        dtype = architecture.dtype
        if not self.sparse:
            check_values("X", self.inputs, ANY_REAL, dtype, factors=self.factors)
        if self.targets is not None:
            rule = "labels run" if self.labelled else f"{architecture.loss} takes targets"
            limits = target_range(architecture, self.labelled)
            check_values("y", self.targets, limits, dtype, rule, self.factors)
        if self.extras is not None:
            check_values("y's extra columns", self.extras, ANY_REAL, dtype, factors=self.factors)

    def explain(self, architecture: Architecture, error: OutOfRange) -> OutOfRange:
        """The error that names the value which an engine refused."""
        try:
            self.check(architecture)
        except OutOfRange as found:
            return found
        if error.args:
            return error
        return OutOfRange(f"a value overflows {architecture.dtype} once scaled")


def check_weights(weights: np.ndarray, dtype: np.dtype) -> None:
    check_values("sample_weight", weights, NON_NEGATIVE, dtype, "weights run")


def _row_major_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """All rows, a window at a time, each contiguous and in a native dtype."""
    for window in windows(len(array), max(1, array[:1].size)):
        block = in_native_dtype(array[window])
        yield block if block.flags.c_contiguous else row_major_copy(block)
