"""What the planner knows of an instruction set, and what it asks of a backend."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...formulas.bodies import Body


class Target(NamedTuple):
    name: str
    vector_bytes: int
    registers: int
    bf16: bool = False

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    @property
    def tile_vectors(self) -> int:
        """The widest tile. Six rows of it, one row of b and an element of a fill the registers."""
        return self.registers // 8

    def tile_heights(self, vectors: int) -> tuple[int, ...]:
        return (6 if vectors == self.tile_vectors else 8, 4, 2, 1)


TARGETS = {  # the fastest first
    "avx512": Target("avx512", 64, 32),
    "avx2": Target("avx2", 32, 16),
    "portable": Target("portable", 16, 16),  # SSE2 or NEON
}


class Kernels(Protocol):
    """A native backend. Kernels are given by their addresses."""

    name: str
    target: Target

    @property
    def run(self) -> Callable[[int], int]: ...

    @property
    def serve(self) -> Callable[[int, int], int]: ...

    def kernel(self, family: str, dtype: np.dtype, **options: Any) -> int: ...

    def formula(self, body: Body, dtype: np.dtype) -> int: ...
