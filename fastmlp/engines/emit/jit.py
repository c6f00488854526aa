"""Compiling with Numba through its disk cache, without trusting that cache too far."""

import contextlib
import functools
import hashlib
import platform
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ..kernels.target import TARGETS, Target
from .digest import source_digest
from .llvm import Emitter, Value

X86 = platform.machine().lower() in ("x86_64", "amd64")
OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_dispatchers: list[Any] = []  # they own the entry points' code
_bodies: list[Callable[..., None]] = []  # the kernel being compiled; the compiler lock guards it


@functools.cache
def target() -> Target:
    """The instruction set that Numba compiles for, which the user may have overridden."""
    _, name, listed = cpu_target.target_context.codegen().magic_tuple()
    features = set(listed.split(","))
    if not X86:
        return TARGETS["portable"]
    # With an empty feature list, LLVM takes the features from the CPU's name.
    if "+avx512f" in features or (not listed and name in ("skylake-avx512", "x86-64-v4")):
        return TARGETS["avx512"]._replace(bf16="+avx512bf16" in features)
    if "+avx2" in features or (not listed and name in ("haswell", "skylake", "x86-64-v3")):
        return TARGETS["avx2"]
    return TARGETS["portable"]


@functools.cache
def _fingerprint() -> str:
    """Numba hashes only a function's own file, but kernels depend on the others too."""
    return source_digest("engines/kernels/*.py", "engines/emit/*.py") + repr(
        cpu_target.target_context.codegen().magic_tuple()
    )


class _SealedCache(FunctionCache):
    """Numba would load damaged machine code, so a checksum beside the files must match first."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.folder, self.stem = Path(self.cache_path), function.__qualname__

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob(f"*{self.stem}*.nb[ic]"))

    def _checksums(self) -> bytes:
        return repr([zlib.crc32(path.read_bytes()) for path in self._files()]).encode()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(OSError):
            if (self.folder / f"{self.stem}.seal").read_bytes() == self._checksums():
                # The public method first imports all that Numba can compile, which takes 0.25 s.
                return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # such as a full disk
            for path in self._files():
                path.unlink(missing_ok=True)
            super().save_overload(sig, data)
            (self.folder / f"{self.stem}.seal").write_bytes(self._checksums())


def _cached(make: Callable[[Any], Any], function: Any, name: str, recipe: str = "") -> Any:
    """`make(function)`, not yet compiled, cached under a name that no other machine code shares."""
    digest = hashlib.sha256((_fingerprint() + name + recipe).encode()).hexdigest()[:20]
    function.__qualname__ = f"{name}_{digest}"
    made = make(function)
    with contextlib.suppress(RuntimeError):  # there is no folder to write to
        made._cache = _SealedCache(function)
    return made


def compile_entry(function: Any, arguments: int) -> Callable[..., int]:
    """A function of integers for Python to call. It releases the GIL."""
    make = numba.njit(nogil=True, **OPTIONS)
    with global_compiler_lock:
        _dispatchers.append(_cached(make, function, function.__name__))
        return _dispatchers[-1].compile(numba.int64(*[numba.int64] * arguments))


def integer_intrinsic(emit: Callable[..., Value | None]) -> Any:
    """Make `emit(k, *integers)` callable from jitted code. It returns an int64, 0 for None."""

    def typer(context: Any, *given: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            k = Emitter(builder)
            raws = numba.core.cgutils.unpack_tuple(builder, arguments[0])
            result = emit(k, *(Value(k, raw, "i8") for raw in raws))
            return (k.constant(0) if result is None else result.to("i8")).raw

        return numba.int64(numba.types.StarArgUniTuple(numba.int64, len(given))), lower

    return intrinsic(typer)


@integer_intrinsic
def _emit_body(k: Emitter, *arguments: Value) -> None:
    _bodies[-1](k.builder, *arguments)


def compile_kernel(
    name: str, emit: Callable[..., None], dtype: str, lanes: int, recipe: str = ""
) -> Any:
    """A C function `(op, worker, row, rows)` with the body that `emit(k, ...)` writes."""

    def body(builder: Any, *arguments: Value) -> None:
        k = Emitter(builder, dtype, lanes)
        emit(k, *(Value(k, each.raw, "i8") for each in arguments))

    def kernel(op: int, worker: int, row: int, rows: int) -> int:
        return _emit_body(op, worker, row, rows)

    make = functools.partial(
        CFunc, sig=((numba.int64,) * 4, numba.int32), locals={}, options={"_nrt": False}
    )
    with global_compiler_lock:
        _bodies.append(body)
        try:
            compiled = _cached(make, kernel, f"{name}_{dtype}x{lanes}", recipe)
            compiled.compile()
            return compiled
        finally:
            _bodies.pop()
