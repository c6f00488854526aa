"""Frames and series: their nulls, their column types and their names."""

import itertools
import re
from decimal import Decimal

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from fastmlp import MLP
from fastmlp.data.arrays import real_array
from fastmlp.data.tables import require_complete

from .helpers import blobs, run_python


def decimals(values):
    return [None if value is None else Decimal(value) for value in values]


def booleans(values):
    return [None if value is None else bool(value) for value in values]


def sparse_series(values):
    return pd.Series(values, dtype=float).astype(pd.SparseDtype(float, 0))


ARROW_ARRAYS = {
    "int": pa.array,
    "bool": lambda values: pa.array(booleans(values)),
    "decimal": lambda values: pa.array(decimals(values)),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "null in the dictionary": lambda values: pa.array(values).dictionary_encode("encode"),
}
PANDAS_COLUMNS = {
    **{
        dtype: lambda values, dtype=dtype: pd.Series(values, dtype=dtype)
        for dtype in ("float32", "Int64", "UInt8", "Float64", "boolean", "object")
    },
    "category": lambda values: pd.Series(pd.Categorical(values)),
    "sparse": sparse_series,
    **{
        f"arrow {name}": lambda values, make=make: pd.Series(
            pd.arrays.ArrowExtensionArray(make(values))
        )
        for name, make in ARROW_ARRAYS.items()
    },
}
POLARS_COLUMNS = {
    **{
        str(dtype): lambda values, dtype=dtype: pl.Series(values).cast(dtype)
        for dtype in (pl.Int64, pl.UInt8, pl.Int128, pl.Float32, pl.Boolean, pl.Decimal(9, 2))
    },
    "object": lambda values: pl.Series(values, dtype=pl.Object),
}
ARROW_COLUMNS = {
    name: lambda values, make=make: pa.chunked_array([make(values)])
    for name, make in (ARROW_ARRAYS | {"runs": lambda v: pc.run_end_encode(pa.array(v))}).items()
}
LIBRARIES = [
    ("pandas", pd.DataFrame, PANDAS_COLUMNS),
    ("polars", pl.DataFrame, POLARS_COLUMNS),
    ("arrow", pa.table, ARROW_COLUMNS),
    ("batch", pa.record_batch, ARROW_ARRAYS),
]
every_column = pytest.mark.parametrize(
    ("frame", "column"),
    [
        pytest.param(frame, column, id=f"{library} {name}")
        for library, frame, columns in LIBRARIES
        for name, column in columns.items()
    ],
)


@every_column
def test_a_complete_column_gives_its_numbers(frame, column):
    values = column([1, 0, 0, 1])
    assert real_array("y", values).tolist() == [1, 0, 0, 1]
    for other in ([5, 6, 7, 8], [0.5, 6, 7, 8]):
        table = frame({"age": other, "grade": values})
        require_complete("X", table)
        assert real_array("X", table).T.tolist() == [other, [1, 0, 0, 1]]


@every_column
@pytest.mark.parametrize("read", [real_array, require_complete])
def test_a_null_is_named(read, frame, column):
    values = column([1, 0, None, 1])
    with pytest.raises(ValueError, match=r"y\[2\] is .*missing"):
        read("y", values)
    for first in ([5, 6, 7, 8], [0.5, 6, 7, 8], column([1, 1, 0, 0])):
        with pytest.raises(ValueError, match=r"X\[2, 1\] is .*missing .*'grade'"):
            read("X", frame({"age": first, "grade": values}))


def test_nulls_are_found_in_every_argument():
    holed = pd.Series(pd.Categorical([1, None]), name="grade")
    X, y, net = np.ones((2, 2)), [0, 1], MLP("2-2")
    for name, call in {
        "y[1]": lambda: net.fit(X, holed),
        "sample_weight[1]": lambda: net.step(X, y, holed),
        "class_weight[1]": lambda: net.fit(X, y, class_weight=holed),
        "validation data: y[1]": lambda: net.fit(X, y, validation=(X, holed)),
        "chunk 0: y[1]": lambda: net.fit([(X, holed)]),
        "X[0][1]": lambda: net.predict([holed]),
    }.items():
        with pytest.raises(ValueError, match=re.escape(name) + ".*'grade'"):
            call()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_mixed_columns_lose_no_digits(frame):
    columns = [np.array([True]), np.array([0.1], "f4"), np.array([0.1]), np.array([-3], "i1")]
    columns += [np.array([2**31 - 1], "i4"), np.array([2**53 - 1]), np.array([2**63 + 2048], "u8")]
    for first, second in itertools.combinations(columns, 2):
        read = real_array("X", frame({"a": first, "b": second}))
        assert read.tolist() == [[first.item(), second.item()]]


@pytest.mark.parametrize("names", [["a", "a"], [0, 1], [("a", 1), ("a", 2)], [1, "1"]], ids=str)
def test_pandas_names_need_be_neither_text_nor_distinct(names):
    table = pd.DataFrame({0: [1, 2], 1: pd.Categorical([3, None])}).set_axis(names, axis=1)
    assert real_array("X", table[:1]).tolist() == [[1, 3]]
    with pytest.raises(ValueError, match=re.escape(f"in column {str(names[1])!r}")):
        real_array("X", table)
    assert list(table.columns) == names


def test_arrow_names_need_not_be_distinct():
    assert real_array("X", pa.table([[1], [2]], names=["a", "a"])).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": [1], "b": ["2"]}),
        pd.DataFrame({"a": [1], "b": pd.Categorical(["2"])}),
        pd.DataFrame({"a": [1], "b": [1j]}),
        pd.DataFrame({"a": [1], "b": pd.to_timedelta([1])}),
        pl.DataFrame({"a": [1], "b": ["2"]}),
        pl.DataFrame({"a": [1], "b": [{"c": 1, "d": 2}]}),
        pa.table({"a": [1], "b": [[1, 2]]}),
    ],
)
def test_a_column_of_other_things_is_named(table):
    require_complete("X", table)
    with pytest.raises(ValueError, match="column 'b'"):
        real_array("X", table)


@pytest.mark.filterwarnings("error")
def test_lazy_frames():
    with pytest.raises(ValueError, match="collect it first"):
        MLP("1-2").predict(pl.LazyFrame({"a": [1]}))
    table = pd.DataFrame({"a": [1, 2], "b": pd.Categorical([3, None])})
    assert real_array("X", dask.dataframe.from_pandas(table[:1])).tolist() == [[1, 3]]
    with pytest.raises(ValueError, match="column 'b'"):
        real_array("X", dask.dataframe.from_pandas(table))


def test_arrays_and_lists_do_not_import_narwhals():
    code = """
        import sys, numpy as np, fastmlp
        fastmlp.MLP("1-2", backend="numpy").fit([[1.0]], np.array([True]), 1)
        print("narwhals" in sys.modules)
    """
    assert run_python(code).strip() == "False"


X = pd.DataFrame(blobs(40, 2)[0], columns=["a", "b"])
Y = X.set_axis(["u", "v"], axis=1)
SWAPPED = [(X[["b", "a"]], Y), (X, Y[["v", "u"]])]


@pytest.mark.parametrize("swapped", SWAPPED, ids=["X", "y"])
def test_later_tables_must_have_the_first_names(swapped):
    net = MLP("2-2", loss="mse")
    net.fit([(X, Y)], epochs=1)
    for call in (net.fit, net.step, net.evaluate, net.loss_and_gradient, net.input_gradient):
        with pytest.raises(ValueError, match="the order must be"):
            call(*swapped)


@pytest.mark.parametrize("swapped", SWAPPED, ids=["X", "y"])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_tables_of_a_first_fit_must_agree_and_a_refusal_keeps_no_names(swapped, standardize):
    net = MLP("2-2", loss="mse", standardize=standardize)
    for refused in (
        lambda: net.fit(X, Y, validation=swapped),
        lambda: net.fit([(X, Y)], validation=swapped),
        lambda: net.fit([(X, Y), (X.to_numpy(), Y.to_numpy()), swapped]),
    ):
        with pytest.raises(ValueError, match="the order must be"):
            refused()
    assert len(net.fit(X.add_prefix("new "), Y.add_prefix("new "), 1)) == 1


def test_a_series_may_have_any_name():
    net = MLP("2-1", loss="mse")
    net.fit(X, Y["u"], 1)
    assert net.evaluate(X, Y["u"].rename("other")) == net.evaluate(X, Y[["u"]])


def test_a_missing_category_is_found_in_a_wide_frame():
    frame = pd.DataFrame(np.ones((4, 200), int)).add_prefix("x")
    frame["x90"] = pd.Categorical([1, 2, None, 1])
    with pytest.raises(ValueError, match="column 'x90'"):
        MLP("200-2").predict(frame)
