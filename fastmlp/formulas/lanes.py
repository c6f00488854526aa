"""Operator overloading that notes a formula's operations in order, for a backend to replay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, NoReturn

# "bits" are unsigned integers as wide as the reals; a "mask" comes from a comparison.
Kind = Literal["real", "bits", "mask"]
REDUCTIONS = ("sum", "max")


class Step(NamedTuple):
    operation: str  # "input", "constant", a name in `operator`, or a primitive of `Math`
    kind: Kind
    operands: tuple[int, ...] = ()  # positions of earlier steps
    literal: Any = None  # an input's name or a constant's value


class Tape:
    """The steps of one formula. A step that is asked for twice is noted once."""

    def __init__(self) -> None:
        self.steps: dict[Step, int] = {}
        self.results: dict[str, int] = {}

    def note(self, step: Step) -> Lanes:
        return Lanes(self, self.steps.setdefault(step, len(self.steps)), step.kind)

    def input(self, name: str, kind: Kind = "real") -> Lanes:
        return self.note(Step("input", kind, literal=name))

    def lift(self, value: Operand, kind: Kind = "real") -> Lanes:
        if not isinstance(value, Lanes):
            number = int(value) if kind == "bits" else float(value)
            return self.note(Step("constant", kind, literal=number))
        if value.kind == "mask" and kind == "real":
            return self.apply("where", "real", value, self.lift(1), self.lift(0))
        return value

    def apply(self, operation: str, kind: Kind, *operands: Lanes) -> Lanes:
        return self.note(Step(operation, kind, tuple(each.position for each in operands)))

    def finish(self, **results: Operand) -> Tape:
        self.results = {name: self.lift(value).position for name, value in results.items()}
        return self

    def __repr__(self) -> str:
        return repr(([tuple(step) for step in self.steps], self.results))


def _binary(operation: str, flip: bool = False) -> Callable[[Lanes, Operand], Lanes]:
    compares = operation in ("lt", "le", "gt", "ge", "eq", "ne")
    logical = operation in ("and_", "or_", "xor")

    def method(self: Lanes, other: Operand) -> Lanes:
        kind: Kind = "real" if self.kind == "mask" and not logical else self.kind
        left, right = self.tape.lift(self, kind), self.tape.lift(other, kind)
        operands = (right, left) if flip else (left, right)
        return self.tape.apply(operation, "mask" if compares else kind, *operands)

    return method


class Lanes:
    """Many numbers at once: an array under NumPy, a CPU vector under Numba and C."""

    def __init__(self, tape: Tape, position: int, kind: Kind) -> None:
        self.tape, self.position, self.kind = tape, position, kind

    __add__, __radd__ = _binary("add"), _binary("add", flip=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", flip=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", flip=True)
    __truediv__, __rtruediv__ = _binary("truediv"), _binary("truediv", flip=True)
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__ = _binary("lshift"), _binary("rshift")

    def __neg__(self) -> Lanes:
        return self.tape.apply("neg", "real", self.tape.lift(self))

    def __abs__(self) -> Lanes:
        return self.tape.apply("abs", "real", self.tape.lift(self))

    def __invert__(self) -> Lanes:
        return self.tape.apply("invert", self.kind, self)

    def __pow__(self, exponent: int) -> Lanes:
        if not isinstance(exponent, int) or exponent < 1:
            raise TypeError("in a formula, ** takes a positive integer; use m.sqrt, m.exp, m.log")
        return self if exponent == 1 else self ** (exponent - 1) * self

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula works on many values at once: use m.where, not `if`, min or max")

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError("a formula cannot call NumPy: use the functions of its argument `m`")


Operand = Lanes | float
