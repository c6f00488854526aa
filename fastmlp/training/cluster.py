"""The processes that train together: just this one, or the ranks of an MPI communicator."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..base.errors import DivergenceError, OutOfRange
from ..engines.engine import Engine, Sums
from .feeds import Feed


class Cluster:
    """A single process."""

    rank = 0
    size = 1

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        return [value]

    def broadcast(self, array: np.ndarray) -> None:
        """Fill a contiguous array with rank 0's values."""

    def together(self) -> contextlib.AbstractContextManager[None]:
        """Within this, an exception on one rank is raised on all."""
        return contextlib.nullcontext()

    def total(self, sums: Sums) -> Sums:
        return sums

    def train_epoch(self, engine: Engine, feed: Feed, epoch: int, batch_size: int) -> Sums:
        total = Sums()
        for data, order in feed.pieces(epoch, batch_size):
            total = total.plus(engine.train(data, order, batch_size))
        return total


def rows_before(position: int, counts: list[int]) -> list[int]:
    """How many of an epoch's first `position` rows each rank gives, in step with its shard."""
    shares = []
    remaining = sum(counts)
    for count in counts:
        share = position * count // remaining if count > 0 else 0
        shares.append(share)
        position -= share
        remaining -= count
    return shares


class MpiCluster(Cluster):
    """Every exchange starts with `total`, which also carries a failure flag.

    A rank that fails calls it once more. That call meets the others' next, so none is left waiting.
    """

    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        self.failure_known = False

    def total(self, sums: Sums, failure: BaseException | None = None) -> Sums:
        own = np.array([0 if failure is None else 1, *sums], float)
        totals = np.empty_like(own)
        self.comm.Allreduce(own, totals)
        failures, *summed = totals.tolist()
        if failures > 0:
            self.failure_known = True
            reports = self.comm.allgather(None if failure is None else self._report(failure))
            if failure is None:
                raise next(report for report in reports if report is not None)
        return Sums(*summed)

    def _report(self, failure: BaseException) -> BaseException:
        """What the other ranks raise. The failure itself might not pickle."""
        kinds = OutOfRange, DivergenceError, ValueError, TypeError, KeyboardInterrupt
        kind = next((kind for kind in kinds if isinstance(failure, kind)), RuntimeError)
        return kind(f"on rank {self.rank}: {type(failure).__name__}: {failure}")

    def broadcast(self, array: np.ndarray) -> None:
        self.total(Sums())
        self.comm.Bcast(array)

    def gather(self, value: Any) -> list[Any]:
        self.total(Sums())
        return self.comm.allgather(value)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not self.failure_known:
                self.total(Sums(), error)
            raise
        self.total(Sums())

    def train_epoch(self, engine: Engine, feed: Any, epoch: int, batch_size: int) -> Sums:
        model = engine.model
        zero, summed = np.zeros((2, model.layout.size), model.architecture.dtype)

        def step(rows: np.ndarray, shares: list[int]) -> Sums:
            sums, gradient = Sums(), zero
            if len(rows) > 0:
                sums, gradient = engine.gradient(feed.data, rows, sum(shares[: self.rank]))
            sums = self.total(sums)
            self.comm.Allreduce(gradient, summed)
            return engine.apply(sums, summed, sum(shares))

        total = Sums()
        for rows, shares in self._batches(feed, epoch, batch_size):
            total = total.plus(model.lock.alone(step, rows, shares))
        # Different CPUs may round the update differently.
        model.lock.alone(lambda: self.broadcast(model.live_planes))
        return total

    def _batches(
        self, feed: Any, epoch: int, batch_size: int
    ) -> Iterator[tuple[np.ndarray, list[int]]]:
        """For each global batch, this rank's rows and how many each rank gives."""
        counts = self.gather(feed.count)
        count = sum(counts)
        unit = 1 if batch_size < count else batch_size  # a full batch is not shuffled
        pieces = feed.pieces(epoch, unit)
        waiting = np.empty(0, np.int64)
        before = [0] * self.size
        for start in range(0, count, batch_size):
            after = rows_before(min(start + batch_size, count), counts)
            shares = [new - old for new, old in zip(after, before, strict=True)]
            own = shares[self.rank]
            while len(waiting) < own:
                _, order = next(pieces)
                waiting = np.concatenate([waiting, order])
            yield waiting[:own], shares
            waiting = waiting[own:]
            before = after
