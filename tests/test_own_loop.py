"""Own gradients, extra targets, Jacobians and closed loops, against PyTorch."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import torch

import fastmlp
from fastmlp import MLP, SGD, AdamW, DivergenceError

from .helpers import assert_close, assert_same_bits, blobs, forced_split
from .torch_reference import Reference
from .user_formulas import weighted_surprise

NETWORKS = {
    "classes": ("5-19-33-3", "tanh", "cross_entropy", {}),
    "few inputs": ("2-17-7", "sine", "mse", {"standardize": True}),
    "variances": ("6-9-4", "silu", "gaussian_nll", {"standardize": True}),
    "gains": ("18-20-2", "relu", "binary_cross_entropy", {"input_gains": True}),
    "gains, few inputs": ("3-20-9", "elu", "poisson", {"input_gains": True, "standardize": True}),
    "linear": ("4-2", "relu", "mse", {}),
}


def trained(name, backend, dtype="float64"):
    layers, activation, loss, options = NETWORKS[name]
    net = MLP(layers, activation, loss, AdamW(0.02), dtype=dtype, backend=backend, **options)
    random = np.random.default_rng(0)
    X = 1 + 3 * random.standard_normal((70, net.layers[0]))
    y = random.random((70, net.layers[-1] // (2 if loss == "gaussian_nll" else 1)))
    net.fit(X, y.argmax(axis=1) if loss == "cross_entropy" else y, epochs=3, batch_size=16)
    return net, X


def test_update_follows_pytorchs_optimizer(backend):
    net = MLP("6-19-3", "gelu", "mse", AdamW(0.01), clip_norm=5, dtype="float64", backend=backend)
    module, (X, _) = Reference(net), blobs(30)
    optimizer = torch.optim.AdamW(module.parameters(), 0.01)
    for _ in range(4):
        optimizer.zero_grad()
        module(torch.tensor(X)).cosh().sum().backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 5)
        optimizer.step()
        net.update(net.backward(X, np.sinh(net.forward(X)))[0])
    assert_close(net.get_parameters(), module.flat.detach().numpy(), 1e-10)


def test_update_counts_l2_once_and_follows_the_schedule(backend):
    schedule = fastmlp.EveryStep(fastmlp.ExponentialDecay(0.5))
    options = {"l2": 0.3, "schedule": schedule, "dtype": "float64", "backend": backend}
    stepped, updated = (MLP("6-9-3", optimizer=SGD(0.1, 0.9), **options) for _ in range(2))
    X, y = blobs(40)
    for _ in range(3):
        stepped.step(X, y)
        updated.update(updated.loss_and_gradient(X, y)[1])
    assert_close(updated.get_parameters(), stepped.get_parameters(), 1e-12)


@pytest.mark.parametrize(("gradient", "message"), [([1, 2], "shape"), ([0, np.nan, 0], "NaN")])
def test_a_bad_gradient_changes_nothing(backend, gradient, message):
    net, twin = (MLP("2-1", loss="mse", backend=backend) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        net.update(gradient)
    assert_same_bits(net, twin)


@pytest.mark.parametrize("name", ["numba", "numpy"])
@pytest.mark.parametrize("one_hot", [False, True])
def test_a_loss_reads_extra_targets(name, one_hot):
    net = MLP("6-9-3", "tanh", weighted_surprise, dtype="float64", backend=name)
    X, action = blobs(37)
    extras = np.random.default_rng(1).uniform(0.5, 2, (37, 2))
    module = Reference(net)
    chosen = module(torch.tensor(X)).log_softmax(1)[range(37), action]
    expected = -(chosen * torch.tensor(extras[:, 0] / extras[:, 1])).mean()
    expected.backward()
    y = np.column_stack([np.eye(3)[action] if one_hot else action, extras])
    loss, gradient = net.loss_and_gradient(X, y)
    assert loss == pytest.approx(expected.item(), rel=1e-12)
    assert_close(gradient, module.flat.grad.numpy(), 1e-12)


def test_extra_targets_stay_with_their_rows():
    X, action = blobs(90)
    weights = np.random.default_rng(1).uniform(0.5, 2, 90)
    y = np.column_stack([action, weights, np.full(90, weights.mean())])
    weighted, with_extras, from_chunks = (
        MLP("6-9-3", loss=loss, dtype="float64")
        for loss in ("cross_entropy", weighted_surprise, weighted_surprise)
    )
    weighted.fit(X, action, 2, 16, sample_weight=weights)
    with_extras.fit(np.asfortranarray(X), np.asfortranarray(y), 2, 16)
    assert_close(with_extras.get_parameters(), weighted.get_parameters(), 1e-10)

    whole = pickle.loads(pickle.dumps(from_chunks))
    whole.fit(X, y, 2, 16, shuffle=False)
    from_chunks.fit([(X[:25], y[:25]), (X[25:], y[25:])], epochs=2, batch_size=16, shuffle=False)
    assert_close(from_chunks.get_parameters(), whole.get_parameters(), 1e-12)
    assert fastmlp.check_gradient(weighted_surprise, np.linspace(0.1, 1, 12).reshape(4, 3))


def test_missing_extra_targets_are_named():
    net, (X, action) = MLP("6-3", loss=weighted_surprise), blobs(5)
    with pytest.raises(ValueError, match="2 extra columns"):
        net.step(X, action)
    with pytest.raises(ValueError, match=r"extra columns\[0, 1\] is NaN"):
        net.step(X, np.column_stack([action, action, action * np.nan]))
    undeclared = fastmlp.loss(lambda y, target, m: y * m.extra(1))
    undeclared.derivative(lambda y, target, m: m.extra(1))
    with pytest.raises(ValueError, match="extra_targets=2"):
        MLP("2-2", loss=undeclared)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("groups", [1, 2])
def test_jacobians_match_pytorch(backend, name, groups):
    net, X = trained(name, backend)
    module = Reference(net, logits=False)

    def row(flat, x):
        return torch.func.functional_call(module, {"flat": flat}, x)

    both = torch.func.vmap(torch.func.jacrev(row, (0, 1)), (None, 0))
    by_parameters, by_inputs = both(module.flat.detach(), torch.tensor(X))
    with forced_split(groups, 1, block=16):
        assert_close(net.jacobian(X), by_inputs.numpy(), 1e-11)
        assert_close(net.jacobian(X, by="parameters"), by_parameters.numpy(), 1e-11)
    assert_close(net.jacobian(X[:1].tolist()), by_inputs[:1].numpy(), 1e-11)
    assert_close(net.jacobian(scipy.sparse.csr_array(X)), by_inputs.numpy(), 1e-11)


def test_a_jacobian_refuses_what_it_cannot_give(backend):
    net = MLP("1000-1000-1000", backend=backend)
    with pytest.raises(ValueError, match="by"):
        net.jacobian(np.ones((1, 1000)), by="weights")
    with pytest.raises(ValueError, match=r"X\[0, 0\] is NaN"):
        MLP("1-2", backend=backend).jacobian([[np.nan]])
    with pytest.raises(MemoryError, match="Jacobian"):
        net.jacobian(np.ones((1000, 1000)), by="parameters")


def torch_rollout(module, start, inputs, residual):
    state, states = torch.tensor(start), []
    for external in torch.tensor(inputs):
        output = module(torch.cat([state, external], dim=1))
        state = state + output if residual else output
        states.append(state)
    return torch.stack(states)


def plant(runs=5, steps=7):
    random = np.random.default_rng(0)
    return random.normal(size=(runs, 2)), *(random.normal(size=(steps, runs, n)) for n in (2, 1))


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("runs", "members"), [(1, 1), (5, 1), (37, 1), (37, 2)])
def test_rollout_and_its_training_match_pytorch(backend, residual, standardize, runs, members):
    options = {"standardize": standardize, "input_gains": standardize, "backend": backend}
    net = MLP("3-20-33-2", "tanh", "mse", SGD(0.01), dtype="float64", **options)
    start, states, inputs = plant(runs)
    with forced_split(1, members) if members > 1 else np.errstate():
        net.fit_rollout(start, states, inputs, epochs=1, residual=residual)
        module = Reference(net, logits=False)
        expected = torch_rollout(module, start, inputs, residual)
        predicted = net.rollout(start, inputs=inputs, residual=residual)
        history = net.fit_rollout(start, states, inputs, 1, batch_size=runs, residual=residual)
    assert_close(predicted, expected.detach().numpy(), 1e-11)

    deviations = np.vstack([start, *states[:-1]]).std(axis=0) if standardize else np.ones(2)
    loss = ((expected - torch.tensor(states)) / torch.tensor(deviations)).square().mean()
    loss.backward()
    assert history.loss == [pytest.approx(loss.item(), rel=1e-10)]
    change = net.get_parameters() - module.flat.detach().numpy()
    assert_close(change, -0.01 * module.flat.grad.numpy(), 1e-9)


def test_a_horizon_of_one_step_is_ordinary_training(backend):
    start, states, inputs = plant()
    looped, plain = (
        MLP("3-9-2", "tanh", "mae", dtype="float64", backend=backend) for _ in range(2)
    )
    looped.fit_rollout(start, states, inputs, epochs=3, batch_size=99, horizon=1)
    X = np.concatenate([np.stack([start, *states[:-1]]), inputs], axis=2).reshape(-1, 3)
    plain.fit(X, states.reshape(-1, 2), epochs=3, batch_size=99)
    assert_close(looped.get_parameters(), plain.get_parameters(), 1e-10)


def test_a_loop_that_explodes_loses_nothing(backend):
    net = MLP("1-1", loss="mse", backend=backend)
    net.weights = [[[1e4]]]
    with pytest.raises(DivergenceError, match="step 9"):
        net.rollout([1.0], steps=50)
    with pytest.raises(DivergenceError, match="before this call"):
        net.fit_rollout([1.0], np.ones((50, 1)))
    assert net.get_parameters().tolist() == [1e4, 0]


def test_fit_rollout_names_what_is_wrong():
    start, states, inputs = plant()
    with pytest.raises(ValueError, match="loss on the states"):
        MLP("3-2").fit_rollout(start, states, inputs)
    net = MLP("3-2", loss="mse")
    with pytest.raises(ValueError, match=r"states must have shape \(steps, 5, 2\)"):
        net.fit_rollout(start, states.transpose(1, 0, 2), inputs)
    with pytest.raises(ValueError, match=r"states.* is NaN"):
        net.fit_rollout(start, states * np.nan, inputs)


def test_sines_fit_an_image_as_they_come():
    from sklearn.datasets import load_sample_image

    image = load_sample_image("china.jpg")[100:356, 100:356] / 255
    image = image.reshape(64, 4, 64, 4, 3).mean(axis=(1, 3, 4))
    X = np.stack(np.meshgrid(*[np.linspace(-1, 1, 64)] * 2), axis=-1).reshape(-1, 2)
    errors = {}
    for activation in ("sine", "relu"):
        net = MLP("2-128-128-128-1", activation, "mse")
        net.fit(X, image.ravel(), epochs=60)
        errors[activation] = net.evaluate(X, image.ravel())["rmse"]
    assert errors["sine"] < min(0.03, errors["relu"] / 3)
