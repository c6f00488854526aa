"""One call to `MLP.fit`: its arguments, and what happens between its epochs."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, Protocol

from ..base.checks import integer_in, real_in
from ..base.errors import OutOfRange
from ..engines.engine import Sums
from ..model.model import Snapshot
from ..model.schedules import Progress
from .cluster import Cluster
from .epochs import epoch_numbers
from .feeds import ArrayFeed
from .history import History
from .learner import Learner
from .loop import train
from .progress_bar import ProgressBar
from .ranks import agreed_columns, join_ranks
from .scaling import measure_scaling
from .signals import handlers_between_steps
from .sources import SourceReader, Sources


@dataclass(kw_only=True)
class Options:
    """`MLP.fit`'s arguments, apart from the data."""

    epochs: int
    batch_size: int
    validation: Any
    class_weight: Any
    shuffle: bool
    patience: int | None
    min_delta: float
    callback: Callable[[History], Any] | None
    progress: bool | None

    def __post_init__(self) -> None:
        self.epochs = integer_in("epochs", self.epochs)
        self.batch_size = integer_in("batch_size", self.batch_size)
        self.min_delta = real_in("min_delta", self.min_delta)
        self.shuffle = bool(self.shuffle)
        is_arrays = isinstance(self.validation, (tuple, list)) and len(self.validation) in (2, 3)
        if isinstance(self.validation, Real):
            fraction = real_in("validation", self.validation, high=1)
            self.validation = fraction if fraction > 0 else None
        elif self.validation is not None and not is_arrays:
            raise ValueError("validation must be a fraction, (X, y) or (X, y, sample_weight)")
        if self.patience is not None:
            self.patience = integer_in("patience", self.patience)
            if self.validation is None:
                raise ValueError("patience watches the validation loss, so it needs validation")
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function of the history, not {self.callback!r}")

    def comparable(self) -> dict[str, Any]:
        """Those that decide the result and are plain data, apart from `epochs`."""
        is_fraction = isinstance(self.validation, float)
        return {
            "batch_size": self.batch_size,
            "shuffle": self.shuffle,
            "patience": self.patience,
            "min_delta": self.min_delta,
            "validation": self.validation if is_fraction else self.validation is not None,
        }


class Best(NamedTuple):
    """The model after the epoch with the least validation loss."""

    snapshot: Snapshot
    progress: Progress


@dataclass
class Run:
    """How far a fit has come. With the model, this is all that a checkpoint needs."""

    history: History = field(default_factory=History)
    best: Best | None = None  # kept only with `patience`
    stopped_by_callback: bool = False


class Saver(Protocol):
    """A checkpoint, as a fit sees it."""

    def opened(self) -> contextlib.AbstractContextManager[None]:
        """Around the whole fit, from before it reads its data."""

    def resume(self, sources: Sources) -> Run:
        """The stored run, with the model put back to match, or else a new one."""

    def record_epoch(self, run: Run) -> None: ...

    def record_end(self, run: Run) -> None: ...


def validation_loss(learner: Learner, held: ArrayFeed, cluster: Cluster) -> float:
    """Infinite if it overflows. One outlying row can do that, so it says nothing of training."""
    sums = Sums()
    for data, order in held.scan():
        sums = sums.plus(learner.model.lock.read(learner.engine.evaluate, data, order))
    sums = cluster.total(sums)
    if sums.weight == 0:
        raise OutOfRange("all sample weights of the validation rows are zero")
    return sums.mean if math.isfinite(sums.mean) else math.inf


class Fit:
    def __init__(
        self, learner: Learner, cluster: Cluster, options: Options, saver: Saver | None
    ) -> None:
        self.learner = learner
        self.cluster = cluster
        self.options = options
        self.saver = saver
        self.run = Run()
        self.held: ArrayFeed | None = None
        self.held_loss = math.inf  # of the latest epoch
        self.bar = ProgressBar(options.epochs, options.progress if cluster.rank == 0 else False)

    def on(self, X: Any, y: Any, sample_weight: Any) -> History:
        model = self.learner.model
        with handlers_between_steps(model), contextlib.closing(self.bar):
            model.turn.take(self._fit, X, y, sample_weight)
        return self.run.history

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        learner, options = self.learner, self.options
        if self.cluster.size > 1:
            also = {
                "epochs": options.epochs,
                "class_weight": repr(options.class_weight),
                "checkpoint": self.saver is not None,
            }
            join_ranks(learner, self.cluster, options.comparable() | also)
        opened = contextlib.nullcontext() if self.saver is None else self.saver.opened()
        with opened, self._unchanged_unless_trained():
            reader = SourceReader(
                learner=learner,
                cluster=self.cluster,
                epochs=options.epochs,
                validation=options.validation,
                class_weight=options.class_weight,
                shuffle=options.shuffle,
            )
            sources = reader.read(X, y, sample_weight)
            if self.cluster.size > 1:
                learner.columns = agreed_columns(learner.columns, self.cluster)
            if sources.data is None:  # a source of chunks is the user's code, and runs throughout
                learner.model.turn.aside(self._train, sources)
            else:
                self._train(sources)

    @contextlib.contextmanager
    def _unchanged_unless_trained(self) -> Iterator[None]:
        """A fit that fails before it learns anything leaves no column names or scaling behind."""
        learner, model = self.learner, self.learner.model
        steps = model.settings.steps
        columns = learner.columns
        scalings = model.input_scaling, model.target_scaling
        try:
            yield
        except BaseException:
            if model.settings.steps == steps:
                learner.columns = columns
                learner.set_scaling(*scalings)
            raise

    def _train(self, sources: Sources) -> None:
        learner = self.learner
        self.held = sources.validation
        if self.saver is not None:
            self.run = self.saver.resume(sources)
        if learner.needs_scaling:
            scalings = measure_scaling(learner.architecture, sources.training, self.cluster)
            if learner.needs_scaling:  # another fit may have had its turn meanwhile
                learner.set_scaling(*scalings)
        history = self.run.history
        epochs = epoch_numbers(learner, len(history), self.options.epochs)
        feed, batch_size = sources.training, self.options.batch_size
        train(
            learner.model,
            () if history.stopped_early else epochs,
            lambda epoch: self.cluster.train_epoch(learner.engine, feed, epoch, batch_size),
            self._after_epoch,
            data=sources.data,
            validate=self._validate,
            mark=lambda: learner.progress,
            rewind=learner.move_to,
            restore_best=self._go_back_to_best,
        )
        if self.run.best is not None:
            learner.model.restore(self.run.best.snapshot)
        if self.saver is not None:
            self.saver.record_end(self.run)

    def _validate(self) -> None:
        if self.held is not None:
            self.held_loss = validation_loss(self.learner, self.held, self.cluster)

    def _after_epoch(self, sums: Sums) -> bool:
        learner, history = self.learner, self.run.history
        history.loss.append(sums.mean)
        history.lr.append(learner.model.settings.lr)
        if self.held is None:
            learner.finish_epoch(sums.mean)
        else:
            learner.finish_epoch(self.held_loss)
            self._record_validation(self.held_loss)
        self.bar.show(history)

        callback = self.options.callback
        wants_to_stop = callback is not None and bool(learner.model.turn.aside(callback, history))
        if any(self.cluster.gather(wants_to_stop)):
            self.run.stopped_by_callback = not history.stopped_early
            history.stopped_early = True
        if self.saver is not None:
            self.saver.record_epoch(self.run)
        return history.stopped_early

    def _record_validation(self, loss: float) -> None:
        """`patience` counts from the best epoch, so not before some loss has been finite."""
        run, history, patience = self.run, self.run.history, self.options.patience
        epoch = len(history.val_loss)
        least = math.inf if history.best_epoch is None else history.val_loss[history.best_epoch]
        history.val_loss.append(loss)
        if loss < least - self.options.min_delta:
            history.best_epoch = epoch
            if patience is not None:
                outdated = None if run.best is None else run.best.snapshot
                run.best = Best(self.learner.model.snapshot(outdated), self.learner.progress)
        elif history.best_epoch is not None:
            history.stopped_early = epoch - history.best_epoch == patience

    def _go_back_to_best(self) -> str | None:
        best = self.run.best
        if best is None:
            return None
        self.learner.model.restore(best.snapshot)
        self.learner.move_to(best.progress)
        return f"from after epoch {best.progress.epochs}, which had the best validation loss"
