"""Running a network in closed loop: its input is the state, and then that step's `inputs`."""

import math
from typing import Any

import numpy as np

from ..base.checks import integer_in
from ..base.errors import DivergenceError
from ..base.machine import require_memory
from ..data.arrays import real_array
from ..data.columns import Columns
from ..data.dataset import check_values
from ..formulas.objective import ANY_REAL
from .learner import Learner


def read_start(learner: Learner, start: Any) -> np.ndarray:
    """(state,), or (runs, state) for several runs at once."""
    architecture = learner.architecture
    size, inputs = architecture.target_width, architecture.layers[0]
    if size > inputs:
        raise ValueError(f"{size} outputs cannot be fed back into {inputs} inputs")
    if names := learner.columns.inputs:
        Columns(inputs=names[:size]).checked(start)
    start = real_array("start", start)
    if start.ndim not in (1, 2) or start.shape[-1] != size or start.size == 0:
        raise ValueError(f"start must have shape ({size},) or (runs, {size}), not {start.shape}")
    check_values("start", start, ANY_REAL, architecture.dtype)
    return start


def _read_external(learner: Learner, start: np.ndarray, steps: Any, inputs: Any) -> np.ndarray:
    """(steps, runs or 1, external), from (steps, external) or (steps, runs, external)."""
    size = learner.architecture.target_width
    external = learner.architecture.layers[0] - size
    if inputs is None:
        if external > 0:
            raise ValueError(
                f"the network takes {external} external inputs: give inputs for each step"
            )
        return np.empty((integer_in("steps", steps), 1, 0))
    if names := learner.columns.inputs:
        Columns(inputs=names[size:]).checked(inputs)
    inputs = real_array("inputs", inputs)
    if inputs.ndim == 1:
        inputs = inputs[:, None]
    step_shapes = (external,), (*start.shape[:-1], external)
    if inputs.shape[1:] not in step_shapes or inputs.size == 0:
        shapes = " or ".join(f"(steps, {', '.join(map(str, s))})" for s in sorted(set(step_shapes)))
        raise ValueError(f"inputs must have shape {shapes}, not {inputs.shape}")
    if steps not in (None, len(inputs)):
        raise ValueError(f"steps is {steps}, but inputs has {len(inputs)}")
    check_values("inputs", inputs, ANY_REAL, learner.architecture.dtype)
    return inputs.reshape(len(inputs), -1, external)


def new_loop(learner: Learner, start: np.ndarray, steps: Any, inputs: Any) -> np.ndarray:
    """As `Engine.rollout` takes it, with NaN for the states to come."""
    external = _read_external(learner, start, steps, inputs)
    size = start.shape[-1]
    shape = len(external) + 1, start.size // size, learner.architecture.layers[0]
    require_memory(8 * math.prod(shape), "this rollout")
    loop = np.full(shape, np.nan)
    loop[0, :, :size] = start
    loop[:-1, :, size:] = external
    return loop


def rollout(
    learner: Learner, start: Any, steps: int | None, inputs: Any, residual: bool
) -> np.ndarray:
    """The states after each step: (steps, state), or (steps, runs, state)."""
    learner.require_scaling()
    start = read_start(learner, start)
    loop = new_loop(learner, start, steps, inputs)
    learner.model.lock.read(learner.engine.rollout, loop, residual)
    with np.errstate(over="ignore"):
        states = loop[1:, :, : start.shape[-1]].astype(learner.architecture.dtype)
    if not np.isfinite(states).all():
        step = np.isfinite(states).all(axis=(1, 2)).argmin()
        raise DivergenceError(f"the closed loop diverged: its state overflowed at step {step}")
    return states.reshape(-1, *start.shape)
