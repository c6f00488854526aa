"""A tabular estimator as one ONNX model, from the raw columns on. It mirrors tabular/encoder.py."""

from typing import Any

import numpy as np

from ...tabular.columns import Column
from ...tabular.encoder import LARGEST_SIGNAL, SOFT_LIMIT, Encoder
from .graph import Graph


def input_dtype(column: Column) -> Any:
    """Text for categories, and float64 for numbers and for a moment's seconds."""
    return object if column.kind == "category" else np.float64


def _read(graph: Graph, column: Column) -> str:
    """float64 (rows, 1), as `Column.read` gives it."""
    x = column.name
    if column.kind == "category":
        x = graph.node(
            "LabelEncoder",
            x,
            domain="ai.onnx.ml",
            keys_strings=column.levels,
            values_int64s=list(range(len(column.levels))),
            default_int64=len(column.levels),
        )
    return graph.node("Reshape", graph.cast(x, np.float64), graph.constant([-1, 1], np.int64))


def _take(graph: Graph, x: str, columns: np.ndarray) -> str:
    return graph.node("Gather", x, graph.constant(columns, np.int64), axis=1)


def _signals(graph: Graph, encoder: Encoder, columns: str) -> str:
    def exact(value: Any) -> str:
        return graph.constant(value, np.float64)

    values = _take(graph, columns, encoder.column)
    cyclic, looked_up = encoder.period > 0, encoder.first_effect >= 0
    if cyclic.any():
        period = exact(np.where(cyclic, encoder.period, 1))
        whole = graph.node("Mul", graph.node("Floor", graph.node("Div", values, period)), period)
        ticks = graph.node("Div", graph.node("Sub", values, whole), exact(encoder.tick))
        values = graph.node(
            "Where", graph.constant(cyclic, bool), graph.node("Floor", ticks), values
        )
    if looked_up.any():
        mask = graph.constant(looked_up, bool)
        places = graph.node("Add", values, exact(encoder.first_effect))
        places = graph.cast(graph.node("Where", mask, places, exact(0)), np.int64)
        effects = graph.node("Gather", exact(encoder.effects), places)
        values = graph.node("Where", mask, effects, values)
    centred = graph.node("Sub", values, exact(encoder.centre))
    return graph.cast(graph.node("Mul", centred, exact(encoder.scale)), np.float32)


def _inputs(graph: Graph, encoder: Encoder, signals: str) -> str:
    constant = graph.constant
    absent = graph.node("IsNaN", signals)
    known = graph.node("Where", absent, constant(0), signals)
    known = graph.node("Clip", known, constant(-LARGEST_SIGNAL), constant(LARGEST_SIGNAL))
    parts = []
    if len(encoder.soft):
        z = _take(graph, known, encoder.soft)
        square = graph.node("Mul", graph.node("Mul", z, z), constant(SOFT_LIMIT**-2))
        parts.append(
            graph.node("Div", z, graph.node("Sqrt", graph.node("Add", square, constant(1))))
        )
    if len(encoder.levels):
        equal = graph.node("Equal", _take(graph, known, encoder.levels), constant(encoder.level))
        parts.append(graph.cast(equal, np.float32))
    if len(encoder.missing):
        parts.append(graph.cast(_take(graph, absent, encoder.missing), np.float32))
    if len(encoder.ramps):
        above = graph.node("Sub", _take(graph, known, encoder.ramps), constant(encoder.low))
        share = graph.node("Mul", above, constant(encoder.slope))
        parts.append(graph.node("Clip", share, constant(0), constant(1)))
    centred = graph.node("Sub", graph.node("Concat", *parts, axis=1), constant(encoder.mean))
    return graph.node("Mul", centred, constant(encoder.height))


def table_outputs(graph: Graph, estimator: Any) -> str:
    """`Ensemble.outputs`, in float32."""
    ensemble = estimator._ensemble
    columns = graph.node("Concat", *(_read(graph, each) for each in ensemble.columns), axis=1)
    inputs = _inputs(graph, ensemble.encoder, _signals(graph, ensemble.encoder, columns))
    outputs = [
        graph.logits(net, _take(graph, inputs, np.arange(net.layers[0])))
        for net in ensemble.networks
    ]
    return graph.node("Sum", *outputs, graph.constant(ensemble.offsets))


def probabilities(graph: Graph, outputs: str, classes: int) -> str:
    if classes <= 2:  # they share one output, the second's log odds
        outputs = graph.node("Mul", outputs, graph.constant([0, 1][:classes]))
    return graph.node("Softmax", outputs, axis=1)


def values(graph: Graph, outputs: str, target_scaling: np.ndarray) -> str:
    """float64 (rows,), as `TabularRegressor.predict` gives it."""
    centre, spread, least, greatest = (graph.constant(each, np.float64) for each in target_scaling)
    y = graph.node("Reshape", graph.cast(outputs, np.float64), graph.constant([-1], np.int64))
    y = graph.node("Add", graph.node("Mul", y, spread), centre)
    return graph.node("Min", graph.node("Max", y, least), greatest)
