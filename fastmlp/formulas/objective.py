"""`Loss`: a weighted sum of loss formulas, each with its parameters."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, SupportsIndex, overload

from ..base.checks import integer_in
from .formula import Formula, Function

MAX_PARAMETERS = 3
Range = tuple[float, float]
ANY_REAL = (-math.inf, math.inf)


@dataclass(eq=False, repr=False)
class LossFormula(Formula):
    """`value(y, target, m)` gives each output's loss, and `slope` d(their row's sum)/dy."""

    reduction: Literal["mean", "sum"] = "mean"  # over a row's outputs
    output: str | None = None  # the output function that this loss requires
    on_logits: bool = False  # it reads the sums before the output function
    target_range: Range = ANY_REAL
    standardizable: bool = False  # it keeps its meaning when targets are shifted and scaled
    limits: Mapping[str, Range] = field(default_factory=dict)  # of the parameters
    extra_targets: int = 0  # columns at the end of y, which it reads with `m.extra`

    @property
    def traits(self) -> dict[str, Any]:
        """The keywords that `loss` was given, with its defaults."""
        return {name: each for name, each in vars(self).items() if name not in ("value", "slope")}

    @property
    def plain_loss(self) -> Loss:
        """This formula alone, with its default parameters."""
        return Loss((Term(self, 1.0, dict(self.value.__kwdefaults__ or {})),))


class Term(NamedTuple):
    formula: LossFormula
    weight: float
    parameters: dict[str, float]

    def factor(self, outputs: int) -> float:
        """What multiplies each output's value."""
        return self.weight / outputs if self.formula.reduction == "mean" else self.weight

    def __repr__(self) -> str:
        defaults = self.formula.value.__kwdefaults__ or {}
        changed = ", ".join(f"{k}={v:g}" for k, v in self.parameters.items() if v != defaults[k])
        text = f"{self.formula.name}({changed})" if changed else self.formula.name
        return text if self.weight == 1 else f"{self.weight:g} * {text}"


@dataclass(frozen=True, repr=False)
class Loss:
    """Call a loss to set its parameters; add losses and multiply them by numbers to mix them."""

    terms: tuple[Term, ...]

    @property
    def is_one_formula(self) -> bool:
        """Whether it is neither a sum nor a multiple."""
        return len(self.terms) == 1 and self.terms[0].weight == 1

    @property
    def formula(self) -> LossFormula:
        if len(self.terms) > 1:
            raise TypeError(f"{self} is a sum: use its terms one at a time")
        return self.terms[0].formula

    def derivative(self, function: Function) -> Function:
        """Decorator that supplies the derivative."""
        return self.formula.derivative(function)

    @property
    def value(self) -> Function:
        return self.formula.value

    @property
    def slope(self) -> Function | None:
        return self.formula.slope

    def __call__(self, **parameters: float) -> Loss:
        formula = self.formula
        _, weight, current = self.terms[0]
        for name, value in parameters.items():
            if name not in current:
                raise ValueError(f"{formula.name} has no parameter {name!r}, only {list(current)}")
            low, high = formula.limits.get(name, ANY_REAL)
            if not (math.isfinite(value) and low <= value <= high):
                raise ValueError(f"{formula.name}: {name} must be in [{low}, {high}], not {value}")
        given = {name: float(value) for name, value in parameters.items()}
        return Loss((Term(formula, weight, current | given),))

    def __add__(self, other: Loss) -> Loss:
        return Loss(self.terms + other.terms) if isinstance(other, Loss) else NotImplemented

    def __mul__(self, weight: float) -> Loss:
        if not math.isfinite(weight):
            raise ValueError(f"a loss's weight must be finite, not {weight}")
        return Loss(tuple(term._replace(weight=term.weight * float(weight)) for term in self.terms))

    __rmul__ = __mul__

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """As the expression that a user would write, such as `2 * losses.huber(delta=3)`."""
        if len(self.terms) > 1:
            return operator.add, (Loss(self.terms[:-1]), Loss(self.terms[-1:]))
        formula, weight, parameters = self.terms[0]
        if weight != 1:
            return operator.mul, (Loss((Term(formula, 1.0, parameters),)), weight)
        holder = formula.holder()
        if holder is None or not formula.travels_by_name(protocol):
            return super().__reduce_ex__(protocol)
        _, held = holder
        if parameters == held.terms[0].parameters:
            return formula.reduced_to_name()
        return functools.partial(held, **parameters), ()

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


@overload
def loss(function: Function, /) -> Loss: ...
@overload
def loss(**traits: Any) -> Callable[[Function], Loss]: ...
def loss(function: Function | None = None, /, **traits: Any) -> Any:
    """Decorator that makes a loss of `function(y, target, m)`, which gives each output's share.

    Keyword-only arguments with defaults become parameters. `@loss(reduction="sum")` adds up a
    row's outputs where the default averages them. Example::

        @loss
        def log_cosh(y, target, m):
            return m.softplus(2 * (y - target)) - (y - target) - math.log(2)

        @log_cosh.derivative
        def _(y, target, m):
            return m.tanh(y - target)
    """
    if function is None:
        return lambda later: loss(later, **traits)
    if len(function.__kwdefaults__ or {}) > MAX_PARAMETERS:
        raise ValueError(f"a loss takes at most {MAX_PARAMETERS} parameters")
    formula = LossFormula(function, **traits)
    if formula.reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean' or 'sum', not {formula.reduction!r}")
    integer_in("extra_targets", formula.extra_targets, 0)
    return formula.plain_loss
