import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch

from fastmlp import MLP, SGD, Adam
from fastmlp.training import feeds

from .helpers import assert_close, assert_same_bits, blobs, run_python

X, Y = blobs(1000)


def mapped(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def chunks(*edges, X=X):
    return list(zip(np.split(X, edges), np.split(Y, edges), strict=True))


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i2", ">f4", ">i8", "?"])
def test_a_memmap_equals_the_array(backend, tmp_path, dtype):
    array = (3 * X).astype(dtype)
    inputs, labels = mapped(tmp_path / "X.npy", array), mapped(tmp_path / "y.npy", Y.astype(">i2"))
    on_disk, in_memory = (MLP("6-9-3", standardize=True, backend=backend) for _ in range(2))
    assert_close(
        on_disk.fit(inputs, labels, 2, 64, 0.1).val_loss,
        in_memory.fit(array, Y, 2, 64, 0.1).val_loss,
        1e-6,
    )
    assert_close(on_disk.predict(inputs), in_memory.predict(array), 1e-5)
    assert on_disk.evaluate(inputs, labels) == pytest.approx(in_memory.evaluate(array, Y))


def test_a_file_sorted_by_class_trains_well(tmp_path, monkeypatch):
    monkeypatch.setattr(feeds, "SPAN_ROWS", 4096)
    inputs, labels = blobs(60_000, 8, 10)
    order = np.argsort(labels)
    inputs, labels = mapped(tmp_path / "X.npy", inputs[order]), labels[order]
    nets = [MLP("8-32-10", optimizer=Adam(0.01)) for _ in range(3)]
    for net, source, shuffle in zip(
        nets, (inputs, np.array(inputs), inputs), (True, True, False), strict=True
    ):
        net.fit(source, labels, 1, 64, shuffle=shuffle)
    blocks, full, none = (net.evaluate(inputs, labels)["accuracy"] for net in nets)
    assert none + 0.1 < full < blocks + 0.01


@pytest.mark.parametrize("shuffle", [True, False])
def test_block_shuffling_covers_each_training_row_once(tmp_path, monkeypatch, shuffle):
    monkeypatch.setattr(feeds, "SPAN_ROWS", 4096)
    data, mask = (
        feeds.Data(mapped(tmp_path / "X.npy", np.zeros((20_001, 1)))),
        np.arange(20_001) % 7 > 0,
    )
    dice = feeds.Dice(MLP("1-2")._learner.engine, 0) if shuffle else None
    orders = [order for _, order in feeds.ArrayFeed(data, mask, dice).pieces(0, 100)]
    assert all(len(order) % 100 == 0 and len(np.unique(order // 8)) < 612 for order in orders[:-1])
    np.testing.assert_array_equal(np.sort(np.concatenate(orders)), np.flatnonzero(mask))


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mappings only on Linux")
@pytest.mark.parametrize("dtype", ["f4", ">f2"])
def test_a_file_four_times_the_memory_cap(native, tmp_path, dtype):
    code = """
        import resource, sys, numpy as np, fastmlp
        CAP, (path, backend, dtype) = 2**28, sys.argv[1:]
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
        rows = 4 * CAP // (256 * np.dtype(dtype).itemsize)
        X = np.memmap(path, dtype, "w+", shape=(rows, 256))
        y = (np.arange(rows) >= rows // 2).astype("u1")
        X[rows // 2 :, 3] = 7
        net = fastmlp.MLP("256-8-2", standardize=True, backend=backend, threads=2)
        net.fit(X, y, 1, 256, 0.01)
        print(net.evaluate(X, y)["accuracy"], len(net.predict(X)) == rows)
    """
    assert run_python(code, tmp_path / "X", native, dtype, OPENBLAS_NUM_THREADS=1).split() == [
        "1.0",
        "True",
    ]
    (tmp_path / "X").unlink()


def test_indices_past_two_to_the_31(native, tmp_path):
    inputs = np.memmap(
        tmp_path / "X", "u1", "w+", shape=(2**22 + 50, 1024)
    )  # 2³² elements, sparse on disk
    inputs[-1, -1] = 9
    net = MLP("1024-1", loss="mse", optimizer=SGD(1.0), backend=native)
    net.weights = [np.ones((1024, 1))]
    spread = inputs[49 :: 2**20]
    assert net.predict(spread)[:, 0].tolist() == [0, 0, 0, 0, 9]
    data = feeds.Data(inputs, np.broadcast_to(np.float32(0), len(inputs)))
    assert net._learner.engine.train(data, np.array([len(inputs) - 1, 2**21 + 1]), 2).mean == 81 / 2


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
