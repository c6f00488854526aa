"""The Numba backend: kernels compiled for this CPU when a plan first needs them."""

from typing import Any

import numba

from .emit import jit
from .kernels.catalogue import RUN, RUN_STAGE, Backend, Kernel
from .kernels.target import TARGETS, Target


def _target() -> Target:
    name, listed = jit.cpu()
    features = set(listed.split(","))
    # With an empty feature list, LLVM takes the features from the CPU's name.
    if "+avx512f" in features or (not listed and name in ("skylake-avx512", "x86-64-v4")):
        return TARGETS["avx512"]._replace(bf16="+avx512bf16" in features)
    if "+avx2" in features or (not listed and name in ("haswell", "skylake", "x86-64-v3")):
        return TARGETS["avx2"]
    return TARGETS["portable"]


class NumbaBackend(Backend):
    name = "numba"

    def __init__(self) -> None:
        super().__init__()
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            raise ImportError("NUMBA_DISABLE_JIT is set, and the kernels cannot run uncompiled")
        self.target = _target()
        # These two go through all that is used of Numba, so a change there shows now, not in `fit`.
        self.run = jit.compile_entry(RUN.name, self._writer(RUN))
        self.address(RUN_STAGE)

    def _writer(self, kernel: Kernel) -> jit.Writer:
        return lambda out, arguments: kernel.write(out, self.target, arguments)

    def compile(self, kernel: Kernel) -> Any:
        count = len(kernel.arguments)
        return jit.compile_function(kernel.name, kernel.recipe, count, self._writer(kernel))

    def _load(self, kernel: Kernel) -> int:
        return self.compile(kernel).address
