"""Updates along affine maps of the scores (Liu & Sabatti 2000).

The scores closely determine the loadings and the components, and these the scores, so alternating between
them explores these directions far too slowly.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from crp_pymc._numba.jit import kernel
from crp_pymc._numba.random import draw_normal
from crp_pymc.hyperpriors import Gamma, is_learned
from crp_pymc.likelihoods.factor.loadings import SLAB_SCALE, SLAB_SHAPE, ColumnParameters
from crp_pymc.likelihoods.factor.matrices import add_scaled
from crp_pymc.likelihoods.factor.scores import ScoreComponents, ScoreLikelihood
from crp_pymc.likelihoods.gaussian.standard import StandardBase

_CONTRACTION_PROPOSALS = 6


def reparameterize(
    state: Mapping[str, Any],
    columns: ColumnParameters,
    components: ScoreComponents,
    likelihood: ScoreLikelihood,
    base: StandardBase,
    rng: np.random.Generator,
) -> tuple[ColumnParameters, dict[str, Any]]:
    """Move along each family of maps. Return the column parameters, and the entries of `state` that change.

    `state` is that of the chain on the scores, and its labels index `components`.
    """
    scores, kappa, scale = state["x"], state["kappa"], state["scale"]
    scale_prior = Gamma(base.scale.alpha, base.scale.beta / state["df"])
    if is_learned(base.kappa):
        shape = scale_prior.alpha.sum() + base.kappa.alpha
        rate = scale_prior.beta @ scale + base.kappa.beta * kappa
        means = components.means[state["labels"]]
        c = _sample_contraction(means, scores - means, likelihood, shape, rate, rng)
        scores, kappa, scale = means + c * (scores - means), c**2 * kappa, c**2 * scale
        components = replace(components, roots=components.roots / c)
    scores, columns = _shift_scores(scores, columns, components, kappa, rng)
    scores, columns = _shear_scores(scores, columns, components, scale, rng)
    scores, columns, scale = _rescale_scores(scores, columns, scale, scale_prior, rng)
    return columns, {"x": scores, "kappa": kappa, "scale": scale}


def _sample_contraction(
    means: np.ndarray,
    residuals: np.ndarray,
    likelihood: ScoreLikelihood,
    prior_shape: float,
    prior_rate: float,
    rng: np.random.Generator,
) -> float:
    """Draw a multiplier c of the scores' `residuals` from their components' `means`, by Metropolis steps.

    The covariances, `scale` and `kappa` are then multiplied by c², so that the means keep their prior. The
    Gamma hyperpriors give c² the prior Gamma(`prior_shape`, `prior_rate`).
    """
    projected = residuals @ likelihood.precision
    precision = float(np.vdot(projected, residuals)) + 2 * prior_rate
    linear = float(np.vdot(residuals, likelihood.linear) - np.vdot(projected, means))

    def compute_log_density(c: float) -> float:
        return (
            (2 * prior_shape - 1) * math.log(c) + (linear - 0.5 * precision * c) * c if c > 0 else -math.inf
        )

    current, steps = 1.0, rng.normal(0, 2 / math.sqrt(precision), _CONTRACTION_PROPOSALS)
    for step, threshold in zip(steps, rng.standard_exponential(len(steps)), strict=True):
        if compute_log_density(current + step) > compute_log_density(current) - threshold:
            current += step
    return current


def _shift_scores(
    scores: np.ndarray,
    columns: ColumnParameters,
    components: ScoreComponents,
    kappa: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ColumnParameters]:
    """Add a vector to the scores and the components' means, and take its image from the columns' means."""
    precisions = components.precisions
    pulls = np.matvec(precisions, components.means)
    errors = np.matvec(components.roots, rng.standard_normal(pulls.shape)) / np.sqrt(kappa)
    shift = np.linalg.solve(precisions.sum(axis=0), (errors - pulls).sum(axis=0))
    return scores + shift, replace(columns, mean=columns.mean - shift @ columns.loadings)


def _shear_scores(
    scores: np.ndarray,
    columns: ColumnParameters,
    components: ScoreComponents,
    scale: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ColumnParameters]:
    """Add to each factor's scores a combination of those of the factors that load on every column."""
    rank, is_dense = len(scale), columns.loadings.all(axis=1)
    if rank == 1 or not is_dense.any():
        return scores, columns
    matrices = np.array(
        [components.precisions.sum(axis=0), columns.loadings / columns.noise @ columns.loadings.T]
    )
    weights, transform, inverse = np.array([scale, 1 / columns.slab_variance]), np.eye(rank), np.eye(rank)
    _sample_shears(matrices, weights, is_dense, transform, inverse, rng)
    return scores @ transform.T, replace(columns, loadings=inverse @ columns.loadings)


@kernel
def _sample_shears(
    matrices: np.ndarray,
    weights: np.ndarray,
    is_dense: np.ndarray,
    transform: np.ndarray,
    inverse: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Draw each shear in turn, and apply it to the scores' `transform` and to the loadings' `inverse`.

    The log prior is minus half of the sum of `weights` times the diagonals of the two `matrices`.
    """
    rank = len(is_dense)
    for h in range(rank):
        for g in range(rank):
            if g == h or not is_dense[g]:
                continue
            precision = matrices[0, h, h] * weights[0, g] + matrices[1, h, h] * weights[1, g]
            linear = matrices[0, h, g] * weights[0, g] + matrices[1, h, g] * weights[1, g]
            coefficient = (linear + math.sqrt(precision) * draw_normal(rng)) / precision
            for m in range(2):
                add_scaled(matrices[m, g], -coefficient, matrices[m, h], rank)
                for row in range(rank):
                    matrices[m, row, g] -= coefficient * matrices[m, row, h]
            add_scaled(inverse[g], -coefficient, inverse[h], rank)
            add_scaled(transform[h], coefficient, transform[g], rank)


def _rescale_scores(
    scores: np.ndarray,
    columns: ColumnParameters,
    scale: np.ndarray,
    scale_prior: Gamma,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ColumnParameters, np.ndarray]:
    """Multiply each factor's scores by a number and divide its loadings by it. Return `scale` too."""
    rates = scale_prior.beta * scale + SLAB_SCALE / columns.slab_variance
    ratios = rng.standard_gamma(scale_prior.alpha + SLAB_SHAPE, len(scale)) / rates
    loadings, slab_variance = columns.loadings / np.sqrt(ratios[:, None]), columns.slab_variance / ratios
    return (
        scores * np.sqrt(ratios),
        replace(columns, loadings=loadings, slab_variance=slab_variance),
        scale * ratios,
    )
