"""The regions that hold most of each cluster's probability, and where to put its label."""

import math
from itertools import product

import numpy as np
from scipy.stats import chi2

from crp_pymc.posterior.clustering.estimate import Clustering
from crp_pymc.posterior.clustering.matched import MatchedDraws
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors

OUTLINE_PROB = 0.9
_GRID_POINTS = 64
_CONTOUR_DRAWS = 24
_CHUNK_CELLS = 2**23


def compute_ellipses(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the outlines of bivariate Gaussians, with shape (..., vertices, 2)."""
    sd = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1))
    correlation = np.clip(covariances[..., 0, 1] / sd.prod(axis=-1), -1, 1)
    # An ellipse is two cosines whose phases differ by the arc cosine of the correlation.
    angles = np.linspace(0, 2 * np.pi, 65)[:, None] + np.arccos(correlation)[..., None, None] * [0, 1]
    return means[..., None, :] + np.sqrt(chi2.ppf(OUTLINE_PROB, 2)) * sd[..., None, :] * np.cos(angles)


def compute_density_grids(
    clusters: Clustering, values: np.ndarray, labels: np.ndarray, columns: np.ndarray, selected: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return a grid of points over each of the `selected` clusters, and its log density at them.

    `values` holds some rows in the two `columns`, and `labels` their clusters.
    """
    if len(selected) == 0:
        return []
    matched = MatchedDraws(ConditionalPosteriors(clusters.idata, _CONTOUR_DRAWS), clusters.labels)
    d, grids = (
        len(matched.problem.encoder.columns),
        [_create_grid(values[labels == label]) for label in selected],
    )
    points, point_labels = (
        np.concatenate([grid.reshape(-1, 2) for grid in grids]),
        selected.repeat(_GRID_POINTS**2),
    )
    encoder = matched.problem.encoder
    log_density = points @ encoder.is_logarithmic[columns]
    for chunk in np.array_split(np.arange(len(points)), 1 + len(points) * d // _CHUNK_CELLS):
        rows = np.full((len(chunk), d), np.nan)
        rows[:, encoder.continuous[columns]] = encoder.restore_values(points[chunk], columns)
        for part, scores in matched.iter_scores(rows):
            log_density[chunk[part]] += scores[np.arange(len(scores)), point_labels[chunk[part]]]
    return list(zip(grids, log_density.reshape(len(grids), _GRID_POINTS, -1), strict=True))


def find_density_levels(log_density: np.ndarray, probs: float | np.ndarray) -> np.ndarray:
    """Return the log densities whose contours enclose fractions `probs` of the mass on a regular grid."""
    descending = np.sort(log_density, axis=None)[::-1]
    mass = np.exp(descending - descending[0]).cumsum()
    return descending[np.searchsorted(mass, probs * mass[-1])]


def _create_grid(values: np.ndarray) -> np.ndarray:
    low, high = np.nanquantile(values, [0.005, 0.995], axis=0)
    axes = np.linspace(low - 0.25 * (high - low), high + 0.25 * (high - low), _GRID_POINTS).T
    return np.stack(np.meshgrid(*axes), axis=-1)


def place_labels(anchors: np.ndarray, label_size: np.ndarray) -> np.ndarray:
    """Return positions near `anchors` at which boxes of `label_size` do not overlap, in axes fractions.

    Earlier labels move less. A label is NaN if it has no free position within five boxes of its anchor.
    """
    steps = np.array(sorted(product(range(-5, 6), repeat=2), key=lambda step: math.hypot(*step)))
    positions = np.full(anchors.shape, np.nan)
    for index, anchor in enumerate(anchors):
        candidates = anchor + steps * label_size
        overlaps = (np.abs(candidates[:, None] - positions[:index]) < 0.999 * label_size).all(axis=2)
        is_free = ~overlaps.any(axis=1) & (np.abs(candidates - 0.5) <= 0.5).all(axis=1)
        if is_free.any():
            positions[index] = candidates[is_free.argmax()]
    return positions
