"""The CPU's measured peak: independent multiply-adds on registers, on all threads at once."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..engines import backends
from ..engines.emit import jit
from ..engines.emit.emitter import Emitter
from ..engines.emit.renderer import Renderer
from ..engines.emit.values import Value, Variable

CHAINS = 12  # enough to hide the latency on two pipes, and few enough for 16 registers
ROUNDS = 10_000_000


def _multiply_adds(k: Emitter, address: Value) -> Value:
    place = k.pointer(address)
    x = place.load(k.lanes)
    sums = [Variable(x + chain) for chain in range(CHAINS)]
    for _ in k.range(0, k.constant(ROUNDS)):
        for total in sums:
            total.value = total.value.fused(x, x)
    for total in sums:
        place.increase(total.value)
    return k.constant(0)


def peak_flops(threads: int, dtype: str = "float32") -> float:
    """A second, for the instruction set that Numba targets. The best of several tries."""
    lanes = backends.native("numba").target.lanes(np.dtype(dtype).itemsize)

    def write(out: Renderer, arguments: list[Value]) -> Value:
        return _multiply_adds(Emitter(out, dtype, lanes), *arguments)

    kernel = jit.compile_function("peak", repr((dtype, lanes, CHAINS, ROUNDS)), 1, write).ctypes
    buffers, best = np.zeros((threads, 64), dtype), float("inf")
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(15):
            buffers[:] = 0.5
            started = time.perf_counter()
            list(pool.map(lambda buffer: kernel(buffer.ctypes.data), buffers))
            best = min(best, time.perf_counter() - started)
    return 2 * lanes * CHAINS * ROUNDS * threads / best
