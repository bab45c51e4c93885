"""The map from the scores to the columns, and its Gibbs update given the scores.

In standardized units, with a flat prior on `mean`:

    x_ij ~ Normal(mean_j + scores_i @ loadings[:, j], noise_j)
    noise_j ~ InvGamma(NOISE_SHAPE, NOISE_SCALE)
    loadings_hj ~ Normal(0, noise_j slab_variance_h) with probability fraction_h, and otherwise 0
    slab_variance_h ~ InvGamma(SLAB_SHAPE, SLAB_SCALE)

and `compute_fraction_prior` gives the prior of each factor's fraction.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_ndtr, ndtri_exp

from crp_pymc._numba.jit import inner, kernel
from crp_pymc._numba.random import draw_from_logs, draw_gamma, draw_normal
from crp_pymc._numba.simd import COMPONENT_WIDTH, broadcast_like, make_component_index, reduce_sum, where
from crp_pymc._numba.simd_math import exp, log
from crp_pymc.likelihoods.factor.matrices import add_scaled, pad_size
from crp_pymc.likelihoods.factor.rotations import rotate_factors

NOISE_SHAPE, NOISE_SCALE = 1.0, 0.05
SLAB_SHAPE, SLAB_SCALE = 1.0, 0.1
# One logarithm serves this many columns. Each lane then multiplies 16 terms, which cannot underflow.
_BLOCK_SIZE = 16 * COMPONENT_WIDTH


@dataclass(frozen=True)
class CenteredRows:
    """Complete rows less their column means, with each column's mean and sum of squares."""

    x: np.ndarray
    mean: np.ndarray
    sum_of_squares: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        """Center `values`, of shape (n, d)."""
        mean = values.mean(axis=0)
        x = values - mean
        return cls(x, mean, np.einsum("ij,ij->j", x, x))


@dataclass(frozen=True)
class ColumnParameters:
    """The parameters that all components share.

    Attributes
    ----------
    mean, noise : arrays of shape (d,)
    loadings : array of shape (rank, d)
    slab_variance : array of shape (rank,)
    """

    mean: np.ndarray
    noise: np.ndarray
    loadings: np.ndarray
    slab_variance: np.ndarray

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Read the entries of `state` that have the attributes' names."""
        return cls(*(np.asarray(state[name], float) for name in COLUMN_VARIABLES))

    def select(self, indices: np.ndarray) -> Self:
        """Return the parameters of some of the columns."""
        return replace(
            self, mean=self.mean[indices], noise=self.noise[indices], loadings=self.loadings[:, indices]
        )


COLUMN_VARIABLES = tuple(field.name for field in fields(ColumnParameters))


@cache
def compute_fraction_prior(column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of the fraction of the columns that load on a factor, and their log probabilities.

    The fraction is 1 with probability 1/2. Otherwise it is uniform, discretized in unit steps of its logit
    from about ``1 / column_count`` to ``1 - 1 / column_count``.
    """
    limit = int(np.log(column_count))
    fractions = expit(np.arange(-limit, limit + 1.0))
    weights = fractions * (1 - fractions)
    return np.append(fractions, 1.0), np.log(np.append(weights / weights.sum(), 1.0) / 2)


def sample_column_prior(rank: int, column_count: int, rng: np.random.Generator) -> ColumnParameters:
    """Draw the parameters from their prior. The mean, whose prior is flat, is 0."""
    fractions, log_prior = compute_fraction_prior(column_count)
    is_included = rng.random((rank, column_count)) < rng.choice(fractions, (rank, 1), p=np.exp(log_prior))
    noise = NOISE_SCALE / rng.standard_gamma(NOISE_SHAPE, column_count)
    slab_variance = SLAB_SCALE / rng.standard_gamma(SLAB_SHAPE, rank)
    loadings = is_included * rng.normal(0, np.sqrt(np.outer(slab_variance, noise)))
    return ColumnParameters(np.zeros(column_count), noise, loadings, slab_variance)


def estimate_column_parameters(rows: CenteredRows, scores: np.ndarray) -> ColumnParameters:
    """Return a starting point: the regression of the columns on `scores`."""
    scores = scores - scores.mean(axis=0)
    products = scores.T @ rows.x
    loadings = np.linalg.lstsq(scores.T @ scores, products)[0]
    residual = np.maximum(rows.sum_of_squares - np.einsum("hj,hj->j", loadings, products), 0)
    noise = (2 * NOISE_SCALE + residual) / (2 * NOISE_SHAPE + len(scores))
    return ColumnParameters(rows.mean, noise, loadings, SLAB_SCALE + np.mean(loadings**2 / noise, axis=1))


def sample_column_parameters(
    rows: CenteredRows,
    scores: np.ndarray,
    scale: np.ndarray,
    current: ColumnParameters,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ColumnParameters]:
    """Draw each factor's loadings, rotations of the factors, the noise, the slab variances and the mean.

    `scale` is that of the scores' base measure. Return the rotated scores and the parameters.
    """
    n, d = rows.x.shape
    score_mean = scores.sum(axis=0) / n
    centered = scores - score_mean
    gram, products = centered.T @ centered, centered.T @ rows.x
    loadings, noise, slab_variance = (
        current.loadings.copy(),
        current.noise.copy(),
        current.slab_variance.copy(),
    )
    fractions = _sample_loadings(
        gram, products, loadings, noise, slab_variance, *compute_fraction_prior(d), rng
    )
    transform = rotate_factors(gram, products, loadings, noise, slab_variance, fractions, scale, rng)
    residual_squares = rows.sum_of_squares + np.einsum("hj,hj->j", loadings, gram @ loadings - 2 * products)
    _sample_variances(residual_squares, n, loadings, noise, slab_variance, rng)
    mean = rows.mean - score_mean @ transform @ loadings + np.sqrt(noise / n) * rng.standard_normal(d)
    return scores @ transform, ColumnParameters(mean, noise, loadings, slab_variance)


@kernel
def _sample_loadings(
    gram: np.ndarray,
    products: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    slab_variance: np.ndarray,
    fraction_grid: np.ndarray,
    fraction_log_prior: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw each factor's fraction with its loadings integrated out, and then those. Return the fractions."""
    rank, d = loadings.shape
    fractions, log_weights = np.empty(rank), np.empty(pad_size(len(fraction_grid)))
    partial_products, probabilities = np.zeros(pad_size(d)), np.empty(pad_size(d))
    for h in range(rank):
        precision = gram[h, h] + 1 / slab_variance[h]
        for j in range(d):
            partial_products[j] = products[h, j]
        for g in range(rank):
            if g != h:
                add_scaled(partial_products, -gram[h, g], loadings[g], d)
        for j in range(d):
            probabilities[j] = partial_products[j] ** 2 / noise[j]
        # Each loading's probability of being nonzero if the fraction were 1/2.
        for start in range(0, d, COMPONENT_WIDTH):
            span = make_component_index(start)
            squares = where(span < d, probabilities[span], 0.0)
            odds = math.sqrt(precision * slab_variance[h]) * exp(squares * (-0.5 / precision))
            probabilities[span] = where(span < d, 1.0 / (1.0 + odds), 0.5)
        for index in range(len(fraction_grid)):
            log_likelihood = _compute_fraction_log_likelihood(fraction_grid[index], probabilities, d)
            log_weights[index] = fraction_log_prior[index] + log_likelihood
        fractions[h] = fraction = fraction_grid[draw_from_logs(rng, log_weights, len(fraction_grid))]
        for j in range(d):
            included, excluded = fraction * probabilities[j], (1 - fraction) * (1 - probabilities[j])
            loadings[h, j] = 0.0
            if rng.random() * (included + excluded) < included:
                error = math.sqrt(precision * noise[j]) * draw_normal(rng)
                loadings[h, j] = (partial_products[j] + error) / precision
    return fractions


@inner
def _compute_fraction_log_likelihood(fraction: float, probabilities: np.ndarray, column_count: int) -> float:
    """Each column's likelihood is divided by 1 + its Bayes factor, so that it cannot overflow."""
    totals = broadcast_like(0.0, make_component_index(0), 0)
    for block in range(0, column_count, _BLOCK_SIZE):
        product = broadcast_like(1.0, make_component_index(0), 0)
        for start in range(block, min(block + _BLOCK_SIZE, column_count), COMPONENT_WIDTH):
            product *= (2 * fraction - 1) * probabilities[make_component_index(start)] + (1 - fraction)
        totals += log(product)
    return reduce_sum(totals)


@kernel
def _sample_variances(
    residual_squares: np.ndarray,
    row_count: int,
    loadings: np.ndarray,
    noise: np.ndarray,
    slab_variance: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Draw `noise` with the mean integrated out, and then `slab_variance`."""
    rank, d = loadings.shape
    for j in range(d):
        count, squares = row_count - 1, max(residual_squares[j], 0.0)
        for h in range(rank):
            count += loadings[h, j] != 0
            squares += loadings[h, j] ** 2 / slab_variance[h]
        noise[j] = (NOISE_SCALE + 0.5 * squares) / draw_gamma(rng, NOISE_SHAPE + 0.5 * count)
    for h in range(rank):
        count, squares = 0, 0.0
        for j in range(d):
            count += loadings[h, j] != 0
            squares += loadings[h, j] ** 2 / noise[j]
        slab_variance[h] = (SLAB_SCALE + 0.5 * squares) / draw_gamma(rng, SLAB_SHAPE + 0.5 * count)


def sample_latent_values(
    recorded: np.ndarray,
    step: np.ndarray,
    scores: np.ndarray,
    columns: ColumnParameters,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `recorded` with a draw for each missing cell, and for each cell that is rounded to `step`."""
    means, sd = columns.mean + scores @ columns.loadings, np.sqrt(columns.noise)
    values = recorded.copy()
    if (rounded := np.flatnonzero(step)).size:
        centers, half_widths = (recorded - means)[:, rounded] / sd[rounded], step[rounded] / sd[rounded] / 2
        # Inverse transform sampling, on the mirror image in the lower tail, where logarithms are accurate.
        lower, upper = log_ndtr(-np.abs(centers) - half_widths), log_ndtr(-np.abs(centers) + half_widths)
        errors = ndtri_exp(upper + np.log1p(rng.random(centers.shape) * np.expm1(lower - upper)))
        values[:, rounded] = means[:, rounded] + sd[rounded] * np.where(centers > 0, -errors, errors)
    missing = np.nonzero(np.isnan(recorded))
    values[missing] = means[missing] + sd[missing[1]] * rng.standard_normal(len(missing[1]))
    return values


def compute_log_density_at_zero(rows: CenteredRows, columns: ColumnParameters) -> float:
    """Return the log density of all the rows if their scores were 0."""
    n = len(rows.x)
    squares = rows.sum_of_squares + n * (rows.mean - columns.mean) ** 2
    return -0.5 * float((squares / columns.noise + n * np.log(2 * np.pi * columns.noise)).sum())
