"""A keyed permutation of the integers below a power of two.

Leaving out those of `count` and above gives a shuffle of `count` rows. It is the same on every
backend, and vectorises, which makes it some ten times quicker than swapping rows one by one.
"""

from collections.abc import Sequence

from .lanes import Lanes

# Any odd numbers with well-mixed bits will do: these start from the roots of 2, 3, 5 and 7.
MULTIPLIERS = (0x6A09E667F3BCC909, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1)
KEYS = tuple(f"key{index}" for index in range(len(MULTIPLIERS)))


def domain_bits(count: int) -> int:
    """At least 10, since fewer bits mix poorly."""
    return max(10, (count - 1).bit_length())


def permute(x: Lanes, mask: Lanes, half: Lanes, keys: Sequence[Lanes]) -> Lanes:
    """All arguments are 64 bits wide. Each line can be undone within the bits of `mask`."""
    for key, multiplier in zip(keys, MULTIPLIERS, strict=True):
        x = (x + key) * multiplier & mask
        x = x ^ x >> half
    return x
