"""Rows grouped by which of their cells are observed."""

from typing import NamedTuple

import numpy as np

from crp_pymc._numba.simd import ROW_WIDTH, allocate_aligned


class Patterns(NamedTuple):
    """The rows that have some number of observed cells, sorted by which those are.

    Attributes
    ----------
    rows : array of shape (m,)
        Their indices. Pattern p has ``rows[starts[p]:starts[p + 1]]``.
    starts : array of shape (patterns + 1,)
    columns : array of shape (patterns, observed cells)
    points : array of shape (observed cells, at least m + ROW_WIDTH)
        The observed values, one row per column, so that a span reads consecutive rows.
    """

    rows: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    points: np.ndarray

    @property
    def size(self) -> int:
        """The number of observed cells in each row."""
        return self.columns.shape[1]


def group_by_pattern(x: np.ndarray) -> list[Patterns]:
    """Return a group for each number of observed cells that occurs in `x`, in increasing order."""
    observed = ~np.isnan(x)
    if observed.all():
        return [
            Patterns(
                np.arange(len(x)), np.array([0, len(x)]), np.arange(x.shape[1])[None], _transpose_points(x)
            )
        ]
    sizes, keys, groups = observed.sum(axis=1), np.packbits(observed, axis=1), []
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size)
        rows = rows[np.lexsort(keys[rows].T)]
        firsts = np.flatnonzero(np.append(True, (keys[rows[1:]] != keys[rows[:-1]]).any(axis=1)))
        columns = np.nonzero(observed[rows[firsts]])[1].reshape(len(firsts), size).copy()
        values = x[rows][observed[rows]].reshape(len(rows), size)
        groups.append(Patterns(rows, np.append(firsts, len(rows)), columns, _transpose_points(values)))
    return groups


def _transpose_points(values: np.ndarray) -> np.ndarray:
    # An odd number of tiles keeps a point's coordinates from evicting each other from the cache.
    points = allocate_aligned(values.shape[1], ROW_WIDTH * ((len(values) // ROW_WIDTH + 2) | 1))
    points[:, : len(values)] = values.T
    return points
