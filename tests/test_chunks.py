"""A source of chunks trains as one array would, whatever it does with its buffers."""

import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch

from fastmlp import MLP
from fastmlp.training import chunks as chunk_feed
from fastmlp.training import read_ahead

from .helpers import assert_close, assert_same_bits, blobs, run_python

X, Y = blobs(1000)


def chunks(*edges, X=X):
    return list(zip(np.split(X, edges), np.split(Y, edges), strict=True))


@pytest.mark.parametrize("edges", [(500,), (1, 2, 2, 70, 999), range(10, 1000, 10)], ids=str)
def test_chunks_equal_one_array(backend, edges):
    streamed, whole = (
        MLP("6-9-3", standardize=True, dtype="float64", backend=backend) for _ in range(2)
    )
    options = {
        "epochs": 3,
        "batch_size": 64,
        "shuffle": False,
        "validation": (X, Y),
        "class_weight": {0: 2},
    }
    assert_close(
        streamed.fit(chunks(*edges), **options).val_loss, whole.fit(X, Y, **options).val_loss, 1e-12
    )


def test_real_sources(tmp_path):
    pq.write_table(
        pa.table({**{f"x{i}": X[:, i] for i in range(6)}, "y": Y}), tmp_path / "t.parquet", 300
    )

    class RowGroups:
        def __iter__(self):
            file = pq.ParquetFile(tmp_path / "t.parquet")
            for table in map(file.read_row_group, range(file.num_row_groups)):
                yield table.drop_columns("y"), table["y"]

    class Refilled:
        def __iter__(self):
            inputs, labels = np.empty((100, 6)), np.empty(100, int)
            for inputs[:], labels[:] in chunks(*range(100, 1000, 100)):
                yield inputs, labels

    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), 90
    )
    sparse = [(scipy.sparse.csr_array(inputs), labels) for inputs, labels in chunks(333)]
    expected = MLP("6-9-3").fit(X, Y, 2, 64, shuffle=False).loss
    for source in (RowGroups(), Refilled(), loader, sparse):
        assert_close(
            MLP("6-9-3").fit(source, epochs=2, batch_size=64, shuffle=False).loss, expected, 1e-6
        )


def test_the_next_chunk_is_read_while_this_one_trains(monkeypatch):
    net, second_read = MLP("6-3"), threading.Event()
    train = net._learner.engine.train

    def source():
        yield X, Y
        second_read.set()
        yield X, Y

    monkeypatch.setattr(
        net._learner.engine, "train", lambda *args: second_read.wait(30) and train(*args)
    )
    assert len(net.fit(source(), epochs=1)) == 1


def test_a_one_shot_source_is_refused_for_more_epochs():
    with pytest.raises(ValueError, match="one-shot"):
        MLP("6-3").fit(iter(chunks(500)), epochs=2)

    class Disguised:
        remaining = iter(chunks(500))

        def __iter__(self):
            return self.remaining

    with pytest.raises(ValueError, match="start again"):
        MLP("6-3").fit(Disguised(), epochs=2)


def test_a_bad_chunk_is_named_and_earlier_steps_stay(backend):
    broken = X.copy()
    broken[790, 1] = np.nan
    net, expected = (MLP("6-9-3", backend=backend) for _ in range(2))
    with pytest.raises(ValueError, match=r"chunk 2: X\[190, 1\] is NaN"):
        net.fit(chunks(300, 600, X=broken), epochs=1, batch_size=50)
    expected.fit(chunks(300, 600)[:2], epochs=1, batch_size=50)
    assert_same_bits(net, expected)


class Ring:
    """Chunks of 100 rows in reused buffers. It spoils all of them whenever it is asked for more."""

    def __init__(self, form, buffers):
        self.form = form
        self.buffers = buffers
        self.requests = threading.Semaphore(0)

    def __iter__(self):
        inputs, labels = np.ones((self.buffers, 100, 6)), np.zeros((self.buffers, 100), int)
        weights = np.ones((self.buffers, 100))
        for position, chunk in enumerate(chunks(*range(100, 1000, 100))):
            slot = position % self.buffers
            inputs[slot], labels[slot] = chunk
            weights[slot] = 1 + chunk[1]
            yield self.form(inputs[slot]), labels[slot], weights[slot]
            inputs[:], labels[:], weights[:] = 7, 0, 5
            self.requests.release()


def sparse_view(rows):
    indices, offsets = np.tile(np.arange(6, dtype="i4"), 100), np.arange(0, 601, 6, dtype="i4")
    return scipy.sparse.csr_array((rows.ravel(), indices, offsets))


VIEWS = {
    "array": np.asarray,
    "tensor": torch.from_numpy,
    "frame": lambda rows: pd.DataFrame(rows, copy=False),
    "sparse": sparse_view,
}


def before_training(monkeypatch, net, function):
    train = net._learner.engine.train

    def delayed(data, *rest):
        function(data)
        return train(data, *rest)

    monkeypatch.setattr(net._learner.engine, "train", delayed)


@pytest.mark.parametrize("buffers", [1, 3])
@pytest.mark.parametrize("view", VIEWS)
def test_a_source_may_overwrite_what_it_has_given(monkeypatch, view, buffers):
    source = Ring(VIEWS[view], buffers)
    net, expected = (MLP("6-9-3", dtype="float64") for _ in range(2))
    trained = []

    def wait_until_spoilt(data):
        """The first ten requests belong to the pass that measures the weights."""
        for _ in range(1 if trained else 11):
            assert source.requests.acquire(timeout=30)
        trained.append(data)

    before_training(monkeypatch, net, wait_until_spoilt)
    net.fit(source, epochs=1, batch_size=50, shuffle=False)
    expected.fit(X, Y, 1, 50, sample_weight=1 + Y, shuffle=False)
    assert_close(net.get_parameters(), expected.get_parameters(), 1e-12)


def test_a_chunk_too_large_to_copy_holds_the_source_back(monkeypatch):
    net, copied = MLP("6-9-3"), MLP("6-9-3")
    copied.fit(Ring(np.asarray, 1), epochs=2, batch_size=64)
    monkeypatch.setattr(chunk_feed, "has_room", lambda size: False)
    before_training(monkeypatch, net, lambda data: threading.Event().wait(0.002))
    net.fit(Ring(np.asarray, 1), epochs=2, batch_size=64)
    assert_same_bits(net, copied)


def test_a_list_may_repeat_a_chunk_and_is_not_copied(monkeypatch):
    net, seen = MLP("6-3"), []
    before_training(monkeypatch, net, seen.append)
    net.fit([(X, Y)] * 3, epochs=1, batch_size=100)
    assert [data.inputs is X for data in seen] == [True] * 3


def test_a_source_may_call_the_model():
    net, gradients = MLP("6-9-3"), []

    class Adversarial:
        def __iter__(self):
            for inputs, labels in chunks(500):
                gradients.append(net.input_gradient(inputs, labels))
                yield inputs + 0.1 * np.sign(gradients[-1]), labels

    assert len(net.fit(Adversarial(), epochs=2)) == 2
    assert not np.array_equal(gradients[0], gradients[2])


def interrupt(data):
    raise KeyboardInterrupt


def test_an_interrupted_fit_closes_its_source(monkeypatch):
    net, events = MLP("6-3"), []

    class Source:
        def __iter__(self):
            try:
                for chunk in chunks(200, 400, 600):
                    events.append("read")
                    yield chunk
            finally:
                events.append("closed")

    monkeypatch.setattr(read_ahead, "LEAVING_SECONDS", 30)
    before_training(monkeypatch, net, interrupt)
    with pytest.raises(KeyboardInterrupt):
        net.fit(Source(), epochs=1)
    assert events in (["read", "closed"], ["read", "read", "closed"])


def test_a_reader_left_behind_touches_neither_the_model_nor_the_next_fit(monkeypatch):
    net, stuck, go_on = MLP("6-3"), threading.Event(), threading.Event()

    class Slow:
        def __iter__(self):
            yield X, Y
            stuck.set()
            go_on.wait(30)
            yield pd.DataFrame(X, columns=list("abcdef")), Y

    source = Slow()
    monkeypatch.setattr(read_ahead, "LEAVING_SECONDS", 0)
    monkeypatch.setattr(read_ahead, "RETURNING_SECONDS", 0)
    before_training(monkeypatch, net, lambda data: stuck.wait(30) and interrupt(data))
    with pytest.raises(KeyboardInterrupt):
        net.fit(source, epochs=1)
    with pytest.raises(RuntimeError, match="still reading"):
        MLP("6-3").fit(source, epochs=1)
    reader = read_ahead._left_behind[id(source)]
    go_on.set()
    reader.join(30)
    net.predict(pd.DataFrame(X, columns=list("uvwxyz")))  # it has taken no names
    assert len(MLP("6-3").fit(source, epochs=1)) == 1


def test_a_source_that_never_answers_lets_the_program_end():
    code = """
        import threading, numpy as np, fastmlp
        def source():
            yield np.ones((4, 1)), np.full(4, 1e30)
            threading.Event().wait()
        try:
            fastmlp.MLP("1-1", loss="mse", backend="numpy").fit(source(), epochs=1, batch_size=2)
        except fastmlp.DivergenceError:
            print("ended")
    """
    assert run_python(code, timeout=60).strip() == "ended"


@pytest.mark.parametrize("patches", ["", "thread=False"])
@pytest.mark.parametrize("early", ["", "import fastmlp.training.chunks"])
def test_chunks_under_gevent(patches, early):
    code = f"""
        {early}
        from gevent import monkey
        monkey.patch_all({patches})
        import time, numpy as np, fastmlp
        X = np.random.default_rng(0).normal(size=(300, 2))
        parts = [(rows, rows[:, 0] > 0) for rows in np.split(X, 3)]
        class Source:
            def __iter__(self):
                for part in parts:
                    time.sleep(0.001)
                    yield part
        first, second = (fastmlp.MLP("2-2", backend="numpy") for _ in range(2))
        print(first.fit(Source(), epochs=2) == second.fit(parts, epochs=2))
    """
    assert run_python(code, timeout=60).strip() == "True"
