"""The network behind an estimator, and how its numbers pass to and from `coefs_`."""

from __future__ import annotations

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from ..data.arrays import real_array
from ..data.dataset import checked_like, windows
from ..formulas.objective import Loss
from ..model.affine import Affine
from ..model.architecture import Architecture
from ..model.optimizers import Adam
from ..training.learner import Learner, Recipe


class Blueprint(NamedTuple):
    """The parameters that a network is built from, as the user gave them."""

    activation: Any
    output: str
    backend: str
    threads: int | None
    dropout: Any
    loss: Loss


class Arrays(NamedTuple):
    """`coefs_` and `intercepts_`. A user may have put anything into them."""

    coefs: list[Any]
    intercepts: list[Any]

    @property
    def layers(self) -> tuple[int, ...]:
        if len(self.coefs) == 0 or len(self.coefs) != len(self.intercepts):
            raise ValueError("coefs_ and intercepts_ must each hold one array for each layer")
        shapes = [real_array("coefs_", each).shape for each in self.coefs]
        if any(len(shape) != 2 for shape in shapes):
            raise ValueError(f"coefs_ must hold matrices, but their shapes are {shapes}")
        return (shapes[0][0], *(shape[1] for shape in shapes))

    @property
    def dtype(self) -> np.dtype:
        single = all(real_array("coefs_", each).dtype == np.float32 for each in self.coefs)
        return np.dtype("float32" if single else "float64")

    def contiguous(self) -> list[np.ndarray]:
        both = (*self.coefs, *self.intercepts)
        return [np.ascontiguousarray(real_array("coefs_ or intercepts_", each)) for each in both]


class Network:
    """A learner, and the contents of the arrays that last described it.

    The learner's own memory is padded, and holds weights for scaled data. So users get copies,
    and an edit of those is found by comparing. A network belongs to one estimator.
    """

    def __init__(self, learner: Learner, activation: Any, dropout: Any) -> None:
        architecture = learner.architecture
        self.learner = learner
        self.model = learner.model
        self.layers = architecture.layers
        self.dtype = architecture.dtype
        self.blueprint = Blueprint(
            activation=list(activation) if isinstance(activation, list) else activation,
            output=architecture.output.name,
            backend=learner.backend,
            threads=learner.threads,
            dropout=copy.copy(dropout),
            loss=architecture.loss,
        )
        # The part of the blueprint that predictions depend on.
        self.wiring = (
            self.blueprint.activation,
            self.blueprint.output,
            learner.backend,
            learner.threads,
        )
        self._contents: list[tuple[tuple[int, ...], np.dtype, bytearray]] = []

    @classmethod
    def blank(cls, blueprint: Blueprint, layers: tuple[int, ...], dtype: np.dtype) -> Network:
        architecture = Architecture.parse(
            layers, blueprint.activation, blueprint.dropout, blueprint.loss, blueprint.output, dtype
        )
        learner = Learner(architecture, Recipe(Adam()), blueprint.backend, blueprint.threads)
        return cls(learner, blueprint.activation, blueprint.dropout)

    def rebuilt(self, blueprint: Blueprint, layers: tuple[int, ...], dtype: np.dtype) -> Network:
        """A network with this one's scaling and, if the layers are the same, all its numbers."""
        other = Network.blank(blueprint, layers, dtype)
        self.model.lock.read(self._copy_into, other)
        return other

    def copy(self) -> Network:
        return self.rebuilt(self.blueprint, self.layers, self.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Network:
        return self.copy()

    def _copy_into(self, other: Network) -> None:
        source, target = self.model, other.model
        other.learner.follow(self.learner.recipe)
        other.learner.set_scaling(source.input_scaling, source.target_scaling)
        if other.layers != self.layers:
            return
        for old, new in zip(source.live_planes, target.live_planes, strict=False):
            views = target.layout.views(new)  # the padding differs between dtypes
            for name, view in source.layout.views(old).items():
                views[name][...] = view
        target.clock = source.clock
        other._contents = self._contents

    def rescaled(self, arrays: Arrays, inputs: Affine | None, targets: Affine | None) -> Network:
        """A network that computes what the arrays describe, under another scaling or none."""
        dtype = arrays.dtype if inputs is None else self.dtype
        other = Network.blank(self.blueprint, self.layers, dtype)
        other.learner.set_scaling(inputs, targets)
        other.load(arrays)
        return other

    def has_ends(self, inputs: int, outputs: int, output: str) -> bool:
        """Whether its scaling suits a network with these widths and this output function."""
        return (self.layers[0], self.layers[-1], self.blueprint.output) == (inputs, outputs, output)

    def mirrors(self, arrays: Arrays) -> bool:
        """Whether it can hold these arrays just as they are."""
        return not self.scaled and (self.layers, self.dtype) == (arrays.layers, arrays.dtype)

    @property
    def drops_units(self) -> bool:
        return any(self.learner.architecture.dropout)

    @property
    def scaled(self) -> bool:
        return self.model.input_scaling is not None

    def draw_weights(self, random: np.random.RandomState) -> None:
        """scikit-learn's draw, from its random stream."""
        # A layer's range follows its own activation, and the last layer's that of the one before.
        names = [each.name for each in self.learner.architecture.activations]
        names.append(names[-1] if names else self.blueprint.activation)
        layers = zip(names, self.model.weights, self.model.biases, strict=True)
        for name, weights, biases in layers:
            gain = 2 if name == "logistic" else 6
            bound = math.sqrt(gain / sum(weights.shape))
            for rows in windows(*weights.shape):
                weights[rows] = random.uniform(-bound, bound, weights[rows].shape)
            biases[...] = random.uniform(-bound, bound, biases.shape)

    # From the network to the arrays. Callers hold the model's lock.

    def _current(self) -> Arrays:
        """With any scaling folded in, and then in float64, which a large offset needs."""
        if self.scaled:
            return Arrays(*self.model.folded())
        return Arrays(self.model.weights, self.model.biases)

    def export(self) -> Arrays:
        coefs, intercepts = self._current()
        return Arrays([each.copy() for each in coefs], [each.copy() for each in intercepts])

    def remember(self, arrays: Arrays) -> None:
        self._contents = [(each.shape, each.dtype, bytearray(each)) for each in arrays.contiguous()]

    def remembers(self, arrays: Arrays) -> bool:
        """Whether these hold what was last remembered. `predict` asks, so it must be quick."""
        given, contents = arrays.contiguous(), self._contents
        if len(given) != len(contents):
            return False
        for array, (shape, dtype, content) in zip(given, contents, strict=True):
            # A bytearray compares with any contiguous buffer, in one memcmp.
            if array.shape != shape or array.dtype != dtype or content != array:
                return False
        return True

    def write_into(self, arrays: Arrays) -> None:
        """In place, as scikit-learn trains. An array that cannot take the values is replaced."""
        for targets, sources in zip(arrays, self._current(), strict=True):
            for layer, source in enumerate(sources):
                target = targets[layer]
                writeable = isinstance(target, np.ndarray) and target.flags.writeable
                if writeable and np.can_cast(source.dtype, target.dtype):
                    target[...] = source
                else:
                    targets[layer] = source.copy()
        self.remember(arrays)

    # From the arrays to the network

    def load(self, arrays: Arrays) -> None:
        """Take the weights that these arrays describe. The scaling and the optimizer stay."""
        if arrays.layers != self.layers:
            raise ValueError(f"coefs_ must have the layers {self.layers}, not {arrays.layers}")
        dtype = np.dtype("float64") if self.scaled else self.dtype
        coefs = [
            checked_like(f"coefs_[{layer}]", arrays.coefs[layer], own.shape, dtype)
            for layer, own in enumerate(self.model.weights)
        ]
        intercepts = [
            checked_like(f"intercepts_[{layer}]", arrays.intercepts[layer], own.shape, dtype)
            for layer, own in enumerate(self.model.biases)
        ]
        self.model.lock.alone(self._load, Arrays(coefs, intercepts))

    def _load(self, arrays: Arrays) -> None:
        coefs, intercepts = self._unfolded(arrays) if self.scaled else arrays
        for own, new in zip(
            self.model.weights + self.model.biases, coefs + intercepts, strict=True
        ):
            own[...] = new
        self.remember(arrays)

    def _unfolded(self, arrays: Arrays) -> Arrays:
        """Weights for scaled data. Only the edits are unfolded, so the rest keeps its bits."""
        model, current = self.model, self._current()
        coefs = [new - old for new, old in zip(arrays.coefs, current.coefs, strict=True)]
        intercepts = [
            new - old for new, old in zip(arrays.intercepts, current.intercepts, strict=True)
        ]
        if (scaling := model.output_scaling) is not None:
            coefs[-1] /= scaling.scale
            intercepts[-1] /= scaling.scale
        if (scaling := model.input_scaling) is not None:
            intercepts[0] += scaling.shift @ coefs[0]
            coefs[0] /= scaling.scale[:, None]
        return Arrays(
            [own + edit for own, edit in zip(model.weights, coefs, strict=True)],
            [own + edit for own, edit in zip(model.biases, intercepts, strict=True)],
        )
