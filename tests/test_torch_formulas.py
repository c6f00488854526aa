"""Formulas that torch.nn lacks, as modules, and the `TorchMLP` that 0.1.0 pickled."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad, functional
from torch.testing import assert_close

import fastmlp
from fastmlp import MLP
from fastmlp.interop.torch import TorchMLP, from_sequential, to_sequential

from .helpers import ROOT
from .interop_helpers import X, medley, trained
from .user_formulas import softsign

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


def rows():
    return torch.tensor(X[:5], requires_grad=True)


def gradients(model, loss, x):
    return torch.autograd.grad(loss, [x, *model.parameters()], materialize_grads=True)


def first_order(model, x):
    y = model(x)
    return y, *gradients(model, y.sin().sum(), x)


def physics_loss(model, x):
    [slope] = torch.autograd.grad(model(x)[:, 0].sum(), x, create_graph=True)
    [curvature] = torch.autograd.grad(slope[:, 1].sum(), x, create_graph=True)
    return gradients(model, slope.square().sum() + curvature.square().sum(), x)


def forward_mode(model, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))


USES = {
    "first order": first_order,
    "physics loss": physics_loss,
    "forward mode": forward_mode,
    "jacrev": lambda model, x: func.jacrev(model)(x),
    "jacfwd twice": lambda model, x: func.jacfwd(func.jacfwd(model))(x[0]),
    "jacrev of jacfwd": lambda model, x: func.jacrev(func.jacfwd(model))(x[0]),
    "hessian": lambda model, x: func.vmap(func.hessian(model))(x),
    "jacfwd of vmap": lambda model, x: func.jacfwd(func.jacfwd(func.vmap(model, 1)))(x[:2].T),
    "third order": lambda model, x: func.jacfwd(func.hessian(model))(x[0]),
    "vectorized jacobian": lambda model, x: functional.jacobian(model, x, vectorize=True),
    "compiled": lambda model, x: physics_loss(torch.compile(model, backend="eager"), x),
    "copied": lambda model, x: first_order(copy.deepcopy(model), x),
    "pickled": lambda model, x: first_order(pickle.loads(pickle.dumps(model)), x),
}


@pytest.mark.parametrize("use", USES)
def test_a_users_activation_does_what_pytorchs_own_does(use):
    ours = to_sequential(MLP("6-7-3", softsign, "mse", dtype="float64", backend="numpy"))
    theirs = copy.deepcopy(ours)
    theirs[1] = nn.Softsign()
    assert_close(USES[use](ours, rows()), USES[use](theirs, rows()), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("activation", ["tanh", medley], ids=str)
@pytest.mark.parametrize("loss", ["cross_entropy", "poisson", "gaussian_nll"])
def test_any_formula_goes_there_and_back(activation, loss):
    net = trained(activation, loss, dtype="float64", backend="numpy")
    model = to_sequential(net)
    y, by_x, *_ = first_order(model, rows())
    expected = net.predict(X[:5])
    assert_close(y, torch.tensor(expected))
    assert_close(by_x, torch.tensor(net.backward(X[:5], np.cos(expected))[1]))
    assert_close(from_sequential(model, backend="numpy").predict(X[:5]), expected)


def test_a_users_output_function_goes_there_and_back():
    net = MLP("6-7-3", loss="mse", output=softsign, dtype="float64", backend="numpy")
    assert_close(from_sequential(to_sequential(net), backend="numpy").predict(X), net.predict(X))


def test_a_scaling_that_no_mlp_has_is_refused():
    model = to_sequential(trained("tanh", "gaussian_nll", backend="numpy"))
    model[-1].scale[-1] *= 2
    with pytest.raises(ValueError, match="variances"):
        from_sequential(model)
    with pytest.raises(ValueError, match="scales its outputs"):
        from_sequential(nn.Sequential(*model[:-2], nn.Sigmoid(), model[-1]))


def test_a_declared_slope_counts():
    straight_through = fastmlp.activation(lambda x, m: x > 0)
    straight_through.derivative(lambda x, y, m: 1)
    net = MLP("6-7-3", straight_through, dtype="float64", backend="numpy")
    y, by_x, *_ = first_order(to_sequential(net, logits=True), rows())
    assert by_x.abs().min() > 0
    expected = net.backward(X[:5], y.detach().cos().numpy(), logits=True)[1]
    assert_close(by_x, torch.tensor(expected))


@pytest.fixture
def released():
    """TorchMLPs of 3-4-2 networks, their state_dicts and their outputs, saved by fastmlp 0.1.0."""
    with pytest.warns(UserWarning, match="optimizer that was stored with it"):
        return torch.load(ROOT / "tests" / "data" / "torch-modules-0.1.0.pt", weights_only=False)


@pytest.mark.parametrize("name", ["scaled", "unscaled", "unfitted"])
def test_a_released_module_opens_as_a_sequential(released, name):
    module, inputs = released[name]["module"], released["inputs"]
    outputs = released[name]["outputs"]
    assert type(module) is nn.Sequential
    for model in (module, pickle.loads(pickle.dumps(module))):
        assert_close(model(inputs), outputs)
    for net in (module.mlp, from_sequential(module)):
        assert_close(torch.tensor(net.predict(inputs)), outputs)
    optimizer = torch.optim.SGD(module.parameters(), 1e-3)
    module(inputs).sum().backward()
    optimizer.step()
    assert module(inputs).sum() < outputs.sum()


@pytest.mark.parametrize("name", ["scaled", "unscaled"])
def test_a_released_state_dict_opens_as_the_changelog_says(released, name):
    net = released[name]["module"].mlp
    net.set_parameters(0 * net.get_parameters())
    net.set_parameters(released[name]["state_dict"]["flat"])
    assert_close(to_sequential(net)(released["inputs"]), released[name]["outputs"])


def test_making_a_torchmlp_names_the_upgrade_step():
    with pytest.raises(TypeError, match="to_sequential"):
        TorchMLP(MLP("3-2"))
