"""A network's numbers, as the engines see them: one flat buffer, the optimizer's clock, scaling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..base import buffers
from ..base.lock import ModelLock
from ..base.turn import Turn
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
        self.architecture = architecture
        self.layout = Layout(architecture)
        self.layout.require_memory()
        self.lock = ModelLock()
        self.turn = Turn()
        self.planes = self._new_planes()  # (PLANES, layout.size)
        self.weights = self.layout.weights(self.planes[0])
        self.biases = self.layout.biases(self.planes[0])
        if gains := self.layout.gains:
            gains.view(self.planes[0])[...] = 1
        self.dropout_key = 0
        self.rule = "descent"
        self.settings = Settings(beta1_power=1, beta2_power=1)
        # From the numbers of steps to their rates, if the rate moves at every step.
        self.step_schedule: Callable[[np.ndarray], np.ndarray] | None = None
        self.input_scaling: Affine | None = None
        self.target_scaling: Affine | None = None

    def _new_planes(self) -> np.ndarray:
        size = self.layout.size
        return buffers.aligned_zeros(PLANES * size, self.architecture.dtype).reshape(PLANES, size)

    def move_planes(self) -> None:
        """Go on in a copy, and leave the old memory to whoever holds it. Plans become stale."""
        planes = self._new_planes()
        planes[: len(self.live_planes)] = self.live_planes
        self.planes = planes
        self.weights = self.layout.weights(planes[0])
        self.biases = self.layout.biases(planes[0])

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
        return (self.dropout_key ^ (layer << 24)) % 2**32

    @property
    def live_planes(self) -> np.ndarray:
        return self.planes[: 1 + RULES[self.rule].moments]

    @property
    def clock(self) -> list[float]:
        return [getattr(self.settings, name) for name in CLOCK]

    @clock.setter
    def clock(self, values: Sequence[float]) -> None:
        for name, value in zip(CLOCK, values, strict=True):
            setattr(self.settings, name, value)

    def coming_rates(self, count: int) -> np.ndarray | None:
        """float64: those of the next steps, unless `settings.lr` holds for all."""
        if self.step_schedule is None:
            return None
        return self.step_schedule(self.settings.steps + np.arange(count))

    def snapshot(self, reuse: Snapshot | None = None) -> Snapshot:
        """A copy of the parameters and the optimizer's state, in the memory of `reuse` if given."""
        return self.lock.alone(self._snapshot, reuse)

    def _snapshot(self, reuse: Snapshot | None) -> Snapshot:
        if reuse is None or reuse.rule != self.rule:
            return Snapshot(self.live_planes.copy(), self.clock, self.rule)
        reuse.planes[...] = self.live_planes
        return Snapshot(reuse.planes, self.clock, self.rule)

    def restore(self, snapshot: Snapshot) -> None:
        self.lock.alone(self._restore, snapshot)

    def _restore(self, snapshot: Snapshot) -> None:
        if snapshot.rule == self.rule:
            self.live_planes[...] = snapshot.planes
            self.clock = snapshot.clock
        else:  # a callback has changed the optimizer since
            self.planes[0] = snapshot.planes[0]
            self.reset_optimizer()

    def reset_optimizer(self) -> None:
        self.live_planes[1:] = 0
        self.settings.beta1_power = self.settings.beta2_power = 1

    def layer_copies(self, dtype: Any = None) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The weights, with any input gains folded into the first, and the biases."""
        weights = [np.array(matrix, dtype) for matrix in self.weights]
        if gains := self.layout.gains:
            weights[0] *= gains.view(self.planes[0])[:, None]
        return weights, [np.array(bias, dtype) for bias in self.biases]

    def folded(self, outputs: bool = True) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """float64 weights and biases that include the input scaling, and an identity output's."""
        weights, biases = self.layer_copies(np.float64)
        if self.input_scaling:
            weights[0] *= self.input_scaling.scale[:, None]
            biases[0] -= self.input_scaling.shift @ weights[0]
        if outputs and (scaling := self.output_scaling):
            weights[-1] *= scaling.scale
            biases[-1] = scaling(biases[-1], np.dtype("f8"))
        return weights, biases
