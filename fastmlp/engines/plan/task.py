"""What a plan is asked to do, and how its threads divide that."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from ...base.buffers import LINE_BYTES, units
from ...model.architecture import Architecture

Goal = Literal[
    "predict",
    "evaluate",  # the loss
    "gradient",  # the loss, and its gradient by the parameters
    "backward",  # and by the inputs too
    "train",  # whole steps
    "update",  # one step from a given gradient
    "input_jacobian",
    "parameter_jacobian",
]


class Task(NamedTuple):
    """For batches of up to `rows` rows."""

    goal: Goal
    rows: int
    inputs: np.dtype
    entries: int = 0  # in an average sparse row; 0 for dense rows
    targets: np.dtype | None = None
    labelled: bool = False  # these three are as in `Data`
    weighted: bool = False
    factored: bool = False
    dropout: bool = False
    many_steps: bool = False  # in each call
    raw: bool = False  # stop before the output function
    layer: int | None = None  # stop after this hidden layer
    upstream: bool = False  # the targets are a gradient to pass back, and there is no loss
    loop: bool = False  # each batch's results go into the next; see `Engine.rollout`
    residual: bool = False  # in a loop

    @property
    def jacobian(self) -> bool:
        return self.goal in ("input_jacobian", "parameter_jacobian")

    @property
    def sparse(self) -> bool:
        return self.entries > 0

    @property
    def learns(self) -> bool:
        return self.goal not in ("predict", "evaluate")

    @property
    def updates(self) -> bool:
        return self.goal in ("train", "update")


class Split(NamedTuple):
    """Each of `groups` takes a share of the batch through the network, `block` rows at a time.

    A group has its own buffers and gradient. Its `members` threads divide each layer's inputs.
    """

    groups: int
    members: int
    block: int
    nanoseconds: float  # the cost model's estimate for one batch

    @property
    def threads(self) -> int:
        return self.groups * self.members


def divide(count: int, parts: int, unit: int = 1) -> list[range]:
    """`parts` nearly equal ranges that start on multiples of `unit`. The last may be empty."""
    pieces = units(count, unit)
    edges = [min(count, units(pieces * part, parts) * unit) for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(edges)]


def owned_inputs(architecture: Architecture, layer: int, members: int) -> list[range]:
    """Each member's inputs of a layer, in whole cache lines."""
    return divide(architecture.layers[layer], members, LINE_BYTES // architecture.dtype.itemsize)
