"""What activations and losses share: a function, its derivative and a name."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, SupportsIndex

from .lanes import Operand

Function = Callable[..., Operand]

# Where users find the built-in formulas. Pickles name them there, so that files may move.
PUBLIC_PLACES = {
    "fastmlp.formulas.activations": "fastmlp:activations.",
    "fastmlp.formulas.losses": "fastmlp:losses.",
}
DOTTED_NAMES = 4  # the first pickle protocol that finds a function by a name such as "a.value"


@dataclass(eq=False, repr=False)
class Formula:
    value: Function
    slope: Function | None = None

    @property
    def name(self) -> str:
        return self.value.__name__

    @property
    def builtin(self) -> bool:
        return self.value.__module__.startswith("fastmlp.")

    def derivative(self, function: Function) -> Function:
        """Decorator that supplies the derivative."""
        self.slope = function
        return function

    def require_slope(self) -> Function:
        if self.slope is None:
            raise ValueError(f"{self.name} has no derivative: add one with @{self.name}.derivative")
        return self.slope

    # Pickle finds a function by its name, but a decorator gave that name to the formula.

    def holder(self) -> tuple[str, Any] | None:
        """The name and the object by which the function's own module holds this formula, if any."""
        names = getattr(sys.modules.get(self.value.__module__), "__dict__", {})
        for name in [self.name, *names]:
            held = names.get(name)
            formula = _formula_in(held)
            if formula is not None and (formula.value, formula.slope) == (self.value, self.slope):
                return name, held
        return None

    def travels_by_name(self, protocol: SupportsIndex) -> bool:
        """Otherwise it travels as its functions, which cloudpickle can send by value."""
        return (self.builtin or int(protocol) < DOTTED_NAMES) and self.holder() is not None

    def reduced_to_name(self, attribute: str = "") -> tuple[Any, ...]:
        """For `__reduce_ex__`: its holder, or an attribute of that such as ".formula"."""
        import pkgutil

        module = self.value.__module__
        name, _ = self.holder() or (self.name, None)
        return pkgutil.resolve_name, (PUBLIC_PLACES.get(module, module + ":") + name + attribute,)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        holder = self.holder()
        if holder is None or not self.travels_by_name(protocol):
            return super().__reduce_ex__(protocol)
        _, held = holder
        return self.reduced_to_name("" if isinstance(held, Formula) else ".formula")

    def __getstate__(self) -> dict[str, Any]:
        if holder := self.holder():
            name, _ = holder
            for role in ("value", "slope"):
                function = getattr(self, role)
                if isinstance(function, FunctionType) and not _found_by_name(function):
                    function.__qualname__ = f"{name}.{role}"
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # skops looks the function up by its bare name, and so finds the holder.
        found = _formula_in(state["value"])
        vars(self).update(state if found is None else vars(found))

    def __repr__(self) -> str:
        return self.name


def _formula_in(held: Any) -> Formula | None:
    """The formula that a decorator's result stands for: itself, or a loss's only term."""
    kind = type(held)  # a module may hold proxies that act on any other question
    if issubclass(kind, Formula):
        return held
    if hasattr(kind, "is_one_formula") and held.is_one_formula:
        return held.formula
    return None


def _found_by_name(function: FunctionType) -> bool:
    """Under a name of its own. `_` is none, since the next derivative takes it."""
    module = sys.modules.get(function.__module__)
    return function.__name__ != "_" and getattr(module, function.__name__, None) is function
