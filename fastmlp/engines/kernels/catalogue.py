"""Which kernels there are, and what a native backend must do with them."""

from __future__ import annotations

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...formulas import bodies
from .target import Target

if TYPE_CHECKING:
    from ..emit.renderer import Renderer
    from ..emit.values import Value

FLOAT32, FLOAT64 = np.dtype("f4"), np.dtype("f8")
SOURCE_TYPES = "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"  # that a gather reads
TURNED_SOURCE_TYPES = "f4", "f8"  # and a turned one, whose code is much longer

# Each family is the function of its name in one of these modules.
_FAMILIES = {
    "products": ("product", "dots", "batch_dots", "column_sums"),
    "sparse": ("sparse_product", "catch_up", "note_step"),
    "derivatives": ("feed_back", "outer"),
    "gains": ("apply_gains", "split_gradient"),
    "moves": ("gather", "gather_turned", "scatter", "transpose", "pair_columns", "pair_rows"),
    "elementwise": ("activate", "head", "update", "advance", "shuffle"),
    "stages": ("run_stage",),
    "threads": ("run", "serve"),
}


class Kernel(NamedTuple):
    """A family's function, with all that is fixed when it is compiled."""

    family: str
    dtype: np.dtype = FLOAT64
    options: tuple[tuple[str, Any], ...] = ()  # the function's keyword arguments
    body: bodies.Body | None = None  # the formula that it loops over

    @classmethod
    def of(cls, family: str, dtype: np.dtype = FLOAT64, **options: Any) -> Kernel:
        return cls(family, dtype, tuple(sorted(options.items())))

    @classmethod
    def of_formula(cls, body: bodies.Body, dtype: np.dtype) -> Kernel:
        always_wide = body.family in ("advance", "shuffle")
        return cls(body.family, FLOAT64 if always_wide else dtype, body=body)

    @property
    def name(self) -> str:
        """Such as gather_scaled_source_u1_f32. It tells built-in kernels apart."""
        words = [self.family]
        if self.body:
            words.append(self.body.name if self.body.builtin else "custom")
        for option, value in self.options:
            if value is not False:
                words.append(option if value is True else f"{option}_{value}")
        return "_".join([*words, f"f{8 * self.dtype.itemsize}"])

    @property
    def recipe(self) -> str:
        """Tells all kernels apart. A user's formula is known by its steps, not by its name."""
        if self.body is None or self.body.builtin:
            return self.name
        return self.name + repr(self.body.trace(8 * self.dtype.itemsize))

    @property
    def arguments(self) -> tuple[str, ...]:
        if self.family in ("run_stage", "run", "serve"):
            return ("address",)
        return "op", "worker", "first", "count"

    @property
    def needs_bf16(self) -> bool:
        return self.family.startswith("pair_") or ("bf16", True) in self.options

    @property
    def function(self) -> Callable[..., Value | None]:
        """Imported only now, since loading compiled kernels needs no more than their names."""
        [module] = (module for module, names in _FAMILIES.items() if self.family in names)
        return getattr(importlib.import_module(f".{module}", __package__), self.family)

    @property
    def summary(self) -> str:
        return str(self.function.__doc__).splitlines()[0]

    def write(self, out: Renderer, target: Target, arguments: list[Value]) -> Value:
        """Emit its instructions. Returns the function's result."""
        from ..emit.emitter import Emitter

        lanes = 1 if self.family == "advance" else target.lanes(self.dtype.itemsize)
        options = dict(self.options)
        if self.body:
            options["tape"] = self.body.trace(8 * self.dtype.itemsize)
        if self.family == "product":
            options["heights"] = target.tile_heights(options["vectors"])
        if self.family == "dots":
            options["heights"] = target.dot_heights
        if self.family == "activate":
            options["heights"] = target.activation_heights
        k = Emitter(out, self.dtype, lanes)
        result = self.function(k, *arguments, **options)
        return k.constant(0) if result is None else result


RUN, RUN_STAGE, SERVE = Kernel("run"), Kernel("run_stage"), Kernel("serve")


def builtin_kernels(target: Target) -> Iterator[Kernel]:
    """All that a plan can ask for, but for a user's own formulas."""
    yield from (RUN_STAGE, SERVE)
    formulas = [
        Kernel.of_formula(body, dtype)
        for dtype in (FLOAT32, FLOAT64)
        for body in bodies.builtin_bodies()
    ]
    yield from {kernel.name: kernel for kernel in formulas}.values()
    widths = range(1, target.tile_vectors + 1)
    for dtype in (FLOAT32, FLOAT64):
        of = functools.partial(Kernel.of, dtype=dtype)
        yield from (of("column_sums"), of("note_step"), of("transpose"))
        yield from (of("apply_gains"), of("split_gradient"), of("outer"))
        yield of("batch_dots", height=target.dot_tile_height)
        tile = functools.partial(of, "product", bf16=False)
        yield from (tile(vectors=vectors, reads_ahead=False) for vectors in widths)
        yield tile(vectors=target.tile_vectors, reads_ahead=True)
        for power in range(target.lanes(dtype.itemsize).bit_length()):
            yield of("dots", outputs=2**power)
        for flag in (False, True):
            yield from (of("sparse_product", gradient=flag), of("scatter", scaled=flag))
            yield of("feed_back", scaled=flag)
            yield from (of("gather", scaled=flag, source=source) for source in SOURCE_TYPES)
            for source in TURNED_SOURCE_TYPES:
                yield of("gather_turned", scaled=flag, source=source)
    if target.bf16:
        of = functools.partial(Kernel.of, dtype=FLOAT32)
        yield from (of("pair_columns"), of("pair_rows"))
        yield from (
            of("product", vectors=vectors, bf16=True, reads_ahead=False) for vectors in widths
        )


class Backend(ABC):
    """Machine code for the kernels."""

    name: str
    target: Target
    run: Callable[[int], int]  # `RUN`, for Python to call; it releases the GIL

    def __init__(self) -> None:
        self._addresses: dict[str, int] = {}

    @abstractmethod
    def _load(self, kernel: Kernel) -> int:
        """The kernel's address, which must stay valid for good."""

    def address(self, kernel: Kernel) -> int:
        recipe = kernel.recipe
        if recipe not in self._addresses:
            self._addresses[recipe] = self._load(kernel)
        return self._addresses[recipe]
