"""Starting each epoch of a fit with its learning rate."""

from collections.abc import Iterator

from ..model.schedules import learning_rate
from .learner import Learner

LOOK_AHEAD_EPOCHS = 10_000  # the furthest that a schedule is asked in advance


def epoch_numbers(learner: Learner, done: int, epochs: int) -> Iterator[int]:
    """The model's number for each of a fit's epochs that is left, once it has its rate."""
    for index in range(done, epochs):
        learner.ask_schedule()
        if index == 0:
            _require_a_rate(learner, epochs)
        yield learner.progress.epochs


def _require_a_rate(learner: Learner, epochs: int) -> None:
    recipe, settings = learner.recipe, learner.model.settings
    rounded = learner.architecture.dtype.type
    if rounded(min(settings.lr, 1)) > 0:
        return
    for ahead in range(1, min(epochs, LOOK_AHEAD_EPOCHS)):
        later = learner.progress.after(ahead), settings.steps + ahead
        rate = learner.model.turn.aside(learning_rate, recipe.schedule, recipe.optimizer.lr, *later)
        if rounded(min(rate, 1)) > 0:
            return
    raise ValueError(
        "the learning rate would be 0 throughout this fit, with "
        f"lr={recipe.optimizer.lr:g} and schedule={recipe.schedule!r} after "
        f"{learner.progress.epochs} epochs: assign another optimizer or schedule, or None"
    )
