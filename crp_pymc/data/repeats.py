"""Decide which identical rows are separate observations, and which are one observation with a frequency.

Rounding makes independent rows identical, about as often as the density of their neighbors predicts. Any
further repeats have probability 0 under a continuous density: as independent rows, they would each get a
component of no width. So those are sampled once, and carry a frequency.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import gammaln, pdtrc

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.data.rounding import merge_near_ties

_NEIGHBOR_COUNT, _MIN_NEIGHBOR_RANK = 10, 3
_MIN_FREQUENCY_RATIO = 4
_FALSE_DISCOVERY_RATE = 0.05
# The finest few columns bound the probability of a repeat, and keep the neighbor search fast.
_MAX_SEARCHED_COLUMNS = 6


class Repeats(NamedTuple):
    """How the rows that are sampled relate to those of the input.

    Attributes
    ----------
    sources : array of int
        For each sampled row, the input row that it copies.
    frequencies : array
        For each sampled row, the total weight of the input rows that it represents.
    representatives : array of int
        For each input row, a sampled row with its values, or -1 if its weight is 0.
    """

    sources: np.ndarray
    frequencies: np.ndarray
    representatives: np.ndarray


def find_repeats(
    x: np.ndarray | None, keys: np.ndarray, weights: np.ndarray | None, row_bytes: float
) -> Repeats | None:
    """Return the rows to sample, or None if they are the input's rows with frequency 1.

    `x` holds the standardized continuous columns, or is None if every repeat is a separate observation.
    Identical rows also agree in `keys`, the other columns. A sampled row needs `row_bytes` of memory.
    """
    frequencies = np.ones(len(keys)) if weights is None else weights
    rows = np.flatnonzero(frequencies)
    frequencies = frequencies[rows]
    counts, groups = np.maximum(np.rint(frequencies), 1), np.arange(len(rows))
    sampled_counts, row_frequencies = counts, frequencies / counts
    if x is not None and (counts.max() > 1 or not _has_distinct_column(x)):
        grids = [_locate_on_grid(column) for column in x[rows].T]
        groups = _number_distinct_rows([*grids, *keys[rows].T])
        totals = np.bincount(groups, counts)
        limits = _limit_repeats(grids, np.unique(groups, return_index=True)[1], totals)
        earlier_counts = pd.Series(counts).groupby(groups).cumsum().to_numpy() - counts
        sampled_counts = np.clip(limits[groups] - earlier_counts, 0, counts)
        shared_frequencies = np.bincount(groups, frequencies) / limits
        row_frequencies = np.where((limits < totals)[groups], shared_frequencies[groups], row_frequencies)
    if len(rows) == len(keys) and (sampled_counts == 1).all() and (row_frequencies == 1).all():
        return None
    check_memory_requirement(
        sampled_counts.sum() * row_bytes,
        f"Repeating the rows to {sampled_counts.sum():,.0f}, as `weights` asks,",
        "Divide `weights` by a constant.",
    )
    sampled_counts = sampled_counts.astype(np.int64)
    firsts, representatives = sampled_counts.cumsum() - sampled_counts, np.full(len(keys), -1)
    group_firsts = firsts[np.unique(groups, return_index=True)[1]]
    representatives[rows] = np.where(sampled_counts > 0, firsts, group_firsts[groups])
    return Repeats(rows.repeat(sampled_counts), row_frequencies.repeat(sampled_counts), representatives)


def _has_distinct_column(x: np.ndarray) -> bool:
    return any(np.diff(np.sort(column)).min(initial=1) > 1e-12 for column in x.T[:3])


def _number_distinct_rows(columns: list[np.ndarray]) -> np.ndarray:
    """Return a number for each row, which identical rows share, in order of first appearance."""
    groups = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        groups = pd.factorize(groups * len(values) + codes)[0]
        if groups[-1] == len(groups) - 1:
            break
    return groups


def _locate_on_grid(column: np.ndarray) -> np.ndarray:
    """Return the values in units of the grid to which the column could have been rounded."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) > 1:
        is_distinct = np.append(True, np.diff(values) > 1e-12)
        values, counts = merge_near_ties(
            values[is_distinct], np.add.reduceat(counts, np.flatnonzero(is_distinct))
        )
    gaps = np.diff(values)
    # Few values, or a transformed grid such as the logarithm of counts, have no empty cell between them.
    if len(values) <= _NEIGHBOR_COUNT or np.median(np.abs(np.diff(np.log(gaps)))) < np.log(1.5):
        steps = np.ones(len(gaps))
    else:
        # Rare values off the grid would subdivide its gaps.
        weights = np.minimum(counts[1:], counts[:-1])
        typical_gap = np.quantile(gaps, 0.25, weights=weights, method="inverted_cdf")
        is_typical = np.abs(gaps / typical_gap - 1) < 0.1
        is_grid = is_typical.sum() > 1 and np.average(is_typical, weights=weights) > 0.2
        steps = np.maximum(gaps / (typical_gap if is_grid else gaps.min()), 1)
    indices = np.searchsorted(values, column, "right") - 1
    return np.where(np.isnan(column), np.nan, np.append(0, steps.cumsum())[indices])


def _limit_repeats(grids: list[np.ndarray], first_rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return how many of each distinct row's `totals` are separate observations."""
    points = np.column_stack([grid[first_rows] for grid in grids])
    points = points[:, np.argsort(-np.nan_to_num(points).max(axis=0), kind="stable")[:_MAX_SEARCHED_COLUMNS]]
    is_observed, expected = ~np.isnan(points), totals.copy()
    for pattern in np.unique(is_observed[totals > 1], axis=0):
        candidates = np.flatnonzero(is_observed[:, pattern].all(axis=1))
        repeated = np.flatnonzero((totals > 1) & (is_observed == pattern).all(axis=1))
        if not pattern.any():
            continue
        # Rows that differ only in other columns share a grid cell.
        observed = points[np.ix_(candidates, pattern)]
        cells = _number_distinct_rows(list(observed.T))
        if cells.max() >= _NEIGHBOR_COUNT:
            occupied, counts = (
                observed[np.unique(cells, return_index=True)[1]],
                np.bincount(cells, totals[candidates]),
            )
            expected[repeated] = _estimate_cell_counts(points[np.ix_(repeated, pattern)], occupied, counts)
    p_values = np.where(totals > 1, pdtrc(np.maximum(totals - 2, 0), expected), 1)
    # Benjamini & Hochberg (1995), so that many rows which each repeat only once are detected together.
    ordered = np.sort(p_values)
    is_below = ordered <= _FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / len(ordered)
    is_excess = (p_values <= ordered[is_below].max(initial=-1)) & (totals > _MIN_FREQUENCY_RATIO * expected)
    return np.where(is_excess, np.maximum(np.rint(expected), 1), totals)


def _estimate_cell_counts(queries: np.ndarray, points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the largest number of rows per grid cell in the balls that reach each query's neighbors."""
    distances, neighbors = KDTree(points).query(queries, np.arange(2, _NEIGHBOR_COUNT + 2), eps=0.1)
    d, ranks = points.shape[1], np.arange(1, _NEIGHBOR_COUNT + 1)
    volumes = np.maximum(np.exp(d / 2 * np.log(np.pi) - gammaln(d / 2 + 1)) * distances**d, ranks)
    return (counts[neighbors].cumsum(axis=1) / volumes)[:, _MIN_NEIGHBOR_RANK - 1 :].max(axis=1)
