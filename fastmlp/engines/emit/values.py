"""Numbers, vectors and pointers whose operators emit instructions, through a `Renderer`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .renderer import Renderer


def constant(out: Renderer, number: Any, dtype: Any, lanes: int = 1) -> Value:
    """One number in all lanes, or a sequence of one a lane."""
    dtype = np.dtype(dtype)
    numbers = np.full(lanes, number, dtype).tolist()
    return Value(out, out.constant(numbers, dtype), dtype, lanes)


def _arithmetic(operation: str, flip: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        x, y = (self.like(other), self) if flip else (self, self.like(other))
        return self.holding(self.out.arithmetic(operation, x, y))

    return method


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        return self.holding(self.out.compare(symbol, self, self.like(other)), bool)

    return method


class Value:
    """A scalar or a vector, in a register. Comparisons give masks, whose dtype is bool."""

    def __init__(self, out: Renderer, raw: Any, dtype: Any, lanes: int = 1) -> None:
        self.out = out
        self.raw = raw  # the renderer's own handle
        self.dtype = np.dtype(dtype)
        self.lanes = lanes

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", flip=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", flip=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", flip=True)
    __truediv__ = __floordiv__ = _arithmetic("/")  # integers round toward zero, as in C
    __and__, __or__, __xor__ = _arithmetic("&"), _arithmetic("|"), _arithmetic("^")
    __lshift__, __rshift__ = _arithmetic("<<"), _arithmetic(">>")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def holding(self, raw: Any, dtype: Any = None, lanes: int | None = None) -> Value:
        """A result of this value's type, unless told otherwise."""
        return Value(self.out, raw, self.dtype if dtype is None else dtype, lanes or self.lanes)

    def like(self, other: Any) -> Value:
        """A Python number in this value's type. Nothing else converts unasked."""
        if not isinstance(other, Value):
            return constant(self.out, other, self.dtype, self.lanes)
        if (other.dtype, other.lanes) != (self.dtype, self.lanes):
            raise TypeError(f"{self.lanes} × {self.dtype} meets {other.lanes} × {other.dtype}")
        return other

    def __neg__(self) -> Value:
        return self.holding(self.out.negate(self))

    def __invert__(self) -> Value:
        return self.holding(self.out.invert(self))

    def __abs__(self) -> Value:
        return self.holding(self.out.absolute(self))

    def sqrt(self) -> Value:
        return self.holding(self.out.sqrt(self))

    def fused(self, factor: Value, addend: Value) -> Value:
        """self * factor + addend: one instruction where the CPU has FMA, and else two."""
        return self.holding(self.out.fused(self, factor, addend))

    def to(self, dtype: Any) -> Value:
        """Convert, as a C cast does."""
        if self.dtype == dtype:
            return self
        return self.holding(self.out.convert(self, np.dtype(dtype)), dtype)

    def view(self, dtype: Any) -> Value:
        """The same bits as another type of the same size."""
        return self.holding(self.out.reinterpret(self, np.dtype(dtype)), dtype)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """The lanes `picks` of self followed by other."""
        return self.holding(self.out.shuffle(self, other, list(picks)), lanes=len(picks))

    def splat(self, lanes: int) -> Value:
        """This scalar in each lane."""
        return self if lanes == 1 else self.holding(self.out.splat(self, lanes), lanes=lanes)

    def lane(self, index: int) -> Value:
        return self.holding(self.out.lane(self, index), lanes=1)

    def total(self) -> Value:
        """The sum of the lanes."""
        if self.lanes == 2:
            return self.lane(0) + self.lane(1)
        low, high = range(self.lanes // 2), range(self.lanes // 2, self.lanes)
        return (self.shuffle(self, low) + self.shuffle(self, high)).total()

    def any(self) -> Value:
        """Whether any lane of this mask is set."""
        return self if self.lanes == 1 else self.holding(self.out.any(self), lanes=1)

    def to_bf16(self) -> Value:
        """16 float32 lanes, rounded to bfloat16 and held as uint16."""
        return self.holding(self.out.to_bf16(self), "u2")

    def fused_bf16(self, factor: Value, addend: Value) -> Value:
        """Like `fused`, where each lane of the factors holds a pair of bfloat16 to add up."""
        return addend.holding(self.out.fused_bf16(self, factor, addend))


class Pointer:
    """An address with an element type. Adding to it counts elements; it need not be aligned."""

    def __init__(self, out: Renderer, raw: Any, dtype: Any) -> None:
        self.out = out
        self.raw = raw
        self.dtype = np.dtype(dtype)

    def __add__(self, elements: Value | int) -> Pointer:
        if isinstance(elements, int):
            if elements == 0:
                return self
            elements = constant(self.out, elements, "i8")
        return Pointer(self.out, self.out.offset(self, elements), self.dtype)

    def skip(self, size: Value) -> Pointer:
        """`size` bytes further."""
        return (self.view("u1") + size).view(self.dtype)

    def view(self, dtype: Any) -> Pointer:
        return Pointer(self.out, self.out.retype(self, np.dtype(dtype)), dtype)

    def pinned(self) -> Pointer:
        """The same address, computed here, where a compiler might carry it through outer loops."""
        return Pointer(self.out, self.out.pin(self), self.dtype)

    def load(self, lanes: int = 1) -> Value:
        return Value(self.out, self.out.load(self, lanes), self.dtype, lanes)

    def store(self, value: Value) -> None:
        self.out.store(self, value)

    def increase(self, value: Value) -> None:
        self.store(self.load(value.lanes) + value)

    def prefetch(self) -> None:
        self.out.prefetch(self)

    # The atomic operations are on int64, and all threads see them in one order.

    def load_atomic(self) -> Value:
        return Value(self.out, self.out.load_atomic(self), "i8")

    def add_atomic(self, amount: Value | int) -> None:
        self.out.add_atomic(self, self._integer(amount))

    def replace_atomic(self, old: Value | int, new: Value | int) -> Value:
        """Store `new` if the place holds `old`. Returns whether it did."""
        raw = self.out.replace_atomic(self, self._integer(old), self._integer(new))
        return Value(self.out, raw, bool)

    def _integer(self, given: Value | int) -> Value:
        return given if isinstance(given, Value) else constant(self.out, given, "i8")


class Variable:
    """A value that loops and branches may change. The compiler keeps it in a register."""

    def __init__(self, initial: Value, name: str = "variable") -> None:
        self.initial = initial
        self.slot = initial.out.declare(initial, name)

    @property
    def value(self) -> Value:
        return self.initial.holding(self.initial.out.read(self.slot))

    @value.setter
    def value(self, new: Any) -> None:
        self.initial.out.assign(self.slot, self.initial.like(new))
