"""Formulas as a user writes them, at module level so that they pickle."""

import math

import fastmlp


@fastmlp.activation
def softsign(x, m):
    return x / (1 + abs(x))


@softsign.derivative
def _(x, y, m):
    return (1 - abs(y)) ** 2


@fastmlp.loss
def log_cosh(y, target, m, *, sharpness=1.0):
    error = sharpness * (y - target)
    return m.softplus(2 * error) - error - math.log(2)


@log_cosh.derivative
def _(y, target, m, *, sharpness):
    return sharpness * m.tanh(sharpness * (y - target))


@fastmlp.loss(output="softmax", reduction="sum", extra_targets=2)
def weighted_surprise(probabilities, taken, m):
    return -taken * m.log(probabilities) * m.extra(0) / m.extra(1)


@weighted_surprise.derivative
def _(probabilities, taken, m):
    return -taken / probabilities * m.extra(0) / m.extra(1)
