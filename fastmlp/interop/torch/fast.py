"""The fast path: a forward and a first-order backward pass on fastmlp's engine."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ...base.errors import OutOfRange
from ...data.dataset import Data
from ...engines.engine import Engine
from .plain import PlainNetwork


def is_eager() -> bool:
    """Whether nothing is recording or transforming operations. It would not see the engine's."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
        or torch.is_autocast_enabled("cpu")
    )


def is_array(tensor: Tensor) -> bool:
    """Whether it is just numbers in memory. Sparse and batched tensors have no storage."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.is_cpu
        and torch._C._has_storage(tensor)
        and not tensor.is_nested
    )


class FastNetwork:
    """`plain`, computed by an engine whose model has no scaling. Each pass fills in its weights."""

    def __init__(self, engine: Engine, plain: PlainNetwork) -> None:
        architecture = engine.model.architecture
        self.engine = engine
        self.plain = plain
        self.dtype = getattr(torch, architecture.dtype.name)
        self.inputs = architecture.layers[0]
        self.flat_shape = (architecture.parameter_count,)

    def serves(self, x: Tensor, flat: Tensor) -> bool:
        """x has the dtype of `flat`. Wrong shapes are left to PyTorch, which names them."""
        return (
            is_eager()
            and is_array(x)
            and is_array(flat)
            and flat.dtype is self.dtype
            and flat.shape == self.flat_shape
            and x.shape[-1:] == (self.inputs,)
            and x.numel() > 0
        )

    def __call__(self, x: Tensor, flat: Tensor, logits: bool, step: Tensor | None) -> Tensor:
        """Raises `OutOfRange` if a value is not finite: PyTorch's rules for those are its own."""
        if x.ndim == 2:
            return _Pass.apply(x, flat, self, logits, step)
        y = _Pass.apply(x.reshape(-1, self.inputs), flat, self, logits, step)
        return y.reshape(*x.shape[:-1], -1)

    # These two run under the model's lock. x is (rows, inputs), and upstream (rows, outputs).

    def forward(self, x: Tensor, flat: Tensor, logits: bool, step: Tensor | None) -> Tensor:
        self._hold(flat)
        number = None if step is None else int(step)
        return _finite(self.engine.forward(x.numpy(force=True), None, logits, number))

    def backward(
        self, x: Tensor, flat: Tensor, logits: bool, step: Tensor | None, upstream: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        self._hold(flat)
        number = None if step is None else int(step)
        data = Data(x.numpy(force=True), upstream.numpy(force=True))
        gradient, by_x = self.engine.backward(data, True, logits, number, x.requires_grad)
        return (
            None if by_x is None else _finite(by_x),
            _finite(self.engine.model.layout.pack(gradient)) if flat.requires_grad else None,
        )

    def _hold(self, flat: Tensor) -> None:
        model = self.engine.model
        model.layout.unpack(flat.numpy(force=True), model.planes[0])


def _finite(array: np.ndarray) -> Tensor:
    if not np.isfinite(array).all():
        raise OutOfRange
    return torch.from_numpy(array)


class _Pass(torch.autograd.Function):
    """It keeps no activations: the backward pass computes them again."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, flat: Tensor, fast: FastNetwork, logits: bool, step: Tensor | None
    ) -> Tensor:
        context.save_for_backward(x, flat)
        context.fast = fast
        context.logits = logits
        context.step = step
        return fast.engine.model.lock.alone(fast.forward, x, flat, logits, step)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        fast = context.fast
        arguments = (*context.saved_tensors, context.logits, context.step, upstream)
        # Grad mode is on here only under create_graph, when the gradients need gradients too.
        if not torch.is_grad_enabled() and is_eager() and is_array(upstream):
            try:
                return *fast.engine.model.lock.alone(fast.backward, *arguments), None, None, None
            except OutOfRange:
                pass
        return *fast.plain.backward(*arguments), None, None, None
