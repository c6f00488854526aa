"""Lets skl2onnx convert the estimators, through its own converters for scikit-learn's MLP."""

from typing import Any

from skl2onnx import update_registered_converter
from skl2onnx.common._registration import get_converter, get_shape_calculator
from sklearn.base import is_classifier


def parser_for(estimator: Any) -> Any:
    """Probabilities come out as a plain tensor, as with the option `zipmap=False`."""
    theirs = "SklearnMLPClassifier" if is_classifier(estimator) else "SklearnMLPRegressor"
    ours, twin = theirs.replace("Sklearn", "Fastmlp"), estimator.to_sklearn()
    if twin.out_activation_ == "exp":
        raise ValueError("skl2onnx has no Poisson output; use fastmlp.interop.onnx.to_onnx")
    options = {"zipmap": [False], "nocl": [True, False]}
    functions = get_shape_calculator(theirs), get_converter(theirs).get_fct()
    update_registered_converter(type(estimator), ours, *functions, parser=_parse, options=options)

    def parser(scope: Any, inputs: Any) -> None:
        # The operator was declared just before this call, and perhaps before the registration.
        operator = list(scope.operators.values())[-1]
        operator.type, operator.raw_operator = theirs, twin

    return parser


def _parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    from skl2onnx._parse import _parse_sklearn_simple_model

    return _parse_sklearn_simple_model(scope, model, inputs, custom_parsers)
