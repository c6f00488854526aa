"""The part of an estimator that predicts: `coefs_`, `intercepts_` and the network behind them."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from ..base.errors import OutOfRange
from ..data.columns import Columns
from ..formulas import losses
from ..mlp import MLP
from . import pickling
from .carryover import Carryover
from .inputs import INPUT_CHECKS, require_present, require_present_targets
from .network import Arrays, Blueprint, Network


class ArrayList:
    """`coefs_` or `intercepts_`: an ordinary attribute, but made from the network on first use.

    Until then nobody can have edited it, so `predict` and `partial_fit` have nothing to compare.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Predictor | None, owner: type) -> Any:
        if estimator is None:
            return self
        attributes = estimator._hand_out_arrays()
        if self.name not in attributes:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        return attributes[self.name]

    def __set__(self, estimator: Predictor, arrays: Any) -> None:
        estimator._hand_out_arrays()[self.name] = arrays

    def __delete__(self, estimator: Predictor) -> None:
        self.__get__(estimator, type(estimator))
        estimator._network = None
        del estimator.__dict__[self.name]


class Predictor(BaseEstimator):
    """As in scikit-learn, the model is whatever `coefs_` and `intercepts_` hold.

    Predicting never changes the trained network. While the arrays or the parameters differ from
    it, a stand-in predicts, so that putting them back gives the same model to the last bit.
    """

    # Parameters, which the subclasses' __init__ sets
    activation: Any
    backend: str
    threads: int | None

    # Fitted attributes
    coefs_ = ArrayList("coefs_")
    intercepts_ = ArrayList("intercepts_")
    out_activation_: str
    feature_names_in_: np.ndarray

    # scikit-learn lets __init__ set only parameters, so private state starts as these defaults.
    _network: Network | None = None
    _stand_in: Network | None = None
    _carryover = Carryover()  # training replaces it by a copy before it changes a field

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._network is not None or self._arrays() is not None

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    # The arrays

    def _arrays(self) -> Arrays | None:
        """None unless a user has read or assigned them."""
        own = self.__dict__
        if "coefs_" in own and "intercepts_" in own:
            return Arrays(own["coefs_"], own["intercepts_"])
        return None

    def _hand_out_arrays(self) -> dict[str, Any]:
        """Returns the attributes, which hold the arrays from now on if there is a network."""
        own = self.__dict__
        network = own.get("_network")
        if network is None or "coefs_" in own:
            return own

        def hand_out() -> None:
            # Another thread may have come first, or have begun a fit, which replaces the dict.
            if "coefs_" not in own and own is self.__dict__:
                arrays = network.export()
                network.remember(arrays)
                own.update(coefs_=arrays.coefs, intercepts_=arrays.intercepts)

        network.model.lock.alone(hand_out)
        return self._hand_out_arrays()

    def _edited_arrays(self) -> Arrays | None:
        """The arrays, unless the trained network computes just what they describe."""
        network = self._network
        if network is None:
            return self._arrays()
        if network.blueprint.output != self.out_activation_:
            return Arrays(self.coefs_, self.intercepts_)
        arrays = self._arrays()
        if arrays is None or network.model.lock.read(network.remembers, arrays):
            return None
        return arrays

    def _update_arrays(self, network: Network) -> None:
        """After `network` has trained. Arrays that were edited meanwhile are left alone."""

        def update() -> None:
            arrays = self._arrays()
            if arrays is not None and network.remembers(arrays):
                # A user may have assigned a tuple, whose items cannot be replaced.
                coefs, intercepts = (
                    each if isinstance(each, list) else list(each) for each in arrays
                )
                network.write_into(Arrays(coefs, intercepts))
                self.__dict__.update(coefs_=coefs, intercepts_=intercepts)

        network.model.lock.alone(update)

    # Predicting

    def _predicting_network(self) -> Network:
        network = self._network
        if network is None:
            self._require_fitted()
        wiring = self.activation, self.out_activation_, self.backend, self.threads
        edited = self._edited_arrays()
        if network is not None and edited is None and network.wiring == wiring:
            return network

        arrays = Arrays(self.coefs_, self.intercepts_)
        stand_in = self._stand_in
        if stand_in is not None and stand_in.wiring == wiring and stand_in.remembers(arrays):
            return stand_in
        blueprint = Blueprint(*wiring, dropout=0.0, loss=losses.mse)  # it will not be trained
        if network is not None and edited is None:  # only the parameters have changed
            stand_in = network.rebuilt(blueprint, network.layers, network.dtype)
        else:
            if stand_in is None or stand_in.wiring != wiring or not stand_in.mirrors(arrays):
                stand_in = Network.blank(blueprint, arrays.layers, arrays.dtype)
            stand_in.load(arrays)
        self._stand_in = stand_in
        return stand_in

    def _columns(self) -> Columns:
        names = getattr(self, "feature_names_in_", None)
        inputs = self._carryover.input_names if names is None else tuple(map(str, names))
        return Columns(inputs, self._carryover.target_names)

    def _checked_inputs(self, X: Any, network: Network) -> Any:
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2
        fits = is_plain and len(X) > 0 and X.shape[1] == network.layers[0]
        if fits and not hasattr(self, "feature_names_in_"):
            return X  # the kernels check its values
        require_present("X", X)
        checked = validate_data(self, X, reset=False, **INPUT_CHECKS)
        self._columns().checked(X)
        return checked

    def _forward(self, X: Any, raw: bool = False) -> np.ndarray:
        network = self._predicting_network()
        X = self._checked_inputs(X, network)
        try:
            return network.learner.forward(X, None, raw)
        except OutOfRange as error:
            raise ValueError(
                f"Input X contains NaN, infinity or too large a value: {error}"
            ) from None

    def hidden_outputs(self, X: Any, layer: int = -1) -> np.ndarray:
        """The outputs of one hidden layer, by default the last."""
        network = self._predicting_network()
        return MLP._around(network.learner).hidden(self._checked_inputs(X, network), layer)

    def _check_scored(self, y: Any, sample_weight: Any) -> None:
        require_present_targets("y", y)
        require_present_targets("sample_weight", sample_weight)
        self._columns().checked(None, y)

    # Copying

    def _draft(self) -> Self:
        """A twin whose attributes can be set without touching this estimator's."""
        draft = type(self).__new__(type(self))
        draft.__dict__.update(self.__dict__)
        draft._carryover = dataclasses.replace(self._carryover)
        draft._stand_in = None
        return draft

    def __copy__(self) -> Self:
        """It shares `coefs_` and `intercepts_`, as a copy of scikit-learn's estimator does."""
        self._hand_out_arrays()
        twin = self._draft()
        if self._network is not None:
            twin._network = self._network.copy()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return pickling.plain_state(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(pickling.attributes_from(state))
