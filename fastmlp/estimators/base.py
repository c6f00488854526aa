"""What the classifier and the regressor share: running a solver, and conversions."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..base.errors import OutOfRange
from ..data.dataset import Data
from ..engines.engine import Sums
from ..mlp import MLP
from ..model.optimizers import Adam
from . import conversions, holdout
from .lbfgs import Lbfgs
from .network import Arrays, Network
from .onnx_hooks import OnnxHooks
from .options import Options
from .preparer import Call, Prepared, Preparer, Rows
from .stochastic import RECORD_NAMES, Epochs, Record, ReshuffledFeed


def has_stochastic_solver(estimator: Any) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs the solver 'adam' or 'sgd', not 'lbfgs'")
    return True


class BaseMLP(OnnxHooks, Preparer):
    _counterpart: ClassVar[Any]  # scikit-learn's class

    # Subclasses say how they are scored.

    def _score_outputs(self, data: Data, outputs: np.ndarray) -> float:
        raise NotImplementedError

    def _reported_loss(self, sums: Sums) -> float:
        return sums.mean

    # Training

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """With `early_stopping`, `X_val` and `y_val` take the place of `validation_fraction`."""
        validation = None
        if X_val is not None and y_val is not None:
            validation = Rows(X_val, y_val, sample_weight_val)
        elif X_val is not None or y_val is not None or sample_weight_val is not None:
            raise ValueError("X_val and y_val must be given together")
        return self._fit(Call(Rows(X, y, sample_weight), validation))

    def _fit(self, call: Call) -> Self:
        if self._network is None:
            self._train(call)
        else:
            self._network.model.turn.take(self._train, call)  # calls wait for each other
        return self

    def _train(self, call: Call) -> None:
        # A draft is set up aside and takes over at once. So a refused call changes nothing, and
        # other threads never see half of a new model.
        before = self.__dict__
        draft = self._draft()
        solver = draft._solver_for(draft._prepare(call), call.incremental)
        if self._network is not None and draft._network is not None:
            draft._network.model.turn = self._network.model.turn
        self.__dict__ = draft.__dict__
        if solver is None:
            return
        refused = False
        try:
            solver.run(functools.partial(self._report, solver))
        except OutOfRange:
            # The kernels check values as they read them, and put the weights back if one is bad.
            refused = solver.attributes()["n_iter_"] == 0
            raise
        finally:
            if refused:
                self.__dict__ = before
            else:
                self.__dict__.update(solver.attributes())
                self._update_arrays(solver.network)

    def _report(self, solver: Epochs | Lbfgs) -> bool:
        """After each iteration. Returns whether the callback asks to stop."""
        self.__dict__.update(solver.attributes())
        if self.callback is None:
            return False
        network, carryover = solver.network, self._carryover
        self._update_arrays(network)
        stop = bool(network.model.turn.aside(self.callback, self))

        # Training goes on from whatever the callback has left, even by a fit of its own.
        if self._network is not network:
            network.load(Arrays(self.coefs_, self.intercepts_))
            self._network = network
        elif (edited := self._edited_arrays()) is not None:
            network.load(edited)
        self._carryover = carryover
        self._check_parameters()
        solver.follow(dataclasses.replace(Options.of(self), solver=solver.options.solver))
        return stop

    def _solver_for(self, prepared: Prepared, incremental: bool) -> Epochs | Lbfgs | None:
        """None if `class_weight` leaves a `partial_fit` no row to learn from."""
        network, feed, validation = prepared
        if not incremental:
            self._carryover.rate = None  # as in scikit-learn, each fit has a new optimizer
        if self.solver == "lbfgs":
            return self._lbfgs(network, feed.data)
        if incremental and feed.data.factors is not None and not feed.data.factors.any():
            return None
        return self._epochs(network, feed, validation, incremental)

    def _lbfgs(self, network: Network, data: Data) -> Lbfgs:
        # scikit-learn's lbfgs puts new arrays into its lists, and leaves the old ones alone.
        for arrays in self._arrays() or ():
            if isinstance(arrays, list):
                arrays[:] = copy.deepcopy(arrays)
        return Lbfgs(
            network, Options.of(self), data, self._carryover.class_mean, self._reported_loss
        )

    def _epochs(
        self, network: Network, feed: ReshuffledFeed, validation: Data | None, incremental: bool
    ) -> Epochs:
        record = Record(
            **{name: self.__dict__[name] for name in RECORD_NAMES if name in self.__dict__}
        )
        record.n_iter_ = 0
        if not holdout.note_what_is_watched(self._carryover, self.monitor, validation):
            record.forget_best(validated=validation is not None)
            self._carryover.stalls = 0
        validate = None
        if validation is not None:
            validate = functools.partial(self._validation_score, network, validation, self.monitor)
        return Epochs(
            network=network,
            options=Options.of(self),
            feed=feed,
            record=record,
            carryover=self._carryover,
            incremental=incremental,
            reported_loss=self._reported_loss,
            validate=validate,
        )

    def _validation_score(self, network: Network, validation: Data, monitor: str) -> float:
        """NaN if it overflows, which says nothing about the training."""
        engine = network.learner.engine
        try:
            if monitor == "loss":
                score = -self._reported_loss(engine.evaluate(validation, range(len(validation))))
            else:
                outputs = engine.forward(validation.inputs)
                if not np.isfinite(outputs).all():
                    return math.nan
                with np.errstate(all="ignore"):
                    score = self._score_outputs(validation, outputs)
        except OutOfRange:  # the rows were checked, so one overflows only once it is scaled
            return math.nan
        return score if math.isfinite(score) else math.nan

    # Conversions

    def to_mlp(self) -> MLP:
        """A copy of the fitted network, with a new Adam."""
        self._require_fitted()
        network = self._current_network(private=True)
        network.model.reset_optimizer()
        network.learner.change(optimizer=Adam(self.learning_rate_init), standardize=network.scaled)
        network.learner.columns = self._columns()
        return MLP._around(network.learner)

    def to_sklearn(self) -> Any:
        """scikit-learn's estimator with the same predictions, but none of our training options."""
        network = self._predicting_network()
        twin = conversions.unfitted_twin(self._counterpart, self.get_params(deep=False), network)
        conversions.fill_twin(twin, self.__dict__, network, self._carryover)
        return twin

    @classmethod
    def from_sklearn(cls, other: Any) -> Self:
        """A copy of scikit-learn's fitted estimator. Its optimizer starts afresh."""
        if not isinstance(other, cls._counterpart):
            raise TypeError(f"expected scikit-learn's {cls._counterpart.__name__}, not {other!r}")
        check_is_fitted(other)
        estimator = cls(**other.get_params())
        estimator.__dict__.update(conversions.fitted_attributes(vars(other)))
        estimator._carryover = conversions.carryover_of(other)
        arrays = Arrays(other.coefs_, other.intercepts_)
        blueprint = estimator._blueprint(arrays.layers[-1])
        estimator._network = Network.blank(blueprint, arrays.layers, arrays.dtype)
        estimator._network.load(arrays)
        return estimator
