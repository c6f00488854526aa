"""`Learner`: a model, its engine and everything that decides how it trains next."""

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .architecture import Architecture, integer_in, real_in
from .arrays import column_names
from .backends import make_engine
from .data import Data, read_inputs, windows
from .errors import OutOfRange
from .formulas.activations import identity
from .formulas.updates import SETTINGS
from .model import Affine, Model
from .numpy_math import NumpyMath
from .optimizers import Optimizer
from .schedules import AnySchedule, Progress, Schedule, learning_rate

MAX_THREADS = 1024
_learners: "weakref.WeakSet[Learner]" = weakref.WeakSet()


def _unlock_all() -> None:
    for learner in _learners:
        learner.lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_all)  # the thread that held a lock is gone in a child


@dataclass(frozen=True)
class Recipe:
    """How a network learns. All of it is saved with the model."""

    optimizer: Optimizer
    schedule: AnySchedule = None
    l2: float = 0.0
    clip_norm: float | None = None
    standardize: bool = False
    precision: str = "full"
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, Optimizer):
            raise ValueError(f"optimizer must be Adam(), AdamW() or SGD(), not {self.optimizer!r}")
        schedule: Any = self.schedule
        if isinstance(schedule, type) or not (
            schedule is None or isinstance(schedule, Schedule) or callable(schedule)
        ):
            raise ValueError(
                f"schedule must be a schedule or a function of the epoch, not {schedule!r}"
            )
        real_in("l2", self.l2)
        if self.clip_norm is not None:
            real_in("clip_norm", self.clip_norm, low=1e-30)
        if self.precision not in ("full", "bf16"):
            raise ValueError(f"precision must be 'full' or 'bf16', not {self.precision!r}")
        object.__setattr__(self, "seed", integer_in("seed", self.seed, 0))


class Learner:
    def __init__(
        self, architecture: Architecture, recipe: Recipe, backend: str, threads: int | None
    ) -> None:
        if recipe.precision == "bf16" and architecture.dtype != np.float32:
            raise ValueError("precision='bf16' needs dtype='float32'")
        self.backend, self.threads = (
            backend,
            threads if threads is None else integer_in("threads", threads, most=MAX_THREADS),
        )
        self.architecture, self.model = architecture, Model(architecture)
        self.engine = make_engine(self.model, backend, self.threads, recipe.precision)
        self.progress = Progress()
        self.columns: tuple[str, ...] | None = None
        self.lock = threading.RLock()  # held while the model changes; reentrant for callbacks
        _learners.add(self)
        self.follow(recipe)

    def follow(self, recipe: Recipe) -> None:
        """The optimizer's state carries over if its rule stays the same."""
        model, optimizer = self.model, recipe.optimizer
        given = optimizer.settings() | {"l2": recipe.l2, "clip_norm": recipe.clip_norm or math.inf}
        given["lr"] = learning_rate(recipe.schedule, optimizer.lr, self.progress)
        key = (recipe.seed + 1) * 0x9E3779B1 % 2**32
        planned = model.rule, model.settings.clip_norm, model.dropout_key
        if optimizer.rule != model.rule:
            model.reset_optimizer()
        self.recipe, model.rule, model.dropout_key = recipe, optimizer.rule, key
        for name in SETTINGS:
            setattr(model.settings, name, given.get(name, 0))
        if planned != (model.rule, model.settings.clip_norm, key):
            self.engine.forget_plans()

    def move_to(self, progress: Progress) -> None:
        self.progress = progress
        self.model.settings.lr = learning_rate(
            self.recipe.schedule, self.recipe.optimizer.lr, progress
        )

    def set_scaling(self, inputs: Affine | None, targets: Affine | None) -> None:
        self.model.input_scaling, self.model.target_scaling = inputs, targets
        self.engine.forget_plans()

    def draw_weights(self) -> None:
        """Uniform, with the variance that keeps each layer's mean square at 1: He's, for relu."""
        random, m = np.random.default_rng(self.recipe.seed), NumpyMath(np.dtype("f8"))
        grid: Any = np.linspace(-6, 6, 121)[None]
        density = np.exp(-(grid**2) / 2) / (10 * math.sqrt(2 * math.pi))
        for weights, function in zip(
            self.model.weights, (*self.architecture.activations, identity), strict=True
        ):
            with np.errstate(all="ignore"):
                mean_square = float(np.sum(np.square(function.value(grid, m)) * density))
            mean_square = min(mean_square, 10) if mean_square > 0.1 else 0.1
            bound = math.sqrt(3 / (len(weights) * mean_square))
            for rows in windows(*weights.shape):
                weights[rows] = random.uniform(-bound, bound, weights[rows].shape)

    def check_columns(self, X: Any) -> tuple[str, ...] | None:
        """A table's column names, which must be those that the model was first trained on."""
        names = column_names(X)
        if names is not None and self.columns is not None and names != self.columns:
            missing = [name for name in self.columns if name not in names]
            unexpected = [name for name in names if name not in self.columns]
            cause = (
                f"missing {missing}, unexpected {unexpected}"
                if missing or unexpected
                else f"the order must be {list(self.columns)}"
            )
            raise ValueError(f"X's columns differ from those at fit: {cause}")
        return names

    def forward(
        self, X: Any, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        if type(X) is not np.ndarray:
            self.check_columns(X)
        inputs = read_inputs(X, self.architecture)
        try:
            return self.engine.forward(inputs, layer, raw, step)
        except OutOfRange as error:
            raise Data(inputs).explain(self.architecture, error) from None

    @contextlib.contextmanager
    def reading(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[Data]:
        """The user's arrays as `Data`. A value that an engine refuses inside is named."""
        self.check_columns(X)
        data = Data.read(self.architecture, X, y, sample_weight)
        try:
            yield data
        except OutOfRange as error:
            raise data.explain(self.architecture, error) from None
