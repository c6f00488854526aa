"""A model file that also records the run in progress, so that the same call resumes it."""

import dataclasses
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from ..model.model import Snapshot
from ..training.cluster import Cluster
from ..training.history import History
from ..training.learner import Learner
from . import file as storage
from . import state

SAVING_SHARE = 0.05  # of the time, at most


class Checkpoint:
    """Rank 0 reads and writes the file. `call` is what must be the same for a run to resume."""

    def __init__(self, path: Any, learner: Learner, cluster: Cluster, call: dict[str, Any]) -> None:
        self.path, self.learner, self.cluster = path, learner, cluster
        described = state.describe(learner) | call
        self.call = {name: storage.to_json(value) for name, value in described.items()}
        self.first_epoch, self.due = learner.progress.epochs, 0.0

    def resume(self) -> tuple[History, Snapshot | None] | None:
        """Load the run in the file, unless there is none or this model has already finished it."""
        if self.cluster.rank == 0 and not Path(self.path).resolve().parent.is_dir():
            raise FileNotFoundError(f"there is no folder for the checkpoint {self.path}")
        present = self.cluster.rank == 0 and os.path.exists(self.path)
        saved = self.cluster.gather(storage.read(self.path) if present else None)[0]
        if saved is None:
            return None
        if (run := saved.header.get("run")) is None:
            raise ValueError(f"{self.path} is a saved model, not a checkpoint: choose another path")
        model = self.learner.model
        if run["finished"] and self.first_epoch >= saved.header["progress"][0] > run["first_epoch"]:
            return None
        changed = [name for name, value in self.call.items() if run["call"].get(name) != value]
        if changed or self.first_epoch < run["first_epoch"]:
            raise ValueError(
                f"{self.path} is the checkpoint of another run, with different "
                f"{', '.join(changed) or 'earlier training'}: delete it or choose another path"
            )
        state.restore(self.learner, saved)
        self.first_epoch, best = run["first_epoch"], None
        if run["best_clock"]:
            best = Snapshot(np.zeros_like(model.live_planes), run["best_clock"], model.rule)
            for packed, plane in zip(saved.arrays["best"], best.planes, strict=False):
                model.layout.unpack(packed, plane)
        return History(**run["history"]), best

    def save(self, history: History, best: Snapshot | None, finished: bool) -> None:
        started = time.monotonic()
        if self.cluster.rank or (started < self.due and not finished):
            return
        header, arrays = state.capture(self.learner)
        header["run"] = {
            "call": self.call,
            "first_epoch": self.first_epoch,
            "finished": finished,
            "history": dataclasses.asdict(history),
            "best_clock": best and best.clock,
        }
        if best:
            arrays["best"] = np.stack(
                [self.learner.model.layout.pack(plane) for plane in best.planes]
            )
        storage.write(self.path, state.State(header, arrays))
        self.due = started + (time.monotonic() - started) / SAVING_SHARE
