"""Learning-rate schedules. Epochs count from 0, and go on counting across calls to `fit`.

The public classes name `fastmlp` as their module, so that pickles outlive a move of this file.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..base.checks import integer_in, real_in


class Progress(NamedTuple):
    """What a schedule may know of the training so far."""

    epochs: int = 0
    best_loss: float = math.inf
    stalls: int = 0
    reductions: int = 0

    def after(self, epochs: int) -> "Progress":
        return Progress(self.epochs + epochs, self.best_loss, self.stalls, self.reductions)


class Schedule:
    def rate(self, base: float, progress: Progress) -> float:
        """The next epoch's learning rate, where the optimizer's own is `base`."""
        raise NotImplementedError

    def observe(self, loss: float, progress: Progress) -> Progress:
        return progress


class Curve(Schedule):
    """A schedule that depends only on a count, which may be one of epochs or of steps."""

    def at(self, base: float, count: Any) -> Any:
        """The rate after this count, or after each in an array."""
        raise NotImplementedError

    def rate(self, base: float, progress: Progress) -> float:
        return float(self.at(base, progress.epochs))


@dataclass(frozen=True)
class StepDecay(Curve):
    """Multiplies the rate by `gamma` once in `every` epochs."""

    __module__ = "fastmlp"

    every: int
    gamma: float = 0.1

    def __post_init__(self) -> None:
        integer_in("every", self.every)
        real_in("gamma", self.gamma)

    def at(self, base: float, count: Any) -> Any:
        return base * self.gamma ** (count // self.every)


@dataclass(frozen=True)
class ExponentialDecay(Curve):
    """Multiplies the rate by `gamma` after each epoch."""

    __module__ = "fastmlp"

    gamma: float

    def __post_init__(self) -> None:
        real_in("gamma", self.gamma)

    def at(self, base: float, count: Any) -> Any:
        return base * self.gamma**count


@dataclass(frozen=True)
class CosineDecay(Curve):
    """Rises in a line for `warmup` epochs, then falls on a half cosine to `min_lr` at `epochs`."""

    __module__ = "fastmlp"

    epochs: int
    warmup: int = 0
    min_lr: float = 0.0

    def __post_init__(self) -> None:
        integer_in("epochs", self.epochs, integer_in("warmup", self.warmup, 0) + 1)
        real_in("min_lr", self.min_lr)

    def at(self, base: float, count: Any) -> Any:
        rising = base * (count + 1) / (self.warmup + 1)
        share = np.minimum(1, (count - self.warmup) / (self.epochs - self.warmup))
        falling = self.min_lr + (base - self.min_lr) * (1 + np.cos(math.pi * share)) / 2
        return np.where(count < self.warmup, rising, falling)


@dataclass(frozen=True)
class EveryStep(Schedule):
    """Makes a schedule count steps in place of epochs, so that the rate moves at each step.

    Example: `EveryStep(CosineDecay(10_000, warmup=400))`.
    """

    __module__ = "fastmlp"

    schedule: Curve

    def __post_init__(self) -> None:
        if type(self.schedule) not in (StepDecay, ExponentialDecay, CosineDecay):
            raise ValueError(
                "EveryStep takes a StepDecay, an ExponentialDecay or a CosineDecay, "
                f"not {self.schedule!r}"
            )


@dataclass(frozen=True)
class ReduceOnPlateau(Schedule):
    """Multiplies the rate by `factor` after more than `patience` epochs without a new best loss.

    It watches the validation loss if there is one. A best must win by the share `threshold`.
    """

    __module__ = "fastmlp"

    factor: float = 0.1
    patience: int = 10
    threshold: float = 1e-4
    min_lr: float = 0.0

    def __post_init__(self) -> None:
        real_in("factor", self.factor, high=1)
        integer_in("patience", self.patience, 0)
        real_in("threshold", self.threshold, high=1)
        real_in("min_lr", self.min_lr)

    def rate(self, base: float, progress: Progress) -> float:
        return max(base * self.factor**progress.reductions, min(self.min_lr, base))

    def observe(self, loss: float, progress: Progress) -> Progress:
        best = progress.best_loss
        if best == math.inf or loss < best - abs(best) * self.threshold:
            return progress._replace(best_loss=loss, stalls=0)
        if progress.stalls < self.patience:
            return progress._replace(stalls=progress.stalls + 1)
        return progress._replace(stalls=0, reductions=progress.reductions + 1)


AnySchedule = Schedule | Callable[[int], float] | None
SCHEDULES = {
    kind.__name__: kind
    for kind in (StepDecay, ExponentialDecay, CosineDecay, EveryStep, ReduceOnPlateau)
}


def is_function(schedule: object) -> bool:
    """Whether this is a user's function from the epoch to the rate."""
    return callable(schedule) and not isinstance(schedule, (Schedule, type))


def learning_rate(
    schedule: AnySchedule, base: float, progress: Progress, steps: float = 0
) -> float:
    """The next one, after this progress and so many steps."""
    if schedule is None:
        return base
    if isinstance(schedule, EveryStep):
        return float(schedule.schedule.at(base, steps))
    if isinstance(schedule, Schedule):
        return schedule.rate(base, progress)
    return real_in(f"schedule({progress.epochs})", schedule(progress.epochs))
