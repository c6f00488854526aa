"""Keeping an estimator's `coefs_` and `intercepts_` and the network that runs them in step."""

from typing import Any

import numpy as np

from ..data.arrays import real_array
from ..data.live_list import checked_like
from ..model.architecture import Architecture
from ..model.optimizers import Adam
from ..storage import state
from ..training.learner import Learner, Recipe


class Fitted:
    """A learner, with the arrays that it was last known to equal.

    Those are its own memory, so edits in place need no work. Under `standardize` they are copies
    with the scaling folded in, and an edit is found by comparing.
    """

    def __init__(self, learner: Learner, made_from: Any) -> None:
        self.learner, self.made_from = learner, made_from
        self.publish()

    @classmethod
    def make(
        cls,
        architecture: Architecture,
        backend: str,
        threads: int | None,
        made_from: Any,
        old: "Fitted | None",
    ) -> "Fitted":
        """It takes over the `old` one's optimizer and scaling where the layers are the same."""
        if old is None or (old.learner.architecture.layers, old.learner.architecture.dtype) != (
            architecture.layers,
            architecture.dtype,
        ):
            return cls(Learner(architecture, Recipe(Adam()), backend, threads), made_from)
        saved = state.capture(old.learner)
        return cls(
            state.revive(architecture, old.learner.recipe, backend, threads, saved), made_from
        )

    def publish(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """New `coefs_` and `intercepts_`."""
        model = self.learner.model
        shown = self.known = model.weights + model.biases
        if model.input_scaling:
            self.known = [
                a.astype(model.architecture.dtype) for each in model.folded() for a in each
            ]
            shown = [array.copy() for array in self.known]
        return shown[: len(model.weights)], shown[len(model.weights) :]

    def adopt(self, arrays: list[Any]) -> None:
        """Make the network compute with `coefs_ + intercepts_` as the user has left them."""
        pairs = zip(arrays, self.known, strict=True)
        if all(given is known or np.array_equal(given, known) for given, known in pairs):
            return
        model, count = self.learner.model, len(arrays) // 2
        names = [f"{kind}[{i}]" for kind in ("coefs_", "intercepts_") for i in range(count)]
        places = zip(names, arrays, self.known, strict=True)
        new = [
            checked_like(name, given, old.shape, old.dtype).astype("f8")
            for name, given, old in places
        ]
        if scaling := model.output_scaling:
            new[count - 1] /= scaling.scale
            new[-1] = scaling.inverse(new[-1], np.dtype("f8"))
        if scaling := model.input_scaling:
            new[count] += scaling.shift @ new[0]
            new[0] /= scaling.scale[:, None]
        for own, array in zip(model.weights + model.biases, new, strict=True):
            own[...] = array
        if scaling:
            self.known = [np.array(array, model.architecture.dtype) for array in arrays]

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (self.learner, self.made_from)


def layers_of(coefs: list[Any]) -> tuple[int, ...]:
    shapes = [real_array("coefs_", each).shape for each in coefs]
    if any(len(shape) != 2 for shape in shapes):
        raise ValueError(f"coefs_ must hold matrices, but their shapes are {shapes}")
    return (shapes[0][0], *(shape[1] for shape in shapes))
