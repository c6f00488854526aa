"""What one call to `fit` recorded."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class History:
    """One entry for each epoch. `loss` is the mean over its batches, as they were trained on."""

    __module__ = "fastmlp"  # so that its pickles outlive a move of this file

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)  # empty without validation
    lr: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # index of the least validation loss
    stopped_early: bool = False

    def __len__(self) -> int:
        return len(self.loss)

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses on Matplotlib axes, new ones by default, and return those."""
        from matplotlib import pyplot, ticker

        if ax is None:
            _, ax = pyplot.subplots(layout="constrained")
        for label, losses in (("training", self.loss), ("validation", self.val_loss)):
            if losses:
                ax.plot(range(1, len(losses) + 1), losses, label=label)
        if self.best_epoch is not None:
            ax.axvline(self.best_epoch + 1, color="gray", linestyle=":", label="best epoch")
        ax.set(xlabel="epoch", ylabel="loss")
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
        ax.legend()
        return ax
