"""What each column of a table holds, and reading it as such: one float64 for each row."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .cells import as_level, as_moment, as_number, is_ambiguous, reads
from .frames import Cells, Frame, Moments, RawColumn

FEW_LEVELS = 16  # so few distinct values do no harm as categories, whatever they look like
FEW_ROWS = 16  # these are read cell by cell
_CODE = re.compile(r"\d*")
_PADDED_CODE = re.compile(r"0\d+")  # such as a postal code


@dataclass
class Column:
    """A moment reads as seconds. A category reads as its level's place, or one more if unseen."""

    name: str
    kind: Literal["number", "moment", "category", "empty"]
    zone: str | None = None
    levels: list[str] = field(default_factory=list)  # sorted, so their order in a dtype is nothing

    @cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def read_cell(self, cell: Any) -> float:
        if self.kind == "category":
            return self._places.get(as_level(cell), len(self.levels))
        try:
            if self.kind == "number":
                return as_number(cell)
            return as_moment(cell, self.zone) if self.kind == "moment" else np.nan
        except ValueError:
            held = "numbers" if self.kind == "number" else "dates"
            raise ValueError(f"column {self.name!r} held {held} at fit, but has {cell!r}") from None

    def read(self, raw: RawColumn) -> np.ndarray:
        """Numbers keep their own dtype, so that they need no copy."""
        if isinstance(raw, Moments) and self.kind == "moment":
            return raw.seconds(self.zone)
        if isinstance(raw, np.ndarray) and self.kind == "number":
            return raw
        cells = _as_cells(raw)
        return np.array([self.read_cell(cell) for cell in cells.distinct], np.float64)[cells.places]


def _as_cells(raw: RawColumn) -> Cells:
    if isinstance(raw, Cells):
        return raw
    if isinstance(raw, Moments):
        values = raw.series.to_list()
        return Cells(values, np.arange(len(values)))
    distinct, places = np.unique(raw, return_inverse=True)
    return Cells(distinct.tolist(), places)


def recognise(name: str, raw: RawColumn, is_category: bool) -> Column:
    """`is_category` if the user says so."""
    if isinstance(raw, np.ndarray) and not is_category:
        return Column(name, "empty" if np.isnan(raw).all() else "number")
    if isinstance(raw, Moments) and not is_category:
        return Column(name, "moment", raw.zone)
    cells = _as_cells(raw)
    levels = sorted({as_level(cell) for cell in cells.distinct})
    if levels == [""]:
        return Column(name, "empty")
    if is_category or _are_codes(cells, levels):
        return Column(name, "category", levels=levels)
    if all(reads(as_number, cell) for cell in cells.distinct):
        return Column(name, "number")
    if all(reads(as_moment, cell) for cell in cells.distinct):
        return Column(name, "moment")
    _refuse_if_misread(name, cells)
    return Column(name, "category", levels=levels)


def _are_codes(cells: Cells, levels: list[str]) -> bool:
    """Whole numbers that a category dtype or leading zeros mark as mere names."""
    if not all(_CODE.fullmatch(level.removeprefix("-")) for level in levels):
        return False
    return cells.declared or any(_PADDED_CODE.fullmatch(level) for level in levels)


def _refuse_if_misread(name: str, cells: Cells) -> None:
    """Where most rows look like numbers or dates, categories would silently lose their order."""
    if len(cells.distinct) <= FEW_LEVELS:
        return
    counts = np.bincount(cells.places)
    step = len(cells.distinct) // 1000 + 1  # a sample is enough
    sample = list(zip(cells.distinct[::step], counts[::step], strict=True))
    plain = [reads(as_number, cell) or reads(as_moment, cell) for cell, _ in sample]
    alike = [ok or is_ambiguous(cell) for ok, (cell, _) in zip(plain, sample, strict=True)]
    if np.mean(alike) < 0.75:
        return
    numbers = sum(reads(as_number, cell) for cell, _ in sample)
    read = as_number if 2 * numbers > sum(plain) else as_moment
    odd = [cell for cell in cells.distinct if not reads(as_number, cell) and not reads(read, cell)]
    example = odd[0] if odd else next(c for c in cells.distinct if not reads(read, c))
    raise ValueError(
        f"column {name!r} looks like numbers or dates, but {example!r} cannot be read as one "
        "without guessing. Convert the column, or name it in categorical_features."
    )


def read_columns(columns: list[Column], frame: Frame) -> list[np.ndarray] | np.ndarray:
    """One array of all rows for each column."""
    if frame.shape[0] <= FEW_ROWS:
        rows = [list(map(Column.read_cell, columns, row)) for row in frame.rows()]
        return np.array(rows, np.float64).T
    return [column.read(frame.column(position)) for position, column in enumerate(columns)]
