"""The column names that a model was trained on."""

from __future__ import annotations

from typing import Any, NamedTuple

from .arrays import column_names

Names = tuple[str, ...] | None


class Columns(NamedTuple):
    """Of X and of y. Each is None until a table with names has been trained on."""

    inputs: Names = None
    targets: Names = None

    def checked(self, X: Any, y: Any = None) -> Columns:
        """Raise if these tables' names differ. Returns the names that are known with them."""
        return Columns(_matched("X", self.inputs, X), _matched("y", self.targets, y))


def _matched(table: str, known: Names, given: Any) -> Names:
    names = column_names(given)
    if names is None or known is None or names == known:
        return known or names
    missing = [name for name in known if name not in names]
    unexpected = [name for name in names if name not in known]
    if missing or unexpected:
        cause = f"missing {missing}, unexpected {unexpected}"
    else:
        cause = f"the order must be {list(known)}"
    raise ValueError(f"{table}'s columns differ from those at fit: {cause}")
