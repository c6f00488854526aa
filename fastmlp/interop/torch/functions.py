"""Activations and output functions in PyTorch: its own modules, or a replay of the formula."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ...formulas.formula import Formula, Function
from ...formulas.lanes import Lanes, Step
from ..tracing import LibraryMath, replay


class Sine(nn.Module):
    """The activation "sine", which torch.nn lacks."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.sin(x)


ACTIVATION_MODULES: dict[str, type[nn.Module]] = {
    "identity": nn.Identity,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "logistic": nn.Sigmoid,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "sine": Sine,
}
# Above its threshold PyTorch's softplus returns x. From 40 on, float64 cannot tell.
SOFTPLUS_THRESHOLD = 40

OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "truediv": torch.div,
    "neg": torch.neg,
    "abs": torch.abs,
    "lt": torch.lt,
    "le": torch.le,
    "gt": torch.gt,
    "ge": torch.ge,
    "eq": torch.eq,
    "ne": torch.ne,
    "and_": torch.logical_and,
    "or_": torch.logical_or,
    "xor": torch.logical_xor,
    "invert": torch.logical_not,
    "where": torch.where,
    "minimum": torch.minimum,
    "maximum": torch.maximum,
    "sqrt": torch.sqrt,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "log": torch.log,
    "log1p": torch.log1p,
    "tanh": torch.tanh,
    "sin": torch.sin,
    "cos": torch.cos,
    "logistic": torch.sigmoid,
    "softplus": functools.partial(nn.functional.softplus, threshold=SOFTPLUS_THRESHOLD),
    "normal_cdf": torch.special.ndtr,
}


def module_for(formula: Formula) -> nn.Module:
    """That of torch.nn, if there is one."""
    if formula.builtin and formula.name == "softmax":
        return nn.Softmax(dim=-1)
    if formula.builtin and formula.name == "softplus":
        return nn.Softplus(threshold=SOFTPLUS_THRESHOLD)
    if formula.builtin and formula.name in ACTIVATION_MODULES:
        return ACTIVATION_MODULES[formula.name]()
    return FormulaModule(formula)


class FormulaModule(nn.Module):
    """An activation or output function that torch.nn lacks, in PyTorch's operations."""

    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.formula = formula
        self._trace()

    def _trace(self) -> None:
        self._value = Replayed(self.formula.value, ("x",))
        self._slope = Replayed(self.formula.require_slope(), ("x", "y"))

    def forward(self, x: Tensor) -> Tensor:
        if self.formula.builtin:
            return self._value(x)
        return DeclaredSlope.apply(x, self._value, self._slope)

    def extra_repr(self) -> str:
        return self.formula.name

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_value"], state["_slope"]  # a tape's form may change between releases
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._trace()


class TorchMath(LibraryMath):
    """Keeps more functions whole: autograd would stumble over the kinks in their parts."""

    def expm1(self, x: Lanes) -> Lanes:
        return self._primitive("expm1", x)

    def log1p(self, x: Lanes) -> Lanes:
        return self._primitive("log1p", x)

    def softplus(self, x: Lanes) -> Lanes:
        return self._primitive("softplus", x)

    def normal_cdf(self, x: Lanes) -> Lanes:
        return self._primitive("normal_cdf", x)


class Replayed:
    """A formula's `function(*arguments, m)` on tensors of one shape, (..., width)."""

    def __init__(self, function: Function, names: tuple[str, ...]) -> None:
        m = TorchMath(64)
        self.names = names
        self.result = m.tape.lift(function(*map(m.tape.input, names), m)).position
        self.steps = tuple(m.tape.steps)

    def __call__(self, *arguments: Tensor) -> Tensor:
        x = arguments[0]
        dtype = torch.promote_types(x.dtype, torch.float32)  # constants may not fit in 16 bits

        def translate(step: Step, operands: list[Tensor]) -> Tensor:
            if step.operation == "constant":
                constant = torch.full((), step.literal, dtype=torch.float64)
                return constant.to(torch.bool if step.kind == "mask" else dtype)
            if step.operation != "input":
                return OPERATIONS[step.operation](*operands)
            if step.literal == "width":
                return torch.full((), x.shape[-1], dtype=dtype)
            if step.literal == "column":
                return torch.arange(x.shape[-1], dtype=dtype, device=x.device)
            return arguments[self.names.index(step.literal)].to(dtype)

        return replay(self.steps, self.result, translate).to(x.dtype)


class DeclaredSlope(torch.autograd.Function):
    """A user's activation with the derivative that they wrote, which the kernels use too.

    Autograd's own could differ: at a kink, for a straight-through estimator, or as NaN from the
    side of a `where` that was not chosen. Higher derivatives are autograd's of that slope.
    """

    @staticmethod
    def forward(x: Tensor, value: Replayed, slope: Replayed) -> Tensor:
        return value(x).expand_as(x).clone()  # the formula may return x itself, or a constant

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], y: Tensor) -> None:
        x, _, context.slope = inputs
        context.save_for_backward(x, y)
        context.save_for_forward(x, y)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return upstream * context.slope(*context.saved_tensors), None, None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, *_: None) -> Tensor:
        x, y = context.saved_tensors
        # PyTorch turns forward mode off in here, so an outer jacfwd would silently find zero.
        # Turn it on for the outer levels, and take this level's own tangent off x.
        with forward_ad._set_fwd_grad_enabled(True):
            return tangent * context.slope(forward_ad.unpack_dual(x).primal, y)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[Tensor, int]:
        """An activation sees one value at a time, so the mapped axis stays where it is."""
        return DeclaredSlope.apply(*inputs), axes[0]
