"""JAX with optax. A whole fit is one jitted `lax.scan`, and its compile time is left out."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fastmlp.bench.calls import Call, repeated
from fastmlp.bench.workload import Workload

ACTIVATIONS = {
    "identity": lambda x: x,
    "logistic": jax.nn.sigmoid,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
}


def _gaussian(z: Any, y: Any) -> Any:
    mean, raw = jnp.split(z, 2, axis=1)
    variance = jax.nn.softplus(raw) + 1e-6
    return (jnp.log(variance) + (mean - y) ** 2 / variance) / 2


LOSSES = {
    "cross_entropy": optax.softmax_cross_entropy_with_integer_labels,
    "mse": optax.squared_error,
    "error_energy": lambda z, y: optax.l2_loss(z, y).sum(axis=1),
    "mae": lambda z, y: abs(z - y),
    "huber": optax.huber_loss,
    "quantile": lambda z, y: jnp.maximum(0.5 * (y - z), 0.5 * (z - y)),
    "poisson": lambda z, y: jnp.exp(z) - y * z,
    "binary_cross_entropy": optax.sigmoid_binary_cross_entropy,
    "gaussian_nll": _gaussian,
}


def initial_layers(workload: Workload) -> list[tuple[Any, Any]]:
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    random, dtype = np.random.default_rng(0), workload.dtype
    return [
        (jnp.asarray(random.normal(0, i**-0.5, (i, o)), dtype), jnp.zeros(o, dtype))
        for i, o in pairwise(workload.widths)
    ]


def _setup(workload: Workload, rows: int) -> tuple[Any, ...]:
    layers, optimizer = initial_layers(workload), optax.adam(1e-3)
    act = ACTIVATIONS.get(workload.activation) or getattr(jax.nn, workload.activation)

    def loss(layers: Any, x: Any, y: Any) -> Any:
        (weight, bias), *rest = layers
        z = (
            jnp.einsum("re,reo->ro", x[0], weight[x[1]]) if workload.entries else x @ weight
        ) + bias
        for weight, bias in rest:
            z = act(z) @ weight + bias
        return LOSSES[workload.loss](z, y).mean()

    def update(state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        value, gradient = jax.value_and_grad(loss)(state[0], x, y)
        changes, moments = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], changes), moments), value

    X, y = workload.data(rows)
    X = (X.data.reshape(rows, -1), X.indices.reshape(rows, -1)) if workload.entries else X
    return update, (layers, optimizer.init(layers)), X, y


def fit(workload: Workload) -> Call:
    update, state, X, y = _setup(workload, workload.rows)
    data, random = jax.device_put((X, y)), np.random.default_rng(0)
    shuffles = workload.rows > workload.batch

    def scan(state: Any, data: Any, batches: Any) -> Any:
        def body(state: Any, rows: Any) -> Any:
            return update(state, *(jax.tree.map(lambda a: a[rows], data) if shuffles else data))

        return jax.lax.scan(body, state, batches, length=workload.steps)

    jitted = jax.jit(scan, donate_argnums=0)

    def call() -> None:
        nonlocal state
        batches = None
        if shuffles:
            orders = [random.permutation(workload.rows) for _ in range(workload.epochs)]
            batches = np.array(orders, np.int32).reshape(-1, workload.batch)
        state, losses = jitted(state, data, batches)
        losses.block_until_ready()

    return call, workload.steps


def step(workload: Workload) -> Call:
    update, state, X, y = _setup(workload, workload.batch)
    jitted = jax.jit(update, donate_argnums=0)

    def call() -> float:
        nonlocal state
        state, loss = jitted(state, X, y)
        return float(loss)

    return repeated(call, workload)
