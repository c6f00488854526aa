"""A checkpoint resumes its own run exactly, and refuses any other."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastmlp
from fastmlp import MLP, SGD, Adam, CosineDecay, ExponentialDecay
from fastmlp.storage import checkpoint

from .data import make_samples as sample
from .helpers import ROOT, assert_close, assert_same_bits, blobs, python_command
from .models import elaborate

X, LABELS = blobs(3000)
Y = 50 + 10 * X[:, :2]


class Killed(BaseException):
    pass


def kill_at(epoch, then=lambda history: None):
    def callback(history):
        if len(history) == epoch:
            raise Killed
        return then(history)

    return callback


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVING_SHARE", float("inf"))  # every epoch is saved
    return tmp_path / "run"


def checkpointed(path, backend, callback=None):
    net = elaborate(backend)
    options = {"patience": 25, "checkpoint": path, "callback": callback}
    return net, net.fit(X[:200], Y[:200], 40, 16, 0.2, **options)


def test_a_killed_run_resumes_to_the_same_result(backend, path):
    code = """
        import os, sys, threading
        from fastmlp.storage import checkpoint
        from tests.test_checkpoints import checkpointed
        checkpoint.SAVING_SHARE = 1
        def die_soon(history):
            if len(history) == int(sys.argv[3]):
                threading.Timer(0.001, os.kill, (os.getpid(), 9)).start()
            if len(history) == int(sys.argv[3]) + 8:
                threading.Event().wait()
        checkpointed(sys.argv[1], sys.argv[2], die_soon)
    """
    for epoch in (3, 14):
        killed = subprocess.run(python_command(code, path, backend, epoch), cwd=ROOT)
        assert abs(killed.returncode) == 9  # Windows gives it no sign
    done, seen = fastmlp.load(path).epochs, []
    resumed, history = checkpointed(path, backend, lambda h: seen.append(len(h)))
    straight, expected = checkpointed(None, backend)
    assert seen[0] == done + 1 >= 14
    assert history == expected
    assert_same_bits(resumed, straight)
    assert_same_bits(checkpointed(path, backend, pytest.fail)[0], straight)


CHANGES = {
    "another rate": lambda net: setattr(net, "optimizer", Adam(0.05)),
    "another rule": lambda net: setattr(net, "optimizer", SGD(3.0, momentum=0.9)),
    "no schedule": lambda net: setattr(net, "schedule", None),
    "a schedule": lambda net: setattr(net, "schedule", ExponentialDecay(0.5)),
    "a function": lambda net: setattr(net, "schedule", lambda epoch: 0.1 / epoch),
    "l2": lambda net: setattr(net, "l2", 0.1),
    "dropout": lambda net: setattr(net, "dropout", 0.4),
    "weights": lambda net: setattr(net, "weights", [w * (abs(w) > 0.3) for w in net.weights]),
    "a step": lambda net: net.step(X[:9], LABELS[:9]),
    "a fit": lambda net: net.fit(X[:9], LABELS[:9], 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_callback_changed_is_resumed(backend, path, change):
    def run(path, kill=None):
        net, seen = MLP("6-9-3", schedule=lambda e: 0.01 / (1 + e), backend=backend), []

        def callback(history):
            seen.append(len(history))
            if len(history) == 2:
                CHANGES[change](net)

        options = {"patience": 9, "checkpoint": path, "callback": kill_at(kill, callback)}
        return net, net.fit(X[:200], LABELS[:200], 8, 32, 0.2, **options), seen

    for kill in (4, 6):
        with pytest.raises(Killed):
            run(path, kill)
    (resumed, history, seen), (straight, expected, _) = run(path), run(None)
    assert (history, seen) == (expected, [6, 7, 8])
    assert_same_bits(resumed, straight)
    for name in ("optimizer", "l2", "dropout", "epochs"):
        assert getattr(resumed, name) == getattr(straight, name)
    assert_same_bits(run(path)[0], straight)


def test_a_drawn_seed_is_resumed(path):
    def make(seed):
        net = MLP("6-9-3", dropout=0.2, seed=seed)
        net.weights[1] = np.linspace(-1, 1, 27).reshape(9, 3)
        return net

    killed = make(None)
    with pytest.raises(Killed):
        killed.fit(X, LABELS, 5, 64, 0.2, checkpoint=path, callback=kill_at(3))
    straight, resumed, edited = make(killed._learner.recipe.seed), make(None), make(None)
    edited.weights[0][0] = 0
    seed = edited._learner.recipe.seed
    with pytest.raises(ValueError, match="different starting weights"):
        edited.fit(X, LABELS, 5, 64, 0.2, checkpoint=path)
    assert edited._learner.recipe.seed == seed
    history = resumed.fit(X, LABELS, 5, 64, 0.2, checkpoint=path)
    assert history == straight.fit(X, LABELS, 5, 64, 0.2)
    assert_same_bits(resumed, straight)


@pytest.mark.parametrize("loaded", [False, True])
def test_the_interrupted_or_loaded_model_resumes_too(path, loaded):
    net, straight = elaborate(), elaborate()
    with pytest.raises(Killed):
        net.fit(X, Y, 6, checkpoint=path, callback=kill_at(4))
    if loaded:
        net = fastmlp.load(path)
    assert net.fit(X, Y, 6, checkpoint=path) == straight.fit(X, Y, 6)
    assert_same_bits(net, straight)


def test_more_epochs_extend_a_run_and_a_finished_model_starts_the_next(path):
    elaborate().fit(X, Y, 2, checkpoint=path)
    net, straight, seen = elaborate(), elaborate(), []
    history = net.fit(X, Y, 4, checkpoint=path, callback=lambda h: seen.append(len(h)))
    assert (history, seen) == (straight.fit(X, Y, 4), [3, 4])
    assert net.fit(X, -Y, 3, checkpoint=path) == straight.fit(X, -Y, 3)
    assert fastmlp.load(path).epochs == 7


def bent(slope):
    @fastmlp.activation
    def own(x, m):
        return m.where(x > 0, x, slope * x)

    own.derivative(lambda x, y, m: m.where(x > 0, 1, slope))
    return own


def changed(array, row=1501):
    array = array.copy()
    array[row] = 1 if array.ndim == 2 else (array[row] + 1) % 3
    return array


def stepped_in_place(net):
    parameters = net.get_parameters()
    net.step(X, LABELS)
    net.set_parameters(parameters)


ONES = np.ones(len(X))
TABLE = pd.DataFrame(X, columns=list("abcdef"))
OTHER_RUNS = [
    ("data", {"X": changed(X)}),
    ("data", {"y": changed(LABELS)}),
    ("data", {"X": scipy.sparse.csr_array(X)}),
    ("sample weights", {"sample_weight": changed(ONES)}),
    ("column names", {"X": TABLE.rename(columns={"a": "z"})}),
    ("validation data", {"validation": (X[:50], changed(LABELS[:50], 7))}),
    ("validation data", {"validation": (X[:50], LABELS[:50], changed(ONES[:50], 7))}),
    ("validation", {"validation": 0.1}),
    ("class_weight", {"class_weight": {0: 2}}),
    ("epochs", {"epochs": 2}),
    ("epochs", {"epochs": 4}),  # the model has gone back to its best epoch
    ("batch_size", {"batch_size": 100}),
    ("shuffle", {"shuffle": False}),
    ("patience", {"patience": 6}),
    ("min_delta", {"min_delta": 0.1}),
    ("starting weights", {"prepare": lambda net: net.biases[0].fill(0.5)}),
    ("optimizer state", {"prepare": stepped_in_place}),
    ("earlier training", {"prepare": lambda net: net.fit(X, LABELS, 1)}),
    ("seed", {"make": {"seed": 1}}),
    ("seed", {"make": {"seed": None}}),
    ("optimizer", {"make": {"optimizer": Adam(eps=1e-7)}}),
    ("dropout", {"make": {"dropout": 0.1}}),
    ("schedule", {"make": {"schedule": CosineDecay(3)}}),
    ("schedule", {"make": {"schedule": lambda epoch: 0.01 if epoch < 2 else 0.02}}),
    ("formulas", {"make": {"activation": bent(0.25)}}),
]


def run_with(path, make=None, prepare=lambda net: None, **options):
    recipe = {"activation": bent(0.5), "schedule": lambda epoch: 0.01, "backend": "numpy"}
    net = MLP("6-9-3", **recipe | (make or {}))
    prepare(net)
    call = {"X": TABLE, "y": LABELS, "epochs": 3, "batch_size": 1000, "patience": 5}
    call |= {"validation": (X[:50], LABELS[:50]), "sample_weight": ONES, "checkpoint": path}
    before = net.get_parameters()
    try:
        return net.fit(**call | options)
    except ValueError:
        np.testing.assert_array_equal(net.get_parameters(), before)
        raise


@pytest.mark.parametrize(("cause", "other"), OTHER_RUNS)
def test_any_other_run_is_refused(path, cause, other):
    history = run_with(path)
    stored = path.read_bytes()
    with pytest.raises(ValueError, match=rf"another run, with different [a-z_, ]*{cause}"):
        run_with(path, **other)
    assert path.read_bytes() == stored
    assert run_with(path, callback=pytest.fail) == history


def test_a_run_that_a_callback_stopped_is_not_one_without_it(path):
    assert len(run_with(path, callback=lambda history: True)) == 1
    with pytest.raises(ValueError, match="different callback"):
        run_with(path)


def test_a_saved_model_is_not_overwritten(path):
    MLP("6-3").save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        MLP("6-3").fit(X, LABELS, 2, checkpoint=path)


def chunks(labels=LABELS):
    weights = 1 + np.arange(len(X)) / 99
    return [
        (X[i : i + 700], labels[i : i + 700], weights[i : i + 700]) for i in range(0, len(X), 700)
    ]


@pytest.mark.parametrize("kill", [2, 4])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_source_of_chunks_is_compared(path, kill, standardize):
    straight, killed, resumed = (MLP("6-9-3", standardize=standardize) for _ in range(3))
    with pytest.raises(Killed):
        killed.fit(chunks(), epochs=5, checkpoint=path, callback=kill_at(kill))
    for other in (chunks(changed(LABELS, -1)), chunks()[::-1], chunks()[:-1]):
        with pytest.raises(ValueError, match="different chunks"):
            resumed.fit(other, epochs=5, checkpoint=path)
    assert resumed.fit(chunks(), epochs=5, checkpoint=path) == straight.fit(chunks(), epochs=5)
    assert_same_bits(resumed, straight)


@pytest.mark.parametrize("kill", [2, 4])
def test_a_source_that_varies_by_itself_still_resumes(path, kill):
    random, seen = np.random.default_rng(0), []

    class Noisy:
        def __iter__(self):
            yield X + random.normal(0, 0.1, X.shape), LABELS

    with pytest.raises(Killed):
        MLP("6-3").fit(Noisy(), epochs=5, checkpoint=path, callback=kill_at(kill))
    MLP("6-3").fit(Noisy(), epochs=5, checkpoint=path, callback=lambda h: seen.append(len(h)))
    assert seen == list(range(kill, 6))


def stored_sample(version, path):
    stem = ROOT / "tests" / "data" / f"checkpoint-{version}"
    shutil.copy(stem.with_suffix(".safetensors"), path)
    return json.loads(stem.with_suffix(".json").read_text())


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("loaded", [False, True])
def test_each_formats_sample_resumes(backend, path, version, loaded):
    expected, seen = stored_sample(version, path), []
    net = sample.network(backend=backend)
    if loaded:
        net = fastmlp.load(path, schedule=sample.rate, backend=backend)
        with pytest.raises(ValueError, match="X's columns differ"):
            net.predict(sample.X[["b", "a", "größe"]])
    history = sample.fit(net, checkpoint=path, callback=lambda h: seen.append(len(h)))
    assert seen == list(range(10, 17))
    assert history.best_epoch < 8  # so the result is the stored best, not the stored latest
    assert_close(history.val_loss, expected["val_loss"], 1e-9)
    assert_close(net.predict(sample.X[:4]), expected["predictions"], 1e-9)


@pytest.mark.parametrize(
    ("cause", "make", "call"),
    [
        ("data", {}, {"y": sample.Y[:120] + 1}),
        ("validation data", {}, {"validation": (sample.X[121:], sample.Y[121:])}),
        ("epochs", {}, {"epochs": 8}),
        ("l2", {"l2": 0.1}, {}),
        ("schedule", {"schedule": lambda epoch: 0.02}, {}),
    ],
)
def test_format_1_refuses_other_runs(path, cause, make, call):
    stored_sample(1, path)
    with pytest.raises(ValueError, match=rf"another run, with different [a-z ]*{cause}"):
        sample.fit(sample.network(**make), checkpoint=path, **call)


def test_format_1_refuses_what_it_cannot_confirm_or_repeat(path):
    stored_sample(1, path)
    net = sample.network()
    with pytest.raises(ValueError, match="counted within each batch"):
        sample.fit(net, checkpoint=path, sample_weight=np.arange(120))
    net.weights[0][0] = 0
    with pytest.raises(ValueError, match="did not record a run's starting weights"):
        sample.fit(net, checkpoint=path)
