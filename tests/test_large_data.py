import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fastmlp import MLP, SGD, Adam
from fastmlp.data import dataset
from fastmlp.data.dataset import Data
from fastmlp.data.sparse import SparseRows
from fastmlp.training import feeds

from .helpers import assert_close, blobs, needs_posix, run_python

X, Y = blobs(1000)


def mapped(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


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
@needs_posix
def test_block_shuffling_covers_each_training_row_once(tmp_path, monkeypatch, shuffle):
    monkeypatch.setattr(feeds, "SPAN_ROWS", 4096)
    data, mask = (
        Data(mapped(tmp_path / "X.npy", np.zeros((20_001, 1)))),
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
    data = Data(inputs, np.broadcast_to(np.float32(0), len(inputs)))
    assert net._learner.engine.train(data, np.array([len(inputs) - 1, 2**21 + 1]), 2).mean == 81 / 2


@pytest.mark.parametrize(
    "shape", [(2, 2), (16, 16), (257, 129), (1100, 32), (1000, 3), (5, 700)], ids=str
)
@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "i8", "f8"])
def test_a_row_major_copy_holds_the_same_values(backend, shape, dtype):
    # As floats, the bits of small integers are subnormal, and those of negative ones are NaN.
    array = np.asfortranarray(np.random.default_rng(0).integers(-99, 99, shape).astype(dtype))
    engine = MLP("1-2", backend=backend)._learner.engine
    for view in (array, array[::-1, ::-1], array[1:, ::-2], array[::2]):
        copy = engine.row_major(view)
        assert copy.flags.c_contiguous
        np.testing.assert_array_equal(copy, view, strict=True)


def inputs_trained_on(monkeypatch, inputs, **options):
    net, seen = MLP("6-3"), []
    train = net._learner.engine.train

    def watched(data, *rest):
        seen.append(data.inputs)
        return train(data, *rest)

    monkeypatch.setattr(net._learner.engine, "train", watched)
    net.fit(inputs, Y, 1, **options)
    return seen[0]


def test_column_major_rows_are_copied_only_to_be_shuffled_in_memory(monkeypatch, tmp_path):
    columns = np.asfortranarray(X)
    assert inputs_trained_on(monkeypatch, columns).flags.c_contiguous
    assert inputs_trained_on(monkeypatch, pd.DataFrame(columns)).flags.c_contiguous
    assert inputs_trained_on(monkeypatch, X) is X
    assert inputs_trained_on(monkeypatch, columns, shuffle=False) is columns
    file = mapped(tmp_path / "X.npy", columns)
    assert np.shares_memory(inputs_trained_on(monkeypatch, file), file)
    monkeypatch.setattr(feeds, "has_room", lambda size: False)
    assert inputs_trained_on(monkeypatch, columns) is columns


def test_a_fingerprint_sees_every_value_and_no_layout(monkeypatch, tmp_path):
    monkeypatch.setattr(dataset, "WINDOW_BYTES", 4096)
    parts = {"inputs": X, "targets": Y, "weights": np.ones(1000), "factors": np.ones(1000)}
    expected = Data(**parts).fingerprint()
    for same in (np.asfortranarray(X), mapped(tmp_path / "X.npy", X.astype(">f8"))):
        assert Data(**parts | {"inputs": same}).fingerprint() == expected
    others = [Data(X, Y, weights=parts["weights"]), Data(X, Y, factors=parts["weights"])]
    for name, array in parts.items():
        for row in (1, 997):
            changed = array.copy()
            changed[row] += 1
            others.append(Data(**parts | {name: changed}))
    assert len({expected, *(data.fingerprint() for data in others)}) == len(others) + 1


def test_a_sparse_fingerprint_sees_where_the_values_lie():
    def fingerprint(rows, form=scipy.sparse.csr_array):
        return Data(SparseRows(form(np.array(rows)), np.dtype("f4"))).fingerprint()

    expected = fingerprint([[1, 0], [0, 2]])
    assert fingerprint([[1, 0], [0, 2]], scipy.sparse.coo_matrix) == expected
    assert fingerprint([[0, 1], [0, 2]]) != expected
    assert fingerprint([[1, 2], [0, 0]]) != expected
