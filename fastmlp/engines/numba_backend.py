"""The Numba backend: kernels compiled for this CPU when a plan first needs them."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from ..formulas.bodies import Body
from .emit import jit
from .kernels import elementwise, moves, products, runner

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise ImportError("NUMBA_DISABLE_JIT is set, and the kernels cannot run uncompiled")

_EMITTERS: dict[str, Callable[..., None]] = {
    "product": functools.partial(products.product, bf16=False),
    "product_bf16": functools.partial(products.product, bf16=True),
    "column_sums": products.column_sums,
    "dots": products.dots,
    "sparse": products.sparse_product,
    "gather": moves.gather,
    "scatter": moves.scatter,
    "transpose": moves.transpose,
    "pair_columns": moves.pair_columns,
    "pair_rows": moves.pair_rows,
}


class NumbaKernels:
    name = "numba"

    def __init__(self) -> None:
        self.target = jit.target()
        self.run = jit.compile_entry(runner.run, 1)
        self._compiled: dict[tuple[str, str, str], Any] = {}

    @functools.cached_property
    def serve(self) -> Callable[[int, int], int]:
        return jit.compile_entry(runner.serve, 2)

    def _address(self, key: tuple[str, str, str], lanes: int, emit: Callable[[], Any]) -> int:
        if key not in self._compiled:
            name, dtype, recipe = key
            kernel = jit.compile_kernel(name, emit(), dtype, lanes, recipe)
            self._compiled.setdefault(key, kernel)  # the first stays: plans hold its address
        return self._compiled[key].address

    def kernel(self, family: str, dtype: np.dtype, **options: Any) -> int:
        if "vectors" in options:
            options["heights"] = self.target.tile_heights(options["vectors"])
        key = family, dtype.name, repr(options)
        lanes = self.target.lanes(dtype.itemsize)
        return self._address(key, lanes, lambda: functools.partial(_EMITTERS[family], **options))

    def formula(self, body: Body, dtype: np.dtype) -> int:
        bits = 8 * dtype.itemsize
        lanes = 1 if body.family == "advance" else self.target.lanes(dtype.itemsize)
        # A user's formula is known by its steps, since its name and source prove nothing.
        recipe = body.name if body.builtin else repr(body.trace(bits))
        emitter = getattr(elementwise, body.family)
        key = body.family, dtype.name, recipe
        return self._address(key, lanes, lambda: functools.partial(emitter, tape=body.trace(bits)))
