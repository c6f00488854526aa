"""The fast path: a forward and a first-order backward pass on fastmlp's engine."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ...base.errors import OutOfRange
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
        self._held_for: object = None  # the token of the pass whose weights the model holds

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
        keeps = torch.is_grad_enabled() and (x.requires_grad or flat.requires_grad)
        if x.ndim == 2:
            return _Pass.apply(x, flat, self, (logits, step, keeps))
        y = _Pass.apply(x.reshape(-1, self.inputs), flat, self, (logits, step, keeps))
        return y.reshape(*x.shape[:-1], -1)

    # The rest runs under the model's lock. x is (rows, inputs), and upstream (rows, outputs).

    def forward(self, context: Any, x: Tensor, flat: Tensor) -> Tensor:
        self._hold(flat, context)
        inputs, step = x.numpy(force=True), None if context.step is None else int(context.step)
        if not context.keeps:
            return _finite(self.engine.forward(inputs, None, context.logits, step))
        outputs, context.engine_backward = self.engine.forward_keeping(
            inputs, context.logits, step, by_inputs=x.requires_grad
        )
        return _finite(outputs)

    def backward(
        self, context: Any, flat: Tensor, upstream: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        if self._held_for is not context.token:  # another pass has come between
            self._hold(flat, context)
        gradient, by_x = context.engine_backward(upstream.numpy(force=True))
        return (
            None if by_x is None else _finite(by_x),
            _finite(self.engine.model.layout.pack(gradient)) if flat.requires_grad else None,
        )

    def _hold(self, flat: Tensor, context: Any) -> None:
        model = self.engine.model
        model.layout.unpack(flat.numpy(force=True), model.planes[0])
        self._held_for = context.token = object()


def _finite(array: np.ndarray) -> Tensor:
    if not np.isfinite(array).all():
        raise OutOfRange
    return torch.from_numpy(array)


class _Pass(torch.autograd.Function):
    """The engine keeps the activations for the backward pass, if there will be one."""

    @staticmethod
    def forward(context: Any, x: Tensor, flat: Tensor, fast: FastNetwork, options: Any) -> Tensor:
        context.save_for_backward(x, flat)
        context.fast = fast
        context.logits, context.step, context.keeps = options
        return fast.engine.model.lock.alone(fast.forward, context, x, flat)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        fast, (x, flat) = context.fast, context.saved_tensors
        # Grad mode is on here only under create_graph, when the gradients need gradients too.
        if not torch.is_grad_enabled() and is_eager() and is_array(upstream):
            try:
                gradients = fast.engine.model.lock.alone(fast.backward, context, flat, upstream)
                return *gradients, None, None
            except OutOfRange:
                pass
        return *fast.plain.backward(x, flat, context.logits, context.step, upstream), None, None
