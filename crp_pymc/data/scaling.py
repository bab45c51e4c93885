"""Each column's center and spread, estimated without its outliers."""

import numpy as np

_OUTLIER_IQR_MULTIPLE = 20
# Proportions that should sum to 1 differ from it by a few units in the last place.
_CONSTANT_ULPS = 8


def is_outlier(column: np.ndarray) -> np.ndarray:
    """Flag the values that lie many interquartile ranges outside the quartiles of the distinct values."""
    distinct = np.unique(column[~np.isnan(column)])
    if distinct.size < 4:
        return np.zeros(column.shape, dtype=bool)
    low, high = distinct[distinct.size // 4], distinct[-1 - distinct.size // 4]
    margin = _OUTLIER_IQR_MULTIPLE * (high - low)
    return (column < low - margin) | (column > high + margin)


def is_constant(values: np.ndarray) -> bool:
    """Return whether `values`, which hold no NaN, are empty or equal up to floating-point error."""
    return values.size == 0 or np.ptp(values) <= _CONSTANT_ULPS * np.spacing(np.abs(values[0]))


def compute_center_and_spread(column: np.ndarray) -> tuple[float, float]:
    """Return the mean and standard deviation of the values that are neither missing nor outliers."""
    inliers = column[~np.isnan(column) & ~is_outlier(column)]
    if inliers.size == 0:
        return 0.0, 0.0
    if is_constant(inliers):
        return float(inliers[0]), 0.0
    # Shifting and scaling first keeps the squares in range.
    shifted = inliers - inliers[0]
    max_magnitude = np.abs(shifted).max()
    return float(inliers[0] + max_magnitude * (shifted / max_magnitude).mean()), float(
        max_magnitude * (shifted / max_magnitude).std()
    )
