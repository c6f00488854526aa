"""What a network is, apart from its numbers: widths, functions and dtype, all checked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from ..base.checks import integer_in, look_up, real_in
from ..formulas import bodies
from ..formulas.activations import ACTIVATIONS, Activation, identity
from ..formulas.formula import Formula
from ..formulas.functions import extra_index
from ..formulas.lanes import REDUCTIONS
from ..formulas.losses import LOSSES
from ..formulas.numpy_math import NumpyMath
from ..formulas.objective import Loss, LossFormula, Range
from ..formulas.outputs import OUTPUTS, mean_variance, softmax

Checked = TypeVar("Checked")

MAX_WIDTH = 2**31 - 1  # sparse feature indices are int32
MAX_OUTPUTS = 2**24  # class indices travel as float32


def parse_layers(layers: str | Iterable[int]) -> tuple[int, ...]:
    widths: Any = layers
    if isinstance(layers, str):
        widths = [int(part) if part.strip().isdecimal() else part for part in layers.split("-")]
    widths = list(widths) if isinstance(widths, Iterable) else []
    if len(widths) < 2:
        raise ValueError(f"layers needs input and output widths, as in '4-16-2', not {layers!r}")
    checked = tuple(integer_in(f"layers[{i}]", width) for i, width in enumerate(widths))
    if max(checked) > MAX_WIDTH or checked[-1] > MAX_OUTPUTS:
        raise ValueError(f"a layer holds at most {MAX_WIDTH} units, and the last {MAX_OUTPUTS}")
    return checked


def _for_each_hidden(
    name: str, given: Any, count: int, check: Callable[[Any], Checked]
) -> tuple[Checked, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (check(given),) * count  # checked even where no layer uses it
    values = list(given)
    if len(values) != count:
        raise ValueError(f"{name} lists {len(values)} values, but there are {count} hidden layers")
    return tuple(check(value) for value in values)


def _dropout(given: Any, count: int) -> tuple[float, ...]:
    return _for_each_hidden("dropout", given, count, lambda rate: real_in("dropout", rate, high=1))


def _activation(given: Any) -> Activation:
    if not isinstance(given, Activation):
        return look_up("activation", given, ACTIVATIONS)
    if given.builtin and given.name in ACTIVATIONS:  # it may be a copy, as skops makes
        return ACTIVATIONS[given.name]
    for step in bodies.activate(given, "train").trace(32).steps:  # raises on `if` and the like
        if step.operation in REDUCTIONS or (step.operation == "input" and step.literal != "x"):
            raise ValueError(f"{given.name} is an activation, and so sees one value at a time")
    zero, m = np.zeros((1, 1)), NumpyMath(np.dtype("f8"))
    with np.errstate(all="ignore"):
        y = given.value(zero, m)
        if not np.isfinite(y + given.require_slope()(zero, y, m)).all():
            raise ValueError(f"{given.name} and its derivative must be finite at 0")
    return given


def _output(given: Any, loss: Loss) -> Formula:
    chosen: dict[Formula, str] = {}  # each output function, and who asks for it
    if isinstance(given, Activation):
        chosen[_activation(given)] = "output"
    elif given is not None:
        chosen[look_up("output", given, OUTPUTS)] = "output"
    for formula, _, _ in loss.terms:
        if formula.output:
            chosen[look_up("output", formula.output, OUTPUTS)] = formula.name
    if len(chosen) > 1:
        wishes = " and ".join(f"{who} asks for {what}" for what, who in chosen.items())
        raise ValueError(f"a network has one output function, but {wishes}")
    return next(iter(chosen), identity)


def _rate_factors(given: Any, layers: int, input_gains: bool) -> dict[str, float]:
    """By each parameter's name, where not 1. A name such as "bias.0" overrides its kind, "bias"."""
    names = [f"{kind}.{layer}" for kind in ("weight", "bias") for layer in range(layers)]
    if not isinstance(given, Mapping):
        listed = list(given) if isinstance(given, Iterable) else []
        if len(listed) != layers:
            raise ValueError(
                f"rate_factors must be a dict, or list one factor for each of the {layers} "
                f"weight matrices, not {given!r}"
            )
        given = dict(zip(names, listed + listed, strict=True))
    kinds = ["weight", "bias"]
    if input_gains:
        names.append("gain")
    if unknown := [name for name in given if name not in kinds + names]:
        raise ValueError(f"rate_factors names {unknown}, but may name only {kinds + names}")
    checked = {name: real_in(f"rate_factors[{name!r}]", each) for name, each in given.items()}
    factors = {name: checked.get(name, checked.get(name.split(".")[0], 1.0)) for name in names}
    return {name: factor for name, factor in factors.items() if factor != 1}


def _check_own_loss(formula: LossFormula) -> None:
    for step in bodies.loss_term(formula).trace(32).steps:  # raises on `if` and the like
        index = extra_index(step)
        if index is not None and index >= formula.extra_targets:
            raise ValueError(
                f"{formula.name} reads m.extra({index}), "
                f"so it needs @loss(extra_targets={index + 1}) or more"
            )


@dataclass(frozen=True)
class Architecture:
    layers: tuple[int, ...]
    activations: tuple[Activation, ...]  # one for each hidden layer
    dropout: tuple[float, ...]
    loss: Loss
    output: Formula
    dtype: np.dtype
    input_gains: bool = False
    rate_factors: Mapping[str, float] = field(default_factory=dict, hash=False)

    @classmethod
    def parse(
        cls,
        layers: Any,
        activation: Any,
        dropout: Any,
        loss: Any,
        output: Any,
        dtype: Any,
        input_gains: Any = False,
        rate_factors: Any = None,
    ) -> Architecture:
        widths = parse_layers(layers)
        hidden = len(widths) - 2
        functions = _for_each_hidden("activation", activation, hidden, _activation)
        rates = _dropout(dropout, hidden)
        loss = loss if isinstance(loss, Loss) else look_up("loss", loss, LOSSES)
        for formula, _, _ in loss.terms:
            if not formula.builtin:
                _check_own_loss(formula)
        output = _output(output, loss)
        if output is softmax and widths[-1] == 1:
            raise ValueError(
                "softmax over one output is always 1: use 2 outputs, or name another loss, "
                "such as 'binary_cross_entropy' or 'mse'"
            )
        if output is mean_variance and widths[-1] % 2:
            raise ValueError(f"k means and k variances need 2k outputs, not {widths[-1]}")
        if dtype not in ("float32", "float64", np.float32, np.float64, float):
            raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")
        gains = bool(input_gains)
        factors = {} if rate_factors is None else _rate_factors(rate_factors, hidden + 1, gains)
        return cls(widths, functions, rates, loss, output, np.dtype(dtype), gains, factors)

    def with_dropout(self, dropout: Any) -> Architecture:
        return replace(self, dropout=_dropout(dropout, len(self.activations)))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """(fan_in, fan_out) of each weight matrix."""
        return list(pairwise(self.layers))

    @property
    def parameter_count(self) -> int:
        gains = self.layers[0] if self.input_gains else 0
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in self.shapes) + gains

    @property
    def target_width(self) -> int:
        return self.layers[-1] // 2 if self.output is mean_variance else self.layers[-1]

    @cached_property
    def extra_targets(self) -> int:
        """How many more columns y has, for the loss to read with `m.extra`."""
        return max(term.formula.extra_targets for term in self.loss.terms)

    @property
    def target_range(self) -> Range:
        lows, highs = zip(*(term.formula.target_range for term in self.loss.terms), strict=True)
        return max(lows), min(highs)

    @property
    def standardizes_targets(self) -> bool:
        unbounded = self.output in (identity, mean_variance)
        return unbounded and all(term.formula.standardizable for term in self.loss.terms)

    @property
    def custom_formulas(self) -> list[Formula]:
        formulas = (*self.activations, self.output, *(term.formula for term in self.loss.terms))
        return [formula for formula in formulas if not formula.builtin]
