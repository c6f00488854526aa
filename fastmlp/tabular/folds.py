"""Which rows each member of the ensemble leaves out."""

import numpy as np

LEAST_ROWS = 20  # with fewer distinct rows, none can be spared


def stratified_folds(targets: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Rows are dealt out in order of their targets, so each fold gets its share of each class."""
    order = random.permutation(len(targets))
    order = order[np.argsort(targets[order], kind="stable")]
    folds = np.empty(len(targets), np.intp)
    folds[order] = np.arange(len(targets)) % count
    return folds


def grouped_folds(groups: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Whole groups, the largest first, each to the fold that has the fewest rows so far."""
    sizes = np.bincount(groups)
    order = random.permutation(np.flatnonzero(sizes))
    if len(order) < 2:
        raise ValueError("groups must hold at least two different values")
    filled, folds = [0] * min(count, len(order)), np.empty(len(sizes), np.intp)
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        folds[group] = emptiest = filled.index(min(filled))
        filled[emptiest] += int(sizes[group])
    return folds[groups]


def few_distinct_rows(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """If there are too few for folds: one row of each kind, and the kind of each row."""
    for rows in (slice(10 * LEAST_ROWS), slice(None)):  # the first few usually settle it
        kinds = np.zeros(len(columns[0][rows]), np.intp)
        for column in columns:
            distinct, places = np.unique(column[rows], return_inverse=True)
            pairs = kinds * len(distinct) + places
            _, first, kinds = np.unique(pairs, return_index=True, return_inverse=True)
            if len(first) >= LEAST_ROWS:
                return None
    return first, kinds
