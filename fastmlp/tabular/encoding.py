"""Fitting an `Encoder` to the training rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .columns import FEW_LEVELS, Column
from .encoder import Encoder, Signal, phase

MOST_RAMPS = 4096  # in all, so that a very wide table gets fewer for each column
SAMPLED_ROWS = 100_000  # for quantiles
AVERAGED_ROWS = 2000
PRIOR_ROWS = 10.0  # a level's effect is shrunk as if it had so many more rows at the mean
IDENTIFIER_SHARE = 0.95  # with so many levels for each row, a column only names its rows
DAY = 86_400.0
CYCLES = (DAY, 60.0), (7 * DAY, DAY), (365.2425 * DAY, DAY)  # (period, tick)


@dataclass
class Training:
    """What an encoding may learn from, beside the columns."""

    aims: np.ndarray  # (rows, k): numbers whose means by level describe a category
    weights: np.ndarray  # with a mean of 1
    folds: np.ndarray
    bins: int  # for each number


@dataclass
class _Found:
    """One signal, its values on the training rows, and the inputs that it gives."""

    signal: Signal
    values: np.ndarray
    soft: bool = False
    edges: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    levels: np.ndarray = field(default_factory=lambda: np.empty(0))
    flags_missing: bool = False
    effects: np.ndarray | None = None


def _number(signal: Signal, values: np.ndarray, bins: int) -> Iterator[_Found]:
    """Nothing, if the values do not vary."""
    sample = np.sort(values[:: len(values) // SAMPLED_ROWS + 1].astype(np.float64))
    sample = sample[np.isfinite(sample)]
    if len(sample) == 0 or sample[0] == sample[-1]:  # the sample may have missed rare values
        sample = np.unique(values[np.isfinite(values)]).astype(np.float64)
    missing = bool(np.isnan(values).any())
    if len(sample) == 0 or sample[0] == sample[-1]:
        if missing and not np.isnan(values).all():
            yield _Found(signal, signal.scaled(values), flags_missing=True)
        return

    least, lower, median, upper, most = sample[np.arange(5) * (len(sample) - 1) // 4]
    spread = upper - lower if upper > lower else most / 2 - least / 2
    signal = signal._replace(centre=median, scale=1 / max(spread, np.finfo(np.float64).tiny))
    starts = np.flatnonzero(np.append(True, sample[1:] > sample[:-1]))
    distinct = edges = sample[starts]
    if len(distinct) > bins + 1:
        # Quantiles, with each value counted by the root of its count. So a value that most rows
        # share, such as 0, leaves bins for the others.
        mass = np.sqrt(np.diff(starts, append=len(sample))).cumsum()
        inner = np.searchsorted(mass, mass[-1] * np.arange(1, bins) / bins)
        edges = distinct[[0, *inner, -1]]
    edges = np.unique(signal.scaled(edges))
    edges = edges[np.append(True, np.diff(edges) > 1e-20)]  # so that slopes stay finite
    yield _Found(
        signal,
        signal.scaled(values),
        True,
        edges if len(distinct) > 2 else edges[:0],
        flags_missing=missing,
    )


def _moment(position: int, seconds: np.ndarray, bins: int) -> Iterator[_Found]:
    """Its trend, and each cycle that the rows go through more than once."""
    yield from _number(Signal(position), seconds, bins)
    span = np.nanmax(seconds) - np.nanmin(seconds)
    for period, tick in CYCLES:
        if span > period:
            signal = Signal(position, period=period, tick=tick)
            for found in _number(signal, phase(seconds, period, tick), bins + bins // 2):
                found.flags_missing = False  # the trend does
                yield found


def _category(
    position: int, places: np.ndarray, count: int, training: Training, bins: int
) -> Iterator[_Found]:
    """Few levels get an input each. Many are described by their rows' targets."""
    places = places.astype(np.intp)
    rows = np.bincount(places, minlength=count + 1)  # the last place is for unseen levels
    present = np.flatnonzero(rows)
    if len(present) < 2 or len(present) > max(FEW_LEVELS, IDENTIFIER_SHARE * len(places)):
        return
    if len(present) <= FEW_LEVELS:
        yield _Found(Signal(position), places.astype(np.float32), levels=present)
        return

    # A row's effect comes from the other folds alone, or the network would read its target there.
    folds = training.folds.max() + 1
    cells = training.folds * (count + 1) + places

    def totals(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values, folds * (count + 1)).reshape(folds, -1)

    weights = totals(training.weights)
    for aim in training.aims.T:
        sums = totals(training.weights * (aim - np.average(aim, weights=training.weights)))
        held_out = (sums.sum(axis=0) - sums) / (weights.sum(axis=0) - weights + PRIOR_ROWS)
        own_bins = bins if training.aims.shape[1] == 1 else max(1, bins // 4)
        for found in _number(Signal(position), held_out.ravel()[cells], own_bins):
            found.effects = sums.sum(axis=0) / (weights.sum(axis=0) + PRIOR_ROWS)
            yield found


def fit_encoder(
    columns: list[Column], values: list[np.ndarray], training: Training, each: Callable[..., Any]
) -> tuple[Encoder, np.ndarray]:
    """The encoder, and the training rows' signals. `each` is `map`, or a pool's."""
    bins = max(1, min(training.bins, MOST_RAMPS // len(columns)))

    def examine(position: int) -> list[_Found]:
        column, own = columns[position], values[position]
        if column.kind == "category":
            return list(_category(position, own, len(column.levels), training, bins))
        if column.kind == "moment":
            return list(_moment(position, own, bins))
        return list(_number(Signal(position), own, bins))

    found = [signal for signals in each(examine, range(len(columns))) for signal in signals]
    if not found:  # a network needs an input, so give it one that is always 0
        zeros = np.zeros(len(values[0]), np.float32)
        found = [_Found(Signal(0), zeros, levels=np.array([np.nan]))]
    encoder, signals = _encoder_of(found), _stacked([signal.values for signal in found])
    sample = encoder.inputs(signals[:: len(signals) // AVERAGED_ROWS + 1])
    encoder.mean = sample.mean(axis=0) / encoder.height
    return encoder, signals


def _stacked(columns: list[np.ndarray]) -> np.ndarray:
    """Row-major, filled in blocks that stay in cache."""
    stacked = np.empty((len(columns[0]), len(columns)), np.float32)
    for start in range(0, len(stacked), 4096):
        rows = slice(start, start + 4096)
        stacked[rows] = np.array([column[rows] for column in columns]).T
    return stacked


def _encoder_of(found: list[_Found]) -> Encoder:
    def repeated(counts: list[int]) -> np.ndarray:
        return np.repeat(np.arange(len(found)), counts)

    def joined(arrays: list[np.ndarray], dtype: Any = np.float32) -> np.ndarray:
        return np.concatenate([np.empty(0), *arrays]).astype(dtype)

    sizes = np.array([0 if each.effects is None else len(each.effects) for each in found])
    fields = zip(Signal._fields, zip(*(each.signal for each in found), strict=True), strict=True)
    encoder = Encoder(
        **{name: np.array(values) for name, values in fields},
        first_effect=np.where(sizes > 0, sizes.cumsum() - sizes, -1),
        effects=joined([each.effects for each in found if each.effects is not None], np.float64),
        soft=np.flatnonzero([each.soft for each in found]),
        ramps=repeated([len(each.edges[1:]) for each in found]),
        low=joined([each.edges[:-1] for each in found]),
        slope=joined([1 / np.diff(each.edges) for each in found]),
        levels=repeated([len(each.levels) for each in found]),
        level=joined([each.levels for each in found]),
        missing=np.flatnonzero([each.flags_missing for each in found]),
        mean=np.empty(0),
    )
    encoder.mean = np.zeros(len(encoder.sources), np.float32)
    return encoder
