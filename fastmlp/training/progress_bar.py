"""A progress bar that appears only once a fit proves long, and only where someone can see it."""

import sys
import time
from typing import Any

from .history import History

DELAY_SECONDS = 1.0


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class ProgressBar:
    def __init__(self, epochs: int, wanted: bool | None) -> None:
        self.epochs = epochs
        self.bar: Any = None
        self.enabled = bool(wanted)
        self.due = time.monotonic()
        if wanted is None:
            self.enabled = _watched()
            self.due += DELAY_SECONDS

    def show(self, history: History) -> None:
        if not self.enabled or time.monotonic() < self.due:
            return
        if self.bar is None:
            from tqdm.auto import tqdm

            self.bar = tqdm(total=self.epochs, initial=len(history), unit="epoch")
        latest = {"loss": history.loss[-1]}
        if history.val_loss:
            latest["val_loss"] = history.val_loss[-1]
        self.bar.set_postfix(latest, refresh=False)
        self.bar.update(len(history) - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
