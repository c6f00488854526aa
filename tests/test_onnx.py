"""`to_onnx` and skl2onnx, against ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import skl2onnx
from sklearn import ensemble, multiclass, multioutput
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastmlp import MLP, MLPClassifier, MLPRegressor
from fastmlp.formulas.activations import ACTIVATIONS
from fastmlp.interop.onnx import to_onnx

from .helpers import assert_close, run_python
from .interop_helpers import (
    FAR_CASES,
    INPUT_NAMES,
    TARGET_NAMES,
    X,
    Y,
    assert_equal_to_rounding,
    far_from_zero,
    medley,
    trained,
    trained_far_from_zero,
    trained_on_tables,
)
from .user_formulas import softsign

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TOLERANCES = {"float32": 2e-5, "float64": 1e-12}
TEXT = np.array(["a", "bé", "c c"])[Y]
LABELS = {
    "numbers": 2**40 * Y - 5,
    "text": TEXT,
    "objects": TEXT.astype(object),
    "floats": 2.0 * Y,
    "binary": Y // 2,
    "booleans": Y == 1,
    "binary text": np.where(Y == 1, "yes", "no"),
    "one class": np.full(len(Y), 7),
    "two labels": (X[:, :2] > 0).astype(int),
    "three labels": (X[:, :3] > 0).astype(int),
}


def run_onnx(model, inputs):
    onnx.checker.check_model(model, full_check=True)  # the declared types and shapes too
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: inputs})


def small(kind, **options):
    defaults = {
        "hidden_layer_sizes": (7, 5),
        "activation": ["gelu", softsign],
        "standardize": True,
        "learning_rate_init": 0.03,
        "max_iter": 8,
        "random_state": 0,
        "backend": "numpy",
    }
    return kind(**defaults | options)


def through_skl2onnx(model, inputs, **options):
    return skl2onnx.to_onnx(model, inputs[:1], options=options or None)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, softsign, medley], ids=str)
@pytest.mark.parametrize(
    "loss", ["cross_entropy", "mse", "binary_cross_entropy", "poisson", "gaussian_nll"]
)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_network_exports(activation, loss, dtype):
    net = trained(activation, loss, dtype=dtype, backend="numpy")
    [outputs] = run_onnx(to_onnx(net), X.astype(dtype))
    assert_close(outputs, net.predict(X), TOLERANCES[dtype])


@pytest.mark.parametrize("case", FAR_CASES)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_an_offset_costs_no_digits(case, dtype):
    net, inputs = trained_far_from_zero(case, dtype)
    assert_equal_to_rounding(run_onnx(to_onnx(net), inputs)[0], net.predict(inputs))


@pytest.mark.parametrize("case", FAR_CASES)
def test_an_offset_costs_no_digits_through_skl2onnx(case):
    inputs, targets = far_from_zero(case)
    model = small(MLPRegressor, activation="tanh").fit(inputs, targets)
    [outputs] = run_onnx(through_skl2onnx(model, inputs), inputs)
    assert_equal_to_rounding(outputs, model.predict(inputs))


def test_a_float32_network_can_take_float64_inputs():
    inputs = 1.7e9 + X  # float32 would round them all to one value
    net = MLP("6-5-3", standardize=True, backend="numpy")
    net.fit(inputs, Y, 1)
    assert_close(run_onnx(to_onnx(net, dtype="float64"), inputs)[0], net.predict(inputs), 1e-5)


def test_an_ordinary_float32_network_needs_no_float64():
    graph = onnx.shape_inference.infer_shapes(to_onnx(trained("relu", "mse"))).graph
    kinds = {each.type.tensor_type.elem_type for each in graph.value_info}
    assert kinds == {onnx.TensorProto.FLOAT}


def test_column_names_are_metadata():
    metadata = to_onnx(trained_on_tables()).metadata_props
    assert {each.key: tuple(json.loads(each.value)) for each in metadata} == {
        "input_columns": INPUT_NAMES,
        "target_columns": TARGET_NAMES,
    }
    assert not to_onnx(MLP("2-2")).metadata_props


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(ValueError, match="call fit"):
        to_onnx(MLP("6-3", standardize=True))
    with pytest.raises(NotFittedError):
        to_onnx(MLPClassifier())
    with pytest.raises(NotFittedError):
        through_skl2onnx(MLPClassifier(), X)
    with pytest.raises(NotFittedError):
        through_skl2onnx(MLPRegressor(), X)
    with pytest.raises(TypeError, match="skl2onnx"):
        to_onnx(make_pipeline(MLPClassifier()))
    with pytest.raises(ValueError, match="float32 or float64"):
        to_onnx(MLP("6-3"), dtype="int32")


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_classifier_exports_both_ways(labels, dtype):
    inputs = X.astype(dtype)
    model = small(MLPClassifier).fit(inputs, LABELS[labels])
    for exported in (to_onnx(model), through_skl2onnx(model, inputs)):
        assert [each.name for each in exported.graph.output] == ["label", "probabilities"]
        predicted, probabilities = run_onnx(exported, inputs)
        assert predicted.tolist() == model.predict(inputs).tolist()
        assert probabilities.dtype == dtype
        assert_close(probabilities, model.predict_proba(inputs), TOLERANCES[dtype])


def test_a_small_binary_probability_keeps_its_digits():
    inputs = X.astype("f4")
    model = small(MLPClassifier, hidden_layer_sizes=(), activation="relu").fit(inputs, Y // 2)
    expected = model.predict_proba(10 * inputs)
    assert expected.min(axis=0).max() < 1e-9
    np.testing.assert_allclose(run_onnx(to_onnx(model), 10 * inputs)[1], expected, rtol=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "absolute_error", "quantile"])
@pytest.mark.parametrize("columns", [0, slice(3)], ids=["one target", "three targets"])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_regressor_exports_both_ways(loss, columns, dtype):
    inputs = X.astype(dtype)
    model = small(MLPRegressor, loss=loss).fit(inputs, abs(X[:, columns]))
    expected = model.predict(inputs)
    [ours] = run_onnx(to_onnx(model), inputs)
    [theirs] = run_onnx(through_skl2onnx(model, inputs), inputs)
    assert ours.shape == expected.shape
    assert theirs.shape == (len(X), model.n_outputs_)
    assert_close(ours, expected, TOLERANCES[dtype])
    assert_close(theirs.reshape(expected.shape), expected, TOLERANCES[dtype])


@pytest.mark.parametrize("fitted", TOLERANCES)
@pytest.mark.parametrize("given", [*TOLERANCES, "int64"])
def test_skl2onnx_takes_another_dtype_than_fit_did(fitted, given):
    model = small(MLPClassifier).fit(X.astype(fitted), Y)
    inputs = X.astype(given)
    probabilities = run_onnx(through_skl2onnx(model, inputs), inputs)[1]
    assert probabilities.dtype == ("float64" if given == "float64" else "float32")
    assert_close(probabilities, model.predict_proba(inputs), 2e-5)


def pair(model):
    return [("first", model), ("second", small(type(model), activation="relu"))]


AROUND_CLASSIFIERS = {
    "pipeline": lambda model: make_pipeline(StandardScaler(), model),
    "bagging": lambda model: ensemble.BaggingClassifier(model, 2, max_features=4, random_state=0),
    "bagged pipelines": lambda model: ensemble.BaggingClassifier(
        make_pipeline(StandardScaler(), model), 2, random_state=0
    ),
    "voting": lambda model: ensemble.VotingClassifier(
        pair(model), voting="soft", flatten_transform=False
    ),
    "stacking": lambda model: ensemble.StackingClassifier(pair(model), LogisticRegression(), cv=2),
    "stacking on top": lambda model: ensemble.StackingClassifier(pair(model), model, cv=2),
    "calibration": lambda model: CalibratedClassifierCV(model, cv=2),
    "one-vs-rest": multiclass.OneVsRestClassifier,
    "search": lambda model: GridSearchCV(model, {"alpha": [0, 1]}, cv=2),
    "searched pipeline": lambda model: GridSearchCV(
        make_pipeline(StandardScaler(), model), {"mlpclassifier__alpha": [0, 1]}, cv=2
    ),
}
AROUND_REGRESSORS = {
    "pipeline": lambda model: make_pipeline(StandardScaler(), model),
    "bagging": lambda model: ensemble.BaggingRegressor(model, 2, max_features=4, random_state=0),
    "voting": lambda model: ensemble.VotingRegressor(pair(model)),
    "stacking": lambda model: ensemble.StackingRegressor(pair(model), small(MLPRegressor), cv=2),
    "search": lambda model: GridSearchCV(model, {"alpha": [0, 1]}, cv=2),
    "one for each target": multioutput.MultiOutputRegressor,
}


@pytest.mark.parametrize("around", AROUND_CLASSIFIERS)
@pytest.mark.parametrize(
    ("labels", "dtype"), [("text", "float32"), ("binary", "float32"), ("binary text", "float64")]
)
def test_classifiers_convert_inside_others(around, labels, dtype):
    inputs = X.astype(dtype)
    model = AROUND_CLASSIFIERS[around](small(MLPClassifier)).fit(inputs, LABELS[labels])
    predicted, probabilities = run_onnx(through_skl2onnx(model, inputs, zipmap=False), inputs)
    assert predicted.tolist() == model.predict(inputs).tolist()
    assert_close(probabilities, model.predict_proba(inputs), 2e-5)


@pytest.mark.parametrize("around", AROUND_REGRESSORS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_regressors_convert_inside_others(around, dtype):
    inputs = X.astype(dtype)
    targets = abs(X[:, :2] if around == "one for each target" else X[:, 0])
    model = AROUND_REGRESSORS[around](small(MLPRegressor, loss="poisson")).fit(inputs, targets)
    [outputs] = run_onnx(through_skl2onnx(model, inputs), inputs)
    assert_close(outputs.reshape(targets.shape), model.predict(inputs), 2e-5)


@pytest.mark.parametrize("around", ["pipeline", "search", "searched pipeline"])
def test_probabilities_are_a_tensor_by_default(around):
    inputs = X.astype("f4")
    model = AROUND_CLASSIFIERS[around](small(MLPClassifier)).fit(inputs, TEXT)
    probabilities = run_onnx(through_skl2onnx(model, inputs), inputs)[1]
    assert isinstance(probabilities, np.ndarray)
    assert_close(probabilities, model.predict_proba(inputs), 2e-5)


def test_skl2onnx_options():
    inputs = X.astype("f4")
    model = small(MLPClassifier).fit(inputs, TEXT)
    indices, _ = run_onnx(through_skl2onnx(model, inputs, nocl=True), inputs)
    assert model.classes_[indices].tolist() == model.predict(inputs).tolist()
    _, *columns = run_onnx(through_skl2onnx(model, inputs, zipmap="columns"), inputs)
    assert_close(np.column_stack(columns), model.predict_proba(inputs), 2e-5)
    *_, classes = run_onnx(through_skl2onnx(model, inputs, output_class_labels=True), inputs)
    assert classes.tolist() == model.classes_.tolist()


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_skl2onnx_opsets(opset):
    inputs = X.astype("f4")
    model = small(MLPClassifier).fit(inputs, TEXT)
    exported = skl2onnx.to_onnx(model, inputs[:1], target_opset=opset)
    assert_close(run_onnx(exported, inputs)[1], model.predict_proba(inputs), 2e-5)


def test_skl2onnx_may_be_imported_last_and_finds_subclasses():
    printed = run_python(
        """
        import sys
        import numpy as np
        from sklearn.ensemble import BaggingRegressor
        from fastmlp import MLPRegressor

        class Own(MLPRegressor):
            pass

        X = np.eye(4, dtype="f4")
        model = BaggingRegressor(Own(max_iter=1, backend="numpy"), 3).fit(X, X[0])
        print(sorted({"onnx", "skl2onnx"} & set(sys.modules)))
        import skl2onnx
        print(sum(node.op_type == "Gemm" for node in skl2onnx.to_onnx(model, X).graph.node))
        """
    )
    assert printed.split() == ["[]", "6"]
