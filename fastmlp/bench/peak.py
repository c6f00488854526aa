"""The CPU's measured peak: independent multiply-adds on registers, on all threads at once."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..engines.emit import jit
from ..engines.emit.llvm import Emitter, Value, Variable

CHAINS = 12  # enough to hide the latency on two pipes, and few enough for 16 registers
ROUNDS = 10_000_000


def _multiply_adds(k: Emitter, address: Value, _worker: Value, _row: Value, rounds: Value) -> None:
    place = k.pointer(address)
    x = place.load(k.lanes)
    sums = [Variable(x + chain) for chain in range(CHAINS)]
    for _ in k.range(0, rounds):
        for total in sums:
            total.value = total.value.fused(x, x)
    for total in sums:
        place.increase(total.value)


def peak_flops(threads: int, dtype: str = "float32") -> float:
    """A second, for the instruction set that Numba targets. The best of several tries."""
    lanes = jit.target().lanes(np.dtype(dtype).itemsize)
    kernel = jit.compile_kernel("peak", _multiply_adds, dtype, lanes, str(CHAINS)).ctypes
    buffers, best = np.zeros((threads, 64), dtype), float("inf")
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(15):
            buffers[:] = 0.5
            started = time.perf_counter()
            list(pool.map(lambda buffer: kernel(buffer.ctypes.data, 0, 0, ROUNDS), buffers))
            best = min(best, time.perf_counter() - started)
    return 2 * lanes * CHAINS * ROUNDS * threads / best
