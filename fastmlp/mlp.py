"""`MLP`: the public face of a network."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .base.checks import integer_in
from .data.dataset import checked_like
from .formulas.activations import Activation
from .formulas.objective import Loss
from .model.architecture import Architecture
from .model.optimizers import Adam, Optimizer
from .model.schedules import AnySchedule
from .storage import file, state
from .storage.plain import from_plain, to_plain
from .training import derivatives, feedback, stepping
from .training.cluster import Cluster, MpiCluster
from .training.fit import Fit, Options
from .training.history import History
from .training.learner import Learner, Recipe
from .training.lending import Lender, LiveList
from .training.scoring import loss_and_gradient, scores
from .training.trajectories import Trajectories, fit_rollout


class MLP:
    """A multilayer perceptron. docs/api.md describes every argument.

    Example::

        net = MLP([784, 256, 10])
        net.fit(X, y, epochs=20, validation=0.1)
        net.predict(X_test).argmax(axis=1)
    """

    __module__ = "fastmlp"  # so that its pickles outlive a move of this file
    __slots__ = ("__weakref__", "_learner", "_lender")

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
        input_gains: bool = False,
        rate_factors: Sequence[float] | Mapping[str, float] | None = None,
        dtype: Any = "float32",
        precision: str = "full",
        backend: str = "auto",
        threads: int | None = None,
        seed: int | None = 0,
    ) -> None:
        architecture = Architecture.parse(
            layers, activation, dropout, loss, output, dtype, input_gains, rate_factors
        )
        recipe = Recipe(
            optimizer=Adam() if optimizer is None else optimizer,
            schedule=schedule,
            l2=l2,
            clip_norm=clip_norm,
            standardize=bool(standardize),
            precision=precision,
            seed=int.from_bytes(os.urandom(8), "little") if seed is None else seed,
            seed_drawn=seed is None,
        )
        self._hold(Learner(architecture, recipe, backend, threads))
        self._learner.draw_weights()

    def _hold(self, learner: Learner) -> None:
        """Every way of making a model ends here: new, loaded or unpickled."""
        self._learner = learner
        self._lender = Lender(learner)

    @classmethod
    def _around(cls, learner: Learner) -> MLP:
        net = cls.__new__(cls)
        net._hold(learner)
        return net

    def __getstate__(self) -> dict[str, Any]:
        subclass_attributes = getattr(self, "__dict__", {})
        return {"model": to_plain(self._learner), "attributes": subclass_attributes}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self._hold(from_plain(stored["model"]))
        for name, value in stored["attributes"].items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        architecture = self._learner.architecture
        names = [each.name for each in architecture.activations]
        shown = ""
        if names:
            shown = f"activation={names[0] if len(set(names)) == 1 else names}, "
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
        """The (fan_in, fan_out) matrices themselves: edits take effect.

        Assigning to `weights`, or to an item, leaves the arrays taken before it as they were.
        """
        layout = self._learner.model.layout
        names = [layout.weight(layer).name for layer in range(layout.layer_count)]
        return LiveList("weights", names, self._lender)

    @weights.setter
    def weights(self, arrays: Iterable[Any]) -> None:
        self.weights[:] = arrays

    @property
    def biases(self) -> list[np.ndarray]:
        layout = self._learner.model.layout
        names = [layout.bias(layer).name for layer in range(layout.layer_count)]
        return LiveList("biases", names, self._lender)

    @biases.setter
    def biases(self, arrays: Iterable[Any]) -> None:
        self.biases[:] = arrays

    @property
    def gains(self) -> np.ndarray | None:
        """With `input_gains`, what each input is multiplied by. Edits take effect."""
        return self._lender.lend("gain") if self._learner.architecture.input_gains else None

    @gains.setter
    def gains(self, array: Any) -> None:
        if not self._learner.architecture.input_gains:
            raise ValueError("the network has no gains: make it with input_gains=True")
        LiveList("gains", ["gain"], self._lender)[0] = array

    @property
    def optimizer(self) -> Optimizer:
        """Assign another to change it. One of the same kind keeps the moments."""
        return self._learner.recipe.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._learner.change(optimizer=optimizer)

    @property
    def schedule(self) -> AnySchedule:
        """Assign another, or None. It counts from the model's first epoch, not from now."""
        return self._learner.recipe.schedule

    @schedule.setter
    def schedule(self, schedule: AnySchedule) -> None:
        self._learner.set_schedule(schedule)

    @property
    def l2(self) -> float:
        return self._learner.recipe.l2

    @l2.setter
    def l2(self, l2: float) -> None:
        self._learner.change(l2=l2)

    @property
    def dropout(self) -> tuple[float, ...]:
        """The rate after each hidden layer. Assign one rate for all, or one for each."""
        return self._learner.architecture.dropout

    @dropout.setter
    def dropout(self, dropout: float | Sequence[float]) -> None:
        self._learner.set_dropout(dropout)

    def get_parameters(self) -> np.ndarray:
        """A flat copy: each weight matrix row by row, then each bias, then any gains."""
        model = self._learner.model
        return model.lock.read(lambda: model.layout.pack(model.planes[0]))

    def set_parameters(self, flat: Any) -> None:
        """In place, as training does: the arrays of `weights` and `biases` show the new values."""
        model = self._learner.model
        flat = checked_like("parameters", flat, (model.architecture.parameter_count,), self.dtype)
        model.lock.alone(lambda: model.layout.unpack(flat, model.planes[0]))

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
        checkpoint: file.Path | None = None,
        comm: Any = None,
    ) -> History:
        """Train for `epochs` more epochs, on arrays or on a re-iterable source of (X, y) chunks."""
        cluster = Cluster() if comm is None or comm.Get_size() == 1 else MpiCluster(comm)
        with cluster.together():
            options = Options(
                epochs=epochs,
                batch_size=batch_size,
                validation=validation,
                class_weight=class_weight,
                shuffle=shuffle,
                patience=patience,
                min_delta=min_delta,
                callback=callback,
                progress=progress,
            )
            saver = None
            if checkpoint is not None:
                from .storage.checkpoint import Checkpoint  # here, to keep the import quick

                saver = Checkpoint(checkpoint, self._learner, cluster, options)
            return Fit(self._learner, cluster, options, saver).on(X, y, sample_weight)

    def step(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """One update on these rows. Returns their loss before it, or NaN if they weigh nothing."""
        return stepping.step(self._learner, X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """(rows, outputs): probabilities or values."""
        return self._learner.forward(X)

    def forward(
        self, X: Any, *, logits: bool = False, dropout_step: int | None = None
    ) -> np.ndarray:
        """`predict`, or with `logits` the last layer's sums. A `dropout_step` picks masks."""
        return self._learner.forward(X, raw=bool(logits), step=_step_number(dropout_step))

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
        step = _step_number(dropout_step)
        return derivatives.backward(self._learner, X, upstream, bool(logits), step, bool(by_inputs))

    def update(self, gradient: Any) -> None:
        """One step of the optimizer from a flat gradient, to which it adds no `l2` of its own."""
        stepping.update(self._learner, gradient)

    def jacobian(self, X: Any, by: str = "inputs") -> np.ndarray:
        """Of `predict`: (rows, outputs, inputs), or by "parameters" (rows, outputs, parameters)."""
        return derivatives.jacobian(self._learner, X, by)

    def compiled(self) -> Callable[[np.ndarray, np.ndarray], None]:
        """`predict` on one row as `f(x, out)`, for `@numba.njit` code. It copies the weights."""
        from .engines.compiled import compile_network  # here, since it imports Numba

        self._learner.require_scaling()
        return compile_network(self._learner.model)

    def hidden(self, X: Any, layer: int = -1) -> np.ndarray:
        """The outputs of one hidden layer, by default the last."""
        count = len(self.layers) - 2
        if count == 0:
            raise ValueError("the network has no hidden layer")
        return self._learner.forward(X, integer_in("layer", layer, -count, count - 1) % count)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """The mean "loss", with "accuracy" for classes or "rmse" for values."""
        learner = self._learner
        with learner.reading(X, y, sample_weight) as data:
            return learner.model.lock.read(scores, learner.engine, data)

    def loss_and_gradient(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> tuple[float, np.ndarray]:
        """The mean loss with the `l2` penalty, and its gradient by the flat parameters."""
        learner = self._learner
        with learner.reading(X, y, sample_weight) as data:
            sums, gradient = learner.model.lock.alone(loss_and_gradient, learner.engine, data)
        return sums.mean, gradient

    def input_gradient(self, X: Any, y: Any) -> np.ndarray:
        """The gradient of each row's loss by that row's inputs."""
        return derivatives.input_gradient(self._learner, X, y)

    def rollout(
        self, start: Any, steps: int | None = None, inputs: Any = None, *, residual: bool = False
    ) -> np.ndarray:
        """The states of a closed loop, whose next state is the output, or the state plus it."""
        return feedback.rollout(self._learner, start, steps, inputs, bool(residual))

    def fit_rollout(
        self,
        start: Any,
        states: Any,
        inputs: Any = None,
        epochs: int = 20,
        batch_size: int = 32,
        *,
        residual: bool = False,
        horizon: int | None = None,
    ) -> History:
        """Train `rollout(start, inputs=inputs)` to give `states`, by backpropagation in time."""
        runs = Trajectories.read(self._learner, start, states, inputs).cut(horizon)
        return fit_rollout(self._learner, runs, epochs, batch_size, bool(residual))

    def memory(self, batch_size: int) -> int:
        """The bytes that `fit` needs at this batch size, beside the data and its row numbers."""
        learner = self._learner
        workspace = learner.engine.workspace_bytes(integer_in("batch_size", batch_size))
        return 2 * learner.model.live_planes.nbytes + workspace  # fit keeps a copy to fall back on

    def save(self, path: file.Path) -> None:
        """Write one safetensors file, atomically. `fastmlp.load` opens it."""
        formulas = self._learner.architecture.custom_formulas
        names = list({(each.value, each.slope): each.name for each in formulas}.values())
        if len(set(names)) < len(names):
            raise ValueError(f"a file knows formulas by name, so give them distinct ones: {names}")
        file.write(path, state.capture(self._learner))


def _step_number(step: int | None) -> int | None:
    return None if step is None else integer_in("dropout_step", step, 0) % 2**32
