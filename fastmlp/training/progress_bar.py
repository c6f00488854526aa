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
        self.enabled = _watched() if wanted is None else wanted
        self.due = time.monotonic() + (0 if wanted else DELAY_SECONDS)

    def show(self, history: History) -> None:
        if not self.enabled or time.monotonic() < self.due:
            return
        if self.bar is None:
            from tqdm.auto import tqdm

            self.bar = tqdm(total=self.epochs, initial=len(history), unit="epoch")
        losses = {"loss": history.loss, "val_loss": history.val_loss}
        self.bar.set_postfix(
            {name: each[-1] for name, each in losses.items() if each}, refresh=False
        )
        self.bar.update(len(history) - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
