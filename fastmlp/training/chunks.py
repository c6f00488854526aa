"""The feed for a source of chunks."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..base.machine import has_room
from ..data.columns import Columns
from ..data.dataset import Data
from ..data.weights import MeanWeight
from .feeds import Dice, Piece, for_shuffling
from .learner import Learner
from .read_ahead import read_ahead


class Chunk(NamedTuple):
    position: int
    data: Data
    columns: Columns
    safe: bool  # whether its rows stay as they are when the source goes on


@contextlib.contextmanager
def _naming_chunk(position: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"chunk {position}: {error}") from None


class ChunkFeed:
    """Chunks from an iterable, each read and checked while the one before it trains.

    Rows are shuffled within a chunk. Those that do not fill a batch join the next chunk's.
    `read` turns a chunk's arrays into checked `Data`, with any weights as factors of any scale.
    """

    def __init__(
        self, source: Iterable[Any], read: Callable[..., Data], learner: Learner, dice: Dice | None
    ) -> None:
        self.given = source
        self.source = source  # what is iterated, which a checkpoint wraps to watch it
        self.read = read
        self.learner = learner
        self.dice = dice
        self.mean_weight: MeanWeight | None = None  # known after one whole pass

    def _read_source(self) -> Generator[Chunk, None, None]:
        """Runs on the reader's thread, so it changes nothing in the model."""
        for position, arrays in enumerate(self.source):
            with _naming_chunk(position):
                if not isinstance(arrays, (tuple, list)) or len(arrays) not in (2, 3):
                    raise ValueError(
                        f"it must be (X, y) or (X, y, sample_weight), not {arrays!r:.60}"
                    )
                columns = self.learner.columns.checked(arrays[0], arrays[1])
                data = self.read(*arrays)
            if len(data) == 0:
                continue
            if type(self.given) in (list, tuple):  # which run no code, so refill nothing
                data = data if self.dice is None else for_shuffling(data, self.dice.engine)
                yield Chunk(position, data, columns, safe=True)
            elif has_room(data.nbytes):
                yield Chunk(position, data.copy(), columns, safe=True)
            else:
                yield Chunk(position, data, columns, safe=False)

    def _one_pass(self) -> Generator[Data, None, None]:
        """Each chunk, once it has been compared with those before it."""
        weighted: bool | None = None
        total = MeanWeight()
        for chunk in read_ahead(self.given, self._read_source(), lambda chunk: chunk.safe):
            factors = chunk.data.factors
            if weighted is None:
                weighted = factors is not None
            with _naming_chunk(chunk.position):
                if weighted != (factors is not None):
                    raise ValueError("all chunks must have sample weights, or none")
                self.learner.columns = self.learner.columns.merged(chunk.columns)
            if weighted and self.mean_weight is None:
                total = total.merged(MeanWeight.of(factors))
            yield chunk.data
        if weighted is None:
            raise ValueError("the source gave no rows; it must start again for each epoch")
        if weighted and self.mean_weight is None:
            self.mean_weight = total

    def _normalized(self) -> Iterator[Data]:
        """One pass, with the weights divided by their mean over the whole source."""
        so_far = MeanWeight()
        with contextlib.closing(self._one_pass()) as chunks:
            for data in chunks:
                if data.factors is None:
                    yield data
                elif self.mean_weight is not None:
                    yield data.reweighted(factors=self.mean_weight.factors(data.factors))
                elif isinstance(self.given, Iterator):  # which cannot be read twice
                    so_far = so_far.merged(MeanWeight.of(data.factors))
                    yield data.reweighted(factors=so_far.factors(data.factors))
                else:
                    # Only its first chunk shows that a source has weights. This pass now goes
                    # to measuring them, and another one trains.
                    for _ in chunks:
                        pass
                    yield from self._normalized()

    def scan(self) -> Iterator[Piece]:
        for data in self._one_pass():
            yield data, range(len(data))

    def _order(self, data: Data, epoch: int, position: int) -> np.ndarray:
        """The rows that weigh something."""
        if data.factors is None or data.factors.all():
            if self.dice is None:
                return np.arange(len(data))
            return self.dice.permutation(len(data), "chunk", epoch, position)
        rows = np.flatnonzero(data.factors)
        if self.dice is None or len(rows) == 0:
            return rows
        return rows[self.dice.permutation(len(rows), "chunk", epoch, position)]

    def pieces(self, epoch: int, batch_size: int) -> Iterator[Piece]:
        waiting: Data | None = None  # a copy of the rows that have not filled a batch yet
        for position, data in enumerate(self._normalized()):
            order = self._order(data, epoch, position)
            if waiting is not None:
                missing = batch_size - len(waiting)
                waiting = waiting.followed_by(data.take(order[:missing]))
                order = order[missing:]
                if len(waiting) < batch_size:
                    continue
                yield waiting, range(batch_size)
            whole = len(order) - len(order) % batch_size
            if whole > 0:
                yield data, order[:whole]
            waiting = data.take(order[whole:]) if whole < len(order) else None
        if waiting is not None:
            yield waiting, range(len(waiting))
