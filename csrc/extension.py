"""The cffi module `fastmlp._kernels`. FASTMLP_REQUIRE_C=1 makes a failed build an error."""

import os
import runpy
from pathlib import Path

from cffi import FFI

GENERATED = Path("build/generated")
runpy.run_path("csrc/generate.py")["write_headers"](GENERATED)
DIGEST = runpy.run_path("fastmlp/engines/emit/digest.py")["source_digest"]()

ffi = FFI()
ffi.cdef("""
    int fastmlp_supports(const char *target);
    uintptr_t fastmlp_kernel(const char *target, int bits, const char *name);
    int64_t fastmlp_run(uintptr_t job);
    void fastmlp_serve(uintptr_t team, int64_t index);
    extern const char *const built_from;
""")
ffi.set_source(
    "fastmlp._kernels",
    f'#include "fastmlp.h"\nstatic const char *const built_from = "{DIGEST}";',
    sources=sorted(map(str, Path("csrc").rglob("*.c"))),
    depends=[*sorted(map(str, Path("csrc").glob("*.h"))), *map(str, Path("fastmlp").rglob("*.py"))],
    include_dirs=["csrc", str(GENERATED)],
    extra_compile_args=[
        *("-std=c11", "-O2", "-ftree-vectorize", "-g0", "-Wall", "-Wextra", "-fvisibility=hidden"),
        # None of these changes a result, but for the fused multiply-adds that Numba uses too.
        *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"),
    ],
    py_limited_api=True,
    optional=os.environ.get("FASTMLP_REQUIRE_C") != "1",
)
