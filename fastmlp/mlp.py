"""`MLP`: the public face of a network."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .base.checks import integer_in
from .base.errors import DivergenceError, OutOfRange
from .data.arrays import real_array
from .data.dataset import Data, check_values, read_inputs
from .data.live_list import LiveList, checked_like
from .formulas.activations import Activation
from .formulas.objective import ANY_REAL, Loss
from .model.architecture import Architecture
from .model.optimizers import Adam, Optimizer
from .model.schedules import AnySchedule
from .storage import state
from .training.cluster import Cluster, MpiCluster
from .training.feedback import rollout
from .training.fit import Fit
from .training.history import History
from .training.learner import Learner, Recipe
from .training.loop import ADVICE
from .training.scoring import loss_and_gradient, scores

Path = str | os.PathLike[str]


class MLP:
    """A multilayer perceptron. docs/api.md describes every argument.

    Example::

        net = MLP([784, 256, 10])
        net.fit(X, y, epochs=20, validation=0.1)
        net.predict(X_test).argmax(axis=1)
    """

    __slots__ = ("__weakref__", "_learner")

    def __init__(
        self,
        layers: str | Sequence[int],
        activation: str | Activation | Sequence[str | Activation] = "relu",
        loss: str | Loss = "cross_entropy",
        optimizer: Optimizer | None = None,
        *,
        output: str | Activation | None = None,
        dropout: float | Sequence[float] = 0.0,
        l2: float = 0.0,
        clip_norm: float | None = None,
        schedule: AnySchedule = None,
        standardize: bool = False,
        dtype: Any = "float32",
        precision: str = "full",
        backend: str = "auto",
        threads: int | None = None,
        seed: int | None = 0,
    ) -> None:
        architecture = Architecture.parse(layers, activation, dropout, loss, output, dtype)
        seed = int.from_bytes(os.urandom(8), "little") if seed is None else seed
        recipe = Recipe(
            Adam() if optimizer is None else optimizer,
            schedule,
            l2,
            clip_norm,
            standardize,
            precision,
            seed,
        )
        self._learner = Learner(architecture, recipe, backend, threads)
        self._learner.draw_weights()

    @classmethod
    def _around(cls, learner: Learner) -> MLP:
        net = cls.__new__(cls)
        net._learner = learner
        return net

    def __repr__(self) -> str:
        architecture = self._learner.architecture
        names = [each.name for each in architecture.activations]
        shown = "" if not names else f"activation={names[0] if len(set(names)) == 1 else names}, "
        return (
            f"MLP({'-'.join(map(str, self.layers))}, {shown}loss={architecture.loss}, "
            f"{architecture.parameter_count:,} parameters, {self.dtype}, backend={self.backend})"
        )

    @property
    def layers(self) -> tuple[int, ...]:
        return self._learner.architecture.layers

    @property
    def dtype(self) -> np.dtype:
        return self._learner.architecture.dtype

    @property
    def backend(self) -> str:
        """The backend that runs: "numba", "c" or "numpy"."""
        return self._learner.engine.name

    @property
    def epochs(self) -> int:
        """How many epochs it has been trained for."""
        return self._learner.progress.epochs

    @property
    def weights(self) -> list[np.ndarray]:
        """The (fan_in, fan_out) matrices themselves: edits take effect."""
        return LiveList("weights", self._learner.model.weights)

    @weights.setter
    def weights(self, arrays: Iterable[Any]) -> None:
        with self._learner.lock:
            self.weights[:] = arrays

    @property
    def biases(self) -> list[np.ndarray]:
        return LiveList("biases", self._learner.model.biases)

    @biases.setter
    def biases(self, arrays: Iterable[Any]) -> None:
        with self._learner.lock:
            self.biases[:] = arrays

    @property
    def optimizer(self) -> Optimizer:
        """Assign another to change it. One of the same kind keeps the moments."""
        return self._learner.recipe.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        with self._learner.lock:
            self._learner.follow(dataclasses.replace(self._learner.recipe, optimizer=optimizer))

    def get_parameters(self) -> np.ndarray:
        """A flat copy: each weight matrix row by row, then each bias."""
        model = self._learner.model
        return model.layout.pack(model.planes[0])

    def set_parameters(self, flat: Any) -> None:
        model = self._learner.model
        flat = checked_like("parameters", flat, (model.architecture.parameter_count,), self.dtype)
        with self._learner.lock:
            model.layout.unpack(flat, model.planes[0])

    def fit(
        self,
        X: Any,
        y: Any = None,
        epochs: int = 20,
        batch_size: int = 128,
        validation: Any = None,
        *,
        sample_weight: Any = None,
        class_weight: Any = None,
        shuffle: bool = True,
        patience: int | None = None,
        min_delta: float = 0.0,
        callback: Callable[[History], Any] | None = None,
        progress: bool | None = None,
        checkpoint: Path | None = None,
        comm: Any = None,
    ) -> History:
        """Train for `epochs` more epochs, on arrays or on a re-iterable source of (X, y) chunks."""
        cluster = Cluster() if comm is None or comm.Get_size() == 1 else MpiCluster(comm)
        options = shuffle, patience, min_delta, callback, progress, checkpoint
        with self._learner.lock, cluster.together():
            fit = Fit(
                self._learner, cluster, epochs, batch_size, validation, class_weight, *options
            )
            return fit.run(X, y, sample_weight)

    def step(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """One update on these rows. Returns their loss before it, or NaN if they weigh nothing."""
        learner = self._learner
        columns = learner.columns.checked(X, y)
        data = Data.read(learner.architecture, X, y, sample_weight)
        if learner.recipe.standardize and learner.model.input_scaling is None:
            raise ValueError("standardize=True takes its scaling from fit: call fit before step")
        rows = len(data.inputs)
        with learner.lock:
            steps = learner.model.settings.steps
            try:
                sums = learner.engine.train(data, range(rows), rows)
            except OutOfRange as error:
                raise data.explain(learner.architecture, error) from None
            except DivergenceError:
                moved = learner.model.settings.steps > steps
                held = (
                    "after this step, with overflowed gradients taken as 0"
                    if moved
                    else "before this step"
                )
                raise DivergenceError(
                    "training diverged: the loss or its gradient overflowed. "
                    f"The model holds the weights from {held}. {ADVICE}"
                ) from None
            learner.columns = columns
        return sums.mean

    def predict(self, X: Any) -> np.ndarray:
        """(rows, outputs): probabilities or values."""
        return self._learner.forward(X)

    def forward(
        self, X: Any, *, logits: bool = False, dropout_step: int | None = None
    ) -> np.ndarray:
        """`predict`, or with `logits` the last layer's sums. A `dropout_step` picks masks."""
        return self._learner.forward(X, None, bool(logits), _step_number(dropout_step))

    def backward(
        self,
        X: Any,
        upstream: Any,
        *,
        logits: bool = False,
        dropout_step: int | None = None,
        by_inputs: bool = True,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """From the gradient at `forward`'s result, those at the flat parameters and at X."""
        learner = self._learner
        learner.columns.checked(X)
        inputs, upstream = read_inputs(X, learner.architecture), real_array("upstream", upstream)
        if upstream.shape != (shape := (len(inputs), self.layers[-1])):
            raise ValueError(f"upstream must have shape {shape}, not {upstream.shape}")
        with learner.lock:
            try:
                options = True, bool(logits), _step_number(dropout_step), by_inputs
                gradient, at_inputs = learner.engine.backward(Data(inputs, upstream), *options)
            except OutOfRange as error:
                check_values("upstream", upstream, ANY_REAL, self.dtype)
                raise Data(inputs).explain(learner.architecture, error) from None
            return learner.model.layout.pack(gradient), at_inputs

    def hidden(self, X: Any, layer: int = -1) -> np.ndarray:
        """The outputs of one hidden layer, by default the last."""
        count = len(self.layers) - 2
        if not count:
            raise ValueError("the network has no hidden layer")
        return self._learner.forward(X, integer_in("layer", layer, -count, count - 1) % count)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """The mean "loss", with "accuracy" for classes or "rmse" for values."""
        with self._learner.reading(X, y, sample_weight) as data:
            return scores(self._learner.engine, data)

    def loss_and_gradient(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> tuple[float, np.ndarray]:
        """The mean loss with the `l2` penalty, and its gradient by the flat parameters."""
        with self._learner.lock, self._learner.reading(X, y, sample_weight) as data:
            sums, gradient = loss_and_gradient(self._learner.engine, data)
        return sums.mean, gradient

    def input_gradient(self, X: Any, y: Any) -> np.ndarray:
        """The gradient of each row's loss by that row's inputs."""
        with self._learner.lock, self._learner.reading(X, y) as data:
            if data.sparse:
                raise ValueError("an input gradient is dense, so X must be dense too")
            gradients: Any = self._learner.engine.backward(data, False, False, None, True)
            return gradients[1]

    def rollout(self, start: Any, steps: int | None = None, inputs: Any = None) -> np.ndarray:
        """Run in closed loop; see `feedback.rollout`."""
        return rollout(self._learner, start, steps, inputs)

    def memory(self, batch_size: int) -> int:
        """The bytes that `fit` needs at this batch size, beside the data and its row numbers."""
        learner = self._learner
        workspace = learner.engine.workspace_bytes(integer_in("batch_size", batch_size))
        return 2 * learner.model.live_planes.nbytes + workspace  # fit keeps a copy to fall back on

    def save(self, path: Path) -> None:
        """Write one safetensors file, atomically. `fastmlp.load` opens it."""
        from .storage import file as storage

        names = [formula.name for formula in set(self._learner.architecture.custom_formulas)]
        if len(set(names)) < len(names):
            raise ValueError(f"a file knows formulas by name, so give them distinct ones: {names}")
        storage.write(path, state.capture(self._learner))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._around, (self._learner,)


def _step_number(step: int | None) -> int | None:
    return None if step is None else integer_in("dropout_step", step, 0) % 2**32


def load(
    path: Path,
    *,
    formulas: Iterable[Activation | Loss] = (),
    schedule: AnySchedule = None,
    backend: str = "auto",
    threads: int | None = None,
) -> MLP:
    """Open a saved model. A file holds no code, so pass your own `formulas` or `schedule`."""
    from .storage import file as storage

    saved = storage.read(path)
    try:
        return MLP._around(state.rebuild(saved, formulas, schedule, backend, threads))
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"cannot load {path}: its header is malformed ({error!r})") from None
