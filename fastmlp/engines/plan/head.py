"""The operations around the output function and the loss.

They work on transposed buffers, (outputs, rows), with rows in the lanes. A narrow output then
wastes no lanes, and sums over a row need no shuffles.
"""

from collections.abc import Iterator

import numpy as np

from ...data.dataset import target_range
from ...formulas import bodies
from ...formulas.activations import identity
from ...formulas.losses import NON_NEGATIVE
from ...formulas.objective import ANY_REAL, Range
from ...model.affine import Affine
from ...model.model import Model
from ..kernels.records import Head
from .activating import Share
from .arena import NOWHERE, Matrix
from .program import batch_rows
from .task import Task


class HeadOps:
    """For one member's rows of the last layer."""

    def __init__(self, model: Model, task: Task, share: Share) -> None:
        self.model = model
        self.task = task
        self.program = share.program
        self.rows = share.rows
        self.sums = share.values
        self.width = len(share.columns)
        reaches_the_end = not task.raw and task.layer is None
        self.output = model.architecture.output if reaches_the_end else identity
        self.scaling = model.output_scaling if reaches_the_end else None

    def add(self) -> Matrix:
        """Returns the gradient at the sums, as a turned block, or NOWHERE if none is needed."""
        if self.task.goal == "predict":
            self._predict()
            return NOWHERE
        return (self._pull_back() if self.task.upstream else self._loss()).T

    def _buffer(self, columns: int) -> Matrix:
        return self.program.arena.matrix(columns, len(self.rows))

    def _into_lanes(self, block: Matrix, columns: int) -> Matrix:
        return self.program.in_layout(block, True, self.rows, columns).T

    def _gather(
        self,
        array: str,
        dtype: np.dtype | None,
        columns: int,
        scaling: Affine | None = None,
        limits: Range = ANY_REAL,
    ) -> Matrix:
        """One of the job's arrays, with rows in the lanes. A single column lands there directly."""
        assert dtype is not None
        program = self.program
        if columns == 1:
            buffer = self._buffer(1)
            program.gather(array, dtype, buffer.T, self.rows, range(1), scaling, limits)
            return buffer
        buffer = program.arena.matrix(len(self.rows), columns)
        program.gather(array, dtype, buffer, self.rows, range(columns), scaling, limits)
        return self._into_lanes(buffer, columns)

    def _apply(
        self,
        body: bodies.Body,
        outputs: Matrix,
        targets: Matrix,
        onto: Matrix | None = None,
        **fields: float,
    ) -> Matrix:
        """Run a formula into a new buffer, or add its results `onto` an old one."""
        results = self._buffer(self.width) if onto is None else onto
        op = Head(
            self.program.arena.formula(body),
            outputs=outputs.address,
            targets=targets.address,
            results=results.address,
            stride=outputs.stride,
            columns=self.width,
            **{"accumulate": onto is not None, "factor": 1, "target_columns": self.width} | fields,
            **batch_rows(self.rows),
        )
        self.program.block_ops.append(op)
        return results

    def _predictions(self, sums: Matrix) -> Matrix:
        return self._apply(bodies.output(self.output), sums, sums)

    def _predict(self) -> None:
        results = self.sums
        if self.output is not identity:
            results = self._predictions(self._into_lanes(self.sums, self.width)).T
        results = self.program.in_layout(results, False, self.rows, self.width)
        if self.task.loop:
            state = range(self.model.architecture.target_width)
            op = self.program.feed_back(results, self.rows, state, self.scaling, addend="inputs")
            op.residual = self.task.residual
        else:
            self.program.scatter(results, self.rows, range(self.width), self.scaling)

    def gradients_of_outputs(self, deltas: Matrix) -> Iterator[int]:
        """Yields each output in turn, once `deltas` holds its gradient at the sums."""
        sums, slopes = self._into_lanes(self.sums, self.width), self._buffer(self.width)
        for output in range(self.width):
            label = self.program.arena.filled(len(self.rows), output)  # as a target, it is one-hot
            factor = self.scaling.scale[output] if self.scaling else 1
            body = bodies.output_gradient(self.output)
            self._apply(
                body, sums, label, slopes, accumulate=False, target_columns=0, factor=factor
            )
            self.program.copy_turned(slopes.T, deltas, self.rows, self.width)
            yield output

    def _pull_back(self) -> Matrix:
        scaling = self.scaling.derivative if self.scaling else None
        slopes = self._gather("targets", self.task.targets, self.width, scaling)
        if self.output is identity:
            return slopes
        sums = self._into_lanes(self.sums, self.width)
        return self._apply(bodies.output_gradient(self.output), sums, slopes)

    def _loss(self) -> Matrix:
        task, architecture = self.task, self.model.architecture
        columns = 1 if task.labelled else architecture.target_width
        limits = target_range(architecture, task.labelled)
        targets = self._gather("targets", task.targets, columns, self.model.target_scaling, limits)
        shared = {"target_columns": 0 if task.labelled else columns}
        if extras := architecture.extra_targets:
            shared["extras"] = self._gather("extras", np.dtype("f8"), extras).address
        for name, given in (("weights", task.weighted), ("factors", task.factored)):
            if given:
                shared[name] = self._gather(name, np.dtype("f8"), 1, limits=NON_NEGATIVE).address

        def add_term(index: int, seen: Matrix, slopes: Matrix | None) -> Matrix:
            term = architecture.loss.terms[index]
            parameters = {f"parameter{i}": each for i, each in enumerate(term.parameters.values())}
            return self._apply(
                bodies.loss_term(term.formula),
                seen,
                targets,
                slopes,
                counts=index == 0,  # each row's weight counts once
                factor=term.factor(self.width),
                **shared,
                **parameters,
            )

        # A term reads either the sums or the predictions, and its slopes add up at the same place.
        sums, at_sums = self._into_lanes(self.sums, self.width), None
        predictions, at_predictions = None, None
        for index, term in enumerate(architecture.loss.terms):
            if self.output is identity or term.formula.on_logits:
                at_sums = add_term(index, sums, at_sums)
            else:
                predictions = predictions or self._predictions(sums)
                at_predictions = add_term(index, predictions, at_predictions)
        if not task.learns:
            return NOWHERE
        if at_predictions is not None:
            body = bodies.output_gradient(self.output)
            at_sums = self._apply(body, sums, at_predictions, at_sums)
        assert at_sums is not None
        return at_sums
