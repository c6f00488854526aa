"""Optimizer rules, and the scalars that each step feeds them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .functions import Math
from .lanes import Lanes

# Fixed for a run. `l2_total` is an L2 strength that is divided by the batch's weight.
SETTINGS = (
    *("lr", "beta1", "beta2", "eps", "eps_uncorrected", "momentum", "lr_in_velocity"),
    *("coupled_decay", "decoupled_decay", "l2", "l2_total", "clip_norm"),
)
# Advanced by each update: the count, and the powers β1ᵗ and β2ᵗ.
CLOCK = ("steps", "beta1_power", "beta2_power")
# Derived for each step.
SCALARS = ("scale", "decay", "l2", "shrinkage", "rate", "keep1", "keep2", "take1", "take2", "eps")


def advance(given: Any, clock: Any, weight: Lanes, squares: Lanes, m: Math) -> dict[str, Lanes]:
    """The next CLOCK and this step's SCALARS.

    Gradients arrive summed over the batch. `weight` is the batch's total sample weight, and
    `squares` the sum of the squared gradient, which matters only under clipping.
    """
    beta1_power, beta2_power = clock.beta1_power * given.beta1, clock.beta2_power * given.beta2
    correction = m.sqrt(1 - beta2_power)
    clipped = m.minimum(given.clip_norm / (m.sqrt(squares) / weight + 1e-6), 1)
    in_velocity = given.lr_in_velocity > 0
    return {
        "steps": clock.steps + 1,
        "beta1_power": beta1_power,
        "beta2_power": beta2_power,
        "scale": clipped / weight,
        "decay": given.coupled_decay,
        "l2": given.l2 + given.l2_total / weight,
        "shrinkage": given.lr * given.decoupled_decay,
        "rate": m.where(in_velocity, 1, given.lr * correction / (1 - beta1_power)),
        "keep1": given.beta1 + given.momentum,  # an optimizer has one or the other
        "take1": m.where(in_velocity, given.lr, 1 - given.beta1),
        "keep2": given.beta2,
        "take2": 1 - given.beta2,
        "eps": m.where(given.eps_uncorrected > 0, given.eps, given.eps * correction),
    }


# What a rule sees: the scalars as they apply to one entry of the parameter table.
RULE_SCALARS = ("scale", "decay", "shrink", "rate", "keep1", "keep2", "take1", "take2", "eps")


def for_parameter(step: Any, parameter: Any) -> dict[str, Any]:
    """The RULE_SCALARS, from a step's SCALARS and a parameter's traits, as float64 numbers."""
    own = {
        "decay": step.decay * parameter.decays + step.l2 * parameter.penalized,
        "shrink": 1 - step.shrinkage * (parameter.rate_factor * parameter.decays),
        "rate": step.rate * parameter.rate_factor,
    }
    return {name: own[name] if name in own else getattr(step, name) for name in RULE_SCALARS}


def full_gradient(w: Lanes, summed: Lanes, s: Any) -> Lanes:
    """The batch's mean gradient, with weight decay and L2."""
    return summed * s.scale + w * s.decay


class Rule(NamedTuple):
    """`apply(w, g, g², s, m, *moments)` gives the new w and the new moments."""

    apply: Callable[..., tuple[Lanes, ...]]
    moments: int


def _descent(w: Lanes, g: Lanes, g2: Lanes, s: Any, m: Math) -> tuple[Lanes, ...]:
    return (w - (s.rate * s.take1) * g,)


def _momentum(w: Lanes, g: Lanes, g2: Lanes, s: Any, m: Math, velocity: Lanes) -> tuple[Lanes, ...]:
    velocity = s.keep1 * velocity + s.take1 * g
    return w - s.rate * velocity, velocity


def _nesterov(w: Lanes, g: Lanes, g2: Lanes, s: Any, m: Math, velocity: Lanes) -> tuple[Lanes, ...]:
    velocity = s.keep1 * velocity + s.take1 * g
    return w - s.rate * (s.keep1 * velocity + s.take1 * g), velocity


def _adam(
    w: Lanes, g: Lanes, g2: Lanes, s: Any, m: Math, mean: Lanes, square: Lanes
) -> tuple[Lanes, ...]:
    mean = s.keep1 * mean + s.take1 * g
    square = s.keep2 * square + s.take2 * g2
    return w * s.shrink - s.rate * (mean / (m.sqrt(square) + s.eps)), mean, square


RULES = {
    "descent": Rule(_descent, 0),
    "momentum": Rule(_momentum, 1),
    "nesterov": Rule(_nesterov, 1),
    "adam": Rule(_adam, 2),
}
