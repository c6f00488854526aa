"""The renderer for Numba: LLVM instructions. All raw builder calls are in this file."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from .renderer import Renderer
from .values import Pointer, Value, Variable

X86 = platform.machine().lower() in ("x86_64", "amd64")
KERNEL_MXCSR = 0x9FC0  # all exceptions masked, round to nearest, subnormals flushed and read as 0
ROUND_TO_NEAREST = 1  # for llvm.set.rounding

BYTE, INT32, INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_INTEGER = {"+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor", "<<": "shl"}
_INSTRUCTIONS = {  # by the dtype's kind
    "f": {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"},
    "i": _INTEGER | {"/": "sdiv", ">>": "ashr"},
    "u": _INTEGER | {"/": "udiv", ">>": "lshr"},
    "b": _INTEGER,
}


class _BrainFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BrainFloat)

    def __hash__(self) -> int:
        return hash(_BrainFloat)


def _type(dtype: Any, lanes: int = 1) -> ir.Type:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


class LlvmRenderer(Renderer):
    """All pointers are to bytes, and get their type where they are used."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def _intrinsic(self, name: str, returns: ir.Type, raws: Sequence[ir.Value]) -> ir.Value:
        signature = ir.FunctionType(returns, [raw.type for raw in raws])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, raws)

    def _real_function(self, name: str, x: Value, *others: Value) -> ir.Value:
        vector = f"v{x.lanes}" if x.lanes > 1 else ""
        raws = [each.raw for each in (x, *others)]
        return self._intrinsic(f"{name}.{vector}f{8 * x.dtype.itemsize}", x.raw.type, raws)

    def constant(self, numbers: list[Any], dtype: np.dtype) -> ir.Value:
        return ir.Constant(_type(dtype, len(numbers)), numbers if len(numbers) > 1 else numbers[0])

    def arithmetic(self, symbol: str, x: Value, y: Value) -> ir.Value:
        instruction = getattr(self.builder, _INSTRUCTIONS[x.dtype.kind][symbol])
        # "contract" allows fused multiply-adds, and nothing else of fast math.
        return instruction(x.raw, y.raw, flags=["contract"] if x.dtype.kind == "f" else [])

    def compare(self, symbol: str, x: Value, y: Value) -> ir.Value:
        builder = self.builder
        if x.dtype.kind == "f":  # as in C, only != is true of NaN
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if x.dtype.kind == "i" else builder.icmp_unsigned
        return compare(symbol, x.raw, y.raw)

    def negate(self, x: Value) -> ir.Value:
        return self.builder.fneg(x.raw)

    def invert(self, x: Value) -> ir.Value:
        return self.builder.not_(x.raw)

    def absolute(self, x: Value) -> ir.Value:
        return self._real_function("fabs", x)

    def sqrt(self, x: Value) -> ir.Value:
        return self._real_function("sqrt", x)

    def fused(self, x: Value, factor: Value, addend: Value) -> ir.Value:
        # Without FMA instructions, llvm.fma would become a library call.
        return self._real_function("fmuladd", x, factor, addend)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> ir.Value:
        return self.builder.select(condition.raw, if_true.raw, if_false.raw)

    def convert(self, x: Value, dtype: np.dtype) -> ir.Value:
        source = x.dtype
        if source.kind == "f" and dtype.kind == "f":
            name = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
        elif dtype.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif source.kind == "f":
            name = "fptosi"
        elif dtype.itemsize < source.itemsize:
            name = "trunc"
        else:
            name = "sext" if source.kind == "i" else "zext"
        return getattr(self.builder, name)(x.raw, _type(dtype, x.lanes))

    def reinterpret(self, x: Value, dtype: np.dtype) -> ir.Value:
        return self.builder.bitcast(x.raw, _type(dtype, x.lanes))

    def shuffle(self, x: Value, y: Value, picks: list[int]) -> ir.Value:
        mask = ir.Constant(ir.VectorType(INT32, len(picks)), picks)
        return self.builder.shuffle_vector(x.raw, y.raw, mask)

    def splat(self, x: Value, lanes: int) -> ir.Value:
        blank = ir.Constant(_type(x.dtype, lanes), ir.Undefined)
        first = x.holding(self.builder.insert_element(blank, x.raw, INT32(0)), lanes=lanes)
        return self.shuffle(first, first, [0] * lanes)

    def lane(self, x: Value, index: int) -> ir.Value:
        return self.builder.extract_element(x.raw, INT32(index))

    def any(self, mask: Value) -> ir.Value:
        packed = self.builder.bitcast(mask.raw, ir.IntType(mask.lanes))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    def to_bf16(self, x: Value) -> ir.Value:
        halves = ir.VectorType(_BrainFloat(), 16)
        rounded = self._intrinsic("x86.avx512bf16.cvtneps2bf16.512", halves, [x.raw])
        return self.builder.bitcast(rounded, _type("u2", 16))

    def fused_bf16(self, x: Value, factor: Value, addend: Value) -> ir.Value:
        pairs = ir.VectorType(_BrainFloat(), 32)
        raws = [addend.raw, *(self.builder.bitcast(each.raw, pairs) for each in (x, factor))]
        return self._intrinsic("x86.avx512bf16.dpbf16ps.512", addend.raw.type, raws)

    def pointer(self, address: Value, dtype: np.dtype) -> ir.Value:
        return self.builder.inttoptr(address.raw, BYTE.as_pointer())

    def field(self, record: Any, address: Value, name: str) -> ir.Value:
        start = self.pointer(address, np.dtype("u1"))
        return self.builder.gep(start, [INT64(getattr(record, name).offset)])

    def offset(self, place: Pointer, elements: Value) -> ir.Value:
        return self.builder.gep(place.raw, [(elements * place.dtype.itemsize).raw])

    def retype(self, place: Pointer, dtype: np.dtype) -> ir.Value:
        return place.raw

    def pin(self, place: Pointer) -> ir.Value:
        return place.raw

    def _typed(self, place: Pointer, kind: ir.Type) -> ir.Value:
        return self.builder.bitcast(place.raw, kind.as_pointer())

    def load(self, place: Pointer, lanes: int) -> ir.Value:
        return self.builder.load(self._typed(place, _type(place.dtype, lanes)), align=1)

    def store(self, place: Pointer, value: Value) -> None:
        self.builder.store(value.raw, self._typed(place, value.raw.type), align=1)

    def prefetch(self, place: Pointer) -> None:
        for_reading, into_all_caches, as_data = INT32(0), INT32(3), INT32(1)
        arguments = [place.raw, for_reading, into_all_caches, as_data]
        self._intrinsic("prefetch.p0", ir.VoidType(), arguments)

    def load_atomic(self, place: Pointer) -> ir.Value:
        return self.builder.load_atomic(self._typed(place, INT64), "seq_cst", 8)

    def add_atomic(self, place: Pointer, amount: Value) -> None:
        self.builder.atomic_rmw("add", self._typed(place, INT64), amount.raw, "seq_cst")

    def replace_atomic(self, place: Pointer, old: Value, new: Value) -> ir.Value:
        outcome = self.builder.cmpxchg(self._typed(place, INT64), old.raw, new.raw, "seq_cst")
        return self.builder.extract_value(outcome, 1)

    def declare(self, initial: Value, name: str) -> ir.Value:
        slot = cgutils.alloca_once(self.builder, initial.raw.type)
        self.assign(slot, initial)
        return slot

    def read(self, slot: ir.Value) -> ir.Value:
        return self.builder.load(slot)

    def assign(self, slot: ir.Value, value: Value) -> None:
        self.builder.store(value.raw, slot)

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition.raw)

    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        builder = self.builder
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition().raw, body, after)
        builder.position_at_end(body)
        yield
        # The kernels unroll by hand where it pays. More would only take longer to compile.
        hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
        loop = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
        loop.operands = (loop, hint)  # a loop's metadata starts with itself
        builder.branch(test).set_metadata("llvm.loop", loop)
        builder.position_at_end(after)

    def count(self, start: Value, stop: Value, step: Value) -> Iterator[Value]:
        index = Variable(start)
        for _ in self.repeat(lambda: index.value < stop):
            yield index.value
            index.value += step

    def call(self, address: Value, arguments: list[Value]) -> ir.Value:
        signature = ir.FunctionType(INT32, [each.raw.type for each in arguments])
        function = self.builder.inttoptr(address.raw, signature.as_pointer())
        return self.builder.call(function, [each.raw for each in arguments])

    def pause(self) -> None:
        if X86:
            self._intrinsic("x86.sse2.pause", ir.VoidType(), [])

    def _mxcsr(self, instruction: str, value: ir.Value) -> ir.Value:
        """x86 moves this register only through memory. Returns that memory afterwards."""
        slot = cgutils.alloca_once_value(self.builder, value)
        address = self.builder.bitcast(slot, BYTE.as_pointer())
        self._intrinsic(f"x86.sse.{instruction}", ir.VoidType(), [address])
        return self.builder.load(slot)

    def _set_float_mode(self, mode: ir.Value) -> None:
        if X86:
            self._mxcsr("ldmxcsr", mode)
        else:
            self._intrinsic("set.rounding", ir.VoidType(), [mode])

    def enter_float_mode(self) -> ir.Value:
        old = (
            self._mxcsr("stmxcsr", INT32(0)) if X86 else self._intrinsic("get.rounding", INT32, [])
        )
        self._set_float_mode(INT32(KERNEL_MXCSR if X86 else ROUND_TO_NEAREST))
        return old

    def leave_float_mode(self, old: Value) -> None:
        self._set_float_mode(old.raw)
