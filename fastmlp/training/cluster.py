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

    rank, size = 0, 1

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        return [value]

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
    shares, remaining = [], sum(counts)
    for count in counts:
        shares.append(position * count // remaining if count else 0)
        position, remaining = position - shares[-1], remaining - count
    return shares


class MpiCluster(Cluster):
    """Every exchange starts with `total`, which also carries a failure flag.

    A rank that fails calls it once more. That call meets the others' next, so none is left waiting.
    """

    def __init__(self, comm: Any) -> None:
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()
        self.failure_known = False

    def total(self, sums: Sums, failure: BaseException | None = None) -> Sums:
        totals = np.empty(4)
        self.comm.Allreduce(np.array([failure is not None, *sums], float), totals)
        if totals[0]:
            self.failure_known = True
            kinds = OutOfRange, DivergenceError, ValueError, TypeError, KeyboardInterrupt
            kind = next((kind for kind in kinds if isinstance(failure, kind)), RuntimeError)
            own = kind(f"on rank {self.rank}: {type(failure).__name__}: {failure}")
            reports = self.comm.allgather(None if failure is None else own)
            if failure is None:
                raise next(report for report in reports if report is not None)
        return Sums(*totals[1:].tolist())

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
        counts, total = self.gather(feed.count), Sums()
        unit = 1 if batch_size < sum(counts) else batch_size  # a full batch is not shuffled
        orders = (order for _, order in feed.pieces(epoch, unit))
        waiting, before = np.empty(0, np.int64), [0] * self.size
        zero, summed = np.zeros((2, engine.model.layout.size), engine.model.architecture.dtype)
        for start in range(0, sum(counts), batch_size):
            after = rows_before(min(start + batch_size, sum(counts)), counts)
            shares = [new - old for new, old in zip(after, before, strict=True)]
            while len(waiting) < shares[self.rank]:
                waiting = np.concatenate([waiting, next(orders)])
            rows, waiting, before = (
                waiting[: shares[self.rank]],
                waiting[shares[self.rank] :],
                after,
            )
            sums, gradient = Sums(), zero
            if len(rows):
                sums, gradient = engine.gradient(feed.data, rows, sum(shares[: self.rank]))
            sums = self.total(sums)
            self.comm.Allreduce(gradient, summed)
            total = total.plus(engine.apply(sums, summed, sum(shares)))
        self.total(Sums())
        self.comm.Bcast(engine.model.live_planes)  # different CPUs may round the update differently
        return total
