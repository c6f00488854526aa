"""How the tabular estimators read a column, whatever its library or form."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastmlp import TabularRegressor
from fastmlp.tabular.columns import read_columns, recognise
from fastmlp.tabular.frames import Frame

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "amount": np.where(np.arange(120) % 7, RANDOM.integers(1000, size=120) / 4, np.nan),
        "count": RANDOM.integers(40, size=120),
        "flag": RANDOM.random(120) < 0.5,
        "town": pd.Series([f"town {n}" for n in RANDOM.integers(25, size=120)]).mask(
            lambda s: s.index % 9 == 0
        ),
        "day": pd.Timestamp("2021-03-01") + pd.to_timedelta(RANDOM.integers(900, size=120), "D"),
    }
)
Y = FRAME["count"] + FRAME.amount.fillna(0) / 10


def reversed_categories(frame):
    levels = sorted(frame.town.dropna().unique(), reverse=True)
    return frame.assign(town=pd.Categorical(frame.town, ["unused", *levels]))


FORMS = {
    "polars": pl.from_pandas,
    "polars categories": lambda f: pl.from_pandas(f).cast({"town": pl.Categorical, "day": pl.Date}),
    "arrow": lambda f: pa.Table.from_pandas(f, preserve_index=False),
    "arrow dictionary": lambda f: pa.Table.from_pandas(
        reversed_categories(f), preserve_index=False
    ),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow-backed": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "categories": reversed_categories,
    "narrow": lambda f: f.astype({"amount": "f4", "count": "u1", "flag": "i1", "day": "M8[s]"}),
    "objects": lambda f: f.astype(object),
    "text": lambda f: f.astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell)),
    "array": lambda f: f.to_numpy(object),
    "lists": lambda f: f.to_numpy(object).tolist(),
}


def fitted(X, **options):
    return TabularRegressor("fast", random_state=0, **options).fit(X, Y)


@pytest.fixture(scope="module")
def model():
    return fitted(FRAME)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model_and_predictions(model, form):
    expected = model.predict(FRAME)
    np.testing.assert_array_equal(fitted(FORMS[form](FRAME)).predict(FRAME), expected)
    np.testing.assert_array_equal(model.predict(FORMS[form](FRAME)), expected)
    np.testing.assert_allclose(model.predict(FORMS[form](FRAME[:10])), expected[:10], rtol=1e-5)


def read(values, later=None, is_category=False):
    """The kind, and the values as a few rows and as many."""
    frame = Frame(pd.DataFrame({"c": values}))
    column = recognise("c", frame.column(0), is_category)
    frame = frame if later is None else Frame(pd.DataFrame({"c": later}))
    many = column.read(frame.column(0))
    np.testing.assert_array_equal(read_columns([column], frame)[0], many)
    return column.kind, [None if np.isnan(each) else each for each in many.tolist()]


NOON = pd.Timestamp("1970-01-02 12:00")


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([" 1.5", "-2e3", "NA", "?", None], "number", [1.5, -2000, None, None, None]),
        (["TRUE", "false", ""], "number", [1, 0, None]),
        ([Decimal("0.25"), None], "number", [0.25, None]),
        ([dt.time(1, 2, 3), "7:30"], "number", [3723, 27_000]),
        (pd.to_timedelta(["90s", None]), "number", [90, None]),
        (
            ["1970-01-02", "1970/1/3", "1970-01-01T00:01:00Z", "n/a"],
            "moment",
            [86400, 172800, 60, None],
        ),
        ([NOON.tz_localize("Asia/Tokyo"), None], "moment", [129_600, None]),
        (["00501", "10001"], "category", [0, 1]),
        (pd.Categorical([30, 4, None]), "category", [1, 2, 0]),
        (["NA", "EU", None], "category", [2, 1, 0]),
        ([None, None], "empty", [None, None]),
    ],
)
def test_cells_mean_what_they_say(values, kind, expected):
    assert read(values) == (kind, expected)


def test_a_moment_in_another_zone_is_the_same_moment():
    tokyo = NOON.tz_localize("Asia/Tokyo")
    assert read([tokyo], [tokyo.tz_convert("America/Lima")]) == ("moment", [129_600])


def test_named_codes_match_across_dtypes():
    for later in ([7.0, 3.0, 5.0], ["7", "3", "5"], pd.Categorical([7, 3, 5])):
        assert read([3, 7], later, is_category=True) == ("category", [1, 0, 2])
    assert fitted(FRAME, categorical_features=["count"]).column_kinds_["count"] == "category"
    assert (
        fitted(FRAME.to_numpy(object), categorical_features=[1]).column_kinds_["x1"] == "category"
    )
    with pytest.raises(ValueError, match="'nowhere', which is no column"):
        fitted(FRAME, categorical_features=["nowhere"])


@pytest.mark.parametrize(
    "form",
    [
        "{n},5",
        "1,{n:03}.25",
        "1.{n:03},25",
        "${n}",
        "{n} €",
        "{n}%",
        "{n} kg",
        "({n})",
        "1 {n:03}",
        "01/02/19{n:02}",
        "1.2.19{n:02} 10:00",
        "3 March 19{n:02}",
        "Mar 3, 19{n:02}",
        "3:{n:02} PM",
    ],
)
def test_text_that_could_be_misread_is_refused_by_name(form):
    values = [form.format(n=n) for n in range(10, 50)]
    with pytest.raises(ValueError, match="column 'c' looks like numbers or dates"):
        read(values)
    assert read(values, is_category=True)[0] == "category"


def test_a_stray_word_among_numbers_is_named():
    with pytest.raises(ValueError, match="'unknown' cannot be read"):
        read([*map(str, range(100)), "unknown"])
    with pytest.raises(ValueError, match="column 'c' held numbers at fit, but has 'ten'"):
        read([1, 2], ["ten"])


@pytest.mark.parametrize("form", ["N{n}UA", "{n}B", "user_{n}", "{n} Main Street", "A-{n}"])
def test_names_with_digits_are_categories(form):
    assert read([form.format(n=n) for n in range(40)])[0] == "category"
