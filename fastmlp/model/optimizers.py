"""Optimizers, with PyTorch's definitions and defaults. The model holds their state.

The public classes name `fastmlp` as their module, so that pickles outlive a move of this file.
"""

from dataclasses import dataclass

from ..base.checks import real_in


@dataclass(frozen=True)
class Optimizer:
    lr: float = 1e-3

    def __post_init__(self) -> None:
        object.__setattr__(self, "lr", real_in("lr", self.lr))
        self.settings()  # which checks the other fields

    @property
    def rule(self) -> str:
        """A name in `formulas.updates.RULES`."""
        raise NotImplementedError

    def settings(self) -> dict[str, float]:
        """Its non-zero `formulas.updates.SETTINGS`, checked."""
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """v ← momentum v + g, then w ← w - lr v, or w - lr (g + momentum v) with `nesterov`.

    `weight_decay` times w is added to each gradient g first. Example: `SGD(0.01, momentum=0.9)`.
    """

    __module__ = "fastmlp"

    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    @property
    def rule(self) -> str:
        if self.nesterov:
            return "nesterov"
        return "momentum" if self.momentum > 0 else "descent"

    def settings(self) -> dict[str, float]:
        if self.nesterov and self.momentum == 0:
            raise ValueError("nesterov needs a momentum above 0")
        return {
            "momentum": real_in("momentum", self.momentum),
            "coupled_decay": real_in("weight_decay", self.weight_decay),
        }


@dataclass(frozen=True)
class Adam(Optimizer):
    """w ← w - lr m / (√v + eps), with m and v the unbiased running means of g and g².

    `weight_decay` times w is added to each gradient g first. Example: `Adam(lr=3e-4)`.
    """

    __module__ = "fastmlp"

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        betas = tuple(real_in("betas", beta, high=1) for beta in self.betas)
        object.__setattr__(self, "betas", betas)
        super().__post_init__()

    @property
    def rule(self) -> str:
        return "adam"

    def settings(self) -> dict[str, float]:
        beta1, beta2 = self.betas
        return {
            "beta1": beta1,
            "beta2": beta2,
            "eps": real_in("eps", self.eps, low=1e-30),  # 0 / 0 on a dead unit otherwise
            "coupled_decay": real_in("weight_decay", self.weight_decay),
        }


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled decay: each step first shrinks w by lr * weight_decay."""

    __module__ = "fastmlp"

    weight_decay: float = 0.01

    def settings(self) -> dict[str, float]:
        settings = super().settings()
        settings["decoupled_decay"] = settings.pop("coupled_decay")
        return settings


OPTIMIZERS = {kind.__name__: kind for kind in (SGD, Adam, AdamW)}
