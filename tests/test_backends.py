"""Choosing a backend, and Numba's disk cache under every kind of abuse."""

import shutil
import subprocess
import sys

import pytest

from fastmlp import MLP

from .helpers import ROOT, python_command, run, run_python

FIT = """
    import numpy as np, fastmlp
    from numba.core import event
    with event.install_recorder("numba:run_pass") as passes:
        net = fastmlp.MLP("4-20-2", "tanh", backend="numba", threads=1)
        loss = net.fit(np.arange(160).reshape(40, 4) / 99, np.arange(40) % 2, 2, 16).loss[-1]
    print(loss, len(passes.buffer) > 0)
"""


def fit(cache, **options):
    """The loss, and whether anything was compiled."""
    loss, compiled = run_python(FIT, NUMBA_CACHE_DIR=cache, **options).split()
    return loss, compiled == "True"


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    loss, compiled = fit(cache)
    assert compiled
    return cache, loss


def test_a_second_process_compiles_nothing(warm):
    assert fit(warm[0]) == (warm[1], False)


def test_eight_cold_processes_at_once(warm, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    racers = [
        subprocess.Popen(python_command(FIT), cwd=ROOT, stdout=subprocess.PIPE, text=True)
        for _ in range(8)
    ]
    assert [racer.communicate()[0].split()[0] for racer in racers] == [warm[1]] * 8
    assert fit(tmp_path)[0] == warm[1]
    assert fit(tmp_path) == (warm[1], False)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.nbi", lambda data: b""),
        ("*.nbc", lambda data: data[:100]),
        ("*.nbc", lambda data: data[:600] + bytes(400) + data[1000:]),
    ],
)
def test_a_damaged_cache_is_rebuilt(warm, tmp_path, pattern, damage):
    shutil.copytree(warm[0], tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob(pattern):
        path.write_bytes(damage(path.read_bytes()))
    assert fit(tmp_path) == (warm[1], True)
    assert fit(tmp_path) == (warm[1], False)


def test_a_debugging_run_leaves_no_slow_kernels(warm, tmp_path):
    shutil.copytree(warm[0], tmp_path / "warm")
    assert fit(tmp_path / "warm", NUMBA_OPT=0)[1]
    assert fit(tmp_path / "cold", NUMBA_OPT=0)[1]
    assert fit(tmp_path / "cold") == (warm[1], True)


@pytest.mark.parametrize(
    "change",
    [
        "del caching.FunctionCache",
        "del caching.Cache._load_overload",
        "ccallback.CFunc.__init__ = lambda self, function: None",
        "del codegen.CPUCodegen.magic_tuple",
    ],
)
def test_auto_goes_on_when_numbas_insides_change(warm, change):
    code = f"""
        import fastmlp
        from numba.core import caching, ccallback, codegen
        {change}
        net = fastmlp.MLP("2-2")
        print(net.backend, len(net.fit([[0, 1]], [1], 3)))
    """
    assert run_python(code, NUMBA_CACHE_DIR=warm[0]).split() in (["c", "3"], ["numpy", "3"])


@pytest.fixture
def own_copy(tmp_path):
    return shutil.copytree(
        ROOT / "fastmlp", tmp_path / "fastmlp", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_an_edited_formula_never_runs_stale(own_copy, tmp_path):
    before = fit(tmp_path / "cache", cwd=tmp_path)[0]
    source = own_copy / "formulas" / "activations.py"
    source.write_text(source.read_text().replace("return m.tanh(x)", "return m.tanh(2 * x)"))
    assert fit(tmp_path / "cache", cwd=tmp_path)[0] != before
    assert "backend c: unavailable" in run([sys.executable, "-m", "fastmlp", "info"], cwd=tmp_path)


def test_no_writable_cache(warm, own_copy, tmp_path):
    (
        blocked := own_copy / "engines" / "emit" / "__pycache__"
    ).touch()  # a file, where folders are wanted
    assert fit(blocked / "cache", cwd=tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked) == (
        warm[1],
        True,
    )


def test_new_shapes_and_memory_orders_compile_nothing():
    code = """
        import numpy as np, fastmlp
        from fastmlp.engines import backends
        def fit(layers, X, batch):
            fastmlp.MLP(layers, threads=1).fit(X, np.arange(len(X)) % 2, 1, batch)
        for width in range(1, 100):
            for batch in (1, 64):
                fit([20, width, 20, 2], np.ones((100, 20)), batch)
        # A large model adds the tile that reads ahead, and a float64 frame that dtype's transpose.
        fit("400-400-2", np.asfortranarray(np.ones((100, 400))), 64)
        before = len(backends.native("numba")._addresses)
        fit("333-500-77-5", np.asfortranarray(np.ones((300, 333))), 111)
        fit("7-1000-3", np.broadcast_to(1.0, (300, 7)), 3)
        print(len(backends.native("numba")._addresses) - before)
    """
    assert run_python(code).strip() == "0"


def test_auto_falls_to_c_and_then_numpy(c_backend):
    code = """
        import sys
        for blocked in sys.argv[1:]:
            sys.modules[blocked] = None
        import fastmlp
        net = fastmlp.MLP("2-2")
        net.fit([[0, 1]], [1])
        heavy = "numba", "sklearn", "scipy", "torch"
        print(net.backend, [name for name in heavy if sys.modules.get(name)])
        try:
            fastmlp.MLP("2-2", backend="numba")
        except fastmlp.BackendError as error:
            print(error)
    """
    assert MLP("2-2").backend == "numba"
    assert run_python(code, FASTMLP_BACKEND="c") == "c []\n"
    assert run_python(code, "numba").startswith(
        "c []\nbackend 'numba' cannot run: ModuleNotFoundError"
    )
    assert run_python(code, "numba", "fastmlp._kernels").startswith("numpy []")
    disabled = run_python(code, NUMBA_DISABLE_JIT=1)
    assert disabled.startswith("c ")
    assert "NUMBA_DISABLE_JIT" in disabled
