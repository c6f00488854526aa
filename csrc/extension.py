"""The cffi module `fastmlp._kernels`. FASTMLP_REQUIRE_C=1 makes a failed build an error."""

import os
import runpy
import sysconfig
from pathlib import Path

from cffi import FFI

GENERATED = Path("build/generated")
GENERATOR = runpy.run_path("csrc/generate.py")
PRINTED = GENERATOR["write_sources"](GENERATED)
DIGEST = GENERATOR["digest"].source_digest()

ffi = FFI()
ffi.cdef("""
    int fastmlp_supports(const char *feature);
    uintptr_t fastmlp_kernel(const char *target, const char *name);
    int fastmlp_run(int64_t job);
    extern const char *const built_from;
""")
ffi.set_source(
    "fastmlp._kernels",
    f'#include "fastmlp.h"\nstatic const char *const built_from = "{DIGEST}";',
    sources=["csrc/dispatch.c", *map(str, PRINTED)],
    depends=sorted(map(str, Path("csrc").glob("*.h"))),
    include_dirs=["csrc", str(GENERATED)],
    extra_compile_args=[
        *("-std=c11", "-O2", "-g0", "-Wall", "-Wextra", "-fvisibility=hidden"),
        # None of these changes a result, but for the fused multiply-adds that Numba uses too.
        *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"),
    ],
    py_limited_api=not sysconfig.get_config_var("Py_GIL_DISABLED"),
    optional=os.environ.get("FASTMLP_REQUIRE_C") != "1",
)
