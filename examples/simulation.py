"""A learned force inside a Numba simulation, with no Python between the steps."""

import numba
import numpy as np

import fastmlp


@numba.njit
def true_force(state, out):
    """A stiffening spring, with drag."""
    position, speed = state[0], state[1]
    out[0] = -position - 0.5 * position**3 - 0.2 * speed * abs(speed)


@numba.njit(parallel=True)
def simulate(force, starts, steps):
    ends = starts.copy()
    for particle in numba.prange(len(ends)):
        state, out = ends[particle], np.empty(1)
        for _ in range(steps):
            force(state, out)
            state[1] += 0.01 * out[0]
            state[0] += 0.01 * state[1]
    return ends


random = np.random.default_rng(0)
X, y = random.uniform(-2, 2, (4000, 2)), np.empty((4000, 1))
for state, out in zip(X, y, strict=True):
    true_force(state, out)
net = fastmlp.MLP("2-32-32-1", "silu", "mse", fastmlp.Adam(0.01), schedule=fastmlp.CosineDecay(200))
net.fit(X, y, epochs=200)

starts = random.uniform(-1, 1, (1000, 2))
error = abs(simulate(net.compiled(), starts, 500) - simulate(true_force, starts, 500)).max()
print(f"largest error after 500 steps: {error:.4f}")
