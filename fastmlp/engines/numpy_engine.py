"""The plain baseline: whole-batch NumPy products around the shared formulas."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..base.errors import DivergenceError, OutOfRange
from ..base.machine import limit_blas
from ..data.dataset import Data, finite_range, target_range, windows
from ..data.sparse import SparseRows
from ..formulas import updates
from ..formulas.dropout import dropout_mask
from ..formulas.losses import NON_NEGATIVE
from ..formulas.numpy_math import NumpyMath
from ..formulas.objective import ANY_REAL, Range
from ..formulas.outputs import pull_back
from ..formulas.shuffle import domain_bits, permute
from ..model.affine import Affine
from ..model.architecture import Architecture
from ..model.model import Model
from ..model.parameters import Parameter
from .engine import Engine, Gradients, Order, Sums, selection


class NumpyEngine(Engine):
    name = "numpy"

    def __init__(self, model: Model, threads: int | None) -> None:
        super().__init__(model, threads)
        self.dtype = model.architecture.dtype
        self.m: Any = NumpyMath(self.dtype, self.architecture.layers[-1])
        self._gradient = np.zeros(model.layout.size, self.dtype)
        self._weight_gradients = model.layout.weights(self._gradient)
        self._bias_gradients = model.layout.biases(self._gradient)

    @property
    def architecture(self) -> Architecture:
        return self.model.architecture  # which is replaced when its dropout is assigned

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
        if scaling:
            return inputs.matrix.multiply(scaling.scale.astype(self.dtype)).tocsr()
        return inputs.matrix

    def _weights(self, layer: int) -> np.ndarray:
        """With any input gains folded in."""
        weights, gains = self.model.weights[layer], self.model.layout.gains
        if layer == 0 and gains:
            return gains.view(self.model.planes[0])[:, None] * weights
        return weights

    def _forward(
        self, inputs: Any, masks: tuple[int, int] | None, slopes: list[Any] | None = None
    ) -> list[Any]:
        """Each layer's input, then the last sums. `masks` is dropout's (step, first row)."""
        model, m, values = self.model, self.m, [self._load_inputs(inputs)]
        for layer, activation in enumerate(self.architecture.activations):
            x = values[-1] @ self._weights(layer)
            x += model.biases[layer]
            y = np.asarray(activation.value(x, m), self.dtype)
            slope = None if slopes is None else activation.require_slope()(x, y, m)
            if masks and (rate := self.architecture.dropout[layer]):
                mask = self._dropout_mask(layer, x.shape, *masks, rate)
                y, slope = y * mask, None if slope is None else slope * mask
            values.append(y)
            if slopes is not None:
                slopes.append(slope)
        return [*values, values[-1] @ self._weights(len(values) - 1) + model.biases[-1]]

    def _dropout_mask(
        self, layer: int, shape: tuple[int, ...], step: int, first_row: int, rate: Any
    ) -> Any:
        key: Any = np.full((1, 1), self.model.layer_key(layer), "u4")
        steps: Any = np.full((1, 1), step % 2**32, "u4")
        rows: Any = np.arange(first_row, first_row + shape[0]).astype("u4")[:, None]
        units: Any = np.arange(shape[1], dtype="u4")
        return dropout_mask(key, steps, rows, units, rate, self.m)

    def _loss(self, data: Data, z: Any) -> tuple[Sums, np.ndarray]:
        """The sums, and the summed loss's gradient at z."""
        architecture, m, width = self.architecture, self.m, z.shape[1]
        if data.extras is not None:
            m = NumpyMath(self.dtype, width, self._load(data.extras, None))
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
        if not np.isscalar(weights):
            delta = np.where(weights > 0, delta, 0)  # 0 × an overflow would be NaN
        return Sums(total, float(np.broadcast_to(counts, (len(z), 1)).sum(dtype="f8"))), delta

    def _backward(self, values: list[Any], slopes: list[Any], delta: np.ndarray) -> np.ndarray:
        """Fills the gradient, and returns the delta of the first layer's sums."""
        for layer in reversed(range(len(self.model.weights))):
            self._weight_gradients[layer][...] = values[layer].T @ delta
            self._bias_gradients[layer][...] = delta.sum(axis=0)
            if layer:
                delta = delta @ self.model.weights[layer].T
                delta *= slopes[layer - 1]
        if gains := self.model.layout.gains:  # so far, the first is that of the folded weights
            first = self._weight_gradients[0]
            gains.view(self._gradient)[...] = np.einsum("ij,ij->i", first, self.model.weights[0])
            first *= gains.view(self.model.planes[0])[:, None]
        return delta

    def _windows(self, rows: int, sparse: bool) -> Iterator[slice]:
        """So many rows at a time that the widest dense layer stays small."""
        layers = self.architecture.layers
        return windows(rows, max(layers[1:] if sparse else layers))

    def forward(
        self, inputs: Any, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        index = -1 if layer is None else layer + 1
        results = np.empty((len(inputs), self.architecture.layers[index]), self.dtype)
        scaling = self.model.output_scaling
        with self._arithmetic():
            for rows in self._windows(len(inputs), isinstance(inputs, SparseRows)):
                masks = None if step is None else (step, rows.start)
                y: Any = self._forward(inputs[rows], masks)[index]
                if layer is None and not raw:
                    y = self.architecture.output.value(y, self.m)
                    y = scaling(y, self.dtype) if scaling else y
                results[rows] = y
        return results

    def evaluate(self, data: Data, order: Order) -> Sums:
        total = Sums()
        with self._arithmetic():
            for rows in self._windows(len(order), data.sparse):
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
            delta, scaling = delta @ self._weights(0).T, model.input_scaling
            return self._gradient, scaling.derivative(delta, self.dtype) if scaling else delta

    def jacobian(self, inputs: np.ndarray, by_parameters: bool) -> np.ndarray:
        """All outputs go back together: the deltas are (rows, outputs, units)."""
        model, outputs = self.model, self.architecture.layers[-1]
        slopes: list[Any] = []
        with self._arithmetic():
            values = self._forward(inputs, None, slopes)
            scale = model.output_scaling.scale if model.output_scaling else np.ones(outputs)
            seeds = np.diag(scale).astype(self.dtype)[:, None] + np.zeros_like(values[-1])
            at_sums: Any = [
                pull_back(self.architecture.output, values[-1], s, self.m) for s in seeds
            ]
            deltas = [np.stack(at_sums, axis=1)]
            for layer in reversed(range(1, len(model.weights))):
                slope = np.broadcast_to(slopes[layer - 1], values[layer].shape)
                deltas.insert(0, deltas[0] @ model.weights[layer].T * slope[:, None])
            if not by_parameters:
                at_inputs, scaling = deltas[0] @ self._weights(0).T, model.input_scaling
                return scaling.derivative(at_inputs, self.dtype) if scaling else at_inputs
            at_gains = []
            if gains := model.layout.gains:
                at_gains = [deltas[0] @ model.weights[0].T * values[0][:, None]]
                values[0] = values[0] * gains.view(model.planes[0])
            at_weights = [
                np.einsum("ri,roj->roij", x, delta).reshape(len(inputs), outputs, -1)
                for x, delta in zip(values, deltas, strict=False)
            ]
            return np.concatenate([*at_weights, *deltas, *at_gains], axis=2, dtype=self.dtype)

    @property
    def _spans(self) -> Iterator[tuple[Parameter, slice]]:
        """Runs of parameters that the optimizer treats alike, each with one of them."""
        table = self.model.layout.parameters.values()
        for _, run in groupby(table, lambda each: (each.rate_factor, each.decays, each.penalized)):
            alike = list(run)
            yield alike[0], slice(alike[0].span.start, alike[-1].span.stop)

    def update(self, gradient: np.ndarray, weight: float) -> float:
        model, settings = self.model, self.model.settings
        with self._arithmetic():
            squares: Any = float(gradient @ gradient)
            if not squares < math.inf:
                raise DivergenceError
            given: Any = settings
            derived = updates.advance(given, given, weight, squares, NumpyMath(np.dtype("f8")))  # type: ignore[arg-type]
            step = SimpleNamespace(**{name: float(value) for name, value in derived.items()})  # type: ignore[arg-type]
            penalty = 0.0
            for parameter, span in self._spans:
                old: Any = model.live_planes[:, span]  # the weights, and their moments
                if parameter.penalized and step.l2 > 0:
                    penalty += step.l2 * float(old[0] @ old[0]) / 2
                scalars = SimpleNamespace(**updates.for_parameter(step, parameter))
                g = updates.full_gradient(old[0], gradient[span], scalars)  # type: ignore[arg-type]
                new = updates.RULES[model.rule].apply(old[0], g, g * g, scalars, self.m, *old[1:])
                for plane, values in zip(old, new, strict=True):
                    plane[...] = values
        for name in updates.CLOCK:
            setattr(settings, name, getattr(step, name))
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
