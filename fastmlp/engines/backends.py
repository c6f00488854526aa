"""Choosing a backend, and loading it when first needed."""

import functools
import os
from typing import Any

from ..base.checks import look_up
from ..base.errors import BackendError
from ..model.model import Model
from .engine import Engine
from .native_engine import NativeEngine
from .numpy_engine import NumpyEngine

BACKENDS = ("numba", "c", "numpy")  # in the order that "auto" tries them


@functools.cache
def _load(name: str) -> Any:
    """A native backend's kernels, or the reason that there are none."""
    try:
        if name == "numba":
            from .numba_backend import NumbaKernels

            return NumbaKernels()
        from .c_backend import CKernels

        return CKernels()
    except (ImportError, OSError) as error:
        return f"{type(error).__name__}: {error}"


def unavailable(name: str) -> str | None:
    """Why this backend cannot run here, if it cannot."""
    loaded = None if name == "numpy" else _load(name)
    return loaded if isinstance(loaded, str) else None


def kernels(name: str) -> Any:
    if reason := unavailable(name):
        raise BackendError(f"the {name} backend cannot run: {reason}")
    return _load(name)


def _objection(name: str, model: Model, precision: str) -> str | None:
    if name == "c" and (custom := model.architecture.custom_formulas):
        return f"it holds only the built-in formulas; {custom[0]} needs backend='numba'"
    reason = unavailable(name)
    if not reason and precision == "bf16" and not (name == "numba" and _load(name).target.bf16):
        return "precision='bf16' needs backend='numba' on a CPU with AVX512-BF16"
    return reason


def make_engine(model: Model, backend: str, threads: int | None, precision: str) -> Engine:
    if backend == "auto":
        backend = os.environ.get("FASTMLP_BACKEND") or "auto"
    choices = {"auto": BACKENDS} | {name: (name,) for name in BACKENDS}
    for name in look_up("backend", backend, choices):
        if not (objection := _objection(name, model, precision)):
            if name == "numpy":
                return NumpyEngine(model, threads)
            return NativeEngine(model, threads, _load(name), precision == "bf16")
    raise BackendError(f"backend {backend!r} cannot run: {objection}")
