"""The operations that take one block of rows through the network and back, for one group."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data import NON_NEGATIVE, Data, finite_range
from ..formulas import bodies
from ..formulas.activations import identity
from ..formulas.objective import ANY_REAL, Range
from ..machine import LINE_BYTES
from ..model import Affine, Model
from .cost import Task, divide, grid
from .head import HeadOps
from .program import Arena, Finish, Matrix, Program, batch_rows
from .records import BARRIER, Activate, Job, Move, Op, SparseProduct

PREFETCH_LINES = 48  # how far the gather reads ahead


def parameters(model: Model, base: int, layer: int) -> tuple[Matrix, Matrix]:
    """A layer's weights and its bias (every row the same), in a flat buffer at `base`."""
    layout, itemsize = model.layout, model.architecture.dtype.itemsize
    weights = Matrix(
        base + layout.weight_offsets[layer] * itemsize, layout.strides[layer], itemsize
    )
    return weights, Matrix(base + layout.bias_offsets[layer] * itemsize, 0, itemsize)


class Group:
    """Threads that share a block's buffers. A stage is work that they do between two barriers."""

    def __init__(
        self, model: Model, task: Task, arena: Arena, job: int, block: int, members: list[Program]
    ) -> None:
        self.model, self.task, self.arena, self.job = model, task, arena, job
        self.block, self.members = block, members
        self.architecture = architecture = model.architecture
        self.layers = architecture.layers[: None if task.layer is None else task.layer + 2]
        self.line = LINE_BYTES // arena.dtype.itemsize
        # values[l] is layer l's input. deltas[l] first holds its slopes, then its gradient.
        sizes = [1 if task.sparse else self.layers[0], *self.layers[1:]]
        self.values = [arena.matrix(block, width) for width in sizes]
        inner = [arena.matrix(block, width) for width in self.layers[1:-1] if task.learns]
        self.deltas = [self.values[0], *inner, self.values[-1]]
        self.row_parts = divide(block, len(members), arena.lanes)
        self._last_rows: list[range] | None = None

    def barrier(self) -> None:
        if len(self.members) > 1:
            for member in self.members:
                member.block_ops.append(Op(kind=BARRIER))
        self._last_rows = None

    def _by_rows(self, parts: list[range]) -> Iterator[tuple[Program, range]]:
        """A stage that divides whole rows. It needs no barrier if the last divided them alike."""
        if self._last_rows != parts and self.members[0].block_ops:
            self.barrier()
        self._last_rows = parts
        return ((member, rows) for member, rows in zip(self.members, parts, strict=True) if rows)

    def _grid(self, width: int) -> tuple[int, list[range]]:
        """How many ways a product with `width` columns divides its rows, and its columns' parts."""
        lanes = self.arena.lanes
        row_parts, column_parts, _ = grid(self.block, -(-width // lanes), len(self.members), lanes)
        return row_parts, divide(width, column_parts, self.line)

    def _cells(
        self, rows: list[range], columns: list[range]
    ) -> Iterator[tuple[Program, range, range]]:
        cells = ((r, c) for r in rows for c in columns)
        return ((m, r, c) for m, (r, c) in zip(self.members, cells, strict=True) if r and c)

    def _move(
        self, kernel: str, array: str, buffer: Matrix, rows: range, columns: int,
        scaling: Affine | None, limits: Range = ANY_REAL, **options: Any,
    ) -> Move:  # fmt: skip
        arena = self.arena
        low, high = finite_range(limits, arena.dtype)
        return Move(
            arena.kernel(kernel, scaled=scaling is not None, **options),
            array=self.job + getattr(Job, array).offset,
            buffer=buffer.at(rows.start).address,
            shift=arena.hold(scaling.shift) if scaling else 0,
            scale=arena.hold(scaling.scale) if scaling else 0,
            stride=buffer.stride,
            columns=columns,
            lookahead=min(16, 1 + PREFETCH_LINES * self.line // columns),
            low=low,
            high=high,
            **batch_rows(rows),
        )

    def forward(self) -> None:
        task, lanes = self.task, self.arena.lanes
        if isinstance(task.inputs, np.dtype):
            few = self.block < lanes * len(self.members)
            for member, rows in self._by_rows(
                divide(self.block, len(self.members), 1 if few else lanes)
            ):
                place = self.values[0], rows, self.layers[0], self.model.input_scaling
                member.block_ops.append(
                    self._move("gather", "inputs", *place, source=task.inputs.str[1:])
                )
        for layer, width in enumerate(self.layers[1:]):
            weights, bias = parameters(self.model, self.model.planes.ctypes.data, layer)
            row_parts, columns = self._grid(width)
            if len(columns) == 1 or (layer == 0 and task.sparse):
                cells: Any = [(m, r, range(width)) for m, r in self._by_rows(self.row_parts)]
            else:
                self.barrier()
                cells = self._cells(divide(self.block, row_parts, lanes), columns)
            for member, rows, part in cells:
                a, b = self.values[layer].at(rows.start), weights.at(0, part.start)
                c, start = self.values[layer + 1].at(rows.start, part.start), bias.at(0, part.start)
                finish, depth = self._activation(layer, rows, part.start), self.layers[layer]
                if layer == 0 and task.sparse:  # the bias, then the entries, then the activation
                    member.product(a, b, c, rows, width, start=start)
                    member.block_ops.append(self._sparse(c, b, rows, range(depth), gradient=False))
                    member.block_ops += [finish(0, width)] if finish else []
                else:
                    member.product(
                        a, b, c, rows, len(part), depth=depth, start=start, finish=finish
                    )

    def _rate(self, layer: int) -> float:
        return self.architecture.dropout[layer] if self.task.dropout else 0.0

    def _is_linear(self, layer: int) -> bool:
        activations = self.architecture.activations
        return layer == len(activations) or (
            activations[layer] is identity and not self._rate(layer)
        )

    def _activation(self, layer: int, rows: range, first_column: int) -> Finish | None:
        if self._is_linear(layer):
            return None
        rate, values = self._rate(layer), self.values[layer + 1]
        mode = "dropout" if rate else "train" if self.task.learns else "predict"
        kernel = self.arena.formula(bodies.activate(self.architecture.activations[layer], mode))
        # Dropout always writes slopes. Without a backward pass they go to a buffer nobody reads.
        unread = (
            self.arena.matrix(self.block, self.layers[layer + 1])
            if rate and not self.task.learns
            else values
        )
        slopes = self.deltas[layer + 1] if self.task.learns else unread
        return lambda column, columns: Activate(
            kernel,
            values=values.at(rows.start, first_column + column).address,
            slopes=slopes.at(rows.start, first_column + column).address,
            stride=values.stride,
            columns=columns,
            first_column=first_column + column,
            key=self.model.dropout_key ^ layer << 24,
            rate=rate,
            **batch_rows(rows),
        )

    def _sparse(
        self, dense: Matrix, table: Matrix, rows: range, features: range, gradient: bool
    ) -> Any:
        scaling = self.model.input_scaling
        return SparseProduct(
            self.arena.kernel("sparse", gradient=gradient),
            dense=dense.address,
            table=table.address,
            scale=self.arena.hold(scaling.scale) if scaling else 0,
            dense_stride=dense.stride,
            table_stride=table.stride,
            columns=self.layers[1],
            first_feature=features.start,
            last_feature=features.stop,
            **batch_rows(rows),
        )

    def head(self) -> None:
        """From the last sums to the predictions, or to the loss and the sums' gradient."""
        task, sums, width = self.task, self.values[-1], self.layers[-1]
        final = not task.raw and task.layer is None
        scaling = self.model.output_scaling if final else None
        for member, rows in self._by_rows(self.row_parts):
            head = HeadOps(
                member, rows, sums, width, self.architecture.output if final else identity
            )
            if task.goal == "predict":
                head.predict()
                member.block_ops.append(
                    self._move("scatter", "outputs", sums, rows, width, scaling)
                )
            elif task.upstream:
                upstream = scaling.derivative if scaling else None
                head.pull_back(self._gather_columns(head, "targets", task.targets, width, upstream))
            else:
                limits = Data(None, labelled=task.labelled).target_range(self.architecture)
                columns = 1 if task.labelled else self.architecture.target_width
                place = columns, self.model.target_scaling, limits
                targets = self._gather_columns(head, "targets", task.targets, *place)
                weights = None
                if task.weighted:
                    weights = self._gather_columns(
                        head, "weights", np.dtype("f8"), 1, None, NON_NEGATIVE
                    )
                head.loss(
                    self.architecture.loss,
                    targets,
                    0 if task.labelled else columns,
                    weights,
                    task.learns,
                )

    def _gather_columns(
        self,
        head: HeadOps,
        array: str,
        dtype: Any,
        columns: int,
        scaling: Affine | None,
        limits: Range = ANY_REAL,
    ) -> Matrix:
        """Gather into a (columns, rows) buffer. One column needs no transpose."""
        rows, target = head.rows, head.buffer(columns)
        buffer = target.T if columns == 1 else self.arena.matrix(len(rows), columns)
        place = buffer.at(-rows.start), rows, columns, scaling, limits
        head.program.block_ops.append(self._move("gather", array, *place, source=dtype.str[1:]))
        return target if columns == 1 else head.into_lanes(buffer, target, columns)

    def backward(self, gradient: int | None, update: Any) -> None:
        """Sum gradients into the flat buffer at `gradient`, or else hand their strips to `update`.

        A layer's weights change one stage after the deltas have passed through them.
        """
        last = len(self.layers) - 2
        for layer in range(last, 0, -1):
            self._pass_deltas(layer)
            if layer < last:
                self._weight_gradient(layer + 1, gradient, update)
            self.barrier()
        for layer in range(min(last, 1), -1, -1):
            self._weight_gradient(layer, gradient, update)
        if self.task.goal == "backward":
            self.barrier()  # the input gradient overwrites the inputs
            self._pass_deltas(0)
            self.barrier()
            scaling = self.model.input_scaling
            for member, rows in self._by_rows(self.row_parts):
                place = (
                    self.deltas[0],
                    rows,
                    self.layers[0],
                    scaling.derivative if scaling else None,
                )
                member.block_ops.append(self._move("scatter", "outputs", *place))

    def _pass_deltas(self, layer: int) -> None:
        weights, _ = parameters(self.model, self.model.planes.ctypes.data, layer)
        row_parts, columns = self._grid(self.layers[layer])
        gated = layer > 0 and not self._is_linear(layer - 1)
        for member, rows, part in self._cells(
            divide(self.block, row_parts, self.arena.lanes), columns
        ):
            a, b = self.deltas[layer + 1].at(rows.start), weights.T.at(0, part.start)
            c = self.deltas[layer].at(rows.start, part.start)
            member.product(a, b, c, rows, len(part), depth=self.layers[layer + 1], gated=gated)

    def _weight_gradient(self, layer: int, gradient: int | None, update: Any) -> None:
        """Columns are divided as in the forward pass, so each thread updates weights that it reads."""
        fan_in, fan_out = self.layers[layer : layer + 2]
        batch, deltas = range(self.block), self.deltas[layer + 1]
        sparse = layer == 0 and self.task.sparse
        row_parts, columns = (
            (len(self.members), [range(fan_out)]) if sparse else self._grid(fan_out)
        )
        ones = Matrix(self.arena.hold(np.ones(1, self.arena.dtype)), 0, deltas.itemsize, 0)
        features = divide(fan_in, row_parts, self.line if self.members[0].bf16 else 1)
        for member, rows, part in self._cells(features, columns):
            b = deltas.at(0, part.start)
            pieces = [(0, self.values[layer].T.at(rows.start), rows)]
            pieces += [(1, ones, range(1))] if rows.start == 0 else []
            for is_bias, a, own in pieces:
                if gradient is None:
                    finish = update(member, layer, is_bias, own, part.start)
                    member.product(a, b, None, batch, len(part), height=len(own), finish=finish)
                    continue
                c = parameters(self.model, gradient, layer)[is_bias]
                if sparse and not is_bias:
                    member.block_ops.append(self._sparse(b, c, batch, own, gradient=True))
                else:
                    c = c.at(own.start, part.start)
                    member.product(a, b, c, batch, len(part), height=len(own), start=c)
