"""Running a network in closed loop."""

from typing import Any

import numpy as np

from ..base.checks import integer_in
from ..base.errors import DivergenceError
from ..data.arrays import real_array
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
    external, start = architecture.layers[0] - size, real_array("start", start)
    if external < 0:
        raise ValueError(f"{size} outputs cannot be fed back into {architecture.layers[0]} inputs")
    if start.ndim not in (1, 2) or start.shape[-1] != size or not start.size:
        raise ValueError(f"start must have shape ({size},) or (runs, {size}), not {start.shape}")
    check_values("start", start, ANY_REAL, dtype)
    if inputs is None and not external:
        inputs = np.empty((integer_in("steps", steps), 0))
    elif inputs is None:
        raise ValueError(f"the network takes {external} external inputs: give inputs for each step")
    else:
        inputs = real_array("inputs", inputs)
        inputs = inputs[:, None] if inputs.ndim == 1 else inputs
        if inputs.shape[1:] not in ((external,), (*start.shape[:-1], external)) or not inputs.size:
            raise ValueError(f"inputs must have shape (steps, {external}), not {inputs.shape}")
        if steps not in (None, len(inputs)):
            raise ValueError(f"steps is {steps}, but inputs has {len(inputs)}")
        check_values("inputs", inputs, ANY_REAL, dtype)

    rows = np.empty((start.size // size, size + external))
    rows[:, :size] = start
    states = np.empty((len(inputs), len(rows), size), dtype)
    for step, driven in enumerate(inputs):
        rows[:, size:] = driven
        rows[:, :size] = states[step] = learner.forward(rows)[:, :size]
        if not np.isfinite(states[step]).all():
            raise DivergenceError(f"the closed loop diverged: its state overflowed at step {step}")
    return states.reshape(len(inputs), *start.shape)
