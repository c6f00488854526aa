"""Prints the kernels of fastmlp/engines/kernels/ as C. It needs NumPy, but not Numba."""

import importlib
import sys
import types
from pathlib import Path
from typing import Any

# The package's own __init__ needs all its dependencies, so stand in for it.
sys.modules["fastmlp"] = types.ModuleType("fastmlp")
sys.modules["fastmlp"].__path__ = [str(Path(__file__).parents[1] / "fastmlp")]
c = importlib.import_module("fastmlp.engines.emit.c")
digest = importlib.import_module("fastmlp.engines.emit.digest")
catalogue = importlib.import_module("fastmlp.engines.kernels.catalogue")
records = importlib.import_module("fastmlp.engines.kernels.records")
targets = importlib.import_module("fastmlp.engines.kernels.target")

NOTICE = "/* Printed by csrc/generate.py from fastmlp/engines/kernels/. Edit the Python. */"
INCLUDES = "\n".join(
    f'#include "{name}.h"' for name in ("fastmlp", "vectors", "threads", "records")
)
X86_FEATURES = {"avx512": "avx512f,avx512dq,avx512bw,avx512vl,fma", "avx2": "avx2,fma"}


def _function(kernel: Any, target: Any, signature: str = "") -> str:
    features = X86_FEATURES.get(target.name)
    out = c.CRenderer(target.vector_bytes if features else 0)
    body = out.finish(kernel.write(out, target, [out.argument(name) for name in kernel.arguments]))
    if not signature:
        arguments = ", ".join(f"i64 {name} UNUSED" for name in kernel.arguments)
        signature = f"static int {kernel.name}({arguments})"
    if features:
        features += ",avx512bf16" if kernel.needs_bf16 else ""
        signature = f'__attribute__((target("{features}")))\n{signature}'
    return f"/* {kernel.summary} */\n{signature} {{\n{body}\n}}"


def _target_file(target: Any) -> str:
    kernels = list(catalogue.builtin_kernels(target))
    entries = [f'    {{"{kernel.name}", (void (*)(void)){kernel.name}}},' for kernel in kernels]
    table = [f"const NamedKernel {target.name}_kernels[] = {{", *entries, "    {NULL, NULL},", "};"]
    parts = [*(_function(kernel, target) for kernel in kernels), "\n".join(table)]
    if target.name in X86_FEATURES:
        parts = ["#ifdef __x86_64__", *parts, "#endif"]
    else:  # the entry point runs on any CPU
        parts.append(_function(catalogue.RUN, target, "int fastmlp_run(i64 address)"))
    return "\n\n".join([NOTICE, INCLUDES, *parts]) + "\n"


def write_sources(folder: Path) -> list[Path]:
    """Returns the files to compile."""
    folder.mkdir(parents=True, exist_ok=True)
    structs = [NOTICE, *map(c.struct, records.RECORDS)]
    (folder / "records.h").write_text("\n\n".join(structs) + "\n", "utf-8")
    paths = []
    for name, target in targets.TARGETS.items():
        paths.append(folder / f"{name}.c")
        paths[-1].write_text(_target_file(target._replace(bf16=name == "avx512")), "utf-8")
    return paths
