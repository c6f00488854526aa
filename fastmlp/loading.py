"""`load`: opening a saved model of any kind."""

import os
from collections.abc import Iterable
from typing import Any

from .formulas.activations import Activation
from .formulas.objective import Loss
from .mlp import MLP
from .model.schedules import AnySchedule
from .storage import file, state


def load(
    path: file.Path,
    *,
    formulas: Iterable[Activation | Loss] = (),
    schedule: AnySchedule = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Any:
    """The `MLP` or the tabular estimator that was saved.

    A file holds no code, so pass your own `formulas` or `schedule`.
    """
    saved = file.read(path)
    try:
        if "tabular" in saved.header:
            from . import tabular  # here, since it needs scikit-learn

            return tabular.stored.rebuild(tabular.ESTIMATORS, saved, backend, threads)
        return MLP._around(state.rebuild(saved, formulas, schedule, backend, threads))
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        name = os.fsdecode(path)
        raise ValueError(f"cannot load {name}: its header is malformed ({error!r})") from None
