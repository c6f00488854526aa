"""`TorchMLP` does whatever an `nn.Sequential` does."""

import copy
import io
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fastmlp
from fastmlp import MLP
from fastmlp.formulas.activations import ACTIVATIONS
from fastmlp.interop.torch import TorchMLP, from_sequential, to_sequential
from fastmlp.interop.torch.plain import PlainNetwork

from .helpers import ROOT, assert_same_bits
from .interop_helpers import (
    FAR_CASES,
    INPUT_NAMES,
    TARGET_NAMES,
    X,
    Y,
    assert_equal_to_rounding,
    medley,
    trained,
    trained_far_from_zero,
    trained_on_tables,
)
from .user_formulas import softsign

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


def rows(count=5):
    return torch.tensor(X[:count], requires_grad=True)


def as_flat(tensors):
    """One tensor for each of either model's parameters, in the order of `flat`."""
    tensors = list(tensors)
    if len(tensors) == 1:
        return tensors[0]
    return torch.cat([weight.T.ravel() for weight in tensors[::2]] + tensors[1::2])


def gradients(model, loss, x):
    by_x, *by_parameters = torch.autograd.grad(
        loss, [x, *model.parameters()], materialize_grads=True
    )
    return by_x, as_flat(by_parameters)


def first_order(model, x):
    y = model(x)
    return y, *gradients(model, y.sin().sum(), x)


def physics_loss(model, x):
    [slope] = torch.autograd.grad(model(x)[:, 0].sum(), x, create_graph=True)
    [curvature] = torch.autograd.grad(slope[:, 1].sum(), x, create_graph=True)
    return gradients(model, slope.square().sum() + curvature.square().sum(), x)


def penalty_on_two_passes(model, x):
    """The second pass's input depends on the parameters."""
    loss = model(model(x).repeat(1, 2)).square().sum()
    first = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
    return gradients(model, as_flat(first).square().sum(), x)


def gradients_by_row(model, x):
    def loss(parameters, row):
        return func.functional_call(model, parameters, row).square().sum()

    by_row = func.vmap(func.grad(loss), (None, 0))(dict(model.named_parameters()), x)
    return as_flat(each[2] for each in by_row.values())


def other_parameters(model, x):
    halved = {name: each / 2 for name, each in model.named_parameters()}
    return gradients(model, (func.functional_call(model, halved, x) * model(x)).sum(), x)


def ensemble(model, x):
    parameters, buffers = func.stack_module_state([model, copy.deepcopy(model)])
    return func.vmap(lambda *state: func.functional_call(model, state, x))(parameters, buffers)


def forward_mode(model, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))


def mapped_backward(model, x):
    y = model(x)
    upstreams = torch.stack([y.detach(), y.detach().cos()])
    return func.vmap(lambda each: torch.autograd.grad(y, x, each, retain_graph=True))(upstreams)


def backward_twice(model, x):
    loss = model(x).square().sum()
    loss.backward(retain_graph=True)
    model(2 * x)
    return x.grad, *gradients(model, loss, x)


def frozen(model, x):
    y = model.requires_grad_(False)(x)
    [plain] = torch.autograd.grad(y.sum(), x, retain_graph=True)
    [slope] = torch.autograd.grad(y.sum(), x, create_graph=True)
    return plain, torch.autograd.grad(slope.square().sum(), x)


def edited_output(model, x):
    return gradients(model, model(x).mul_(2).square().sum(), x)


def inference(model, x):
    with torch.inference_mode():
        return model(x + 1)


def traced_and_saved(model, x):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, x), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))(rows(9) + 1)


def compiled(model, x):
    torch.compiler.reset()
    y = torch.compile(model, backend="aot_eager", fullgraph=True)(x)
    return y, *gradients(model, y.sin().sum(), x)


def reloaded(model, x):
    file = io.BytesIO()
    torch.save(model, file)
    return first_order(torch.load(io.BytesIO(file.getvalue()), weights_only=False), x)


DERIVATIVES = {
    "first order": first_order,
    "physics loss": physics_loss,
    "penalty on two passes": penalty_on_two_passes,
    "gradients by row": gradients_by_row,
    "forward mode": forward_mode,
    "jacrev": lambda model, x: func.jacrev(model)(x),
    "jacfwd": lambda model, x: func.jacfwd(model)(x),
    "jacfwd twice": lambda model, x: func.jacfwd(func.jacfwd(model))(x[0]),
    "jacrev of jacfwd": lambda model, x: func.jacrev(func.jacfwd(model))(x[0]),
    "hessian": lambda model, x: func.vmap(func.hessian(model))(x),
    "jacfwd of vmap": lambda model, x: func.jacfwd(func.jacfwd(func.vmap(model, 1)))(x[:2].T),
    "third order": lambda model, x: func.jacfwd(func.hessian(model))(x[0]),
    "vectorized jacobian": lambda model, x: functional.jacobian(model, x, vectorize=True),
    "compiled physics loss": lambda model, x: physics_loss(
        torch.compile(model, backend="eager"), x
    ),
}
USES = DERIVATIVES | {
    "compiled": compiled,
    "other parameters": other_parameters,
    "ensemble": ensemble,
    "mapped backward": mapped_backward,
    "backward twice": backward_twice,
    "frozen": frozen,
    "edited output": edited_output,
    "sparse input": lambda model, x: model(x.relu().to_sparse()),
    "checkpointed": lambda model, x: gradients(
        model, checkpoint(model, x, use_reentrant=False).square().sum(), x
    ),
    "inference": inference,
    "one row": lambda model, x: first_order(model, x[0]),
    "three axes": lambda model, x: first_order(model, x[:4].reshape(2, 2, 6)),
    "no rows": lambda model, x: first_order(model, x[:0]),
    "no rows, three axes": lambda model, x: first_order(model, x.expand(0, 5, 6)),
    "strided": lambda model, x: first_order(model, x.T.contiguous().T[::2]),
    "broadcast": lambda model, x: first_order(model, x[0, 0].expand(4, 6)),
    "meta": lambda model, x: model.to("meta")(x.to("meta")).shape,
    "traced": traced_and_saved,
    "exported": lambda model, x: torch.export.export(model, (x,)).module()(x + 1),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "make_fx": lambda model, x: make_fx(model)(x)(x + 1),
    "copied": lambda model, x: first_order(copy.deepcopy(model), x),
    "pickled": lambda model, x: first_order(pickle.loads(pickle.dumps(model)), x),
    "saved": reloaded,
}


def both(activation="tanh", **options):
    net = MLP("6-7-5-3", activation, "mse", **{"dtype": "float64"} | options)
    net.biases = [np.linspace(-1, 1, len(bias)) for bias in net.biases]
    return TorchMLP(net), to_sequential(net)


@pytest.mark.parametrize("use", USES)
def test_it_does_what_a_sequential_does(use):
    ours, theirs = both(["tanh", "gelu"])
    assert_close(USES[use](ours, rows()), USES[use](theirs, rows()), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("use", DERIVATIVES)
def test_a_users_activation_has_all_derivatives(use):
    net = MLP("6-7-3", softsign, "mse", dtype="float64", backend="numpy")
    theirs = to_sequential(MLP("6-7-3", "relu", "mse", dtype="float64"))
    theirs[1] = nn.Softsign()
    net.weights = [theirs[0].weight.T, theirs[2].weight.T]
    use = DERIVATIVES[use]
    assert_close(use(TorchMLP(net), rows()), use(theirs, rows()), rtol=1e-10, atol=1e-12)


def on_both_paths(module, x):
    """Outputs and gradients from the kernels alone, and from PyTorch's operations alone."""
    torch.manual_seed(0)
    with mock.patch.object(PlainNetwork, "__call__", side_effect=AssertionError):
        fast = first_order(module, x)
    torch.manual_seed(0)
    with mock.patch("fastmlp.interop.torch.fast.is_eager", return_value=False):
        return fast, first_order(module, x)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, medley], ids=str)
@pytest.mark.parametrize("loss", ["cross_entropy", "poisson", "gaussian_nll"])
def test_both_paths_equal_the_network(activation, loss):
    net = trained(activation, loss, dtype="float64", backend="numpy")
    for result in on_both_paths(TorchMLP(net, logits=False).eval(), rows()):
        expected = net.predict(X[:5])
        by_flat, by_x = net.backward(X[:5], np.cos(expected))
        assert_close(result, tuple(map(torch.tensor, (expected, by_x, by_flat))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_both_paths_drop_the_same_units(backend, dtype):
    module = TorchMLP(MLP("6-40-9-3", "tanh", dropout=[0.5, 0.2], dtype=dtype, backend=backend))
    x = rows(60).reshape(3, 20, 6).to(getattr(torch, dtype))
    assert_close(*on_both_paths(module, x), rtol=1e-4, atol=1e-4)


def test_dropout_follows_the_mode():
    module = TorchMLP(MLP("6-30-3", "tanh", dropout=0.5, dtype="float64"))
    x = rows(2)
    assert not torch.equal(module(x), module(x))
    assert torch.autograd.gradgradcheck(lambda x: (torch.manual_seed(0), module(x))[1], x)
    assert not torch.allclose(*func.vmap(module, randomness="different")(x[0].expand(2, 6)))
    assert torch.allclose(*func.vmap(module, randomness="same")(x[0].expand(2, 6)))
    for recorded in (torch.fx.symbolic_trace(module), torch.export.export(module, (x,)).module()):
        assert not torch.equal(recorded(x), recorded(x))
    assert torch.equal(module.eval()(x), module(x))


def test_a_declared_slope_counts_on_both_paths():
    straight_through = fastmlp.activation(lambda x, m: x > 0)
    straight_through.derivative(lambda x, y, m: 1)
    module = TorchMLP(MLP("6-7-3", straight_through, dtype="float64", backend="numpy"))
    fast, plain = on_both_paths(module, rows())
    assert fast[1].abs().min() > 0
    assert_close(fast, plain)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("value", [math.nan, math.inf, 1e308])
@pytest.mark.parametrize("place", ["input", "weight", "upstream"])
def test_values_that_are_not_finite_spread_alike(backend, activation, value, place):
    def spoiled(model):
        x = rows()
        upstream = torch.ones(5, 3, dtype=torch.float64)
        weights = next(model.parameters())
        target = {"input": x, "weight": weights, "upstream": upstream}[place].detach().view(-1)
        before = target[0].clone()
        target[0] = value
        y = model(x)
        results = y, *gradients(model, (y * upstream).sum(), x)
        target[0] = before
        return results, first_order(model, rows())  # nothing of it stays behind

    ours, theirs = both(activation, backend=backend)
    assert_close(spoiled(ours), spoiled(theirs), equal_nan=True)


@pytest.mark.parametrize("made", ["float32", "float64"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_other_dtypes(made, dtype):
    ours, theirs = (first_order(model.to(dtype), rows().to(dtype)) for model in both(dtype=made))
    assert_close(ours, theirs, rtol=0, atol=30 * torch.finfo(dtype).eps)


def test_autocast():
    with torch.autocast("cpu"):
        ours, theirs = (first_order(model, rows().float()) for model in both(dtype="float32"))
    assert ours[0].dtype == torch.bfloat16
    assert_close(ours, theirs, rtol=0.05, atol=0.05)


def test_mistakes_get_errors():
    for module in (both()[0], TorchMLP(trained("tanh", "mse"))):
        for shape in ((), (4, 1), (4, 12), (2, 6, 3)):
            with pytest.raises((RuntimeError, IndexError), match=r"size|shape|1D|dimensions"):
                module(torch.ones(shape))
        with pytest.raises(TypeError, match="real numbers"):
            module(torch.ones(2, 6) * 1j)
        with pytest.raises(RuntimeError, match="cannot compile TorchMLP"):
            torch.jit.script(nn.Sequential(module))
        y = module(rows())
        module.flat.detach().add_(1)
        with pytest.raises(RuntimeError, match="inplace"):
            y.sum().backward()


def test_threads_may_share_a_module():
    ours, theirs = both()

    batches = [rows(200) + shift for shift in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: first_order(ours, x), batches))
    assert_close(results, [first_order(theirs, x) for x in batches])


def test_it_trains_inside_a_larger_model(backend):
    torch.manual_seed(0)
    net = MLP("5-12-4", "gelu", "mse", dtype="float64", backend=backend)
    untouched = copy.deepcopy(net)
    before = nn.Linear(6, 5).double()
    after = nn.Linear(4, 3).double()
    ours, theirs = (
        copy.deepcopy(nn.Sequential(before, middle, after))
        for middle in (TorchMLP(net), to_sequential(net))
    )
    inputs = torch.tensor(X).reshape(2, 100, 6)
    for model in (ours, theirs):
        optimizer = torch.optim.RMSprop(model.parameters(), 0.01)
        for _ in range(10):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs).reshape(200, 3), torch.tensor(Y)).backward()
            optimizer.step()
    assert_close(ours(inputs), theirs(inputs))
    assert_close(ours[1].to_mlp().get_parameters(), from_sequential(theirs[1]).get_parameters())
    assert_same_bits(net, untouched)


@pytest.mark.parametrize("case", FAR_CASES)
def test_an_offset_costs_no_digits(case):
    net, inputs = trained_far_from_zero(case)
    module = TorchMLP(net, logits=False).double().float()
    for run in (module, func.vmap(module)):
        assert_equal_to_rounding(run(torch.tensor(inputs)).detach().numpy(), net.predict(inputs))


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_wide_inputs_are_scaled_before_they_are_rounded(dtype):
    inputs = (1.7e9 + 5 * X).astype(dtype)
    net = MLP("6-5-3", standardize=True)
    net.fit(inputs, Y, 1)
    outputs = TorchMLP(net, logits=False)(torch.tensor(inputs))
    assert_equal_to_rounding(outputs.detach().numpy(), net.predict(inputs))


@pytest.mark.parametrize("loss", ["cross_entropy", "mse", "gaussian_nll"])
def test_the_state_dict_carries_the_scaling(loss):
    net = trained("tanh", loss)
    file = io.BytesIO()
    torch.save(nn.Sequential(TorchMLP(net)).float().state_dict(), file)
    blank = TorchMLP(MLP(net.layers, "tanh", loss, standardize=True), logits=False)
    with pytest.raises(RuntimeError, match="takes its scaling from fit"):
        blank(rows())
    nn.Sequential(blank).load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_equal_to_rounding(blank(rows(200)).detach().numpy(), net.predict(X))
    np.testing.assert_array_equal(blank.to_mlp().predict(X), net.predict(X))


def test_a_state_dict_with_other_parts_is_refused():
    scaled = TorchMLP(trained("tanh", "mse"))
    unscaled = TorchMLP(MLP("6-11-5-4", "tanh", "mse"))
    with pytest.raises(RuntimeError, match="Missing"):
        scaled.load_state_dict(unscaled.state_dict())
    with pytest.raises(RuntimeError, match="Unexpected"):
        unscaled.load_state_dict(scaled.state_dict())
    scaled.load_state_dict(TorchMLP(MLP("6-11-5-4", "tanh", "mse", standardize=True)).state_dict())
    with pytest.raises(RuntimeError, match="takes its scaling from fit"):
        scaled(rows())


def test_an_unfitted_network_comes_back_waiting_for_its_scaling():
    net = MLP("6-5-3", standardize=True)
    back = TorchMLP(net).to_mlp()
    for each in (net, back):
        each.fit(100 + X, Y, 1)
    assert_same_bits(net, back)


def test_column_names_come_back():
    module = pickle.loads(pickle.dumps(TorchMLP(trained_on_tables(standardize=True))))
    inputs = pd.DataFrame(X, columns=INPUT_NAMES)
    with pytest.raises(ValueError, match="columns"):
        module.to_mlp().predict(inputs[list(INPUT_NAMES[::-1])])
    with pytest.raises(ValueError, match="columns"):
        module.to_mlp().evaluate(inputs, pd.DataFrame(X[:, :2], columns=TARGET_NAMES[::-1]))


@pytest.fixture
def released():
    """Modules of 3-4-2 networks, their state_dicts and their outputs, saved by fastmlp 0.1.0."""
    return torch.load(ROOT / "tests" / "data" / "torch-modules-0.1.0.pt", weights_only=False)


@pytest.mark.parametrize("name", ["scaled", "unscaled", "unfitted"])
def test_released_pickles_and_state_dicts_load(released, name):
    saved = released[name]
    inputs = released["inputs"]
    assert_close(saved["module"](inputs), saved["outputs"])
    net = saved["module"].to_mlp()
    assert_close(torch.tensor(net.predict(inputs)), saved["outputs"])
    net.set_parameters(0 * net.get_parameters())
    module = TorchMLP(net, logits=False)
    module.load_state_dict(saved["state_dict"])
    assert_close(module(inputs), saved["outputs"])


def test_a_released_state_dict_cannot_supply_a_scaling(released):
    blank = TorchMLP(MLP("3-4-2", "tanh", "mse", standardize=True))
    with pytest.raises(RuntimeError, match=r"Missing.*input_scaling"):
        blank.load_state_dict(released["scaled"]["state_dict"])
