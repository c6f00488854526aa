"""A network as a Numba function of one row, which other jitted code can call."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from ..model.model import Model
from . import backends
from .emit.emitter import Emitter
from .emit.llvm import BYTE, INT64, LlvmRenderer
from .emit.values import Pointer, Value
from .kernels.one_row import RowNetwork

MAX_STACK_BYTES = 1 << 18  # threads may have as little as twice that


class _Memory:
    """The weights are constants of the machine code, so they live exactly as long as it does."""

    def __init__(self, k: Emitter, builder: Any) -> None:
        self.k = k
        self.builder = builder

    def table(self, name: str, values: np.ndarray) -> Pointer:
        data = cgutils.make_bytearray(values.tobytes())
        constant = cgutils.global_constant(self.builder, name, data, linkage="private")
        constant.align = 64
        return Pointer(self.k.out, self.builder.bitcast(constant, BYTE.as_pointer()), values.dtype)

    def buffer(self, name: str, count: int) -> Pointer:
        with self.builder.goto_entry_block():
            space = self.builder.alloca(ir.ArrayType(BYTE, count * self.k.dtype.itemsize))
        space.align = 64
        return Pointer(self.k.out, self.builder.bitcast(space, BYTE.as_pointer()), self.k.dtype)


def compile_network(model: Model) -> Any:
    network = RowNetwork(model)
    layers, dtype = network.architecture.layers, network.architecture.dtype
    if sum(layers) * dtype.itemsize > MAX_STACK_BYTES:
        most = MAX_STACK_BYTES // dtype.itemsize
        raise ValueError(
            f"a compiled network has at most {most:,} units in all, not {sum(layers):,}"
        )
    lanes = backends.native("numba").target.lanes(dtype.itemsize)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        k = Emitter(LlvmRenderer(builder), dtype, lanes)

        def element(argument: int, index: Value) -> Pointer:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, arguments[argument])
            [stride] = cgutils.unpack_tuple(builder, array.strides)
            start = Value(k.out, builder.ptrtoint(array.data, INT64), "i8")
            own_dtype = "u1" if kind.dtype == types.boolean else as_dtype(kind.dtype)
            return k.pointer(start, own_dtype).skip(index * Value(k.out, stride, "i8"))

        def write(index: Value, y: Value) -> None:
            place = element(1, index)
            place.store(y.to(place.dtype))

        network.write(k, _Memory(k, builder), lambda index: element(0, index).load(), write)
        return context.get_dummy_value()

    @intrinsic
    def run(typing_context: Any, x: Any, out: Any) -> Any:
        if not all(isinstance(each, types.Array) and each.ndim == 1 for each in (x, out)):
            raise numba.TypingError("x and out must be 1-D arrays: one row each")
        if not isinstance(x.dtype, (types.Float, types.Integer, types.Boolean)):
            raise numba.TypingError(f"x must hold real numbers, not {x.dtype}")
        if not (isinstance(out.dtype, types.Float) and out.mutable):
            raise numba.TypingError("out must be a writable array of floats")
        return types.void(x, out), lower

    inputs, outputs = layers[0], layers[-1]
    wrong_lengths = f"x must have {inputs} elements, and out {outputs}"

    @numba.njit(nogil=True)
    def predict_row(x: Any, out: Any) -> None:
        if len(x) != inputs or len(out) != outputs:
            raise ValueError(wrong_lengths)
        run(x, out)  # type: ignore[call-arg]

    return predict_row
