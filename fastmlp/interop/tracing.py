"""Formulas in another library's operations, so that a user's own activation exports too."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from ..formulas.functions import Math
from ..formulas.lanes import Lanes, Step

Value = TypeVar("Value")


class LibraryMath(Math):
    """Keeps whole the functions that any library has. `Math` would build them from bits."""

    def exp(self, x: Lanes) -> Lanes:
        return self._primitive("exp", x)

    def log(self, x: Lanes) -> Lanes:
        return self._primitive("log", x)

    def tanh(self, x: Lanes) -> Lanes:
        return self._primitive("tanh", x)

    def sin(self, x: Lanes) -> Lanes:
        return self._primitive("sin", x)

    def cos(self, x: Lanes) -> Lanes:
        return self._primitive("cos", x)

    def logistic(self, x: Lanes) -> Lanes:
        return self._primitive("logistic", x)


def replay(
    steps: Iterable[Step], result: int, translate: Callable[[Step, list[Value]], Value]
) -> Value:
    """The value of step number `result`. `translate` gives a step's value from its operands'."""
    values: list[Value] = []
    for step in steps:
        values.append(translate(step, [values[position] for position in step.operands]))
    return values[result]
