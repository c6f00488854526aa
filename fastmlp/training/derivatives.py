"""Derivatives for a user's own code: of a function of the outputs, or of each output."""

from typing import Any

import numpy as np

from ..base.checks import look_up
from ..base.errors import OutOfRange
from ..base.machine import require_memory
from ..data.arrays import real_array
from ..data.columns import Columns
from ..data.dataset import Data, check_values, read_inputs
from ..data.sparse import SparseRows
from ..engines.engine import Gradients
from ..formulas.objective import ANY_REAL
from .learner import Learner


def backward(
    learner: Learner, X: Any, upstream: Any, raw: bool, step: int | None, by_inputs: bool
) -> Gradients:
    architecture = learner.architecture
    learner.require_scaling()
    learner.columns.checked(X)
    if architecture.target_width == architecture.layers[-1] and not architecture.extra_targets:
        Columns(targets=learner.columns.targets).checked(None, upstream)  # it has y's columns
    inputs = read_inputs(X, architecture)
    upstream = real_array("upstream", upstream)
    shape = len(inputs), architecture.layers[-1]
    if upstream.shape != shape:
        raise ValueError(f"upstream must have shape {shape}, not {upstream.shape}")

    def gradients() -> Gradients:
        gradient, at_inputs = learner.engine.backward(
            Data(inputs, upstream), upstream=True, raw=raw, step=step, by_inputs=by_inputs
        )
        return learner.model.layout.pack(gradient), at_inputs

    try:
        return learner.model.lock.alone(gradients)
    except OutOfRange as error:
        check_values("upstream", upstream, ANY_REAL, architecture.dtype)
        raise Data(inputs).explain(architecture, error) from None


def input_gradient(learner: Learner, X: Any, y: Any) -> np.ndarray:
    with learner.reading(X, y) as data:
        if data.sparse:
            raise ValueError("an input gradient is dense, so X must be dense too")
        _, at_inputs = learner.model.lock.alone(
            lambda: learner.engine.backward(
                data, upstream=False, raw=False, step=None, by_inputs=True
            )
        )
    assert at_inputs is not None  # since X is dense
    return at_inputs


def jacobian(learner: Learner, X: Any, by: str) -> np.ndarray:
    architecture = learner.architecture
    by_parameters = look_up("by", by, {"inputs": False, "parameters": True})
    learner.require_scaling()
    learner.columns.checked(X)
    inputs = read_inputs(X, architecture)
    width = architecture.parameter_count if by_parameters else architecture.layers[0]
    size = len(inputs) * architecture.layers[-1] * width * architecture.dtype.itemsize
    require_memory(size, "this Jacobian")
    if isinstance(inputs, SparseRows):  # the result is at least as large
        inputs = inputs.matrix.toarray()
    try:
        return learner.model.lock.read(learner.engine.jacobian, inputs, by_parameters)
    except OutOfRange as error:
        raise Data(inputs).explain(architecture, error) from None
