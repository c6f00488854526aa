"""A network's numbers, as the engines see them: one flat buffer, the optimizer's clock, scaling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..base import buffers
from ..base.lock import ModelLock
from ..formulas.outputs import mean_variance
from ..formulas.updates import CLOCK, RULES
from .affine import Affine
from .architecture import Architecture
from .parameters import PLANES, Layout
from .settings import Settings


class Snapshot(NamedTuple):
    planes: np.ndarray
    clock: Sequence[float]
    rule: str


class Model:
    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self.dropout_key = architecture, 0
        self.layout = Layout(architecture)
        self.lock = ModelLock()
        dtype, size = architecture.dtype, self.layout.size
        self.layout.require_memory()
        self.planes = buffers.aligned_zeros(PLANES * size, dtype).reshape(PLANES, size)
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
