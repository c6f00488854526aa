"""What each native kernel computes on one vector: formulas with named inputs and results."""

import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from . import shuffle, updates
from .activations import ACTIVATIONS
from .dropout import dropout_mask
from .formula import Formula
from .functions import Math
from .lanes import Operand, Tape
from .losses import LOSSES
from .objective import LossFormula
from .outputs import OUTPUTS, pull_back

Results = dict[str, Operand]
ACTIVATION_MODES = ("predict", "train", "dropout")


class Body(NamedTuple):
    family: str  # the kernel that loops over it
    name: str
    builtin: bool
    compute: Callable[[Math], Results]

    def trace(self, bits: int) -> Tape:
        m = Math(bits)
        return m.tape.finish(**self.compute(m))


def _inputs(m: Math, names: tuple[str, ...]) -> Any:
    return SimpleNamespace(**{name: m.tape.input(name) for name in names})


def activate(formula: Formula, mode: str) -> Body:
    """y and, in training, the slope that the backward pass multiplies by."""

    def compute(m: Math) -> Results:
        x = m.tape.input("x")
        y = formula.value(x, m)
        if mode == "predict":
            return {"y": y}
        slope = formula.require_slope()(x, y, m)
        if mode == "train":
            return {"y": y, "slope": slope}
        key, step, row, unit = (m.tape.input(n, "bits") for n in ("key", "step", "row", "unit"))
        mask = dropout_mask(key, step, row, unit, m.tape.input("rate"), m)
        return {"y": mask * y, "slope": mask * slope}

    return Body("activate", f"{formula.name}_{mode}", formula.builtin, compute)


def output(formula: Formula) -> Body:
    def compute(m: Math) -> Results:
        return {"result": formula.value(m.tape.input("outputs"), m)}

    return Body("head", f"{formula.name}_output", formula.builtin, compute)


def output_gradient(formula: Formula) -> Body:
    def compute(m: Math) -> Results:
        return {"result": pull_back(formula, m.tape.input("outputs"), m.tape.input("targets"), m)}

    return Body("head", f"{formula.name}_gradient", formula.builtin, compute)


def loss_term(formula: LossFormula) -> Body:
    def compute(m: Math) -> Results:
        names = formula.value.__kwdefaults__ or {}
        parameters = {name: m.tape.input(f"parameter{i}") for i, name in enumerate(names)}
        arguments = m.tape.input("outputs"), m.tape.input("targets"), m
        return {
            "loss": formula.value(*arguments, **parameters),
            "result": formula.require_slope()(*arguments, **parameters),
        }

    return Body("head", f"{formula.name}_loss", formula.builtin, compute)


def update(name: str) -> Body:
    """One optimizer rule. Its tally is w² for the L2 penalty, or NaN if the gradient overflowed."""
    rule = updates.RULES[name]
    states = ("moment1", "moment2")[: rule.moments]

    def compute(m: Math) -> Results:
        given = _inputs(m, ("weight", "gradient", *updates.RULE_SCALARS))
        g = updates.full_gradient(given.weight, given.gradient, given)
        square = g * g
        usable = square < math.inf  # the rest counts as 0, so that no weight ever becomes NaN
        gradient = m.where(usable, g, 0), m.where(usable, square, 0)
        new = rule.apply(given.weight, *gradient, given, m, *map(m.tape.input, states))
        tally = given.weight * given.weight + m.where(usable, 0, math.nan)
        return {**dict(zip(("weight", *states), new, strict=True)), "tally": tally}

    return Body("update", name, True, compute)


def catch_up(name: str) -> Body:
    """The same rule, for the kernel that defers its steps."""
    return update(name)._replace(family="catch_up")


def _collect(m: Math) -> Results:
    gradient = m.tape.input("gradient")
    return {"weight": gradient, "tally": gradient * gradient}


def _advance(m: Math) -> Results:
    given, clock = _inputs(m, updates.SETTINGS), _inputs(m, updates.CLOCK)
    weight, squares = m.tape.input("batch_weight"), m.tape.input("batch_squares")
    return dict(updates.advance(given, clock, weight, squares, m))


def _permute(m: Math) -> Results:
    x, mask, half, *keys = (
        m.tape.input(n, "bits") for n in ("position", "mask", "half", *shuffle.KEYS)
    )
    return {"row": shuffle.permute(x, mask, half, keys)}


# The update kernel adds up the threads' gradients; this body stores that sum as it is.
COLLECT = Body("update", "collect", True, _collect)
# These two are always 64 bits wide.
ADVANCE = Body("advance", "clock", True, _advance)
PERMUTE = Body("shuffle", "rows", True, _permute)


def builtin_bodies() -> Iterator[Body]:
    for formula in ACTIVATIONS.values():
        yield from (activate(formula, mode) for mode in ACTIVATION_MODES)
    for function in OUTPUTS.values():
        yield from (output(function), output_gradient(function))
    yield from (loss_term(each.formula) for each in LOSSES.values())
    yield from map(update, updates.RULES)
    yield from map(catch_up, updates.RULES)
    yield from (COLLECT, ADVANCE, PERMUTE)
