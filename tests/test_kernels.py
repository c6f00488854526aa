"""Kernels on their own, at every edge size, with NaN wherever they must not look."""

import ctypes
import itertools

import numpy as np
import pytest
from scipy.stats import chisquare

from fastmlp import MLP
from fastmlp.base.buffers import round_up
from fastmlp.engines import backends
from fastmlp.engines.kernels.catalogue import Kernel
from fastmlp.engines.kernels.records import DEPTH, KERNEL_TYPE, Product, Rearrange, Worker
from fastmlp.training.feeds import Dice

DTYPES = [np.dtype("f4"), np.dtype("f8")]


def padded(values, rows=None, columns=None):
    """`values` in the corner of an array of NaN."""
    array = np.full(
        ((rows or len(values)) + 1, (columns or values.shape[1]) + 3), np.nan, values.dtype
    )
    array[: len(values), : values.shape[1]] = values
    return array


def call(address, op, rows, **arrays):
    for name, array in arrays.items():
        setattr(op, name, array.ctypes.data)
        setattr(op, f"{name}_stride", array.strides[0] // array.itemsize)
    worker = Worker()
    KERNEL_TYPE(address)(ctypes.addressof(op), ctypes.addressof(worker), 0, rows)


def integers(random, dtype, *shape):
    """Their products are exact, so results can be compared for equality."""
    return random.integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tiles(native, dtype):
    kernels, random = backends.native(native), np.random.default_rng(0)
    widths = range(1, kernels.target.tile_vectors + 1)
    for vectors, rows, depth, tiles in itertools.product(widths, range(1, 18), (0, 1, 7), (1, 2)):
        columns = tiles * vectors * kernels.target.lanes(dtype.itemsize)
        shapes = (rows, depth), (depth, columns), (rows, columns), (rows, columns)
        a, b, start, gate = (integers(random, dtype, *shape) for shape in shapes)
        tile = Kernel.of("product", dtype, vectors=vectors, bf16=False, reads_ahead=False)
        address = kernels.address(tile)

        c = padded(np.full_like(start, np.nan))
        op = Product(columns=columns, depth=depth, a_depth_stride=1)
        call(
            address, op, rows, a=padded(a), b=padded(b), c=c, start=padded(start), gate=padded(gate)
        )
        np.testing.assert_array_equal(c, padded((start + a @ b) * gate))

        c, stored = padded(np.full_like(start, np.nan)), padded(a.T)  # the weight gradient's form
        op = Product(batch_is=DEPTH, columns=columns, height=rows, a_depth_stride=stored.shape[1])
        call(address, op, depth, a=stored.T, b=padded(b), c=c)
        np.testing.assert_array_equal(c, padded(a @ b))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "depth"), [(0, 5), (13, 0), (13, 5)])
def test_reading_ahead_loads_nothing(native, dtype, rows, depth):
    kernels, random = backends.native(native), np.random.default_rng(0)
    vectors = kernels.target.tile_vectors
    columns = 2 * vectors * kernels.target.lanes(dtype.itemsize)
    a, b = integers(random, dtype, rows, depth), integers(random, dtype, depth, columns)
    tile = Kernel.of("product", dtype, vectors=vectors, bf16=False, reads_ahead=True)
    c = padded(np.full((rows, columns), np.nan, dtype))
    unmapped = {"ahead": 64, "ahead_stride": 100, "ahead_rows": 50, "planes": 3, "plane": 1000}
    op = Product(columns=columns, depth=depth, a_depth_stride=1, **unmapped)
    call(kernels.address(tile), op, rows, a=padded(a), b=padded(b), c=c)
    np.testing.assert_array_equal(c, padded(a @ b))


@pytest.mark.parametrize("dtype", DTYPES)
def test_dot_products(native, dtype):
    kernels, random = backends.native(native), np.random.default_rng(0)
    lanes = kernels.target.lanes(dtype.itemsize)
    for power, rows, vectors in itertools.product(range(lanes.bit_length()), (1, 3), (1, 2, 5)):
        outputs, depth = 2**power, vectors * lanes
        a, b = integers(random, dtype, rows, depth), integers(random, dtype, outputs, depth)
        expected = np.zeros((rows, lanes), dtype)
        expected[:, :outputs] = a @ b.T
        c, address = (
            padded(np.full_like(expected, np.nan)),
            kernels.address(Kernel.of("dots", dtype, outputs=outputs)),
        )
        call(address, Product(columns=outputs, depth=depth), rows, a=padded(a), b=padded(b), c=c)
        np.testing.assert_array_equal(c, padded(expected))


@pytest.mark.parametrize("dtype", DTYPES)
def test_transpose(native, dtype):
    kernels, random = backends.native(native), np.random.default_rng(0)
    lanes = kernels.target.lanes(dtype.itemsize)
    for rows, columns in itertools.product((1, lanes - 1, lanes, lanes + 1, 3 * lanes), repeat=2):
        values, height, width = (
            integers(random, dtype, rows, columns),
            round_up(rows, lanes),
            round_up(columns, lanes),
        )
        source, target = padded(values, height, width), padded(np.zeros((width, height), dtype))
        call(
            kernels.address(Kernel.of("transpose", dtype)),
            Rearrange(columns=columns),
            rows,
            source=source,
            target=target,
        )
        np.testing.assert_array_equal(target, padded(values.T, width, height))


@pytest.mark.parametrize("count", [1, 2, 1023, 1024, 1025, 70_001])
def test_a_shuffle_holds_each_row_once_on_every_backend(backend, count):
    own, plain = (Dice(MLP("1-2", backend=name)._learner.engine, 5) for name in (backend, "numpy"))
    order = own.permutation(count, "epoch", 3)
    np.testing.assert_array_equal(np.sort(order), np.arange(count))
    np.testing.assert_array_equal(order, plain.permutation(count, "epoch", 3))


def test_shuffles_are_uniform(native):
    dice = Dice(MLP("1-2", backend=native)._learner.engine, 0)
    orders = np.array([dice.permutation(4, epoch) for epoch in range(4800)])
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert chisquare(counts).pvalue > 1e-3
    for count in (1024, 60_000):  # neighbours in an epoch come from anywhere in the data
        orders = np.array([dice.permutation(count, epoch) for epoch in range(20)])
        for bins in (orders * 16 // count, orders % 16):
            assert chisquare(np.bincount((16 * bins[:, :-1] + bins[:, 1:]).ravel())).pvalue > 1e-3
