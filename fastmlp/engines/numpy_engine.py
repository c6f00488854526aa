"""The plain baseline: whole-batch NumPy products around the shared formulas."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..base.errors import DivergenceError, OutOfRange
from ..base.machine import limit_blas
from ..data.arrays import SparseRows
from ..data.dataset import Data, finite_range, target_range, windows
from ..formulas import updates
from ..formulas.dropout import dropout_mask
from ..formulas.losses import NON_NEGATIVE
from ..formulas.numpy_math import NumpyMath
from ..formulas.objective import ANY_REAL, Range
from ..formulas.outputs import pull_back
from ..formulas.shuffle import domain_bits, permute
from ..model.affine import Affine
from ..model.model import Model
from .engine import Engine, Gradients, Order, Sums, selection


class NumpyEngine(Engine):
    name = "numpy"

    def __init__(self, model: Model, threads: int | None) -> None:
        super().__init__(model, threads)
        self.architecture, self.dtype = model.architecture, model.architecture.dtype
        self.m: Any = NumpyMath(self.dtype, self.architecture.layers[-1])
        self._gradient = np.zeros(model.layout.size, self.dtype)
        self._weight_gradients = model.layout.weights(self._gradient)
        self._bias_gradients = model.layout.biases(self._gradient)

    @contextlib.contextmanager
    def _arithmetic(self) -> Iterator[None]:
        """Overflow is found by its result, so NumPy need not warn."""
        with np.errstate(all="ignore"), limit_blas(self.threads):
            yield

    def _load(self, array: np.ndarray, scaling: Affine | None, limits: Range = ANY_REAL) -> Any:
        array = array.reshape(len(array), -1)
        array = np.ascontiguousarray(scaling(array, self.dtype) if scaling else array, self.dtype)
        low, high = finite_range(limits, self.dtype)
        if not (low <= array.min() and array.max() <= high):
            raise OutOfRange
        return array

    def _load_inputs(self, inputs: Any) -> Any:
        scaling = self.model.input_scaling
        if not isinstance(inputs, SparseRows):
            return self._load(inputs, scaling)
        if scaling and scaling.shift.any():
            return self._load(inputs.matrix.toarray(), scaling)
        return (
            inputs.matrix.multiply(scaling.scale.astype(self.dtype)).tocsr()
            if scaling
            else inputs.matrix
        )

    def _forward(
        self, inputs: Any, masks: tuple[int, int] | None, slopes: list[Any] | None = None
    ) -> list[Any]:
        """Each layer's input, then the last sums. `masks` is dropout's (step, first row)."""
        model, m, values = self.model, self.m, [self._load_inputs(inputs)]
        for layer, activation in enumerate(self.architecture.activations):
            x = values[-1] @ model.weights[layer]
            x += model.biases[layer]
            y = np.asarray(activation.value(x, m), self.dtype)
            slope = None if slopes is None else activation.require_slope()(x, y, m)
            if masks and (rate := self.architecture.dropout[layer]):
                key, step = (
                    np.full((1, 1), n % 2**32, "u4") for n in (model.layer_key(layer), masks[0])
                )
                rows = np.arange(masks[1], masks[1] + len(x)).astype("u4")[:, None]
                arguments: Any = key, step, rows, np.arange(x.shape[1], dtype="u4"), rate, m
                mask: Any = dropout_mask(*arguments)
                y, slope = y * mask, None if slope is None else slope * mask
            values.append(y)
            if slopes is not None:
                slopes.append(slope)
        return [*values, values[-1] @ model.weights[-1] + model.biases[-1]]

    def _loss(self, data: Data, z: Any) -> tuple[Sums, np.ndarray]:
        """The sums, and the summed loss's gradient at z."""
        architecture, m, width = self.architecture, self.m, z.shape[1]
        targets = self._load(
            data.targets, self.model.target_scaling, target_range(architecture, data.labelled)
        )
        if data.labelled:
            targets = (targets == m.column).astype(self.dtype)
        elif targets.shape[1] < width:
            targets = np.tile(targets, 2)
        counts: Any = 1 if data.weights is None else self._load(data.weights, None, NON_NEGATIVE)
        weights = counts
        if data.factors is not None:
            factors = self._load(data.factors, None, NON_NEGATIVE)
            weights, counts = counts * factors, counts * (factors > 0)
        total, delta = 0.0, np.zeros_like(z)
        for term in architecture.loss.terms:
            formula: Any = term.formula
            seen = z if formula.on_logits else architecture.output.value(z, m)
            factor = weights * term.factor(width)
            values = formula.value(seen, targets, m, **term.parameters) * factor
            values = values if np.isscalar(weights) else np.where(weights > 0, values, 0)
            total += float(np.broadcast_to(values, z.shape).sum(dtype="f8"))
            slope = formula.slope(seen, targets, m, **term.parameters) * factor
            delta += slope if formula.on_logits else pull_back(architecture.output, z, slope, m)
        return Sums(total, float(np.broadcast_to(counts, (len(z), 1)).sum(dtype="f8"))), delta

    def _backward(self, values: list[Any], slopes: list[Any], delta: np.ndarray) -> np.ndarray:
        """Fills the gradient, and returns the delta of the first layer's sums."""
        for layer in reversed(range(len(self.model.weights))):
            self._weight_gradients[layer][...] = values[layer].T @ delta
            self._bias_gradients[layer][...] = delta.sum(axis=0)
            if layer:
                delta = delta @ self.model.weights[layer].T
                delta *= slopes[layer - 1]
        return delta

    def forward(
        self, inputs: Any, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        layers, index = self.architecture.layers, -1 if layer is None else layer + 1
        results, scaling = (
            np.empty((len(inputs), layers[index]), self.dtype),
            self.model.output_scaling,
        )
        with self._arithmetic():
            for rows in windows(len(inputs), max(layers[isinstance(inputs, SparseRows) :])):
                y: Any = self._forward(inputs[rows], None if step is None else (step, rows.start))[
                    index
                ]
                if layer is None and not raw:
                    y = self.architecture.output.value(y, self.m)
                    y = scaling(y, self.dtype) if scaling else y
                results[rows] = y
        return results

    def evaluate(self, data: Data, order: Order) -> Sums:
        total = Sums()
        with self._arithmetic():
            for rows in windows(len(order), max(self.architecture.layers[data.sparse :])):
                batch = data.take(selection(order[rows]))
                total = total.plus(self._loss(batch, self._forward(batch.inputs, None)[-1])[0])
        return total

    def gradient(
        self, data: Data, order: Order, first_row: int | None = None
    ) -> tuple[Sums, np.ndarray]:
        batch = data.take(selection(order))
        slopes: list[Any] = []
        masks = None if first_row is None else (int(self.model.settings.steps), first_row)
        with self._arithmetic():
            values = self._forward(batch.inputs, masks, slopes)
            sums, delta = self._loss(batch, values[-1])
            self._backward(values, slopes, delta)
        return sums, self._gradient

    def backward(
        self, data: Data, upstream: bool, raw: bool, step: int | None, by_inputs: bool
    ) -> Gradients:
        model = self.model
        slopes: list[Any] = []
        with self._arithmetic():
            values = self._forward(data.inputs, None if step is None else (step, 0), slopes)
            if not upstream:
                delta: Any = self._loss(data, values[-1])[1]
            elif raw:
                delta = self._load(data.targets, None)
            else:
                scaling = model.output_scaling
                delta = self._load(data.targets, scaling.derivative if scaling else None)
                delta = pull_back(self.architecture.output, values[-1], delta, self.m)
            delta = self._backward(values, slopes, delta.astype(self.dtype, copy=False))
            if data.sparse or not by_inputs:
                return self._gradient, None
            delta, scaling = delta @ model.weights[0].T, model.input_scaling
            return self._gradient, scaling.derivative(delta, self.dtype) if scaling else delta

    def update(self, gradient: np.ndarray, weight: float) -> float:
        model, settings, split = self.model, self.model.settings, self.model.layout.bias(0).offset
        with self._arithmetic():
            squares: Any = float(gradient @ gradient)
            if not squares < math.inf:
                raise DivergenceError
            batch: Any = weight, squares, NumpyMath(np.dtype("f8"))
            derived = {k: float(v) for k, v in updates.advance(settings, settings, *batch).items()}  # type: ignore[arg-type]
            scalars, weights = SimpleNamespace(**derived), model.planes[0, :split]
            penalty = scalars.l2 and scalars.l2 * float(weights @ weights) / 2
            for part, penalized in ((slice(split), 1), (slice(split, None), 0)):
                state: Any = model.live_planes[:, part]
                g = updates.full_gradient(state[0], gradient[part], penalized, scalars)  # type: ignore[arg-type]
                new = updates.RULES[model.rule].apply(
                    state[0], g, g * g, scalars, self.m, *state[1:]
                )
                for plane, values in zip(state, new, strict=True):
                    plane[...] = values
        for name in updates.CLOCK:
            setattr(settings, name, derived[name])
        return penalty

    def permutation(self, count: int, keys: Sequence[int]) -> np.ndarray:
        bits = domain_bits(count)
        arguments: Any = np.arange(2**bits, dtype="u8"), 2**bits - 1, bits // 2, keys
        rows: Any = permute(*arguments)
        return rows.compress(rows < count).view(np.int64)

    def workspace_bytes(self, batch_size: int) -> int:
        inputs, *hidden, outputs = self.architecture.layers
        held = batch_size * (
            inputs + 5 * sum(hidden) // 4 + 2 * max(hidden, default=0) + 5 * outputs
        )
        temporaries = 5 * self.model.layout.size  # the update's, once the batch is freed
        return (self.model.layout.size + max(held, temporaries)) * self.dtype.itemsize
