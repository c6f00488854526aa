"""One call to `MLP.fit`: its data, and what happens between its epochs."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from . import state
from .architecture import integer_in, real_in
from .classes import class_counts, class_table, class_weighted
from .cluster import Cluster
from .data import Data
from .engine import Sums
from .errors import DivergenceError, OutOfRange
from .feeds import ArrayFeed, ChunkFeed, Dice, Feed, held_out
from .history import History
from .learner import Learner
from .model import Snapshot
from .progress_bar import ProgressBar
from .scaling import measure_scaling
from .schedules import Progress, Schedule
from .training import train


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
            self._train(*self._read(X, y, sample_weight))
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

    def _data(self, X: Any, y: Any, sample_weight: Any = None, shard: bool = False) -> Data:
        learner = self.learner
        names = learner.check_columns(X)
        data = Data.read(learner.architecture, X, y, sample_weight, shard or self.cluster.size > 1)
        learner.columns = learner.columns or names
        return data

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Feed, Data | None]:
        architecture, dice = (
            self.learner.architecture,
            Dice(self.learner.engine, self.learner.recipe.seed, self.cluster.rank),
        )
        self.held: ArrayFeed | None = None
        self.class_table = None
        if y is None:
            feed: Feed = self._chunks(X, sample_weight, dice)
            data = None
        else:
            data, mask = self._data(X, y, sample_weight), None
            if isinstance(self.validation, float):
                mask = held_out(data, architecture, self.validation, dice)
            if self.class_weight is not None:
                counts = sum(self.cluster.gather(class_counts(data, architecture, mask)))
                self.class_table = class_table(architecture, self.class_weight, counts)
                data = class_weighted(data, architecture, self.class_table)
            self.held = None if mask is None else ArrayFeed(data, mask)
            feed = ArrayFeed(data, None if mask is None else ~mask, dice if self.shuffle else None)
            if not sum(self.cluster.gather(feed.count)):
                raise ValueError("no rows are left to train on")
        if isinstance(self.validation, (tuple, list)):
            try:
                self.held = ArrayFeed(self._checked(*self.validation, shard=False))
            except ValueError as error:
                raise ValueError(f"validation data: {error}") from None
        if self.held and not sum(self.cluster.gather(self.held.count)):
            raise ValueError("validation holds no rows; give a larger fraction or more data")
        return feed, data

    def _checked(self, *arrays: Any, shard: bool = True) -> Data:
        data, architecture = self._data(*arrays, shard=shard), self.learner.architecture  # type: ignore[misc]
        data.check(architecture)
        return (
            data
            if self.class_table is None
            else class_weighted(data, architecture, self.class_table)
        )

    def _chunks(self, source: Any, sample_weight: Any, dice: Dice) -> ChunkFeed:
        first = source[0] if isinstance(source, list) and source else None
        numbers = isinstance(first, (list, tuple)) and any(isinstance(each, Real) for each in first)
        if numbers or hasattr(source, "shape") or not isinstance(source, Iterable):
            raise ValueError("y is missing; only a source of (X, y) chunks goes without it")
        passes = self.epochs + self._needs_scaling()
        if isinstance(source, Iterator) and passes > 1:
            raise ValueError(
                f"this fit reads its source {passes} times, but a one-shot iterator or generator "
                "can be read once: pass a list, or an object whose __iter__ starts again"
            )
        for refused, cause in (
            (sample_weight is not None, "put sample weights in the chunks: (X, y, sample_weight)"),
            (isinstance(self.validation, float), "give validation as (X, y), not as a fraction"),
            (isinstance(self.class_weight, str), "give class_weight as numbers"),
            (self.cluster.size > 1, "comm cannot be used: give each rank an array or a memmap"),
        ):
            if refused:
                raise ValueError(f"with a source of chunks, {cause}")
        if self.class_weight is not None:
            self.class_table = class_table(self.learner.architecture, self.class_weight, None)
        return ChunkFeed(source, self._checked, dice if self.shuffle else None)

    def _needs_scaling(self) -> bool:
        return bool(self.learner.recipe.standardize) and self.learner.model.input_scaling is None

    def _train(self, feed: Feed, data: Data | None) -> None:
        learner = self.learner
        if self.checkpoint is not None:
            from .checkpoint import Checkpoint

            call = self._shared_arguments() | {
                "data": self.cluster.gather(data.fingerprint() if data else None)
            }
            self.saver = Checkpoint(self.checkpoint, learner, self.cluster, call)
            self.history, self.best = self.saver.resume() or (self.history, None)
        if self._needs_scaling():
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
