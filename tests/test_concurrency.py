"""One model, called from several threads, and from the user's code that runs during a fit."""

import copy
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastmlp
from fastmlp import MLP, SGD
from fastmlp.engines.plan import plan

from .helpers import START_METHODS, assert_same_bits, blobs, needs_posix, run_python
from .test_threads import X, Y, threaded

PATIENCE = 60  # seconds, after which a thread counts as hung


def on_another_thread(function):
    """A daemon, so that a hang fails the test and does not hold up the exit."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    assert results, "it hung or raised"
    return results[0]


def test_many_threads_predict_on_one_model(backend):
    net, sizes = threaded(backend), [1, 1, 7, 300, 2048] * 20
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda size: net.predict(X[-size:]), sizes))
    tolerance = 1e-5 if backend == "numpy" else 0
    for size, result in zip(sizes, results, strict=True):
        np.testing.assert_allclose(result, net.predict(X[-size:]), rtol=0, atol=tolerance)


def test_threads_train_separate_models_or_take_turns_on_one(native):
    alone, shared, *separate = (threaded(native) for _ in range(6))
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(shared.fit, X, Y, 1) for _ in range(4)]
        jobs += [pool.submit(net.fit, X, Y, 4) for net in separate]
    assert [len(job.result()) for job in jobs] == [1] * 4 + [4] * 4
    alone.fit(X, Y, 4)
    for net in (shared, *separate):
        assert_same_bits(net, alone)


def test_fits_that_meet_at_their_callbacks_lose_no_epoch(backend):
    shared, alone, meeting = threaded(backend), threaded(backend), threading.Barrier(2)

    def meet(history):
        meeting.wait(PATIENCE)

    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(shared.fit, X, Y, 3, callback=meet) for _ in range(2)]
    assert [len(job.result()) for job in jobs] == [3, 3]
    alone.fit(X, Y, 6)
    assert_same_bits(shared, alone)


# Each step of this network adds exactly 2⁻⁸ to every parameter, so half a step is plain to see.
WIDTH, STEP = 256, 2.0**-8
ONES = np.ones((64, WIDTH))


def counter(backend):
    net = MLP([WIDTH, WIDTH], loss="mae", optimizer=SGD(1.0), dtype="float64", backend=backend)
    net.set_parameters(np.zeros(WIDTH * (WIDTH + 1)))
    return net


def count_until(net, done):
    net.fit(ONES, 1e9 * ONES, 10**9, 1, callback=lambda history: done())


def steps_in(parameters):
    assert parameters.min() == parameters.max(), "half a step"
    return parameters[0] / STEP


def steps_in_copy(net):
    steps = steps_in(net.get_parameters())
    assert steps == net._learner.model.settings.steps
    return steps


def saved_and_loaded(net, folder):
    net.save(folder / "model")
    return fastmlp.load(folder / "model")


def steps_in_loss(loss):
    return (1e9 - loss) / (WIDTH + 1) / STEP


LOOKS = {
    "deepcopy": lambda net, folder: steps_in_copy(copy.deepcopy(net)),
    "save": lambda net, folder: steps_in_copy(saved_and_loaded(net, folder)),
    "get_parameters": lambda net, folder: steps_in(net.get_parameters()),
    "predict": lambda net, folder: steps_in(net.predict(ONES).ravel() / (WIDTH + 1)),
    "evaluate": lambda net, folder: steps_in_loss(net.evaluate(ONES, 1e9 * ONES)["loss"]),
    "gradient": lambda net, folder: steps_in_loss(net.loss_and_gradient(ONES, 1e9 * ONES)[0]),
}


@pytest.mark.parametrize("look", LOOKS)
def test_another_thread_sees_whole_steps(backend, look, tmp_path, monkeypatch):
    """It looks until it has caught the fit in the middle of an epoch 25 times."""
    monkeypatch.setattr(plan, "CALL_NS", 1)  # one step to a call
    net, done, overlaps = counter(backend), threading.Event(), set()
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(count_until, net, done.is_set)
        try:
            for _ in range(100_000):
                steps = LOOKS[look](net, tmp_path)
                assert steps == round(steps)
                if steps % len(ONES) != 0:
                    overlaps.add(steps)
                if len(overlaps) == 25 or fit.done():
                    break
        finally:
            done.set()
    fit.result()
    assert len(overlaps) == 25


@needs_posix
def test_a_signal_handler_runs_between_steps_with_no_lock_held(backend):
    net, seen, busy = counter(backend), [], threading.Lock()
    net.fit(ONES, 1e9 * ONES, 1, 1)

    def handler(number, frame):
        if busy.acquire(blocking=False):
            seen.append(steps_in_copy(on_another_thread(lambda: copy.deepcopy(net))))
            on_another_thread(lambda: net.fit(ONES[:2], 1e9 * ONES[:2], 1, 1))
            busy.release()

    def count_signals():
        signal.setitimer(signal.ITIMER_PROF, 0 if len(seen) >= 10 else 0.001)
        return len(seen) >= 10

    before = signal.signal(signal.SIGPROF, handler)
    try:
        count_until(net, count_signals)
        assert signal.getsignal(signal.SIGPROF) is handler
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert seen == sorted(set(seen))
    assert steps_in_copy(net) > seen[-1]


class CallsOnce:
    """As a callback, a schedule function or a source of chunks. Its copies do nothing."""

    def __init__(self, action=None):
        self.action = action

    def __call__(self, argument=None):
        action, self.action = self.action, None
        if action is not None:
            action()
        return 0.01 if isinstance(argument, int) else None

    def __iter__(self):
        yield blobs()
        self()
        yield blobs()

    def __reduce__(self):
        return CallsOnce, ()


@pytest.mark.parametrize("role", ["callback", "schedule", "source"])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_code_that_runs_during_a_fit_may_do_anything(backend, role, elsewhere, tmp_path):
    net, (X, y), finished = MLP("6-9-3", backend=backend), blobs(), []

    def everything():
        net.predict(X), net.hidden(X), net.evaluate(X, y), net.memory(8)
        net.loss_and_gradient(X, y), net.input_gradient(X, y), net.backward(X, X[:, :3])
        net.rollout(X[0, :3], inputs=X[:2, :3]), net.step(X, y), net.fit(X, y, 2)
        net.set_parameters(net.get_parameters())
        net.weights, net.biases = [0.5 * w for w in net.weights], net.biases
        net.optimizer, net.l2, net.dropout = SGD(0.01, 0.9), 0.01, 0.1
        net.save(tmp_path / "model")
        finished.append(pickle.loads(pickle.dumps(net)).epochs)

    code = CallsOnce(lambda: on_another_thread(everything) if elsewhere else everything())
    if role == "schedule":
        net.schedule = code
    fits = {
        "callback": lambda: net.fit(X, y, 3, callback=code),
        "schedule": lambda: net.fit(X, y, 3),
        "source": lambda: net.fit(code, epochs=3),
    }
    assert len(on_another_thread(fits[role])) == 3
    assert (len(finished), net.epochs) == (1, 5)
    assert net.evaluate(X, y)["accuracy"] > 0.5


def test_a_schedule_function_may_copy_the_model_each_time():
    asked = []

    def schedule(epoch):
        asked.append(copy.deepcopy(net).epochs)
        return [0.01, 0.005][epoch]

    net = MLP("6-3", schedule=schedule)
    assert (net.fit(*blobs(), 2).lr, asked) == ([0.01, 0.005], [0, 1])


def test_a_callback_sends_the_model_to_other_processes():
    code = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        from fastmlp import MLP
        from tests.helpers import START_METHODS, blobs
        net, (X, y) = MLP("6-9-3", backend="numpy"), blobs()
        def compare(history):
            for method in START_METHODS:
                with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
                    print(pool.submit(net.evaluate, X, y).result() == net.evaluate(X, y))
        net.fit(X, y, 1, callback=compare)
    """
    assert run_python(code, timeout=2 * PATIENCE).split() == ["True"] * len(START_METHODS)


@needs_posix
def test_a_child_fits_a_model_whose_turn_another_thread_had():
    code = """
        import os, threading
        from fastmlp import MLP
        from tests.helpers import blobs
        net = MLP("6-9-3", backend="numpy")
        threading.Thread(target=net.fit, args=(*blobs(), 10**9), daemon=True).start()
        while net.epochs == 0:
            pass
        if os.fork() == 0:
            print(len(net.fit(*blobs(), 2)), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, timeout=PATIENCE).split() == ["2"]


def test_greenlets_share_a_model(backend):
    code = """
        from gevent import monkey
        monkey.patch_all()
        import copy, sys, gevent
        from fastmlp import MLP
        from tests.helpers import blobs
        net, (X, y) = MLP("6-9-3", backend=sys.argv[1], threads=1), blobs()
        def wait_for_another(history):
            gevent.spawn(lambda: (net.predict(X), copy.deepcopy(net), net.fit(X, y, 1))).get()
        class Slow:
            def __iter__(self):
                gevent.sleep(0.001)
                net.input_gradient(X, y)
                yield X, y
        fits = [gevent.spawn(net.fit, X, y, 2, callback=wait_for_another) for _ in range(2)]
        fits.append(gevent.spawn(net.fit, Slow(), epochs=3))
        gevent.joinall(fits, raise_error=True)
        print(net.epochs)
    """
    assert run_python(code, backend, timeout=2 * PATIENCE).split() == ["11"]
