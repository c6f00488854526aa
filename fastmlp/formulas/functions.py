"""`Math`: the functions that a formula may call, built from a few primitives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..base.checks import integer_in
from .lanes import Kind, Lanes, Operand, Step, Tape


class Format(NamedTuple):
    """An IEEE type, and series that are just long enough for it."""

    fraction_bits: int
    exponent_bias: int
    expm1_series: Sequence[float]  # Chebyshev fit of (expm1(r) - r) / r² for |r| <= ln(2) / 2
    erfc_series: Sequence[float]  # of erfc(x) exp(x²) / t in 2t - 1, with t = 3 / (3 + x)
    log_terms: int
    sine_terms: int
    pi_parts: Sequence[float]  # all but the last are so short that their multiples are exact


# fmt: off
FORMATS = {
    32: Format(
        23, 127,
        (0.5, 0.1666657702559799, 0.041666554662050534, 0.008363173074513711,
         0.001392617611993558),
        (0.35800230749850936, 0.294464931064376, 0.19674238116561066, 0.10348691440526865,
         0.03984783573623439, 0.008953249759596497, -0.0004284724072710176,
         -0.0010291127928900214, -0.0001353290220214698, 9.529131011550708e-05),
        5, 7,
        (3.140625, 0.0009675025939941406, 1.5099067240953445e-07, 5.126688303189038e-12),
    ),
    64: Format(
        52, 1023,
        (0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326141,
         0.0013888888888883752, 0.00019841269874800493, 2.4801587325533363e-05,
         2.7557255425746435e-06, 2.7557273661348637e-07, 2.510520637395701e-08,
         2.0914679376583935e-09),
        (0.3580023023627799, 0.2944648177232946, 0.19674278570136688, 0.1034890873001846,
         0.03984258709579048, 0.008942411541641724, -0.0004041388764543567,
         -0.0010113540025962042, -0.00018276988771467035, 9.225929947746642e-05,
         3.58537567553082e-05, -1.0132799858393907e-05, -5.823189540258242e-06,
         1.5832785981908185e-06, 9.20831815363962e-07, -3.332187876352999e-07,
         -1.342235623905395e-07, 7.781268353141113e-08, 1.3397296311787316e-08,
         -1.634210590555776e-08, 8.324409222917514e-10, 2.1530107199808984e-09,
         -5.465161826892898e-10),
        10, 11,
        (3.141592651605606, 1.9841871583270443e-09, 1.03403659577805e-18, 5.807711947958721e-28),
    ),
}
# A minimax fit of tanh(x) / x up to |x| = 10, as a quotient of two polynomials in x².
TANH_ABOVE = (1, 0.13382689654827118, 0.0034974601585417986, 2.0635858163586818e-05,
              1.33843354177543e-08)
TANH_BELOW = (1, 0.46716010570526123, 0.025884371250867844, 0.0003288521256763488,
              7.790268909957376e-07)
# fmt: on

# ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = -2.1219444005469057e-4


def extra_index(step: Step) -> int | None:
    """Which column this step of a tape reads, if it is an `m.extra`."""
    name = str(step.literal)
    return int(name.removeprefix("extra")) if name.startswith("extra") else None


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _twice_artanh(s: Lanes, terms: int) -> Lanes:
    """log((1 + s) / (1 - s))."""
    return s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(terms)])


class Math:
    """The argument `m` of a formula. A NaN in `x` passes through all functions."""

    def __init__(self, bits: int) -> None:
        self.format = FORMATS[bits]
        self.tape = Tape()

    def _primitive(self, operation: str, *operands: Operand, kind: Kind = "real") -> Lanes:
        return self.tape.apply(operation, kind, *map(self.tape.lift, operands))

    def where(self, condition: Any, if_true: Operand, if_false: Operand) -> Lanes:
        """Choose lane by lane. Both sides are computed."""
        choices = self.tape.lift(if_true), self.tape.lift(if_false)
        return self.tape.apply("where", "real", condition, *choices)

    def sqrt(self, x: Operand) -> Lanes:
        return self._primitive("sqrt", x)

    def to_bits(self, x: Lanes) -> Lanes:
        return self._primitive("to_bits", x, kind="bits")

    def from_bits(self, x: Lanes) -> Lanes:
        return self._primitive("from_bits", x)

    def sum(self, x: Lanes) -> Lanes:
        """In a loss: the sum over a row's outputs."""
        return self._primitive("sum", x)

    def max(self, x: Lanes) -> Lanes:
        """In a loss: the largest over a row's outputs."""
        return self._primitive("max", x)

    @property
    def width(self) -> Lanes:
        """In a loss: the number of outputs."""
        return self.tape.input("width")

    @property
    def column(self) -> Lanes:
        """In a loss: which output this is, from 0."""
        return self.tape.input("column")

    def extra(self, index: int) -> Lanes:
        """In a loss with `extra_targets`: that one of the row's further target columns, from 0."""
        return self.tape.input(f"extra{integer_in('index', index, 0)}")

    def swap_halves(self, outputs: Lanes) -> Lanes:
        """In a loss: for each output, its partner in the other half of the row."""
        if outputs.position != self.tape.input("outputs").position:
            raise TypeError("m.swap_halves takes the loss's first argument, unchanged")
        return self.tape.input("swapped")

    def abs(self, x: Lanes) -> Lanes:
        return abs(x)

    def maximum(self, x: Lanes, floor: Operand) -> Lanes:
        return self._primitive("maximum", x, floor)

    def minimum(self, x: Lanes, ceiling: Operand) -> Lanes:
        return self._primitive("minimum", x, ceiling)

    def sign(self, x: Lanes) -> Lanes:
        return self.where(x > 0, 1, self.where(x < 0, -1, x))

    def to_real(self, x: Lanes) -> Lanes:
        """Bits that hold an integer below 2²³, as a real."""
        fraction_bits, bias = self.format[:2]
        return self.from_bits(x | (bias + fraction_bits) << fraction_bits) - 2.0**fraction_bits

    def _reduce_exp(self, x: Lanes, top: int) -> tuple[Lanes, Lanes]:
        """(2ⁿ, expm1(r)) for x = n ln 2 + r and n <= top. 2ⁿ is 0 where it would be subnormal."""
        fraction_bits, bias = self.format[:2]
        x = self.minimum(self.maximum(x, -bias * math.log(2)), top * math.log(2))
        # Adding this rounds to an integer, and leaves the biased exponent in the low bits.
        rounder = 1.5 * 2.0**fraction_bits + bias
        rounded = x * (1 / math.log(2)) + rounder
        n = rounded - rounder
        r = x - n * LN2_HIGH - n * LN2_LOW
        power = self.from_bits(self.to_bits(rounded) << fraction_bits)
        return power, _polynomial(r, self.format.expm1_series) * (r * r) + r

    def exp(self, x: Lanes) -> Lanes:
        power, rest = self._reduce_exp(x, top=self.format.exponent_bias + 1)
        return power * (rest + 1)

    def expm1(self, x: Lanes) -> Lanes:
        """exp(x) - 1, accurate near zero. It levels off at half the largest finite number."""
        power, rest = self._reduce_exp(x, top=self.format.exponent_bias)
        return power * rest + (power - 1)

    def log(self, x: Lanes) -> Lanes:
        fraction_bits, bias = self.format[:2]
        bits = self.to_bits(x)
        fraction = self.from_bits(bits & (1 << fraction_bits) - 1 | bias << fraction_bits)
        high = fraction > math.sqrt(2)
        fraction = self.where(high, fraction * 0.5, fraction)
        exponent = self.to_real(bits >> fraction_bits) - self.where(high, bias - 1, bias)
        quotient = (fraction - 1) / (fraction + 1)
        finite = _twice_artanh(quotient, self.format.log_terms) + exponent * math.log(2)
        edge = self.where(x == 0, -math.inf, self.where(x < 0, math.nan, x))
        return self.where((x > 0) & (x < math.inf), finite, edge)

    def log1p(self, x: Lanes) -> Lanes:
        """log(1 + x), accurate near zero."""
        rounded = x + 1
        lost = self.where(abs(x) < 1, (x - (rounded - 1)) / rounded, 0)
        return self.log(rounded) + lost

    def log1p_unit(self, x: Lanes) -> Lanes:
        """`log1p` for x from 0 to 1, where it is much cheaper."""
        return _twice_artanh(x / (x + 2), self.format.log_terms * 8 // 5)

    def tanh(self, x: Lanes) -> Lanes:
        if self.format is FORMATS[32]:  # so few digits are cheaper from one quotient
            x = self.minimum(self.maximum(x, -10), 10)
            square = x * x
            quotient = x * _polynomial(square, TANH_ABOVE) / _polynomial(square, TANH_BELOW)
            return self.minimum(self.maximum(quotient, -1), 1)
        grown = self.expm1(self.minimum(x + x, 40))  # past 40 the quotient rounds to 1
        return grown / (grown + 2)

    def _sine(self, x: Lanes, half_turns: float) -> Lanes:
        """sin(x + π half_turns), as ±sin(r) for x = (n - half_turns) π + r and |r| <= π / 2."""
        fraction_bits, bias = self.format[:2]
        rounder = 1.5 * 2.0**fraction_bits  # adding it rounds to an integer, in the low bits
        rounded = x * (1 / math.pi) + half_turns + rounder
        multiple, r = rounded - rounder - half_turns, x
        for part in self.format.pi_parts:
            r = r - multiple * part
        r = self.minimum(self.maximum(r, -1.58), 1.58)  # which keeps a huge x's result within ±1
        series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, self.format.sine_terms)]
        sine = r + r * (r * r) * _polynomial(r * r, series)
        sign_bit = fraction_bits + (2 * bias + 1).bit_length()
        return self.from_bits(self.to_bits(sine) ^ self.to_bits(rounded) << sign_bit)

    def sin(self, x: Lanes) -> Lanes:
        """This and `cos` are accurate up to |x| = 10⁴ in float32, and 10⁷ in float64."""
        return self._sine(x, 0.0)

    def cos(self, x: Lanes) -> Lanes:
        return self._sine(x, 0.5)

    def logistic(self, x: Lanes) -> Lanes:
        return 1 / (1 + self.exp(-x))

    def softplus(self, x: Lanes) -> Lanes:
        return self.maximum(x, 0) + self.log1p_unit(self.exp(-abs(x)))

    def normal_cdf(self, x: Lanes) -> Lanes:
        """(1 + erf(x / √2)) / 2."""
        t = 1 / (abs(x) * math.sqrt(1 / 18) + 1)
        series = _polynomial(t + t - 1, [term / 2 for term in self.format.erfc_series])
        tail = self.exp(x * x * -0.5) * t * series
        return self.where(x < 0, tail, 1 - tail)
