"""PyTorch: conversion to and from `nn.Sequential`, and a module that runs on fastmlp's kernels."""

import copy
from typing import Any

import torch
from torch import nn

from ..mlp import MLP

ACTIVATION_MODULES: dict[str, Any] = {
    "identity": nn.Identity,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "logistic": nn.Sigmoid,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
}
_NAMES = {module: name for name, module in ACTIVATION_MODULES.items()}


def to_sequential(net: MLP, logits: bool = False) -> nn.Sequential:
    """A copy that gives `net.predict`, or the last layer's sums. Scaling goes into the weights."""
    model = net._learner.model
    architecture = model.architecture
    modules: list[nn.Module] = []

    def module_for(formula: Any) -> nn.Module:
        if formula.builtin and formula.name == "softmax":
            return nn.Softmax(dim=-1)
        if not formula.builtin or formula.name not in ACTIVATION_MODULES:
            advice = "; logits=True leaves it out" if formula is architecture.output else ""
            raise ValueError(f"torch.nn has no module for {formula}{advice}")
        return ACTIVATION_MODULES[formula.name]()

    for layer, (weight, bias) in enumerate(zip(*model.folded(outputs=not logits), strict=True)):
        linear = nn.utils.skip_init(nn.Linear, *weight.shape, dtype=getattr(torch, net.dtype.name))
        linear.load_state_dict(
            {"weight": torch.from_numpy(weight.T), "bias": torch.from_numpy(bias)}
        )
        modules.append(linear)
        if layer < len(architecture.activations):
            modules.append(module_for(architecture.activations[layer]))
            if rate := architecture.dropout[layer]:
                modules.append(nn.Dropout(rate))
    if not logits and architecture.output.name != "identity":
        modules.append(module_for(architecture.output))
    return nn.Sequential(*modules).eval()


def _settings(module: nn.Module) -> dict[str, Any]:
    return {
        name: getattr(module, name)
        for name in getattr(module, "__constants__", ())
        if name != "inplace"
    }


def from_sequential(sequential: nn.Sequential, **options: Any) -> MLP:
    """A copy of Linear layers, each with at most an activation and then dropout after it.

    `options` go to `MLP`. Without a `loss`, the output function decides, so `predict` equals the
    Sequential in eval mode. Give `loss="cross_entropy"` if it ends in a classifier's logits.
    """
    linears: list[Any] = []
    names: list[str] = []  # for each Linear: the activation and the dropout after it
    rates: list[Any] = []
    for index, module in enumerate(sequential):
        kind = type(module)
        bare = bool(linears) and names[-1] == "identity"
        if kind is nn.Linear:
            linears, names, rates = [*linears, module], [*names, "identity"], [*rates, 0.0]
        elif kind is nn.Dropout and linears and not rates[-1]:
            rates[-1] = module.p
        elif kind in _NAMES and bare and not rates[-1] and _settings(module) == _settings(kind()):
            names[-1] = _NAMES[kind]
        elif kind is nn.Softmax and bare and module.dim in (1, -1) and index == len(sequential) - 1:
            names[-1] = "softmax"
        elif kind is not nn.Identity:
            raise ValueError(
                f"module {index}, {module}, has no counterpart in an MLP at that place"
            )
    if not linears or rates[-1]:
        raise ValueError("the Sequential must hold a Linear layer, and no dropout after its last")
    losses = {"softmax": "cross_entropy", "logistic": "binary_cross_entropy"}
    found: dict[str, Any] = {
        "dropout": rates[:-1],
        "loss": losses.get(names[-1], "mse"),
        "output": None if names[-1] == "identity" else names[-1],
        "dtype": "float64" if linears[0].weight.dtype == torch.float64 else "float32",
    }
    net = MLP(
        [linears[0].in_features, *(each.out_features for each in linears)],
        names[:-1],
        **found | options,
    )
    net.weights = [linear.weight.T for linear in linears]
    net.biases = [
        torch.zeros(each.out_features) if each.bias is None else each.bias for each in linears
    ]
    return net


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, module: "TorchMLP", step: int | None, x: Any, flat: Any) -> Any:
        context.module, context.step = module, step
        context.save_for_backward(x, flat)
        with module._net._learner.lock:
            return torch.from_numpy(
                module._holding(flat).forward(x, logits=module.logits, dropout_step=step)
            )

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: Any) -> tuple[Any, ...]:
        module, (x, flat) = context.module, context.saved_tensors
        options = {
            "logits": module.logits,
            "dropout_step": context.step,
            "by_inputs": x.requires_grad,
        }
        with module._net._learner.lock:
            by_flat, by_x = module._holding(flat).backward(x, upstream, **options)
        return (
            None,
            None,
            None if by_x is None else torch.from_numpy(by_x),
            torch.from_numpy(by_flat),
        )


class TorchMLP(nn.Module):
    """A copy of `net` as a module. Its one parameter, `flat`, is `net.get_parameters()`.

    It returns the last layer's sums, as PyTorch's losses expect, or `predict` if not `logits`.
    The backward pass computes the forward pass again, so no activations are stored.
    """

    def __init__(self, net: MLP, logits: bool = True) -> None:
        super().__init__()
        self._net, self.logits = copy.deepcopy(net), logits
        self.flat = nn.Parameter(torch.from_numpy(net.get_parameters()))

    def _holding(self, flat: Any) -> MLP:
        model = self._net._learner.model
        model.layout.unpack(flat.detach().numpy(), model.planes[0])
        return self._net

    def forward(self, x: Any) -> Any:
        drops = self.training and any(self._net._learner.architecture.dropout)
        step = int(torch.randint(2**31, ())) if drops else None
        if x.ndim == 2:
            return _Pass.apply(self, step, x, self.flat)
        return _Pass.apply(self, step, x.reshape(-1, x.shape[-1]), self.flat).reshape(
            *x.shape[:-1], -1
        )

    def to_mlp(self) -> MLP:
        """A copy of the network with the parameters as they are now."""
        return copy.deepcopy(self._holding(self.flat))

    def extra_repr(self) -> str:
        return repr(self._net)
