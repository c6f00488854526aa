"""A network's numbers, as the engines see them: one flat buffer, the optimizer's clock, scaling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import machine
from .architecture import Architecture
from .formulas.outputs import mean_variance
from .formulas.updates import CLOCK, RULES
from .native.records import Settings

PLANES = 3  # the parameters, and up to two moments


class Layout:
    """Where each array lies in a flat buffer: all weights, then all biases.

    Padding is zero and stays zero. It is to cache lines, so it is the same on every CPU.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.itemsize = itemsize = architecture.dtype.itemsize
        self.shapes = architecture.shapes
        self.strides = [machine.row_stride(fan_out, itemsize) for _, fan_out in self.shapes]
        self.weight_offsets, self.bias_offsets, self.size = [], [], 0
        for (fan_in, _), stride in zip(self.shapes, self.strides, strict=True):
            self.weight_offsets.append(self.size)
            # The transpose reads whole squares, so rows are padded too.
            self.size += machine.round_up(fan_in, machine.LINE_BYTES // itemsize) * stride
        for stride in self.strides:
            self.bias_offsets.append(self.size)
            self.size += stride

    def require_memory(self) -> None:
        """For the planes, and the copy of them that `fit` falls back on."""
        machine.require_memory(2 * PLANES * self.size * self.itemsize, "training this network")

    def weights(self, flat: np.ndarray) -> list[np.ndarray]:
        places = zip(self.weight_offsets, self.shapes, self.strides, strict=True)
        return [
            flat[offset : offset + fan_in * stride].reshape(fan_in, stride)[:, :fan_out]
            for offset, (fan_in, fan_out), stride in places
        ]

    def biases(self, flat: np.ndarray) -> list[np.ndarray]:
        places = zip(self.bias_offsets, self.shapes, strict=True)
        return [flat[offset : offset + fan_out] for offset, (_, fan_out) in places]

    def arrays(self, flat: np.ndarray) -> list[np.ndarray]:
        return self.weights(flat) + self.biases(flat)

    def pack(self, flat: np.ndarray) -> np.ndarray:
        """A copy without padding, in the order of `arrays`."""
        return np.concatenate(self.arrays(flat), axis=None)

    def unpack(self, packed: np.ndarray, flat: np.ndarray) -> None:
        start = 0
        for array in self.arrays(flat):
            array[...] = packed[start : start + array.size].reshape(array.shape)
            start += array.size


class Affine(NamedTuple):
    """x → (x - shift) * scale, column by column, in float64."""

    shift: np.ndarray
    scale: np.ndarray

    def __call__(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return ((x - self.shift) * self.scale).astype(dtype)

    @property
    def inverse(self) -> Affine:
        return Affine(-self.shift * self.scale, 1 / self.scale)

    @property
    def derivative(self) -> Affine:
        """The map that takes a gradient back through this one."""
        return Affine(np.zeros_like(self.shift), self.scale)


class Snapshot(NamedTuple):
    planes: np.ndarray
    clock: Sequence[float]
    rule: str


class Model:
    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self.dropout_key = architecture, 0
        self.layout = Layout(architecture)
        dtype, size = architecture.dtype, self.layout.size
        self.layout.require_memory()
        self.planes = machine.aligned_zeros(PLANES * size, dtype).reshape(PLANES, size)
        self.weights = self.layout.weights(self.planes[0])
        self.biases = self.layout.biases(self.planes[0])
        self.rule = "descent"
        self.settings = Settings(beta1_power=1, beta2_power=1)
        self.input_scaling: Affine | None = None
        self.target_scaling: Affine | None = None

    @property
    def output_scaling(self) -> Affine | None:
        """From the network's outputs to the user's units."""
        if self.target_scaling is None:
            return None
        shift, scale = self.target_scaling.inverse
        if self.architecture.output is mean_variance:
            shift, scale = np.append(shift, 0 * shift), np.append(scale, scale**2)
        return Affine(shift, scale)

    def layer_key(self, layer: int) -> int:
        """For a hidden layer's dropout masks."""
        return (self.dropout_key ^ layer << 24) % 2**32

    @property
    def live_planes(self) -> np.ndarray:
        return self.planes[: 1 + RULES[self.rule].moments]

    def snapshot(self, reuse: Snapshot | None = None) -> Snapshot:
        planes = (
            reuse.planes if reuse and reuse.rule == self.rule else np.empty_like(self.live_planes)
        )
        planes[...] = self.live_planes
        return Snapshot(planes, [getattr(self.settings, name) for name in CLOCK], self.rule)

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.rule != self.rule:  # a callback has changed the optimizer since
            self.planes[0] = snapshot.planes[0]
            self.reset_optimizer()
            return
        self.live_planes[...] = snapshot.planes
        for name, value in zip(CLOCK, snapshot.clock, strict=True):
            setattr(self.settings, name, value)

    def reset_optimizer(self) -> None:
        self.live_planes[1:] = 0
        self.settings.beta1_power = self.settings.beta2_power = 1

    def folded(self, outputs: bool = True) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """float64 weights and biases that include the input scaling, and an identity output's."""
        weights, biases = ([a.astype("f8") for a in each] for each in (self.weights, self.biases))
        if self.input_scaling:
            weights[0] *= self.input_scaling.scale[:, None]
            biases[0] -= self.input_scaling.shift @ weights[0]
        if outputs and (scaling := self.output_scaling):
            weights[-1] *= scaling.scale
            biases[-1] = scaling(biases[-1], np.dtype("f8"))
        return weights, biases
