"""The shared test body again: on other instruction sets, and under sanitizers."""

import platform
import shutil
import sys

import pytest

from .helpers import ROOT, run, run_python

SHARED_BODY = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider"]
SHARED_BODY += ["tests/test_kernels.py", "tests/test_engines.py", "tests/test_formulas.py"]
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86 targets")


@x86
@pytest.mark.parametrize(("cpu", "target"), [("haswell", "avx2"), ("generic", "portable")])
def test_narrower_vectors(native, cpu, target):
    forced = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": "", "FASTMLP_C_TARGET": target}
    assert f"backend {native}: available, target {target}\n" in run(
        [sys.executable, "-m", "fastmlp", "info"], **forced
    )
    run([*SHARED_BODY, "tests/test_fuzz.py"], FASTMLP_TEST_BACKENDS=native, **forced)


@x86
@pytest.mark.parametrize(
    ("cpu", "register"), [("skylake-avx512", "zmm"), ("haswell", "ymm"), ("generic", "xmm")]
)
def test_numba_emits_full_vectors(tmp_path, cpu, register):
    code = """
        import numpy as np
        from fastmlp.engines import backends
        from fastmlp.engines.kernels.catalogue import Kernel
        from fastmlp.formulas import activations, bodies
        single = np.dtype("f4")
        for kernel in (
            Kernel.of("product", single, vectors=2, bf16=False, reads_ahead=False),
            Kernel.of_formula(bodies.activate(activations.tanh, "train"), single),
        ):
            print(backends.native("numba").compile(kernel)._library.get_asm_str())
    """
    assembly = run_python(code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=tmp_path)
    arithmetic = [
        line
        for line in assembly.splitlines()
        if any(op in line for op in ("fmadd", "mulp", "muls", "divp", "divs"))
    ]
    assert len(arithmetic) > 20
    assert all(register in line and line.split()[0].endswith("ps") for line in arithmetic)
    assert ("fmadd" in assembly) == (cpu != "generic")


def built_copy(folder, flags, more_losses=""):
    for name in ("fastmlp", "csrc", "tests"):
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so", "__pycache__")
        )
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    losses = folder / "fastmlp" / "formulas" / "losses.py"
    losses.write_text(
        losses.read_text("utf-8").replace("\nLOSSES =", more_losses + "\nLOSSES ="), "utf-8"
    )
    run(
        [sys.executable, "setup.py", "build_ext", "--inplace"],
        1800,
        folder,
        CFLAGS=flags,
        LDFLAGS=flags,
        FASTMLP_REQUIRE_C=1,
    )


TWO_PARAMETERS = """
@loss
def lopsided(y, target, m, *, over=1.0, under=1.0):
    return m.where(y > target, over, under) * (y - target) ** 2

@lopsided.derivative
def _(y, target, m, *, over, under):
    return 2 * m.where(y > target, over, under) * (y - target)
"""


def test_a_new_loss_builds_without_warnings_and_runs_on_all_backends(c_backend, tmp_path):
    built_copy(tmp_path, "-Werror", TWO_PARAMETERS)
    code = """
        from fastmlp import MLP, losses
        for backend in ("numba", "c", "numpy"):
            net = MLP("1-1", loss=losses.lopsided(under=5, over=3), backend=backend)
            net.weights = [[[1]]]
            loss, gradient = net.loss_and_gradient([[2], [4]], [1, 6])
            print(loss, gradient.tolist())
    """
    # The errors are 1 and -2, so the losses are 3 and 20, and their slopes 6 and -20.
    assert run_python(code, cwd=tmp_path, PYTHONPATH=tmp_path) == "11.5 [-34.0, -7.0]\n" * 3


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's libasan")
def test_c_under_sanitizers(c_backend, tmp_path):
    built_copy(tmp_path, "-fsanitize=address,undefined -fno-sanitize-recover=all")
    libraries = [
        run(["gcc", f"-print-file-name={name}"]).strip() for name in ("libasan.so", "libstdc++.so")
    ]
    sanitized = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
        "FASTMLP_TEST_BACKENDS": "c",
        "PYTHONPATH": tmp_path,
    }
    where = run_python("import fastmlp._kernels as k; print(k.__file__)", cwd=tmp_path, **sanitized)
    assert where.startswith(str(tmp_path))
    run(
        [*SHARED_BODY, "tests/test_inputs.py", "-k", "not own_formulas and not one_name"],
        cwd=tmp_path,
        **sanitized,
    )
