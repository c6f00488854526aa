"""Reading the frames and series of any table library, through Narwhals.

A library's own conversion to NumPy may turn a null into a plausible number: a missing category
becomes -2**63 in pandas, and another category in Arrow. So only columns of plain numbers are
converted in bulk. Any other column is first asked for its nulls.
"""

from typing import Any

import numpy as np

from .reals import as_numbers, place

# Narwhals' types in which a null can only become NaN, an object or an error.
_PLAIN_TYPES = frozenset(
    ["Boolean", "Float32", "Float64"]
    + [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
)
MANY_COLUMNS = 64


def is_tabular(kind: type) -> bool:
    """Whether this may be a class of frames or series. Narwhals is imported only for those."""
    # Ask the class: on a DataFrame itself, any column's name is an attribute.
    return hasattr(kind, "columns") or hasattr(kind, "null_count") or hasattr(kind, "isna")


def column_names(given: Any) -> tuple[str, ...] | None:
    """A frame's column names, as text. A series has none, since one column has no order."""
    kind = type(given)
    if kind is np.ndarray or not hasattr(kind, "columns") or not hasattr(kind, "__array__"):
        return None
    names = given.column_names if hasattr(kind, "column_names") else given.columns
    return tuple(map(str, names)) or None


def require_complete(name: str, given: Any) -> None:
    """Raise if `given` is a frame or a series with a null or a NaN. Its columns may hold text."""
    if type(given) is np.ndarray or not is_tabular(type(given)):
        return
    table = _Table.open(name, given)
    if table is not None and table.plain_numbers() is None:
        for position in range(table.width):
            table.complete_column(position)


def read_table(name: str, given: Any) -> np.ndarray | None:
    """A frame's or a series' real numbers. None if Narwhals does not know the class."""
    table = _Table.open(name, given)
    if table is None:
        return None
    if (array := table.plain_numbers()) is not None:
        return array
    columns = [table.real_column(position) for position in range(table.width)]
    return columns[0] if table.is_series else np.stack(columns).T


def _with_distinct_names(frame: Any, count: int) -> Any:
    """Narwhals refuses a name that occurs twice, which pandas and Arrow allow."""
    names = [str(position) for position in range(count)]
    if hasattr(type(frame), "rename_columns"):
        return frame.rename_columns(names)
    return frame.set_axis(names, axis="columns")


def _holds_nan(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and bool(np.isnan(array.min(initial=0)))


class _Table:
    """`wrapped` is a Narwhals frame or series. `name` and `labels` are what errors call it."""

    def __init__(self, name: str, wrapped: Any, labels: tuple[str, ...] | None) -> None:
        self.name = name
        self.wrapped = wrapped
        self.labels = labels
        self.is_series = len(wrapped.shape) == 1
        self.width = 1 if self.is_series else wrapped.shape[1]

    @classmethod
    def open(cls, name: str, given: Any) -> "_Table | None":
        import narwhals.stable.v2 as nw

        if hasattr(type(given), "compute"):  # Dask, whose rows keep their order
            given = given.compute()
        labels = column_names(given)
        if labels is not None and len(set(labels)) < len(labels):
            given = _with_distinct_names(given, len(labels))

        wrapped = nw.from_native(given, allow_series=True, pass_through=True)
        if isinstance(wrapped, nw.LazyFrame):
            # Two queries, for X and for y, need not give their rows in the same order.
            raise ValueError(f"{name} is a lazy frame: collect it first")
        if isinstance(wrapped, (nw.DataFrame, nw.Series)):
            return cls(name, wrapped, labels)
        if not hasattr(type(given), "__arrow_c_array__"):
            return None
        if labels is None:  # an Arrow array
            return cls(name, nw.new_series("", given, backend="pyarrow"), None)
        return cls(name, nw.from_arrow(given, backend="pyarrow"), labels)  # a record batch

    def _dtypes(self) -> list[Any]:
        """Each at least once. Narwhals takes microseconds to translate that of a pandas column."""
        if self.is_series:
            return [self.wrapped.dtype]
        table, native = self.wrapped, self.wrapped.to_native()
        if self.width > MANY_COLUMNS and hasattr(type(native), "dtypes"):
            one_of_each = {dtype: position for position, dtype in enumerate(native.dtypes)}
            table = table[:, list(one_of_each.values())]
        return table.schema.dtypes()

    def plain_numbers(self) -> np.ndarray | None:
        """All values at once, often with no copy. None if the columns need a closer look."""
        if self.width == 0:
            return np.empty(self.wrapped.shape)
        types = {type(dtype).__name__ for dtype in self._dtypes()}
        if not types <= _PLAIN_TYPES:
            return None
        try:
            if len(types) == 1:
                array = self.wrapped.to_numpy()
            else:
                array = np.asarray(self.wrapped, np.float64)
        except (TypeError, ValueError):  # a null that has no float
            return None
        if array.dtype.kind == "O" or _holds_nan(array):
            return None
        return array

    def complete_column(self, position: int) -> np.ndarray:
        """The values of one column, of any type, if none is missing."""
        column = self._column(position)
        missing = column.is_null().to_numpy()
        if not missing.any():
            if str(column.dtype) in ("Int128", "UInt128"):  # NumPy has no such types
                values = np.array(column.to_list(), np.float64)
            else:
                values = column.to_numpy()
            if not _holds_nan(values):
                return values
            missing = np.isnan(values)
        row = np.argwhere(missing)[0, 0]
        cell = place(self.name, [row] if self.is_series else [row, position])
        label = self._label(position)
        where = "" if label is None else f" in column {label!r}"
        raise ValueError(f"{cell} is NaN or null, a missing value{where}; fill it or drop its row")

    def real_column(self, position: int) -> np.ndarray:
        values = self.complete_column(position)
        label = self._label(position)
        title = self.name if label is None else f"{self.name}'s column {label!r}"
        column = self._column(position)
        nested = values.ndim > 1 and not self.is_series
        if nested or column.dtype.is_temporal():
            held = getattr(column.to_native(), "dtype", column.dtype)  # in its library's words
            raise ValueError(f"{title} holds {held}; it must hold real numbers")

        def locate(index: tuple[int, ...]) -> str:
            cell = place(self.name, index if self.is_series else [*index, position])
            return cell if label is None else f"in column {label!r}, {cell}"

        return as_numbers(title, values, locate)

    def _column(self, position: int) -> Any:
        return self.wrapped if self.is_series else self.wrapped[:, position]

    def _label(self, position: int) -> str | None:
        if self.labels is not None:
            return self.labels[position]
        return None if self.wrapped.name in (None, "") else str(self.wrapped.name)
