"""One model, called from several threads."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .helpers import assert_same_bits
from .test_threads import X, Y, threaded


def test_many_threads_predict_on_one_model(backend):
    net, sizes = threaded(backend), [1, 1, 7, 300, 2048] * 20
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda size: net.predict(X[-size:]), sizes))
    for size, result in zip(sizes, results, strict=True):
        np.testing.assert_allclose(
            result, net.predict(X[-size:]), rtol=0, atol=1e-5 * (backend == "numpy")
        )


def test_threads_train_separate_models_or_take_turns_on_one(native):
    alone, shared, *separate = (threaded(native) for _ in range(6))
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(shared.fit, X, Y, 1) for _ in range(4)]
        jobs += [pool.submit(net.fit, X, Y, 4) for net in separate]
    assert [len(job.result()) for job in jobs] == [1] * 4 + [4] * 4
    alone.fit(X, Y, 4)
    for net in (shared, *separate):
        assert_same_bits(net, alone)


def test_a_copy_taken_during_training_is_whole(native):
    net, alone = threaded(native), threaded(native)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: [net.fit(X, Y, 1) for _ in range(6)])
        taken = copy.deepcopy(net)
    for _ in range(taken.epochs):
        alone.fit(X, Y, 1)
    assert_same_bits(taken, alone)
