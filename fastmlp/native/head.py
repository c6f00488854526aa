"""The operations around the output function and the loss.

They work on transposed buffers, with rows in the lanes. A narrow output then wastes no lanes,
and sums over a row need no shuffles.
"""

from ..formulas import bodies
from ..formulas.activations import identity
from ..formulas.formula import Formula
from ..formulas.objective import Loss
from .program import Matrix, Program, batch_rows
from .records import Head


class HeadOps:
    """One thread's `rows` of the last layer's `sums`, which each method overwrites with its result."""

    def __init__(
        self, program: Program, rows: range, sums: Matrix, width: int, output: Formula
    ) -> None:
        self.program, self.arena, self.rows = program, program.arena, rows
        self.sums, self.width, self.output = sums.at(rows.start), width, output

    def buffer(self, columns: int) -> Matrix:
        return self.arena.matrix(columns, len(self.rows))

    def into_lanes(self, source: Matrix, target: Matrix, columns: int) -> Matrix:
        kernel = self.arena.kernel("transpose")
        return self.program.rearrange(
            kernel, source, target, columns=columns, **batch_rows(self.rows)
        )

    def _read(self) -> Matrix:
        return self.into_lanes(self.sums, self.buffer(self.width), self.width)

    def _write(self, source: Matrix) -> None:
        kernel = self.arena.kernel("transpose")
        self.program.rearrange(
            kernel, source, self.sums, height=self.width, **batch_rows(self.rows)
        )

    def _apply(
        self,
        body: bodies.Body,
        outputs: Matrix,
        targets: Matrix,
        onto: Matrix | None = None,
        **fields: float,
    ) -> Matrix:
        """Run a formula into a new buffer, or add its results `onto` an old one."""
        results = onto or self.buffer(self.width)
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

    def predict(self) -> None:
        if self.output is not identity:
            sums = self._read()
            self._write(self._apply(bodies.output(self.output), sums, sums))

    def pull_back(self, upstream: Matrix) -> None:
        if self.output is not identity:
            upstream = self._apply(bodies.output_gradient(self.output), self._read(), upstream)
        self._write(upstream)

    def loss(
        self, loss: Loss, targets: Matrix, columns: int, weights: Matrix | None, learns: bool
    ) -> None:
        seen = {False: self._read()}  # by whether the term reads the output function's results
        slopes: dict[bool, Matrix] = {}
        for index, term in enumerate(loss.terms):
            mapped = self.output is not identity and not term.formula.on_logits
            if mapped not in seen:
                seen[True] = self._apply(bodies.output(self.output), seen[False], seen[False])
            slopes[mapped] = self._apply(
                bodies.loss_term(term.formula),
                seen[mapped],
                targets,
                slopes.get(mapped),
                weights=weights.address if weights else 0,
                target_columns=columns,
                counts=index == 0,
                factor=term.factor(self.width),
                **{f"parameter{i}": value for i, value in enumerate(term.parameters.values())},
            )
        if learns:
            if True in slopes:
                body = bodies.output_gradient(self.output)
                slopes[False] = self._apply(body, seen[False], slopes[True], slopes.get(False))
            self._write(slopes[False])
