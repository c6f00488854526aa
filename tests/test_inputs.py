"""Data as users hold it gives the clean array's result. Bad data changes nothing."""

import copy
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch

from fastmlp import MLP, SGD, Adam, CosineDecay, losses

from .helpers import assert_same_bits, blobs, forced_split


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def read_only(array):
    array.flags.writeable = False
    return array


def mixed_frame(array):
    kinds = ["bool", "Int64", "float32", "uint8", "Float64"]
    return pd.DataFrame(array).astype(
        {column: kinds[column % 5] for column in range(array.shape[1])}
    )


FORMS = {
    "list": lambda a: a.tolist(),
    "objects": lambda a: a.astype(object),
    "pandas": pd.DataFrame,
    "mixed pandas": mixed_frame,
    "polars": pl.DataFrame,
    "arrow": lambda a: pa.table({str(i): column for i, column in enumerate(a.T)}),
    "tensor": lambda a: torch.tensor(a, requires_grad=True),
    "bfloat16": lambda a: torch.tensor(a).bfloat16(),
    "fortran": np.asfortranarray,
    "negative strides": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "every other": lambda a: a.repeat(2, 0).repeat(2, 1)[::2, ::2],
    "unaligned": unaligned,
    "read-only": read_only,
    "nothing masked": np.ma.masked_invalid,
    **{
        code: lambda a, code=code: a.astype(code)
        for code in [
            "?",
            "i1",
            "i2",
            "i4",
            "i8",
            "u1",
            "u2",
            "u4",
            "u8",
            "f2",
            "f4",
            "g",
            ">f4",
            ">f8",
            ">i2",
        ]
    },
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("width", "standardize"), [(1, False), (5, True), (37, False), (37, True)])
def test_every_form_gives_the_clean_result(backend, form, width, standardize):
    X, y = (np.random.default_rng(0).integers(2, size=(40, n)).astype(float) for n in (width, 3))
    given = FORMS[form](X.copy()), FORMS[form](y.copy())
    net, clean = (
        MLP([width, 8, 3], loss="mse", standardize=standardize, backend=backend) for _ in range(2)
    )
    assert net.fit(*given, 2, 16).loss == clean.fit(X, y, 2, 16).loss
    assert net.step(*given) == clean.step(X, y)
    np.testing.assert_array_equal(net.predict(given[0]), clean.predict(X))
    if isinstance(given[0], np.ndarray):
        np.testing.assert_array_equal(given[0], X)


@pytest.mark.parametrize("code", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_integers_convert_over_their_whole_range(backend, code):
    X = np.resize(np.array([np.iinfo(code).min, np.iinfo(code).max, 1], code), (3, 20))
    net = MLP("20-20", loss="mse", dtype="float64", backend=backend)
    net.weights = [np.eye(20)]
    np.testing.assert_array_equal(net.predict(X), X.astype(float))


@pytest.mark.parametrize(
    "form",
    [list, pd.Series, pl.Series, torch.tensor, lambda y: y[:, None], lambda y: np.eye(3)[y]]
    + [lambda y, code=code: y.astype(code) for code in ("u1", "i2", "u8", "f4", ">i4")],
)
def test_labels_in_any_form(backend, form):
    X, y = blobs()
    assert (
        MLP("6-3", backend=backend).fit(X, form(y), 2).loss
        == MLP("6-3", backend=backend).fit(X, y, 2).loss
    )


def changed(array, index, value):
    array = array.astype(
        object if value is None or isinstance(value, str) else np.result_type(array, value)
    )
    array[index] = value
    return array


X, Y = blobs()
BAD_DATA = [
    (changed(X, (170, 4), np.nan), Y, "X[170, 4] is NaN"),
    (changed(X, (199, 0), -np.inf), Y, "X[199, 0] is -inf"),
    (changed(X, (3, 5), 1e39), Y, "X[3, 5] is 1e+39, which overflows float32"),
    (changed(X, (3, 5), None), Y, "X[3, 5] is a missing"),
    (changed(X, (3, 5), "1.5"), Y, "X[3, 5] is text"),
    (X.astype(str), Y, "X holds text"),
    (X + 1j, Y, "X holds complex"),
    (np.ma.masked_where(X[7, 2] == X, X), Y, "X[7, 2] is masked"),
    (pd.DataFrame(changed(X, (9, 1), np.nan)).convert_dtypes(), Y, "X[9, 1] is"),
    (pl.DataFrame(changed(X, (9, 1), np.nan)).fill_nan(None), Y, "X[9, 1] is NaN"),
    (
        pd.DataFrame(X).assign(when=pd.Timestamp(0)).iloc[:, 1:],
        Y,
        "X's column 'when' holds datetime",
    ),
    (scipy.sparse.csr_array(changed(X, (8, 3), np.inf)), Y, "X[8, 3] is inf"),
    (
        scipy.sparse.csr_array((np.ones(200), np.full(200, 6), np.arange(201)), (200, 6)),
        Y,
        "malformed",
    ),
    (pl.DataFrame(X).with_columns(column_5=pl.date(2020, 1, 1)), Y, "column 'column_5' holds Date"),
    (list(np.ma.masked_equal(X, X[6, 1])), Y, "X[6, 1] is masked"),
    ([[10**400] * 6], Y, "too large for float64"),
    ({"a": 1}, Y, "X must be an array, not dict"),
    ([[1, 2], [3]], Y, "not a rectangular"),
    (X[:, :5], Y, "X has 5 columns, but the network takes 6"),
    (X[0], Y, "X must be 2-D"),
    (X[:0], Y[:0], "X has no rows"),
    (X, Y[1:], "X has 200 rows, but y has 199"),
    (X, changed(Y, 150, 3), "y[150] is 3, out of range"),
    (X, changed(Y, 150, -1), "y[150] is -1, out of range"),
    (X, changed(Y, 150, 2**32 + 1), "y[150] is 4294967297, out of range"),
    (X, changed(Y, 150, 0.5), "y[150] is 0.5, a fractional label"),
    (X, changed(Y, 150, np.nan), "y[150] is NaN"),
    (X, np.ones((200, 3)), "y[0] sums to 3"),
    (X, np.ones((200, 2)), "y has shape (200, 2)"),
    (X, None, "y is missing"),
]


@pytest.mark.parametrize(("X", "y", "message"), BAD_DATA, ids=[case[2] for case in BAD_DATA])
@pytest.mark.parametrize("split", [(1, 1), (2, 1), (1, 2)], ids=str)
def test_bad_data_is_named_and_changes_nothing(backend, split, X, y, message):
    with forced_split(*split):
        net = MLP("6-20-3", backend=backend)
        net.fit(*blobs(), 1)
        untouched = copy.deepcopy(net)
        calls = [
            net.step,
            net.evaluate,
            net.loss_and_gradient,
            lambda X, y: net.fit(X, y, 2, 8, 0.3),
        ]
        for call in calls + [lambda X, y: net.predict(X)] * (y is Y):
            with pytest.raises(ValueError, match=re.escape(message)):
                call(X, y)
        assert net.fit(*blobs(), 1).loss == untouched.fit(*blobs(), 1).loss
    assert_same_bits(net, untouched)


def test_a_refused_fit_leaves_no_scaling_behind(backend):
    net, fresh = (MLP("6-3", standardize=True, backend=backend) for _ in range(2))
    for bad in (changed(X, (3, 1), np.nan), Y), (100 * X, changed(Y, 5, 9)):
        with pytest.raises(ValueError, match=r"\[[35]"):
            net.fit(*bad)
    assert net.fit(X, Y, 1).loss == fresh.fit(X, Y, 1).loss


@pytest.mark.parametrize(
    ("loss", "y", "weights", "message"),
    [
        ("poisson", -Y, None, "poisson takes targets from 0"),
        ("binary_cross_entropy", Y, None, "targets from 0 to 1"),
        ("mse", Y, changed(np.ones(200), 4, -1), "sample_weight[4] is -1"),
        ("mse", Y, np.zeros(200), "all sample weights"),
        ("mse", Y, np.ones(3), "sample_weight has shape"),
    ],
)
def test_bad_targets_and_weights(backend, loss, y, weights, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        MLP("6-1", loss=loss, backend=backend).fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_must_be_those_at_fit(frame):
    table = frame(dict(zip([*"abcde", "detach"], X.T, strict=True)))
    net = MLP("6-3")
    net.fit(table, Y, 1)
    net = copy.deepcopy(net)
    np.testing.assert_array_equal(net.predict(table), net.predict(X))
    with pytest.raises(ValueError, match="the order must be"):
        net.predict(table[[*"bacde", "detach"]])
    with pytest.raises(ValueError, match=r"missing \['detach'\], unexpected \['z'\]"):
        net.fit(frame(dict(zip("abcdez", X.T, strict=True))), Y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MLP("4"), "input and output widths"),
        (lambda: MLP("4-x-2"), r"layers\[1\]"),
        (lambda: MLP([4, 0, 2]), r"layers\[1\]"),
        (lambda: MLP([4, 2.5]), r"layers\[1\]"),
        (lambda: MLP("4-3-2", "rellu"), "unknown activation 'rellu'"),
        (lambda: MLP("4-3-2", ["relu"] * 2), "there are 1 hidden"),
        (lambda: MLP("4-2", loss="l2"), "unknown loss"),
        (lambda: MLP("4-1"), "softmax over one output"),
        (lambda: MLP("4-3", loss="gaussian_nll"), "2k outputs"),
        (lambda: MLP("4-2", output="tanh"), "one output function"),
        (lambda: MLP("4-2", optimizer="adam"), "optimizer must be"),
        (lambda: MLP("4-2", dtype="float16"), "dtype must be"),
        (lambda: MLP("4-2", backend="gpu"), "unknown backend"),
        (lambda: MLP("4-2", threads=0), "threads must be"),
        (lambda: MLP("4-2", threads=10**6), "threads must be"),
        (lambda: MLP("4-3-2", dropout=1), "dropout must be"),
        (lambda: MLP("4-2", schedule="cosine"), "schedule must be"),
        (lambda: MLP("4-2", precision="bf16", dtype="float64"), "needs dtype='float32'"),
        (lambda: Adam(lr=float("nan")), "lr must be"),
        (lambda: SGD(nesterov=True), "needs a momentum"),
        (lambda: CosineDecay(5, warmup=5), "epochs must be"),
        (lambda: losses.quantile(q=2), "q must be"),
        (lambda: MLP("6-3").fit(X.tolist()), "y is missing"),
        (lambda: MLP("6-3").hidden(X), "no hidden layer"),
        (lambda: MLP("6-3").fit(X, Y, batch_size=0), "batch_size must be"),
        (lambda: MLP("6-3").fit(X, Y, patience=3), "needs validation"),
        (lambda: MLP("6-3").fit(X, Y, validation=0.001), "validation holds no rows"),
        (lambda: MLP("6-3").fit(X, Y, validation=(X[:, :2], Y)), "validation data: X has 2"),
        (lambda: MLP("6-3").fit(X, Y, class_weight={7: 1}), "classes run from 0 to 2"),
        (lambda: MLP("6-3", standardize=True).step(X, Y), "call fit before step"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
