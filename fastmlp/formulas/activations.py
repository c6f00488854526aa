"""Activation functions, with PyTorch's definitions."""

import math

from .formula import Formula, Function
from .functions import Math
from .lanes import Lanes, Operand


class Activation(Formula):
    """`value(x, m)` gives y, and `slope(x, y, m)` gives dy/dx."""


def activation(function: Function) -> Activation:
    """Decorator that makes an activation of `function(x, m)`.

    Example::

        @activation
        def softsign(x, m):
            return x / (1 + abs(x))

        @softsign.derivative
        def _(x, y, m):
            return (1 - abs(y)) ** 2
    """
    return Activation(function)


@activation
def identity(x: Lanes, m: Math) -> Lanes:
    """x."""
    return x


@identity.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Operand:
    return 1


@activation
def relu(x: Lanes, m: Math) -> Lanes:
    """x above zero, else 0."""
    return m.maximum(x, 0)


@relu.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    return x > 0


@activation
def leaky_relu(x: Lanes, m: Math) -> Lanes:
    """x above zero, x / 100 below."""
    return m.maximum(x, 0.01 * x)


@leaky_relu.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    return m.where(x > 0, 1, 0.01)


@activation
def elu(x: Lanes, m: Math) -> Lanes:
    """x above zero, exp(x) - 1 below."""
    return m.where(x > 0, x, m.expm1(x))


@elu.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    return m.minimum(y + 1, 1)


@activation
def logistic(x: Lanes, m: Math) -> Lanes:
    """1 / (1 + exp(-x))."""
    return m.logistic(x)


@logistic.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    return y - y * y


@activation
def tanh(x: Lanes, m: Math) -> Lanes:
    """The hyperbolic tangent."""
    return m.tanh(x)


@tanh.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    return 1 - y * y


@activation
def gelu(x: Lanes, m: Math) -> Lanes:
    """x Φ(x), with the exact normal distribution function Φ."""
    return x * m.normal_cdf(x)


@gelu.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    return m.normal_cdf(x) + x * m.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


@activation
def silu(x: Lanes, m: Math) -> Lanes:
    """x logistic(x)."""
    return x * m.logistic(x)


@silu.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    gate = m.logistic(x)
    return gate + y * (1 - gate)


@activation
def softplus(x: Lanes, m: Math) -> Lanes:
    """log(1 + exp(x))."""
    return m.softplus(x)


@softplus.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    small = m.exp(-abs(x))  # logistic(x), from the exponential that the value needs too
    return m.where(x < 0, small, 1) / (small + 1)


@activation
def sine(x: Lanes, m: Math) -> Lanes:
    """sin(x)."""
    return m.sin(x)


@sine.derivative
def _(x: Lanes, y: Lanes, m: Math) -> Lanes:
    return m.cos(x)


ACTIVATIONS = {each.name: each for each in list(globals().values()) if isinstance(each, Activation)}
