import copy

import numpy as np
import onnxruntime
import pytest
import skl2onnx
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from fastmlp import MLP, MLPClassifier, MLPRegressor
from fastmlp.formulas.activations import ACTIVATIONS
from fastmlp.interop.onnx import to_onnx
from fastmlp.interop.torch import TorchMLP, from_sequential, to_sequential

from .helpers import assert_close, assert_same_bits, blobs, targets_for
from .user_formulas import softsign

X, Y = blobs()


def trained(activation, loss, **options):
    net = MLP("6-11-5-4", activation, loss, standardize=True, dropout=0.1, **options)
    y = targets_for(loss, 200, 4, np.random.default_rng(0))
    net.fit(X, 30 + 9 * y if loss in ("mse", "gaussian_nll") else y, 2)
    return net


def run_onnx(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: inputs})


@pytest.mark.parametrize("activation", [*ACTIVATIONS, softsign])
@pytest.mark.parametrize(
    "loss", ["cross_entropy", "mse", "binary_cross_entropy", "poisson", "gaussian_nll"]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_onnx_export(activation, loss, dtype):
    net = trained(activation, loss, dtype=dtype, backend="numpy")
    assert_close(
        run_onnx(to_onnx(net), X.astype(dtype))[0],
        net.predict(X),
        2e-5 if dtype == "float32" else 1e-7,
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    "y", [X[:, 0], np.array(["a", "b", "c"])[Y], Y // 2], ids=["values", "text", "binary"]
)
def test_skl2onnx(piped, y):
    inputs, regression = X.astype("f4"), y.dtype.kind == "f"
    model = (MLPRegressor if regression else MLPClassifier)(max_iter=20, standardize=True)
    model = (make_pipeline(StandardScaler(), model) if piped else model).fit(inputs, y)
    for options in (None, None if regression else {"zipmap": False}):
        outputs = run_onnx(skl2onnx.to_onnx(model, inputs[:1], options=options), inputs)
        assert_close(
            outputs[-1].squeeze(),
            (model.predict if regression else model.predict_proba)(inputs),
            1e-5,
        )
        assert regression or outputs[0].tolist() == model.predict(inputs).tolist()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("loss", ["cross_entropy", "mse", "binary_cross_entropy"])
def test_to_and_from_sequential(activation, loss):
    net = trained(activation, loss, dtype="float64")
    model = to_sequential(net)
    assert_close(model(torch.tensor(X)).detach().numpy(), net.predict(X), 1e-9)
    assert_close(from_sequential(model).predict(X), net.predict(X), 1e-12)


@pytest.mark.parametrize(
    "extra",
    [
        [nn.LeakyReLU(0.2)],
        [nn.GELU("tanh")],
        [nn.BatchNorm1d(3)],
        [nn.ReLU(), nn.Tanh()],
        [nn.Dropout(), nn.Tanh()],
    ],
)
def test_modules_without_a_counterpart_are_refused(extra):
    with pytest.raises(ValueError, match="no counterpart"):
        from_sequential(nn.Sequential(nn.Linear(2, 3), *extra, nn.Linear(3, 1)))


def test_the_module_trains_inside_a_larger_model(backend):
    torch.manual_seed(0)
    net = MLP("5-12-4", "gelu", "mse", dtype="float64", backend=backend)
    before, after, untouched = (
        nn.Linear(6, 5).double(),
        nn.Linear(4, 3).double(),
        copy.deepcopy(net),
    )
    models = [
        copy.deepcopy(nn.Sequential(before, middle, after))
        for middle in (TorchMLP(net), to_sequential(net))
    ]
    inputs, labels = torch.tensor(X).reshape(2, 100, 6), torch.tensor(Y)
    for model in models:
        optimizer = torch.optim.RMSprop(model.parameters(), 0.01)
        for _ in range(10):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs).reshape(200, 3), labels).backward()
            optimizer.step()
    assert_close(*(model(inputs).detach().numpy() for model in models), 1e-8)
    assert_close(
        models[0][1].to_mlp().get_parameters(), from_sequential(models[1][1]).get_parameters(), 1e-8
    )
    assert_same_bits(net, untouched)


def test_the_modules_dropout_follows_its_mode():
    module = TorchMLP(MLP("6-30-3", "tanh", dropout=0.5, dtype="float64"))
    inputs = torch.tensor(X[:4], requires_grad=True)
    assert not torch.equal(module(inputs), module(inputs))
    assert torch.autograd.gradcheck(lambda x: (torch.manual_seed(0), module(x))[1], inputs)
    assert torch.equal(module.eval()(inputs), module(inputs))
