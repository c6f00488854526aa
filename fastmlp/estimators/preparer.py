"""The part of an estimator that sets up a call: checks, data, and the network to train."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import validate_data

from ..data.dataset import Data
from ..formulas.objective import Loss
from ..training.cluster import Cluster
from ..training.scaling import measure_scaling
from . import holdout
from .carryover import Carryover
from .class_weights import ClassWeights
from .inputs import INPUT_CHECKS, are_clean, read_weights, require_present, require_present_targets
from .network import Arrays, Blueprint, Network
from .predictor import Predictor
from .stochastic import RECORD_NAMES, ReshuffledFeed


class Rows(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any


class Call(NamedTuple):
    """The arguments of `fit` or `partial_fit`."""

    training: Rows
    validation: Rows | None = None
    incremental: bool = False
    classes: Any = None


class Prepared(NamedTuple):
    network: Network
    feed: ReshuffledFeed
    validation: Data | None


@functools.lru_cache(maxsize=16)
def _defaults(estimator_class: type) -> dict[str, Any]:
    """They need no check. Those of a user's subclass might, so take our own class's."""
    own_class = next(each for each in estimator_class.__mro__ if "_counterpart" in vars(each))
    parameters = inspect.signature(own_class).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


class Preparer(Predictor):
    """`_prepare` sets attributes as it goes, so it is called on a draft."""

    n_layers_: int
    n_outputs_: int
    t_: int
    _checked_parameters: dict[str, Any] | None = None

    # Subclasses turn targets into numbers.

    def _learn_targets(self, y: Any, call: Call, first: bool) -> None:
        """Sets `n_outputs_` and `out_activation_` on the `first` call, and else checks y."""
        raise NotImplementedError

    def _encode(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def _loss(self, outputs: int) -> Loss:
        raise NotImplementedError

    def _class_weights(self, targets: np.ndarray) -> ClassWeights | None:
        return None

    def _strata(self, data: Data) -> np.ndarray | None:
        return None

    # The steps of setting up

    def _prepare(self, call: Call) -> Prepared:
        self._check_parameters()
        self._check_call(call)
        first = not (self.__sklearn_is_fitted__() and (self.warm_start or call.incremental))
        if first:
            self._forget()
        X, y, weights = self._read(call.training, "", first)
        self._learn_targets(y, call, first)
        targets = self._encode(y)
        random = check_random_state(self.random_state)

        earlier = self._network
        network = self._new_network(X, random) if first else self._continued_network()
        data = Data.read(network.learner.architecture, X, targets, weights)
        if not first or self.solver == "lbfgs":
            data.check(network.learner.architecture)  # before the optimizer's state is given up
        class_weights = self._class_weights(targets)
        rows, validation = self._split(call, data, class_weights, network, random)
        self._weigh_classes(data, rows, class_weights, call.incremental)
        feed = ReshuffledFeed(data, rows, random if self.shuffle else None)
        network = self._with_scaling(network, feed, first, call.incremental)
        self._install(network, earlier, random)

        return Prepared(network, feed, validation)

    def _check_parameters(self) -> None:
        """Only those set since the last check, since each costs more than a small step."""
        constraints = self._parameter_constraints
        estimator_class: type = type(self)
        checked = self._checked_parameters or _defaults(estimator_class)
        current = {name: getattr(self, name) for name in constraints}
        changed = {
            name: value
            for name, value in current.items()
            if name not in checked or value is not checked[name]
        }
        if changed and not get_config()["skip_parameter_validation"]:
            validate_parameter_constraints(constraints, changed, type(self).__name__)
            self._checked_parameters = current

    def _hidden_sizes(self) -> tuple[int, ...]:
        sizes = self.hidden_layer_sizes
        return tuple(sizes) if isinstance(sizes, Iterable) else (sizes,)

    def _check_call(self, call: Call) -> None:
        if any(size <= 0 for size in self._hidden_sizes()):
            raise ValueError(f"hidden_layer_sizes must be > 0, got {list(self._hidden_sizes())}.")
        if call.incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if call.incremental and self.learning_rate == "cosine":
            raise ValueError("learning_rate='cosine' ends at max_iter, so it needs fit")
        if self.solver == "lbfgs" and np.any(self.dropout):
            raise ValueError("lbfgs needs the same loss at each call, so it cannot use dropout")
        if call.validation is not None and (not self.early_stopping or self.solver == "lbfgs"):
            raise ValueError("X_val needs early_stopping=True, and the solver 'adam' or 'sgd'")

    def _forget(self) -> None:
        for name in ("coefs_", "intercepts_", *RECORD_NAMES):
            self.__dict__.pop(name, None)
        self._network = None
        self._carryover = Carryover()
        self.t_ = 0

    def _read(self, given: Rows, suffix: str, first: bool) -> Rows:
        """Checked arrays. Column names are checked against those known, or else learnt."""
        require_present(f"X{suffix}", given.X)
        require_present_targets(f"y{suffix}", given.y)
        X, y = validate_data(
            self,
            given.X,
            given.y,
            multi_output=True,
            reset=first,
            order="C",
            skip_check_array=are_clean(given.X, given.y),
            **INPUT_CHECKS,
        )
        columns = self._columns().checked(given.X, given.y)
        if not hasattr(self, "feature_names_in_"):
            self._carryover.input_names = columns.inputs
        self._carryover.target_names = columns.targets
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        return Rows(X, y, read_weights(f"sample_weight{suffix}", given.sample_weight, X.shape[0]))

    def _blueprint(self, outputs: int) -> Blueprint:
        return Blueprint(
            activation=self.activation,
            output=self.out_activation_,
            backend=self.backend,
            threads=self.threads,
            dropout=self.dropout,
            loss=self._loss(outputs),
        )

    def _new_network(self, X: Any, random: np.random.RandomState) -> Network:
        layers = (X.shape[1], *self._hidden_sizes(), self.n_outputs_)
        network = Network.blank(self._blueprint(self.n_outputs_), layers, X.dtype)
        network.draw_weights(random)
        return network

    def _continued_network(self) -> Network:
        network = self._current_network(private=False)
        if network.layers[1:-1] != self._hidden_sizes():
            raise ValueError(
                f"hidden_layer_sizes={self.hidden_layer_sizes} differs from the layers being "
                f"continued, {network.layers[1:-1]}"
            )
        return network

    def _current_network(self, private: bool) -> Network:
        """One that follows the parameters and the arrays as they are now.

        It keeps the trained network's scaling and optimizer as far as they still apply. Unless it
        must be `private`, it may be that network itself.
        """
        trained, edited = self._network, self._edited_arrays()
        source: Any = trained if edited is None else edited
        layers, dtype = source.layers, source.dtype
        blueprint = self._blueprint(layers[-1])

        if trained is None or not trained.has_ends(layers[0], layers[-1], blueprint.output):
            network = Network.blank(blueprint, layers, dtype)
        else:
            if trained.scaled:  # its arrays are float64 whatever it computes in
                dtype = trained.dtype
            same = (trained.blueprint, trained.layers, trained.dtype) == (blueprint, layers, dtype)
            network = trained if same and not private else trained.rebuilt(blueprint, layers, dtype)
        if edited is not None:
            network.load(edited)
        return network

    def _split(
        self,
        call: Call,
        data: Data,
        class_weights: ClassWeights | None,
        network: Network,
        random: np.random.RandomState,
    ) -> tuple[np.ndarray, Data | None]:
        """The training rows, and the validation data."""
        architecture = network.learner.architecture
        if not self.early_stopping or self.solver == "lbfgs":
            return np.arange(len(data)), None
        if call.validation is None:
            rows, held = holdout.split_rows(
                data, self.validation_fraction, self._strata(data), random, self._carryover
            )
            validation = data.take(held)
            factors = None if class_weights is None else class_weights.by_row[held]
        else:
            rows = np.arange(len(data))
            X, y, weights = self._read(call.validation, "_val", first=False)
            validation = Data.read(architecture, X, self._encode(y), weights)
            own_weights = self._class_weights(validation.targets)
            factors = None if own_weights is None else own_weights.by_row
        if factors is not None:  # validation has no batches, so plain weights serve
            weights = validation.weights
            validation.weights = factors if weights is None else factors * weights
        holdout.check_validation(validation, architecture)
        return rows, validation

    def _weigh_classes(
        self, data: Data, rows: np.ndarray, class_weights: ClassWeights | None, incremental: bool
    ) -> None:
        carryover = self._carryover
        if class_weights is None:
            carryover.class_table = None
            carryover.class_mean = 1.0
        else:
            carryover.class_mean = class_weights.mean(
                data, rows, carryover if incremental else None
            )
            carryover.class_table = class_weights.table
            data.factors = class_weights.by_row / carryover.class_mean

    def _with_scaling(
        self, network: Network, feed: ReshuffledFeed, first: bool, incremental: bool
    ) -> Network:
        """Scaled if and only if `standardize` says so. A fitted one keeps its predictions."""
        if network.scaled == bool(self.standardize):
            return network
        if not self.standardize:
            return network.rescaled(Arrays(self.coefs_, self.intercepts_), None, None)
        if incremental and len(feed.rows) == 1:
            raise ValueError(
                "standardize=True takes its scaling from the first call, and 1 sample has no "
                "spread: give that call more rows"
            )
        inputs, targets = measure_scaling(network.learner.architecture, feed, Cluster())
        if first:
            network.learner.set_scaling(inputs, targets)
            return network
        return network.rescaled(Arrays(self.coefs_, self.intercepts_), inputs, targets)

    def _install(
        self, network: Network, earlier: Network | None, random: np.random.RandomState
    ) -> None:
        self._network = network
        self.n_layers_ = len(network.layers)
        self.n_outputs_ = network.layers[-1]
        if network is earlier:
            return
        if earlier is not None and earlier.drops_units:
            network.learner.change(seed=earlier.learner.recipe.seed)
        elif network.drops_units:
            network.learner.change(seed=random.randint(2**31 - 1))
        if earlier is not None and (
            earlier.blueprint.loss != network.blueprint.loss or earlier.scaled != network.scaled
        ):
            self._carryover.watched = None  # losses from before are in other units
