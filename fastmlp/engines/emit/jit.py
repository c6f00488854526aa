"""Compiling with Numba through its disk cache, without trusting that cache too far."""

import contextlib
import functools
import hashlib
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ...base.system import rounding_to_nearest
from .digest import source_digest

# (renderer, the arguments' values) → the result's value
Writer = Callable[[Any, list[Any]], Any]

# Numba's settings that change machine code. Its own cache key holds none of them.
CODE_SETTINGS = (
    *("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "DISABLE_INTEL_SVML"),
    *("DEBUGINFO_DEFAULT", "EXTEND_VARIABLE_LIFETIMES", "BOUNDSCHECK", "ENABLE_PROFILING"),
    *("DEBUG_JIT", "DEBUG_NRT", "LLVM_REFPRUNE_PASS", "JIT_COVERAGE"),
)

_compiled: list[Any] = []  # they own the machine code, whose addresses plans hold
_writers: list[Writer] = []  # of the function being compiled; the compiler lock guards it


def cpu() -> tuple[str, str]:
    """The name and the features that Numba compiles for, which the user may have overridden."""
    _, name, features = cpu_target.target_context.codegen().magic_tuple()
    return name, features


@functools.cache
def _fingerprint() -> str:
    """Numba hashes only a function's own file, but kernels depend on much more."""
    return repr((source_digest(), cpu(), numba.__version__, llvmlite.__version__))


class _SealedCache(FunctionCache):
    """Numba would load damaged machine code, so a checksum beside the files must match first."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.folder = Path(self.cache_path)
        self.stem = function.__qualname__

    def _files(self) -> list[Path]:
        """The index, and the code of the function's only signature."""
        return [self.folder / (self._impl.filename_base + end) for end in (".nbi", ".1.nbc")]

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


@intrinsic
def _written_body(typing_context: Any, *given: Any) -> Any:
    """In jitted code, this call becomes the instructions that the current writer emits."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from .llvm import LlvmRenderer
        from .values import Value

        out = LlvmRenderer(builder)
        raws = numba.core.cgutils.unpack_tuple(builder, arguments[0])
        return _writers[-1](out, [Value(out, raw, "i8") for raw in raws]).raw

    return numba.int64(numba.types.StarArgUniTuple(numba.int64, len(given))), lower


def _shell(name: str, recipe: str, arguments: int) -> Any:
    """A new function of one or four integers, under a name that no other machine code shares."""

    def of_one(address: int) -> int:
        return _written_body(address)

    def of_four(op: int, worker: int, first: int, count: int) -> int:
        return _written_body(op, worker, first, count)

    function: Any = {1: of_one, 4: of_four}[arguments]
    settings = [getattr(numba.config, setting, None) for setting in CODE_SETTINGS]
    digest = hashlib.sha256(repr((_fingerprint(), settings, name, recipe)).encode())
    function.__qualname__ = f"{name}_{digest.hexdigest()[:20]}"
    return function


@contextlib.contextmanager
def _compiling(compiler: Any, function: Any, write: Writer) -> Iterator[None]:
    # Constants are rounded while a kernel is written, and the cache would keep them so.
    with global_compiler_lock, rounding_to_nearest():
        with contextlib.suppress(RuntimeError):  # there is no folder to write to
            compiler._cache = _SealedCache(function)
        _compiled.append(compiler)
        _writers.append(write)
        try:
            yield
        finally:
            _writers.pop()


def compile_entry(name: str, write: Writer) -> Callable[[int], int]:
    """A function of one integer for Python to call. It releases the GIL."""
    function = _shell(name, "entry", 1)
    options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
    dispatcher = numba.njit(**options)(function)
    with _compiling(dispatcher, function, write):
        return dispatcher.compile(numba.int64(numba.int64))


def compile_function(name: str, recipe: str, arguments: int, write: Writer) -> Any:
    """A C function of integers, with `address` and `ctypes`. `recipe` must decide its code."""
    function = _shell(name, recipe, arguments)
    signature = (numba.int64,) * arguments, numba.int32
    compiled = CFunc(function, signature, locals={}, options={"_nrt": False})
    with _compiling(compiled, function, write):
        compiled.compile()
    return compiled
