"""Copies between `MLP` and `nn.Sequential`."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ...data.columns import Columns
from ...formulas.activations import identity
from ...formulas.outputs import mean_variance
from ...mlp import MLP
from ...model.affine import Affine
from ...model.architecture import Architecture
from ...model.model import Model
from ..scaling import is_mild
from .chain import Chain, name_if_builtin
from .functions import module_for
from .scaling import Standardize, Unstandardize

LOSS_FOR_OUTPUT: dict[Any, str] = {
    "softmax": "cross_entropy",
    "logistic": "binary_cross_entropy",
    "exp": "poisson",
    "mean_variance": "gaussian_nll",
}


def to_sequential(net: MLP, logits: bool = False) -> nn.Sequential:
    """A copy that gives `net.predict`, or the last layer's sums.

    Scaling goes into the weights. Where that would cost digits, it gets modules of its own.
    """
    learner = net._learner
    learner.require_scaling()
    model = learner.model
    architecture = model.architecture
    input_scaling = model.input_scaling
    target_scaling = None if logits else model.target_scaling
    scales_sums = target_scaling is None or architecture.output is identity
    folds = scales_sums and is_mild(input_scaling) and is_mild(target_scaling)
    linears = model.lock.read(_linears, model, folds, logits)
    # On the layers, the names go wherever those go, and leave with a layer that is replaced.
    if learner.columns.inputs is not None:
        linears[0].input_columns = learner.columns.inputs
    if learner.columns.targets is not None:
        linears[-1].target_columns = learner.columns.targets

    modules: list[nn.Module] = []
    if not folds and input_scaling is not None:
        modules.append(Standardize(input_scaling))
    for layer, activation in enumerate(architecture.activations):
        modules += [linears[layer], module_for(activation)]
        if architecture.dropout[layer] > 0:
            modules.append(nn.Dropout(architecture.dropout[layer]))
    modules.append(linears[-1])
    if not logits and architecture.output is not identity:
        modules.append(module_for(architecture.output))
    if not folds and target_scaling is not None:
        modules.append(Unstandardize(_for_all_outputs(target_scaling, architecture)))
    return nn.Sequential(*modules).eval()


def _for_all_outputs(targets: Affine, architecture: Architecture) -> Affine:
    """Variances follow the means, with no shift and the square of the scale."""
    if architecture.output is not mean_variance:
        return targets
    shift, scale = targets
    return Affine(np.append(shift, np.zeros_like(shift)), np.append(scale, scale**2))


def _for_targets(outputs: Affine | None, architecture: Architecture) -> Affine | None:
    """Undoes `_for_all_outputs`."""
    if outputs is None:
        return None
    width = architecture.target_width
    targets = Affine(outputs.shift[:width], outputs.scale[:width])
    if not np.array_equal(outputs, _for_all_outputs(targets, architecture)):
        raise ValueError(
            "the Sequential's scaling of the variances does not match that of the means"
        )
    return targets


def _linears(model: Model, folds: bool, logits: bool) -> list[Any]:
    weights, biases = model.folded(outputs=not logits) if folds else model.layer_copies()
    dtype = getattr(torch, model.architecture.dtype.name)
    linears = []
    for weight, bias in zip(weights, biases, strict=True):
        linear = nn.utils.skip_init(nn.Linear, *weight.shape, dtype=dtype)
        linear.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
        linears.append(linear)
    return linears


def from_sequential(sequential: nn.Sequential, **options: Any) -> MLP:
    """A copy of Linear layers, each with at most an activation and then dropout after it.

    `options` go to `MLP`. Without a `loss`, the output function decides, so `predict` equals the
    Sequential in eval mode. Give `loss="cross_entropy"` if it ends in a classifier's logits.
    """
    chain = Chain.read(sequential)
    net = _new_network(chain, options)
    linears = [layer.linear for layer in chain.layers]
    net.weights = [linear.weight.cpu().T for linear in linears]
    net.biases = [
        np.zeros(len(linear.weight)) if linear.bias is None else linear.bias.cpu()
        for linear in linears
    ]
    target_scaling = _for_targets(chain.target_scaling, net._learner.architecture)
    net._learner.set_scaling(chain.input_scaling, target_scaling)
    net._learner.columns = Columns(
        getattr(linears[0], "input_columns", None), getattr(linears[-1], "target_columns", None)
    )
    return net


def _new_network(chain: Chain, options: dict[str, Any]) -> MLP:
    """Refuses options under which it would be another function than the chain."""
    *hidden, last = chain.layers
    standardizes = chain.input_scaling is not None
    for name in ("layers", "activation"):
        if name in options:
            raise ValueError(f"{name} is taken from the Sequential, so it cannot be an option")
    if options.get("standardize", standardizes) != standardizes:
        raise ValueError(
            f"standardize={options['standardize']} would change what the Sequential's weights see"
        )
    found: dict[str, Any] = {
        "activation": [layer.function for layer in hidden],
        "dropout": [layer.dropout for layer in hidden],
        "loss": LOSS_FOR_OUTPUT.get(last.function, "mse"),
        "output": None if last.function == "identity" else last.function,
        "standardize": standardizes,
        "dtype": "float64" if last.linear.weight.dtype == torch.float64 else "float32",
    }
    net = MLP(chain.widths, **(found | options))

    architecture = net._learner.architecture
    output = architecture.output
    ends_in_logits = last.function == "identity" and chain.target_scaling is None
    if not ends_in_logits and name_if_builtin(output) != last.function:
        raise ValueError(
            f"the Sequential's output function is {last.function}, but the options ask for {output}"
        )
    if chain.target_scaling is not None and not architecture.standardizes_targets:
        raise ValueError(
            f"the Sequential scales its outputs, which the loss {architecture.loss} does not allow"
        )
    return net
