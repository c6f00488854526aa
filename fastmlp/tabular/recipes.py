"""The kinds of network in an ensemble, and how much training each gets.

No one kind is best on all tables, so several are trained and the held-out rows weigh them. These
settings were chosen on 29 tables, on other splits than the one that docs/tables.md reports.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

TYPICAL_ROWS = 12_000  # of a member's training rows. Budgets are given for this many.
STEPS_AN_EPOCH = 24  # that a batch size aims for, within a recipe's limits
LARGE_ROWS = 25_000  # beyond these, an average of many members gains ever less


@dataclass(frozen=True)
class Recipe:
    widths: tuple[int, ...] = (128, 64)
    activation: str = "silu"
    ramps: bool = True  # without them, a network sees each number only as one smooth input
    centred: bool = True  # else ramps are ±½ and levels 0 or 1, which regularises more
    dropout: float = 0.05
    # Rates: one for each task, and factors on it
    class_rate: float = 0.06
    value_rate: float = 0.07
    first_rate: float = 1.4
    bias_rate: float = 0.05
    gain_rate: float = 8.0
    # Gains start low and move quickly, so that the few columns which count soon stand out.
    first_gain: float = 0.3
    first_scale: float = 1.0  # of the first layer's initial weights
    decay: float = 0.025
    betas: tuple[float, float] = (0.86, 0.96)
    averaging: float = 0.6  # what the average of the weights keeps of itself at a check
    # The budget
    rows_seen: int = 256_000
    most_epochs: int = 60
    batch_sizes: tuple[int, int] = (32, 128)

    def budget(self, rows: int) -> tuple[int, int]:
        """The batch size and the steps. Ten times the rows get about three times the training."""
        growth = max(1.0, rows / TYPICAL_ROWS) ** 0.5
        least, most = self.batch_sizes
        aimed = 2 ** round(math.log2(rows / STEPS_AN_EPOCH))
        batch_size = min(rows, max(least, min(aimed, most * 2 ** round(math.log2(growth) / 2))))
        steps = int(min(self.rows_seen * growth, self.most_epochs * rows) / batch_size)
        return batch_size, max(steps, 100)


SELECTIVE = Recipe()
QUICK = Recipe(
    widths=(96, 48),
    dropout=0.03,
    class_rate=0.08,
    value_rate=0.09,
    rows_seen=180_000,
    batch_sizes=(64, 256),
)
CAUTIOUS = Recipe(
    centred=False,
    dropout=0.08,
    class_rate=0.08,
    value_rate=0.11,
    gain_rate=3.0,
    first_gain=1.0,
    first_scale=0.4,
    averaging=0.7,
    batch_sizes=(64, 256),
)
SMOOTH = Recipe(
    widths=(96, 64),
    activation="relu",
    ramps=False,
    dropout=0.02,
    class_rate=0.03,
    value_rate=0.04,
    gain_rate=2.7,
    first_gain=0.5,
    rows_seen=200_000,
    most_epochs=200,
)
SHARP = Recipe(activation="relu", class_rate=0.045, value_rate=0.05, first_gain=0.15)
PATIENT = replace(CAUTIOUS, dropout=0.05, rows_seen=400_000, most_epochs=150, batch_sizes=(32, 128))


class Effort(NamedTuple):
    folds: int  # six keep two or three cores equally busy
    bins: int
    recipes: tuple[Recipe, ...]

    def members(self, rows: int) -> int:
        """For each recipe: one for each fold, or on a large table for as few as a third of them."""
        thirds = min(3, max(1, round(3 * LARGE_ROWS / rows)))
        return self.folds * thirds // 3


EFFORTS = {
    "fast": Effort(6, 12, (QUICK,)),
    "default": Effort(6, 16, (SELECTIVE, CAUTIOUS, SMOOTH)),
    "best": Effort(12, 24, (PATIENT, SELECTIVE, SHARP, CAUTIOUS, SMOOTH)),
}
