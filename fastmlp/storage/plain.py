"""What a pickle holds of a learner: a file's state, and the user's code that a file leaves out.

It is made of dicts, lists, strings, numbers and arrays, and names no class of this package.
"""

from typing import Any

from ..formulas.activations import Activation
from ..formulas.formula import Formula
from ..formulas.objective import Loss, LossFormula
from ..model.optimizers import Optimizer
from ..training.description import CUSTOM
from ..training.learner import Learner
from .migrations import State, migrated
from .state import architecture_of, capture, recipe_of, revive


def to_plain(learner: Learner) -> dict[str, Any]:
    """An optimizer of ours that is not public, as the estimators' is, is left to the caller."""
    return learner.model.lock.alone(_to_plain, learner)


def _to_plain(learner: Learner) -> dict[str, Any]:
    header, arrays = capture(learner)
    optimizer, schedule = learner.recipe.optimizer, learner.recipe.schedule
    is_ours = type(optimizer).__module__.partition(".")[0] == "fastmlp"
    return {
        "header": header,
        "arrays": arrays,
        "backend": learner.backend,
        "threads": learner.threads,
        "formulas": [each.__getstate__() for each in learner.architecture.custom_formulas],
        "optimizer": None if is_ours else optimizer,
        "schedule": schedule if header["recipe"]["schedule"] == CUSTOM else None,
    }


def from_plain(plain: dict[str, Any], optimizer: Optimizer | None = None) -> Learner:
    """`optimizer` takes the stored one's place, and must follow the same rule."""
    try:
        state = migrated(State(plain["header"], plain["arrays"]))
    except ValueError as error:
        raise ValueError(f"cannot unpickle this fastmlp model: {error}") from None
    formulas = iter(_own_formulas(plain["formulas"]))
    architecture = architecture_of(state, lambda name: next(formulas))
    if optimizer is None:
        optimizer = plain["optimizer"]
    recipe = recipe_of(state.header, optimizer, plain["schedule"])
    return revive(architecture, recipe, plain["backend"], plain["threads"], state)


def _own_formulas(states: list[dict[str, Any]]) -> list[Formula | Loss]:
    formulas: list[Formula | Loss] = []
    for state in states:
        formula = object.__new__(LossFormula if "reduction" in state else Activation)
        formula.__setstate__(state)
        formulas.append(formula.plain_loss if isinstance(formula, LossFormula) else formula)
    return formulas
