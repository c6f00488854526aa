"""A network in PyTorch's own operations, for whatever the kernels cannot serve."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ...formulas.dropout import dropout_mask
from ...model.model import Model
from .functions import function_for


class PlainNetwork:
    """`Engine.forward` of a model without scaling, as a function of the flat parameters."""

    def __init__(self, model: Model) -> None:
        architecture = model.architecture
        self.shapes = {name: each.shape for name, each in model.layout.parameters.items()}
        self.activations = [function_for(each) for each in architecture.activations]
        self.output = function_for(architecture.output)
        self.dropout = architecture.dropout
        self.dropout_keys = [model.layer_key(layer) for layer in range(len(self.dropout))]

    def __call__(self, x: Tensor, flat: Tensor, logits: bool, step: Tensor | None) -> Tensor:
        """x is (..., inputs). Dropout applies only if `step` is given, with that step's masks."""
        parts = flat.split([math.prod(shape) for shape in self.shapes.values()])
        parameters = {
            name: parts[index].reshape(shape)
            for index, (name, shape) in enumerate(self.shapes.items())
        }
        if "gain" in parameters:
            parameters["weight.0"] = parameters["gain"][:, None] * parameters["weight.0"]
        for layer in range(len(self.activations) + 1):
            weight = parameters[f"weight.{layer}"]  # (fan_in, fan_out)
            x = nn.functional.linear(x, weight.T, parameters[f"bias.{layer}"])
            if layer < len(self.activations):
                x = self.activations[layer](x)
                if step is not None and self.dropout[layer] > 0:
                    x = x * self._mask(x, layer, step)
        return x if logits else self.output(x)

    def backward(
        self, x: Tensor, flat: Tensor, logits: bool, step: Tensor | None, upstream: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        """The gradients by x and by `flat`, where required. In grad mode they have a graph."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Autograd stops at these aliases. It must, since x may itself depend on `flat`.
            x = x.view_as(x)
            flat = flat.view_as(flat)
            y = self(x, flat, logits, step)
        wanted = [each for each in (x, flat) if each.requires_grad]
        gradients = torch.autograd.grad(y, wanted, upstream, create_graph=create_graph)
        by_x = gradients[0] if x.requires_grad else None
        by_flat = gradients[-1] if flat.requires_grad else None
        return by_x, by_flat

    def _mask(self, x: Tensor, layer: int, step: Tensor) -> Tensor:
        """The kernels' mask. Their hash of 32-bit words works in the low half of int64."""
        width = x.shape[-1]
        rows = torch.arange(x.numel() // width, device=x.device).reshape(x.shape[:-1]).unsqueeze(-1)
        units = torch.arange(width, device=x.device)
        m = _MaskMath(torch.promote_types(x.dtype, torch.float32))
        arguments: Any = self.dropout_keys[layer], step, rows, units, self.dropout[layer], m
        mask: Any = dropout_mask(*arguments)
        return mask.to(x.dtype)


class _MaskMath:
    """The part of `Math` that `dropout_mask` uses."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def to_real(self, x: Tensor) -> Tensor:
        return x.to(self.dtype)

    def where(self, condition: Tensor, if_true: float, if_false: float) -> Tensor:
        return torch.where(condition, if_true, torch.full((), if_false, dtype=self.dtype))
