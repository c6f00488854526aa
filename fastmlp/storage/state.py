"""A learner as a `State`, and back."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..base.checks import integer_in, look_up, real_in
from ..base.errors import BackendError
from ..data.columns import Columns
from ..formulas.activations import Activation
from ..formulas.losses import LOSSES
from ..formulas.objective import Loss
from ..model.affine import Affine
from ..model.architecture import Architecture
from ..model.model import Model
from ..model.optimizers import OPTIMIZERS, Optimizer
from ..model.parameters import Layout
from ..model.schedules import SCHEDULES, AnySchedule, Progress
from ..training.description import CUSTOM, describe, formula_name, plain
from ..training.learner import Learner, Recipe
from .migrations import FORMAT_VERSION, PLANE_PREFIXES, State, migrated


def plane_views(layout: Layout, planes: np.ndarray, prefix: str = "") -> dict[str, np.ndarray]:
    """The parameters and moments in these planes, by their names in a file."""
    return {
        prefix + plane_prefix + name: view
        for plane_prefix, plane in zip(PLANE_PREFIXES, planes, strict=False)
        for name, view in layout.views(plane).items()
    }


def scaling_arrays(model: Model) -> dict[str, np.ndarray]:
    arrays = {}
    for side, scaling in (("input", model.input_scaling), ("target", model.target_scaling)):
        if scaling is not None:
            arrays[f"{side}.shift"] = scaling.shift
            arrays[f"{side}.scale"] = scaling.scale
    return arrays


def view(learner: Learner) -> State:
    """Its arrays are the model's own memory."""
    model = learner.model
    changing = {
        "version": FORMAT_VERSION,
        "clock": model.clock,
        "progress": learner.progress,
        "columns": learner.columns.inputs,
        "target_columns": learner.columns.targets,
    }
    arrays = plane_views(model.layout, model.live_planes) | scaling_arrays(model)
    return State(describe(learner) | plain(changing), arrays)


def capture(learner: Learner) -> State:
    """One copy of the model, from between two steps."""

    def copy() -> State:
        header, arrays = view(learner)
        return State(header, {name: array.copy() for name, array in arrays.items()})

    return learner.model.lock.alone(copy)  # `read` might make a second copy beside the first


def _checked(state: State, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    array = state.arrays[name]
    if (array.shape, array.dtype) != (shape, dtype):
        raise ValueError(f"{name} is {array.dtype} {array.shape}, not {dtype} {shape}")
    return array


def fill(views: Mapping[str, np.ndarray], state: State) -> None:
    for name, array in views.items():
        array[...] = _checked(state, name, array.shape, array.dtype)


def _scaling(state: State, side: str, width: int) -> Affine | None:
    if f"{side}.shift" not in state.arrays:
        return None
    shift = _checked(state, f"{side}.shift", (width,), "float64")
    scale = _checked(state, f"{side}.scale", (width,), "float64")
    return Affine(shift.copy(), scale.copy())


def _progress(stored: list[Any]) -> Progress:
    epochs, best_loss, stalls, reductions = stored
    return Progress(
        epochs=integer_in("epochs", epochs, 0),
        best_loss=float(best_loss),
        stalls=integer_in("stalls", stalls, 0),
        reductions=integer_in("reductions", reductions, 0),
    )


def _names(stored: Iterable[Any] | None) -> tuple[str, ...] | None:
    return None if stored is None else tuple(map(str, stored))


def columns_of(header: dict[str, Any]) -> Columns:
    return Columns(_names(header["columns"]), _names(header["target_columns"]))


def restore(learner: Learner, state: State) -> None:
    """Give a learner of the same layers and optimizer rule the numbers of `state`."""
    learner.model.lock.alone(_restore, learner, migrated(state))


def _restore(learner: Learner, state: State) -> None:
    model, header, architecture = learner.model, state.header, learner.architecture
    fill(plane_views(model.layout, model.live_planes), state)
    learner.set_scaling(
        _scaling(state, "input", architecture.layers[0]),
        _scaling(state, "target", architecture.target_width),
    )
    model.clock = [real_in("clock", value, high=2**53) for value in header["clock"]]
    learner.move_to(_progress(header["progress"]))
    learner.columns = columns_of(header)


def architecture_of(state: State, find_own: Callable[[str], Any]) -> Architecture:
    """`find_own` gives the user's formulas by name, in the order of `custom_formulas`."""
    header = state.header

    def find(name: str) -> Any:
        return find_own(name) if name.startswith(CUSTOM) else name

    activations = [find(name) for name in header["activations"]]
    output = find(header["output"])
    terms = []
    for name, weight, parameters in header["loss"]:
        found = find(name)
        loss = found if isinstance(found, Loss) else look_up("loss", found, LOSSES)
        terms.append(weight * loss.formula.plain_loss(**parameters))
    architecture = Architecture.parse(
        layers=header["layers"],
        activation=activations,
        dropout=header["dropout"],
        loss=functools.reduce(operator.add, terms),
        output=output,
        dtype=header["dtype"],
        input_gains=header.get("input_gains", False),
        rate_factors=header.get("rate_factors"),
    )
    for i, shape in enumerate(architecture.shapes):  # before memory is spent on the header's word
        _checked(state, f"weight.{i}", shape, architecture.dtype)
    return architecture


def _settings(described: dict[str, Any], known: Mapping[str, Any]) -> Any:
    fields = dict(described)
    if "schedule" in fields:  # within an `EveryStep`
        fields["schedule"] = _settings(fields["schedule"], known)
    return look_up("kind", fields.pop("kind"), known)(**fields)


def recipe_of(header: dict[str, Any], optimizer: Optimizer | None, schedule: AnySchedule) -> Recipe:
    """An `optimizer` or `schedule` that is not None takes the stored one's place."""
    described = header["recipe"]
    if schedule is None and described["schedule"] is not None:
        if described["schedule"] == CUSTOM:
            raise ValueError("the model uses a schedule of your own: pass it as schedule=...")
        schedule = _settings(described["schedule"], SCHEDULES)
    if optimizer is None:
        if described["optimizer"] == CUSTOM:
            raise ValueError("the model uses an optimizer that is not built in, and was not stored")
        optimizer = _settings(described["optimizer"], OPTIMIZERS)
    return Recipe(**(described | {"optimizer": optimizer, "schedule": schedule}))


def rebuild(
    state: State,
    formulas: Iterable[Activation | Loss],
    schedule: AnySchedule,
    backend: str,
    threads: int | None,
) -> Learner:
    """From a file, which knows the user's formulas only by name."""
    given = {formula_name(f.formula if isinstance(f, Loss) else f): f for f in formulas}

    def find_own(name: str) -> Activation | Loss:
        if name not in given:
            raise ValueError(
                f"the model uses your formula {name.removeprefix(CUSTOM)!r}: "
                "pass it in formulas=[...]"
            )
        return given[name]

    recipe = recipe_of(state.header, None, schedule)
    return revive(architecture_of(state, find_own), recipe, backend, threads, state)


def revive(
    architecture: Architecture, recipe: Recipe, backend: str, threads: int | None, state: State
) -> Learner:
    try:
        learner = Learner(architecture, recipe, backend, threads)
    except BackendError:
        if recipe.precision == "full":
            raise
        # The weights are float32 either way, so the model opens where bfloat16 cannot run.
        recipe = dataclasses.replace(recipe, precision="full")
        learner = Learner(architecture, recipe, backend, threads)
    restore(learner, state)
    return learner
