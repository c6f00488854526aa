"""Choosing a backend, and loading it when first needed."""

import functools
import os

from ..base.checks import look_up
from ..base.errors import BackendError
from ..model.model import Model
from .engine import Engine
from .kernels.catalogue import Backend
from .native_engine import NativeEngine
from .numpy_engine import NumpyEngine

BACKENDS = ("numba", "c", "numpy")  # in the order that "auto" tries them


@functools.cache
def _load(name: str) -> Backend | str:
    """A native backend, or the reason that it cannot run."""
    try:
        if name == "numba":
            from .numba_backend import NumbaBackend

            return NumbaBackend()
        from .c_backend import CBackend

        return CBackend()
    except Exception as error:  # a change in Numba's private interface may raise anything
        return f"{type(error).__name__}: {error}"


def unavailable(name: str) -> str | None:
    """Why this backend cannot run here, if it cannot."""
    loaded = None if name == "numpy" else _load(name)
    return loaded if isinstance(loaded, str) else None


def native(name: str) -> Backend:
    loaded = _load(name)
    if isinstance(loaded, str):
        raise BackendError(f"the {name} backend cannot run: {loaded}")
    return loaded


def _objection(name: str, model: Model, precision: str) -> str | None:
    if name == "c" and (custom := model.architecture.custom_formulas):
        return f"it holds only the built-in formulas; {custom[0]} needs backend='numba'"
    if reason := unavailable(name):
        return reason
    if precision == "bf16" and (name == "numpy" or not native(name).target.bf16):
        return "precision='bf16' needs the backend 'numba' or 'c', on a CPU with AVX512-BF16"
    return None


def make_engine(model: Model, backend: str, threads: int | None, precision: str) -> Engine:
    if backend == "auto":
        backend = os.environ.get("FASTMLP_BACKEND") or "auto"
    choices = {"auto": BACKENDS} | {name: (name,) for name in BACKENDS}
    for name in look_up("backend", backend, choices):
        if not (objection := _objection(name, model, precision)):
            if name == "numpy":
                return NumpyEngine(model, threads)
            return NativeEngine(model, threads, native(name), precision == "bf16")
    raise BackendError(f"backend {backend!r} cannot run: {objection}")
