"""The operations that take one block of rows through the network and back, for one group.

Each member of a group owns a slice of every layer's inputs, and with it whole rows of that
layer's weights. It alone reads and updates them, so weights never move between cores. Forward,
the members add up their partial sums; backward, they share their deltas.
"""

from typing import NamedTuple, Protocol

from ...model.model import Model
from ...model.parameters import Parameter
from ..kernels.records import Gains, SparseProduct
from .activating import Share, activation_ops, is_linear, is_plain_relu
from .arena import NOWHERE, Matrix
from .head import HeadOps
from .layouts import turned_blocks
from .products import Update, batch_product, column_sums, gradient_product
from .program import Program, batch_rows, meet
from .task import Task, divide, owned_inputs
from .work import Work


class Gradient(Protocol):
    """Where the backward pass leaves its results."""

    def track_rows(self, op: SparseProduct, program: Program) -> None:
        """Tell a sparse gradient's op where to note the rows that it touches."""

    def target(self, program: Program, parameter: Parameter, rows: range) -> Matrix | Update:
        """For these rows of a parameter: a matrix to add to, or what takes each strip."""


class Owner(NamedTuple):
    """A member, with its slice of one layer's inputs."""

    program: Program
    inputs: range
    values: Matrix  # (block, inputs)
    slopes: Matrix  # likewise, of the activation that made them


class Group:
    def __init__(self, model: Model, task: Task, block: int, members: list[Program]) -> None:
        self.model = model
        self.task = task
        self.members = members
        self.arena = members[0].arena
        self.rows = range(block)
        # The widths, as far as this task goes, and the last layer with weights among them.
        self.widths = model.architecture.layers[: None if task.layer is None else task.layer + 2]
        self.last = len(self.widths) - 2
        # Whether the inputs, and each layer's outputs, have rows in the lanes. What members
        # exchange never has.
        turned = [False] * len(self.widths)
        if len(members) == 1 and not (members[0].bf16 or task.jacobian):
            turned = turned_blocks(model, task, self.widths, Work(self.arena.lanes, block))
        self.turned_inputs, *self.turned = turned
        # Members that get no inputs of a narrow layer are left out of its owners.
        self.owners = [self._owners(layer) for layer in range(self.last + 1)]
        self.sums = self.arena.block(block, self.widths[-1], self.turned[-1])  # the last layer's
        self.gained: dict[Owner, Matrix] = {}  # inputs times their gains, where there are any
        # deltas[layer] is the gradient at that layer's sums: (block, fan_out).
        self.deltas = [self._hidden_deltas(layer) for layer in range(self.last)]

    def _owners(self, layer: int) -> list[Owner]:
        task, block, owners = self.task, len(self.rows), []
        slices = owned_inputs(self.model.architecture, layer, len(self.members))
        turned = self.turned[layer - 1] if layer > 0 else self.turned_inputs
        for program, inputs in zip(self.members, slices, strict=True):
            if len(inputs) > 0:
                values = slopes = NOWHERE
                if layer > 0 or not task.sparse:  # sparse rows are read where they lie
                    values = self.arena.block(block, len(inputs), turned)
                if layer > 0 and (task.learns or task.dropout):
                    slopes = self.arena.block(block, len(inputs), turned)
                owners.append(Owner(program, inputs, values, slopes))
        return owners

    def _hidden_deltas(self, layer: int) -> Matrix:
        if len(self.members) == 1 or not self.task.learns:
            return self.owners[layer + 1][0].slopes  # each delta replaces the slope that it needs
        return self.arena.matrix(len(self.rows), self.widths[layer + 1])

    def weights(self, owner: Owner, layer: int) -> Matrix:
        """The owner's rows of them."""
        weights = self.arena.place(self.model.layout.weight(layer), owner.program.weights)
        return weights.at(owner.inputs.start)

    def _bias_owner(self, layer: int) -> Owner:
        """The last, since it has the fewest inputs."""
        return self.owners[layer][-1]

    def barrier(self) -> None:
        meet(self.members, "block_ops")

    # Forward

    def forward(self) -> None:
        if not self.task.sparse:
            scaling = self.model.input_scaling
            for program, inputs, values, _ in self.owners[0]:
                program.gather("inputs", self.task.inputs, values, self.rows, inputs, scaling)
            if self.model.layout.gains:
                self.gained = {owner: self._apply_gains(owner) for owner in self.owners[0]}
        for layer in range(self.last + 1):
            if len(self.members) > 1:
                self._exchange_sums(layer)
            else:
                [owner], [share] = self.owners[layer], self.shares(layer)
                self._sums(layer, owner, share, share.values, activates=True)
        if not self.task.jacobian:
            self._head()

    def gains(self, owner: Owner, flat: int) -> Matrix:
        """Those of the owner's inputs, in the flat buffer at this address."""
        assert self.model.layout.gains
        return self.arena.place(self.model.layout.gains, flat).at(0, owner.inputs.start)

    def _apply_gains(self, owner: Owner) -> Matrix:
        """Into a new buffer, since the gradient needs the inputs as they came."""
        gained = self.arena.matrix(len(self.rows), len(owner.inputs))
        op = Gains(
            self.arena.kernel("apply_gains"),
            source=owner.values.address,
            target=gained.address,
            gains=self.gains(owner, owner.program.weights).address,
            stride=gained.stride,
            columns=len(owner.inputs),
            **batch_rows(self.rows),
        )
        owner.program.block_ops.append(op)
        return gained

    def _head(self) -> None:
        shares = self.shares(self.last)
        slopes = [HeadOps(self.model, self.task, share).add() for share in shares]
        if len(self.members) == 1 or not self.task.learns:
            self.deltas.append(slopes[0])
            return
        self.deltas.append(self.arena.matrix(len(self.rows), self.widths[-1]))
        for share, own in zip(shares, slopes, strict=True):  # all members need all rows
            target = self.deltas[-1].at(share.rows.start)
            share.program.copy_turned(own, target, share.rows, self.widths[-1])

    def shares(self, layer: int) -> list[Share]:
        """Who finishes which of a layer's sums: the owners of the next layer's inputs.

        The last layer is divided by rows, since a loss needs a row's outputs together.
        """
        if layer < self.last:
            return [
                Share(owner.program, self.rows, owner.inputs, owner.values, owner.slopes)
                for owner in self.owners[layer + 1]
            ]
        slices = divide(len(self.rows), len(self.members), self.arena.lanes)
        return [
            Share(program, rows, range(self.widths[-1]), self.sums.at(rows.start), NOWHERE)
            for program, rows in zip(self.members, slices, strict=True)
            if len(rows) > 0
        ]

    def _exchange_sums(self, layer: int) -> None:
        """Each owner sends a partial sum to each share's inbox, which stacks them by rows."""
        owners, shares = self.owners[layer], self.shares(layer)
        inboxes = [self.arena.matrix(len(owners) * len(s.rows), len(s.columns)) for s in shares]
        deliveries = list(zip(shares, inboxes, strict=True))
        for index, owner in enumerate(owners):
            # Others' first, so that those lines can travel while it computes its own.
            for share, inbox in sorted(deliveries, key=lambda d: d[0].program is owner.program):
                self._sums(layer, owner, share, inbox.at(index * len(share.rows)), activates=False)
        self.barrier()
        for share, inbox in deliveries:
            program, columns = share.program, len(share.columns)
            op = program.add_up(
                inbox,
                share.values,
                parts=len(owners),
                part_stride=len(share.rows) * inbox.stride,
                columns=columns,
                **batch_rows(share.rows),
            )
            program.block_ops.append(op)
            if finish := activation_ops(self.model, self.task, layer, share):
                program.block_ops.append(finish(0, columns))

    def _sums(self, layer: int, owner: Owner, share: Share, sums: Matrix, activates: bool) -> None:
        """sums = one owner's inputs × its rows of the weights, for a share's rows and columns."""
        program, rows, width = owner.program, share.rows, len(share.columns)
        weights = self.weights(owner, layer).at(0, share.columns.start)
        start = NOWHERE
        if owner is self._bias_owner(layer):
            bias = self.arena.place(self.model.layout.bias(layer), program.weights)
            start = bias.repeated.at(0, share.columns.start)
        finish = activation_ops(self.model, self.task, layer, share) if activates else None
        if layer == 0 and self.task.sparse:
            # A product of no depth sets the sums to their start, and the entries add to them.
            batch_product(program, NOWHERE, weights, sums, rows, width, 0, start=start)
            self._sparse(owner, sums, weights, rows, width, gradient=False)
            if finish:
                program.block_ops.append(finish(0, width))
            return
        relu = activates and is_plain_relu(self.model, self.task, layer)
        batch_product(
            program,
            self.gained.get(owner, owner.values).at(rows.start),
            weights,
            sums,
            rows,
            columns=width,
            depth=len(owner.inputs),
            start=start,
            relu=relu,
            finish=None if relu else finish,
        )

    def _sparse(
        self, owner: Owner, dense: Matrix, table: Matrix, rows: range, columns: int, gradient: bool
    ) -> SparseProduct:
        """`table` starts at the owner's first row."""
        op = SparseProduct(
            self.arena.kernel("sparse_product", gradient=gradient),
            dense=dense.address,
            table=table.at(-owner.inputs.start).address,  # the kernel counts rows from feature 0
            dense_stride=dense.stride,
            table_stride=table.stride,
            columns=columns,
            first_feature=owner.inputs.start,
            last_feature=owner.inputs.stop,
            **batch_rows(rows),
        )
        if scaling := self.model.input_scaling:
            op.scale = self.arena.hold(scaling.scale)
        if self.model.layout.gains and not gradient:
            op.gains = self.arena.place(self.model.layout.gains, owner.program.weights).address
        owner.program.block_ops.append(op)
        return op

    # Backward

    def backward(self, gradient: Gradient) -> None:
        """A layer passes its deltas back first, since its gradient may update the weights."""
        for layer in range(self.last, 0, -1):
            for owner in self.owners[layer]:
                deltas = self.deltas[layer - 1].at(0, owner.inputs.start)
                self._pass_deltas(layer, owner, deltas)
            self._parameter_gradients(layer, gradient)
            self.barrier()
        self._parameter_gradients(0, gradient)
        if self.task.goal == "backward":
            for owner in self.owners[0]:
                self._input_gradient(owner)

    def _input_gradient(self, owner: Owner) -> None:
        scaling = self.model.input_scaling.derivative if self.model.input_scaling else None
        self._pass_deltas(0, owner, owner.values)
        if not self.task.loop:
            owner.program.scatter(owner.values, self.rows, owner.inputs, scaling)
            return
        # The state's part joins the gradient that the block of the step before will start from.
        state_width = self.model.architecture.target_width
        state = range(owner.inputs.start, min(owner.inputs.stop, state_width))
        op = owner.program.feed_back(owner.values, self.rows, state, scaling, addend="targets")
        op.residual = self.task.residual
        op.accumulate = True

    def _pass_deltas(self, layer: int, owner: Owner, target: Matrix) -> None:
        """target = (deltas × the owner's weightsᵀ) * slopes: (block, the owner's inputs)."""
        gate, relu = NOWHERE, False
        if layer > 0 and not is_linear(self.model, self.task, layer - 1):
            relu = is_plain_relu(self.model, self.task, layer - 1)
            gate = owner.values if relu else owner.slopes
        elif layer == 0 and self.model.layout.gains:
            gate = self.gains(owner, owner.program.weights).repeated
        batch_product(
            owner.program,
            self._deltas_as_planned(layer),
            self.weights(owner, layer).T,
            target,
            self.rows,
            columns=len(owner.inputs),
            depth=self.widths[layer + 1],
            gate=gate,
            relu=relu,
        )

    def _deltas_as_planned(self, layer: int) -> Matrix:
        """The head's are turned, even where the last layer is not."""
        deltas, width = self.deltas[layer], self.widths[layer + 1]
        return self.members[0].in_layout(deltas, self.turned[layer], self.rows, width)

    def _parameter_gradients(self, layer: int, gradient: Gradient) -> None:
        layout, width = self.model.layout, self.widths[layer + 1]
        deltas = self._deltas_as_planned(layer)
        for owner in self.owners[layer]:
            target = gradient.target(owner.program, layout.weight(layer), owner.inputs)
            if layer == 0 and self.task.sparse:
                assert isinstance(target, Matrix)
                op = self._sparse(owner, deltas, target, self.rows, width, gradient=True)
                gradient.track_rows(op, owner.program)
            else:
                fan_in = len(owner.inputs)
                gradient_product(
                    owner.program, owner.values, deltas, target, self.rows, fan_in, width
                )
        program = self._bias_owner(layer).program
        target = gradient.target(program, layout.bias(layer), range(1))
        column_sums(program, deltas, target, self.rows, width)

    def split_gain_gradient(self, flat: int) -> None:
        """Once all blocks have added to the gradient in the flat buffer at this address."""
        for owner in self.owners[0]:
            gradient = self.arena.place(self.model.layout.weight(0), flat).at(owner.inputs.start)
            op = Gains(
                self.arena.kernel("split_gradient"),
                source=self.weights(owner, 0).address,
                target=gradient.address,
                gains=self.gains(owner, owner.program.weights).address,
                gain_gradient=self.gains(owner, flat).address,
                stride=gradient.stride,
                rows=len(owner.inputs),
                columns=self.widths[1],
            )
            owner.program.closing_ops.append(op)
