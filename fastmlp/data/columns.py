"""The column names that a model was trained on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .tables import column_names

Names = tuple[str, ...] | None


class Columns(NamedTuple):
    """Of X and of y. Each is None until a table with names has been trained on."""

    inputs: Names = None
    targets: Names = None

    def checked(self, X: Any, y: Any = None) -> Columns:
        """Raise if these tables' names differ. Returns the names that are known with them."""
        if type(X) is np.ndarray and (y is None or type(y) is np.ndarray):
            return self
        return self.merged(Columns(column_names(X), column_names(y)))

    def merged(self, other: Columns) -> Columns:
        """The names that either knows. Raises if they disagree."""
        return Columns(
            _matched("X", self.inputs, other.inputs), _matched("y", self.targets, other.targets)
        )


def _matched(table: str, known: Names, names: Names) -> Names:
    if known is None:
        return names
    if names is None or names == known:
        return known
    missing = [name for name in known if name not in names]
    unexpected = [name for name in names if name not in known]
    if missing or unexpected:
        cause = f"missing {missing}, unexpected {unexpected}"
    else:
        cause = f"the order must be {list(known)}"
    raise ValueError(f"{table}'s columns differ from those at fit: {cause}")
