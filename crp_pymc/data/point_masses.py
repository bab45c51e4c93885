"""Find the values of a numeric column that are too frequent for a smooth density: zeros, limits, fills."""

import numpy as np
from scipy.special import pdtrc

_MIN_FREQUENCY_RATIO = 2
_MAX_INTERIOR_MASSES = 2
_FALSE_POSITIVE_RATE = 0.01


def count_values(column: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values of `column`, without NaN, and their frequencies."""
    is_present = ~np.isnan(column)
    if weights is None:
        return np.unique(column[is_present], return_counts=True)
    is_present &= weights > 0
    values, inverse = np.unique(column[is_present], return_inverse=True)
    return values, np.bincount(inverse, weights[is_present], len(values))


def find_point_masses(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return those of the sorted `values` that are significantly over twice as frequent as their neighbors.

    A value between the minimum and the maximum is also compared with the third most frequent such value.
    Heaps on many round numbers therefore stay in the continuous part, which needs their positions.
    """
    # A spike of fewer ties gains less likelihood than a component costs.
    is_frequent = counts > np.sqrt(counts.sum())
    if values.size < 2 or not is_frequent.any():
        return values[:0]
    padded = np.concatenate([[0], counts, [0]])
    reference = np.maximum(padded[:-2], padded[2:])
    if values.size - 2 > _MAX_INTERIOR_MASSES:
        rank = -1 - _MAX_INTERIOR_MASSES
        reference[1:-1] = np.maximum(reference[1:-1], np.partition(counts[1:-1], rank)[rank])
    expected = _MIN_FREQUENCY_RATIO * reference
    candidates = np.flatnonzero(is_frequent & (counts > expected))
    # One-sided Poisson test with a Bonferroni correction.
    p_values = pdtrc(counts[candidates] - 1, expected[candidates])
    return values[candidates[p_values < _FALSE_POSITIVE_RATE / values.size]]
