"""The evidence for a density valley between two groups of components.

Rows are projected on the log odds between the two groups. Every likelihood defines that axis, and it is
one-dimensional for any number of columns. Between Gaussians of equal covariance it is linear in the row.
"""

import math

import numpy as np

from crp_pymc._numba.jit import inline, inner

# The histogram has a window around each group's center, each a third as wide as the distance between the
# centers, and the bins between the two windows.
_PEAK_BINS = 4
_VALLEY_BINS = 8
# The log odds at the center of a Gaussian that is four standard deviations from its neighbor.
_LINEAR_RANGE = 8
BIN_COUNT = 2 * _PEAK_BINS + _VALLEY_BINS


@inline
def linearize_log_odds(log_odds: float, component_size: float) -> float:
    """Return a coordinate that grows about linearly with a row's distance from a component of that size.

    Far from a component its log predictive density falls quadratically, which thins out the peaks. But it
    flattens again at log odds of the order of its size, so a small component needs no correction.
    """
    magnitude = abs(log_odds) + log_odds**2 / max(component_size, 4 * _LINEAR_RANGE)
    return math.copysign(2 * _LINEAR_RANGE * (math.sqrt(1 + magnitude / _LINEAR_RANGE) - 1), log_odds)


@inner
def compute_valley_score(
    log_odds: np.ndarray, weights: np.ndarray, low: float, high: float, histogram: np.ndarray
) -> float:
    """Return the z-score of the most significant valley of `log_odds` between centers `low` and `high`.

    A valley is a run of bins with a lower density than both peak windows, and its score is the smaller
    of the two comparisons. The result is 0 if there is none. `histogram`, of shape (2, `BIN_COUNT`), is
    scratch space.
    """
    if high <= low:
        return 0.0
    for j in range(BIN_COUNT):
        histogram[0, j] = histogram[1, j] = 0.0
    scale = (_PEAK_BINS + _VALLEY_BINS) / (high - low)
    for i in range(len(log_odds)):
        position = (log_odds[i] - low) * scale + _PEAK_BINS / 2
        if 0 <= position < BIN_COUNT:
            histogram[0, int(position)] += weights[i]
            histogram[1, int(position)] += weights[i] ** 2
    low_count, low_unit = _count_peak_rows(histogram, 0)
    high_count, high_unit = _count_peak_rows(histogram, BIN_COUNT - _PEAK_BINS)
    max_deviance = 0.0
    for start in range(_PEAK_BINS, _PEAK_BINS + _VALLEY_BINS):
        total = 0.0
        for stop in range(start + 1, _PEAK_BINS + _VALLEY_BINS + 1):
            total += histogram[0, stop - 1]
            deviance = _compute_deviance(low_count, total / low_unit, stop - start)
            if deviance > max_deviance:
                deviance = min(deviance, _compute_deviance(high_count, total / high_unit, stop - start))
                max_deviance = max(max_deviance, deviance)
    return math.sqrt(max_deviance)


@inline
def _count_peak_rows(histogram: np.ndarray, start: int) -> tuple[float, float]:
    """Return the effective number of rows in a peak window (Kish 1965), and the weight of one such row."""
    total = squares = 0.0
    for j in range(start, start + _PEAK_BINS):
        total, squares = total + histogram[0, j], squares + histogram[1, j]
    # The window is placed on one of its rows, which is therefore no evidence of a peak.
    return (total**2 / squares - 1, squares / total) if total > 0 else (0.0, 1.0)


@inline
def _compute_deviance(peak_count: float, valley_count: float, valley_bins: int) -> float:
    """Return the likelihood ratio statistic of two Poisson rates, or 0 unless the valley's is lower."""
    rate = (peak_count + valley_count) / (_PEAK_BINS + valley_bins)
    if valley_count >= rate * valley_bins:
        return 0.0
    deviance = peak_count * math.log(peak_count / (rate * _PEAK_BINS))
    if valley_count > 0:
        deviance += valley_count * math.log(valley_count / (rate * valley_bins))
    return 2 * deviance
