"""What one cell of a table means: nothing, a number, a moment or a category's level."""

import datetime as dt
import math
import re
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

EPOCH = dt.datetime(1970, 1, 1)
# In a column of numbers or dates, these stand for a missing value.
BLANKS = frozenset(["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "?", "-", "--", "."])
BOOLEANS = {"true": 1.0, "false": 0.0}

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)([ T].+)?)?", re.ASCII)
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Forms whose meaning depends on a country or a unit, such as 1.234,5 or $12 or 01/02/2024.
_AMBIGUOUS = re.compile(
    r"[(+−–-]?\s?([^\w\s#]|usd|eur|gbp|chf)?\s?[+−-]?\d[\d\s.,'’_]*(e[+-]?\d+)?(\s?[^\w\s]|\s[a-z]{1,3})?[)-]?"
    r"|\d+[.,]\d+[a-z]{1,3}"
    r"|\d{1,4}[-/.]\s?\d\d?[-/.]\s?\d{2,4}([ t,].*)?|\d\d?:\d\d.*"
    rf"|([a-z]+,? )?(\d\d?[a-z.]*[ /-]?)?({_MONTHS})[a-z.]*[ /-]?\d[\d\s:,/+a-z-]*"
)


def is_missing(cell: Any) -> bool:
    """None, NaN, NaT, pandas' NA and empty text."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def as_number(cell: Any) -> float:
    """Times of day and durations count seconds. Raises ValueError for what is no number."""
    if isinstance(cell, str):
        text = cell.strip().lower()
        if _NUMBER.fullmatch(text):
            return float(text)
        if clock := _CLOCK.fullmatch(text):
            hours, minutes, seconds = (float(part or 0) for part in clock.groups())
            return 3600 * hours + 60 * minutes + seconds
        if text in BLANKS or text in BOOLEANS:
            return BOOLEANS.get(text, math.nan)
    elif is_missing(cell):
        return math.nan
    elif isinstance(cell, (dt.timedelta, np.timedelta64)):
        return float(cell / np.timedelta64(1, "s").astype(type(cell)))
    elif isinstance(cell, (float, int, Real, Decimal, np.bool_)):
        return float(cell)
    elif isinstance(cell, dt.time):
        return as_number(cell.replace(tzinfo=None).isoformat())
    raise ValueError(cell)


def as_moment(cell: Any, zone: str | None = None) -> float:
    """Seconds since 1970 on the wall clock. Text must start with the year, as in ISO 8601."""
    if isinstance(cell, np.datetime64):
        cell = cell.astype("M8[us]").item()
    if is_missing(cell) or (isinstance(cell, str) and cell.strip().lower() in BLANKS):
        return math.nan
    if isinstance(cell, str) and (found := _YEAR_FIRST.fullmatch(cell.strip())):
        year, month, day, rest = found.groups()
        rest = (rest or "").replace(" UTC", "Z")
        cell = dt.datetime.fromisoformat(f"{year}-{month:0>2}-{day or 1:0>2}{rest}")
    if isinstance(cell, dt.datetime):
        if zone and cell.tzinfo:
            cell = cell.astimezone(_time_zone(zone))
        return (cell.replace(tzinfo=None) - EPOCH).total_seconds()
    if isinstance(cell, dt.date):
        return (cell - EPOCH.date()).total_seconds()
    raise ValueError(cell)


def _time_zone(name: str) -> dt.tzinfo | None:
    """From a name such as Europe/Paris, or an offset such as +02:00 or UTC+02:00."""
    offset = name.removeprefix("UTC")
    if offset.startswith(("+", "-")):
        return dt.time.fromisoformat(f"00:00{offset}").tzinfo
    return ZoneInfo(name) if offset else dt.UTC


def as_level(cell: Any) -> str:
    """A category's text, the same for 3, 3.0 and "3". A missing value is the level ""."""
    if is_missing(cell):
        return ""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, (bool, np.bool_)):
        return str(int(cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, (Real, Decimal)) and math.isfinite(cell) and cell == math.floor(cell):
        return str(math.floor(cell))
    return str(cell)


def reads(read: Callable[[Any], float], cell: Any) -> bool:
    try:
        read(cell)
    except ValueError:
        return False
    return True


def is_ambiguous(cell: Any) -> bool:
    """Whether it looks like a number or a date, in a form that could be misread."""
    return isinstance(cell, str) and bool(_AMBIGUOUS.fullmatch(cell.strip().lower()))
