"""Training a closed loop on whole trajectories, by backpropagation through time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..base.checks import integer_in
from ..base.errors import DivergenceError, OutOfRange
from ..data.arrays import real_array
from ..data.columns import Columns
from ..data.dataset import Data, check_values
from ..engines.engine import Sums
from ..formulas.numpy_math import NumpyMath
from ..formulas.outputs import mean_variance
from ..model.affine import Affine
from .cluster import Cluster
from .epochs import epoch_numbers
from .feedback import new_loop, read_start
from .feeds import ArrayFeed
from .history import History
from .learner import Learner
from .loop import train
from .scaling import measure_scaling


class Trajectories(NamedTuple):
    """`loop` is as `Engine.rollout` takes it, with the true states: (steps + 1, runs, inputs)."""

    loop: np.ndarray

    @classmethod
    def read(cls, learner: Learner, start: Any, states: Any, inputs: Any) -> Trajectories:
        architecture = learner.architecture
        on_logits = any(term.formula.on_logits for term in architecture.loss.terms)
        if on_logits or architecture.extra_targets or architecture.output is mean_variance:
            raise ValueError(
                f"fit_rollout needs a loss on the states, such as 'mse', not {architecture.loss}"
            )
        start = read_start(learner, start)
        size = start.shape[-1]
        if names := learner.columns.inputs:
            Columns(inputs=names[:size]).checked(states)
        states = real_array("states", states)
        if states.shape[1:] != start.shape or len(states) == 0:
            shape = ", ".join(map(str, start.shape))
            raise ValueError(f"states must have shape (steps, {shape}), not {states.shape}")
        rule = f"{architecture.loss} takes targets"
        check_values("states", states, architecture.target_range, architecture.dtype, rule)
        loop = new_loop(learner, start, len(states), inputs)
        loop[1:, :, :size] = states.reshape(len(states), -1, size)
        return cls(loop)

    def cut(self, horizon: int | None) -> Trajectories:
        """Into runs of so many steps, each from a true state. The last two may overlap."""
        steps = len(self.loop) - 1
        if horizon is None or integer_in("horizon", horizon) >= steps:
            return self
        starts = [*range(0, steps - horizon, horizon), steps - horizon]
        return Trajectories(np.hstack([self.loop[at : at + horizon + 1] for at in starts]))

    def one_step_data(self, size: int, residual: bool) -> Data:
        """Each true state and its inputs, with what the network should give there."""
        now, following = self.loop[:-1], self.loop[1:, :, :size]
        targets = following - now[:, :, :size] if residual else following
        return Data(now.reshape(-1, now.shape[-1]), targets.reshape(-1, size))


class _ThroughTime:
    """Steps on whole runs."""

    def __init__(
        self, learner: Learner, runs: Trajectories, batch_size: int, residual: bool
    ) -> None:
        self.learner = learner
        self.runs = runs
        self.batch_size = batch_size
        self.residual = residual
        self.state = slice(learner.architecture.target_width)

    def train_epoch(self, epoch: int) -> Sums:
        random = np.random.default_rng([self.learner.recipe.seed, epoch])
        order = random.permutation(self.runs.loop.shape[1])
        total = Sums()
        for first in range(0, len(order), self.batch_size):
            true = self.runs.loop.take(order[first : first + self.batch_size], axis=1)
            total = total.plus(self.learner.model.lock.alone(self._step, true))
        return total

    def _step(self, true: np.ndarray) -> Sums:
        engine, loop = self.learner.engine, true.copy()
        loop[1:, :, self.state] = np.nan  # so that an overflow on the way cannot pass unseen
        engine.rollout(loop, self.residual)
        slopes = np.zeros((*loop.shape[:2], self.state.stop))
        loss, slopes[1:] = self._loss(loop[1:, :, self.state], true[1:, :, self.state])
        if not math.isfinite(loss):
            raise DivergenceError
        try:
            gradient = engine.rollout_gradient(loop, slopes, self.residual)
        except OutOfRange:
            raise DivergenceError from None
        rows = (len(loop) - 1) * loop.shape[1]
        return engine.apply(Sums(loss, rows), gradient, rows)

    def _loss(self, states: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """Summed over steps and runs, and its slopes. Under `standardize`, in the inputs' units."""
        model, size = self.learner.model, self.state.stop
        y, wanted = states.reshape(-1, size), targets.reshape(-1, size)
        scale: Any = 1.0
        m: Any = NumpyMath(y.dtype, size)
        total, slopes = 0.0, np.zeros(y.shape)
        with np.errstate(all="ignore"):
            if model.input_scaling and model.target_scaling:
                scaling = Affine(*(part[self.state] for part in model.input_scaling))
                y, wanted, scale = scaling(y, y.dtype), scaling(wanted, y.dtype), scaling.scale
            for term in model.architecture.loss.terms:
                formula: Any = term.formula
                values = formula.value(y, wanted, m, **term.parameters)
                total += term.factor(size) * float(np.broadcast_to(values, y.shape).sum())
                slope = formula.require_slope()(y, wanted, m, **term.parameters)
                slopes += slope * (term.factor(size) * scale)
        return total, slopes.reshape(states.shape)


def fit_rollout(
    learner: Learner, runs: Trajectories, epochs: int, batch_size: int, residual: bool
) -> History:
    """`batch_size` counts runs."""
    epochs = integer_in("epochs", epochs)
    batch_size = integer_in("batch_size", batch_size)
    architecture, history = learner.architecture, History()
    feed = ArrayFeed(runs.one_step_data(architecture.target_width, residual))

    def after_epoch(sums: Sums) -> bool:
        history.loss.append(sums.mean)
        history.lr.append(learner.model.settings.lr)
        learner.finish_epoch(sums.mean)
        return False

    def fit() -> None:
        if learner.needs_scaling:
            learner.set_scaling(*measure_scaling(architecture, feed, Cluster()))
        train(
            learner.model,
            epoch_numbers(learner, 0, epochs),
            _ThroughTime(learner, runs, batch_size, residual).train_epoch,
            after_epoch,
            data=feed.data,
            mark=lambda: learner.progress,
            rewind=learner.move_to,
        )

    learner.model.turn.take(fit)
    return history
