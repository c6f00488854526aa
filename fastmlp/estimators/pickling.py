"""What an estimator's pickle holds: its attributes, with plain values for the private ones."""

import dataclasses
from typing import Any

from ..formulas.activations import Activation
from ..storage.old_pickles import upgraded_estimator
from ..storage.plain import from_plain, to_plain
from .carryover import Carryover
from .network import Arrays, Network
from .stochastic import SklearnOptimizer

FORMAT = 1
CACHES = ("_stand_in", "_checked_parameters")


def plain_state(attributes: dict[str, Any]) -> dict[str, Any]:
    state = {name: value for name, value in dict(attributes).items() if name not in CACHES}
    state["_format"] = FORMAT
    if "activation" in state:
        state["activation"] = _plain_activation(state["activation"])
    if "_carryover" in state:
        state["_carryover"] = dataclasses.asdict(state["_carryover"])
    network = state.pop("_network", None)
    if network is not None:
        network.model.lock.alone(_add_network, state, network, attributes["activation"])
    return state


def _add_network(state: dict[str, Any], network: Network, activation: Any) -> None:
    trained_with = network.blueprint.activation
    state["_network"] = {
        "learner": to_plain(network.learner),
        "rule": network.model.rule,
        # None stands for the estimator's own, so that a formula comes back as one object.
        "activation": None if trained_with == activation else _plain_activation(trained_with),
        "dropout": network.blueprint.dropout,
    }
    # The arrays are stored only if they say more than the network does.
    if "coefs_" in state and network.remembers(Arrays(state["coefs_"], state["intercepts_"])):
        del state["coefs_"], state["intercepts_"]


def attributes_from(state: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(state) if "_format" in state else upgraded_estimator(state)
    version = attributes.pop("_format")
    if version != FORMAT:
        raise ValueError(
            f"this estimator's pickle has format {version}; a newer fastmlp may read it"
        )
    if "activation" in attributes:
        attributes["activation"] = _activation_from(attributes["activation"])
    if "_carryover" in attributes:
        attributes["_carryover"] = Carryover(**attributes["_carryover"])
    if (plain := attributes.get("_network")) is not None:
        # The next call to train gives the optimizer its settings.
        learner = from_plain(plain["learner"], SklearnOptimizer(name=plain["rule"]))
        activation = attributes["activation"]
        if plain["activation"] is not None:
            activation = _activation_from(plain["activation"])
        attributes["_network"] = Network(learner, activation, plain["dropout"])
    return attributes


def _plain_activation(given: Any) -> Any:
    """A user's formula travels as its functions. A built-in one pickles by its public name."""
    if type(given) in (list, tuple):
        return type(given)(map(_plain_activation, given))
    if isinstance(given, Activation) and not given.builtin:
        return {"formula": given.__getstate__()}
    return given


def _activation_from(plain: Any) -> Any:
    if type(plain) in (list, tuple):
        return type(plain)(map(_activation_from, plain))
    if isinstance(plain, dict) and "formula" in plain:
        activation = Activation.__new__(Activation)
        activation.__setstate__(plain["formula"])
        return activation
    return plain
