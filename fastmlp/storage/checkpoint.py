"""A model file that also records the run in progress, so that the same call resumes it."""

import contextlib
import dataclasses
import os
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..base.machine import require_memory
from ..formulas.updates import RULES
from ..model.model import Snapshot
from ..model.schedules import AnySchedule, Progress, is_function
from ..training.cluster import Cluster
from ..training.description import CUSTOM, differences, formula_digests
from ..training.fit import Best, Options, Run
from ..training.history import History
from ..training.learner import Learner
from ..training.sources import Sources
from . import file, old_checkpoints, state
from .identity import (
    WatchedSource,
    call_identity,
    has_weights_of,
    is_loaded_from,
    model_identity,
)
from .migrations import State
from .rates import RateLog, StoredRates, gives_rates

SAVING_SHARE = 0.05  # of the time, at most


class Origin(NamedTuple):
    """The model that a run started from."""

    identity: dict[str, Any]
    schedule: AnySchedule


# For a model whose fit was cut short in this process: its identity then, and its run's origin.
_interrupted: weakref.WeakKeyDictionary[Learner, tuple[dict[str, Any], Origin]] = (
    weakref.WeakKeyDictionary()
)


class Checkpoint:
    """A `Saver` for one call to `fit`. Rank 0 reads and writes the file."""

    def __init__(
        self, path: file.Path, learner: Learner, cluster: Cluster, options: Options
    ) -> None:
        self.path = os.fsdecode(path)
        self.learner = learner
        self.cluster = cluster
        self.options = options
        self.saved: State | None = None  # the file's content, until the run has resumed
        self.origin = Origin({}, None)
        self.call: dict[str, Any] = {}
        self.rates = RateLog(learner, None, [])
        self.source: WatchedSource | None = None
        self.running = False
        self.next_save = 0.0

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        learner = self.learner
        copies = 3 if self.options.patience is None else 4  # with the fallback and the best
        require_memory(copies * learner.model.live_planes.nbytes, "a fit with a checkpoint")
        self.saved = self._read()
        self.origin = Origin(model_identity(learner), learner.recipe.schedule)
        if self.saved is not None and learner in _interrupted:
            left_as, origin = _interrupted[learner]
            if left_as == self.origin.identity and "format_1" not in self.saved.header["run"]:
                self.origin = origin
        own_seed = learner.recipe.seed
        if self.saved is not None and learner.recipe.seed_drawn:
            learner.change(seed=self.saved.header["recipe"]["seed"])  # it picks validation rows
        try:
            yield
        except BaseException:
            if self.running:
                _interrupted[learner] = model_identity(learner), self.origin
            else:
                learner.change(seed=own_seed)
            raise
        _interrupted.pop(learner, None)

    def _read(self) -> State | None:
        """None if there is no file, or if this model has finished its run and starts the next."""
        saved = None
        if self.cluster.rank == 0:
            _, folder = file.destination(self.path)
            if not os.path.isdir(folder):
                raise FileNotFoundError(f"there is no folder for the checkpoint {self.path}")
            with contextlib.suppress(FileNotFoundError):
                saved = file.read(self.path)
        saved = _from_rank_0(saved, self.cluster)
        if saved is None:
            return None
        if "run" not in saved.header:
            raise ValueError(f"{self.path} is a saved model, not a checkpoint: choose another path")
        if saved.header["run"]["finished"] and has_weights_of(self.learner, saved):
            return None
        return saved

    def resume(self, sources: Sources) -> Run:
        learner = self.learner
        saved, self.saved = self.saved, None
        self.call = call_identity(self.options, sources, self.cluster)
        if sources.data is None:
            feed: Any = sources.training
            feed.source = self.source = WatchedSource(feed.source, learner.architecture)
        run, rates = Run(), []
        if saved is not None:
            self._require_same_run(saved, sources)
            run, rates = self._restore(saved), saved.header["run"]["rates"]
        self.rates = RateLog(learner, self.origin.schedule, rates)
        self.running = True
        return run

    def _require_same_run(self, saved: State, sources: Sources) -> None:
        learner, stored = self.learner, saved.header["run"]
        loaded = is_loaded_from(learner, saved)
        if loaded:  # then it stands for the model that the run started from
            schedule = learner.recipe.schedule if stored["later_rates"] is None else None
            identity = stored["start"] | {"formulas": formula_digests(learner)}
            self.origin = Origin(identity, schedule)
        changed = differences(stored["start"], self.origin.identity)
        changed += differences(stored["call"], self.call)
        changed += self._different_ending(stored)
        self._refuse(changed)

        # The checks that are left run the user's code, or take a pass over the data.
        schedule = self.origin.schedule
        if is_function(schedule) and not gives_rates(learner, schedule, stored["rates"]):
            self._refuse(["schedule"])
        if self.source is not None and not self.source.matches(stored["passes"], sources.training):
            self._refuse(["chunks"])
        try:  # only now does the model know a source's names
            state.columns_of(saved.header).merged(learner.columns)
        except ValueError:
            self._refuse(["column names"])
        if "format_1" in stored:
            self._require_same_old_run(saved, sources, loaded)

    def _different_ending(self, stored: dict[str, Any]) -> list[str]:
        """More epochs extend a run, unless it has already gone back to its best weights."""
        went_back = stored["finished"] and stored["best"] is not None
        can_go_on = stored["history"]["stopped_early"] or not went_back
        epochs = self.options.epochs
        if epochs < stored["epochs"] or (epochs > stored["epochs"] and not can_go_on):
            return ["epochs"]
        if stored["stopped_by_callback"] and self.options.callback is None:
            return ["callback"]
        return []

    def _require_same_old_run(self, saved: State, sources: Sources, loaded: bool) -> None:
        if old_checkpoints.is_weighted(self.options, sources):
            raise ValueError(
                f"{self.path} is from an earlier fastmlp, where sample and class weights counted "
                "within each batch. To train on, open it with fastmlp.load and give fit a new path"
            )
        if old_checkpoints.data_differs(saved, sources, self.cluster):
            self._refuse(["data or sample weights"])
        if loaded:
            return
        if unknown := old_checkpoints.unrecorded(self.learner, saved, sources):
            raise ValueError(
                f"{self.path} is from an earlier fastmlp, which did not record a run's "
                f"{', '.join(unknown)}. If it is this run's checkpoint, open it with fastmlp.load "
                "and call the same fit on that model"
            )
        if old_checkpoints.validation_differs(self.learner, saved, sources, self.cluster):
            self._refuse(["validation data"])

    def _refuse(self, changed: list[str]) -> None:
        if changed:
            raise ValueError(
                f"{self.path} is the checkpoint of another run, with different "
                f"{', '.join(changed)}: delete it or choose another path"
            ) from None

    def _restore(self, saved: State) -> Run:
        """The header has the settings as the run left them, whatever a callback assigned."""
        learner, header, stored = self.learner, saved.header, saved.header["run"]
        optimizer = None
        schedule: AnySchedule = None
        if header["recipe"]["optimizer"] == CUSTOM:
            optimizer = learner.recipe.optimizer
        if stored["later_rates"] is not None:
            schedule = StoredRates(stored["later_rates"])
        elif header["recipe"]["schedule"] == CUSTOM:
            schedule = self.origin.schedule
        columns = learner.columns

        def restore_model() -> None:
            learner.follow(state.recipe_of(header, optimizer, schedule))
            learner.set_dropout(header["dropout"])
            state.restore(learner, saved)
            learner.columns = learner.columns.merged(columns)

        learner.model.lock.alone(restore_model)
        if self.source is not None:
            self.source.passes = stored["passes"]
        best = None if stored["best"] is None else self._stored_best(saved)
        return Run(History(**stored["history"]), best, stored["stopped_by_callback"])

    def _stored_best(self, saved: State) -> Best:
        model, stored = self.learner.model, saved.header["run"]["best"]
        rule = stored["rule"]
        if rule is None:  # format 1, where only the arrays show a change of optimizer
            moments = sum(f"best.moment{n}.bias.0" in saved.arrays for n in (1, 2))
            rule = next(name for name in (model.rule, *RULES) if RULES[name].moments == moments)
        planes = np.zeros((1 + RULES[rule].moments, model.layout.size), model.planes.dtype)
        state.fill(state.plane_views(model.layout, planes, "best."), saved)
        return Best(Snapshot(planes, stored["clock"], rule), Progress(*stored["progress"]))

    def record_epoch(self, run: Run) -> None:
        self.rates.note_epoch(run.history.lr[-1])
        if time.monotonic() >= self.next_save:
            self._save(run, finished=False)

    def record_end(self, run: Run) -> None:
        self._save(run, finished=True)

    def _save(self, run: Run, finished: bool) -> None:
        if self.cluster.rank != 0:
            return
        started = time.monotonic()
        later_rates = self.rates.later_rates(self.options.epochs - len(run.history))
        header, arrays = state.capture(self.learner)
        best = None
        if run.best is not None:
            snapshot, progress = run.best
            best = {"clock": snapshot.clock, "rule": snapshot.rule, "progress": progress}
            arrays |= state.plane_views(self.learner.model.layout, snapshot.planes, "best.")
        header["run"] = {
            "start": self.origin.identity,
            "call": self.call,
            "epochs": self.options.epochs,
            "finished": finished,
            "stopped_by_callback": run.stopped_by_callback,
            "history": dataclasses.asdict(run.history),
            "best": best,
            "rates": self.rates.rates,
            "later_rates": later_rates,
            "passes": [] if self.source is None else self.source.passes,
        }
        file.write(self.path, State(header, arrays))
        self.next_save = started + (time.monotonic() - started) / SAVING_SHARE


def _from_rank_0(saved: State | None, cluster: Cluster) -> State | None:
    """The arrays go one by one, since pickling them would take two more copies."""
    outline = None
    if saved is not None:
        outline = saved.header, {name: (a.shape, a.dtype) for name, a in saved.arrays.items()}
    outline = cluster.gather(outline)[0]
    if outline is None:
        return None
    header, forms = outline
    if saved is None:
        saved = State(header, {name: np.empty(*form) for name, form in forms.items()})
    for array in saved.arrays.values():
        cluster.broadcast(array)
    return saved
