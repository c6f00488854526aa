"""Input gains, rate factors and schedules that move every step, against PyTorch."""

import pickle

import numpy as np
import onnxruntime
import pytest
import scipy.sparse
import torch
from sklearn.base import clone
from torch.nn import functional as F

import fastmlp
from fastmlp import MLP, AdamW, CosineDecay, EveryStep, MLPClassifier
from fastmlp.interop.onnx import to_onnx
from fastmlp.interop.torch import to_sequential

from .helpers import assert_close, assert_same_bits, blobs, forced_split

FACTORS = {"weight.0": 0.5, "weight.1": 2, "bias": 0.1, "bias.1": 0.3, "gain": 4}


def network(backend="numba", **options):
    options = {"rate_factors": FACTORS, "schedule": EveryStep(CosineDecay(40))} | options
    optimizer = AdamW(0.01, weight_decay=0.1)
    return MLP(
        "40-19-3",
        "silu",
        "cross_entropy",
        optimizer,
        input_gains=True,
        dtype="float64",
        backend=backend,
        **options,
    )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("split", [(1, 1), (1, 2), (2, 1), (1, 1, 4)])
def test_training_follows_pytorch(backend, split, sparse):
    net, (X, y) = network(backend), blobs(200, 40)
    X[abs(X) < 2] = 0
    tensors = [torch.tensor(a, requires_grad=True) for a in (*net.weights, *net.biases, net.gains)]
    first, second, first_bias, second_bias, gains = tensors
    rates = 0.01 * np.array([0.5, 2, 0.1, 0.3, 4])
    groups = [{"params": [each], "lr": rate} for each, rate in zip(tensors, rates, strict=True)]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)
    for start in 2 * list(range(0, 200, 12)):
        rows = slice(start, start + 12)
        z = F.silu((torch.tensor(X[rows]) * gains) @ first + first_bias) @ second + second_bias
        optimizer.zero_grad()
        F.cross_entropy(z, torch.tensor(y[rows])).backward()
        optimizer.step()
        schedule.step()
    with forced_split(*split):
        history = net.fit(scipy.sparse.csr_array(X) if sparse else X, y, 2, 12, shuffle=False)
    expected = np.concatenate([each.detach().numpy() for each in tensors], axis=None)
    assert_close(net.get_parameters(), expected, 1e-9)
    assert history.lr == pytest.approx(0.005 * (1 + np.cos(np.pi * np.array([16, 33]) / 40)))


def test_they_survive_files_and_pickles(tmp_path):
    net, (X, y) = network(), blobs(50, 40)
    net.fit(X, y, 2, 16)
    net.save(tmp_path / "net")
    copies = fastmlp.load(tmp_path / "net"), pickle.loads(pickle.dumps(net))
    net.fit(X, y, 2, 16)
    for other in copies:
        other.fit(X, y, 2, 16)
        assert_same_bits(other, net)


def test_a_checkpoint_refuses_other_factors(tmp_path):
    X, y = blobs(50, 40)
    network().fit(X, y, 2, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="rate_factors"):
        network(rate_factors=None).fit(X, y, 2, checkpoint=tmp_path / "run")


@pytest.mark.parametrize("offset", [0, 1e9])
def test_exports_hold_the_gains(offset):
    net, (X, y) = network(standardize=True), blobs(50, 40)
    X += offset
    net.fit(X, y, 2)
    net.gains = np.linspace(-1, 2, 40)
    session = onnxruntime.InferenceSession(to_onnx(net).SerializeToString())
    assert_close(session.run(None, {"X": X})[0], net.predict(X), 1e-9)
    assert_close(to_sequential(net)(torch.tensor(X)).detach().numpy(), net.predict(X), 1e-9)


def test_a_list_gives_each_layer_a_factor(backend):
    net = MLP("6-5-3", rate_factors=[0, 1], backend=backend)
    before = [array.copy() for array in net.weights + net.biases]
    net.fit(*blobs(), epochs=1)
    changed = [(a != b).any() for a, b in zip(before, net.weights + net.biases, strict=True)]
    assert changed == [False, True, False, True]


@pytest.mark.parametrize("factors", [[1], {"gain": 2}, {"weight.2": 1}, [1, -1], 3])
def test_bad_factors_are_refused(factors):
    with pytest.raises(ValueError, match="rate_factors"):
        MLP("6-5-3", rate_factors=factors)


def test_a_fit_after_the_last_step_of_a_cosine_is_refused():
    net, (X, y) = network(), blobs(50, 40)
    net.fit(X, y, 1, batch_size=1)
    with pytest.raises(ValueError, match="rate would be 0"):
        net.fit(X, y)
    with pytest.raises(ValueError, match="EveryStep takes"):
        EveryStep(fastmlp.ReduceOnPlateau())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_estimators_adamw_and_cosine_follow_pytorch():
    X, y = blobs(60)
    options = {"solver": "adamw", "weight_decay": 0.5, "alpha": 0, "epsilon": 1e-14}
    model = MLPClassifier((7,), learning_rate="cosine", max_iter=8, random_state=0, **options)
    start = clone(model).set_params(learning_rate_init=1e-300).fit(X, y)
    twin = to_sequential(start.to_mlp(), logits=True)
    optimizer = torch.optim.AdamW(twin.parameters(), eps=1e-14, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    for _ in range(8):
        optimizer.zero_grad()
        F.cross_entropy(twin(torch.tensor(X)), torch.tensor(y)).backward()
        optimizer.step()
        schedule.step()
    model.fit(X, y)
    assert_close(model.coefs_[0], twin[0].weight.detach().numpy().T, 1e-9)
    assert_close(model.to_sklearn().predict_proba(X), model.predict_proba(X), 1e-12)
    with pytest.raises(ValueError, match="needs fit"):
        model.partial_fit(X, y)
