"""Schedule functions in a checkpoint. A file holds no code, so it knows them by their rates."""

from collections.abc import Sequence
from typing import Any

from ..model.schedules import AnySchedule, Progress, is_function, learning_rate
from ..training.epochs import LOOK_AHEAD_EPOCHS
from ..training.learner import Learner

Rates = list[tuple[int, float]]  # (epoch, rate)


class StoredRates:
    """Stands in for a function that a callback assigned in an earlier process."""

    def __init__(self, rates: Rates) -> None:
        self.rates = dict(rates)

    def __call__(self, epoch: int) -> float:
        if epoch not in self.rates:
            raise ValueError(
                "a callback assigned a schedule function, and the checkpoint holds no rate of it "
                f"for epoch {epoch}: assign the model's schedule again"
            )
        return self.rates[epoch]


class RateLog:
    """`function` is the schedule that the run started with, which a program gives again."""

    def __init__(self, learner: Learner, function: AnySchedule, rates: Rates) -> None:
        self.learner = learner
        self.function = function
        self.rates = rates  # that `function` has given
        self.coming_epoch = self._coming_epoch()

    def _coming_epoch(self) -> int | None:
        """Its number, if `function` sets its rate."""
        in_force = is_function(self.function) and self.learner.recipe.schedule is self.function
        return self.learner.progress.epochs if in_force else None

    def note_epoch(self, rate: float) -> None:
        if self.coming_epoch is not None:
            self.rates.append((self.coming_epoch, rate))
        self.coming_epoch = self._coming_epoch()

    def later_rates(self, epochs_left: int) -> Rates | None:
        """For the rest of the run, if a callback has assigned another function."""
        schedule, first = self.learner.recipe.schedule, self.learner.progress.epochs
        if schedule is self.function or not is_function(schedule):
            return None
        if isinstance(schedule, StoredRates):
            return list(schedule.rates.items())
        epochs = range(first, first + min(epochs_left, LOOK_AHEAD_EPOCHS))
        return [(epoch, _ask(self.learner, schedule, epoch)) for epoch in epochs]


def _ask(learner: Learner, function: Any, epoch: int) -> float:
    return learner.model.turn.aside(learning_rate, function, 0.0, Progress(epochs=epoch))


def gives_rates(learner: Learner, function: AnySchedule, rates: Sequence[Any]) -> bool:
    """One that agrees on the epochs so far would have led to the same model."""
    return all(_ask(learner, function, epoch) == rate for epoch, rate in rates)
