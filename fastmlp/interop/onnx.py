"""Export to ONNX. Activations are translated from their formulas, so a user's own exports too."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .. import __version__
from ..formulas import bodies
from ..formulas.formula import Formula
from ..formulas.functions import Math
from ..formulas.lanes import Lanes
from ..formulas.outputs import softmax
from ..mlp import MLP
from ..model.affine import Affine

OPSET, IR_VERSION = 17, 8
OPERATORS = {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "neg": "Neg", "abs": "Abs"}
OPERATORS |= {
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
}
OPERATORS |= {"and_": "And", "or_": "Or", "xor": "Xor", "invert": "Not", "where": "Where"}
OPERATORS |= {"sqrt": "Sqrt", "minimum": "Min", "maximum": "Max"}


class OnnxMath(Math):
    """Keeps whole the functions that ONNX has."""

    def exp(self, x: Lanes) -> Lanes:
        return self._primitive("Exp", x)

    def expm1(self, x: Lanes) -> Lanes:
        return self.exp(x) - 1

    def log(self, x: Lanes) -> Lanes:
        return self._primitive("Log", x)

    def tanh(self, x: Lanes) -> Lanes:
        return self._primitive("Tanh", x)

    def logistic(self, x: Lanes) -> Lanes:
        return self._primitive("Sigmoid", x)


class _Graph:
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, self.dtype), name))
        return name

    def affine(self, x: str, scaling: Affine | None) -> str:
        if scaling is None:
            return x
        return self.node(
            "Mul", self.node("Sub", x, self.constant(scaling.shift)), self.constant(scaling.scale)
        )

    def apply(self, formula: Formula, x: str, width: int) -> str:
        if formula is softmax:
            return self.node("Softmax", x, axis=1)
        if formula.builtin and formula.name == "relu":  # runtimes fuse it with the product
            return self.node("Relu", x)
        m = OnnxMath(8 * self.dtype.itemsize)
        result = m.tape.lift(bodies.output(formula).compute(m)["result"])
        names: list[str] = []
        for step in m.tape.steps:
            operands = [names[position] for position in step.operands]
            if step.operation == "constant":
                names.append(self.constant(step.literal))
            elif step.operation == "input":
                given = {"width": width, "column": np.arange(width)}
                names.append(self.constant(given[step.literal]) if step.literal in given else x)
            elif step.operation == "ne":
                names.append(self.node("Not", self.node("Equal", *operands)))
            else:
                names.append(self.node(OPERATORS.get(step.operation, step.operation), *operands))
        return names[result.position]


def to_onnx(net: MLP) -> onnx.ModelProto:
    """A model from "X" to "Y" that equals `net.predict`. Write it with `onnx.save`."""
    model, graph = net._learner.model, _Graph(net.dtype)
    functions = *model.architecture.activations, model.architecture.output
    x = graph.affine("X", model.input_scaling)
    for weight, bias, formula in zip(model.weights, model.biases, functions, strict=True):
        x = graph.apply(
            formula, graph.node("Gemm", x, graph.constant(weight), graph.constant(bias)), len(bias)
        )
    graph.nodes.append(helper.make_node("Identity", [graph.affine(x, model.output_scaling)], ["Y"]))
    kind = helper.np_dtype_to_tensor_dtype(net.dtype)
    ends = [
        [helper.make_tensor_value_info(name, kind, ["rows", net.layers[i]])]
        for name, i in (("X", 0), ("Y", -1))
    ]
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "fastmlp", ends[0], ends[1], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fastmlp",
        producer_version=__version__,
    )
    onnx.checker.check_model(exported)
    return exported
