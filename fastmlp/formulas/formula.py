"""What activations and losses share: a function, its derivative and a name."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .lanes import Operand

Function = Callable[..., Operand]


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

    def __getstate__(self) -> dict[str, Any]:
        # Pickle finds a function by its name, but the decorator gave that name to this object.
        if self.name in vars(sys.modules.get(self.value.__module__, sys)):
            holder = getattr(sys.modules[self.value.__module__], self.name)
            for role in ("value", "slope"):
                if self.slope and getattr(holder, role, None) is getattr(self, role):
                    getattr(self, role).__qualname__ = f"{self.name}.{role}"
        return vars(self)

    def __repr__(self) -> str:
        return self.name
