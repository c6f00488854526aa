"""Any table, as its columns: arrays of numbers, or the distinct Python values of the rest."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from ..data.sparse import is_sparse
from ..data.tables import column_names


class Cells(NamedTuple):
    """A column that is not plain numbers: row i holds `distinct[places[i]]`."""

    distinct: list[Any]
    places: np.ndarray
    declared: bool = False  # its dtype says that it holds categories


class Moments(NamedTuple):
    """A column of dates or of dates with times, in its library's own type."""

    series: Any

    @property
    def zone(self) -> str | None:
        return getattr(self.series.dtype, "time_zone", None)

    def seconds(self, zone: str | None) -> np.ndarray:
        """Since 1970 on the wall clock: that of `zone`, if both it and the column have one."""
        series = self.series
        if self.zone is not None:
            series = series.dt.convert_time_zone(zone) if zone else series
            series = series.dt.replace_time_zone(None)
        return _floats(series.dt.timestamp("us")) / 1e6


RawColumn = np.ndarray | Cells | Moments


def _floats(series: Any) -> np.ndarray:
    """With NaN for nulls."""
    return np.asarray(series.cast(nw.Float64).to_numpy(), np.float64)


def _cells(name: str, values: list[Any], declared: bool = False) -> Cells:
    try:
        index = {value: place for place, value in enumerate(dict.fromkeys(values))}
    except TypeError as error:
        raise TypeError(
            f"in column {name!r}, each argument must be a string, a number or a date: {error}"
        ) from None
    return Cells(list(index), np.fromiter(map(index.__getitem__, values), np.intp), declared)


class Frame:
    """A pandas, Polars or Arrow table, or anything that makes a 2-D array."""

    def __init__(self, given: Any, title: str = "X") -> None:
        self.given = given
        self.names = column_names(given)  # None for an array
        self._table: Any = None
        self._array: Any = None
        if self.names is None:
            self._array = _as_array(given, title)
        elif len(set(self.names)) < len(self.names):
            repeated = sorted({name for name in self.names if self.names.count(name) > 1})
            raise ValueError(f"{title} has several columns named {repeated}")
        self.shape: tuple[int, ...] = (given if self.names else self._array).shape
        for count, what in zip(self.shape, ("sample", "feature"), strict=True):
            if count == 0:
                raise ValueError(
                    f"{title} has 0 {what}(s) (shape={self.shape}) "
                    "while a minimum of 1 is required."
                )

    def name(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    @property
    def table(self) -> Any:
        if self._table is None:
            self._table = nw.from_native(self.given, eager_only=True)
        return self._table

    def rows(self) -> list[Any]:
        """As Python values. For a few rows that is much quicker than column by column."""
        if self.names is None:
            dates = self._array.dtype.kind in "mM"  # finer ones than µs would become integers
            return self._array.astype(
                self._array.dtype.str[:3] + "[us]" if dates else object
            ).tolist()
        if hasattr(type(self.given), "iloc"):  # pandas walks its rows slowly
            # The quickest way, but a row of only numbers becomes floats, which round long codes.
            if self.shape[0] == 1 and (row := self.given.iloc[0]).dtype == object:
                return [row.tolist()]
            return self.given.to_numpy(object).tolist()
        return self.table.rows()

    def column(self, position: int) -> RawColumn:
        name = self.name(position)
        if self.names is None:
            values = self._array[:, position]
            if values.dtype.kind in "biuf":
                return values
            if values.dtype.kind in "mM":
                values = values.astype(values.dtype.str[:3] + "[us]")
            return _cells(name, values.tolist())
        series = self.table[:, position]
        dtype = series.dtype
        if dtype.is_float() or (dtype.is_integer() and series.null_count() == 0):
            values = series.to_numpy()
            if values.dtype.kind in "iuf":
                return values
        if dtype in (nw.Datetime, nw.Date):
            return Moments(series)
        return _cells(name, series.to_list(), declared=dtype in (nw.Categorical, nw.Enum))


def _as_array(given: Any, title: str) -> np.ndarray:
    if is_sparse(given):
        raise TypeError(
            f"{title} is sparse, and a table is dense: use MLPClassifier or MLPRegressor"
        )
    if hasattr(type(given), "collect"):
        raise ValueError(f"{title} is a lazy frame: collect it first")
    if np.ma.isMaskedArray(given):
        given = np.where(np.ma.getmaskarray(given), np.array(None), given.data)
    array = np.asarray(given)
    if array.dtype.kind in "US" and not isinstance(given, np.ndarray):
        array = np.array(given, object)  # NumPy has turned any numbers into text
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {title} must hold real numbers")
    if array.ndim != 2:
        raise ValueError(
            f"{title} must be a table or a 2D array, not of shape {array.shape}. Reshape your data."
        )
    return array
