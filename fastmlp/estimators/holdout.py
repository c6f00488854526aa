"""The rows that early stopping validates on."""

import numpy as np
from sklearn.model_selection import train_test_split

from ..data.dataset import Data
from ..model.architecture import Architecture
from ..storage.old_pickles import matches_old_fingerprint
from .carryover import Carryover


def split_rows(
    data: Data,
    fraction: float,
    strata: np.ndarray | None,
    random: np.random.RandomState,
    carryover: Carryover,
) -> tuple[np.ndarray, np.ndarray]:
    """Training rows and validation rows. Those that an earlier fit held out stay held out."""
    rows = np.arange(len(data))
    held = carryover.held_rows
    if held is not None and _holds_the_same_rows(data, held, carryover.held_fingerprint):
        return np.setdiff1d(rows, held), held
    rows, held = train_test_split(rows, test_size=fraction, random_state=random, stratify=strata)
    carryover.held_rows = held
    carryover.held_fingerprint = _held_fingerprint(data, held)
    return rows, held


def _held_fingerprint(data: Data, held: np.ndarray) -> str:
    """Only the held rows are read. In float32, so that a change of dtype is no change of data."""
    inputs = data.inputs[held]
    if not data.sparse:
        with np.errstate(over="ignore"):
            inputs = inputs.astype(np.float32, copy=False)
    return f"{len(data)}:{Data(inputs).fingerprint()}"


def _holds_the_same_rows(data: Data, held: np.ndarray, fingerprint: str | None) -> bool:
    if matches_old_fingerprint(fingerprint, Data(data.inputs)):
        return True
    return held.max() < len(data) and _held_fingerprint(data, held) == fingerprint


def check_validation(validation: Data, architecture: Architecture) -> None:
    if len(validation) < 2:
        raise ValueError(
            "The validation set is too small. Give more rows, or a larger validation_fraction."
        )
    validation.check(architecture)
    if validation.weights is not None and not validation.weights.any():
        raise ValueError("all sample weights of the validation rows are zero")


def note_what_is_watched(carryover: Carryover, monitor: str, validation: Data | None) -> bool:
    """Returns whether the last call watched the same, so that its best result still counts."""
    watched = "training" if validation is None else monitor
    fingerprint = None if validation is None else validation.fingerprint()
    same_data = carryover.validation_fingerprint == fingerprint or (
        validation is not None
        and matches_old_fingerprint(carryover.validation_fingerprint, validation)
    )
    same = same_data and carryover.watched == watched
    carryover.watched = watched
    carryover.validation_fingerprint = fingerprint
    return same
