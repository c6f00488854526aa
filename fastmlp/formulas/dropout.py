"""Dropout masks from a hash of their position, so that all backends and thread counts agree."""

from .functions import Math
from .lanes import Lanes

WORD = 0xFFFFFFFF


def _scramble(x: Lanes) -> Lanes:
    """32 bits in, 32 well-mixed bits out. The multipliers are MurmurHash3's."""
    x = x & WORD
    x = (x ^ x >> 16) * 0x85EBCA6B & WORD
    x = (x ^ x >> 13) * 0xC2B2AE35 & WORD
    return x ^ x >> 16


def dropout_mask(key: Lanes, step: Lanes, row: Lanes, unit: Lanes, rate: Lanes, m: Math) -> Lanes:
    """0 with probability `rate`, else 1 / (1 - rate). All but `rate` are bits."""
    row_key = _scramble(_scramble(key + step) ^ row)
    uniform = m.to_real(_scramble(row_key + unit) >> 9)
    return m.where(uniform < rate * 2.0**23, 0, 1 / (1 - rate))
