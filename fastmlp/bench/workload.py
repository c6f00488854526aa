"""A training task to time, and its synthetic data."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..model.architecture import parse_layers

EPOCH_ROWS = 20_000
RUN_FLOPS = 2e10  # of one timed call: about 0.1 s on a fast core
STEP_FLOPS = 3e5  # what a step's fixed costs are worth
UPDATE_FLOPS = 100  # and what the update of one parameter is
UNIT_FLOPS = 100  # and one row's way through one unit, which is all that a narrow layer costs


class Workload(NamedTuple):
    layers: str
    batch: int
    activation: str = "relu"
    loss: str = "cross_entropy"
    dtype: str = "float32"
    entries: int = 0  # in each row of a sparse X; 0 for dense
    full_batch: bool = False

    @property
    def widths(self) -> tuple[int, ...]:
        return parse_layers(self.layers)

    @property
    def flops(self) -> int:
        """Of one step's matrix products. The first layer passes no gradient back."""
        sizes = [fan_in * fan_out for fan_in, fan_out in pairwise(self.widths)]
        first = self.entries * self.widths[1] or sizes[0]
        return 2 * self.batch * (2 * first + 3 * sum(sizes[1:]))

    @property
    def _run_steps(self) -> int:
        parameters = sum(fan_in * fan_out for fan_in, fan_out in pairwise(self.widths))
        work = self.flops + STEP_FLOPS + UPDATE_FLOPS * parameters
        work += UNIT_FLOPS * self.batch * sum(self.widths[1:])
        return int(min(4000, max(RUN_FLOPS / work, 8 if work < RUN_FLOPS / 2 else 1)))

    @property
    def rows(self) -> int:
        batches = 1 if self.full_batch else min(self._run_steps, max(2, EPOCH_ROWS // self.batch))
        return batches * self.batch

    @property
    def epochs(self) -> int:
        return max(1, self._run_steps * self.batch // self.rows)

    @property
    def steps(self) -> int:
        """In one timed call."""
        return self.epochs * self.rows // self.batch

    def data(self, rows: int | None = None) -> tuple[Any, np.ndarray]:
        random, rows = np.random.default_rng(0), rows or self.rows
        inputs, outputs = self.widths[0], self.widths[-1]
        X = random.standard_normal((rows, self.entries or inputs), dtype=self.dtype)  # type: ignore[call-overload]
        if self.entries:
            from scipy.sparse import csr_array

            band = inputs // self.entries  # one entry in each, so that none repeats
            columns = random.integers(band, size=X.shape) + band * np.arange(self.entries)
            offsets = np.arange(rows + 1, dtype="i4") * self.entries
            X = csr_array((X.ravel(), columns.ravel().astype("i4"), offsets), shape=(rows, inputs))
        if self.loss == "cross_entropy":
            return X, random.integers(outputs, size=rows)
        shape = rows, outputs // 2 if self.loss == "gaussian_nll" else outputs
        counts = self.loss in ("binary_cross_entropy", "poisson")
        return X, (random.integers(2, size=shape) if counts else random.random(shape)).astype(
            self.dtype
        )
