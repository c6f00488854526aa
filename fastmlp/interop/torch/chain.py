"""Reading an `nn.Sequential` as the layers of an MLP, and refusing whatever is more than that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from ...formulas.formula import Formula
from ...model.affine import Affine
from .functions import ACTIVATION_MODULES, FormulaModule
from .scaling import Standardize, Unstandardize

ACTIVATION_NAMES = {kind: name for name, kind in ACTIVATION_MODULES.items()}
# A subclass of Sequential may override these, and add methods, and still be the same function.
HARMLESS_OVERRIDES = ("__init__", "__repr__", "extra_repr")


def name_if_builtin(formula: Formula) -> str | Formula:
    return formula.name if formula.builtin else formula


@dataclass
class Layer:
    linear: Any
    function: str | Formula = "identity"
    dropout: float = 0.0


@dataclass
class Chain:
    layers: list[Layer] = field(default_factory=list)
    input_scaling: Affine | None = None
    target_scaling: Affine | None = None

    @classmethod
    def read(cls, sequential: nn.Sequential) -> Chain:
        if not isinstance(sequential, nn.Sequential):
            raise TypeError(f"expected an nn.Sequential, not {type(sequential).__name__}")
        registry = nn.modules.module
        if registry._global_forward_hooks or registry._global_forward_pre_hooks:
            raise ValueError("forward hooks are registered for all modules; remove them first")
        chain = cls()
        modules = list(_leaves(sequential, ""))
        for index, (name, module) in enumerate(modules):
            if not chain._add(module, is_last=index == len(modules) - 1):
                raise ValueError(
                    f"module {name}, {module}, has no counterpart in an MLP at that place"
                )
        if not chain.layers or chain.layers[-1].dropout > 0:
            raise ValueError(
                "the Sequential must hold a Linear layer, and no dropout after its last"
            )
        chain._check_parameters()
        chain._check_widths()
        return chain

    @property
    def widths(self) -> list[int]:
        """From the weights, (fan_out, fan_in), since `in_features` may be out of date."""
        shapes = [layer.linear.weight.shape for layer in self.layers]
        return [shapes[0][1], *(shape[0] for shape in shapes)]

    def _add(self, module: Any, is_last: bool) -> bool:
        """Returns whether an MLP can do the same at this place."""
        kind = type(module)
        if kind is nn.Linear:
            self.layers.append(Layer(module))
            return True
        if kind is Standardize and not self.layers and self.input_scaling is None:
            self.input_scaling = module.to_affine()
            return True
        if not self.layers or self.layers[-1].dropout > 0:
            return False
        layer = self.layers[-1]
        if kind is nn.Dropout:
            layer.dropout = module.p
            return True
        if kind is Unstandardize and is_last and self.input_scaling is not None:
            self.target_scaling = module.to_affine()
            return True
        if layer.function != "identity":
            return False
        if kind is FormulaModule:
            layer.function = name_if_builtin(module.formula)
            return True
        if kind in ACTIVATION_NAMES and _has_our_settings(module):
            layer.function = ACTIVATION_NAMES[kind]
            return True
        if kind is nn.Softmax and is_last and module.dim in (1, -1):
            layer.function = "softmax"
            return True
        return False

    def _check_parameters(self) -> None:
        tensors = [layer.linear.weight for layer in self.layers]
        tensors += [layer.linear.bias for layer in self.layers if layer.linear.bias is not None]
        for tensor in tensors:
            dense = type(tensor) in (Tensor, nn.Parameter) and not tensor.is_sparse
            if not dense or tensor.is_meta or not tensor.is_floating_point():
                raise ValueError("the Linear layers must hold dense tensors of real numbers")
        dtypes = {str(tensor.dtype) for tensor in tensors}
        if len(dtypes) > 1:
            raise ValueError(f"an MLP has one dtype, but the Sequential mixes {sorted(dtypes)}")
        if len({tensor.data_ptr() for tensor in tensors}) < len(tensors):
            raise ValueError("the Sequential's layers share parameters, which an MLP would untie")

    def _check_widths(self) -> None:
        widths = self.widths
        for index, layer in enumerate(self.layers):
            fan_in = layer.linear.weight.shape[1]
            if fan_in != widths[index]:
                raise ValueError(
                    f"Linear layer {index} takes {fan_in} inputs, but is given {widths[index]}"
                )
        for scaling, width in ((self.input_scaling, widths[0]), (self.target_scaling, widths[-1])):
            if scaling is not None and len(scaling.shift) != width:
                raise ValueError(
                    f"a scaling of {len(scaling.shift)} columns stands beside a layer of {width}"
                )


def _leaves(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    """The modules that do something, in order, with their paths such as "2.0"."""
    label = f"module {name}" if name else "the Sequential"
    if module._forward_hooks or module._forward_pre_hooks:
        raise ValueError(f"{label} has forward hooks, which an MLP cannot run; remove them first")
    if replaced := _replaced_methods(module):
        raise ValueError(f"{label} has its own {', '.join(replaced)}, which an MLP cannot run")
    if isinstance(module, nn.Sequential):
        for index, child in enumerate(module):
            yield from _leaves(child, f"{name}.{index}" if name else str(index))
    elif type(module) is not nn.Identity:
        yield name, module


def _replaced_methods(module: nn.Module) -> list[str]:
    """By the instance, or by a subclass of Sequential. Other subclasses are refused by type."""
    kind = type(module)
    names = [name for name in vars(module) if callable(getattr(kind, name, None))]
    if isinstance(module, nn.Sequential):
        for name in {*vars(nn.Sequential), *vars(nn.Module), "__getattribute__"}:
            original = getattr(nn.Sequential, name)
            is_method = callable(original) and name not in HARMLESS_OVERRIDES
            if is_method and getattr(kind, name) is not original:
                names.append(name)
    return sorted(names)


def _has_our_settings(activation: nn.Module) -> bool:
    """fastmlp's activations are PyTorch's with their defaults."""
    default = type(activation)()
    if isinstance(activation, nn.Softplus) and isinstance(default, nn.Softplus):
        return activation.beta == 1 and activation.threshold >= default.threshold
    settings = set(getattr(activation, "__constants__", ())) - {"inplace"}
    return all(getattr(activation, name) == getattr(default, name) for name in settings)
