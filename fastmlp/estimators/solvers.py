"""scikit-learn's solvers. sgd and adam are settings and a stopping rule for the shared loop."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning

from ..base.errors import DivergenceError
from ..base.machine import limit_blas
from ..data.dataset import Data
from ..engines.engine import Sums
from ..model.optimizers import Optimizer
from ..training.feeds import ArrayFeed, Piece
from ..training.learner import Learner
from ..training.loop import train
from ..training.scoring import loss_and_gradient

if TYPE_CHECKING:
    from .base import BaseMLP

MIN_ADAPTIVE_RATE = 1e-6


@dataclasses.dataclass(frozen=True)
class Solver(Optimizer):
    """scikit-learn's variants: where eps and the rate enter, and L2 over the batch's weight."""

    name: str = "adam"
    values: dict[str, float] = dataclasses.field(default_factory=dict)
    alpha: float = 0.0

    @classmethod
    def of(cls, estimator: Any) -> Solver:
        if estimator.solver == "adam":
            name = "adam"
            values = {
                "beta1": estimator.beta_1,
                "beta2": estimator.beta_2,
                "eps": estimator.epsilon,
                "eps_uncorrected": 1,
            }
        else:
            name = "nesterov" if estimator.nesterovs_momentum else "momentum"
            values = {"momentum": estimator.momentum, "lr_in_velocity": 1}
        return cls(estimator.learning_rate_init, name, values, estimator.alpha)

    @property
    def rule(self) -> str:
        return self.name

    def settings(self) -> dict[str, float]:
        return self.values | {"l2_total": self.alpha}


def use_solver(learner: Learner, solver: Any, **changes: float) -> None:
    learner.follow(
        dataclasses.replace(learner.recipe, optimizer=dataclasses.replace(solver, **changes))
    )


class ReshuffledFeed(ArrayFeed):
    """Each epoch shuffles the order of the one before, from scikit-learn's random stream."""

    def __init__(self, data: Data, rows: np.ndarray, random: np.random.RandomState | None) -> None:
        super().__init__(data)
        self._all, self.random = rows, random

    def pieces(self, epoch: int, batch_size: int) -> Iterator[Piece]:
        if self.random is not None:
            self.random.shuffle(self._all)  # type: ignore[arg-type]
        return self.scan()


class Epochs:
    """One call's stochastic training, and its record in the estimator's attributes."""

    def __init__(
        self, estimator: BaseMLP, learner: Learner, rows: int, validation: Data | None
    ) -> None:
        self.estimator: Any = estimator
        self.learner, self.rows, self.validation = learner, rows, validation
        self.best = None if validation is None else learner.model.snapshot()
        self.stopped = False

    def run(self, feed: ReshuffledFeed, incremental: bool) -> None:
        estimator = self.estimator
        batch_size = 200 if estimator.batch_size == "auto" else int(estimator.batch_size)
        if estimator.batch_size != "auto" and batch_size > self.rows:
            warnings.warn(
                f"batch_size={batch_size} is clipped to the {self.rows} rows", stacklevel=2
            )
        estimator.n_iter_ = 0
        try:
            epochs = range(1 if incremental else estimator.max_iter)
            train(self.learner.engine, feed, epochs, batch_size, self._after_epoch, data=feed.data)
            if not (self.stopped or incremental):
                message = f"Stochastic Optimizer: Maximum iterations ({estimator.max_iter})"
                message += " reached before convergence."
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        except DivergenceError as error:
            if self.best is None:
                raise
            estimator.validation_scores_.append(math.nan)
            cause = str(error).partition(". ")[0]
            warnings.warn(
                f"{cause}. The best weights so far are kept.", ConvergenceWarning, stacklevel=2
            )
        if self.best is not None:
            self.learner.model.restore(self.best)

    def _after_epoch(self, sums: Sums) -> bool:
        estimator, learner = self.estimator, self.learner
        estimator.n_iter_ += 1
        estimator.t_ += self.rows
        estimator.loss_ = estimator._reported_loss(sums)
        estimator.loss_curve_.append(estimator.loss_)
        self._say(f"Iteration {estimator.n_iter_}, loss = {estimator.loss_:.8f}")
        estimator._stalls = 0 if self._improved() else estimator._stalls + 1

        schedule = estimator.learning_rate if estimator.solver == "sgd" else "constant"
        solver = learner.recipe.optimizer
        if schedule == "invscaling":
            use_solver(
                learner,
                solver,
                lr=estimator.learning_rate_init / (estimator.t_ + 1) ** estimator.power_t,
            )
        if estimator._stalls > estimator.n_iter_no_change:
            self.stopped = schedule != "adaptive" or solver.lr <= MIN_ADAPTIVE_RATE
            action = "Stopping." if self.stopped else f"Setting learning rate to {solver.lr / 5:f}"
            self._say(
                f"No gain above tol={estimator.tol:f} in {estimator._stalls} epochs. {action}"
            )
            if not self.stopped:
                use_solver(learner, solver, lr=solver.lr / 5)
                estimator._stalls = 0
        self.stopped |= estimator._call_back()
        return self.stopped

    def _improved(self) -> bool:
        """By at least `tol`. A smaller gain still makes a new best."""
        estimator = self.estimator
        if self.validation is None:
            best = estimator.best_loss_
            estimator.best_loss_ = min(best, estimator.loss_)
            return estimator.loss_ <= best - estimator.tol
        score, best = estimator._validation_score(self.validation), estimator.best_validation_score_
        if not math.isfinite(score):
            raise DivergenceError
        estimator.validation_scores_.append(score)
        self._say(f"Validation score: {score:f}")
        if score > best:
            estimator.best_validation_score_, self.best = (
                score,
                self.learner.model.snapshot(self.best),
            )
        return score >= best + estimator.tol

    def _say(self, message: str) -> None:
        if self.estimator.verbose:
            print(message)


def run_lbfgs(estimator: Any, learner: Learner, data: Data) -> None:
    model = learner.model
    data.check(model.architecture)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        model.layout.unpack(flat, model.planes[0])
        sums, gradient = loss_and_gradient(learner.engine, data)
        return estimator._reported_loss(sums), gradient

    def after_iteration(intermediate_result: Any) -> None:
        estimator.n_iter_, estimator.loss_ = estimator.n_iter_ + 1, intermediate_result.fun
        if estimator.verbose:
            print(f"Iteration {estimator.n_iter_}, loss = {estimator.loss_:.8f}")
        if estimator._call_back():
            raise StopIteration

    estimator.n_iter_ = 0
    options = {"maxfun": estimator.max_fun, "maxiter": estimator.max_iter, "gtol": estimator.tol}
    # SciPy's idle BLAS threads spin, and would take the cores from the gradient's threads.
    with limit_blas(None if learner.engine.name == "numpy" else 1), np.errstate(all="ignore"):
        start = model.layout.pack(model.planes[0])
        result = scipy.optimize.minimize(
            objective, start, method="L-BFGS-B", jac=True, options=options, callback=after_iteration
        )
    if not (np.isfinite(result.fun) and np.isfinite(result.x).all()):
        model.layout.unpack(start, model.planes[0])
        raise DivergenceError("lbfgs diverged. The model holds the weights that it started from.")
    model.layout.unpack(result.x, model.planes[0])
    estimator.n_iter_, estimator.loss_ = min(result.nit, estimator.max_iter), result.fun
    if result.status in (1, 2):
        message = f"lbfgs failed to converge after {estimator.n_iter_} iterations: {result.message}"
        warnings.warn(
            f"{message}. Raise max_iter or max_fun, or scale the data.",
            ConvergenceWarning,
            stacklevel=2,
        )
