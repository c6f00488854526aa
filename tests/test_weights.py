import numpy as np
import pytest

from fastmlp import MLP

from .helpers import assert_close, assert_same_bits, blobs, forced_split


def test_sample_weights_count_as_repeats(backend):
    X, y = blobs(50)
    counts = np.arange(50) % 4
    weighted, repeated = (MLP("6-9-3", dtype="float64", backend=backend) for _ in range(2))
    losses = weighted.fit(X, y, 3, sample_weight=counts).loss
    assert_close(losses, repeated.fit(X.repeat(counts, 0), y.repeat(counts), 3).loss, 1e-12)


@pytest.mark.parametrize("split", [(1, 1), (2, 1), (1, 2)], ids=str)
def test_a_batch_that_weighs_nothing_is_skipped(backend, split):
    X, y = blobs(60)
    kept = np.arange(60) // 20 != 1
    with forced_split(*split):
        weighted, without = (MLP("6-40-3", backend=backend) for _ in range(2))
        losses = weighted.fit(X, y, 2, 20, sample_weight=kept, shuffle=False).loss
        assert losses == without.fit(X[kept], y[kept], 2, 20, shuffle=False).loss
    assert_same_bits(weighted, without)


def test_balanced_class_weights():
    X, y = blobs()
    balanced, by_hand = MLP("6-3"), MLP("6-3")
    balanced.fit(X, y, 2, class_weight="balanced")
    by_hand.fit(X, y, 2, sample_weight=(200 / (3 * np.bincount(y)))[y])
    assert_same_bits(balanced, by_hand)
