import mpmath
import numpy as np
import pytest

import fastmlp
from fastmlp import MLP, BackendError, check_gradient, losses
from fastmlp.formulas.activations import ACTIVATIONS
from fastmlp.formulas.losses import LOSSES

from .helpers import assert_close, blobs
from .user_formulas import log_cosh, softsign

EXACT = {
    "identity": lambda x: x,
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x: max(x, x / 100),
    "elu": lambda x: x if x > 0 else mpmath.expm1(x),
    "logistic": lambda x: 1 / (1 + mpmath.exp(-x)),
    "tanh": mpmath.tanh,
    "gelu": lambda x: x * mpmath.ncdf(x),
    "silu": lambda x: x / (1 + mpmath.exp(-x)),
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "sine": mpmath.sin,
}


def through(activation, x, backend):
    """The activation's values and slopes, from a network that does nothing else."""
    net = MLP("1-1-1", activation, "mse", dtype=x.dtype, backend=backend)
    net.set_parameters([1, 1, 0, 0])
    return net.predict(x[:, None])[:, 0], net.backward(x[:, None], np.ones((len(x), 1)))[1][:, 0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_accurate(backend, name, dtype):
    sizes = np.concatenate([np.geomspace(1e-12, 60, 150), np.linspace(0.01, 6, 150)])
    x = np.concatenate([-sizes, sizes]).astype(dtype)
    with mpmath.workdps(40):
        exact = np.array([float(EXACT[name](mpmath.mpf(float(each)))) for each in x])
    # gelu's far tail is held to an absolute error in erf, as exp(-x²/2) magnifies x's rounding.
    scale = abs(x) / 2 if name == "gelu" else abs(exact)
    assert np.max(abs(through(name, x, backend)[0] - exact) - 4 * np.finfo(dtype).eps * scale) <= 0


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - {"sine"}))
def test_activations_are_safe_at_extremes(backend, name, dtype):
    x = np.array([-np.finfo(dtype).max, -1e30, -800, 800, 1e30, np.finfo(dtype).max], dtype)
    values, slopes = through(name, x, backend)
    below = {"identity": x, "leaky_relu": x / 100, "elu": -1, "tanh": -1}.get(name, 0)
    np.testing.assert_allclose(
        values, np.where(x < 0, below, 1 if name in ("tanh", "logistic") else x), 1e-6, 1e-30
    )
    slope_below = {"identity": 1, "leaky_relu": 0.01}.get(name, 0)
    np.testing.assert_allclose(
        slopes, np.where(x < 0, slope_below, name not in ("tanh", "logistic")), 1e-6, 1e-30
    )


@pytest.mark.parametrize(("dtype", "largest"), [("f4", 1e4), ("f8", 1e7)])
def test_sine_and_cosine_are_accurate_over_their_range(backend, dtype, largest):
    zeros = np.round(np.geomspace(1, largest * 2 / np.pi - 1, 300)) * np.pi / 2  # of either
    x = np.concatenate([np.random.default_rng(0).uniform(-largest, largest, 500), zeros])
    x = x.astype(dtype)
    for values, function in zip(through("sine", x, backend), (mpmath.sin, mpmath.cos), strict=True):
        with mpmath.workdps(50):
            exact = [float(function(mpmath.mpf(float(each)))) for each in x]
        np.testing.assert_allclose(values, exact, rtol=4 * np.finfo(dtype).eps)
    huge = np.array([1e12, -1e30, np.finfo(dtype).max], dtype)
    assert (abs(np.array(through("sine", huge, backend))) <= 1 + 1e-6).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nan_weights_are_not_hidden(backend, name):
    net = MLP("1-1-1", name, "mse", backend=backend)
    net.weights[0][...] = np.nan
    assert np.isnan(net.predict([[1.0]])).all()


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_losses_are_safe_at_extreme_logits(backend, loss):
    net = MLP("1-2", loss=loss, backend=backend)
    net.weights = [[[1, -1]]]
    value, gradient = net.loss_and_gradient([[1e4]], [[0, 1]])
    assert value == pytest.approx(2e4 if loss == "cross_entropy" else 1e4)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("name", [*ACTIVATIONS, *sorted(set(LOSSES) - {"rosenblatt"})])
def test_builtin_derivatives(name):
    variances = np.random.default_rng(0).uniform(0.2, 3, (50, 4))
    arguments = (variances, np.tile(variances[:, :2] + 1, 2)) if name == "gaussian_nll" else ()
    assert check_gradient((ACTIVATIONS | LOSSES)[name], *arguments)


def test_the_gradient_check_finds_a_wrong_derivative():
    cube = fastmlp.activation(lambda x, m: x**3)
    cube.derivative(lambda x, y, m: 2 * x * x)
    report = check_gradient(cube)
    assert not report
    assert report.measured == pytest.approx(3 * report.at**2)
    assert check_gradient(softsign)
    assert check_gradient(log_cosh(sharpness=2) + 0.5 * losses.unit_length)


def test_own_formulas_run_compiled():
    X, _ = blobs()
    loss, y = log_cosh(sharpness=2) + 0.1 * losses.unit_length, X[:, :2]
    compiled, plain = (
        MLP("6-20-2", softsign, loss, dtype="float64", backend=b) for b in ("auto", "numpy")
    )
    assert compiled.backend == "numba"
    hidden = X @ plain.weights[0]
    outputs = hidden / (1 + abs(hidden)) @ plain.weights[1]
    by_hand = (
        np.log(np.cosh(2 * (outputs - y))).mean()
        + 0.1 * ((np.linalg.norm(outputs, axis=1) - 1) ** 2).mean()
    )
    assert compiled.evaluate(X, y)["loss"] == pytest.approx(by_hand, rel=1e-12)
    assert_close(compiled.fit(X, y, 3).loss, plain.fit(X, y, 3).loss, 1e-12)


def test_two_formulas_of_one_name_stay_apart():
    def scaled_by(factor):
        formula = fastmlp.activation(lambda x, m: factor * x)
        formula.derivative(lambda x, y, m: factor)
        return formula

    assert [through(scaled_by(k), np.ones(1), "numba")[0][0] for k in (2, 3)] == [2, 3]


def test_the_c_backend_points_own_formulas_to_numba():
    with pytest.raises(BackendError, match="softsign needs backend='numba'"):
        MLP("2-3-2", softsign, backend="c")


@pytest.mark.parametrize(
    ("value", "slope", "message"),
    [
        (lambda x, m: x, None, "has no derivative"),
        (lambda x, m: x if x > 0 else 0, lambda x, y, m: 1, "m.where"),
        (lambda x, m: np.sin(x), lambda x, y, m: 1, "cannot call NumPy"),
        (lambda x, m: m.sqrt(x), lambda x, y, m: 0.5 / y, "finite at 0"),
        (lambda x, m: x / m.sum(x), lambda x, y, m: 1, "one value at a time"),
    ],
)
def test_unusable_formulas_are_explained(value, slope, message):
    formula = fastmlp.activation(value)
    formula.slope = slope
    with pytest.raises((ValueError, TypeError), match=message):
        MLP("2-3-2", formula)
