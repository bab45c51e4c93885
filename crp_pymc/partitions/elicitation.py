"""Choose alpha, or its Gamma prior, from what the user expects of K."""

from typing import Any

import numpy as np
from scipy.optimize import brentq

from crp_pymc._utils.validation import validate_finite, validate_integer
from crp_pymc.hyperpriors import Gamma
from crp_pymc.partitions.priors import PitmanYor

_LOG_ALPHA_RANGE = (-30.0, 60.0)
_LOG_SHAPE_RANGE = (np.log(0.05), np.log(1e6))
# The Dirichlet process is the limit of small discounts, which the formulas reach without cancellation.
_MIN_DISCOUNT = 1e-40
_EXACT_ROWS = 100
_NODE_COUNT = 32


def choose_alpha(n: int, mean_k: float, *, sd_k: float | None = None, discount: float = 0.0) -> float | Gamma:
    """Return the alpha, or the Gamma prior on alpha, under which n rows have a mean K of `mean_k`.

    K counts every occupied component, however small.

    Parameters
    ----------
    n : int
        The number of rows.
    mean_k : float
        The prior mean of K, between 1 and n.
    sd_k : float, optional
        The prior standard deviation of K. If it is given, the answer is a Gamma prior. It must exceed
        the spread that K has even when alpha is fixed.
    discount : float, default 0
        For `PitmanYor`.

    Returns
    -------
    float or Gamma
        To pass as ``DirichletProcess(alpha)``, or as ``PitmanYor(alpha, discount)``.

    Examples
    --------
    >>> round(choose_alpha(300, 5), 2)
    0.73
    """
    n, mean_k = validate_integer("n", n, minimum=2), validate_finite("mean_k", mean_k)

    def compute_moments(alpha: Any) -> tuple[float, float]:
        return _compute_k_moments(n, PitmanYor(alpha, discount))

    def match_mean(shape: float | None) -> Any:
        def make_alpha(log_mean: float) -> Any:
            return float(np.exp(log_mean)) if shape is None else Gamma(shape, shape / np.exp(log_mean))

        def compute_residual(log_mean: float) -> float:
            return compute_moments(make_alpha(log_mean))[0] - mean_k

        low, high = _LOG_ALPHA_RANGE
        return make_alpha(
            high if compute_residual(high) < 0 else brentq(compute_residual, low, high, xtol=1e-8)
        )

    minimum = compute_moments(np.exp(_LOG_ALPHA_RANGE[0]))[0]
    if not minimum < mean_k < n:
        raise ValueError(
            f"`mean_k` must lie strictly between {minimum:.4g} and n = {n:,}, not {mean_k:g}."
            + (" For fewer components, lower the discount." if discount and mean_k < n else "")
        )
    if sd_k is None:
        return match_mean(None)

    def compute_sd(log_shape: float) -> float:
        return compute_moments(match_mean(np.exp(log_shape)))[1]

    sd_k = validate_finite("sd_k", sd_k, positive=True)
    max_sd, min_sd = map(compute_sd, _LOG_SHAPE_RANGE)
    if not min_sd < sd_k < max_sd:
        raise ValueError(
            f"With a mean of {mean_k:g}, `sd_k` must lie between {min_sd:.3g}, which a fixed alpha gives, "
            f"and {max_sd:.3g}, not {sd_k:g}. Leave it out for a fixed alpha."
        )
    log_shape = brentq(lambda log_shape: compute_sd(log_shape) - sd_k, *_LOG_SHAPE_RANGE, xtol=1e-6)
    return match_mean(np.exp(log_shape))


def _compute_k_moments(n: int, prior: PitmanYor) -> tuple[float, float]:
    """With Y = K + alpha / discount, each row multiplies the means of Y and of Y (Y + 1) by a constant."""
    alpha, log_weights = prior.build_alpha_quadrature()
    nodes, node_weights = _compute_sum_nodes(n)
    discount = max(prior.discount, _MIN_DISCOUNT)
    ratio = discount / (alpha[:, None] + nodes)
    shifted = ratio / (1 + ratio)
    first_y, growth = 1 + alpha / discount, np.expm1(np.log1p(ratio) @ node_weights)
    means, mean_y = 1 + first_y * growth, first_y * (1 + growth)
    variances = mean_y * (
        mean_y * np.expm1(np.log1p(-(shifted**2)) @ node_weights) + np.expm1(np.log1p(shifted) @ node_weights)
    )
    weights = np.exp(log_weights)
    mean = weights @ means
    return mean, np.sqrt(max(weights @ (variances + (means - mean) ** 2), 0.0))


def _compute_sum_nodes(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights for a smooth sum over 1..n-1: its first terms, and then an integral."""
    exact = np.arange(1.0, min(n, _EXACT_ROWS))
    start, stop = np.log(len(exact) + 0.5), np.log(n - 0.5)
    nodes, weights = np.polynomial.legendre.leggauss(_NODE_COUNT)
    later = np.exp(start + (stop - start) * (nodes + 1) / 2)
    return np.append(exact, later), np.append(np.ones_like(exact), weights * later * (stop - start) / 2)
