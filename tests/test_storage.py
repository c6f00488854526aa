import copy
import json
import pickle
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fastmlp
from fastmlp import MLP, SGD, AdamW, ReduceOnPlateau, losses
from fastmlp.storage import file as storage
from fastmlp.storage import state

from .helpers import ROOT, assert_close, assert_same_bits, blobs, python_command, run_python
from .user_formulas import log_cosh, softsign

X, _ = blobs()
Y = 50 + 10 * X[:, :2]


def elaborate(backend="auto", **options):
    """A model that uses every part of the file."""
    loss = losses.huber(delta=0.5) + 0.25 * losses.quantile(q=0.8)
    recipe = {"schedule": ReduceOnPlateau(0.5, 1, 0.2), "l2": 1e-3, "clip_norm": 2.0, "seed": 7}
    recipe |= {"dropout": [0.1, 0], "standardize": True, "backend": backend}
    return MLP("6-17-5-2", ["gelu", "tanh"], loss, AdamW(0.01), **recipe | options)


def reloaded(net, folder, **options):
    net.save(folder / "model")
    return fastmlp.load(folder / "model", **{"backend": net.backend} | options)


@pytest.mark.parametrize("way", ["file", "pickle", "deepcopy"])
def test_a_copy_continues_bit_for_bit(backend, way, tmp_path):
    straight, interrupted = elaborate(backend), elaborate(backend)
    expected = straight.fit(X, Y, 12, 32, 0.2)
    interrupted.fit(X, Y, 5, 32, 0.2)
    ways = {
        "file": lambda net: reloaded(net, tmp_path),
        "pickle": lambda net: pickle.loads(pickle.dumps(net)),
        "deepcopy": copy.deepcopy,
    }
    twin = ways[way](interrupted)
    assert twin.fit(X, Y, 7, 32, 0.2).lr == expected.lr[5:]
    assert expected.lr[-1] < expected.lr[5]
    assert_same_bits(twin, straight)
    assert interrupted.epochs == 5


def test_format_version_1_opens_whole(backend):
    net = fastmlp.load(Path(__file__).parent / "data" / "format-1.safetensors", backend=backend)
    expected = json.loads((Path(__file__).parent / "data" / "format-1.json").read_text())
    assert (net.epochs, net.optimizer) == (5, AdamW(0.01))
    assert_close(net.predict(expected["X"]), expected["predictions"], 1e-6)
    net.step(expected["X"], expected["y"])  # this depends on the moments, schedule and dropout
    assert_close(net.predict(expected["X"]), expected["after_a_step"], 1e-6)


def test_own_code_is_asked_for_and_never_stored(tmp_path):
    net = MLP("6-9-2", softsign, log_cosh(sharpness=3) + losses.mse, schedule=lambda epoch: 0.01)
    with pytest.raises(ValueError, match="schedule="):
        reloaded(net, tmp_path)
    with pytest.raises(ValueError, match="your formula 'softsign'"):
        reloaded(net, tmp_path, schedule=lambda epoch: 0.01)
    twin = reloaded(net, tmp_path, schedule=lambda epoch: 0.01, formulas=[softsign, log_cosh])
    assert twin.fit(X, Y, 2).loss == net.fit(X, Y, 2).loss


def test_own_formulas_pickle():
    net = MLP("6-9-2", softsign, log_cosh, SGD(0.01, 0.9))
    assert pickle.loads(pickle.dumps(net)).fit(X, Y, 2).loss == net.fit(X, Y, 2).loss


def test_a_bf16_model_opens_without_bf16(tmp_path):
    net = elaborate()
    net.save(tmp_path / "model")
    saved = storage.read(tmp_path / "model")
    saved.header["recipe"]["precision"] = "bf16"
    storage.write(tmp_path / "model", saved)
    assert_same_bits(fastmlp.load(tmp_path / "model", backend="numpy"), net)


def test_mutated_files_are_refused(tmp_path):
    net, path, random = elaborate(), tmp_path / "model", np.random.default_rng(0)
    net.fit(X, Y, 1)
    net.save(path)
    whole = path.read_bytes()
    mutants = [whole[:size] for size in (0, 7, 100, len(whole) - 1)] + [whole + b"x"]
    for place in random.integers(len(whole), size=1500):
        mutants.append(
            whole[:place] + bytes([whole[place] ^ 1 << random.integers(8)]) + whole[place + 1 :]
        )
    for mutant in [*mutants, pickle.dumps(net), safetensors.numpy.save({"a": np.ones(1)})]:
        path.write_bytes(mutant)
        with pytest.raises(ValueError, match="cannot load"):
            fastmlp.load(path)


@pytest.mark.parametrize(
    "forge",
    [
        lambda header, arrays: header.update(layers=[6, 10**9, 5, 2]),
        lambda header, arrays: header.update(activations=["os.system", "tanh"]),
        lambda header, arrays: header.update(clock=[float("nan"), 1, 1]),
        lambda header, arrays: header.update(loss=[]),
        lambda header, arrays: header.pop("recipe"),
        lambda header, arrays: arrays.update({"input.scale": np.ones(2)}),
        lambda header, arrays: arrays.pop("moment2.bias.0"),
    ],
)
def test_a_valid_checksum_does_not_excuse_a_bad_header(tmp_path, forge):
    net = elaborate()
    net.fit(X, Y, 1)
    net.save(tmp_path / "model")
    saved = storage.read(tmp_path / "model")
    forge(*saved)
    storage.write(tmp_path / "model", saved)
    with pytest.raises(ValueError):
        fastmlp.load(tmp_path / "model")


def test_a_newer_file_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state, "FORMAT_VERSION", state.FORMAT_VERSION + 1)
        elaborate().save(tmp_path / "model")
    with pytest.raises(ValueError, match="newer fastmlp"):
        fastmlp.load(tmp_path / "model")


@pytest.mark.parametrize("killed", [False, True])
def test_a_failed_save_leaves_the_old_file(tmp_path, killed):
    old = elaborate()
    old.save(tmp_path / "model")
    code = """
        import resource, signal, sys, fastmlp
        net = fastmlp.MLP("300-300-2", backend="numpy")
        if sys.argv[2] == "True":
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # dies in the middle of the write
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        net.save(sys.argv[1])
    """
    done = subprocess.run(
        python_command(code, tmp_path / "model", killed), cwd=ROOT, capture_output=True
    )
    assert done.returncode == (-signal.SIGXFSZ if killed else 1)
    assert killed or (b"OSError" in done.stderr and len(list(tmp_path.iterdir())) == 1)
    assert_same_bits(fastmlp.load(tmp_path / "model"), old)


def test_files_get_ordinary_permissions_and_keep_theirs(tmp_path):
    (tmp_path / "plain").touch()
    elaborate().save(path := tmp_path / "model")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o600)
    elaborate().save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def checkpointed(path, backend, callback=None):
    net = elaborate(backend)
    return net, net.fit(X, Y, 40, 16, 0.2, patience=25, checkpoint=path, callback=callback)


def test_a_killed_run_resumes_to_the_same_result(backend, tmp_path):
    code = """
        import os, sys, threading
        from fastmlp.storage import checkpoint
        from tests.test_storage import checkpointed
        checkpoint.SAVING_SHARE = 1
        def die_soon(history):
            if len(history) == int(sys.argv[3]):
                threading.Timer(0.001, os.kill, (os.getpid(), 9)).start()
            if len(history) == int(sys.argv[3]) + 8:
                threading.Event().wait()
        checkpointed(sys.argv[1], sys.argv[2], die_soon)
    """
    for epoch in (3, 14):
        assert (
            subprocess.run(
                python_command(code, tmp_path / "run", backend, epoch), cwd=ROOT
            ).returncode
            == -9
        )
    done, seen = fastmlp.load(tmp_path / "run").epochs, []
    resumed, history = checkpointed(tmp_path / "run", backend, lambda h: seen.append(len(h)))
    straight, expected = checkpointed(None, backend)
    assert seen[0] == done + 1 >= 14
    assert history == expected
    assert_same_bits(resumed, straight)
    assert_same_bits(checkpointed(tmp_path / "run", backend, pytest.fail)[0], straight)


def test_a_checkpoint_belongs_to_one_run(tmp_path):
    net, path = elaborate(), tmp_path / "run"
    net.fit(X, Y, 2, checkpoint=path)
    net.fit(X, Y, 3, checkpoint=path)
    assert fastmlp.load(path).epochs == 5
    before = path.read_bytes()
    with pytest.raises(ValueError, match="another run, with different .*data"):
        elaborate().fit(X + 1, Y, 2, checkpoint=path)
    with pytest.raises(ValueError, match="another run, with different .*l2"):
        elaborate(l2=0.5).fit(X, Y, 2, checkpoint=path)
    assert path.read_bytes() == before
    net.save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        net.fit(X, Y, 2, checkpoint=path)


def test_what_cannot_fit_in_memory_is_refused_before_allocation(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(2**42)
    code = """
        import resource, sys, fastmlp
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        for make in (
            lambda: fastmlp.MLP("2000000-2000000-10"),
            lambda: fastmlp.MLP("12000-12000-10"),  # the machine could hold it, but not the cap
            lambda: fastmlp.load(sys.argv[1]),
        ):
            try:
                make()
            except MemoryError as error:
                print(error)
    """
    assert run_python(code, tmp_path / "huge", timeout=30).count("GiB, and there are") == 3


def test_formulas_that_share_a_name_are_not_saved(tmp_path):
    first, second = (fastmlp.activation(lambda x, m, k=k: k * x) for k in (2, 3))
    first.slope, second.slope = lambda x, y, m: 2, lambda x, y, m: 3
    with pytest.raises(ValueError, match="distinct"):
        MLP("2-2-2-2", [first, second]).save(tmp_path / "model")
