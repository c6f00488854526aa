"""Vectors, pointers and loops for Numba intrinsics. All raw LLVM builder calls are in this file.

Numba has no vector type, so kernels are Python functions that run once, at compile time, and
emit their instructions through an `Emitter`.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ...formulas.lanes import REDUCTIONS, Step, Tape

BYTE, INT32, INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_REAL_OPERATIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_INTEGER_OPERATIONS = {"and_": "and_", "or_": "or_", "lshift": "shl", "rshift": "lshr"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class _BrainFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BrainFloat)

    def __hash__(self) -> int:
        return hash(_BrainFloat)


def _type(dtype: Any, lanes: int = 1) -> ir.Type:
    dtype = np.dtype(dtype)
    real = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    element = real if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _binary(operation: str, flip: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        builder, real = self.k.builder, self.dtype.kind == "f"
        operands = [self.raw, self.like(other).raw][:: -1 if flip else 1]
        if operation in _COMPARISONS:
            ordered = builder.fcmp_unordered if operation == "ne" else builder.fcmp_ordered
            compare = ordered if real else builder.icmp_signed
            return Value(self.k, compare(_COMPARISONS[operation], *operands), bool)
        if real:  # "contract" allows fused multiply-adds, and nothing else of fast math
            raw = getattr(builder, _REAL_OPERATIONS[operation])(*operands, flags=["contract"])
        else:
            raw = getattr(builder, _INTEGER_OPERATIONS.get(operation, operation))(*operands)
        return Value(self.k, raw, self.dtype)

    return method


class Value:
    """A scalar or a vector, in a register."""

    def __init__(self, k: Emitter, raw: ir.Value, dtype: Any) -> None:
        self.k, self.raw, self.dtype = k, raw, np.dtype(dtype)
        self.lanes: int = getattr(raw.type, "count", 1)

    __add__, __radd__ = _binary("add"), _binary("add", flip=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", flip=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", flip=True)
    __truediv__ = _binary("truediv")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__ = _binary("lshift"), _binary("rshift")

    def __neg__(self) -> Value:
        return Value(self.k, self.k.builder.fneg(self.raw), self.dtype)

    def __invert__(self) -> Value:
        ones = ir.Constant(self.raw.type, [1] * self.lanes if self.lanes > 1 else 1)
        return Value(self.k, self.k.builder.xor(self.raw, ones), self.dtype)

    def __abs__(self) -> Value:
        return self._function("fabs")

    def sqrt(self) -> Value:
        return self._function("sqrt")

    def fused(self, factor: Value, addend: Value) -> Value:
        """self * factor + addend. `fmuladd` is one instruction with FMA and two without."""
        return self._function("fmuladd", factor, addend)

    def _function(self, name: str, *others: Value) -> Value:
        suffix = f"v{self.lanes}" * (self.lanes > 1) + f"f{8 * self.dtype.itemsize}"
        raws = [each.raw for each in (self, *others)]
        return Value(self.k, self.k.call(f"llvm.{name}.{suffix}", self.raw.type, raws), self.dtype)

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.k.constant(other, self.dtype, self.lanes)

    def to(self, dtype: Any) -> Value:
        """Convert, as a C cast does."""
        source, target = self.dtype, np.dtype(dtype)
        if source.kind == "f" and target.kind == "f":
            name = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif source.kind == "f":
            name = "fptosi"
        elif target.itemsize < source.itemsize:
            name = "trunc"
        else:
            name = "sext" if source.kind == "i" else "zext"
        raw = getattr(self.k.builder, name)(self.raw, _type(target, self.lanes))
        return Value(self.k, raw, target)

    def view(self, dtype: Any) -> Value:
        return Value(self.k, self.k.builder.bitcast(self.raw, _type(dtype, self.lanes)), dtype)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """The lanes `picks` of self followed by other."""
        mask = ir.Constant(ir.VectorType(INT32, len(picks)), list(picks))
        return Value(self.k, self.k.builder.shuffle_vector(self.raw, other.raw, mask), self.dtype)

    def splat(self, lanes: int) -> Value:
        if lanes == 1:
            return self
        blank = ir.Constant(_type(self.dtype, lanes), ir.Undefined)
        first = Value(self.k, self.k.builder.insert_element(blank, self.raw, INT32(0)), self.dtype)
        return first.shuffle(first, [0] * lanes)

    def total(self) -> Value:
        """The sum of the lanes."""
        if self.lanes == 1:
            return self.lane(0)
        low, high = range(self.lanes // 2), range(self.lanes // 2, self.lanes)
        return (self.shuffle(self, low) + self.shuffle(self, high)).total()

    def lane(self, index: int) -> Value:
        return Value(self.k, self.k.builder.extract_element(self.raw, INT32(index)), self.dtype)

    def any(self) -> Value:
        packed = self.k.builder.bitcast(self.raw, ir.IntType(self.lanes))
        return Value(self.k, self.k.builder.icmp_unsigned("!=", packed, packed.type(0)), bool)

    def to_bf16(self) -> Value:
        """16 float32 lanes, rounded to bfloat16 and held as uint16."""
        name = "llvm.x86.avx512bf16.cvtneps2bf16.512"
        rounded = self.k.call(name, ir.VectorType(_BrainFloat(), 16), [self.raw])
        return Value(self.k, self.k.builder.bitcast(rounded, _type("u2", 16)), "u2")

    def fused_bf16(self, factor: Value, addend: Value) -> Value:
        """Like `fused`, where each lane of the factors holds a pair of bfloat16 to add up."""
        pairs = ir.VectorType(_BrainFloat(), 32)
        raws = [addend.raw, *(self.k.builder.bitcast(each.raw, pairs) for each in (self, factor))]
        raw = self.k.call("llvm.x86.avx512bf16.dpbf16ps.512", addend.raw.type, raws)
        return Value(self.k, raw, addend.dtype)


class Pointer:
    """An address with an element type. Adding to it counts elements; it need not be aligned."""

    def __init__(self, k: Emitter, raw: ir.Value, dtype: Any) -> None:
        self.k, self.raw, self.dtype = k, raw, np.dtype(dtype)

    def __add__(self, elements: Value | int) -> Pointer:
        return self.skip(elements * self.dtype.itemsize)

    def skip(self, size: Value | int) -> Pointer:
        """`size` bytes further."""
        offset = size.raw if isinstance(size, Value) else INT64(size)
        return Pointer(self.k, self.k.builder.gep(self.raw, [offset]), self.dtype)

    def view(self, dtype: Any) -> Pointer:
        return Pointer(self.k, self.raw, dtype)

    def _typed(self, kind: ir.Type) -> ir.Value:
        return self.k.builder.bitcast(self.raw, kind.as_pointer())

    def load(self, lanes: int = 1) -> Value:
        raw = self.k.builder.load(self._typed(_type(self.dtype, lanes)), align=1)
        return Value(self.k, raw, self.dtype)

    def store(self, value: Value) -> None:
        self.k.builder.store(value.raw, self._typed(value.raw.type), align=1)

    def increase(self, value: Value) -> None:
        self.store(self.load(value.lanes) + value)

    def prefetch(self) -> None:
        self.k.call("llvm.prefetch.p0", ir.VoidType(), [self.raw, INT32(0), INT32(3), INT32(1)])

    def load_atomic(self) -> Value:
        return Value(self.k, self.k.builder.load_atomic(self._typed(INT64), "acquire", 8), "i8")

    def increment_atomic(self) -> Value:
        old = self.k.builder.atomic_rmw("add", self._typed(INT64), INT64(1), "acq_rel")
        return Value(self.k, old, "i8")


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.k, self.dtype = initial.k, initial.dtype
        self.slot = cgutils.alloca_once(self.k.builder, initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self.k, self.k.builder.load(self.slot), self.dtype)

    @value.setter
    def value(self, new: Value) -> None:
        self.k.builder.store(new.raw, self.slot)


class Emitter:
    """Writes one function, whose vectors hold `lanes` values of `dtype`."""

    def __init__(self, builder: ir.IRBuilder, dtype: Any = "f8", lanes: int = 1) -> None:
        self.builder, self.dtype, self.lanes = builder, np.dtype(dtype), lanes
        self.bits_dtype = np.dtype(f"u{self.dtype.itemsize}")

    def constant(self, number: Any, dtype: Any = "i8", lanes: int = 1) -> Value:
        """One number in all lanes, or a sequence of one a lane."""
        numbers = np.broadcast_to(number, lanes).astype(dtype).tolist()
        raw = ir.Constant(_type(dtype, lanes), numbers if lanes > 1 else numbers[0])
        return Value(self, raw, dtype)

    def vector(self, x: Any) -> Value:
        """A number, or a scalar of any type, as a vector of reals."""
        if isinstance(x, Value):
            return x.to(self.dtype).splat(self.lanes)
        return self.constant(x, self.dtype, self.lanes)

    def pointer(self, address: Value, dtype: Any = None) -> Pointer:
        raw = self.builder.inttoptr(address.raw, BYTE.as_pointer())
        return Pointer(self, raw, self.dtype if dtype is None else dtype)

    def field(self, record: Any, address: Value, name: str) -> Pointer:
        kind = dict(record._fields_)[name]
        dtype = "i8" if kind is ctypes.c_void_p else kind
        return self.pointer(address, dtype).skip(getattr(record, name).offset)

    def read(self, record: Any, address: Value) -> Any:
        """All numbers of a record, as attributes. LLVM drops the loads that go unused."""
        names = [name for name, kind in record._fields_ if not issubclass(kind, ctypes.Array)]
        return SimpleNamespace(**{name: self.field(record, address, name).load() for name in names})

    def where(self, condition: Value, if_true: Any, if_false: Any) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        raw = self.builder.select(condition.raw, model.like(if_true).raw, model.like(if_false).raw)
        return Value(self, raw, model.dtype)

    def minimum(self, x: Value, y: Any) -> Value:
        return self.where(x > y, y, x)

    def maximum(self, x: Value, y: Any) -> Value:
        return self.where(x < y, y, x)

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition.raw)

    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """`for _ in k.repeat(c)` emits a while loop. LLVM is told not to unroll it."""
        builder = self.builder
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition().raw, body, after)
        builder.position_at_end(body)
        yield
        hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
        loop = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
        loop.operands = (loop, hint)  # a loop's metadata starts with itself
        builder.branch(test).set_metadata("llvm.loop", loop)
        builder.position_at_end(after)

    def range(self, start: Value | int, stop: Value, step: Value | int = 1) -> Iterator[Value]:
        index = Variable(stop.like(start))
        for _ in self.repeat(lambda: index.value < stop):
            yield index.value
            index.value += step

    def row_groups(
        self, first: Value, count: Value, sizes: Sequence[int]
    ) -> Iterator[tuple[Value, int]]:
        """A loop for each size in turn, over the rows that remain. Yields (first row, size)."""
        done = Variable(first)
        for size in sizes:
            for row in self.range(done.value, first + count - (size - 1), size):
                yield row, size
                done.value = row + size

    def call(self, name: str, returns: ir.Type, raws: Sequence[ir.Value]) -> ir.Value:
        signature = ir.FunctionType(returns, [raw.type for raw in raws])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, raws)

    def call_address(self, address: Value, *arguments: Value) -> Value:
        """Call a C function of integers, and take the `int` that it may return."""
        signature = ir.FunctionType(INT32, [each.raw.type for each in arguments])
        function = self.builder.inttoptr(address.raw, signature.as_pointer())
        return Value(self, self.builder.call(function, [each.raw for each in arguments]), "i4")

    def pause(self) -> None:
        self.call("llvm.x86.sse2.pause", ir.VoidType(), [])

    def swap_float_control(self, new: Callable[[Value], Value]) -> Value:
        """Replace x86's MXCSR register by a function of it, and return the old value."""
        register = Variable(self.constant(0, "i4"))
        address = self.builder.bitcast(register.slot, BYTE.as_pointer())
        self.call("llvm.x86.sse.stmxcsr", ir.VoidType(), [address])
        old = register.value
        register.value = new(old)
        self.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), [address])
        return old

    def replay(self, tape: Tape, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Emit a formula that has no reductions, and return its results."""
        values = self.replay_until(tape, inputs, {})
        return {name: values[position] for name, position in tape.results.items()}

    def replay_until(
        self, tape: Tape, inputs: Mapping[str, Value], reduced: Mapping[int, Value]
    ) -> list[Value]:
        """Emit the steps before the first reduction that is not yet in `reduced`."""
        values: list[Value] = []
        for step, position in tape.steps.items():
            if step.operation not in REDUCTIONS:
                values.append(self._step(step, [values[i] for i in step.operands], inputs))
            elif position in reduced:
                values.append(reduced[position])
            else:
                break
        return values

    def _step(self, step: Step, operands: list[Value], inputs: Mapping[str, Value]) -> Value:
        dtype = self.bits_dtype if step.kind == "bits" else self.dtype
        match step.operation:
            case "input":
                return inputs[step.literal]
            case "constant":
                return self.constant(step.literal, dtype, self.lanes)
            case "where" | "minimum" | "maximum":
                return getattr(self, step.operation)(*operands)
            case "sqrt":
                return operands[0].sqrt()
            case "to_bits" | "from_bits":
                return operands[0].view(dtype)
        return getattr(operator, step.operation)(*operands)
