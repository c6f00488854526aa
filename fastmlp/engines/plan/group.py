"""The operations that take one block of rows through the network and back, for one group.

Each member of a group owns a slice of every layer's inputs, and with it whole rows of that
layer's weights. It alone reads and updates them, so weights never move between cores. Forward,
the members add up their partial sums; backward, they share their deltas.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...model.model import Model
from ..kernels.records import BARRIER, Op, SparseProduct
from .activating import activation_ops, is_linear
from .cost import Task, divide, owned_inputs
from .head import HeadOps
from .products import Finish, batch_product, column_sums, gradient_product
from .program import Arena, Matrix, Program, batch_rows

# (member, layer, is it the bias, rows of that array) → what updates them from gradient strips
FusedUpdate = Callable[[Program, int, int, range], Finish]


def parameters(model: Model, base: int, layer: int) -> tuple[Matrix, Matrix]:
    """A layer's weights and its bias (every row the same), in a flat buffer at `base`."""
    layout, itemsize = model.layout, model.architecture.dtype.itemsize
    weight, bias = layout.weight(layer), layout.bias(layer)
    weights = Matrix(base + weight.offset * itemsize, weight.stride, itemsize)
    return weights, Matrix(base + bias.offset * itemsize, 0, itemsize)


class Group:
    def __init__(
        self, model: Model, task: Task, arena: Arena, block: int, members: list[Program]
    ) -> None:
        self.model, self.task, self.arena, self.members = model, task, arena, members
        self.architecture, self.rows = model.architecture, range(block)
        end = None if task.layer is None else task.layer + 2
        self.layers = layers = self.architecture.layers[:end]
        self.last = len(layers) - 2
        # owned[l][m] are member m's inputs of layer l, and values[l][m] holds them.
        self.owned = [
            owned_inputs(self.architecture, layer, len(members)) for layer in range(self.last + 1)
        ]
        self.values = [
            [arena.matrix(block, 1 if task.sparse and not layer else len(part)) for part in parts]
            for layer, parts in enumerate(self.owned)
        ]
        # Like values. A slope is the activation's derivative, times any dropout mask.
        rows = block * (task.learns or task.dropout)
        self.slopes = [
            [arena.matrix(rows, len(part)) for part in parts] for parts in self.owned[1:]
        ]
        # deltas[l] is for layer l's outputs. A lone member's overwrite its slopes.
        shared = len(members) > 1
        hidden = zip(layers[1:-1], self.slopes, strict=True)
        self.deltas = [arena.matrix(rows, width) if shared else own[0] for width, own in hidden]
        self.deltas.append(arena.matrix(block, layers[-1]))  # it first holds the last layer's sums

    def barrier(self) -> None:
        for member in self.members if len(self.members) > 1 else ():
            member.block_ops.append(Op(kind=BARRIER))

    def _owners(self, layer: int) -> list[tuple[Program, range, Matrix]]:
        owners = zip(self.members, self.owned[layer], self.values[layer], strict=True)
        return [(member, part, values) for member, part, values in owners if part]

    def forward(self) -> None:
        for member, part, values in () if self.task.sparse else self._owners(0):
            member.move(
                "gather",
                "inputs",
                values,
                self.rows,
                part,
                self.model.input_scaling,
                source=self.task.inputs,
            )
        for layer in range(self.last + 1):
            if len(self.members) > 1:
                self._exchange_sums(layer)
            else:
                [(_, _, part, sums)] = self._receivers(layer)
                with self._activation(self.members[0], layer, 0, self.rows, part, sums) as finish:
                    self._sums(layer, 0, self.rows, part, sums, finish)
        for member, rows, _, sums in self._receivers(self.last):
            HeadOps(self.model, self.task, member, rows, sums, self.layers[-1]).emit()

    def _receivers(self, layer: int) -> list[tuple[Program, range, range, Matrix]]:
        """Who finishes which rows and columns of a layer's sums, and where.

        The last layer is divided by rows, since a loss needs a row's outputs together.
        """
        if layer < self.last:
            return [(member, self.rows, part, own) for member, part, own in self._owners(layer + 1)]
        shares = zip(
            self.members, divide(len(self.rows), len(self.members), self.arena.lanes), strict=True
        )
        return [
            (m, rows, range(self.layers[-1]), self.deltas[-1].at(rows.start))
            for m, rows in shares
            if rows
        ]

    def _exchange_sums(self, layer: int) -> None:
        owners, receivers = self._owners(layer), self._receivers(layer)
        inboxes = [
            self.arena.matrix(len(owners) * len(rows), len(part)) for _, rows, part, _ in receivers
        ]
        for index, (sender, _, _) in enumerate(owners):
            deliveries = zip(receivers, inboxes, strict=True)
            others_first = sorted(deliveries, key=lambda each: each[0][0] is sender)
            for (_, rows, part, _), inbox in others_first:
                self._sums(layer, index, rows, part, inbox.at(index * len(rows)), None)
        self.barrier()
        for index, ((member, rows, part, sums), inbox) in enumerate(
            zip(receivers, inboxes, strict=True)
        ):
            with self._activation(member, layer, index, rows, part, sums) as finish:
                extent = {"columns": len(part), **batch_rows(rows)}
                member.block_ops.append(
                    member.add_up(inbox, len(owners), len(rows), sums, **extent)
                )
                member.block_ops += [finish(0, len(part))] if finish else []

    def _sums(
        self,
        layer: int,
        index: int,
        rows: range,
        columns: range,
        sums: Matrix,
        finish: Finish | None,
    ) -> None:
        """One owner's inputs times its rows of the weights. The last owner also has the bias."""
        owners, width = self._owners(layer), len(columns)
        member, part, values = owners[index]
        weights, bias = (
            each.at(0, columns.start) for each in parameters(self.model, member.weights, layer)
        )
        start = bias if index == len(owners) - 1 else None
        if layer == 0 and self.task.sparse:
            batch_product(member, values, weights, sums, rows, width, 0, start=start)
            member.block_ops.append(self._sparse(sums, weights, rows, width, part, gradient=False))
            member.block_ops += [finish(0, width)] if finish else []
        else:
            factors = values.at(rows.start), weights.at(part.start)
            batch_product(
                member, *factors, sums, rows, width, len(part), start=start, finish=finish
            )

    def _activation(
        self, member: Program, layer: int, index: int, rows: range, columns: range, values: Matrix
    ) -> AbstractContextManager[Finish | None]:
        """For the layer's receiver `index`."""
        slopes = self.slopes[layer][index] if layer < self.last else values
        return activation_ops(self.model, self.task, member, layer, rows, columns, values, slopes)

    def _sparse(
        self,
        dense: Matrix,
        table: Matrix,
        rows: range,
        columns: int,
        features: range,
        gradient: bool,
    ) -> SparseProduct:
        scaling = self.model.input_scaling
        return SparseProduct(
            self.arena.kernel("sparse", gradient=gradient),
            dense=dense.address,
            table=table.address,
            scale=self.arena.hold(scaling.scale) if scaling else 0,
            dense_stride=dense.stride,
            table_stride=table.stride,
            columns=columns,
            first_feature=features.start,
            last_feature=features.stop,
            **batch_rows(rows),
        )

    def backward(self, gradient: int | FusedUpdate, overwritten: bool = False) -> None:
        """Sum the gradient into the flat buffer at this address, or update the weights right away.

        `overwritten` says that other operations write to that buffer too.
        """
        for layer in range(self.last, -1, -1):
            for index, (member, part, _) in enumerate(self._owners(layer)):
                if layer:
                    gate = (
                        None
                        if is_linear(self.model, self.task, layer - 1)
                        else self.slopes[layer - 1][index]
                    )
                    self._pass_deltas(
                        member, layer, part, self.deltas[layer - 1].at(0, part.start), gate
                    )
            self._weight_gradient(layer, gradient, overwritten)
            if layer:
                self.barrier()
        scaling = self.model.input_scaling
        for member, part, values in self._owners(0) if self.task.goal == "backward" else ():
            self._pass_deltas(member, 0, part, values, None)
            member.move(
                "scatter",
                "outputs",
                values,
                self.rows,
                part,
                scaling.derivative if scaling else None,
            )

    def _pass_deltas(
        self, member: Program, layer: int, part: range, target: Matrix, gate: Matrix | None
    ) -> None:
        factors = (
            self.deltas[layer],
            parameters(self.model, member.weights, layer)[0].at(part.start).T,
        )
        batch_product(
            member, *factors, target, self.rows, len(part), self.layers[layer + 1], gate=gate
        )

    def _weight_gradient(self, layer: int, gradient: int | FusedUpdate, overwritten: bool) -> None:
        deltas, width = self.deltas[layer], self.layers[layer + 1]

        def target(member: Program, is_bias: int, part: range) -> Any:
            if isinstance(gradient, int):
                return parameters(self.model, gradient, layer)[is_bias].at(part.start)
            return gradient(member, layer, is_bias, part)

        for member, part, values in self._owners(layer):
            if layer == 0 and self.task.sparse:
                table = target(member, 0, range(0))
                op = self._sparse(deltas, table, self.rows, width, part, gradient=True)
                op.touched = self.arena.hold(np.full(self.layers[0], overwritten, np.uint8))
                op.keep_marks = overwritten
                member.block_ops.append(op)
            else:
                gradient_product(
                    member, values, deltas, target(member, 0, part), self.rows, len(part), width
                )
        column_sums(member, deltas, target(member, 1, range(1)), self.rows, width)
