"""The data that `MLP.fit` was given, as feeds of training and validation rows.

Sample and class weights become `Data.factors`: each weight over the mean of the positive ones. A
row then counts the same in every batch. Rows of weight 0 are checked, and left out of the feeds.
"""

import functools
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import OutOfRange
from ..data.classes import balanced_table, class_table, class_totals, class_weighted
from ..data.dataset import Data, check_weights
from ..data.weights import MeanWeight
from .chunks import ChunkFeed
from .cluster import Cluster
from .feeds import ArrayFeed, Dice, Feed, for_shuffling, held_out
from .learner import Learner


class Sources(NamedTuple):
    training: Feed
    data: Data | None  # what the training feed draws from, unless that is a source of chunks
    validation: ArrayFeed | None


class SourceReader:
    """The arguments after `cluster` are `MLP.fit`'s, checked."""

    def __init__(
        self,
        learner: Learner,
        cluster: Cluster,
        epochs: int,
        validation: Any,
        class_weight: Any,
        shuffle: bool,
    ) -> None:
        self.learner = learner
        self.architecture = learner.architecture
        self.cluster = cluster
        self.epochs = epochs
        self.validation = validation
        self.shuffle = shuffle
        self.dice = Dice(learner.engine, learner.recipe.seed, cluster.rank)
        self.balanced = isinstance(class_weight, str)
        if self.balanced and class_weight != "balanced":
            raise ValueError(f"unknown class_weight {class_weight!r}: use 'balanced' or numbers")
        self.class_table: np.ndarray | None = None  # "balanced" fills it from the training rows
        if class_weight is not None and not self.balanced:
            self.class_table = class_table(self.architecture, class_weight)

    def read(self, X: Any, y: Any, sample_weight: Any) -> Sources:
        """The model takes the tables' column names only if nothing is refused."""
        columns = self.learner.columns
        if y is None:
            sources = Sources(self._chunks(X, sample_weight), None, None)
        else:
            columns = columns.checked(X, y)
            sources = self._arrays(X, y, sample_weight)
        if isinstance(self.validation, (tuple, list)):
            try:
                columns = columns.checked(self.validation[0], self.validation[1])
                data = self._checked(*self.validation, shard=self.cluster.size > 1)
            except ValueError as error:
                raise ValueError(f"validation data: {error}") from None
            held = self._validation_feed(self._normalized(data, None), None)
            sources = sources._replace(validation=held)
        self.learner.columns = columns
        return sources

    def _data(self, X: Any, y: Any, sample_weight: Any, shard: bool) -> Data:
        """With the sample weights as factors, still in the user's scale."""
        data = Data.read(self.architecture, X, y, sample_weight, shard)
        if data.weights is not None:
            check_weights(data.weights, np.dtype("f8"))
        return data.reweighted(factors=data.weights)

    def _checked(self, X: Any, y: Any, sample_weight: Any = None, *, shard: bool) -> Data:
        """A chunk or the validation data, with its class weights and with every value checked."""
        data = self._data(X, y, sample_weight, shard)
        if self.class_table is not None:
            data = class_weighted(data, self.architecture, self.class_table)
        data.check_rows(self.architecture)
        return data

    def _normalized(self, data: Data, mask: np.ndarray | None) -> Data:
        """With the factors over their mean among the rows of `mask`, on all ranks."""
        if not any(self.cluster.gather(data.factors is not None)):
            return data
        weights = np.ones(len(data)) if data.factors is None else data.factors
        shards = self.cluster.gather(MeanWeight.of(weights, mask))
        mean = functools.reduce(MeanWeight.merged, shards)
        return data.reweighted(factors=mean.factors(weights))

    def _arrays(self, X: Any, y: Any, sample_weight: Any) -> Sources:
        architecture = self.architecture
        data = self._data(X, y, sample_weight, shard=self.cluster.size > 1)
        if self.shuffle:
            data = for_shuffling(data, self.dice.engine, self.cluster.size)
        held = training = None  # masks of rows
        if isinstance(self.validation, float):
            held = held_out(data, architecture, self.validation, self.dice)
            training = ~held
        if self._total_rows(data, training) == 0:
            raise ValueError("no rows are left to train on")

        data = self._normalized(data, training)
        if self.balanced:
            shards = self.cluster.gather(class_totals(data, architecture, training))
            self.class_table = balanced_table(np.sum(shards, axis=0))
        if self.class_table is not None:
            data = self._normalized(class_weighted(data, architecture, self.class_table), training)
        if data.factors is not None and not data.factors.all():
            data.check_rows(architecture)  # the engines will not see all of them

        feed = ArrayFeed(data, _present(data, training), self.dice if self.shuffle else None)
        if sum(self.cluster.gather(feed.count)) == 0:
            raise OutOfRange("all sample weights of the training rows are zero")
        return Sources(feed, data, None if held is None else self._validation_feed(data, held))

    def _total_rows(self, data: Data, mask: np.ndarray | None) -> int:
        return sum(self.cluster.gather(len(data) if mask is None else np.count_nonzero(mask)))

    def _validation_feed(self, data: Data, mask: np.ndarray | None) -> ArrayFeed:
        if self._total_rows(data, mask) == 0:
            raise ValueError("validation holds no rows; give a larger fraction or more data")
        # As weights, so that the loss is the weighted mean of these rows alone.
        feed = ArrayFeed(data.reweighted(weights=data.factors), _present(data, mask))
        if sum(self.cluster.gather(feed.count)) == 0:
            raise OutOfRange("all sample weights of the validation rows are zero")
        return feed

    def _chunks(self, source: Any, sample_weight: Any) -> ChunkFeed:
        if not _may_hold_chunks(source):
            raise ValueError("y is missing; only a source of (X, y) chunks goes without it")
        passes = self.epochs + 1 if self.learner.needs_scaling else self.epochs
        if isinstance(source, Iterator) and passes > 1:
            raise ValueError(
                f"this fit reads its source at least {passes} times, but a one-shot iterator or "
                "generator can be read once: pass a list, or an object whose __iter__ starts again"
            )
        for refused, cause in (
            (sample_weight is not None, "put sample weights in the chunks: (X, y, sample_weight)"),
            (isinstance(self.validation, float), "give validation as (X, y), not as a fraction"),
            (self.balanced, "give class_weight as numbers"),
            (self.cluster.size > 1, "comm cannot be used: give each rank an array or a memmap"),
        ):
            if refused:
                raise ValueError(f"with a source of chunks, {cause}")
        read = functools.partial(self._checked, shard=True)
        return ChunkFeed(source, read, self.learner, self.dice if self.shuffle else None)


def _present(data: Data, mask: np.ndarray | None) -> np.ndarray | None:
    """`mask` without the rows that weigh nothing. None stands for all rows."""
    if data.factors is None or data.factors.all():
        return mask
    weighs = data.factors > 0
    return weighs if mask is None else mask & weighs


def _may_hold_chunks(source: Any) -> bool:
    """False for what looks like an X: an array, a table, or a list of rows of numbers."""
    if hasattr(source, "shape") or not isinstance(source, Iterable):
        return False
    if isinstance(source, list) and len(source) > 0 and isinstance(source[0], (list, tuple)):
        return not any(isinstance(each, Real) for each in source[0])
    return True
