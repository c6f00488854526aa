"""Running a network in closed loop."""

from typing import Any

import numpy as np

from ..base.checks import integer_in
from ..base.errors import DivergenceError
from ..data.arrays import real_array
from ..data.columns import Columns
from ..data.dataset import check_values
from ..formulas.objective import ANY_REAL
from .learner import Learner


def rollout(learner: Learner, start: Any, steps: int | None, inputs: Any) -> np.ndarray:
    """Feed each prediction back: the network's input is the state, then that step's `inputs`.

    `start` is (state,), or (runs, state) for several runs at once. `inputs` is (steps, external)
    or (steps, runs, external). Returns the states after each step, (steps, ..., state).
    """
    architecture = learner.architecture
    size, dtype = architecture.target_width, architecture.dtype
    external = architecture.layers[0] - size
    if external < 0:
        raise ValueError(f"{size} outputs cannot be fed back into {architecture.layers[0]} inputs")
    if names := learner.columns.inputs:
        Columns(inputs=names[:size]).checked(start)
        Columns(inputs=names[size:]).checked(inputs)
    start = real_array("start", start)
    if start.ndim not in (1, 2) or start.shape[-1] != size or start.size == 0:
        raise ValueError(f"start must have shape ({size},) or (runs, {size}), not {start.shape}")
    check_values("start", start, ANY_REAL, dtype)
    if inputs is None:
        if external > 0:
            raise ValueError(
                f"the network takes {external} external inputs: give inputs for each step"
            )
        inputs = np.empty((integer_in("steps", steps), 0))
    else:
        inputs = real_array("inputs", inputs)
        if inputs.ndim == 1:
            inputs = inputs[:, None]
        step_shapes = (external,), (*start.shape[:-1], external)
        if inputs.shape[1:] not in step_shapes or inputs.size == 0:
            raise ValueError(f"inputs must have shape (steps, {external}), not {inputs.shape}")
        if steps not in (None, len(inputs)):
            raise ValueError(f"steps is {steps}, but inputs has {len(inputs)}")
        check_values("inputs", inputs, ANY_REAL, dtype)
    states = learner.model.lock.read(_closed_loop, learner, start.reshape(-1, size), inputs)
    return states.reshape(len(inputs), *start.shape)


def _closed_loop(learner: Learner, start: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """From `start`, (runs, state), to (steps, runs, state)."""
    runs, size = start.shape
    rows = np.empty((runs, learner.architecture.layers[0]))
    rows[:, :size] = start
    states = np.empty((len(inputs), runs, size), learner.architecture.dtype)
    for step, external in enumerate(inputs):
        rows[:, size:] = external
        states[step] = learner.forward(rows)[:, :size]
        if not np.isfinite(states[step]).all():
            raise DivergenceError(f"the closed loop diverged: its state overflowed at step {step}")
        rows[:, :size] = states[step]
    return states
