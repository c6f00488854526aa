"""Loss functions, with PyTorch's definitions where it has them. All average over rows."""

import math

from .functions import Math
from .lanes import Lanes
from .objective import Loss, loss
from .outputs import softmax

UNIT = (0.0, 1.0)
NON_NEGATIVE = (0.0, math.inf)


@loss(standardizable=True)
def mse(y: Lanes, target: Lanes, m: Math) -> Lanes:
    """The mean of (y - target)²."""
    return (y - target) ** 2


@mse.derivative
def _(y: Lanes, target: Lanes, m: Math) -> Lanes:
    return 2 * (y - target)


@loss(reduction="sum", standardizable=True)
def error_energy(y: Lanes, target: Lanes, m: Math) -> Lanes:
    """Half the squared error, summed over outputs."""
    return 0.5 * (y - target) ** 2


@error_energy.derivative
def _(y: Lanes, target: Lanes, m: Math) -> Lanes:
    return y - target


@loss(standardizable=True)
def mae(y: Lanes, target: Lanes, m: Math) -> Lanes:
    """The mean of |y - target|."""
    return abs(y - target)


@mae.derivative
def _(y: Lanes, target: Lanes, m: Math) -> Lanes:
    return m.sign(y - target)


@loss(standardizable=True, limits={"delta": (1e-30, math.inf)})
def huber(y: Lanes, target: Lanes, m: Math, *, delta: float = 1.0) -> Lanes:
    """Half the squared error up to `delta`, and linear beyond."""
    size = abs(y - target)
    capped = m.minimum(size, delta)
    return capped * (size - 0.5 * capped)


@huber.derivative
def _(y: Lanes, target: Lanes, m: Math, *, delta: float) -> Lanes:
    return m.minimum(m.maximum(y - target, -delta), delta)


@loss(standardizable=True, limits={"q": UNIT})
def quantile(y: Lanes, target: Lanes, m: Math, *, q: float = 0.5) -> Lanes:
    """The pinball loss, least where a share `q` of the targets lies below y."""
    return (y - target) * m.where(y > target, 1 - q, -q)


@quantile.derivative
def _(y: Lanes, target: Lanes, m: Math, *, q: float) -> Lanes:
    return m.where(y > target, 1 - q, -q)


@loss(output="exp", on_logits=True, target_range=NON_NEGATIVE)
def poisson(z: Lanes, target: Lanes, m: Math) -> Lanes:
    """exp(z) - target z: the negative log-likelihood of counts at the rate exp(z)."""
    return m.exp(z) - target * z


@loss(output="exp", on_logits=True, target_range=NON_NEGATIVE)
def poisson_deviance(z: Lanes, target: Lanes, m: Math) -> Lanes:
    """`poisson` less its value for a perfect fit: half the deviance."""
    return m.exp(z) - target * (z + 1 - m.log(m.where(target > 0, target, 1)))


@poisson.derivative
@poisson_deviance.derivative
def _poisson_slope(z: Lanes, target: Lanes, m: Math) -> Lanes:
    return m.exp(z) - target


def _smooth(target: Lanes, amount: float, m: Math) -> Lanes:
    return target * (1 - amount) + amount / m.width


@loss(
    reduction="sum",
    output="softmax",
    on_logits=True,
    target_range=UNIT,
    limits={"label_smoothing": UNIT},
)
def cross_entropy(z: Lanes, target: Lanes, m: Math, *, label_smoothing: float = 0.0) -> Lanes:
    """-Σ target log softmax(z), from class indices or rows of probabilities."""
    shifted = z - m.max(z)
    return _smooth(target, label_smoothing, m) * (m.log(m.sum(m.exp(shifted))) - shifted)


@cross_entropy.derivative
def _(z: Lanes, target: Lanes, m: Math, *, label_smoothing: float) -> Lanes:
    return softmax.value(z, m) - _smooth(target, label_smoothing, m)


@loss(output="logistic", on_logits=True, target_range=UNIT)
def binary_cross_entropy(z: Lanes, target: Lanes, m: Math) -> Lanes:
    """The mean over outputs of -log P(target), each output a yes or no of its own."""
    return m.maximum(z, 0) - target * z + m.log1p_unit(m.exp(-abs(z)))


@binary_cross_entropy.derivative
def _(z: Lanes, target: Lanes, m: Math) -> Lanes:
    return m.logistic(z) - target


@loss(output="mean_variance", standardizable=True)
def gaussian_nll(y: Lanes, target: Lanes, m: Math) -> Lanes:
    """(log variance + (mean - target)² / variance) / 2, from k means followed by k variances."""
    # A target meets both its mean and its variance, and each carries one half of the sum.
    return m.where(2 * m.column < m.width, (y - target) ** 2 / m.swap_halves(y), m.log(y))


@gaussian_nll.derivative
def _(y: Lanes, target: Lanes, m: Math) -> Lanes:
    partner = m.swap_halves(y)
    by_variance = (1 - (partner - target) ** 2 / y) / y
    return m.where(2 * m.column < m.width, 2 * (y - target) / partner, by_variance)


@loss(reduction="sum")
def unit_length(y: Lanes, target: Lanes, m: Math) -> Lanes:
    """(‖y‖ - 1)², which pulls the output vector to length 1. It ignores the target."""
    return (m.sqrt(m.sum(y * y)) - 1) ** 2 / m.width


@unit_length.derivative
def _(y: Lanes, target: Lanes, m: Math) -> Lanes:
    length = m.sqrt(m.sum(y * y))
    return y * m.where(length > 0, 2 - 2 / length, 0)


@loss(reduction="sum", output="identity", target_range=UNIT)
def rosenblatt(v: Lanes, target: Lanes, m: Math) -> Lanes:
    """Counts the wrong threshold units. Its "derivative" makes SGD the perceptron rule."""
    return abs((v >= 0) - target)


@rosenblatt.derivative
def _(v: Lanes, target: Lanes, m: Math) -> Lanes:
    return (v >= 0) - target


LOSSES = {repr(each): each for each in list(globals().values()) if isinstance(each, Loss)}
