"""The C backend: kernels built ahead of time from csrc/. FASTMLP_C_TARGET forces a target."""

import importlib
import os
from typing import Any

import numpy as np

from ..formulas.bodies import Body
from .emit.digest import source_digest
from .kernels.target import TARGETS


class CKernels:
    name = "c"

    def __init__(self, target: str | None = None) -> None:
        try:
            module = importlib.import_module("fastmlp._kernels")
        except ModuleNotFoundError as error:
            raise ImportError(f"{error}; reinstall fastmlp with a C compiler present") from None
        self._library = library = module.lib
        if module.ffi.string(library.built_from).decode() != source_digest():
            raise ImportError("it was built from other formulas or records; reinstall fastmlp")
        supported = [name for name in TARGETS if library.fastmlp_supports(name.encode())]
        target = target or os.environ.get("FASTMLP_C_TARGET") or supported[0]
        if target not in supported:
            raise ImportError(f"this CPU runs the targets {supported}, not {target!r}")
        self.target, self.run, self.serve = (
            TARGETS[target],
            library.fastmlp_run,
            library.fastmlp_serve,
        )

    def kernel(self, family: str, dtype: np.dtype, **options: Any) -> int:
        name = "_".join(
            [family, *(v if isinstance(v, str) else f"{v:d}" for v in options.values())]
        )
        address = self._library.fastmlp_kernel(
            self.target.name.encode(), 8 * dtype.itemsize, name.encode()
        )
        if not address:
            raise LookupError(f"the C backend has no kernel {name}")
        return address

    def formula(self, body: Body, dtype: np.dtype) -> int:
        return self.kernel(body.family, dtype, name=body.name)
