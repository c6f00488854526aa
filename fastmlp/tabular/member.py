"""Training one network of the ensemble."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..base.errors import DivergenceError
from ..data.dataset import Data
from ..engines.engine import Sums
from ..formulas.objective import Loss
from ..mlp import MLP
from ..model.affine import Affine
from ..model.optimizers import AdamW
from ..model.schedules import CosineDecay, EveryStep
from .encoder import Encoder
from .recipes import Recipe

HELD_BYTES = 1 << 26  # inputs up to this size are made once, for all members
PIECE_BYTES = 1 << 22
MOST_CHECKED_ROWS = 20_000
CHECKS = 20
PATIENCE = 6  # checks without a new best
CLEARLY_WORSE = 1.02
IMPORTANCE_ROWS = 256


@dataclass
class Rows:
    """Training and validation rows. Those of a large table get their inputs as they are needed."""

    encoder: Encoder
    signals: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None
    ramps: bool = True
    inputs: np.ndarray | None = None

    @property
    def width(self) -> int:
        return len(self.encoder.sources) if self.ramps else self.encoder.smooth_inputs

    def prepared(self, ramps: bool) -> "Rows":
        rows = replace(self, ramps=ramps)
        if 4 * rows.width * len(self.signals) <= HELD_BYTES:
            rows.inputs = self.encoder.inputs(self.signals, ramps)
        return rows

    def take(self, rows: np.ndarray) -> np.ndarray:
        if self.inputs is None:
            return self.encoder.inputs(self.signals[rows], self.ramps)
        return self.inputs[rows]

    def spans(self, count: int, unit: int = 1) -> Iterator[slice]:
        """Of so many rows, in multiples of `unit`, that their inputs stay small."""
        size = max(1, PIECE_BYTES // (4 * self.width * unit)) * unit
        return (slice(start, start + size) for start in range(0, count, size))

    def pieces(self, rows: np.ndarray, unit: int = 1) -> Iterator[tuple[Data, np.ndarray]]:
        """Data for an engine, each with its order."""
        labelled = self.targets.dtype.kind == "i"
        if self.inputs is not None:
            yield Data(self.inputs, self.targets, self.weights, labelled), rows
            return
        for span in self.spans(len(rows), unit):
            own = rows[span]
            weights = None if self.weights is None else self.weights[own]
            yield Data(self.take(own), self.targets[own], weights, labelled), np.arange(len(own))


@dataclass
class Problem:
    """What all members share."""

    rows: dict[bool, Rows]  # by whether they have ramps
    loss: Loss
    prior: np.ndarray  # the best outputs that ignore the inputs
    classifies: bool
    backend: str
    precision: str
    cancelled: threading.Event


class Member(NamedTuple):
    weights: list[np.ndarray]  # with the gains folded in
    biases: list[np.ndarray]
    held_out_outputs: np.ndarray
    influence: np.ndarray  # (rows, inputs): what each input adds to the output, for a few rows


def train_member(
    problem: Problem, recipe: Recipe, training: np.ndarray, held_out: np.ndarray, seed: int
) -> Member:
    """Keeps the running average of the weights that did best on the held-out rows."""
    random = np.random.default_rng(seed)
    rows = problem.rows[recipe.ramps]
    batch_size, steps = recipe.budget(len(training))
    net = _network(problem, rows, recipe, steps, seed)
    engine, weights = net._learner.engine, net._learner.model.planes[0]
    checked = random.permutation(held_out)[:MOST_CHECKED_ROWS]
    average, best = weights.copy(), weights.copy()
    best_loss, best_check = math.inf, 0
    for check, stretch in enumerate(_stretches(training, batch_size, steps, random)):
        if problem.cancelled.is_set():
            break
        try:
            for data, order in rows.pieces(stretch, batch_size):
                data.weights, data.factors = None, data.weights  # the same in every batch
                engine.train(data, order, batch_size)
        except DivergenceError:
            break
        # Early weights are soon outdated, so the average forgets them more quickly.
        average += (weights - average) * max(1 - recipe.averaging, 1 / (1 + check / 3))
        current, weights[:] = weights.copy(), average
        loss = _mean_loss(net, rows, checked)
        weights[:] = current
        if loss < best_loss:
            best_loss, best_check, best[:] = loss, check, average
        elif check - best_check >= PATIENCE and loss > CLEARLY_WORSE * best_loss:
            break
    weights[:] = best

    outputs = [
        net.forward(rows.take(held_out[span]), logits=True) for span in rows.spans(len(held_out))
    ]
    influence = _influence(net, rows, checked[:IMPORTANCE_ROWS])
    return Member(*net._learner.model.folded(), np.concatenate(outputs), influence)


def _network(problem: Problem, rows: Rows, recipe: Recipe, steps: int, seed: int) -> MLP:
    """It starts by predicting the prior. Each layer's rate falls with the root of its fan-in."""
    layers = [rows.width, *recipe.widths, len(problem.prior)]
    factors = {f"weight.{i}": fan_in**-0.5 for i, fan_in in enumerate(layers[:-1])}
    factors["weight.0"] *= recipe.first_rate
    rate = recipe.class_rate if problem.classifies else recipe.value_rate
    net = MLP(
        layers,
        recipe.activation,
        problem.loss,
        AdamW(rate, recipe.betas, weight_decay=recipe.decay),
        dropout=recipe.dropout,
        input_gains=True,
        rate_factors=factors | {"bias": recipe.bias_rate, "gain": recipe.gain_rate},
        schedule=EveryStep(CosineDecay(steps, warmup=steps // 25)),
        precision=problem.precision,
        backend=problem.backend,
        threads=1,
        seed=seed,
    )
    model = net._learner.model
    model.weights[0] *= recipe.first_scale
    model.weights[-1][...] = 0
    model.biases[-1][...] = problem.prior
    net.gains = np.full(rows.width, recipe.first_gain)
    if not recipe.centred:
        encoder = rows.encoder
        is_ramp = np.arange(len(encoder.sources)) >= encoder.smooth_inputs
        shift = ((np.where(is_ramp, 0.5, 0) - encoder.mean) * encoder.height)[: rows.width]
        net._learner.set_scaling(Affine(shift, np.ones(rows.width)), None)
    return net


def _stretches(
    rows: np.ndarray, batch_size: int, steps: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """The shuffled rows between two checks. Small tables overfit soon, so checks start densely."""
    ends = np.unique(np.ceil(steps * (np.arange(1, CHECKS + 1) / CHECKS) ** 1.5).astype(int))
    waiting = rows[:0]
    for count in np.diff(ends, prepend=0) * batch_size:
        epochs = math.ceil((count - len(waiting)) / len(rows))
        waiting = np.concatenate([waiting, *(random.permutation(rows) for _ in range(epochs))])
        yield waiting[:count]
        waiting = waiting[count:]


def _mean_loss(net: MLP, rows: Rows, checked: np.ndarray) -> float:
    sums = Sums()
    for data, order in rows.pieces(checked):
        sums = sums.plus(net._learner.engine.evaluate(data, order))
    return sums.mean


def _influence(net: MLP, rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """Gradient × distance from the mean: of the output, or of the right class against the rest."""
    inputs, outputs = rows.take(chosen), net.layers[-1]
    upstream = np.ones((len(chosen), 1))
    if outputs > 1:
        upstream = (rows.targets[chosen, None] == np.arange(outputs)) - 1 / outputs
    _, gradient = net.backward(inputs, upstream, logits=True)
    return gradient * (inputs - inputs.mean(axis=0))
