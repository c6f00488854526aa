"""The `Emitter`: what a kernel is written on.

A kernel is a Python function that runs once, when it is compiled. Its Python loops and `if`s are
therefore unrolled and decided then. What should happen at run time, it says with `k.range`,
`k.when` and the operators of `Value`, which a renderer turns into LLVM instructions or C text.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...formulas.lanes import REDUCTIONS, Step, Tape
from .renderer import Renderer
from .values import Pointer, Value, Variable, constant


class Emitter:
    """Writes one function, whose vectors hold `lanes` values of `dtype`."""

    def __init__(self, out: Renderer, dtype: Any, lanes: int) -> None:
        self.out = out
        self.dtype = np.dtype(dtype)
        self.lanes = lanes
        self.bits_dtype = np.dtype(f"u{self.dtype.itemsize}")

    # Values

    def constant(self, number: Any, dtype: Any = "i8", lanes: int = 1) -> Value:
        """One number in all lanes, or a sequence of one a lane."""
        return constant(self.out, number, dtype, lanes)

    def vector(self, x: Any) -> Value:
        """A number, or a scalar of any type, as a vector of reals."""
        if isinstance(x, Value):
            return x.to(self.dtype).splat(self.lanes)
        return self.constant(x, self.dtype, self.lanes)

    def where(self, condition: Value, if_true: Any, if_false: Any) -> Value:
        """Both sides are computed. A scalar condition chooses whole vectors."""
        model = if_true if isinstance(if_true, Value) else if_false
        return model.holding(self.out.select(condition, model.like(if_true), model.like(if_false)))

    def minimum(self, x: Value, ceiling: Any) -> Value:
        return x.holding(self.out.minimum(x, x.like(ceiling)))

    def maximum(self, x: Value, floor: Any) -> Value:
        return x.holding(self.out.maximum(x, x.like(floor)))

    # Memory. Addresses travel as int64.

    def pointer(self, address: Value, dtype: Any = None) -> Pointer:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return Pointer(self.out, self.out.pointer(address, dtype), dtype)

    def field(self, record: Any, address: Value, name: str) -> Pointer:
        kind = dict(record._fields_)[name]
        dtype = "i8" if kind is ctypes.c_void_p else kind
        return Pointer(self.out, self.out.field(record, address, name), dtype)

    def read(self, record: Any, address: Value) -> Any:
        """All numbers of a record as they are now, as attributes. Unused loads are dropped."""
        names = [name for name, kind in record._fields_ if not issubclass(kind, ctypes.Array)]
        return SimpleNamespace(**{name: self.field(record, address, name).load() for name in names})

    def view(self, record: Any, address: Value) -> Any:
        """A record whose attributes load and store each time that they are used."""
        return _RecordView(self, record, address)

    # Control

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        """`with k.when(c):` emits an if."""
        return self.out.when(condition)

    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """`for _ in k.repeat(c):` emits a while loop."""
        return self.out.repeat(condition)

    def range(self, start: Value | int, stop: Value, step: Value | int = 1) -> Iterator[Value]:
        """`for i in k.range(...):` emits a counted loop, which the compiler leaves rolled."""
        return self.out.count(stop.like(start), stop, stop.like(step))

    def row_groups(self, count: Value, sizes: Sequence[int]) -> Iterator[tuple[Value, int]]:
        """A loop for each size in turn, over the rows that remain. Yields (first row, size)."""
        done = Variable(self.constant(0), "rows_done")
        for size in sizes:
            for row in self.range(done.value, count - (size - 1), size):
                yield row, size
                done.value = row + size

    def call(self, address: Value, *arguments: Value | int) -> Value:
        """Call a C function of integers, and take the `int` that it may return."""
        values = [each if isinstance(each, Value) else self.constant(each) for each in arguments]
        return Value(self.out, self.out.call(address, values), "i4")

    def pause(self) -> None:
        """Tell the CPU that this is a turn of a waiting loop."""
        self.out.pause()

    @contextlib.contextmanager
    def own_float_mode(self) -> Iterator[None]:
        """Inside, results do not depend on the caller's mode, and subnormals cost no time."""
        old = Value(self.out, self.out.enter_float_mode(), "i4")
        yield
        self.out.leave_float_mode(old)

    # Formulas

    def replay(self, tape: Tape, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Emit a formula that has no reductions, and return its results."""
        return self.replay_abreast(tape, [inputs])[0]

    def replay_abreast(
        self, tape: Tape, all_inputs: Sequence[Mapping[str, Value]]
    ) -> list[dict[str, Value]]:
        """`replay` for several vectors, step by step.

        A formula is a long chain in which each step waits for the last. The CPU looks only so far
        ahead for other work, so it overlaps chains well only if their steps alternate.
        """
        chains: list[list[Value]] = [[] for _ in all_inputs]
        for step in tape.steps:
            for values, inputs in zip(chains, all_inputs, strict=True):
                values.append(self._step(step, [values[i] for i in step.operands], inputs))
        return [{name: values[at] for name, at in tape.results.items()} for values in chains]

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

    def reductions(
        self, tape: Tape, columns: Value, inputs_at: Callable[[Value], Mapping[str, Value]]
    ) -> dict[int, Value]:
        """A formula's sums and maxima, by place. Each takes a pass over the columns."""
        reduced: dict[int, Value] = {}
        for step, position in tape.steps.items():
            if step.operation in REDUCTIONS:
                adds = step.operation == "sum"
                total = Variable(self.vector(0 if adds else -math.inf), f"row_{step.operation}")
                for column in self.range(0, columns):
                    x = self.replay_until(tape, inputs_at(column), reduced)[step.operands[0]]
                    total.value = total.value + x if adds else self.maximum(x, total.value)
                reduced[position] = total.value
        return reduced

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


class _RecordView:
    """`view.place(name)` is a field's pointer, for atomic operations."""

    place: Callable[[str], Pointer]

    def __init__(self, k: Emitter, record: Any, address: Value) -> None:
        vars(self)["place"] = lambda name: k.field(record, address, name)

    def __getattr__(self, name: str) -> Value:
        return self.place(name).load()

    def __setattr__(self, name: str, value: Any) -> None:
        place = self.place(name)
        if not isinstance(value, Value):
            value = constant(place.out, value, place.dtype)
        place.store(value.to(place.dtype))
