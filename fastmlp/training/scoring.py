"""Measuring a model on data, without changing it."""

import math

import numpy as np

from ..data.classes import row_classes
from ..data.dataset import Data, windows
from ..engines.engine import Engine, Sums
from ..formulas.outputs import softmax
from ..model.architecture import Architecture


def _require_weight(sums: Sums) -> None:
    if sums.weight == 0:
        raise ValueError("all sample weights are zero")


def _classifies(architecture: Architecture) -> bool:
    return architecture.output is softmax or architecture.target_range == (0, 1)


def _row_scores(engine: Engine, data: Data, rows: slice) -> np.ndarray:
    """Each row's share of right labels, or its mean squared error."""
    architecture = engine.model.architecture
    predicted = engine.forward(data.inputs[rows])[:, : architecture.target_width]
    if architecture.output is softmax:
        return predicted.argmax(axis=1) == row_classes(data, architecture, rows)
    targets = data.targets[rows].reshape(len(predicted), -1)
    if _classifies(architecture):
        return ((predicted > 0.5) == (targets > 0.5)).mean(axis=1)
    with np.errstate(over="ignore"):
        return np.square(predicted - targets.astype("f8")).mean(axis=1)


def scores(engine: Engine, data: Data) -> dict[str, float]:
    architecture = engine.model.architecture
    sums = engine.evaluate(data, range(len(data)))
    _require_weight(sums)
    total = total_weight = 0.0
    for rows in windows(len(data), architecture.layers[-1]):
        by_row = _row_scores(engine, data, rows)
        weights = data.row_weights(rows)
        if weights is None:
            total += float(by_row.sum())
            total_weight += len(by_row)
        else:
            present = weights > 0  # an absent row's error may be infinite
            total += float(np.sum(by_row[present] * weights[present]))
            total_weight += float(weights.sum())
    if _classifies(architecture):
        return {"loss": sums.mean, "accuracy": total / total_weight}
    return {"loss": sums.mean, "rmse": math.sqrt(total / total_weight)}


def loss_and_gradient(engine: Engine, data: Data) -> tuple[Sums, np.ndarray]:
    """The sums with the L2 penalty, and the flat gradient of their mean."""
    model = engine.model
    sums, summed = engine.gradient(data, range(len(data)))
    _require_weight(sums)
    gradient = model.layout.pack(summed)
    gradient /= sums.weight
    l2 = model.settings.l2 + model.settings.l2_total / sums.weight
    if l2 > 0:
        weights = np.concatenate(model.weights, axis=None)  # they come first in the gradient
        gradient[: len(weights)] += l2 * weights
        penalty = l2 / 2 * float(np.square(weights).sum())
        sums = sums._replace(penalty=penalty * sums.weight)
    return sums, gradient
