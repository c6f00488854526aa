"""A learner's settings as plain data, which ranks and checkpoints compare and files store."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..formulas import bodies
from ..formulas.formula import Formula
from ..formulas.objective import LossFormula
from ..model.optimizers import OPTIMIZERS
from ..model.schedules import SCHEDULES, EveryStep
from .learner import Learner

CUSTOM = "custom:"


def to_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=np.generic.item)


def plain(value: Any) -> Any:
    """As it would come back from a file: with lists for tuples, and Python's own numbers."""
    return json.loads(to_json(value))


def formula_name(formula: Formula) -> str:
    return formula.name if formula.builtin else CUSTOM + formula.name


def _describe_settings(settings: Any, known: Mapping[str, type]) -> Any:
    if settings is None:
        return None
    if type(settings) not in known.values():
        return CUSTOM
    if isinstance(settings, EveryStep):
        return {"kind": "EveryStep", "schedule": _describe_settings(settings.schedule, known)}
    return {"kind": type(settings).__name__, **dataclasses.asdict(settings)}


def describe(learner: Learner) -> dict[str, Any]:
    architecture, recipe = learner.architecture, learner.recipe
    settings = {
        "optimizer": _describe_settings(recipe.optimizer, OPTIMIZERS),
        "schedule": _describe_settings(recipe.schedule, SCHEDULES),
    }
    described: dict[str, Any] = {
        "layers": architecture.layers,
        "activations": [formula_name(each) for each in architecture.activations],
        "dropout": architecture.dropout,
        "loss": [
            (formula_name(term.formula), term.weight, term.parameters)
            for term in architecture.loss.terms
        ],
        "output": formula_name(architecture.output),
        "dtype": architecture.dtype.name,
        "recipe": vars(recipe) | settings,
    }
    if architecture.input_gains:
        described["input_gains"] = True
    if architecture.rate_factors:
        described["rate_factors"] = architecture.rate_factors
    return plain(described)


def by_argument(header: Mapping[str, Any]) -> dict[str, Any]:
    """What `describe` gave, flat, so that a difference can be named as the user would name it."""
    names = "layers", "activations", "dropout", "loss", "output", "dtype"
    optional = "input_gains", "rate_factors"
    arguments = {name: header.get(name) for name in names + optional} | header["recipe"]
    del arguments["seed_drawn"]
    return arguments


def formula_digests(learner: Learner) -> list[str]:
    """Of what each of the user's formulas computes, since two may share a name."""
    digests = []
    for formula in learner.architecture.custom_formulas:
        if isinstance(formula, LossFormula):
            computed = repr(bodies.loss_term(formula).trace(64)) + to_json(formula.traits)
        else:
            computed = repr(bodies.activate(formula, "train").trace(64))
        digests.append(hashlib.sha256(computed.encode()).hexdigest())
    return digests


def differences(own: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [name for name, value in own.items() if other.get(name) != value]
