"""`Graph`: ONNX nodes for networks, for `to_onnx` and skl2onnx alike.

Each method takes the names of tensors and returns those of its results, so parts compose freely.
Only operators whose arguments are the same in all recent opsets are used.
"""

import itertools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from ...formulas.activations import relu
from ...formulas.formula import Formula
from ...formulas.lanes import Lanes, Step
from ...formulas.outputs import softmax
from ...mlp import MLP
from ...model.affine import Affine
from ..scaling import is_mild
from ..tracing import LibraryMath, replay

OPERATORS = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "truediv": "Div",
    "neg": "Neg",
    "abs": "Abs",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
    "and_": "And",
    "or_": "Or",
    "xor": "Xor",
    "invert": "Not",
    "where": "Where",
    "minimum": "Min",
    "maximum": "Max",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
    "logistic": "Sigmoid",
}


class OnnxMath(LibraryMath):
    def expm1(self, x: Lanes) -> Lanes:
        """ONNX has none, and exp(x) - 1 would lose its digits near zero."""
        return self.tanh(x * 0.5) * (self.exp(x) + 1)


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Graph:
    """It computes in `dtype`. `unique_name` makes a tensor's name from a hint.

    By default that is a name with a number, and none of those that are `taken`.
    """

    def __init__(
        self,
        dtype: np.dtype,
        unique_name: Callable[[str], str] | None = None,
        taken: Collection[str] = (),
    ) -> None:
        numbers = itertools.count()

        def numbered(hint: str) -> str:
            names = (f"{hint}_{number}" for number in numbers)
            return next(name for name in names if name not in taken)

        self.dtype = dtype
        self.unique_name = unique_name or numbered
        self.nodes: list[Node] = []
        self.constants: dict[str, np.ndarray] = {}

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = self.unique_name(operator)
        self.nodes.append(Node(operator, list(inputs), output, attributes))
        return output

    def name_output(self, x: str, name: str) -> None:
        self.nodes.append(Node("Identity", [x], name, {}))

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = self.unique_name("constant")
        self.constants[name] = np.asarray(value, self.dtype if dtype is None else dtype)
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def affine(self, x: str, scaling: Affine | None, in_float64: bool) -> str:
        """From any type of number to the graph's. Some runtimes lack float64, so it is a choice."""
        if scaling is None:
            return self.cast(x, self.dtype)
        dtype = np.float64 if in_float64 else self.dtype
        centred = self.node("Sub", self.cast(x, dtype), self.constant(scaling.shift, dtype))
        return self.cast(self.node("Mul", centred, self.constant(scaling.scale, dtype)), self.dtype)

    def formula(self, formula: Formula, x: str, width: int) -> str:
        """An activation or an output function of x, (rows, width)."""
        if formula is softmax:
            return self.node("Softmax", x, axis=1)
        if formula is relu:  # runtimes fuse this operator with the product
            return self.node("Relu", x)

        def translate(step: Step, operands: list[str]) -> str:
            if step.operation == "constant":
                return self.constant(step.literal, bool if step.kind == "mask" else self.dtype)
            if step.operation == "input" and step.literal == "x":
                return x
            if step.operation == "input":
                return self.constant({"width": width, "column": np.arange(width)}[step.literal])
            if step.operation == "ne":
                return self.node("Not", self.node("Equal", *operands))
            return self.node(OPERATORS[step.operation], *operands)

        m = OnnxMath(8 * self.dtype.itemsize)
        result = m.tape.lift(formula.value(m.tape.input("x"), m))
        return replay(m.tape.steps, result.position, translate)

    def logits(self, net: MLP, x: str) -> str:
        """`net.forward(x, logits=True)`, for x of any type of number."""
        net._learner.require_scaling()
        model = net._learner.model
        activations = model.architecture.activations
        weights, biases = model.lock.read(model.layer_copies)
        x = self.affine(x, model.input_scaling, in_float64=not is_mild(model.input_scaling))
        for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            x = self.node("Gemm", x, self.constant(weight), self.constant(bias))
            if layer < len(activations):
                x = self.formula(activations[layer], x, len(bias))
        return x

    def predictions(self, net: MLP, x: str) -> str:
        """`net.predict(x)`: (rows, outputs)."""
        model = net._learner.model
        y = self.formula(model.architecture.output, self.logits(net, x), net.layers[-1])
        if model.target_scaling is None:
            return y
        return self.affine(y, model.output_scaling, in_float64=not is_mild(model.target_scaling))

    def probabilities(self, net: MLP, x: str) -> str:
        """A classifier's `predict_proba`, which has two columns for a single logistic output."""
        if net.layers[-1] > 1:
            return self.predictions(net, x)
        # This is logistic(-z) and logistic(z). Unlike 1 - p, it keeps a small one's digits.
        halves = self.node("Mul", self.logits(net, x), self.constant([-0.5, 0.5]))
        return self.node("Softmax", halves, axis=1)

    def labels(self, probabilities: str, classes: np.ndarray | None) -> str:
        """A classifier's `predict`: (rows,) of `classes`, or without them multilabel rows."""
        if classes is None:
            return self.cast(self.node("Greater", probabilities, self.constant(0.5)), np.int64)
        if len(classes) == 1:  # the probabilities still have two columns
            classes = np.repeat(classes, 2)
        dtype = classes.dtype if classes.dtype.kind in "biuf" else object  # onnx's type for text
        indices = self.node("ArgMax", probabilities, axis=1, keepdims=0)
        return self.node("Gather", self.constant(classes, dtype), indices)
