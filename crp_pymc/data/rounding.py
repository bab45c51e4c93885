"""Infer the step to which each continuous column was rounded, from its ties."""

import math

import numpy as np

from crp_pymc.data.point_masses import count_values

# Rounding is negligible if few of the pairs of values within _WINDOW_STEPS of each other are ties.
# The fraction is 1/41 under a flat density, and 1/30 under a Normal whose standard deviation is 10 steps.
_WINDOW_STEPS = 20
_NEGLIGIBLE_TIE_FRACTION = 1 / 30
_MIN_ROWS_FOR_SIGNIFICANCE = 50
_MAX_SEPARATE_POINTS = 10
_HEAVY_TIE_COUNT = 5
# In standard deviations. The intervals of two groups, which are at least 2 apart, must not overlap.
_MAX_UNEVEN_STEP = 1.5
# In standard deviations. It covers arithmetic in float32.
_ARITHMETIC_ERROR = 1e-4


def infer_rounding_steps(x: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the step of each column of standardized `x`, or 0 where it is negligible.

    `weights` are the rows' frequencies. Point masses must have been replaced by NaN.
    """
    histograms = [count_values(column, weights) for column in x.T]
    tie_probabilities = [counts @ (counts - 1.0) / max(counts.sum(), 1.0) ** 2 for _, counts in histograms]
    duplicates_per_row = (len(x) if weights is None else weights.sum()) * math.prod(tie_probabilities)
    # However fine the grid, a component of identical rows would collapse a learned scale.
    return np.array([_infer_step(*histogram, duplicates_per_row > 1) for histogram in histograms])


def _infer_step(values: np.ndarray, counts: np.ndarray, has_duplicate_rows: bool) -> float:
    if values.size == 0 or counts.max() <= 1:
        return 0.0
    if values.size == 1:
        return 1.0
    values, counts = merge_near_ties(values, counts)
    step = _estimate_spacing(values, counts)
    return step if has_duplicate_rows or _are_ties_frequent(values, counts, step) else 0.0


def _estimate_spacing(values: np.ndarray, counts: np.ndarray) -> float:
    """Return the step of a regular grid, or else a width that covers the gaps between adjacent values."""
    distinct_count, typical_count = values.size, _compute_quantile(counts, counts, 0.5)
    # Rare values off the grid would subdivide its gaps.
    is_common, all_gaps = counts > typical_count / 10, np.diff(values)
    if is_common.sum() > 2:
        values, counts = values[is_common], counts[is_common]
    gaps, weights = np.diff(values), np.minimum(counts[1:], counts[:-1])
    step = _compute_quantile(gaps, weights, 0.25)
    is_step = np.abs(gaps - step) < 0.01 * step
    if is_step.sum() > 1 and weights @ is_step >= weights.sum() / 3:
        return step
    # Heaping on round numbers leaves the other values of a regular grid rare.
    if np.mean(all_gaps < 1.01 * all_gaps.min()) > 0.5 and all_gaps.size >= _MAX_SEPARATE_POINTS:
        return all_gaps.min()
    # A transformed grid, such as the logarithm of counts, is still locally regular.
    is_locally_regular = gaps.size > 3 and np.median(np.abs(np.diff(np.log(gaps)))) < math.log(1.5)
    if distinct_count <= _MAX_SEPARATE_POINTS and not is_locally_regular:
        # Intervals that touch would join separate points into one component.
        return gaps.min() / 10
    if typical_count < _HEAVY_TIE_COUNT:
        return step
    # A frequent value gets a component of its own unless its interval overlaps those of its neighbors.
    return min(2.5 * _compute_quantile(gaps, weights, 0.9), _MAX_UNEVEN_STEP)


def merge_near_ties(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge values that differ only by floating-point error, as differences of rounded numbers do."""
    gaps = np.diff(values)
    is_distinct = gaps > _ARITHMETIC_ERROR
    if is_distinct.all() or is_distinct.sum() < 2 or values.size > 0.9 * counts.sum():
        return values, counts
    if gaps[is_distinct].min() < 100 * gaps[~is_distinct].max():
        return values, counts
    starts = np.flatnonzero(np.append(True, is_distinct))
    return values[starts], np.add.reduceat(counts, starts)


def _are_ties_frequent(values: np.ndarray, counts: np.ndarray, step: float) -> bool:
    cumulative = np.append(0, counts.cumsum())
    radius = (_WINDOW_STEPS + 0.4321) * step  # Off the grid, so that rounding error cannot change a count.
    lower, upper = np.searchsorted(values, [values - radius, values + radius])
    tied_pairs, nearby_pairs = counts @ (counts - 1.0), counts @ (cumulative[upper] - cumulative[lower] - 1.0)
    # With few rows, even ties that arise by chance can collapse a learned scale.
    margin = 2 * np.sqrt(2 * tied_pairs) * (cumulative[-1] > _MIN_ROWS_FOR_SIGNIFICANCE)
    return tied_pairs - margin > _NEGLIGIBLE_TIE_FRACTION * nearby_pairs


def _compute_quantile(values: np.ndarray, weights: np.ndarray, q: float) -> float:
    # np.quantile with weights takes ten times as long on short columns, of which there may be thousands.
    order = values.argsort()
    cumulative = weights[order].cumsum()
    return values[order[cumulative.searchsorted(q * cumulative[-1])]]
