"""The C backend: kernels printed and built at install. FASTMLP_C_TARGET forces a target."""

import importlib
import os

from .emit.digest import source_digest
from .kernels.catalogue import Backend, Kernel
from .kernels.target import TARGETS


class CBackend(Backend):
    name = "c"

    def __init__(self) -> None:
        super().__init__()
        try:
            module = importlib.import_module("fastmlp._kernels")
        except ModuleNotFoundError as error:
            raise ImportError(f"{error}; reinstall fastmlp with a C compiler present") from None
        self._library = library = module.lib
        if module.ffi.string(library.built_from).decode() != source_digest():
            raise ImportError("it was built from other formulas or kernels; reinstall fastmlp")
        supported = [name for name in TARGETS if library.fastmlp_supports(name.encode())]
        chosen = os.environ.get("FASTMLP_C_TARGET") or supported[0]
        if chosen not in supported:
            raise ImportError(f"this CPU runs the targets {supported}, not {chosen!r}")
        bf16 = chosen == "avx512" and bool(library.fastmlp_supports(b"bf16"))
        self.target = TARGETS[chosen]._replace(bf16=bf16)
        self.run = library.fastmlp_run

    def _load(self, kernel: Kernel) -> int:
        address = self._library.fastmlp_kernel(self.target.name.encode(), kernel.name.encode())
        if not address:
            raise LookupError(f"the C backend has no kernel {kernel.name}")
        return address
