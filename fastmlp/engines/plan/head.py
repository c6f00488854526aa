"""The operations around the output function and the loss.

They work on transposed buffers, with rows in the lanes. A narrow output then wastes no lanes,
and sums over a row need no shuffles.
"""

from typing import Any

import numpy as np

from ...data.dataset import target_range
from ...formulas import bodies
from ...formulas.activations import identity
from ...formulas.losses import NON_NEGATIVE
from ...formulas.objective import ANY_REAL, Range
from ...model.affine import Affine
from ...model.model import Model
from ..kernels.records import Head
from .cost import Task
from .program import Matrix, Program, batch_rows


class HeadOps:
    """For one thread's `rows`. Predictions or gradients overwrite their `sums`."""

    def __init__(
        self, model: Model, task: Task, program: Program, rows: range, sums: Matrix, width: int
    ) -> None:
        self.model, self.task, self.program, self.arena = model, task, program, program.arena
        self.rows, self.sums, self.width = rows, sums, width
        final = not task.raw and task.layer is None
        self.output = model.architecture.output if final else identity
        self.scaling = model.output_scaling if final else None

    def emit(self) -> None:
        if self.task.goal == "predict":
            self._predict()
        elif self.task.upstream:
            self._pull_back()
        else:
            self._loss()

    def _buffer(self, columns: int) -> Matrix:
        return self.arena.matrix(columns, len(self.rows))

    def _into_lanes(self, source: Matrix, columns: int) -> Matrix:
        return self.program.transpose(
            source, self._buffer(columns), columns=columns, **batch_rows(self.rows)
        )

    def _into_sums(self, source: Matrix) -> None:
        self.program.transpose(source, self.sums, height=self.width, **batch_rows(self.rows))

    def _gather(
        self, array: str, dtype: Any, columns: int, scaling: Affine | None, limits: Range = ANY_REAL
    ) -> Matrix:
        buffer = self._buffer(1).T if columns == 1 else self.arena.matrix(len(self.rows), columns)
        self.program.move(
            "gather", array, buffer, self.rows, range(columns), scaling, limits, dtype
        )
        return buffer.T if columns == 1 else self._into_lanes(buffer, columns)

    def _apply(
        self,
        body: bodies.Body,
        outputs: Matrix,
        targets: Matrix,
        onto: Matrix | None = None,
        **fields: float,
    ) -> Matrix:
        """Run a formula into a new buffer, or add its results `onto` an old one."""
        results = onto or self._buffer(self.width)
        op = Head(
            self.arena.formula(body),
            outputs=outputs.address,
            targets=targets.address,
            results=results.address,
            stride=outputs.stride,
            columns=self.width,
            accumulate=onto is not None,
            **{"factor": 1, "target_columns": self.width, **fields, **batch_rows(self.rows)},
        )
        self.program.block_ops.append(op)
        return results

    def _predict(self) -> None:
        if self.output is not identity:
            sums = self._into_lanes(self.sums, self.width)
            self._into_sums(self._apply(bodies.output(self.output), sums, sums))
        self.program.move(
            "scatter", "outputs", self.sums, self.rows, range(self.width), self.scaling
        )

    def _pull_back(self) -> None:
        scaling = self.scaling.derivative if self.scaling else None
        slopes = self._gather("targets", self.task.targets, self.width, scaling)
        if self.output is not identity:
            sums = self._into_lanes(self.sums, self.width)
            slopes = self._apply(bodies.output_gradient(self.output), sums, slopes)
        self._into_sums(slopes)

    def _loss(self) -> None:
        task, architecture = self.task, self.model.architecture
        columns = 1 if task.labelled else architecture.target_width
        limits = target_range(architecture, task.labelled)
        targets = self._gather("targets", task.targets, columns, self.model.target_scaling, limits)
        weights = (
            task.weighted and self._gather("weights", np.dtype("f8"), 1, None, NON_NEGATIVE).address
        )
        factors = (
            task.factored and self._gather("factors", np.dtype("f8"), 1, None, NON_NEGATIVE).address
        )
        # Both by whether a term reads the output function's results or the sums themselves.
        seen = {False: self._into_lanes(self.sums, self.width)}
        slopes: dict[bool, Matrix] = {}
        for index, term in enumerate(architecture.loss.terms):
            mapped = self.output is not identity and not term.formula.on_logits
            if mapped not in seen:
                seen[True] = self._apply(bodies.output(self.output), seen[False], seen[False])
            slopes[mapped] = self._apply(
                bodies.loss_term(term.formula),
                seen[mapped],
                targets,
                slopes.get(mapped),
                weights=int(weights),
                factors=int(factors),
                target_columns=0 if task.labelled else columns,
                counts=index == 0,
                factor=term.factor(self.width),
                **{f"parameter{i}": value for i, value in enumerate(term.parameters.values())},
            )
        if task.learns:
            if True in slopes:
                body = bodies.output_gradient(self.output)
                slopes[False] = self._apply(body, seen[False], slopes[True], slopes.get(False))
            self._into_sums(slopes[False])
