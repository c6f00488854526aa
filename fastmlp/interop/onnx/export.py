"""`to_onnx`: a network or an estimator as a whole ONNX model."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ... import __version__
from ...data.columns import Columns
from ...mlp import MLP
from .graph import Graph

OPSET = 17
ML_OPSET = 2
IR_VERSION = 8


def to_onnx(net: Any, dtype: Any = None) -> onnx.ModelProto:
    """A model of an `MLP` or a fitted estimator. Write it with `onnx.save`.

    Its input is "X". Its output "Y" equals `predict`; a classifier has "label" and "probabilities"
    instead. It takes and computes in `dtype`, by default the network's. A tabular estimator's
    model has one input for each column in place of "X", and computes in float32.
    """
    if hasattr(type(net), "column_kinds_"):
        return _tabular_model(net, dtype)
    if isinstance(net, MLP):
        estimator = None
    elif hasattr(net, "to_mlp") and hasattr(net, "get_params"):  # scikit-learn may be absent
        estimator = net
        net = estimator.to_mlp()
    else:
        raise TypeError(
            f"to_onnx takes an MLP or one of fastmlp's estimators, not {type(net).__name__}; "
            "skl2onnx.to_onnx converts pipelines and ensembles"
        )
    if dtype not in (None, "float32", "float64", np.float32, np.float64, float):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")

    graph = Graph(net.dtype if dtype is None else np.dtype(dtype))
    width = net.layers[-1]
    if hasattr(estimator, "classes_"):
        outputs = _classifier_outputs(graph, net, estimator)
    elif estimator is not None and width == 1:  # a regressor predicts a vector
        y = graph.node("Reshape", graph.predictions(net, "X"), graph.constant([-1], np.int64))
        outputs = [_output(graph, y, "Y", graph.dtype)]
    else:
        outputs = [_output(graph, graph.predictions(net, "X"), "Y", graph.dtype, width)]
    inputs = [_tensor_info("X", graph.dtype, net.layers[0])]
    return assemble(graph, inputs, outputs, net._learner.columns)


def _tabular_model(estimator: Any, dtype: Any) -> onnx.ModelProto:
    from . import tables  # here, since it needs scikit-learn

    if dtype not in (None, "float32", np.float32):
        raise ValueError(f"a tabular model computes in float32, not {dtype!r}")
    columns = estimator._fitted_ensemble().columns
    names = [column.name for column in columns]
    if "" in names:
        raise ValueError("each column becomes an input of its name, so none may be unnamed")
    graph = Graph(np.dtype(np.float32), taken=names)
    y = tables.table_outputs(graph, estimator)

    def output(x: str, name: str, dtype: Any, *row_shape: int) -> onnx.ValueInfoProto:
        while name in names:
            name += "_"
        return _output(graph, x, name, dtype, *row_shape)

    if hasattr(estimator, "classes_"):
        classes = estimator.classes_
        probabilities = tables.probabilities(graph, y, len(classes))
        outputs = [
            output(graph.labels(probabilities, classes), "label", classes.dtype),
            output(probabilities, "probabilities", graph.dtype, len(classes)),
        ]
    else:
        outputs = [output(tables.values(graph, y, estimator.target_scaling_), "Y", np.float64)]
    inputs = [_tensor_info(column.name, tables.input_dtype(column)) for column in columns]
    return assemble(graph, inputs, outputs, Columns(tuple(names)))


def is_multilabel(classifier: Any) -> bool:
    return bool(classifier.out_activation_ == "logistic" and classifier.n_outputs_ > 1)


def _classifier_outputs(graph: Graph, net: MLP, classifier: Any) -> list[onnx.ValueInfoProto]:
    probabilities = graph.probabilities(net, "X")
    width = max(net.layers[-1], 2)
    if is_multilabel(classifier):
        label = _output(graph, graph.labels(probabilities, None), "label", np.int64, width)
    else:
        classes = np.asarray(classifier.classes_)
        label = _output(graph, graph.labels(probabilities, classes), "label", classes.dtype)
    return [label, _output(graph, probabilities, "probabilities", graph.dtype, width)]


def _tensor_info(name: str, dtype: Any, *row_shape: int) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *row_shape])


def _output(graph: Graph, x: str, name: str, dtype: Any, *row_shape: int) -> onnx.ValueInfoProto:
    graph.name_output(x, name)
    return _tensor_info(name, dtype, *row_shape)


def assemble(
    graph: Graph,
    inputs: list[onnx.ValueInfoProto],
    outputs: list[onnx.ValueInfoProto],
    columns: Columns,
) -> onnx.ModelProto:
    """A checked model, with the column names as JSON lists in its metadata."""
    nodes = [
        helper.make_node(node.operator, node.inputs, [node.output], node.output, **node.attributes)
        for node in graph.nodes
    ]
    constants = [numpy_helper.from_array(array, name) for name, array in graph.constants.items()]
    opsets = [helper.make_opsetid("", OPSET)]
    if any(node.domain for node in nodes):
        opsets.append(helper.make_opsetid("ai.onnx.ml", ML_OPSET))
    model = helper.make_model(
        helper.make_graph(nodes, "fastmlp", inputs, outputs, constants),
        opset_imports=opsets,
        ir_version=IR_VERSION,
        producer_name="fastmlp",
        producer_version=__version__,
    )
    for key, names in (("input_columns", columns.inputs), ("target_columns", columns.targets)):
        if names is not None:
            model.metadata_props.add(key=key, value=json.dumps(names))
    onnx.checker.check_model(model)
    return model
