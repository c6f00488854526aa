"""scikit-learn's sgd and adam: settings and a stopping rule for the shared training loop."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..base.errors import DivergenceError
from ..data.dataset import Data
from ..engines.engine import Sums
from ..model.model import Snapshot
from ..model.optimizers import Optimizer
from ..model.schedules import CosineDecay
from ..training.cluster import Cluster
from ..training.feeds import Piece
from ..training.loop import train
from .carryover import Carryover
from .network import Network
from .options import Options

AUTO_BATCH_SIZE = 200
MIN_ADAPTIVE_RATE = 1e-6


@dataclasses.dataclass(frozen=True)
class SklearnOptimizer(Optimizer):
    """scikit-learn's variants: where eps and the rate enter, and L2 over the batch's weight."""

    name: str = "adam"
    values: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, options: Options, rate: float, class_mean: float) -> SklearnOptimizer:
        # Class weights are divided by their mean, so the penalty is too.
        values = {"l2_total": options.alpha / class_mean}
        if options.solver == "sgd":
            name = "nesterov" if options.nesterovs_momentum else "momentum"
            values |= {"momentum": options.momentum, "lr_in_velocity": 1}
        else:  # lbfgs uses only the penalty
            name = "adam"
            values |= {"beta1": options.beta_1, "beta2": options.beta_2}
            values |= {"eps": options.epsilon, "eps_uncorrected": 1}
            if options.solver == "adamw":
                values["decoupled_decay"] = options.weight_decay
        return cls(rate, name, values)

    @property
    def rule(self) -> str:
        return self.name

    def settings(self) -> dict[str, float]:
        return dict(self.values)


class ReshuffledFeed:
    """Each epoch shuffles the order of the one before, from scikit-learn's random stream."""

    def __init__(self, data: Data, rows: np.ndarray, random: np.random.RandomState | None) -> None:
        self.data = data
        self.rows = rows
        self.random = random

    def scan(self) -> Iterator[Piece]:
        return iter([(self.data, self.rows)])

    def pieces(self, epoch: int, batch_size: int) -> Iterator[Piece]:
        if self.random is not None:
            self.random.shuffle(self.rows)
        return self.scan()


@dataclasses.dataclass
class Record:
    """The fitted attributes that stochastic training keeps, under their public names."""

    n_iter_: int = 0
    t_: int = 0
    loss_: float = math.nan
    loss_curve_: list[float] = dataclasses.field(default_factory=list)
    # Either `best_loss_` is None, or the other two are.
    best_loss_: Any = math.inf
    best_validation_score_: Any = None
    validation_scores_: Any = None

    def forget_best(self, validated: bool) -> None:
        self.best_loss_ = None if validated else math.inf
        self.best_validation_score_ = -math.inf if validated else None
        self.validation_scores_ = [] if validated else None


RECORD_NAMES = tuple(field.name for field in dataclasses.fields(Record))


@dataclasses.dataclass
class Epochs:
    """One call's stochastic training. It changes the network, the record and the carryover."""

    network: Network
    options: Options
    feed: ReshuffledFeed
    record: Record
    carryover: Carryover
    incremental: bool
    reported_loss: Callable[[Sums], float]
    validate: Callable[[], float] | None  # the score of the weights as they are, or NaN
    best: Snapshot | None = None
    stopped: bool = False
    diverged: bool = False

    def attributes(self) -> dict[str, Any]:
        return vars(self.record)

    def follow(self, options: Options) -> None:
        """Train on under these options. A rate goes on from where it was, unless they change it."""
        self.options = options
        rate = self.carryover.rate
        if rate is None:
            rate = options.learning_rate_init
        elif options.rate_settings != self.carryover.rate_settings:
            rate = self._scheduled_rate()
        self.carryover.rate_settings = options.rate_settings
        self._set_rate(rate)

    def _scheduled_rate(self) -> float:
        options = self.options
        if options.schedule == "invscaling":
            return options.learning_rate_init / (self.record.t_ + 1) ** options.power_t
        if options.schedule == "cosine":
            curve = CosineDecay(options.max_iter)
            return float(curve.at(options.learning_rate_init, self.record.n_iter_))
        return options.learning_rate_init

    def _set_rate(self, rate: float) -> None:
        self.carryover.rate = rate
        optimizer = SklearnOptimizer.of(self.options, rate, self.carryover.class_mean)
        if optimizer != self.network.learner.recipe.optimizer:
            self.network.model.lock.alone(self._set_optimizer, optimizer)

    def _set_optimizer(self, optimizer: SklearnOptimizer) -> None:
        model = self.network.model
        # A change of rule clears the optimizer's state, but these two share their velocity.
        shared = {model.rule, optimizer.rule} == {"momentum", "nesterov"}
        velocity = model.planes[1].copy() if shared else None
        self.network.learner.change(optimizer=optimizer)
        if velocity is not None:
            model.planes[1] = velocity

    def run(self, report: Callable[[], bool]) -> None:
        """`report` is called after each epoch, and stops training by returning true."""
        model = self.network.model
        batch_size = self._batch_size()
        if self.carryover.rate is None and model.settings.steps > 0:
            model.lock.alone(model.reset_optimizer)
        self.follow(self.options)
        if self.validate is not None and self.record.best_validation_score_ > -math.inf:
            self.best = model.snapshot()  # a warm start begins at the last call's best

        def after_epoch(sums: Sums) -> bool:
            self._record_epoch(sums)
            self._adjust_rate_or_stop()
            if report():
                self.stopped = True
            return self.stopped

        engine = self.network.learner.engine
        try:
            train(
                engine.model,
                range(1 if self.incremental else self.options.max_iter),
                lambda epoch: Cluster().train_epoch(engine, self.feed, epoch, batch_size),
                after_epoch,
                data=self.feed.data,
                restore_best=self._on_divergence,
            )
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        except DivergenceError as error:
            if not self.diverged:  # a callback's own
                raise
            if self.validate is None:
                raise non_finite_weights(str(error)) from None
            self.record.validation_scores_.append(math.nan)
            _warn(str(error))
        else:
            self._warn_if_unfinished()
        finally:
            if self.best is not None:
                model.restore(self.best)

    def _on_divergence(self) -> str | None:
        """Says which weights `run` will restore, if it holds any."""
        self.diverged = True
        return None if self.best is None else "with the best validation score"

    def _batch_size(self) -> int:
        size, rows = self.options.batch_size, len(self.feed.rows)
        if isinstance(size, str):
            return AUTO_BATCH_SIZE
        if size > rows:
            warnings.warn(f"batch_size={size} is clipped to the {rows} rows", stacklevel=2)
        return int(size)

    def _warn_if_unfinished(self) -> None:
        if self.validate is not None and self.best is None:
            _warn(
                "The validation score overflowed in every epoch, so the last weights are kept. "
                "Look for extreme values in the validation rows."
            )
        if not (self.stopped or self.incremental):
            _warn(
                f"Stochastic Optimizer: Maximum iterations ({self.record.n_iter_}) "
                "reached before convergence."
            )

    def _record_epoch(self, sums: Sums) -> None:
        record, tol = self.record, self.options.tol
        record.n_iter_ += 1
        record.t_ += len(self.feed.rows)
        record.loss_ = self.reported_loss(sums)
        record.loss_curve_.append(record.loss_)
        self.options.say(f"Iteration {record.n_iter_}, loss = {record.loss_:.8f}")

        # A gain below `tol` is a stall, but still makes a new best.
        if self.validate is None:
            stalled = record.loss_ > record.best_loss_ - tol
            record.best_loss_ = min(record.best_loss_, record.loss_)
        else:
            score = self.validate()
            record.validation_scores_.append(score)
            self.options.say(f"Validation score: {score:f}")
            if math.isnan(score):  # an overflow is worse than any score, if there has been one
                stalled = self.best is not None
            else:
                stalled = score < record.best_validation_score_ + tol
            if score > record.best_validation_score_:
                record.best_validation_score_ = score
                self.best = self.network.model.snapshot(self.best)
        self.carryover.stalls = self.carryover.stalls + 1 if stalled else 0

    def _adjust_rate_or_stop(self) -> None:
        options, carryover = self.options, self.carryover
        if options.schedule in ("invscaling", "cosine"):
            self._set_rate(self._scheduled_rate())
        if carryover.stalls <= options.n_iter_no_change:
            return
        stall = f"No gain above tol={options.tol:f} in {carryover.stalls} epochs."
        rate = self.network.learner.recipe.optimizer.lr
        if options.schedule == "adaptive" and rate > MIN_ADAPTIVE_RATE:
            options.say(f"{stall} Setting learning rate to {rate / 5:f}")
            self._set_rate(rate / 5)
            carryover.stalls = 0
        else:
            options.say(f"{stall} Stopping.")
            self.stopped = True


def non_finite_weights(cause: str) -> ValueError:
    """It begins as scikit-learn's error does, since programs look for those words."""
    return ValueError(
        "Solver produced non-finite parameter weights. The input data may contain large "
        f"values and need to be preprocessed. Here, {cause}"
    )


def _warn(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
