"""What the classifier and the regressor share."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, _fit_context
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from ..base.errors import DivergenceError, OutOfRange
from ..data.arrays import real_array
from ..data.dataset import Data
from ..engines.backends import BACKENDS
from ..engines.engine import Sums
from ..formulas.activations import ACTIVATIONS, Activation
from ..formulas.objective import Loss
from ..mlp import MLP
from ..model.architecture import Architecture
from ..model.parameters import Layout
from ..training.cluster import Cluster
from ..training.learner import Learner
from ..training.scaling import measure_scaling
from .conversions import Conversions
from .fitted import Fitted, layers_of
from .onnx_hooks import OnnxHooks
from .solvers import Epochs, ReshuffledFeed, Solver, run_lbfgs, use_solver

INPUT_CHECKS: dict[str, Any] = {"accept_sparse": ["csr", "csc"], "dtype": (np.float64, np.float32)}
CONSTRAINTS = {
    "activation": [StrOptions(set(ACTIVATIONS)), Activation, list, tuple],
    "dropout": [Interval(Real, 0, 1, closed="left"), list, tuple],
    "monitor": [StrOptions({"score", "loss"})],
    "callback": [callable, None],
    "standardize": ["boolean"],
    "backend": [StrOptions({"auto", *BACKENDS})],
    "threads": [Interval(Integral, 1, None, closed="left"), None],
}


def has_stochastic_solver(estimator: Any) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs the solver 'adam' or 'sgd', not 'lbfgs'")
    return True


class BaseMLP(Conversions, OnnxHooks, BaseEstimator):
    coefs_: list[Any]
    intercepts_: list[Any]

    def _keep(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    # Subclasses turn targets into numbers, and say how they are scored.

    def _encode(self, y: np.ndarray, first: bool, incremental: bool) -> tuple[np.ndarray, Any]:
        """Targets for the network, and any weights that they imply."""
        raise NotImplementedError

    def _loss(self, outputs: int) -> Loss:
        raise NotImplementedError

    def _score_outputs(self, data: Data, outputs: np.ndarray) -> float:
        raise NotImplementedError

    def _strata(self, data: Data) -> np.ndarray | None:
        return None

    def _reported_loss(self, sums: Sums) -> float:
        return sums.mean

    # The network behind `coefs_`

    def _learner(self, dtype: Any = None) -> Learner:
        """Up to date with the parameters, and with any edits to the fitted attributes."""
        layers, fitted = layers_of(self.coefs_), getattr(self, "_fitted", None)
        if len(self.intercepts_) != len(self.coefs_):
            raise ValueError("coefs_ and intercepts_ must each hold one array for each layer")
        kept = fitted.learner.architecture.dtype if fitted else np.asarray(self.coefs_[0]).dtype
        dtype = dtype or ("float32" if kept == np.float32 else "float64")
        parts = (
            layers,
            self.activation,
            self.dropout,
            self._loss(layers[-1]),
            self.out_activation_,
            dtype,
        )
        if fitted is None or fitted.made_from != (parts, self.backend, self.threads):
            made_from = (
                tuple(copy.copy(p) if isinstance(p, list) else p for p in parts),
                self.backend,
                self.threads,
            )
            fitted = self._fitted = Fitted.make(
                Architecture.parse(*parts), self.backend, self.threads, made_from, fitted
            )
        fitted.adopt([*self.coefs_, *self.intercepts_])
        return fitted.learner

    def _publish(self) -> None:
        self.coefs_, self.intercepts_ = self._fitted.publish()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fitted" in state:  # pickle has made copies of the arrays
            self._learner()
            self._publish()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # Training

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Any:
        """With `early_stopping`, `X_val` and `y_val` take the place of `validation_fraction`."""
        given = X_val, y_val, sample_weight_val
        if any(each is not None for each in given):
            if X_val is None or y_val is None:
                raise ValueError("X_val and y_val must be given together")
            if not self.early_stopping or self.solver == "lbfgs":
                raise ValueError("X_val needs early_stopping=True, and the solver 'adam' or 'sgd'")
        return self._fit(X, y, sample_weight, False, None if X_val is None else given)

    def _read(
        self, X: Any, y: Any, sample_weight: Any, first: bool, incremental: bool
    ) -> tuple[Any, ...]:
        if np.ma.is_masked(X) or np.ma.is_masked(y):
            raise ValueError("the data has masked values; fill or drop them")
        X, y = validate_data(self, X, y, multi_output=True, reset=first, order="C", **INPUT_CHECKS)
        targets, weights = self._encode(y, first, incremental)
        if sample_weight is not None:
            given = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
            weights = given if weights is None else given * weights
        return X, targets, weights

    def _fit(self, X: Any, y: Any, sample_weight: Any, incremental: bool, held: Any = None) -> Any:
        before = dict(self.__dict__)
        try:
            self._train(X, y, sample_weight, incremental, held)
        except DivergenceError as error:
            self._publish()
            raise ValueError(
                "Solver produced non-finite parameter weights. The input data may contain large "
                f"values and need to be preprocessed. Here, {error}"
            ) from None
        except Exception:
            if getattr(self, "loss_", None) is before.get("loss_"):  # refused before it trained
                self.__dict__.clear()
                self.__dict__.update(before)
            else:
                self._publish()
            raise
        self._publish()
        return self

    def _train(self, X: Any, y: Any, sample_weight: Any, incremental: bool, held: Any) -> None:
        sizes, lbfgs = self.hidden_layer_sizes, self.solver == "lbfgs"
        hidden = tuple(sizes) if isinstance(sizes, Iterable) else (sizes,)
        if any(size <= 0 for size in hidden):
            raise ValueError(f"hidden_layer_sizes must be > 0, got {list(hidden)}.")
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if lbfgs and np.any(self.dropout):
            raise ValueError("lbfgs needs the same loss at each call, so it cannot use dropout")
        first = not (hasattr(self, "coefs_") and (self.warm_start or incremental))
        X, targets, weights = self._read(X, y, sample_weight, first, incremental)
        random = check_random_state(self.random_state)
        if first:
            self._start((X.shape[1], *hidden, self.n_outputs_), X.dtype, random)
        elif layers_of(self.coefs_)[1:-1] != hidden:
            raise ValueError(f"hidden_layer_sizes={sizes} differs from the layers being continued")

        dtype = self._learner().architecture.dtype.name if lbfgs else None
        learner = self._learner("float64" if lbfgs else None)  # a line search needs the precision
        data = Data.read(learner.architecture, X, targets, weights)
        rows, validation = self._split(data, held, random, learner)
        feed = ReshuffledFeed(data, rows, random if self.shuffle else None)
        if first and self.standardize:
            learner.set_scaling(*measure_scaling(learner.architecture, feed, Cluster()))
        self._set_solver(learner, incremental, random if first else None)
        if lbfgs:
            run_lbfgs(self, learner, data)
            self._publish()
            self._learner(dtype)
        else:
            self._open_records(validation)
            Epochs(self, learner, len(rows), validation).run(feed, incremental)

    def _start(
        self, layers: tuple[int, ...], dtype: np.dtype, random: np.random.RandomState
    ) -> None:
        for name in ("_fitted", "_held_out", "_validated_on", "loss_curve_"):
            self.__dict__.pop(name, None)
        architecture = Architecture.parse(
            layers, self.activation, self.dropout, self._loss(layers[-1]), None, dtype
        )
        Layout(architecture).require_memory()
        self.n_layers_, self.out_activation_, self.t_ = len(layers), architecture.output.name, 0
        # A layer's range follows its own activation, and the last layer's that of the one before.
        names = [each.name for each in architecture.activations] or [self.activation]
        self.coefs_, self.intercepts_ = [], []
        for name, (fan_in, fan_out) in zip([*names, names[-1]], pairwise(layers), strict=False):
            bound = math.sqrt((2 if name == "logistic" else 6) / (fan_in + fan_out))
            self.coefs_.append(random.uniform(-bound, bound, (fan_in, fan_out)).astype(dtype))
            self.intercepts_.append(random.uniform(-bound, bound, fan_out).astype(dtype))

    def _set_solver(self, learner: Learner, incremental: bool, random: Any) -> None:
        solver: Any = learner.recipe.optimizer
        if not (incremental and isinstance(solver, Solver)):
            learner.model.reset_optimizer()
            use_solver(learner, Solver.of(self))
        elif solver.alpha != self.alpha:
            use_solver(learner, solver, alpha=self.alpha)
        if random is not None and any(learner.architecture.dropout):
            learner.follow(dataclasses.replace(learner.recipe, seed=random.randint(2**31 - 1)))

    def _split(
        self, data: Data, held: Any, random: Any, learner: Learner
    ) -> tuple[np.ndarray, Data | None]:
        """The training rows, and the validation data."""
        rows = np.arange(len(data))
        if not self.early_stopping or self.solver == "lbfgs":
            return rows, None
        if held is not None:
            validation = Data.read(
                learner.architecture, *self._read(held[0], held[1], held[2], False, True)
            )
        else:
            seen = Data(data.inputs).fingerprint()
            if (
                getattr(self, "_held_out", (None,))[0] == seen
            ):  # a warm start must not train on them
                rows = np.setdiff1d(rows, self._held_out[1])
            else:
                options = {"random_state": random, "stratify": self._strata(data)}
                rows, kept = train_test_split(rows, test_size=self.validation_fraction, **options)
                self._held_out: tuple[Any, ...] = seen, kept
            validation = data.take(self._held_out[1])
        if len(validation) < 2:
            raise ValueError(
                "The validation set is too small. Give more rows, or a larger validation_fraction."
            )
        validation.check(learner.architecture)
        if validation.weights is not None and not validation.weights.any():
            raise ValueError("all sample weights of the validation rows are zero")
        return rows, validation

    def _open_records(self, validation: Data | None) -> None:
        """A warm start goes on counting, unless it is now measured in another way."""
        measure = validation and (self.monitor, validation.fingerprint())
        if not hasattr(self, "loss_curve_"):
            self.loss_curve_: list[float] = []
        if getattr(self, "_validated_on", False) != measure:
            self._validated_on, self._stalls = measure, 0
            self.best_loss_ = None if validation else math.inf
            self.best_validation_score_ = -math.inf if validation else None
            self.validation_scores_: Any = [] if validation else None

    def _validation_score(self, validation: Data) -> float:
        engine = self._fitted.learner.engine
        if self.monitor == "loss":
            return -self._reported_loss(engine.evaluate(validation, range(len(validation))))
        outputs = engine.forward(validation.inputs)
        with np.errstate(over="ignore"):
            return (
                self._score_outputs(validation, outputs) if np.isfinite(outputs).all() else math.nan
            )

    def _call_back(self) -> bool:
        if self.callback is None:
            return False
        self._publish()
        stop = bool(self.callback(self))
        self._fitted.adopt([*self.coefs_, *self.intercepts_])
        return stop

    # Using the model

    def _checked_inputs(self, X: Any) -> Any:
        if not hasattr(self, "coefs_"):
            check_is_fitted(self, "coefs_")
        plain = (
            type(X) is np.ndarray
            and X.dtype.kind == "f"
            and X.size
            and X.shape[1:] == (len(self.coefs_[0]),)
        )
        if plain and not hasattr(self, "feature_names_in_"):
            return X  # the kernels check its values
        if np.ma.is_masked(X):
            real_array("X", X)
        return validate_data(self, X, reset=False, **INPUT_CHECKS)

    def _forward(self, X: Any, raw: bool = False) -> np.ndarray:
        X = self._checked_inputs(X)
        try:
            return self._learner().forward(X, None, raw)
        except OutOfRange as error:
            raise ValueError(
                f"Input X contains NaN, infinity or too large a value: {error}"
            ) from None

    def hidden_outputs(self, X: Any, layer: int = -1) -> np.ndarray:
        """The outputs of one hidden layer, by default the last."""
        X = self._checked_inputs(X)
        return MLP._around(self._learner()).hidden(X, layer)


def constraints_of(counterpart: Any, **own: list[Any]) -> dict[str, Any]:
    return counterpart._parameter_constraints | CONSTRAINTS | own
