import copy
import json
import os
import pickle
import signal
import subprocess
import textwrap
import tracemalloc
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import skops.io

import fastmlp
from fastmlp import MLP, SGD, AdamW, Perceptron, ReduceOnPlateau, losses
from fastmlp.storage import file as storage
from fastmlp.storage import state

from . import user_formulas
from .data import make_models
from .helpers import (
    ROOT,
    WINDOWS,
    assert_close,
    assert_same_bits,
    blobs,
    needs_linux,
    needs_posix,
    python_command,
    run_python,
)
from .models import elaborate
from .user_formulas import log_cosh, softsign

X, _ = blobs()
Y = 50 + 10 * X[:, :2]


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


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["tabular.safetensors", "net.pickle", "estimator.pickle"])
def test_models_stored_by_0_2_0_predict_the_same(name):
    path = Path(__file__).parent / "data" / "models-0.2.0" / name
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else fastmlp.load(path)
    expected = json.loads(path.with_name("outputs.json").read_text())[name]
    assert_close(make_models.outputs(model), expected, 1e-5)


def test_own_code_is_asked_for_and_never_stored(tmp_path):
    net = MLP("6-9-2", softsign, log_cosh(sharpness=3) + losses.mse, schedule=lambda epoch: 0.01)
    with pytest.raises(ValueError, match="schedule="):
        reloaded(net, tmp_path)
    with pytest.raises(ValueError, match="your formula 'softsign'"):
        reloaded(net, tmp_path, schedule=lambda epoch: 0.01)
    twin = reloaded(net, tmp_path, schedule=lambda epoch: 0.01, formulas=[softsign, log_cosh])
    assert twin.fit(X, Y, 2).loss == net.fit(X, Y, 2).loss


def through_skops(value):
    data = skops.io.dumps(value)
    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))


def through_pickle(protocol):
    return lambda value: pickle.loads(pickle.dumps(value, protocol))


TRIPS = {f"protocol {n}": through_pickle(n) for n in range(pickle.HIGHEST_PROTOCOL + 1)}
TRIPS |= {"skops": through_skops, "cloudpickle": lambda v: pickle.loads(cloudpickle.dumps(v))}
SETTINGS = [
    SGD(0.1, 0.9, True),
    fastmlp.Adam(betas=[0.5, 0.6]),
    AdamW(),
    fastmlp.StepDecay(3),
    fastmlp.ExponentialDecay(0.9),
    fastmlp.CosineDecay(9, 2),
    ReduceOnPlateau(),
    fastmlp.History([1.0], [float("inf")], [0.1], 0, True),
]
FORMULAS = [fastmlp.activations.gelu, losses.mse, 2 * losses.huber(delta=3) + losses.quantile]


def halving(epoch):
    return 0.01 / 2**epoch


@pytest.mark.parametrize("trip", TRIPS)
def test_every_way_of_pickling_keeps_models_whole(trip):
    own = MLP("6-9-9-2", softsign, log_cosh(sharpness=2) + losses.mae, schedule=halving)
    for net in (elaborate(seed=None), own):
        net.fit(X, Y, 1)
        twin = TRIPS[trip](net)
        assert twin.fit(X, Y, 2) == net.fit(X, Y, 2)
        assert_same_bits(twin, net)
    unit = Perceptron(6, 1, "signum", 0.5).fit(X, np.sign(X[:, 0] - X[:, 1] ** 2), 2)
    twin = TRIPS[trip](unit)
    assert twin.errors == unit.errors
    assert twin.fit(X, np.sign(X[:, 2]), 2).errors == unit.fit(X, np.sign(X[:, 2]), 2).errors
    np.testing.assert_array_equal(twin.predict(X), unit.predict(X))


@pytest.mark.parametrize("trip", TRIPS)
def test_every_way_of_pickling_keeps_settings_and_formulas(trip):
    assert TRIPS[trip](SETTINGS) == SETTINGS
    gelu, _, mixed = FORMULAS
    for pair in [(gelu, mixed), (softsign, log_cosh), (gelu, 2 * log_cosh(sharpness=3) + mixed)]:
        net, twin = (MLP("6-9-2", *each, backend="numpy") for each in (pair, TRIPS[trip](pair)))
        assert twin.fit(X, Y, 1) == net.fit(X, Y, 1)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_pickles_name_nothing_inside_the_package(protocol):
    net = elaborate()
    net.fit(X, Y, 1)
    models = [net, Perceptron(2), MLP("6-9-2", softsign, log_cosh, schedule=halving)]
    for value in [*models, *SETTINGS, *FORMULAS]:
        assert b"fastmlp." not in pickle.dumps(value, protocol)


def test_a_scripts_own_formulas_reach_another_process(tmp_path):
    """cloudpickle sends them by value, and pickle by name to a later run of the script."""
    script = Path(user_formulas.__file__).read_text() + textwrap.dedent("""
        import cloudpickle, pickle, sys
        net = fastmlp.MLP("1-2-1", softsign, log_cosh(sharpness=2), backend="numpy")
        if sys.argv[2] == "write":
            stored = [cloudpickle.dumps(net), pickle.dumps(net, 2), pickle.dumps(net, 5)]
            pickle.dump(stored, open(sys.argv[1], "wb"))
        else:
            for stored in pickle.load(open(sys.argv[1], "rb")):
                print(pickle.loads(stored).step([[1]], [2]))
    """)
    run_python(script, tmp_path / "nets", "write")
    expected = MLP("1-2-1", softsign, log_cosh(sharpness=2), backend="numpy").step([[1]], [2])
    assert run_python(script, tmp_path / "nets", "read").split() == [str(expected)] * 3
    by_value = pickle.loads((tmp_path / "nets").read_bytes())[0]
    assert pickle.loads(by_value).step([[1]], [2]) == expected


def test_a_newer_pickle_is_refused():
    stored = elaborate().__getstate__()
    stored["model"]["header"]["version"] += 1
    with pytest.raises(ValueError, match="newer fastmlp"):
        MLP.__new__(MLP).__setstate__(stored)


@pytest.mark.parametrize("way", ["file", "pickle", "checkpoint"])
def test_column_names_are_stored(way, tmp_path):
    table, targets = pd.DataFrame(X, columns=[*"abcde", "größe"]), pd.DataFrame(Y, columns=[*"uv"])
    net = elaborate()
    net.fit(table, targets, 1, checkpoint=tmp_path / "run")
    ways = {
        "file": lambda: reloaded(net, tmp_path),
        "pickle": lambda: pickle.loads(pickle.dumps(net)),
        "checkpoint": lambda: fastmlp.load(tmp_path / "run"),
    }
    twin = ways[way]()
    assert twin.evaluate(table, targets) == net.evaluate(X, Y)
    with pytest.raises(ValueError, match="X's columns differ"):
        twin.predict(table.iloc[:, ::-1])
    with pytest.raises(ValueError, match="y's columns differ"):
        twin.evaluate(table, targets.iloc[:, ::-1])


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
@needs_posix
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


@needs_posix
def test_files_get_ordinary_permissions_and_keep_theirs(tmp_path):
    (tmp_path / "plain").touch()
    elaborate().save(path := tmp_path / "model")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o600)
    elaborate().save(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("m" * 255, id="long"),
        pytest.param("ü" * 127, id="ü"),
        pytest.param(b"model", id="bytes"),
        pytest.param(b"\xff\xfe model", id="not text", marks=needs_linux),
        pytest.param("a: b\n", id="odd", marks=needs_posix),
    ],
)
def test_any_valid_file_name_serves(tmp_path, name, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, again = elaborate(), elaborate()
    history = net.fit(X, Y, 2, checkpoint=name)
    assert again.fit(X, Y, 2, checkpoint=os.fsdecode(name), callback=pytest.fail) == history
    net.save(name)
    assert_same_bits(fastmlp.load(name), net)
    assert os.listdir(b".") == [os.fsencode(name)]


@needs_posix
def test_saving_follows_a_link(tmp_path):
    (tmp_path / "latest").symlink_to("model")
    elaborate().save(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink()
    assert_same_bits(fastmlp.load(tmp_path / "model"), elaborate())


def test_the_file_is_synced_before_its_renaming_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "model", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    elaborate().save(path)
    folder = [] if WINDOWS else [(tmp_path.stat().st_ino, True)]  # Windows cannot sync one
    assert synced == [(path.stat().st_ino, False), *folder]


def test_the_safetensors_library_reads_our_files(tmp_path):
    net = elaborate()
    net.fit(X, Y, 1)
    net.save(tmp_path / "model")
    arrays = safetensors.numpy.load_file(tmp_path / "model")
    for layer in range(3):
        np.testing.assert_array_equal(arrays[f"weight.{layer}"], net.weights[layer])
        np.testing.assert_array_equal(arrays[f"bias.{layer}"], net.biases[layer])
    assert_close(arrays["input.shift"], X.mean(axis=0), 1e-12)


def test_saving_takes_one_more_copy_of_the_model(tmp_path):
    def peak(function, *arguments, **options):
        tracemalloc.start()
        try:
            function(*arguments, **options)
            return tracemalloc.get_traced_memory()[1] / (3 * net.get_parameters().nbytes)
        finally:
            tracemalloc.stop()

    net, data = MLP("1500-1500-2", backend="numba"), (np.ones((4, 1500)), np.zeros(4))
    options = {"epochs": 2, "validation": data, "patience": 5}
    net.fit(*data, **options)
    assert peak(net.save, tmp_path / "model") < 1.2
    plain = peak(net.fit, *data, **options)
    assert peak(net.fit, *data, **options, checkpoint=tmp_path / "run") < plain + 1.2


@needs_linux
def test_running_out_of_memory_raises_and_loses_nothing(tmp_path):
    code = """
        import os, resource, sys, fastmlp
        net, path = fastmlp.MLP("2000-2000-2", backend="numpy"), sys.argv[1]  # 46 MiB
        net.save(path)
        for spare in range(5, 150, 20):
            for action in (net.save, lambda path: fastmlp.load(path, backend="numpy")):
                used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
                resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), -1))
                try:
                    action(path)
                    print("done")
                except MemoryError:
                    print("refused")
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    """
    outcomes = run_python(code, tmp_path / "model", timeout=120).split()
    assert (outcomes[:2], outcomes[-2:]) == (["refused"] * 2, ["done"] * 2)
    assert os.listdir(tmp_path) == ["model"]
    assert fastmlp.load(tmp_path / "model").layers == (2000, 2000, 2)


@needs_posix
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
