"""Checks of users' arguments. Each returns the value in its plain type, or names what is wrong."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

Named = TypeVar("Named")


def integer_in(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_integer and least <= int(value) <= most):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be an integer {span}, not {value!r}")
    return int(value)


def real_in(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_real and low <= float(value) < high):
        raise ValueError(f"{name} must be a number in [{low:g}, {high:g}), not {value!r}")
    return float(value)


def look_up(what: str, name: object, table: Mapping[str, Named]) -> Named:
    if not isinstance(name, str) or name not in table:
        raise ValueError(f"unknown {what} {name!r}: choose from {', '.join(table)}")
    return table[name]
