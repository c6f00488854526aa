"""The renderer for the C backend: GCC's vector C, on the types and macros of csrc/vectors.h."""

import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .c_listing import Line, Listing
from .renderer import Renderer
from .values import Pointer, Value


def c_type(dtype: Any, lanes: int = 1) -> str:
    """Such as f32, u8 or f64x8."""
    dtype = np.dtype(dtype)
    scalar = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
    return scalar if lanes == 1 else f"{scalar}x{lanes}"


def struct(record: Any) -> str:
    """A ctypes record as a C type. Addresses are integers, as they are to the Emitter."""
    lines = ["typedef struct {"]
    for name, kind in record._fields_:
        if issubclass(kind, ctypes.Array):
            lines.append(f"    char {name}[{ctypes.sizeof(kind)}];")
        else:
            lines.append(f"    {c_type('i8' if kind is ctypes.c_void_p else kind)} {name};")
    return "\n".join([*lines, f"}} {record.__name__};"])


def literal(number: Any, dtype: np.dtype) -> str:
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind != "f":
        return f"{number}u" if dtype.kind == "u" else str(number)
    if not math.isfinite(number):
        return repr(number).upper().replace("INF", "INFINITY")
    return f"{np.float32(number)!s}f" if dtype.itemsize == 4 else repr(number)


def _stem(type_: str) -> str:
    """For the name of a value that has none."""
    return "p" if type_.endswith("*") else "v"


class CRenderer(Renderer):
    """`x86_bytes` is the size of the vectors that may use x86's intrinsics, or 0."""

    def __init__(self, x86_bytes: int) -> None:
        self.x86_bytes = x86_bytes
        self.listing = Listing()

    def argument(self, name: str) -> Value:
        line = Line("alias", self.listing.fresh_name(name), type="i64")
        return Value(self, self.listing.add(line), "i8")

    def finish(self, result: Value) -> str:
        """The function's body."""
        self._effect("return (int){0}", result)
        return self.listing.text()

    def _value(self, type_: str, template: str, *operands: Any, infix: bool = False) -> Line:
        raws = tuple(operand.raw for operand in operands)
        return self.listing.add(Line("value", template, raws, type_, _stem(type_), infix))

    def _effect(self, template: str, *operands: Any, gives: str = "") -> Line:
        raws = tuple(operand.raw for operand in operands)
        return self.listing.add(Line("effect", template, raws, gives, _stem(gives)))

    @contextlib.contextmanager
    def _block(self, opening: str, *operands: Any) -> Iterator[None]:
        self._effect(opening + " {{", *operands)
        self.listing.depth += 1
        yield
        self.listing.depth -= 1
        self._effect("}}")

    def _intrinsic(self, name: str, x: Value) -> str | None:
        if x.dtype.kind != "f" or x.lanes * x.dtype.itemsize != self.x86_bytes:
            return None
        return f"_mm{8 * self.x86_bytes}_{name}_{'ps' if x.dtype.itemsize == 4 else 'pd'}"

    def constant(self, numbers: list[Any], dtype: np.dtype) -> Line:
        type_ = c_type(dtype, len(numbers))
        texts = [literal(number, dtype) for number in numbers]
        if len(texts) == 1:
            text = texts[0]
        elif len(set(texts)) == 1:
            text = f"SPLAT({type_}, {texts[0]})"
        else:
            text = f"(({type_})" + "{{" + ", ".join(texts) + "}})"
        return self.listing.add(Line("alias", text, type=type_, infix=text.startswith("-")))

    def arithmetic(self, symbol: str, x: Value, y: Value) -> Line:
        if symbol == "*" and x.raw.template in ("0", "1"):  # from unrolled loops, as in r * stride
            return x.raw if x.raw.template == "0" else y.raw
        return self._value(x.raw.type, f"{{0}} {symbol} {{1}}", x, y, infix=True)

    def compare(self, symbol: str, x: Value, y: Value) -> Line:
        # A vector's mask is integers as wide as its elements.
        mask = "bool" if x.lanes == 1 else c_type(f"i{x.dtype.itemsize}", x.lanes)
        if mask == "i64x2":
            return self._value(mask, f"NARROW_MASK({{0}} {symbol} {{1}})", x, y, infix=True)
        return self._value(mask, f"{{0}} {symbol} {{1}}", x, y, infix=True)

    def negate(self, x: Value) -> Line:
        return self._value(x.raw.type, "-{0}", x, infix=True)

    def invert(self, x: Value) -> Line:
        return self._value(x.raw.type, "!{0}" if x.raw.type == "bool" else "~{0}", x, infix=True)

    def absolute(self, x: Value) -> Line:
        if x.lanes == 1:
            return self._value(x.raw.type, "fabs({0})", x)
        all_but_the_sign = 2 ** (8 * x.dtype.itemsize - 1) - 1
        return (x.view(f"u{x.dtype.itemsize}") & all_but_the_sign).view(x.dtype).raw

    def sqrt(self, x: Value) -> Line:
        function = self._intrinsic("sqrt", x) or ("sqrt" if x.lanes == 1 else "SQRT")
        return self._value(x.raw.type, function + "({0})", x)

    def fused(self, x: Value, factor: Value, addend: Value) -> Line:
        return self._value(x.raw.type, "{0} * {1} + {2}", x, factor, addend, infix=True)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Line:
        operands = condition, if_true, if_false
        if condition.lanes == 1:
            return self._value(if_true.raw.type, "{0} ? {1} : {2}", *operands, infix=True)
        return self._value(if_true.raw.type, "CHOOSE({0}, {1}, {2})", *operands)

    def minimum(self, x: Value, ceiling: Value) -> Line:
        if function := self._intrinsic("min", x):  # it gives its second operand on NaN
            return self._value(x.raw.type, function + "({1}, {0})", x, ceiling)
        return super().minimum(x, ceiling)

    def maximum(self, x: Value, floor: Value) -> Line:
        if function := self._intrinsic("max", x):
            return self._value(x.raw.type, function + "({1}, {0})", x, floor)
        return super().maximum(x, floor)

    def convert(self, x: Value, dtype: np.dtype) -> Line:
        type_ = c_type(dtype, x.lanes)
        if x.lanes == 1:
            return self._value(type_, f"({type_}){{0}}", x, infix=True)
        if dtype.kind == "f" and x.dtype.itemsize < 4:  # GCC vectorises only one widening at a time
            return x.to(f"i{2 * x.dtype.itemsize}").to(dtype).raw
        return self._value(type_, f"CONVERT({type_}, {{0}})", x)

    def reinterpret(self, x: Value, dtype: np.dtype) -> Line:
        type_ = c_type(dtype, x.lanes)
        return self._value(type_, f"BITS_AS({type_}, {{0}})", x)

    def shuffle(self, x: Value, y: Value, picks: list[int]) -> Line:
        listed = ", ".join(map(str, picks))
        return self._value(c_type(x.dtype, len(picks)), f"SHUFFLE({{0}}, {{1}}, {listed})", x, y)

    def splat(self, x: Value, lanes: int) -> Line:
        type_ = c_type(x.dtype, lanes)
        return self._value(type_, f"SPLAT({type_}, {{0}})", x)

    def lane(self, x: Value, index: int) -> Line:
        return self._value(c_type(x.dtype), f"{{0}}[{index}]", x, infix=True)

    def any(self, mask: Value) -> Line:
        return self._value("bool", "ANY({0})", mask)

    def to_bf16(self, x: Value) -> Line:
        return self._value("u16x16", "TO_BF16({0})", x)

    def fused_bf16(self, x: Value, factor: Value, addend: Value) -> Line:
        return self._value(addend.raw.type, "FUSED_BF16({0}, {1}, {2})", x, factor, addend)

    def pointer(self, address: Value, dtype: np.dtype) -> Line:
        return self._cast_to_pointer(address, dtype)

    def retype(self, place: Pointer, dtype: np.dtype) -> Line:
        return self._cast_to_pointer(place, dtype)

    def _cast_to_pointer(self, source: Value | Pointer, dtype: np.dtype) -> Line:
        type_ = f"{c_type(dtype)} *"
        return self._value(type_, f"({type_}){{0}}", source, infix=True)

    def field(self, record: Any, address: Value, name: str) -> Line:
        template = f"&FIELD({record.__name__}, {{0}}, {name})"
        return self.listing.add(Line("alias", template, (address.raw,), name=name))

    def offset(self, place: Pointer, elements: Value) -> Line:
        if elements.raw.template == "0":
            return place.raw
        return self._value(f"{c_type(place.dtype)} *", "{0} + {1}", place, elements, infix=True)

    def pin(self, place: Pointer) -> Line:
        return self._effect("PINNED({0})", place, gives=place.raw.type)

    def load(self, place: Pointer, lanes: int) -> Line:
        type_, pointer = c_type(place.dtype, lanes), place.raw
        if pointer.template.startswith("&"):  # a record's field, whose name the value takes
            line = Line("value", pointer.template[1:], pointer.operands, type_, pointer.name)
            return self.listing.add(line)
        return self._value(type_, f"AT({type_}, {{0}})", place)

    def store(self, place: Pointer, value: Value) -> None:
        pointer = place.raw
        if pointer.template.startswith("&"):
            operands = *pointer.operands, value.raw
            self.listing.add(Line("effect", pointer.template[1:] + " = {1}", operands))
        else:
            self._effect(f"AT({value.raw.type}, {{0}}) = {{1}}", place, value)

    def prefetch(self, place: Pointer) -> None:
        self._effect("__builtin_prefetch({0})", place)

    def load_atomic(self, place: Pointer) -> Line:
        return self._effect("load_atomic({0})", place, gives="i64")

    def add_atomic(self, place: Pointer, amount: Value) -> None:
        self._effect("add_atomic({0}, {1})", place, amount)

    def replace_atomic(self, place: Pointer, old: Value, new: Value) -> Line:
        return self._effect("replace_atomic({0}, {1}, {2})", place, old, new, gives="bool")

    def declare(self, initial: Value, name: str) -> Line:
        return self.listing.add(Line("variable", "{0}", (initial.raw,), initial.raw.type, name))

    def read(self, slot: Line) -> Line:
        return self.listing.add(Line("read", "{0}", (slot,), slot.type))

    def assign(self, slot: Line, value: Value) -> None:
        line = self.listing.add(Line("assignment", "{0} = {1}", (slot, value.raw)))
        slot.assignments.append(line)

    def when(self, condition: Value) -> contextlib.AbstractContextManager[None]:
        return self._block("if ({0})", condition)

    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        with self._block("for (;;)"):
            self._effect("if (!({0})) break", condition())
            yield

    def count(self, start: Value, stop: Value, step: Value) -> Iterator[Value]:
        self.listing.stretch += 1  # so the bounds get names, and are not computed in each turn
        i = self.listing.fresh_name("index")
        with self._block(f"for (i64 {i} = {{0}}; {i} < {{1}}; {i} += {{2}})", start, stop, step):
            yield start.holding(self.listing.add(Line("alias", i, type="i64")))

    def call(self, address: Value, arguments: list[Value]) -> Line:
        types = ", ".join(c_type(each.dtype) for each in arguments) or "void"
        slots = ", ".join(f"{{{1 + index}}}" for index in range(len(arguments)))
        return self._effect(f"FUNCTION({{0}}, {types})({slots})", address, *arguments, gives="i32")

    def pause(self) -> None:
        self._effect("pause_briefly()")

    def enter_float_mode(self) -> Line:
        return self._effect("enter_float_mode()", gives="i32")

    def leave_float_mode(self, old: Value) -> None:
        self._effect("leave_float_mode({0})", old)
