"""Random networks, options and sequences of calls, against NumPy and between guard pages.

FASTMLP_FUZZ_CASES and FASTMLP_FUZZ_SEED give a longer or another run.
"""

import copy
import os

import numpy as np
import scipy.sparse
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from fastmlp import MLP, SGD, Adam, AdamW

from .helpers import assert_close, forced_split, guard_pages, guarded_zeros, targets_for

# Rounding can put a sum on either side of a kink, so kinked functions run in float64 only.
SMOOTH = ["identity", "tanh", "logistic", "gelu", "silu", "softplus", "elu"]
LOSSES = [
    "cross_entropy",
    "mse",
    "huber",
    "binary_cross_entropy",
    "poisson",
    "gaussian_nll",
    "error_energy",
]
OPTIMIZERS = [
    SGD(0.002),
    SGD(0.002, 0.9),
    SGD(0.002, 0.5, True, 0.1),
    Adam(eps=1e-3),
    AdamW(eps=1e-3),
]
CALLS = [
    "fit",
    "step",
    "predict",
    "evaluate",
    "gradient",
    "backward",
    "hidden",
    "copy",
    "edit",
    "bad",
]
widths = st.integers(1, 140) | st.sampled_from([1, 2, 3, 15, 16, 17, 63, 64, 65])


@st.composite
def networks(draw):
    loss, dtype = draw(st.sampled_from(LOSSES)), draw(st.sampled_from(["float32", "float64"]))
    layers = draw(st.lists(widths, min_size=2, max_size=5))
    layers[-1] += (
        layers[-1] % 2 if loss == "gaussian_nll" else layers[-1] == 1 and loss == "cross_entropy"
    )
    functions = st.sampled_from(SMOOTH + ["relu", "leaky_relu"] * (dtype == "float64"))
    return {
        "layers": layers,
        "activation": [draw(functions) for _ in layers[2:]],
        "loss": loss,
        "optimizer": draw(st.sampled_from(OPTIMIZERS)),
        "dropout": draw(st.sampled_from([0, 0.3])),
        "l2": draw(st.sampled_from([0, 0.01])),
        # These losses are steep enough to make an unclipped run chaotic.
        "clip_norm": 1.0 if loss in LOSSES[-3:] else draw(st.sampled_from([None, 0.3])),
        "dtype": dtype,
    }


calls = st.tuples(
    st.sampled_from(CALLS),
    st.integers(1, 150),  # rows
    st.integers(4, 160),  # batch size
    st.sampled_from(["f4", "f8", "i1", "fortran", "sparse"]),
    st.booleans(),  # sample weights
)
splits = st.tuples(st.integers(1, 3), st.integers(1, 2), st.sampled_from([None, 48]))


def guarded(array, at_end):
    copied = guarded_zeros(array.size, array.dtype, at_end).reshape(array.shape)
    copied[...] = array
    return copied


def perform(net, name, X, y, weights, batch):
    match name:
        case "fit":
            return [net.fit(X, y, 1, batch, sample_weight=weights).loss]
        case "step":
            return [net.step(X, y, weights)]
        case "evaluate":
            return [net.evaluate(X, y, weights)["loss"]]
        case "gradient":
            return net.loss_and_gradient(X, y, weights)
        case "backward":
            upstream = np.cos(np.arange(X.shape[0] * net.layers[-1])).reshape(X.shape[0], -1)
            return [
                each for each in net.backward(X, upstream, dropout_step=batch) if each is not None
            ]
        case "hidden" if len(net.layers) > 2:
            return [net.hidden(X, batch % (len(net.layers) - 2))]
        case "edit":
            net.weights[0] *= 0.5
        case "bad":
            try:
                net.fit(X, np.where(np.arange(len(y)) == len(y) // 2, np.nan, y.T).T, 1, batch)
            except ValueError:
                return []
            raise AssertionError("NaN was accepted")
    return [net.predict(X)]


def assert_same_changes(nets, before, tolerance):
    """A step is small beside the weights, so a tolerance on those would pass a skipped update."""
    layout, changes = nets[0]._learner.model.layout, []
    for net, old in zip(nets, before, strict=True):
        flat = np.zeros(layout.size)
        layout.unpack(net.get_parameters().astype("f8") - old, flat)
        changes.append(layout.views(flat))
    rounding = 8 * np.finfo(nets[0].dtype).eps * abs(before[1]).max()
    for name, expected in changes[1].items():
        allowed = 5 * tolerance * abs(expected).max() + rounding
        np.testing.assert_allclose(changes[0][name], expected, rtol=0, atol=allowed, err_msg=name)


@seed(int(os.environ.get("FASTMLP_FUZZ_SEED", 0)))
@settings(
    max_examples=int(os.environ.get("FASTMLP_FUZZ_CASES", 300)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    options=networks(),
    sequence=st.lists(calls, min_size=1, max_size=4),
    split=splits,
    at_end=st.booleans(),
)
def test_any_sequence_of_calls_agrees_with_numpy(native, options, sequence, split, at_end):
    random, tolerance = np.random.default_rng(0), 2e-3 if options["dtype"] == "float32" else 1e-8
    with forced_split(*split), guard_pages(at_end):
        nets = [MLP(**options, backend=name) for name in (native, "numpy")]
        for name, rows, batch, form, weighted in sequence:
            X = random.standard_normal((rows, nets[0].layers[0]))
            if form == "sparse":
                X = scipy.sparse.csr_array(X * (X > 1))
            else:
                X = guarded(X.T, at_end).T if form == "fortran" else guarded(X.astype(form), at_end)
            y = guarded(targets_for(options["loss"], rows, nets[0].layers[-1], random), at_end)
            weights = guarded(random.random(rows) + 0.1, at_end) if weighted else None
            nets = copy.deepcopy(nets) if name == "copy" else nets
            before = [net.get_parameters() for net in nets]
            results = [perform(net, name, X, y, weights, batch) for net in nets]
            for actual, expected in zip(*results, strict=True):
                assert_close(actual, expected, tolerance)
            assert_same_changes(nets, before, tolerance)
