"""`Learner`: a model, its engine and everything that decides how it trains next."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..base.checks import integer_in, real_in
from ..base.errors import OutOfRange
from ..data.columns import Columns
from ..data.dataset import Data, read_inputs, windows
from ..engines.backends import make_engine
from ..formulas.activations import Activation, identity, sine
from ..formulas.numpy_math import NumpyMath
from ..formulas.updates import SETTINGS
from ..model.affine import Affine
from ..model.architecture import Architecture
from ..model.model import Model
from ..model.optimizers import Optimizer
from ..model.schedules import AnySchedule, EveryStep, Progress, Schedule, is_function, learning_rate

MAX_THREADS = 1024
# As in SIREN (Sitzmann et al., 2020): a first layer of sines starts at high frequencies, and the
# layer after the last sines starts small.
SINE_FREQUENCIES = 60  # shared among the inputs
AFTER_SINES = 30


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a network learns. All of it is saved with the model."""

    optimizer: Optimizer
    schedule: AnySchedule = None
    l2: float = 0.0
    clip_norm: float | None = None
    standardize: bool = False
    precision: str = "full"
    seed: int = 0
    seed_drawn: bool = False  # the user gave None, so another seed would do as well

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, Optimizer):
            raise ValueError(f"optimizer must be Adam(), AdamW() or SGD(), not {self.optimizer!r}")
        schedule = self.schedule
        if not (schedule is None or isinstance(schedule, Schedule) or is_function(schedule)):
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
    """Its methods take the model's lock by themselves. Only `ask_schedule` runs a user's code."""

    def __init__(
        self, architecture: Architecture, recipe: Recipe, backend: str, threads: int | None
    ) -> None:
        if recipe.precision == "bf16" and architecture.dtype != np.float32:
            raise ValueError("precision='bf16' needs dtype='float32'")
        if threads is not None:
            threads = integer_in("threads", threads, most=MAX_THREADS)
        self.backend = backend
        self.threads = threads
        self.architecture = architecture
        self.model = Model(architecture)
        self.engine = make_engine(self.model, backend, threads, recipe.precision)
        self.progress = Progress()
        self.columns = Columns()
        self.recipe = recipe
        self.rate_is_due = False  # a schedule function has yet to be asked for this epoch's
        self.model.settings.lr = recipe.optimizer.lr
        self.follow(recipe)

    def follow(self, recipe: Recipe) -> None:
        """The optimizer's state carries over if its rule stays the same."""
        self.model.lock.alone(self._follow, recipe)

    def change(self, **settings: Any) -> None:
        """Follow the same recipe with these of its fields replaced."""
        self.model.lock.alone(lambda: self._follow(dataclasses.replace(self.recipe, **settings)))

    def _follow(self, recipe: Recipe) -> None:
        model, optimizer = self.model, recipe.optimizer
        clip_norm = math.inf if recipe.clip_norm is None else recipe.clip_norm
        given = optimizer.settings() | {"l2": recipe.l2, "clip_norm": clip_norm}
        given["lr"] = model.settings.lr
        dropout_key = (recipe.seed + 1) * 0x9E3779B1 % 2**32  # 2³² over the golden ratio
        planned_for = model.rule, model.settings.clip_norm, model.dropout_key
        if optimizer.rule != model.rule:
            model.reset_optimizer()
        self.recipe = recipe
        model.rule = optimizer.rule
        model.dropout_key = dropout_key
        model.step_schedule = None
        if isinstance(recipe.schedule, EveryStep):
            model.step_schedule = functools.partial(recipe.schedule.schedule.at, optimizer.lr)
        for name in SETTINGS:
            setattr(model.settings, name, given.get(name, 0))
        if planned_for != (optimizer.rule, clip_norm, dropout_key):
            self.engine.forget_plans()
        self._move_to(self.progress)

    def move_to(self, progress: Progress) -> None:
        self.model.lock.alone(self._move_to, progress)

    def _move_to(self, progress: Progress) -> None:
        schedule = self.recipe.schedule
        self.progress = progress
        self.rate_is_due = is_function(schedule)
        if not self.rate_is_due:
            settings = self.model.settings
            settings.lr = learning_rate(
                schedule, self.recipe.optimizer.lr, progress, settings.steps
            )

    def finish_epoch(self, watched_loss: float) -> None:
        self.model.lock.alone(self._finish_epoch, watched_loss)

    def _finish_epoch(self, watched_loss: float) -> None:
        progress = self.progress.after(1)
        if isinstance(self.recipe.schedule, Schedule):
            progress = self.recipe.schedule.observe(watched_loss, progress)
        self._move_to(progress)

    def ask_schedule(self) -> None:
        """Take the rate from a schedule function, if it is due. Call it with no lock held.

        The function is asked only when training needs its answer, so it may itself copy the model.
        """
        if not self.rate_is_due:
            return
        recipe = self.recipe
        self.rate_is_due = False  # or a function that calls `step` would be asked without end
        try:
            rate = self.model.turn.aside(
                learning_rate, recipe.schedule, recipe.optimizer.lr, self.progress
            )
        except BaseException:
            self.rate_is_due = True
            raise
        if self.recipe.schedule is recipe.schedule:
            self.model.settings.lr = rate

    def set_schedule(self, schedule: AnySchedule) -> None:
        """What another plateau schedule has counted does not carry over."""

        def change() -> None:
            is_new = schedule != self.recipe.schedule
            self.change(schedule=schedule)
            if is_new:
                self._move_to(Progress(epochs=self.progress.epochs))

        self.model.lock.alone(change)

    def set_dropout(self, dropout: Any) -> None:
        self.model.lock.alone(self._set_architecture, self.architecture.with_dropout(dropout))

    def _set_architecture(self, architecture: Architecture) -> None:
        self.architecture = self.model.architecture = architecture
        self.engine.forget_plans()

    @property
    def needs_scaling(self) -> bool:
        """Whether `standardize` still waits for its first fit."""
        return bool(self.recipe.standardize) and self.model.input_scaling is None

    def require_scaling(self) -> None:
        if self.needs_scaling:
            raise ValueError(
                "standardize=True takes its scaling from fit: "
                "call fit before step, predict, an export or any other use of data"
            )

    def set_scaling(self, inputs: Affine | None, targets: Affine | None) -> None:
        self.model.lock.alone(self._set_scaling, inputs, targets)

    def _set_scaling(self, inputs: Affine | None, targets: Affine | None) -> None:
        self.model.input_scaling = inputs
        self.model.target_scaling = targets
        self.engine.forget_plans()

    def drawn_weights(self) -> Iterator[tuple[int, slice, np.ndarray]]:
        """(layer, rows, their values) for the weights that the seed gives, a window at a time."""
        random = np.random.default_rng(self.recipe.seed)
        functions = (*self.architecture.activations, identity)
        for layer, weights in enumerate(self.model.weights):
            bound = math.sqrt(3 / (len(weights) * _mean_square(functions[layer])))
            if layer == 0 and functions[0] is sine:
                bound = max(bound, SINE_FREQUENCIES / len(weights))
            elif layer == len(functions) - 1 and functions[layer - 1] is sine:
                bound /= AFTER_SINES
            for rows in windows(*weights.shape):
                yield layer, rows, random.uniform(-bound, bound, weights[rows].shape)

    def draw_weights(self) -> None:
        """Uniform, with the variance that keeps each layer's mean square at 1: He's, for relu."""
        for layer, rows, values in self.drawn_weights():
            self.model.weights[layer][rows] = values
        if self.architecture.activations[:1] == (sine,):  # all phases, or the layer would be odd
            phases = self.model.biases[0]
            phases[...] = np.linspace(-math.pi, math.pi, len(phases), endpoint=False)

    def forward(
        self, X: Any, layer: int | None = None, raw: bool = False, step: int | None = None
    ) -> np.ndarray:
        if self.recipe.standardize and self.model.input_scaling is None:  # spares a call
            self.require_scaling()
        if type(X) is not np.ndarray:
            self.columns.checked(X)
        inputs = read_inputs(X, self.architecture)
        try:
            return self.model.lock.read(self.engine.forward, inputs, layer, raw, step)
        except OutOfRange as error:
            raise Data(inputs).explain(self.architecture, error) from None

    @contextlib.contextmanager
    def reading(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[Data]:
        """The user's arrays as `Data`. A value that an engine refuses inside is named."""
        self.require_scaling()
        self.columns.checked(X, y)
        data = Data.read(self.architecture, X, y, sample_weight)
        try:
            yield data
        except OutOfRange as error:
            raise data.explain(self.architecture, error) from None


def _mean_square(activation: Activation) -> float:
    """Of its outputs for standard normal inputs, kept between 0.1 and 10."""
    grid: Any = np.linspace(-6, 6, 121)[None]
    shares = np.exp(-(grid**2) / 2) / (10 * math.sqrt(2 * math.pi))  # ten points to a unit
    with np.errstate(all="ignore"):
        outputs: Any = activation.value(grid, NumpyMath(np.dtype("f8")))
        mean_square = float(np.sum(np.square(outputs) * shares))
    return min(mean_square, 10) if mean_square > 0.1 else 0.1  # NaN gives 0.1
