"""Opening the pickles that fastmlp 0.1.0 wrote.

They name inner classes in modules that are gone. `install` makes those modules importable, each
with just the names that a pickle can hold. A name leads to today's class, or to a stand-in below
that takes the old state. Nothing here runs until such a pickle is opened.
"""

import hashlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from ..base.errors import BackendError, DivergenceError, OutOfRange
from ..data.dataset import Data
from ..formulas.activations import Activation
from ..formulas.formula import Formula
from ..formulas.objective import Loss, LossFormula, Term
from ..model.optimizers import OPTIMIZERS, Optimizer
from ..model.schedules import SCHEDULES
from ..training.description import CUSTOM
from ..training.history import History
from ..training.learner import Learner
from .migrations import State, migrated
from .plain import to_plain
from .state import architecture_of, recipe_of, revive

OLD_FINGERPRINT = "sampled:"  # a prefix
SAMPLED_ROWS = 1024


def install(public: dict[str, Any]) -> None:
    """`public` holds `MLP` and `load`, which lie in a layer above this one."""
    modules: dict[str, dict[str, Any]] = {
        "fastmlp.architecture": {"Architecture": _Architecture},
        "fastmlp.errors": {
            "BackendError": BackendError,
            "DivergenceError": DivergenceError,
            "OutOfRange": OutOfRange,
        },
        "fastmlp.estimators.fitted": {"Fitted": _Fitted},
        "fastmlp.estimators.solvers": {"Solver": _Solver},
        "fastmlp.history": {"History": History},
        "fastmlp.learner": {"Recipe": _Recipe},
        "fastmlp.network": public,
        "fastmlp.optimizers": OPTIMIZERS,
        "fastmlp.schedules": SCHEDULES,
        "fastmlp.state": {"State": State, "revive": _revive},
    }
    sys.meta_path.append(_OldModules(modules))

    # Under protocols 0 to 3, such a pickle fills in a formula by asking that same, still empty,
    # object for its function. These defaults answer, and `_revive` goes by the formulas' names.
    Formula.value = staticmethod(_lost)
    Loss.terms = (Term(LossFormula(_lost), 1.0, {}),)


class _OldModules:
    """A finder and loader. It is last in line, so it is asked only about modules without a file."""

    def __init__(self, modules: dict[str, dict[str, Any]]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in self.modules else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.modules[module.__name__])


def _lost(*arguments: Any, **parameters: Any) -> NoReturn:
    raise ValueError(
        "this formula was pickled by fastmlp 0.1.0 with a protocol below 4, which did not store "
        "which one it is: give it again"
    )


# Networks


class _Architecture:
    @staticmethod
    def parse(
        layers: Any, activations: list[Any], dropout: Any, loss: Loss, output: Any, dtype: str
    ) -> list[Any]:
        """Its formulas, in the order of the header's names. The header says all the rest."""
        return [*activations, output, *(term.formula for term in loss.terms)]


class _Recipe:
    optimizer: Optimizer
    schedule: Any


def _revive(
    formulas: list[Any], recipe: _Recipe, backend: str, threads: int | None, state: State
) -> Learner:
    state = migrated(state)
    header = state.header
    names = [*header["activations"], header["output"], *(name for name, _, _ in header["loss"])]
    own = (each for name, each in zip(names, formulas, strict=True) if name.startswith(CUSTOM))
    architecture = architecture_of(state, lambda name: _own_formula(name, next(own)))
    new_recipe = recipe_of(header, recipe.optimizer, recipe.schedule)
    return revive(architecture, new_recipe, backend, threads, state)


def _own_formula(name: str, stored: Formula) -> Formula | Loss:
    if stored.value is not _lost:
        return stored.plain_loss if isinstance(stored, LossFormula) else stored
    name = name.removeprefix(CUSTOM)
    found = getattr(sys.modules["__main__"], name, None)
    if not isinstance(found, (Activation, Loss)):
        raise ValueError(
            f"this pickle holds only the name of your formula {name!r}, since fastmlp 0.1.0 wrote "
            "it with a protocol below 4: import that name in your main script, and load it again"
        )
    return found


# Estimators


class _Solver(Optimizer):
    name: str

    @property
    def rule(self) -> str:
        return self.name

    def settings(self) -> dict[str, float]:
        return {}  # the estimator's parameters give them anew


class _Fitted:
    def __init__(self, learner: Learner, made_from: Any) -> None:
        (_, activation, dropout, *_), _, _ = made_from
        self.learner = learner
        self.activation = activation
        self.dropout = dropout


def upgraded_estimator(old: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, as the first format of estimators/pickling.py has them."""
    state: dict[str, Any] = {"weight_decay": 0.01} | old
    fitted = state.pop("_fitted", None)
    carryover: dict[str, Any] = {"stalls": state.pop("_stalls", 0)}
    if (binarizer := state.pop("_label_binarizer", None)) is not None:
        carryover["sparse_labels"] = binarizer.sparse_input_
    if "_held_out" in state:
        fingerprint, carryover["held_rows"] = state.pop("_held_out")
        carryover["held_fingerprint"] = OLD_FINGERPRINT + fingerprint
    if "_validated_on" in state:
        validated_on = state.pop("_validated_on")
        if validated_on is None:
            carryover["watched"] = "training"
        else:
            carryover["watched"], fingerprint = validated_on
            carryover["validation_fingerprint"] = OLD_FINGERPRINT + fingerprint

    if fitted is not None:
        carryover |= _rate(fitted.learner, state)
        state["activation"] = _repaired(state["activation"], fitted.learner)
        trained_with = _repaired(fitted.activation, fitted.learner)
        state["_network"] = {
            "learner": to_plain(fitted.learner),
            "rule": fitted.learner.model.rule,
            "activation": None if trained_with == state["activation"] else trained_with,
            "dropout": fitted.dropout,
        }
        if _are_unedited(fitted.learner, [*state["coefs_"], *state["intercepts_"]]):
            del state["coefs_"], state["intercepts_"]
    return state | {"_format": 1, "_carryover": carryover}


def _rate(learner: Learner, parameters: dict[str, Any]) -> dict[str, Any]:
    solver = learner.recipe.optimizer
    if not isinstance(solver, _Solver):  # it has not been trained since `from_sklearn`
        return {}
    schedule = parameters["learning_rate"]
    settings = None  # so that a constant rate is read from the parameters
    if parameters["solver"] == "sgd" and schedule != "constant":
        power = parameters["power_t"] if schedule == "invscaling" else 0.0
        settings = schedule, parameters["learning_rate_init"], power
    return {"rate": solver.lr, "rate_settings": settings}


def _repaired(activation: Any, learner: Learner) -> Any:
    """The `activation` parameter, with the learner's formulas in place of lost ones."""
    is_list = isinstance(activation, (list, tuple))
    given = activation if is_list else [activation]
    found = learner.architecture.activations
    if len(found) == 0 or not any(getattr(each, "value", None) is _lost for each in given):
        return activation
    return list(found) if is_list else found[0]


def _are_unedited(learner: Learner, arrays: list[Any]) -> bool:
    """`coefs_` and `intercepts_` were folded, and then rounded to the model's dtype."""
    weights, biases = learner.model.folded()
    own = [each.astype(learner.architecture.dtype) for each in weights + biases]
    return len(own) == len(arrays) and all(map(np.array_equal, own, arrays))


def matches_old_fingerprint(stored: str | None, data: Data) -> bool:
    """Whether `stored` came from such a pickle, and from this data. It read only some rows."""
    if stored is None or not stored.startswith(OLD_FINGERPRINT):
        return False
    sample = data.take(np.arange(0, len(data), len(data) // SAMPLED_ROWS + 1))
    inputs = sample.inputs.values if sample.sparse else sample.inputs
    digest = hashlib.sha256(str(len(data)).encode())
    for array in (inputs, sample.targets, sample.weights):
        if array is not None:
            digest.update(np.ascontiguousarray(array, "f8").tobytes())
    return stored == OLD_FINGERPRINT + digest.hexdigest()
