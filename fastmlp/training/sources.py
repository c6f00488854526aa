"""The data that `MLP.fit` was given, as feeds of training and validation rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from ..data.classes import class_counts, class_table, class_weighted
from ..data.dataset import Data
from .cluster import Cluster
from .feeds import ArrayFeed, ChunkFeed, Dice, Feed, held_out
from .learner import Learner


class Sources(NamedTuple):
    training: Feed
    data: Data | None  # what the training feed draws from, unless that is a source of chunks
    validation: ArrayFeed | None


@dataclass
class SourceReader:
    """The fields after `cluster` are `MLP.fit`'s arguments, checked."""

    learner: Learner
    cluster: Cluster
    epochs: int
    validation: Any
    class_weight: Any
    shuffle: bool

    def _data(self, X: Any, y: Any, sample_weight: Any = None, shard: bool = False) -> Data:
        learner = self.learner
        columns = learner.columns.checked(X, y)
        data = Data.read(learner.architecture, X, y, sample_weight, shard or self.cluster.size > 1)
        learner.columns = columns
        return data

    def read(self, X: Any, y: Any, sample_weight: Any) -> Sources:
        architecture, dice = (
            self.learner.architecture,
            Dice(self.learner.engine, self.learner.recipe.seed, self.cluster.rank),
        )
        self.held: ArrayFeed | None = None
        self.class_table = None
        if y is None:
            feed: Feed = self._chunks(X, sample_weight, dice)
            data = None
        else:
            data, mask = self._data(X, y, sample_weight), None
            if isinstance(self.validation, float):
                mask = held_out(data, architecture, self.validation, dice)
            if self.class_weight is not None:
                counts = sum(self.cluster.gather(class_counts(data, architecture, mask)))
                self.class_table = class_table(architecture, self.class_weight, counts)
                data = class_weighted(data, architecture, self.class_table)
            self.held = None if mask is None else ArrayFeed(data, mask)
            feed = ArrayFeed(data, None if mask is None else ~mask, dice if self.shuffle else None)
            if not sum(self.cluster.gather(feed.count)):
                raise ValueError("no rows are left to train on")
        if isinstance(self.validation, (tuple, list)):
            try:
                self.held = ArrayFeed(self._checked(*self.validation, shard=False))
            except ValueError as error:
                raise ValueError(f"validation data: {error}") from None
        if self.held and not sum(self.cluster.gather(self.held.count)):
            raise ValueError("validation holds no rows; give a larger fraction or more data")
        return Sources(feed, data, self.held)

    def _checked(self, *arrays: Any, shard: bool = True) -> Data:
        data, architecture = self._data(*arrays, shard=shard), self.learner.architecture  # type: ignore[misc]
        data.check(architecture)
        return (
            data
            if self.class_table is None
            else class_weighted(data, architecture, self.class_table)
        )

    def _chunks(self, source: Any, sample_weight: Any, dice: Dice) -> ChunkFeed:
        first = source[0] if isinstance(source, list) and source else None
        numbers = isinstance(first, (list, tuple)) and any(isinstance(each, Real) for each in first)
        if numbers or hasattr(source, "shape") or not isinstance(source, Iterable):
            raise ValueError("y is missing; only a source of (X, y) chunks goes without it")
        passes = self.epochs + self.learner.needs_scaling
        if isinstance(source, Iterator) and passes > 1:
            raise ValueError(
                f"this fit reads its source {passes} times, but a one-shot iterator or generator "
                "can be read once: pass a list, or an object whose __iter__ starts again"
            )
        for refused, cause in (
            (sample_weight is not None, "put sample weights in the chunks: (X, y, sample_weight)"),
            (isinstance(self.validation, float), "give validation as (X, y), not as a fraction"),
            (isinstance(self.class_weight, str), "give class_weight as numbers"),
            (self.cluster.size > 1, "comm cannot be used: give each rank an array or a memmap"),
        ):
            if refused:
                raise ValueError(f"with a source of chunks, {cause}")
        if self.class_weight is not None:
            self.class_table = class_table(self.learner.architecture, self.class_weight, None)
        return ChunkFeed(source, self._checked, dice if self.shuffle else None)
