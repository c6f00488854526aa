"""Output functions: what turns the last layer's sums into predictions."""

from .activations import ACTIVATIONS, Activation, activation
from .formula import Formula
from .functions import Math
from .lanes import Lanes, Operand

MIN_VARIANCE = 1e-6


class RowFunction(Formula):
    """An output function that sees a whole row. `slope(z, y, dy, m)` gives dz."""


@RowFunction
def softmax(z: Lanes, m: Math) -> Lanes:
    """exp(z) over its row's sum."""
    powers = m.exp(z - m.max(z))
    return powers * (1 / m.sum(powers))


@softmax.derivative
def _(z: Lanes, y: Lanes, dy: Lanes, m: Math) -> Lanes:
    return y * (dy - m.sum(y * dy))


@activation
def exp(z: Lanes, m: Math) -> Lanes:
    """A positive rate."""
    return m.exp(z)


@exp.derivative
def _(z: Lanes, y: Lanes, m: Math) -> Lanes:
    return y


@activation
def mean_variance(z: Lanes, m: Math) -> Lanes:
    """The first half of a row are means; the second half are variances, kept positive."""
    return m.where(2 * m.column < m.width, z, m.softplus(z) + MIN_VARIANCE)


@mean_variance.derivative
def _(z: Lanes, y: Lanes, m: Math) -> Lanes:
    return m.where(2 * m.column < m.width, 1, m.logistic(z))


def pull_back(output: Formula, z: Lanes, dy: Lanes, m: Math) -> Operand:
    """The gradient at the sums z, from the gradient dy at the predictions."""
    y, slope = output.value(z, m), output.require_slope()
    return dy * slope(z, y, m) if isinstance(output, Activation) else slope(z, y, dy, m)


OUTPUTS: dict[str, Formula] = {
    **ACTIVATIONS,
    **{each.name: each for each in (softmax, exp, mean_variance)},
}
