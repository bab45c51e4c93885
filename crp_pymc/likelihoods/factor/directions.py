"""Choose the rank and the initial scores, at a cost linear in the columns.

Principal components find the directions that many columns share. They miss a direction that a few columns
hold, so those are searched for among the residuals.
"""

import math

import numpy as np

ROWS_PER_FACTOR = 5
MAX_RANK = 50
_MAX_SPARSE_DIRECTIONS = 5
_MAX_SEED_COLUMNS = 1_000
_MAX_SPECTRUM_ROWS = 1_000
# The 0.999 quantile of the Tracy-Widom distribution for real matrices.
_TRACY_WIDOM_QUANTILE = 3.27
_MIN_VARIANCE = 1e-6
# What a sparse direction needs beyond the number of tests.
_MIN_LIKELIHOOD_RATIO = 10.0
_HISTOGRAM_LIMIT, _BINS_PER_SD = 4, 4


def fill_latent_values(x: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return `x` with 0 for each missing cell, and each rounded cell at a fixed random point of its step."""
    if step.any():
        x = x + step * np.random.default_rng(0).uniform(-0.5, 0.5, x.shape)
    return np.nan_to_num(x)


def find_initial_scores(x: np.ndarray, rank: int | None = None) -> np.ndarray:
    """Return standardized scores of shape (n, rank) for the complete rows `x`.

    By default the rank is the number of directions that stand out from noise: at least 1, and at most
    `MAX_RANK`, one for every `ROWS_PER_FACTOR` rows, and what a full covariance needs.
    """
    n, d = x.shape
    x = _standardize(x)
    limit = max(rank or 1, min(MAX_RANK, n // ROWS_PER_FACTOR, _compute_saturated_rank(d)))
    components, axes = _find_principal_components(x, limit)
    dense_count = len(axes)
    sparse_limit = min(_MAX_SPARSE_DIRECTIONS, limit - min(dense_count, limit // 2))
    sparse = _find_sparse_directions(x, components[:, :dense_count], axes, sparse_limit)
    if sparse.size:
        # A weak principal component can be a noisy copy of a sparse direction.
        dense_count = min(dense_count, len(_find_principal_components(_remove_span(x, sparse), limit)[1]))
        sparse = _remove_span(sparse, components[:, :dense_count])
    count = rank or max(1, min(limit, dense_count + sparse.shape[1]))
    return _standardize(np.hstack([sparse, components])[:, :count])


def compute_embedding_weights(scores: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Return each factor's weight in the distances between rows, with a mean square of 1.

    With equal weights, dozens of unimodal factors hide the few that separate clusters from every initial
    partition. So a weight grows with the norm of the factor's loadings, and with the valley in its scores.
    """
    norms = np.sqrt(np.vecdot(loadings, loadings) + _MIN_VARIANCE)
    weights = norms * (1 + _score_valleys(_standardize(scores)) ** 2 / 2)
    return weights / np.sqrt(np.mean(weights**2))


def _compute_saturated_rank(column_count: int) -> int:
    """Return the lowest rank with as many parameters as a full covariance: Ledermann's bound, rounded up."""
    return math.ceil(column_count + (1 - math.sqrt(8 * column_count + 1)) / 2)


def _remove_span(x: np.ndarray, directions: np.ndarray) -> np.ndarray:
    basis = np.linalg.qr(directions)[0]
    return x - basis @ (basis.T @ x)


def _standardize(x: np.ndarray) -> np.ndarray:
    x = x - x.mean(axis=0)
    x /= np.sqrt(np.maximum(np.einsum("ij,ij->j", x, x) / len(x), np.finfo(float).tiny))
    return x


def _find_principal_components(x: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `limit` leading components, and the axes of those that exceed what noise would give.

    The test needs columns of equal noise, so they are reweighted each time that the count doubles.
    """
    sample, weights, count = x[:: -(-len(x) // _MAX_SPECTRUM_ROWS)], np.ones(x.shape[1]), 0
    sample = sample - sample.mean(axis=0)
    total = np.einsum("ij,ij->j", sample, sample)
    while True:
        eigenvalues, axes = _decompose(sample * weights, limit)
        detected = min(_count_signal_eigenvalues(eigenvalues, len(sample) - 1, x.shape[1]), limit)
        if detected <= count:
            return x @ (axes * weights).T, axes[:detected]
        count = min(detected, 2 * count + 1)
        squared_axes = axes[:count] ** 2
        residual = total - eigenvalues[:count] @ squared_axes / weights**2
        variance = residual / len(sample) / np.maximum(1 - squared_axes.sum(axis=0), _MIN_VARIANCE)
        weights = np.clip(variance, _MIN_VARIANCE, 1) ** -0.5


def _decompose(x: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return all squared singular values of `x` in descending order, and up to `limit` right vectors."""
    is_wide = x.shape[0] < x.shape[1]
    eigenvalues, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    eigenvalues, vectors = np.maximum(eigenvalues[::-1], _MIN_VARIANCE), vectors[:, ::-1][:, :limit].T
    return eigenvalues, vectors @ x / np.sqrt(eigenvalues[:limit, None]) if is_wide else vectors


def _count_signal_eigenvalues(eigenvalues: np.ndarray, n: int, d: int) -> int:
    """Test each eigenvalue in turn against the largest of white noise (Johnstone 2001)."""
    removed = np.arange(max(min(n, d) - 1, 0))
    root_n, root_d = np.sqrt(n - removed), np.sqrt(d - removed)
    noise = eigenvalues[::-1].cumsum()[::-1][removed] / (root_n * root_d) ** 2
    width = (root_n + root_d) * (1 / root_n + 1 / root_d) ** (1 / 3)
    is_signal = eigenvalues[removed] > noise * ((root_n + root_d) ** 2 + _TRACY_WIDOM_QUANTILE * width)
    return int(np.argmin(np.append(is_signal, False)))


def _find_sparse_directions(x: np.ndarray, dense: np.ndarray, axes: np.ndarray, limit: int) -> np.ndarray:
    """Return directions that `dense` lacks: a column with a valley, or a few that are correlated.

    Each column is averaged with those that are significantly correlated with it, and the average with the
    deepest valley is taken first. Both tests allow for the number of columns.
    """
    (n, d), found = x.shape, x[:, :0]
    # Removing a direction makes the residuals correlated: a dense one as its axis predicts, and a sparse one
    # in its own columns, which then no longer count.
    axes = (axes / np.sqrt(np.maximum(1 - (axes**2).sum(axis=0), _MIN_VARIANCE))).astype(np.float32)
    is_unused = np.ones(d, dtype=bool)
    while found.shape[1] < limit and (df := n - 2 - dense.shape[1] - found.shape[1]) > 0:
        residuals = _remove_span(x, np.hstack([dense, found]))
        variances = np.einsum("ij,ij->j", residuals, residuals) / n
        weights = (variances > _MIN_VARIANCE) / np.sqrt(variances + _MIN_VARIANCE**2)
        residuals = (residuals * weights).astype(np.float32)
        seeds = np.argsort(-_score_valleys(residuals))[:_MAX_SEED_COLUMNS]
        correlations = residuals[:, seeds].T @ residuals / n
        excess = correlations + axes[:, seeds].T @ axes
        # The likelihood ratio of a correlation r is (1 - r**2) ** (-df / 2).
        correlations[
            np.minimum(correlations**2, excess**2)
            < 1 - (_MIN_LIKELIHOOD_RATIO * d * len(correlations)) ** (-2 / df)
        ] = 0
        directions = _standardize(residuals @ correlations.T)
        valleys = _score_valleys(directions)
        is_significant = np.count_nonzero(correlations[:, is_unused], axis=1) > 1
        is_significant |= valleys**2 / 2 > np.log(_MIN_LIKELIHOOD_RATIO * d)
        if not is_significant.any():
            break
        best = np.where(is_significant, valleys, -1).argmax()
        found = np.column_stack([found, x @ (weights * correlations[best])])
        is_unused &= correlations[best] == 0
    return found


def _score_valleys(x: np.ndarray) -> np.ndarray:
    """Return the z score of the deepest valley in each standardized column's histogram.

    Skewness, heavy tails and single outliers make no valley, so they make no factor.
    """
    bin_count, d = 2 * _HISTOGRAM_LIMIT * _BINS_PER_SD, x.shape[1]
    bins = np.clip((x + _HISTOGRAM_LIMIT) * _BINS_PER_SD, 0, bin_count - 1).astype(np.int32)
    counts = np.bincount((bins * d + np.arange(d, dtype=np.int32)).ravel(), minlength=bin_count * d).reshape(
        -1, d
    )
    counts = counts[1:] + counts[:-1]
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return ((peaks - counts) / np.sqrt(np.maximum(peaks + counts, 1))).max(axis=0)
