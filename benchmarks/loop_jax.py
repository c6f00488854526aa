"""JAX in the jobs of own_loop.py. Each is jitted whole, with `lax.scan` for its loops."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fastmlp.bench.calls import Call, repeated
from fastmlp.bench.workload import Workload

from .loop_data import SIMULATED_STEPS, TRAINED_STEPS, batches_a_fit, policy_batch, trajectories
from .peer_jax import initial_layers

ADAM = optax.adam(1e-3)


def _forward(layers: Any, x: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = jnp.tanh(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def _descend(loss: Callable[..., Any], state: Any, *data: Any) -> Any:
    layers, moments = state
    changes, moments = ADAM.update(jax.grad(loss)(layers, *data), moments)
    return optax.apply_updates(layers, changes), moments


def _waiting(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    jitted, held = jax.jit(function), jax.device_put(arguments)
    return lambda: jitted(*held).block_until_ready().shape


def policy_gradient(workload: Workload) -> Call:
    layers, data = initial_layers(workload), policy_batch(workload)
    state = layers, ADAM.init(layers)

    def loss(layers: Any, X: Any, advantages: Any) -> Any:
        return -(jax.nn.log_softmax(_forward(layers, X)) * advantages).sum() / len(X)

    step = jax.jit(lambda *arguments: _descend(loss, *arguments), donate_argnums=0)

    def call() -> None:
        nonlocal state
        state = step(state, *data)
        state[0][0][0].block_until_ready()

    return repeated(call, workload)


def input_jacobian(workload: Workload) -> Call:
    jacobian = jax.vmap(jax.jacrev(_forward, 1), (None, 0))
    call = _waiting(jacobian, initial_layers(workload), workload.data(workload.batch)[0])
    return lambda: [call() for _ in range(10)], 10


def parameter_jacobian(workload: Workload) -> Call:
    def jacobian(layers: Any, X: Any) -> Any:
        parts = jax.tree.leaves(jax.vmap(jax.jacrev(_forward), (None, 0))(layers, X))
        return jnp.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)

    call = _waiting(jacobian, initial_layers(workload), workload.data(workload.batch)[0])
    return lambda: [call() for _ in range(10)], 10


def simulation(workload: Workload) -> Call:
    def simulate(layers: Any, x: Any) -> Any:
        def step(_: Any, x: Any) -> Any:
            return x.at[: workload.widths[-1]].add(0.001 * _forward(layers, x))

        return jax.lax.fori_loop(0, SIMULATED_STEPS, step, x)

    return _waiting(simulate, initial_layers(workload), workload.data(1)[0][0]), SIMULATED_STEPS


def _states(layers: Any, start: Any, inputs: Any) -> Any:
    def step(state: Any, external: Any) -> Any:
        state = _forward(layers, jnp.concatenate([state, external], axis=-1))
        return state, state

    return jax.lax.scan(step, start, inputs)[1]


def rollout(workload: Workload) -> Call:
    start, _, inputs = trajectories(workload, SIMULATED_STEPS)
    if workload.batch == 1:  # it is quicker on vectors
        start, inputs = start[0], inputs[:, 0]
    return _waiting(_states, initial_layers(workload), start, inputs), SIMULATED_STEPS


def fit_rollout(workload: Workload) -> Call:
    count = batches_a_fit(workload)

    def loss(layers: Any, start: Any, states: Any, inputs: Any) -> Any:
        return jnp.square(_states(layers, start, inputs) - states).mean()

    def fit(layers: Any, *data: Any) -> Any:
        start = layers, ADAM.init(layers)
        layers, _ = jax.lax.fori_loop(0, count, lambda _, s: _descend(loss, s, *data), start)
        return layers[0][0]

    return _waiting(fit, initial_layers(workload), *trajectories(workload, TRAINED_STEPS)), count
