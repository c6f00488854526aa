"""Feeds: which rows an epoch trains on, and in what order."""

import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from ..data.arrays import on_disk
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
        self.engine, self.key = engine, (seed, rank)

    def permutation(self, count: int, *purpose: str | int) -> np.ndarray:
        digest = hashlib.sha256(repr((self.key, purpose)).encode()).digest()
        return self.engine.permutation(count, struct.unpack("<4Q", digest))


def held_out(data: Data, architecture: Architecture, fraction: float, dice: Dice) -> np.ndarray:
    """A stratified mask of validation rows. A larger fraction keeps a smaller one's rows."""
    mask = np.zeros(len(data), bool)
    for start in range(0, len(data), SPAN_ROWS):
        span = slice(start, start + SPAN_ROWS)
        order = dice.permutation(len(mask[span]), "validation", start)
        if (classes := row_classes(data, architecture, span)) is not None:
            # Line up each class evenly from 0 to 1, so that any first part is a fair sample.
            order = order[np.argsort(classes[order], kind="stable")]
            sizes, sorted_classes = np.bincount(classes), classes[order]
            rank = np.arange(len(order)) - (sizes.cumsum() - sizes)[sorted_classes]
            order = order[np.argsort((rank + 0.5) / sizes[sorted_classes], kind="stable")]
        mask[span][order[: round(fraction * len(order))]] = True
    return mask


class ArrayFeed:
    """The rows of `data` where `mask` is true, or all. With no `dice`, they keep their order."""

    def __init__(
        self, data: Data, mask: np.ndarray | None = None, dice: Dice | None = None
    ) -> None:
        self.data, self.mask, self.dice = data, mask, dice
        self.count = len(data) if mask is None else int(np.count_nonzero(mask))
        self.span = len(data)
        if on_disk(data.inputs):
            self.span = min(SPAN_ROWS, max(BUFFER_BLOCKS, BUFFER_BYTES // data.inputs[:1].nbytes))
        self._all = self._rows(0, len(data)) if self.span >= len(data) else None

    def _rows(self, start: int, stop: int) -> Order:
        if self.mask is None:
            return range(start, min(stop, len(self.data)))
        return start + np.flatnonzero(self.mask[start:stop])

    def _spans(self) -> Iterator[Order]:
        if self._all is not None:
            return iter([self._all])
        return (
            self._rows(start, start + self.span) for start in range(0, len(self.data), self.span)
        )

    def scan(self) -> Iterator[Piece]:
        return ((self.data, rows) for rows in self._spans() if len(rows))

    def _buffers(self, dice: Dice, epoch: int) -> Iterator[np.ndarray]:
        """Blocks of neighbouring rows in random order, then the rows of each buffer of blocks."""
        size, total = self.span // BUFFER_BLOCKS, len(self.data)
        starts = dice.permutation(-(-total // size), "blocks", epoch) * size
        for group in np.array_split(starts, -(-len(starts) // BUFFER_BLOCKS)):
            rows = (group[:, None] + np.arange(size)).ravel()
            rows = rows[rows < total]
            rows = rows if self.mask is None else rows[self.mask[rows]]
            yield rows[dice.permutation(len(rows), "buffer", epoch, int(group[0]))]

    def pieces(self, epoch: int, batch_size: int) -> Iterator[Piece]:
        if self.dice is None or batch_size >= self.count:  # one batch has no order to speak of
            if self.mask is None:
                return iter([(self.data, range(self.count))])
            orders = self._spans()
        elif self._all is None:
            orders = self._buffers(self.dice, epoch)
        else:
            order = self.dice.permutation(self.count, "epoch", epoch)
            return iter([(self.data, order if isinstance(self._all, range) else self._all[order])])
        return self._whole_batches(orders, batch_size)

    def _whole_batches(self, orders: Iterable[Order], batch_size: int) -> Iterator[Piece]:
        waiting = np.empty(0, np.int64)
        for order in orders:
            waiting = np.concatenate([waiting, order])
            if whole := len(waiting) // batch_size * batch_size:
                yield self.data, waiting[:whole]
                waiting = waiting[whole:]
        if len(waiting):
            yield self.data, waiting


class ChunkFeed:
    """Chunks from an iterable, each read and checked while the one before it trains.

    Rows are shuffled within a chunk. Those that do not fill a batch join the next chunk's.
    """

    def __init__(self, source: Iterable[Any], read: Callable[..., Data], dice: Dice | None) -> None:
        self.source, self.read, self.dice = source, read, dice

    def _checked(self) -> Iterator[Data]:
        previous: list[Any] = []
        copying = True  # until the source shows that it does not refill its arrays
        for position, chunk in enumerate(self.source):
            try:
                if not isinstance(chunk, (tuple, list)) or len(chunk) not in (2, 3):
                    raise ValueError(
                        f"it must be (X, y) or (X, y, sample_weight), not {chunk!r:.60}"
                    )
                data = self.read(*chunk)
                if not len(data):
                    continue
                arrays = [data.inputs.values if data.sparse else data.inputs, data.targets]
                pairs = zip(previous, arrays, strict=False)
                refilled = any(old is not None and _same_start(old, new) for old, new in pairs)
                if refilled and not copying:
                    raise ValueError("it overwrote the chunk before it; yield a copy")
            except ValueError as error:
                raise ValueError(f"chunk {position}: {error}") from None
            copying, previous = refilled or not previous, arrays
            yield data.take(np.arange(len(data))) if copying else data

    def _read_ahead(self) -> Iterator[Data]:
        from concurrent.futures import ThreadPoolExecutor

        chunks, seen = self._checked(), False
        reader = ThreadPoolExecutor(1, "fastmlp-reader")
        try:
            coming = reader.submit(next, chunks, None)
            while (data := coming.result()) is not None:
                coming, seen = reader.submit(next, chunks, None), True
                yield data
        finally:
            reader.shutdown(wait=False)
        if not seen:
            raise ValueError("the source gave no rows; it must start again for each epoch")

    def scan(self) -> Iterator[Piece]:
        return ((data, range(len(data))) for data in self._read_ahead())

    def pieces(self, epoch: int, batch_size: int) -> Iterator[Piece]:
        waiting: Data | None = None
        for position, data in enumerate(self._read_ahead()):
            order = (
                self.dice.permutation(len(data), "chunk", epoch, position)
                if self.dice
                else np.arange(len(data))
            )
            if waiting is not None:
                missing = batch_size - len(waiting)
                waiting, order = waiting.followed_by(data.take(order[:missing])), order[missing:]
                if len(waiting) < batch_size:
                    continue
                yield waiting, range(batch_size)
            if whole := len(order) // batch_size * batch_size:
                yield data, order[:whole]
            waiting = data.take(order[whole:]) if whole < len(order) else None
        if waiting is not None:
            yield waiting, range(len(waiting))


def _same_start(old: np.ndarray, new: np.ndarray | None) -> bool:
    return new is not None and old.ctypes.data == new.ctypes.data
