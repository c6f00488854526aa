"""From a table's columns to a network's inputs, in two steps that are plain data.

First each column gives a few signals: robustly scaled float32 numbers, about as many as there are
columns. Then the signals fan out into many more inputs. A large table is held as its signals, and
its inputs exist only for a few rows at a time.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

LARGEST_SIGNAL = 1e15  # in spreads from the median; its square still fits in float32
SOFT_LIMIT = 3.0
SOFT_HEIGHT = 1.5
RAMP_HEIGHT = 1.3
CACHED_VALUES = 1 << 16  # of the inputs, made at a time


class Signal(NamedTuple):
    """(v - centre) × scale, for v from one column. A missing value stays NaN."""

    column: int
    centre: float = 0.0
    scale: float = 1.0
    period: float = 0.0  # if set, v is not the value but its phase: (value mod period) // tick
    tick: float = 1.0

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return _scaled(values, self.centre, self.scale)


def _scaled(values: np.ndarray, centre: Any, scale: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        result = np.subtract(values, centre, dtype=np.float64)
        result *= scale
    return result.clip(-LARGEST_SIGNAL, LARGEST_SIGNAL, out=result).astype(np.float32)


def phase(seconds: np.ndarray, period: Any, tick: Any) -> np.ndarray:
    return np.floor((seconds - period * np.floor(seconds / period)) / tick)


@dataclass
class Encoder:
    """The inputs are, in this order, with z a signal and a missing one taken as 0:

    - soft:     z / √(1 + (z / 3)²), which tames outliers
    - levels:   1 where z is this level of a category, and else 0
    - missing:  1 where z is missing
    - ramps:    clip((z - low) × slope, 0, 1), one for each of a number's bins

    Each is then centred, and multiplied by its kind's height.
    """

    # One entry for each signal: the fields of `Signal`
    column: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    period: np.ndarray
    tick: np.ndarray
    first_effect: np.ndarray  # if not -1, v is effects[this + the level's place]
    effects: np.ndarray  # for each level of each large category: its target's shrunken mean
    # One entry for each input: its signal, and what else it needs
    soft: np.ndarray
    levels: np.ndarray
    level: np.ndarray
    missing: np.ndarray
    ramps: np.ndarray
    low: np.ndarray
    slope: np.ndarray
    mean: np.ndarray  # of every input

    @cached_property
    def sources(self) -> np.ndarray:
        """Each input's signal."""
        return np.concatenate([self.soft, self.levels, self.missing, self.ramps])

    @cached_property
    def height(self) -> np.ndarray:
        counts = len(self.soft), len(self.levels) + len(self.missing), len(self.ramps)
        return np.repeat(np.float32([SOFT_HEIGHT, 1, RAMP_HEIGHT]), counts)  # type: ignore[arg-type]

    @property
    def smooth_inputs(self) -> int:
        """How many come before the ramps."""
        return len(self.sources) - len(self.ramps)

    @cached_property
    def cyclic(self) -> np.ndarray:
        return np.flatnonzero(self.period > 0)

    @cached_property
    def looked_up(self) -> np.ndarray:
        return np.flatnonzero(self.first_effect >= 0)

    def signals(self, columns: np.ndarray) -> np.ndarray:
        """From float64 (columns, rows) to float32 (rows, signals)."""
        values = columns.T[:, self.column]
        if len(own := self.cyclic):
            values[:, own] = phase(values[:, own], self.period[own], self.tick[own])
        if len(own := self.looked_up):
            values[:, own] = self.effects[self.first_effect[own] + values[:, own].astype(np.intp)]
        return _scaled(values, self.centre, self.scale)

    def inputs(self, signals: np.ndarray, ramps: bool = True) -> np.ndarray:
        """From (rows, signals) to float32 (rows, inputs), or only to those before the ramps."""
        width = len(self.sources) if ramps else self.smooth_inputs
        inputs = np.empty((len(signals), width), np.float32)
        step = max(1, CACHED_VALUES // width)
        for start in range(0, len(signals), step):
            block = inputs[start : start + step]
            np.concatenate(self._kinds(signals[start : start + step], ramps), axis=1, out=block)
            block -= self.mean[:width]
            block *= self.height[:width]
        return inputs

    def _kinds(self, signals: np.ndarray, with_ramps: bool) -> list[np.ndarray]:
        absent = np.isnan(signals)
        known = np.where(absent, np.float32(0), signals)
        soft = known.take(self.soft, axis=1)
        soft /= np.sqrt(1 + soft * soft * SOFT_LIMIT**-2)
        kinds = [soft, known.take(self.levels, axis=1) == self.level]
        kinds.append(absent.take(self.missing, axis=1))
        if with_ramps:
            ramps = known.take(self.ramps, axis=1)
            ramps -= self.low
            ramps *= self.slope
            kinds.append(ramps.clip(0, 1, out=ramps))
        return kinds
