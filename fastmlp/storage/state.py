"""A learner as plain data: a JSON-ready header and unpadded arrays. See docs/file-format.md."""

import copyreg
import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..base.checks import integer_in, look_up, real_in
from ..base.errors import BackendError
from ..data.columns import Columns
from ..formulas.activations import Activation
from ..formulas.formula import Formula
from ..formulas.losses import LOSSES
from ..formulas.objective import Loss, Term
from ..formulas.updates import CLOCK
from ..model.affine import Affine
from ..model.architecture import Architecture
from ..model.optimizers import OPTIMIZERS
from ..model.schedules import SCHEDULES, AnySchedule, Progress
from ..training.learner import Learner, Recipe

CUSTOM = "custom:"


class State(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def _name(formula: Formula) -> str:
    return formula.name if formula.builtin else CUSTOM + formula.name


def _describe_settings(settings: Any, known: dict[str, Any]) -> Any:
    if type(settings) not in known.values():
        return None if settings is None else CUSTOM
    return {"kind": type(settings).__name__, **dataclasses.asdict(settings)}


def describe(learner: Learner) -> dict[str, Any]:
    """The part of the header that training does not change."""
    architecture, recipe = learner.architecture, learner.recipe
    return {
        "layers": architecture.layers,
        "activations": [_name(each) for each in architecture.activations],
        "dropout": architecture.dropout,
        "loss": [
            (_name(formula), weight, given) for formula, weight, given in architecture.loss.terms
        ],
        "output": _name(architecture.output),
        "dtype": architecture.dtype.name,
        "recipe": vars(recipe)
        | {
            "optimizer": _describe_settings(recipe.optimizer, OPTIMIZERS),
            "schedule": _describe_settings(recipe.schedule, SCHEDULES),
        },
    }


def capture(learner: Learner) -> State:
    with learner.lock:
        model = learner.model
        arrays: dict[str, np.ndarray] = {}
        for prefix, plane in zip(("", "moment1.", "moment2."), model.live_planes, strict=False):
            for kind, views in (("weight", model.layout.weights), ("bias", model.layout.biases)):
                arrays |= {
                    f"{prefix}{kind}.{i}": view.copy() for i, view in enumerate(views(plane))
                }
        for side, scaling in (("input", model.input_scaling), ("target", model.target_scaling)):
            if scaling:
                arrays |= {f"{side}.shift": scaling.shift, f"{side}.scale": scaling.scale}
        clock = [getattr(model.settings, name) for name in CLOCK]
        changing = {
            "clock": clock,
            "progress": tuple(learner.progress),
            "columns": learner.columns.inputs,
        }
        return State(describe(learner) | changing, arrays)


def _checked(state: State, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    array = state.arrays[name]
    if (array.shape, array.dtype) != (shape, dtype):
        raise ValueError(f"{name} is {array.dtype} {array.shape}, not {dtype} {shape}")
    return array


def restore(learner: Learner, state: State) -> None:
    """Give a learner of the same description the numbers of `state`."""
    model, header, architecture = learner.model, state.header, learner.architecture
    for prefix, plane in zip(("", "moment1.", "moment2."), model.live_planes, strict=False):
        for kind, views in (("weight", model.layout.weights), ("bias", model.layout.biases)):
            for i, view in enumerate(views(plane)):
                view[...] = _checked(state, f"{prefix}{kind}.{i}", view.shape, view.dtype)
    scalings = [
        Affine(
            *(
                _checked(state, f"{side}.{part}", (width,), "float64").copy()
                for part in Affine._fields
            )
        )
        if f"{side}.shift" in state.arrays
        else None
        for side, width in (
            ("input", architecture.layers[0]),
            ("target", architecture.target_width),
        )
    ]
    learner.set_scaling(*scalings)
    for name, value in zip(CLOCK, header["clock"], strict=True):
        setattr(model.settings, name, real_in(name, value, high=2**53))
    epochs, best, stalls, reductions = header["progress"]
    epochs, stalls, reductions = (
        integer_in("progress", n, 0) for n in (epochs, stalls, reductions)
    )
    learner.move_to(Progress(epochs, float(best), stalls, reductions))
    learner.columns = Columns(header["columns"] and tuple(map(str, header["columns"])))


def _architecture(state: State, formulas: Iterable[Activation | Loss]) -> Architecture:
    header = state.header
    given = {_name(each.formula if isinstance(each, Loss) else each): each for each in formulas}

    def find(name: str) -> Any:
        if name.startswith(CUSTOM) and name not in given:
            raise ValueError(
                f"the model uses your formula {name[len(CUSTOM) :]!r}: pass it in formulas=[...]"
            )
        return given.get(name, name) if name.startswith(CUSTOM) else name

    terms = []
    for name, weight, parameters in header["loss"]:
        found = find(name)
        formula = (found if isinstance(found, Loss) else look_up("loss", found, LOSSES)).formula
        plain = Loss((Term(formula, 1.0, dict(formula.value.__kwdefaults__ or {})),))
        terms.append(weight * plain(**parameters))
    activations = [find(name) for name in header["activations"]]
    loss, output = functools.reduce(operator.add, terms), find(header["output"])
    architecture = Architecture.parse(
        header["layers"], activations, header["dropout"], loss, output, header["dtype"]
    )
    for i, shape in enumerate(architecture.shapes):  # before memory is spent on the header's word
        _checked(state, f"weight.{i}", shape, architecture.dtype)
    return architecture


def _settings(described: Any, known: dict[str, Any]) -> Any:
    fields = dict(described)
    return look_up("kind", fields.pop("kind"), known)(**fields)


def rebuild(
    state: State,
    formulas: Iterable[Activation | Loss],
    schedule: AnySchedule,
    backend: str,
    threads: int | None,
) -> Learner:
    described = state.header["recipe"]
    if schedule is None and described["schedule"] == CUSTOM:
        raise ValueError("the model uses a schedule of your own: pass it as schedule=...")
    if schedule is None and described["schedule"]:
        schedule = _settings(described["schedule"], SCHEDULES)
    optimizer = _settings(described["optimizer"], OPTIMIZERS)
    recipe = Recipe(**described | {"optimizer": optimizer, "schedule": schedule})
    return revive(_architecture(state, formulas), recipe, backend, threads, state)


def revive(
    architecture: Architecture, recipe: Recipe, backend: str, threads: int | None, state: State
) -> Learner:
    try:
        learner = Learner(architecture, recipe, backend, threads)
    except BackendError:
        if recipe.precision == "full":
            raise
        # The weights are float32 either way, so the model opens where bfloat16 cannot run.
        learner = Learner(
            architecture, dataclasses.replace(recipe, precision="full"), backend, threads
        )
    restore(learner, state)
    return learner


def reduce(learner: Learner) -> tuple[Any, ...]:
    """For pickle and deepcopy, which would turn views of the flat buffer into dead copies."""
    return revive, (
        learner.architecture,
        learner.recipe,
        learner.backend,
        learner.threads,
        capture(learner),
    )


copyreg.pickle(Learner, reduce)
