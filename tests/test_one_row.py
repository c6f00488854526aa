"""`compiled` and `to_c` give `predict`, with no Python and no library."""

import ctypes
import gc
import shutil

import numba
import numpy as np
import pytest

from fastmlp import MLP
from fastmlp.formulas.activations import ACTIVATIONS
from fastmlp.interop.c import to_c

from .helpers import assert_close, run
from .test_own_loop import NETWORKS, trained
from .user_formulas import softsign

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
STRICT = ["-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-O2"]
TOLERANCES = {"float32": 2e-5, "float64": 1e-12}


@numba.njit(parallel=True)
def each_row(function, X, out):
    for row in numba.prange(len(X)):
        function(X[row], out[row])
    return out


def every_activation(dtype):
    functions = [*ACTIVATIONS.values(), softsign]
    net = MLP([3, 150, *[7] * (len(functions) - 1), 2], functions, "mse", dtype=dtype)
    return net, np.random.default_rng(0).standard_normal((20, 3))


def case(name, dtype):
    return every_activation(dtype) if name == "activations" else trained(name, "numpy", dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", [*NETWORKS, "activations"])
def test_compiled_equals_predict(name, dtype):
    net, X = case(name, dtype)
    function, out = net.compiled(), np.empty((len(X), net.layers[-1]))
    for x, results in zip(X, out, strict=True):
        function(x, results)
    assert_close(out, net.predict(X), TOLERANCES[dtype])


def test_compiled_outlives_its_network_under_prange():
    net, X = trained("classes", "numba", "float32")
    function, expected = net.compiled(), net.predict(X)
    net.set_parameters(0 * net.get_parameters())
    del net
    gc.collect()
    assert_close(
        each_row(function, np.asfortranarray(X), np.empty((len(X), 3), "f4")), expected, 1e-5
    )


def test_compiled_refuses_wrong_rows():
    function = MLP("3-2").compiled()
    with pytest.raises(ValueError, match="3 elements, and out 2"):
        function(np.ones(4), np.empty(2))
    with pytest.raises(numba.TypingError, match="1-D"):
        function(np.ones((3, 3)), np.empty(2))
    with pytest.raises(ValueError, match="fit"):
        MLP("3-2", standardize=True).compiled()


@needs_gcc
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", [*NETWORKS, "activations"])
def test_c_equals_predict(name, dtype, tmp_path):
    net, X = case(name, dtype)
    (tmp_path / "net.c").write_text(to_c(net, "f32"))
    run(["gcc", *STRICT, "-shared", "-fPIC", "-nostdlib", "net.c", "-o", "net.so"], cwd=tmp_path)
    function = ctypes.CDLL(str(tmp_path / "net.so")).f32
    X, out = X.astype(dtype), np.empty((len(X), net.layers[-1]), dtype)
    for x, results in zip(X, out, strict=True):
        function(ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(results.ctypes.data))
    assert_close(out, net.predict(X), TOLERANCES[dtype])


@pytest.mark.parametrize("name", ["", "1st", "f(){}", "f\n", "a b", "while", "é", "/**/f", None])
def test_a_name_cannot_hold_code(name):
    with pytest.raises(ValueError, match="identifier"):
        to_c(MLP("2-2"), name)
