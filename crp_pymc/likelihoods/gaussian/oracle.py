"""The marginal likelihood of every subset of a few rows, in NumPy.

It shares no code with the samplers, so that each checks the other. Rows are whitened, which makes the
prior mean 0 and the prior scale I, and are added one at a time, which avoids differences of large sums.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import betaln, gammaln

from crp_pymc.likelihoods.gaussian.standard import StandardBase

_ROWS_PER_BATCH = 10


class _Posteriors(NamedTuple):
    """The conjugate posteriors of a batch of subsets, along the first axis."""

    size: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray
    """For "full", the upper Cholesky factor of the scale. Otherwise, each column's sum of squares."""


def compute_subset_log_marginals(x: np.ndarray, base: StandardBase) -> np.ndarray:
    """Return the log density of each subset of the rows of `x` as one component, indexed by bit mask."""
    n, d = x.shape
    if base.kind == "full":
        root = np.linalg.cholesky(base.scale)
        rows, sd = solve_triangular(root, (x - base.mean).T, lower=True).T, np.diag(root)
        # Whitened rows can be rotated freely, and n of them span at most n dimensions.
        rows = np.linalg.qr(rows.T, mode="r").T if d > n else rows
        scatter = np.eye(rows.shape[1])[None]
    else:
        sd = np.broadcast_to(np.sqrt(base.scale), d)
        rows, scatter = (x - base.mean) / sd, np.zeros((1, d))
    empty = _Posteriors(np.zeros(1, dtype=int), np.zeros((1, rows.shape[1])), scatter)
    sizes = np.bitwise_count(np.arange(2**n))
    by_size = _compute_log_normalizer(np.arange(1, n + 1), d, base) - np.arange(1, n + 1) * np.log(sd).sum()
    return np.append(0.0, by_size)[sizes] + _extend_subsets(empty, rows, base, d)


def compute_incomplete_log_marginals(x: np.ndarray, base: StandardBase) -> np.ndarray:
    """Like `compute_subset_log_marginals`, where cells are NaN: whole rows, or any of independent columns."""
    is_observed, groups = ~np.isnan(x), [np.arange(x.shape[1])]
    if base.kind in ("diagonal", "known"):
        groups = list(groups[0][:, None])
    elif (is_observed != is_observed[:, :1]).any():
        raise ValueError(
            "exact_k cannot integrate out missing cells or point masses in some of a row's continuous "
            "columns, unless `base` is DiagonalCovariance or KnownVariance. Drop the incomplete rows, or "
            "use sample_crp."
        )
    total = np.zeros(2 ** len(x))
    for columns in groups:
        rows = np.flatnonzero(is_observed[:, columns[0]])
        part = replace(
            base,
            mean=base.mean[columns],
            scale=base.scale[columns] if base.kind == "diagonal" else base.scale,
        )
        masks = sum(((np.arange(len(total)) >> row) & 1) << bit for bit, row in enumerate(rows))
        total += compute_subset_log_marginals(x[np.ix_(rows, columns)], part)[masks] if rows.size else 0
    return total


def _extend_subsets(batch: _Posteriors, rows: np.ndarray, base: StandardBase, d: int) -> np.ndarray:
    """Return the data term of one subset joined by each subset of `rows`, in bounded batches."""
    if len(rows) > _ROWS_PER_BATCH:
        without_and_with = batch, _add_row(batch, rows[-1], base)
        return np.concatenate([_extend_subsets(start, rows[:-1], base, d) for start in without_and_with])
    for row in rows:
        batch = _Posteriors(*map(np.concatenate, zip(batch, _add_row(batch, row, base), strict=True)))
    return _compute_data_term(batch, base, d)


def _add_row(batch: _Posteriors, row: np.ndarray, base: StandardBase) -> _Posteriors:
    kappa = base.kappa + batch.size[:, None]
    deviation = row - batch.mean
    residual = deviation * np.sqrt(kappa / (kappa + 1))
    scatter = (
        _update_cholesky(batch.scatter, residual) if base.kind == "full" else batch.scatter + residual**2
    )
    return _Posteriors(batch.size + 1, batch.mean + deviation / (kappa + 1), scatter)


def _update_cholesky(upper: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return the factors of ``upper.T @ upper + outer(vector, vector)``, by Givens rotations."""
    upper, vector = upper.copy(), vector.copy()
    for j in range(vector.shape[1]):
        row, remainder = upper[:, j, j:], vector[:, j:]
        radius = np.hypot(row[:, :1], remainder[:, :1])
        cos, sin = row[:, :1] / radius, remainder[:, :1] / radius
        row[:], remainder[:] = cos * row + sin * remainder, cos * remainder - sin * row
    return upper


def _compute_data_term(batch: _Posteriors, base: StandardBase, d: int) -> np.ndarray:
    """Return the part of the log marginal likelihood that depends on the values."""
    match base.kind:
        case "full":
            return -(base.df + batch.size) * np.log(np.diagonal(batch.scatter, 0, 1, 2)).sum(axis=1)
        case "diagonal":
            return -(base.df + batch.size) / 2 * np.log1p(batch.scatter).sum(axis=1)
        case "spherical":
            return -(base.df + batch.size * d) / 2 * np.log1p(batch.scatter.sum(axis=1))
        case _:
            return -batch.scatter.sum(axis=1) / 2


def _compute_log_normalizer(size: np.ndarray, d: int, base: StandardBase) -> np.ndarray:
    """Return the part that depends on the number of rows alone."""
    match base.kind:
        case "full":
            gammas = _compute_log_gamma_ratio((base.df - np.arange(d)[:, None]) / 2, size / 2).sum(axis=0)
        case "diagonal":
            gammas = d * _compute_log_gamma_ratio(base.df / 2, size / 2)
        case "spherical":
            gammas = _compute_log_gamma_ratio(base.df / 2, size * d / 2)
        case _:
            gammas = -size * d / 2 * np.log(2)
    return gammas - d / 2 * (size * np.log(np.pi) + np.log(base.kappa + size) - np.log(base.kappa))


def _compute_log_gamma_ratio(start: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return log Gamma(start + step) - log Gamma(start), without cancellation when `start` is large."""
    return gammaln(step) - betaln(start, step)
