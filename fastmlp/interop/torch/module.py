"""`TorchMLP`: a network as one `nn.Module`."""

import copy
import dataclasses
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from ...base.errors import OutOfRange
from ...formulas.outputs import mean_variance
from ...mlp import MLP
from ...model.affine import Affine
from .fast import FastNetwork
from .plain import PlainNetwork
from .scaling import Standardize, Unstandardize


class TorchMLP(nn.Module):
    """A copy of `net` as a module. Its one parameter, `flat`, is `net.get_parameters()`.

    It returns the last layer's sums, as PyTorch's losses expect, or `predict` if not `logits`.
    Ordinary passes run on fastmlp's kernels, and all others on PyTorch's own operations.
    """

    _version = 2  # of pickles and state_dicts. In version 1 the scaling was not in buffers.

    def __init__(self, net: MLP, logits: bool = True) -> None:
        super().__init__()
        self._net = copy.deepcopy(net)
        self.logits = logits
        self.flat = nn.Parameter(torch.from_numpy(self._net.get_parameters()))
        self.input_scaling, self.target_scaling = _take_scaling(self._net)
        self._fast = _network(self._net)

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, Tensor) and x.is_complex():
            raise TypeError(f"TorchMLP takes real numbers, not {x.dtype}")
        flat = self.flat
        if self.input_scaling is None:
            x = x.to(flat.dtype)
        elif self.input_scaling.known:
            x = self.input_scaling(x, flat.dtype)
        else:
            raise RuntimeError(
                "standardize=True takes its scaling from fit: fit the network before you wrap it, "
                "or load the state_dict of a module that has the scaling"
            )
        y = self._unscaled(x, flat)
        if self.logits or self.target_scaling is None:
            return y
        return self.target_scaling(y)

    def _unscaled(self, x: Tensor, flat: Tensor) -> Tensor:
        fast = self._fast
        step = None
        if self.training and any(fast.plain.dropout):
            # It picks the masks. Naming the device also keeps torch.fx from drawing it only once.
            step = torch.randint(2**31, (), device=flat.device)
        if fast.serves(x, flat):
            try:
                return fast(x, flat, bool(self.logits), step)
            except OutOfRange:
                pass
        return fast.plain(x, flat, self.logits, step)

    def to_mlp(self) -> MLP:
        """A copy of the network, in its own dtype, with the parameters as they are now."""
        net = copy.deepcopy(self._net)
        net.set_parameters(self.flat.cpu())
        if self.input_scaling is None:
            return net
        learner = net._learner
        learner.follow(dataclasses.replace(learner.recipe, standardize=True))
        if self.input_scaling.known:
            targets = None
            if self.target_scaling is not None:
                shift, scale = self.target_scaling.to_affine()
                width = learner.architecture.target_width  # any further columns are variances
                targets = Affine(shift[:width], scale[:width])
            learner.set_scaling(self.input_scaling.to_affine(), targets)
        return net

    def extra_repr(self) -> str:
        return repr(self._net)

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(
            "torch.jit.script cannot compile TorchMLP: use torch.export, torch.jit.trace, "
            "or script to_sequential(module.to_mlp())"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_fast"]
        return state | {"version": self._version}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("version", 1)
        super().__setstate__(state)
        if version == 1:
            learner = self._net._learner
            if learner.needs_scaling:  # such a module ran, and was trained, without any
                learner.follow(dataclasses.replace(learner.recipe, standardize=False))
            self.input_scaling, self.target_scaling = _take_scaling(self._net)
        self._fast = _network(self._net)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *others: Any
    ) -> None:
        # Version 1 stored `flat` alone, to go with the scaling of the network that is wrapped.
        flat_alone = f"{prefix}input_scaling.shift" not in state_dict
        has_scaling = self.input_scaling is not None and self.input_scaling.known
        if metadata.get("version", 1) == 1 and flat_alone and has_scaling:
            state_dict.update({prefix + name: buffer for name, buffer in self.named_buffers()})
        super()._load_from_state_dict(state_dict, prefix, metadata, *others)


def _network(net: MLP) -> FastNetwork:
    return FastNetwork(net._learner.engine, PlainNetwork(net._learner.model))


def _take_scaling(net: MLP) -> tuple[Standardize | None, Unstandardize | None]:
    """Move it out of `net` and into modules, whose buffers are then its only copy."""
    learner = net._learner
    architecture = learner.architecture
    inputs = learner.model.input_scaling
    targets = learner.model.target_scaling
    if learner.needs_scaling:
        inputs = _unknown(architecture.layers[0])
        targets = _unknown(architecture.target_width) if architecture.standardizes_targets else None
    if targets is not None and architecture.output is mean_variance:
        shift, scale = targets
        targets = Affine(np.append(shift, np.zeros_like(shift)), np.append(scale, scale**2))
    learner.follow(dataclasses.replace(learner.recipe, standardize=False))
    learner.set_scaling(None, None)
    return (
        None if inputs is None else Standardize(inputs),
        None if targets is None else Unstandardize(targets),
    )


def _unknown(width: int) -> Affine:
    return Affine(np.full(width, np.nan), np.full(width, np.nan))
