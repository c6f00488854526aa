import pickle

import numpy as np
import pandas as pd
import pytest

from fastmlp import MLP, SGD, DivergenceError, Perceptron

from .helpers import assert_close

BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@pytest.mark.parametrize(("activation", "off"), [("heaviside", 0), ("signum", -1)])
def test_the_perceptron_learns_and_and_or_but_not_xor(backend, activation, off):
    both = np.where(np.stack([BITS.all(axis=1), BITS.any(axis=1)], axis=1), 1, off)
    gates = Perceptron(2, 2, activation, backend=backend).fit(BITS, both)
    assert gates.converged
    np.testing.assert_array_equal(gates.predict(BITS), both)
    xor = Perceptron(2, 1, activation, backend=backend).fit(BITS, [off, 1, 1, off], epochs=50)
    assert not xor.converged
    assert repr(xor) == "Perceptron(2-1, did not converge in 50 epochs)"


def test_rosenblatts_rule(backend):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((30, 3)), random.choice([-1, 1], 30)
    weights, threshold, errors = np.zeros(3), 0.0, [0, 0]
    for epoch in range(2):
        for x, desired in zip(X, y, strict=True):
            error = desired - (1 if x @ weights >= threshold else -1)
            weights, threshold = weights + 0.25 * error * x, threshold - 0.25 * error
            errors[epoch] += error != 0
    unit = Perceptron(3, 1, "signum", 0.25, backend=backend).fit(X, y, 2)
    assert_close(unit.weights[:, 0], weights, 1e-14)
    assert (unit.threshold, unit.errors) == (threshold, errors)


def test_a_mcculloch_pitts_neuron():
    neuron = Perceptron(2, weights=[1, 1], threshold=2)
    assert neuron.predict(BITS)[:, 0].tolist() == [0, 0, 0, 1]
    neuron.threshold = 1
    assert neuron.predict(BITS)[:, 0].tolist() == [0, 1, 1, 1]
    with pytest.raises(ValueError, match=r"y\[0\] is -1, not 1 or 0"):
        neuron.fit(BITS, [-1, 1, 1, 1])


def test_a_perceptrons_weights_can_be_edited_swapped_and_put_back():
    neuron = Perceptron(2, weights=[1, 1], threshold=2)
    weights, threshold = neuron.weights, neuron.threshold
    neuron.threshold = 3
    weights[0] = 3
    assert neuron.predict(BITS)[:, 0].tolist() == [0, 0, 1, 1]
    neuron.weights = 0
    assert not neuron.predict(BITS).any()
    neuron.weights, neuron.threshold = weights, threshold
    assert (neuron.weights.tolist(), neuron.threshold) == ([[3], [1]], 2)


def test_a_perceptron_checks_column_names():
    X = pd.DataFrame(BITS, columns=["a", "b"])
    y = pd.DataFrame({"and": X.a & X.b, "or": X.a | X.b})
    gates = pickle.loads(pickle.dumps(Perceptron(2, 2).fit(X, y)))
    with pytest.raises(ValueError, match="X's columns differ"):
        gates.predict(X[["b", "a"]])
    with pytest.raises(ValueError, match="y's columns differ"):
        gates.fit(X, y[["or", "and"]])
    np.testing.assert_array_equal(gates.predict(X), y)


def test_the_delta_rule(backend):
    net = MLP(
        "3-4-2",
        "logistic",
        "error_energy",
        SGD(0.3),
        output="logistic",
        dtype="float64",
        backend=backend,
    )
    x, desired = np.array([0.2, -0.7, 1.1]), np.array([0.9, 0.1])
    first, second = (w.copy() for w in net.weights)
    hidden = 1 / (1 + np.exp(-x @ first))
    output = 1 / (1 + np.exp(-hidden @ second))
    output_delta = (desired - output) * output * (1 - output)
    hidden_delta = (second @ output_delta) * hidden * (1 - hidden)
    assert net.step([x], [desired]) == pytest.approx(np.sum((desired - output) ** 2) / 2)
    assert_close(net.weights[1] - second, 0.3 * np.outer(hidden, output_delta), 1e-12)
    assert_close(net.weights[0] - first, 0.3 * np.outer(x, hidden_delta), 1e-12)
    assert_close(net.biases[0], 0.3 * hidden_delta, 1e-12)


def test_rollout_follows_a_linear_plant(backend):
    A, B, inputs = (
        np.array([[0.9, 0.2], [-0.2, 0.9]]),
        np.array([[0.0, 0.5]]),
        np.sin(np.arange(20)),
    )
    net = MLP("3-2", loss="mse", dtype="float64", backend=backend)
    net.weights, states = [np.vstack([A, B])], [np.array([1.0, 0])]
    for u in inputs:
        states.append(states[-1] @ A + u * B[0])
    assert_close(net.rollout([1, 0], inputs=inputs), np.array(states[1:]), 1e-14)
    assert_close(net.rollout([[5, 5], [1, 0]], inputs=inputs)[:, 1], np.array(states[1:]), 1e-14)
    with pytest.raises(ValueError, match="takes 1 external"):
        net.rollout([1, 0], 5)


def test_rollout_without_inputs():
    net = MLP("1-1", loss="mse")
    net.weights = [[[2]]]
    assert net.rollout([1], 3).tolist() == [[2], [4], [8]]
    with pytest.raises(DivergenceError, match="step 127"):
        net.rollout([1], 200)
