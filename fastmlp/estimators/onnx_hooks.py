"""Makes the estimators known to skl2onnx, whenever the program imports that tool."""

import pkgutil
from typing import Any

import wrapt

# A plug-in, loaded by name: the estimators work without it, and without onnx.
REGISTER = "fastmlp.interop.onnx.converters:register"


class OnnxHooks:
    """A mixin. skl2onnx finds an ensemble's members by exact type, so each subclass registers."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        wrapt.register_post_import_hook(lambda _: pkgutil.resolve_name(REGISTER)(cls), "skl2onnx")
