"""Feeds: which rows an epoch trains on, and in what order."""

import hashlib
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from ..base.machine import has_room
from ..data.arrays import is_column_major, on_disk
from ..data.classes import row_classes
from ..data.dataset import Data
from ..engines.engine import Engine, Order
from ..model.architecture import Architecture

Piece = tuple[Data, Order]

SPAN_ROWS = 1 << 18  # the most row numbers held at once for data on disk
BUFFER_BYTES = 1 << 26  # of a file, shuffled together
BUFFER_BLOCKS = 512  # enough that each buffer samples all classes of a sorted file


class Feed(Protocol):
    def pieces(self, epoch: int, batch_size: int) -> Iterator[Piece]:
        """The epoch's rows. Each piece but the last is a whole number of batches."""

    def scan(self) -> Iterator[Piece]:
        """All rows, in any order that is quick to read."""


class Dice:
    """A shuffle for each purpose, so that the seed and the epoch are the whole random state."""

    def __init__(self, engine: Engine, seed: int, rank: int = 0) -> None:
        self.engine = engine
        self.key = seed, rank

    def permutation(self, count: int, *purpose: str | int) -> np.ndarray:
        digest = hashlib.sha256(repr((self.key, purpose)).encode()).digest()
        return self.engine.permutation(count, struct.unpack("<4Q", digest))


def held_out(data: Data, architecture: Architecture, fraction: float, dice: Dice) -> np.ndarray:
    """A stratified mask of validation rows. A larger fraction keeps a smaller one's rows."""
    mask = np.zeros(len(data), bool)
    for start in range(0, len(data), SPAN_ROWS):
        span = slice(start, start + SPAN_ROWS)
        order = dice.permutation(len(mask[span]), "validation", start)
        classes = row_classes(data, architecture, span)
        if classes is not None:
            order = _stratified(order, classes)
        mask[span][order[: round(fraction * len(order))]] = True
    return mask


def _stratified(order: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Spread each class evenly from 0 to 1, so that any first part is a fair sample."""
    by_class = order[np.argsort(classes[order], kind="stable")]
    sorted_classes = classes[by_class]
    sizes = np.bincount(classes)
    class_starts = sizes.cumsum() - sizes
    rank_in_class = np.arange(len(order)) - class_starts[sorted_classes]
    spread = (rank_in_class + 0.5) / sizes[sorted_classes]
    return by_class[np.argsort(spread, kind="stable")]


def for_shuffling(data: Data, engine: Engine, processes: int = 1) -> Data:
    """With column-major arrays copied to row-major, if each of the processes has room for that.

    A shuffled row of a column-major array costs a cache miss for every column. One epoch of those
    takes longer than the copy.
    """

    def by_rows(array: np.ndarray) -> np.ndarray:
        if is_column_major(array) and not on_disk(array) and has_room(processes * array.nbytes):
            return engine.row_major(array)
        return array

    inputs = by_rows(data.inputs)
    targets = by_rows(data.targets)
    return Data(inputs, targets, data.weights, data.labelled, data.factors, data.extras)


class ArrayFeed:
    """The rows of `data` where `mask` is true, or all. With no `dice`, they keep their order."""

    def __init__(
        self, data: Data, mask: np.ndarray | None = None, dice: Dice | None = None
    ) -> None:
        self.data = data
        self.mask = mask
        self.dice = dice
        self.count = len(data) if mask is None else int(np.count_nonzero(mask))
        self.span = len(data)  # the most rows that are shuffled together
        if on_disk(data.inputs) and len(data) > 0:
            buffered_rows = BUFFER_BYTES // data.inputs[0].nbytes
            self.span = min(SPAN_ROWS, max(BUFFER_BLOCKS, buffered_rows))
        # The feed's row numbers, unless they are too many to hold.
        self._all = self._rows(0, len(data)) if self.span >= len(data) else None

    def _rows(self, start: int, stop: int) -> Order:
        if self.mask is None:
            return range(start, min(stop, len(self.data)))
        return start + np.flatnonzero(self.mask[start:stop])

    def _spans(self) -> Iterator[Order]:
        if self._all is not None:
            yield self._all
        else:
            for start in range(0, len(self.data), self.span):
                yield self._rows(start, start + self.span)

    def scan(self) -> Iterator[Piece]:
        return ((self.data, rows) for rows in self._spans() if len(rows) > 0)

    def _buffers(self, dice: Dice, epoch: int) -> Iterator[np.ndarray]:
        """Blocks of neighbouring rows in random order, then the rows of each buffer of blocks."""
        block_rows = self.span // BUFFER_BLOCKS
        blocks = math.ceil(len(self.data) / block_rows)
        starts = dice.permutation(blocks, "blocks", epoch) * block_rows
        for group in np.array_split(starts, math.ceil(blocks / BUFFER_BLOCKS)):
            rows = (group[:, None] + np.arange(block_rows)).ravel()
            rows = rows[rows < len(self.data)]
            if self.mask is not None:
                rows = rows[self.mask[rows]]
            if len(rows) > 0:
                yield rows[dice.permutation(len(rows), "buffer", epoch, int(group[0]))]

    def pieces(self, epoch: int, batch_size: int) -> Iterator[Piece]:
        if self.dice is None or batch_size >= self.count:  # one batch has no order to speak of
            if self.mask is None:
                yield self.data, range(self.count)
            else:
                yield from self._whole_batches(self._spans(), batch_size)
        elif self._all is None:
            yield from self._whole_batches(self._buffers(self.dice, epoch), batch_size)
        else:
            order = self.dice.permutation(self.count, "epoch", epoch)
            yield self.data, order if isinstance(self._all, range) else self._all[order]

    def _whole_batches(self, orders: Iterable[Order], batch_size: int) -> Iterator[Piece]:
        waiting = np.empty(0, np.int64)
        for order in orders:
            waiting = np.concatenate([waiting, order])
            whole = len(waiting) - len(waiting) % batch_size
            if whole > 0:
                yield self.data, waiting[:whole]
                waiting = waiting[whole:]
        if len(waiting) > 0:
            yield self.data, waiting
