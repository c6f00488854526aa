"""fastmlp in the jobs of own_loop.py."""

from typing import Any

import numba
import numpy as np

from fastmlp.bench.calls import Call, network, repeated
from fastmlp.bench.workload import Workload

from .loop_data import SIMULATED_STEPS, TRAINED_STEPS, batches_a_fit, policy_batch, trajectories


def policy_gradient(workload: Workload, **options: Any) -> Call:
    net = network(workload, loss="cross_entropy", **options)
    X, advantages = policy_batch(workload)

    def call() -> None:
        at_logits = net.predict(X) * advantages.sum(axis=1, keepdims=True) - advantages
        net.update(net.backward(X, at_logits / len(X), logits=True, by_inputs=False)[0])

    return repeated(call, workload)


def input_jacobian(workload: Workload, **options: Any) -> Call:
    net, (X, _) = network(workload, **options), workload.data(workload.batch)
    return lambda: [net.jacobian(X).shape for _ in range(10)], 10


def parameter_jacobian(workload: Workload, **options: Any) -> Call:
    net, (X, _) = network(workload, **options), workload.data(workload.batch)
    return lambda: [net.jacobian(X, by="parameters").shape for _ in range(10)], 10


def _simulation(workload: Workload, function: Any, *arguments: Any) -> Call:
    """Each output nudges the next input, so that no two calls overlap."""
    outputs = workload.widths[-1]

    @numba.njit
    def simulate(x: Any, arguments: Any) -> None:
        out = np.empty(outputs, x.dtype)
        for _ in range(SIMULATED_STEPS):
            function(x, out, *arguments)
            for i in range(outputs):
                x[i] += 0.001 * out[i]

    X, _ = workload.data(1)
    return lambda: simulate(X[0].copy(), arguments), SIMULATED_STEPS


def simulation(workload: Workload, **options: Any) -> Call:
    return _simulation(workload, network(workload, **options).compiled())


@numba.njit(fastmath=True)
def _by_hand(x: Any, out: Any, weights: Any, biases: Any, buffers: Any) -> None:
    for layer in range(len(weights)):
        weight, bias, sums = weights[layer], biases[layer], buffers[layer]
        for j in range(len(sums)):
            sums[j] = bias[j]
        for i in range(len(x)):
            value = x[i]
            for j in range(len(sums)):
                sums[j] += value * weight[i, j]
        if layer < len(weights) - 1:
            for j in range(len(sums)):
                sums[j] = np.tanh(sums[j])
        x = sums
    for j in range(len(out)):
        out[j] = x[j]


def simulation_by_hand(workload: Workload, **options: Any) -> Call:
    net = network(workload, **options)
    arrays = (tuple(a.copy() for a in group) for group in (net.weights, net.biases, net.biases))
    return _simulation(workload, _by_hand, *arrays)


def rollout(workload: Workload, **options: Any) -> Call:
    net, (start, _, inputs) = network(workload, **options), trajectories(workload, SIMULATED_STEPS)
    return lambda: net.rollout(start, inputs=inputs), SIMULATED_STEPS


def fit_rollout(workload: Workload, **options: Any) -> Call:
    net, data = network(workload, **options), trajectories(workload, TRAINED_STEPS)
    count = batches_a_fit(workload)
    return lambda: net.fit_rollout(*data, epochs=count, batch_size=workload.batch), count
