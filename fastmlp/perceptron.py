"""Rosenblatt's perceptron: one layer of threshold units."""

from typing import Any

import numpy as np

from .base.checks import look_up, real_in
from .data.arrays import real_array
from .data.reals import place
from .mlp import MLP
from .model.optimizers import SGD
from .storage.plain import from_plain, to_plain

OFF_VALUES = {"heaviside": 0, "signum": -1}


class Perceptron:
    """A unit gives 1 where x · w >= threshold, and else 0 ("heaviside") or -1 ("signum").

    With weights and thresholds set by hand, it is a McCulloch-Pitts neuron::

        both = Perceptron(2, weights=[1, 1], threshold=2)
        both.predict([[1, 1], [1, 0]])  # [[1], [0]]
    """

    __module__ = "fastmlp"  # so that its pickles outlive a move of this file

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        activation: str = "heaviside",
        lr: float = 1.0,
        *,
        weights: Any = 0,
        threshold: Any = 0,
        backend: str = "auto",
    ) -> None:
        self._off = look_up("activation", activation, OFF_VALUES)
        # The rule is online SGD, so the engine's compiled loop runs it. Signum's errors are ±2.
        rule = SGD(real_in("lr", lr) * (1 - self._off))
        self._net = MLP(
            [inputs, outputs], loss="rosenblatt", optimizer=rule, dtype="float64", backend=backend
        )
        self.weights = weights
        self.threshold = threshold
        self.errors: list[int] = []  # the wrong outputs in each epoch of the last fit

    @property
    def weights(self) -> np.ndarray:
        """(inputs, outputs). Edits take effect."""
        return self._net.weights[0]

    @weights.setter
    def weights(self, given: Any) -> None:
        array = real_array("weights", given)
        if array.ndim == 0:
            array = np.full(self._net.layers, array)
        elif array.ndim == 1:
            array = array[:, None]
        self._net.weights[0] = array

    @property
    def threshold(self) -> np.ndarray:
        """(outputs,), read-only: assign a whole new value."""
        threshold = -self._net.biases[0]
        threshold.flags.writeable = False
        return threshold

    @threshold.setter
    def threshold(self, given: Any) -> None:
        array = -real_array("threshold", given).astype("f8")
        self._net.biases[0] = np.full(self._net.layers[-1], array) if array.ndim == 0 else array

    @property
    def converged(self) -> bool:
        """Whether the last fit ended on an epoch without a mistake."""
        return len(self.errors) > 0 and self.errors[-1] == 0

    def fit(self, X: Any, y: Any, epochs: int = 100) -> "Perceptron":
        """Row by row, w ← w + lr (y - output) x, until an epoch makes no mistake."""
        learner = self._net._learner
        columns = learner.columns.checked(X, y)
        y = real_array("y", y)
        wrong = np.argwhere((y != 1) & (y != self._off))
        if len(wrong) > 0:
            index = tuple(wrong[0])
            raise ValueError(f"{place('y', index)} is {y[index]}, not 1 or {self._off}")
        history = self._net.fit(
            X, y == 1, epochs, batch_size=1, shuffle=False, callback=lambda h: h.loss[-1] == 0
        )
        learner.columns = columns  # the network has seen y only as an array
        self.errors = [round(loss * len(y)) for loss in history.loss]
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.where(self._net.predict(X) >= 0, 1, self._off)

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        net, off = attributes.pop("_net"), attributes.pop("_off")
        return {"model": to_plain(net._learner), "off": off, "attributes": attributes}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if "_net" in stored:  # the first release pickled the attributes as they were
            vars(self).update(stored)
            return
        self._net = MLP._around(from_plain(stored["model"]))
        self._off = stored["off"]
        vars(self).update(stored["attributes"])

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "did not converge"
        status = f"{outcome} in {len(self.errors)} epochs" if self.errors else "not trained"
        return f"Perceptron({'-'.join(map(str, self._net.layers))}, {status})"
