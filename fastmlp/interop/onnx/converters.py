"""The estimators' converters for skl2onnx. `estimators/onnx_hooks.py` has `register` called.

Importing skl2onnx is what calls `register`, so this module must not import it while it loads.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper
from sklearn.utils.validation import check_is_fitted

from .export import is_multilabel
from .graph import Graph

CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [False, True],
}


def register(estimator_class: type) -> None:
    from skl2onnx import update_registered_converter

    if hasattr(estimator_class, "predict_proba"):
        update_registered_converter(
            estimator_class,
            "FastmlpClassifier",
            _declare_classifier_outputs,
            _convert_classifier,
            parser=_parse_classifier,
            options=CLASSIFIER_OPTIONS,
        )
    else:
        update_registered_converter(
            estimator_class, "FastmlpRegressor", _declare_regressor_output, _convert_regressor
        )


def _parse_classifier(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    from skl2onnx._parse import _parse_sklearn_classifier

    # Probabilities stay a tensor. True may not be the user's wish: a Pipeline sets it unasked.
    if scope.get_options(model).get("zipmap") != "columns":
        scope.add_options(id(model), {"zipmap": False})
    return _parse_sklearn_classifier(scope, model, inputs, custom_parsers)


def _declare_classifier_outputs(operator: Any) -> None:
    from skl2onnx.common.data_types import guess_tensor_type
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes

    classifier = operator.raw_operator
    check_is_fitted(classifier)
    calculate_linear_classifier_output_shapes(operator)
    label, probabilities = operator.outputs
    shape = [operator.inputs[0].get_first_dimension(), max(classifier.n_outputs_, 2)]
    probabilities.type = guess_tensor_type(operator.inputs[0].type)
    probabilities.type.shape = shape
    if is_multilabel(classifier):
        label.type.shape = shape


def _declare_regressor_output(operator: Any) -> None:
    from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes

    check_is_fitted(operator.raw_operator)
    calculate_linear_regressor_output_shapes(operator)
    rows = operator.inputs[0].get_first_dimension()
    operator.outputs[0].type.shape = [rows, operator.raw_operator.n_outputs_]


def _convert_classifier(scope: Any, operator: Any, container: Any) -> None:
    from skl2onnx.common.utils_classifier import get_label_classes

    classifier = operator.raw_operator
    classes = np.asarray(get_label_classes(scope, classifier))
    if classes.dtype.kind in "biuf":  # skl2onnx's labels are text or int64
        classes = classes.astype(np.int64)
    graph = _new_graph(scope, operator)
    probabilities = graph.probabilities(classifier.to_mlp(), operator.inputs[0].full_name)
    labels = graph.labels(probabilities, None if is_multilabel(classifier) else classes)
    graph.name_output(labels, operator.outputs[0].full_name)
    graph.name_output(probabilities, operator.outputs[1].full_name)
    _hand_over(graph, scope, container)


def _convert_regressor(scope: Any, operator: Any, container: Any) -> None:
    graph = _new_graph(scope, operator)
    y = graph.predictions(operator.raw_operator.to_mlp(), operator.inputs[0].full_name)
    graph.name_output(y, operator.outputs[0].full_name)
    _hand_over(graph, scope, container)


def _new_graph(scope: Any, operator: Any) -> Graph:
    """In float64 for such input, and in float32 for any other, as skl2onnx's own converters."""
    from skl2onnx.common.data_types import DoubleTensorType

    dtype = np.float64 if isinstance(operator.inputs[0].type, DoubleTensorType) else np.float32
    return Graph(np.dtype(dtype), scope.get_unique_variable_name)


def _hand_over(graph: Graph, scope: Any, container: Any) -> None:
    for name, array in graph.constants.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        values = array.ravel().tolist()
        if kind == TensorProto.STRING:  # older versions of onnx would try ASCII
            values = [text.encode() for text in values]
        container.add_initializer(name, kind, array.shape, values)
    for node in graph.nodes:
        name = scope.get_unique_operator_name(node.operator)
        container.add_node(node.operator, node.inputs, node.output, name=name, **node.attributes)
