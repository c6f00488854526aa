"""`Learner`: a model, its engine and everything that decides how it trains next."""

import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.checks import integer_in, real_in
from ..base.errors import OutOfRange
from ..data.columns import Columns
from ..data.dataset import Data, read_inputs, windows
from ..engines.backends import make_engine
from ..formulas.activations import identity
from ..formulas.numpy_math import NumpyMath
from ..formulas.updates import SETTINGS
from ..model.affine import Affine
from ..model.architecture import Architecture
from ..model.model import Model
from ..model.optimizers import Optimizer
from ..model.schedules import AnySchedule, Progress, Schedule, learning_rate

MAX_THREADS = 1024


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
        self.columns = Columns()
        self.lock = threading.RLock()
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

    @property
    def needs_scaling(self) -> bool:
        """Whether `standardize` still waits for its first fit."""
        return bool(self.recipe.standardize) and self.model.input_scaling is None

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

    def forward(
        self, X: Any, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        if type(X) is not np.ndarray:
            self.columns.checked(X)
        inputs = read_inputs(X, self.architecture)
        try:
            return self.engine.forward(inputs, layer, raw, step)
        except OutOfRange as error:
            raise Data(inputs).explain(self.architecture, error) from None

    @contextlib.contextmanager
    def reading(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[Data]:
        """The user's arrays as `Data`. A value that an engine refuses inside is named."""
        self.columns.checked(X, y)
        data = Data.read(self.architecture, X, y, sample_weight)
        try:
            yield data
        except OutOfRange as error:
            raise data.explain(self.architecture, error) from None
