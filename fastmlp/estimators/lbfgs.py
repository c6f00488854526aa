"""scikit-learn's lbfgs: SciPy's optimizer around the engine's gradient."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning

from ..base.machine import limit_blas
from ..data.dataset import Data
from ..engines.engine import Sums
from ..training.scoring import loss_and_gradient
from .network import Network
from .options import Options
from .stochastic import SklearnOptimizer, non_finite_weights

UNCONVERGED = (1, 2)  # SciPy's statuses: out of iterations, and a failed line search


class Lbfgs:
    """One call's training. The network gets each accepted point, and none of the trial ones."""

    def __init__(
        self,
        network: Network,
        options: Options,
        data: Data,
        class_mean: float,
        reported_loss: Callable[[Sums], float],
    ) -> None:
        self.network = network
        self.options = options
        self.data = data
        self.reported_loss = reported_loss
        # The line search runs on a copy, in float64 since it needs the precision.
        self.searcher = network.rebuilt(network.blueprint, network.layers, np.dtype("float64"))
        self.searcher.learner.change(optimizer=SklearnOptimizer.of(options, 0.0, class_mean))
        self.iterations = 0
        self.evaluations = 0
        self.loss = math.nan
        self.stopped = False
        self.edited = False  # a callback has moved the network away from the search's point

    def attributes(self) -> dict[str, Any]:
        return {"n_iter_": self.iterations, "loss_": self.loss}

    def follow(self, options: Options) -> None:
        """A search cannot change its objective or its limits, so options wait for the next fit."""

    def run(self, report: Callable[[], bool]) -> None:
        """`report` is called after each iteration, and stops training by returning true."""
        result = self._search(report)
        while self.edited and not self.stopped and self._may_go_on():
            result = self._search(report)
        if not self.edited:
            self._accept(result)
        if not self.stopped and (self.edited or result.status in UNCONVERGED):
            cause = "it reached its limit" if self.edited else result.message
            warnings.warn(
                f"lbfgs failed to converge after {self.iterations} iterations: {cause}. "
                "Raise max_iter or max_fun, or scale the data.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def _may_go_on(self) -> bool:
        return self.iterations < self.options.max_iter and self.evaluations < self.options.max_fun

    def _search(self, report: Callable[[], bool]) -> Any:
        def after_iteration(intermediate_result: Any) -> None:
            self._accept(intermediate_result)
            self.iterations += 1
            self.options.say(f"Iteration {self.iterations}, loss = {self.loss:.8f}")
            accepted = self._point()
            self.stopped = report()
            self.edited = not np.array_equal(self._point(), accepted)
            if self.stopped or self.edited:
                raise StopIteration

        self.edited = False
        limits = {
            "maxfun": self.options.max_fun - self.evaluations,
            "maxiter": self.options.max_iter - self.iterations,
            "gtol": self.options.tol,
        }
        # SciPy's idle BLAS threads spin, and would take the cores from the gradient's threads.
        blas_threads = None if self.searcher.learner.engine.name == "numpy" else 1
        with limit_blas(blas_threads), np.errstate(all="ignore"):
            return scipy.optimize.minimize(
                self._objective,
                self._point().astype(np.float64, copy=False),
                method="L-BFGS-B",
                jac=True,
                options=limits,
                callback=after_iteration,
            )

    def _point(self) -> np.ndarray:
        model = self.network.model
        return model.layout.pack(model.planes[0])

    def _objective(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        model = self.searcher.model
        model.layout.unpack(point, model.planes[0])
        sums, gradient = loss_and_gradient(self.searcher.learner.engine, self.data)
        self.evaluations += 1
        return self.reported_loss(sums), gradient

    def _accept(self, result: Any) -> None:
        model = self.network.model
        largest = np.finfo(self.network.dtype).max
        if not (np.isfinite(result.fun) and np.abs(result.x).max() <= largest):
            raise non_finite_weights(
                "lbfgs diverged. The model holds the best weights that it found."
            )
        model.lock.alone(model.layout.unpack, result.x, model.planes[0])
        self.loss = result.fun
