"""Measuring a model on data, without changing it."""

import math

import numpy as np

from ..data.classes import row_classes
from ..data.dataset import Data, windows
from ..engines.engine import Engine, Sums
from ..formulas.outputs import softmax


def _require_weight(sums: Sums) -> None:
    if not sums.weight:
        raise ValueError("all sample weights are zero")


def scores(engine: Engine, data: Data) -> dict[str, float]:
    architecture = engine.model.architecture
    sums = engine.evaluate(data, range(len(data)))
    _require_weight(sums)
    classifies = architecture.output is softmax or architecture.target_range == (0, 1)
    total = 0.0
    for rows in windows(len(data), architecture.layers[-1]):
        predicted = engine.forward(data.inputs[rows])[:, : architecture.target_width]
        targets = data.targets[rows].reshape(len(predicted), -1)
        if architecture.output is softmax:
            by_row = predicted.argmax(axis=1) == row_classes(data, architecture, rows)
        elif classifies:
            by_row = ((predicted > 0.5) == (targets > 0.5)).mean(axis=1)
        else:
            by_row = np.square(predicted - targets.astype("f8")).mean(axis=1)
        total += float(np.sum(by_row if data.weights is None else by_row * data.weights[rows]))
    mean = total / (len(data) if data.weights is None else float(data.weights.sum()))
    return {"loss": sums.mean} | ({"accuracy": mean} if classifies else {"rmse": math.sqrt(mean)})


def loss_and_gradient(engine: Engine, data: Data) -> tuple[Sums, np.ndarray]:
    """The sums with the L2 penalty, and the flat gradient of their mean."""
    model = engine.model
    sums, summed = engine.gradient(data, range(len(data)))
    _require_weight(sums)
    gradient = model.layout.pack(summed)
    gradient /= sums.weight
    if l2 := model.settings.l2 + model.settings.l2_total / sums.weight:
        weights = np.concatenate(model.weights, axis=None)
        gradient[: len(weights)] += l2 * weights
        sums = sums._replace(penalty=l2 / 2 * float(np.square(weights).sum()) * sums.weight)
    return sums, gradient
