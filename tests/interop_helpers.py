"""Networks and formulas that the tests of the PyTorch and ONNX adapters share."""

import numpy as np
import pandas as pd

import fastmlp
from fastmlp import MLP

from .helpers import blobs, targets_for

X, Y = blobs()
INPUT_NAMES = ("age", "größe", 'a "b", c', "3", "e", "f")
TARGET_NAMES = ("low", "high")
FAR_CASES = ("times", "constant", "tiny", "targets")


def trained(activation, loss, **options):
    net = MLP("6-11-5-4", activation, loss, standardize=True, dropout=0.1, **options)
    y = targets_for(loss, 200, 4, np.random.default_rng(0))
    net.fit(X, 30 + 9 * y if loss in ("mse", "gaussian_nll") else y, 2)
    return net


def far_from_zero(case, dtype="float32"):
    """Inputs and targets, of which one column would lose its digits if scaled in `dtype`."""
    inputs = X.copy()
    targets = X[:, :2] * X[:, 2:4]
    offset = 1.7e9 if dtype == "float32" else 1.7e18
    if case == "times":
        inputs[:, 0] = offset + 1000 * X[:, 0]
    elif case == "constant":
        inputs[:, 0] = offset
    elif case == "tiny":
        inputs[:, 0] *= 1e-41
    else:
        targets = offset + 1000 * targets
    return inputs.astype(dtype), targets


def trained_far_from_zero(case, dtype="float32"):
    inputs, targets = far_from_zero(case, dtype)
    net = MLP("6-64-2", "tanh", "mse", standardize=True, dtype=dtype, backend="numpy")
    net.fit(inputs, targets, 2)
    return net, inputs


def assert_equal_to_rounding(actual, expected):
    """Within the last place, plus a few roundings of the outputs' spread about their mean."""
    assert actual.dtype == expected.dtype
    epsilon = np.finfo(expected.dtype).eps
    spread = np.ptp(expected, axis=0).max()
    np.testing.assert_allclose(actual, expected, rtol=epsilon, atol=10 * epsilon * spread)


def trained_on_tables(**options):
    net = MLP("6-5-2", loss="mse", backend="numpy", **options)
    net.fit(pd.DataFrame(X, columns=INPUT_NAMES), pd.DataFrame(X[:, :2], columns=TARGET_NAMES), 1)
    return net


@fastmlp.activation
def medley(x, m):
    """Uses masks as numbers and most functions. The side that `where` drops is NaN below -1."""
    inside = (x > -1) & ~(x >= 1) | (x == 7) ^ (x != x)
    smooth = m.tanh(x) + m.logistic(x) + m.softplus(x) + m.normal_cdf(x) + m.sqrt(x * x + 1)
    return m.where(x > 0, m.log1p(x), m.expm1(m.minimum(x, 0))) + smooth / 4 + (1 - inside) * 0


@medley.derivative
def _(x, y, m):
    density = m.exp(x * x * -0.5) * 0.3989422804014327
    gate = m.logistic(x)
    smooth = 1 - m.tanh(x) ** 2 + gate * (2 - gate) + density + x / m.sqrt(x * x + 1)
    return m.where(x > 0, 1 / (1 + abs(x)), m.exp(-abs(x))) + smooth / 4
