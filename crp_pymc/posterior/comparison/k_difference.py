"""Test whether two autocorrelated runs have the same distribution of K."""

import numpy as np
from scipy.special import chdtrc

from crp_pymc.diagnostics import MIN_ESS, compute_mcse
from crp_pymc.posterior.comparison.k_runs import KRun

_EFFECTIVE_DRAWS_PER_BIN = 20
_EFFECTIVE_DRAWS_PER_BATCH = 10
_LEVEL_FRACTIONS = (0.9, 0.05, 0.05)


def compute_difference_p_value(first: KRun, second: KRun) -> float:
    """Return the p-value of "both runs sample the same distribution of K", or NaN for too few draws.

    A test of the whole distribution has most of the level. Tests of the mean and of the spread share the
    rest: they are the more sensitive to a smooth change over many values.
    """
    ess = np.array([first.convergence.ess_k, second.convergence.ess_k])
    if np.isnan(ess).any():
        return np.nan
    a, b = _merge_rare_values(first.k, second.k, ess)
    bins = np.arange(max(a.max(), b.max()) + 1)
    if bins.size == 1:
        return 1.0
    center = (a.mean() + b.mean()) / 2
    z_mean = _compute_z_score(a, b, ess)
    z_spread = _compute_z_score(np.abs(a - center), np.abs(b - center), ess) if bins.size > 2 else 0.0
    statistic = sum(_compute_z_score(a == j, b == j, ess) ** 2 for j in bins)
    covariance = _estimate_frequency_covariance(a, bins, ess[0]) + _estimate_frequency_covariance(
        b, bins, ess[1]
    )
    p_values = np.array(
        [_compute_sum_of_squares_tail(statistic, covariance), *chdtrc(1, [z_mean**2, z_spread**2])]
    )
    return float(min(1.0, np.min(p_values / _LEVEL_FRACTIONS)))


def _merge_rare_values(a: np.ndarray, b: np.ndarray, ess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Renumber K by bins of neighboring values, each common enough for a normal approximation."""
    values = np.union1d(a, b)
    a, b = np.searchsorted(values, a), np.searchsorted(values, b)
    frequencies = [np.bincount(k.ravel(), minlength=values.size) / k.size for k in (a, b)]
    # A run that rarely leaves one value overstates its ESS, so take the worse efficiency for both.
    min_ess = min(a.size, b.size) * np.min(ess / [a.size, b.size])
    min_frequency = _EFFECTIVE_DRAWS_PER_BIN / max(min_ess, MIN_ESS)
    bin_indices, full_bins, bin_frequency = [], 0, 0.0
    for frequency in np.mean(frequencies, axis=0):
        bin_indices.append(full_bins)
        bin_frequency += frequency
        if bin_frequency >= min_frequency:
            full_bins, bin_frequency = full_bins + 1, 0.0
    merged = np.minimum(bin_indices, full_bins - 1)
    return merged[a], merged[b]


def _compute_z_score(a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> float:
    """Return the difference of two means in standard errors, with the variance pooled as under the null."""
    means, variances = np.array([a.mean(), b.mean()]), np.array([a.var(), b.var()])
    sizes = np.array([a.size, b.size])
    varies = variances > 0
    draws_per_effective = np.ones(2)
    if varies.any():
        errors = np.array([compute_mcse(a), compute_mcse(b)])
        # A constant says nothing of its own autocorrelation, and borrows the other run's.
        draws_per_effective[:] = (sizes * errors**2)[varies] / variances[varies]
    pooled = np.average(variances + (means - np.average(means, weights=weights)) ** 2, weights=weights)
    return float((means[0] - means[1]) / np.sqrt(pooled * np.sum(draws_per_effective / sizes)))


def _estimate_frequency_covariance(k: np.ndarray, bins: np.ndarray, ess: float) -> np.ndarray:
    """Estimate the covariance of the bins' frequencies from batch means."""
    batches = np.array_split(k.ravel(), int(np.clip(ess / _EFFECTIVE_DRAWS_PER_BATCH, 4, 500)))
    frequencies = np.array([np.bincount(batch, minlength=bins.size) / batch.size for batch in batches])
    return np.cov(frequencies, rowvar=False) / len(batches)


def _compute_sum_of_squares_tail(statistic: float, covariance: np.ndarray) -> float:
    """Return P(sum of z² > statistic) for standard normals that are correlated as in `covariance`.

    This is Pearson's chi-square approximation, which matches three moments.
    """
    sd = np.sqrt(np.maximum(np.diag(covariance), np.finfo(float).tiny))
    correlation = covariance / np.outer(sd, sd)
    np.fill_diagonal(correlation, 1.0)
    eigenvalues = np.linalg.eigvalsh(correlation)
    c1, c2, c3 = (np.sum(eigenvalues**power) for power in (1, 2, 3))
    dof = c2**3 / c3**2
    return float(chdtrc(dof, max(0.0, dof + (statistic - c1) * np.sqrt(dof / c2))))
