"""`to_sequential` and `from_sequential`."""

import copy
import pickle

import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from fastmlp import MLP
from fastmlp.formulas.activations import ACTIVATIONS
from fastmlp.interop.torch import Sine, from_sequential, to_sequential

from .helpers import assert_close
from .interop_helpers import (
    FAR_CASES,
    INPUT_NAMES,
    TARGET_NAMES,
    X,
    assert_equal_to_rounding,
    trained,
    trained_far_from_zero,
    trained_on_tables,
)


def run_torch(model, inputs):
    return model(torch.tensor(inputs)).detach().numpy()


def two_layers(*last):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *last)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("loss", ["cross_entropy", "mse", "binary_cross_entropy"])
def test_there_and_back(activation, loss):
    net = trained(activation, loss, dtype="float64", backend="numpy")
    model = to_sequential(net)
    plain = [each for each in model.modules() if type(each) is not Sine]
    assert all(type(each).__module__.startswith("torch.nn") for each in plain)
    back = from_sequential(model, backend="numpy")
    for inputs in (X, 15 * X):  # the second reaches past PyTorch's threshold for softplus
        assert_close(run_torch(model, inputs), net.predict(inputs), 1e-12)
        assert_close(back.predict(inputs), net.predict(inputs), 1e-12)


@pytest.mark.parametrize("case", FAR_CASES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("logits", [False, True])
def test_an_offset_costs_no_digits(case, dtype, logits):
    net, inputs = trained_far_from_zero(case, dtype)
    model = pickle.loads(pickle.dumps(to_sequential(net, logits).to(getattr(torch, dtype))))
    expected = net.forward(inputs, logits=logits)
    assert_equal_to_rounding(run_torch(model, inputs), expected)
    assert_equal_to_rounding(from_sequential(model, backend="numpy").predict(inputs), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scaling_modules_script_and_trace():
    net, inputs = trained_far_from_zero("targets")
    model = to_sequential(net)
    for compiled in (torch.jit.script(model), torch.fx.symbolic_trace(model)):
        assert_equal_to_rounding(run_torch(compiled, inputs), net.predict(inputs))


def test_column_names_go_there_and_back():
    model = pickle.loads(pickle.dumps(to_sequential(trained_on_tables())))
    assert (model[0].input_columns, model[-1].target_columns) == (INPUT_NAMES, TARGET_NAMES)
    inputs = pd.DataFrame(X, columns=INPUT_NAMES)
    swapped = pd.DataFrame(X[:, :2], columns=TARGET_NAMES[::-1])
    back = from_sequential(model)
    with pytest.raises(ValueError, match="columns"):
        back.predict(inputs[list(INPUT_NAMES[::-1])])
    with pytest.raises(ValueError, match="columns"):
        back.evaluate(inputs, swapped)
    model[-1] = nn.Linear(5, 2)  # a new head predicts other things
    assert from_sequential(model).evaluate(inputs, swapped)["loss"] > 0


def test_an_unfitted_scaling_is_refused():
    with pytest.raises(ValueError, match="call fit"):
        to_sequential(MLP("6-3", standardize=True))


class Built(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(6, 4, bias=False), nn.ReLU(inplace=True), nn.Linear(4, 2))

    def describe(self):
        return "a subclass that only builds"


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Doubled(nn.Sequential):
    def __call__(self, x):
        return 2 * super().__call__(x)


class DoubledLinear(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_plain_variants_are_taken():
    tanh = nn.Tanh()
    resized = two_layers()
    resized[2].weight = nn.Parameter(torch.ones(3, 6))  # out_features still says 6
    resized[2].bias = nn.Parameter(torch.ones(3))
    flattened = two_layers(nn.Softplus())
    vector = nn.utils.parameters_to_vector(flattened.parameters())
    nn.utils.vector_to_parameters(vector, flattened.parameters())  # one storage, nothing shared
    for model in (
        Built(),
        resized,
        flattened,
        nn.Sequential(nn.Linear(6, 3), tanh, nn.Dropout(), nn.Linear(3, 3), tanh),
        nn.Sequential(two_layers(nn.ELU()), two_layers(nn.Softmax(1)), nn.Identity()),
    ):
        expected = run_torch(model.eval(), X.astype("f4"))
        assert_close(from_sequential(model, backend="numpy").predict(X), expected, 1e-5)


@pytest.mark.parametrize(
    "extra",
    [
        [nn.LeakyReLU(0.2)],
        [nn.ELU(2)],
        [nn.GELU("tanh")],
        [nn.Softplus(2)],
        [nn.Softplus(threshold=3)],
        [nn.Softmax(1)],
        [nn.BatchNorm1d(3)],
        [nn.ReLU(), nn.Tanh()],
        [nn.Dropout(), nn.Tanh()],
        [DoubledLinear(3, 3)],
        [parametrizations.weight_norm(nn.Linear(3, 3))],
    ],
    ids=lambda extra: type(extra[0]).__name__,
)
def test_modules_without_a_counterpart_are_refused(extra):
    with pytest.raises(ValueError, match="no counterpart"):
        from_sequential(nn.Sequential(nn.Linear(2, 3), *extra, nn.Linear(3, 1)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.register_forward_hook(lambda *_: 0), "hooks"),
        (lambda model: model[1].register_forward_pre_hook(lambda *_: 0), "hooks"),
        (lambda model: model.append(nn.Identity())[-1].register_forward_hook(print), "hooks"),
        (lambda model: prune.l1_unstructured(model[0], "weight", 0.5), "hooks"),
        (lambda model: setattr(model, "forward", abs), "its own forward"),
        (lambda model: setattr(model[1], "forward", abs), "module 1 has its own forward"),
        (lambda model: setattr(model, "__class__", Residual), "its own forward"),
        (lambda model: setattr(model, "__class__", Doubled), "its own __call__"),
        (lambda model: model.append(Residual(nn.Linear(6, 6))), "its own forward"),
        (lambda model: model.append(model[0]), "share"),
        (lambda model: setattr(model[2], "weight", nn.Parameter(model[0].weight.T)), "share"),
        (lambda model: model[2].double(), "one dtype"),
        (lambda model: model.to("meta"), "real numbers"),
        (lambda model: model.append(nn.Linear(5, 2)), "takes 5 inputs, but is given 6"),
        (lambda model: model.append(nn.Dropout()), "no dropout after its last"),
        (lambda model: model.append(nn.Softmax(0)), "no counterpart"),
    ],
)
def test_more_than_a_chain_is_refused(change, cause):
    model = two_layers()
    change(model)
    with pytest.raises(ValueError, match=cause):
        from_sequential(model)


def test_global_hooks_and_other_containers_are_refused():
    with (
        nn.modules.module.register_module_forward_hook(lambda *_: 0),
        pytest.raises(ValueError, match="all modules"),
    ):
        from_sequential(two_layers())
    with pytest.raises(TypeError, match="ModuleList"):
        from_sequential(nn.ModuleList(two_layers()))


@pytest.mark.parametrize(
    "options", [{"standardize": True}, {"output": None}, {"output": "relu"}, {"activation": "elu"}]
)
def test_options_that_change_the_function_are_refused(options):
    with pytest.raises(ValueError, match="Sequential"):
        from_sequential(two_layers(nn.Tanh()), **options)


def test_scaling_modules_are_taken_only_where_they_fit():
    model = to_sequential(trained_far_from_zero("targets")[0])
    for options in ({"standardize": False}, {"loss": "poisson"}, {"loss": "gaussian_nll"}):
        with pytest.raises(ValueError, match="Sequential"):
            from_sequential(model, **options)
    with pytest.raises(ValueError, match="no counterpart"):
        from_sequential(model[1:])
    resized = copy.deepcopy(model)
    resized[-2] = nn.Linear(64, 1)
    with pytest.raises(ValueError, match="scaling of 2 columns"):
        from_sequential(resized)


def test_a_loss_may_take_the_outputs_as_logits():
    model = two_layers().double()
    net = from_sequential(model, loss="cross_entropy")
    assert_close(net.predict(X), run_torch(model.append(nn.Softmax(1)), X), 1e-12)


def test_scaling_does_not_broadcast_a_single_column():
    net, inputs = trained_far_from_zero("times")
    with pytest.raises(RuntimeError, match="size"):
        run_torch(to_sequential(net), inputs[:, :1])
