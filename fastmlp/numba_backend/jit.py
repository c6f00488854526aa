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
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ..native.digest import source_digest
from ..native.target import TARGETS, Target
from .ir import Emitter, Value

X86 = platform.machine().lower() in ("x86_64", "amd64")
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
    return source_digest("numba_backend/*.py") + repr(
        cpu_target.target_context.codegen().magic_tuple()
    )


def _seal(files: list[Path]) -> str:
    return " ".join(str(zlib.crc32(path.read_bytes())) for path in files)


def compile_cached(function: Any, name: str, build: Callable[..., Any], recipe: str = "") -> Any:
    """`build(cache=...)(function)`, cached under a name that no other machine code shares.

    Numba would load damaged machine code, so files that do not match their seal are removed first.
    """
    digest = hashlib.sha256((_fingerprint() + name + recipe).encode()).hexdigest()[:20]
    function.__qualname__ = unique = f"{name[:60]}_{digest}"
    with global_compiler_lock:
        try:
            folder = Path(numba.njit(cache=True)(function).stats.cache_path)
            pattern = f"*{unique}*.nb[ic]"
            seal, files = folder / f"{unique}.seal", sorted(folder.glob(pattern))
            sound = seal.exists() and seal.read_bytes() == _seal(files).encode()
            if not sound:
                for path in files:
                    path.unlink(missing_ok=True)
            compiled = build(cache=True)(function)
        except (OSError, RuntimeError):  # no folder to write to, or a full disk
            return build(cache=False)(function)
        with contextlib.suppress(OSError):
            if not sound or files != sorted(folder.glob(pattern)):
                seal.write_text(_seal(sorted(folder.glob(pattern))))
        return compiled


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

    signature = numba.int32(numba.int64, numba.int64, numba.int64, numba.int64)
    build = functools.partial(numba.cfunc, signature)
    with global_compiler_lock:
        _bodies.append(body)
        try:
            return compile_cached(kernel, f"{name}_{dtype}x{lanes}", build, recipe)
        finally:
            _bodies.pop()
