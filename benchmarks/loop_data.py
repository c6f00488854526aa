"""What all contenders share in the jobs of own_loop.py. A workload's batch counts rows or runs."""

import numpy as np

from fastmlp.bench.workload import Workload

SIMULATED_STEPS = 1000
TRAINED_STEPS = 50


def policy_batch(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    """States, and for each row its advantage at the place of the action taken."""
    X, y = workload.data(workload.batch)
    return X, np.where(y == y.max(axis=1, keepdims=True), X[:, :1], 0)


def trajectories(workload: Workload, steps: int) -> list[np.ndarray]:
    """The starts, the states that follow, and the external inputs."""
    random, runs, state = np.random.default_rng(0), workload.batch, workload.widths[-1]
    shapes = (runs, state), (steps, runs, state), (steps, runs, workload.widths[0] - state)
    return [random.standard_normal(shape).astype(workload.dtype) for shape in shapes]


def batches_a_fit(workload: Workload) -> int:
    return max(2, int(2e9 / (TRAINED_STEPS * workload.flops)))
