"""One call to `MLP.fit`: its data, and what happens between its epochs."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from ..base.checks import integer_in, real_in
from ..base.errors import DivergenceError, OutOfRange
from ..data.dataset import Data
from ..engines.engine import Sums
from ..model.model import Snapshot
from ..model.schedules import Progress, Schedule
from ..storage import state
from .cluster import Cluster
from .feeds import ArrayFeed, Feed
from .history import History
from .learner import Learner
from .loop import train
from .progress_bar import ProgressBar
from .scaling import measure_scaling
from .sources import SourceReader


@dataclass
class Fit:
    """The fields are `MLP.fit`'s arguments."""

    learner: Learner
    cluster: Cluster
    epochs: int
    batch_size: int
    validation: Any
    class_weight: Any
    shuffle: bool
    patience: int | None
    min_delta: float
    callback: Callable[[History], Any] | None
    progress: bool | None
    checkpoint: Any

    def run(self, X: Any, y: Any, sample_weight: Any) -> History:
        learner = self.learner
        self.history = History()
        self.best: Snapshot | None = None
        self.saver: Any = None
        self._check_arguments()
        if self.cluster.size > 1:
            self._join_ranks()
        before = learner.columns, learner.model.input_scaling, learner.model.target_scaling
        steps = learner.model.settings.steps
        try:
            reader = SourceReader(
                learner, self.cluster, self.epochs, self.validation, self.class_weight, self.shuffle
            )
            feed, data, self.held = reader.read(X, y, sample_weight)
            self._train(feed, data)
        except BaseException:
            if learner.model.settings.steps == steps:  # nothing was learnt, so nothing changes
                learner.columns = before[0]
                learner.set_scaling(*before[1:])
            raise
        return self.history

    def _check_arguments(self) -> None:
        self.epochs = integer_in("epochs", self.epochs)
        self.batch_size = integer_in("batch_size", self.batch_size)
        real_in("min_delta", self.min_delta)
        if isinstance(self.validation, Real):
            self.validation = real_in("validation", self.validation, high=1) or None
        elif self.validation is not None and not (
            isinstance(self.validation, (tuple, list)) and len(self.validation) in (2, 3)
        ):
            raise ValueError("validation must be a fraction, (X, y) or (X, y, sample_weight)")
        if self.patience is not None:
            integer_in("patience", self.patience)
            if self.validation is None:
                raise ValueError("patience watches the validation loss, so it needs validation")
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function of the history, not {self.callback!r}")

    def _shared_arguments(self) -> dict[str, Any]:
        names = "batch_size", "shuffle", "patience", "min_delta"
        validation = (
            self.validation if isinstance(self.validation, float) else bool(self.validation)
        )
        return {name: getattr(self, name) for name in names} | {"validation": validation}

    def _join_ranks(self) -> None:
        """Check that all ranks were asked the same, and start them from rank 0's model and seed."""
        learner, cluster = self.learner, self.cluster
        learner.follow(replace(learner.recipe, seed=cluster.gather(learner.recipe.seed)[0]))
        own = state.describe(learner) | self._shared_arguments() | {"epochs": self.epochs}
        own |= {"checkpoint": self.checkpoint is not None, "class_weight": repr(self.class_weight)}
        for rank, other in enumerate(cluster.gather(own)):
            if changed := [name for name in own if own[name] != other[name]]:
                raise ValueError(f"ranks {cluster.rank} and {rank} differ in {', '.join(changed)}")
        state.restore(learner, cluster.gather(None if cluster.rank else state.capture(learner))[0])

    def _train(self, feed: Feed, data: Data | None) -> None:
        learner = self.learner
        if self.checkpoint is not None:
            from ..storage.checkpoint import Checkpoint

            call = self._shared_arguments() | {
                "data": self.cluster.gather(data.fingerprint() if data else None)
            }
            self.saver = Checkpoint(self.checkpoint, learner, self.cluster, call)
            self.history, self.best = self.saver.resume() or (self.history, None)
        if learner.needs_scaling:
            learner.set_scaling(*measure_scaling(learner.architecture, feed, self.cluster))
        remaining = 0 if self.history.stopped_early else self.epochs - len(self.history)
        epochs = range(learner.progress.epochs, learner.progress.epochs + remaining)
        self.bar = ProgressBar(self.epochs, False if self.cluster.rank else self.progress)
        with contextlib.closing(self.bar):
            train(
                learner.engine, feed, epochs, self.batch_size, self._after_epoch, data=data,
                cluster=self.cluster, mark=lambda: learner.progress, rewind=learner.move_to,
            )  # fmt: skip
        if self.best:
            learner.model.restore(self.best)
        if self.saver:
            self.saver.save(self.history, self.best, finished=True)

    def _validation_loss(self, held: ArrayFeed) -> float:
        sums = Sums()
        for data, order in held.scan():
            sums = sums.plus(self.learner.engine.evaluate(data, order))
        sums = self.cluster.total(sums)
        if not sums.weight:
            raise OutOfRange("all sample weights of the validation rows are zero")
        if not math.isfinite(sums.loss):
            raise DivergenceError
        return sums.mean

    def _after_epoch(self, sums: Sums) -> bool:
        learner, history = self.learner, self.history
        watched = self._validation_loss(self.held) if self.held else sums.mean
        history.loss.append(sums.mean)
        history.lr.append(learner.model.settings.lr)
        if self.held:
            best = history.best_epoch
            if best is None or watched < history.val_loss[best] - self.min_delta:
                history.best_epoch = best = len(history.val_loss)
                self.best = learner.model.snapshot(self.best) if self.patience else None
            history.val_loss.append(watched)
            history.stopped_early = len(history) - 1 - best == self.patience

        progress, schedule = (
            Progress(learner.progress.epochs + 1, *learner.progress[1:]),
            learner.recipe.schedule,
        )
        learner.move_to(
            schedule.observe(watched, progress) if isinstance(schedule, Schedule) else progress
        )
        self.bar.show(history)
        if any(self.cluster.gather(bool(self.callback and self.callback(history)))):
            history.stopped_early = True
        if self.saver:
            self.saver.save(history, self.best, finished=False)
        return history.stopped_early
