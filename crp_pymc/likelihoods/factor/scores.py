"""The components' Gaussians on the scores, and what the rows say about their scores."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from crp_pymc._numba.jit import inner, kernel
from crp_pymc._numba.random import draw_from_logs, draw_gamma, draw_normal
from crp_pymc._numba.simd import ROW_WIDTH, broadcast_like, load_element, make_row_index, store_element
from crp_pymc.likelihoods.factor.loadings import CenteredRows, ColumnParameters
from crp_pymc.likelihoods.factor.matrices import (
    add_scaled,
    compute_dot,
    factorize_cholesky,
    pad_size,
    solve_lower,
    solve_transposed,
)


@dataclass(frozen=True)
class ScoreComponents:
    """Each component's Gaussian on the scores.

    Attributes
    ----------
    means : array of shape (K, rank)
    roots : array of shape (K, rank, rank)
        Upper triangular. Component k has the precision ``roots[k] @ roots[k].T``.
    """

    means: np.ndarray
    roots: np.ndarray

    @cached_property
    def precisions(self) -> np.ndarray:
        """The inverse covariances, of shape (K, rank, rank)."""
        return self.roots @ self.roots.mT

    def select(self, indices: np.ndarray) -> Self:
        """Return some of the components."""
        return type(self)(self.means[indices], self.roots[indices])

    def resample_means(
        self,
        likelihood: ScoreLikelihood,
        memberships: np.ndarray,
        state: Mapping[str, Any],
        rng: np.random.Generator,
    ) -> Self:
        """Draw the means with the scores integrated out. Given the scores, they mix slowly."""
        kappa, sizes = float(state["kappa"]), memberships.sum(axis=1)
        precisions = kappa * self.precisions + (kappa + sizes)[:, None, None] * likelihood.precision
        means = _sample_means(self.roots, precisions, memberships @ likelihood.linear, sizes, kappa, rng)
        return type(self)(means, self.roots)


@kernel
def _sample_means(
    roots: np.ndarray,
    precisions: np.ndarray,
    linear_sums: np.ndarray,
    sizes: np.ndarray,
    kappa: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw each component's average score with its mean integrated out, and then the mean given that.

    `precisions`, which it overwrites, are those of the averages, times ``(kappa + sizes) / sizes``.
    """
    means, rank = np.empty(linear_sums.shape), roots.shape[1]
    center = np.empty((rank, 1))
    for k in range(len(means)):
        factorize_cholesky(precisions[k])
        for h in range(rank):
            center[h, 0] = linear_sums[k, h]
        solve_lower(precisions[k], center, 0)
        for h in range(rank):
            center[h, 0] += math.sqrt(sizes[k] / (kappa + sizes[k])) * draw_normal(rng)
        solve_transposed(precisions[k], center, 0)
        for h in range(rank):
            means[k, h] = center[h, 0]
        _add_normal_error(means[k], roots[k], kappa + sizes[k], center, rng)
    return means


@inner
def _add_normal_error(
    mean: np.ndarray, root: np.ndarray, kappa: float, buffer: np.ndarray, rng: np.random.Generator
) -> None:
    """Add to `mean` a Gaussian error whose precision is ``kappa * root @ root.T``."""
    for h in range(len(mean)):
        buffer[h, 0] = draw_normal(rng)
    solve_lower(root.T, buffer, 0)
    for h in range(len(mean)):
        mean[h] += buffer[h, 0] / math.sqrt(kappa)


@dataclass(frozen=True)
class NormalInverseWishart:
    """The posteriors of K components. Every attribute has a leading axis over them."""

    means: np.ndarray
    kappas: np.ndarray
    dfs: np.ndarray
    cholesky: np.ndarray

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, memberships: np.ndarray, state: Mapping[str, Any], scale: np.ndarray
    ) -> Self:
        """Update the prior, whose mean is 0. Row i counts ``memberships[k, i]`` times in component k.

        `state` holds the prior's other hyperparameters.
        """
        sizes, kappa, df = memberships.sum(axis=1), float(state["kappa"]), float(state["df"])
        means = memberships @ scores / (kappa + sizes[:, None])
        cholesky = _factorize_scatters(
            np.ascontiguousarray(scores), memberships, means, kappa, np.array(scale, float)
        )
        return cls(means, kappa + sizes, df + sizes, cholesky)

    def select(self, indices: np.ndarray) -> Self:
        """Return the posteriors of some of the components, which may repeat."""
        return type(self)(*(values[indices] for values in vars(self).values()))

    def sample(self, rng: np.random.Generator) -> ScoreComponents:
        """Draw each component's parameters, by Bartlett's decomposition of a Wishart matrix."""
        means = self.means.copy()
        return ScoreComponents(means, _sample_components(means, self.kappas, self.dfs, self.cholesky, rng))


@kernel
def _factorize_scatters(
    scores: np.ndarray, memberships: np.ndarray, means: np.ndarray, kappa: float, scale: np.ndarray
) -> np.ndarray:
    """Return the Cholesky factor of each component's posterior scale, given its posterior mean."""
    component_count, rank = means.shape
    scatters, residual = np.zeros((component_count, rank, rank)), np.empty(rank)
    for k in range(component_count):
        for h in range(rank):
            scatters[k, h, h] = scale[h]
            add_scaled(scatters[k, h], kappa * means[k, h], means[k], rank)
        for i in range(len(scores)):
            if memberships[k, i]:
                for h in range(rank):
                    residual[h] = scores[i, h] - means[k, h]
                for h in range(rank):
                    add_scaled(scatters[k, h], memberships[k, i] * residual[h], residual, rank)
        factorize_cholesky(scatters[k])
    return scatters


@kernel
def _sample_components(
    means: np.ndarray, kappas: np.ndarray, dfs: np.ndarray, cholesky: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Replace the posterior `means` with draws, and return the roots of the drawn precisions."""
    component_count, rank = means.shape
    roots, buffer = np.zeros((component_count, rank, rank)), np.empty((rank, 1))
    for k in range(component_count):
        for h in range(rank):
            for g in range(h):
                roots[k, g, h] = draw_normal(rng)
            roots[k, h, h] = math.sqrt(2 * draw_gamma(rng, 0.5 * (dfs[k] - (rank - 1 - h))))
            solve_transposed(cholesky[k, : h + 1], roots[k], h)
        _add_normal_error(means[k], roots[k], kappas[k], buffer, rng)
    return roots


@dataclass(frozen=True)
class ScoreLikelihood:
    """Row i has the log likelihood ``y @ linear[i] - y @ precision @ y / 2`` of scores y, plus a constant."""

    linear: np.ndarray
    precision: np.ndarray

    @classmethod
    def from_rows(cls, rows: CenteredRows, columns: ColumnParameters) -> Self:
        """Project the rows on the loadings."""
        weights = (columns.loadings / columns.noise).T
        return cls(rows.x @ weights + (rows.mean - columns.mean) @ weights, columns.loadings @ weights)


class ScorePosterior:
    """Each row's scores under each of `components`.

    Attributes
    ----------
    log_likelihoods : array of shape (K, n)
        The log density of each row under each component with the scores integrated out, less the row's
        log density at scores of 0.
    """

    def __init__(self, likelihood: ScoreLikelihood, components: ScoreComponents) -> None:
        self.linear, self.means = likelihood.linear, components.means
        self.cholesky = np.add(components.precisions, likelihood.precision, order="C")
        self.mean_terms = self.means @ likelihood.precision
        roots = np.ascontiguousarray(components.roots)
        padded = _compute_log_likelihoods(self.linear, self.means, self.mean_terms, roots, self.cholesky)
        self.log_likelihoods = np.ascontiguousarray(padded[:, : len(self.linear)])

    def select(self, indices: np.ndarray) -> Self:
        """Return it for some of the components."""
        selected = copy(self)
        for name in ("means", "cholesky", "mean_terms", "log_likelihoods"):
            setattr(selected, name, getattr(self, name)[indices])
        return selected

    def sample_labels(
        self, labels: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return `labels` after a Gibbs update of each row in turn that leaves no component empty."""
        return _sample_labels(self.log_likelihoods, labels, log_weights, rng)

    def sample_scores(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw each row's scores under the component that `labels` names."""
        return _sample_scores(self.linear, self.means, self.mean_terms, self.cholesky, labels, rng)


@kernel
def _compute_log_likelihoods(
    linear: np.ndarray, means: np.ndarray, mean_terms: np.ndarray, roots: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    """Factorize the posterior `precisions` in place. Return the log likelihoods, padded to whole spans."""
    (n, rank), span = linear.shape, make_row_index(0)
    log_likelihoods, constants = np.empty((len(means), pad_size(n))), np.empty(len(means))
    for k in range(len(means)):
        factorize_cholesky(precisions[k])
        constants[k] = -0.5 * compute_dot(mean_terms[k], means[k], rank)
        for h in range(rank):
            constants[k] += math.log(abs(roots[k, h, h]) / precisions[k, h, h])
    tile, whitened = np.zeros((rank, ROW_WIDTH)), np.empty((rank, ROW_WIDTH))
    for start in range(0, n, ROW_WIDTH):
        for i in range(start, min(start + ROW_WIDTH, n)):
            for h in range(rank):
                tile[h, i - start] = linear[i, h]
        for k in range(len(means)):
            total = broadcast_like(constants[k], span, 0)
            for h in range(rank):
                total += means[k, h] * load_element(tile, h, span)
                store_element(whitened, h, span, load_element(tile, h, span) - mean_terms[k, h])
            solve_lower(precisions[k], whitened, span)
            for h in range(rank):
                total += 0.5 * load_element(whitened, h, span) * load_element(whitened, h, span)
            store_element(log_likelihoods, k, make_row_index(start), total)
    return log_likelihoods


@kernel
def _sample_labels(
    log_likelihoods: np.ndarray, current: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    component_count, n = log_likelihoods.shape
    labels, sizes = np.empty(n, np.int64), np.zeros(component_count)
    log_probabilities = np.empty(pad_size(component_count))
    for i in range(n):
        labels[i] = current[i]
        sizes[labels[i]] += 1
    for i in range(n):
        if sizes[labels[i]] > 1:
            for k in range(component_count):
                log_probabilities[k] = log_weights[k] + log_likelihoods[k, i]
            sizes[labels[i]] -= 1
            labels[i] = draw_from_logs(rng, log_probabilities, component_count)
            sizes[labels[i]] += 1
    return labels


@kernel
def _sample_scores(
    linear: np.ndarray,
    means: np.ndarray,
    mean_terms: np.ndarray,
    cholesky: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    (n, rank), span = linear.shape, make_row_index(0)
    scores, tile, members = np.empty((n, rank)), np.zeros((rank, ROW_WIDTH)), np.empty(n, np.int64)
    for k in range(len(means)):
        size = 0
        for i in range(n):
            members[size] = i
            size += labels[i] == k
        for start in range(0, size, ROW_WIDTH):
            lane_count = min(ROW_WIDTH, size - start)
            for h in range(rank):
                store_element(tile, h, span, broadcast_like(0.0, span, 0))
                for lane in range(lane_count):
                    tile[h, lane] = linear[members[start + lane], h] - mean_terms[k, h]
            solve_lower(cholesky[k], tile, span)
            for h in range(rank):
                for lane in range(lane_count):
                    tile[h, lane] += draw_normal(rng)
            solve_transposed(cholesky[k], tile, span)
            for h in range(rank):
                for lane in range(lane_count):
                    scores[members[start + lane], h] = means[k, h] + tile[h, lane]
    return scores
