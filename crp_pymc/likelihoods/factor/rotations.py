"""Rotations of pairs of factors, with their loadings integrated out.

A linear map of the scores that the loadings undo fills in zero loadings, so it cannot move a sparse factor.
Here the pair's loadings and their zeros are drawn again after the rotation. The scores are rotated in units
of the root of `scale`, which leaves their prior unchanged under every partition.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from crp_pymc._numba.jit import inline, inner, kernel
from crp_pymc._numba.random import draw_index, draw_normal, slice_sample
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    broadcast_like,
    load_element,
    make_component_index,
    maximum,
    reduce_sum,
    store_element,
    where,
)
from crp_pymc._numba.simd_math import LOG_ZERO, exp, log
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.factor.matrices import compute_dot
from crp_pymc.likelihoods.protocol import Generator

_ATTEMPTS_PER_PAIR, _MAX_ATTEMPTS_PER_FACTOR = 4, 16
# A pair whose expected fraction of active columns exceeds this is rotated proportionally less often.
_MAX_ACTIVE_FRACTION = 0.125


@dataclass(eq=False)
class _Rotation(Struct):
    """The regression of the columns on the scores, and working memory for one pair of factors.

    A column is *active* if it loads on either factor of the pair. The move keeps that set of columns, so each
    has one of three patterns: it loads on the first factor, on the second, or on both. The pair is drawn from
    the factors of one column, the `anchor`. That keeps its pattern, so that the pair keeps its probability.

    Attributes
    ----------
    loadings : array of shape (d, rank)
    transform : array of shape (rank, rank)
        The rotations so far, as a map from a row's original scores to its current ones.
    active : array of shape (d,)
        The indices of the active columns, from `anchor` on in cyclic order.
    partial_products : array of shape (2, d + COMPONENT_WIDTH)
        The products of the pair's scores with each active column's residuals from the other factors, in units
        of the noise's standard deviation.
    weights : array of shape (3, d + COMPONENT_WIDTH)
        The relative probabilities of each active column's patterns, at the last angle that was evaluated.
    """

    gram: np.ndarray
    products: np.ndarray
    loadings: np.ndarray
    noise_sd: np.ndarray
    slab_variance: np.ndarray
    fractions: np.ndarray
    scale: np.ndarray
    transform: np.ndarray
    active: np.ndarray
    partial_products: np.ndarray
    weights: np.ndarray
    first: int = 0
    second: int = 0
    anchor: int = 0
    active_count: int = 0


def rotate_factors(
    gram: np.ndarray,
    products: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    slab_variance: np.ndarray,
    fractions: np.ndarray,
    scale: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Rotate random pairs of factors, and return the matrix by which to multiply the scores on the right.

    `gram` and `products` are the centered scores' products with themselves and with the columns. They and
    `loadings` are updated in place.
    """
    rank, d = loadings.shape
    transform = np.eye(rank)
    # No rotation changes this set of columns.
    if rank > 1 and (anchors := loadings.any(axis=0).nonzero()[0]).size:
        buffer = np.zeros((5, d + COMPONENT_WIDTH))
        rotation = _Rotation(
            *(gram, products, loadings.T.copy(), np.sqrt(noise), slab_variance, fractions, scale),
            *(transform, np.empty(d, np.int64), buffer[:2], buffer[2:]),
        )
        _rotate_pairs(rotation, anchors, count_rotation_attempts(rank), rng)
        loadings[:] = rotation.loadings.T
    return transform.T


def count_rotation_attempts(rank: int) -> int:
    """Return the number of anchors that one sweep draws."""
    return min(_ATTEMPTS_PER_PAIR * math.comb(rank, 2), _MAX_ATTEMPTS_PER_FACTOR * rank)


@kernel
def _rotate_pairs(rotation: _Rotation, anchors: np.ndarray, attempt_count: int, rng: Generator) -> None:
    rank = len(rotation.scale)
    factors = np.empty(rank, np.int64)
    for _ in range(attempt_count):
        rotation.anchor, count = anchors[draw_index(rng, len(anchors))], 0
        for h in range(rank):
            factors[count] = h
            count += rotation.loadings[rotation.anchor, h] != 0
        if count < 2:
            continue
        index = draw_index(rng, count)
        rotation.first = g = factors[index]
        rotation.second = h = factors[(index + 1 + draw_index(rng, count - 1)) % count]
        fraction_g, fraction_h = rotation.fractions[g], rotation.fractions[h]
        # The shear already mixes two factors that load on every column.
        if min(fraction_g, fraction_h) == 1:
            continue
        if rng.random() * (fraction_g + fraction_h - fraction_g * fraction_h) > _MAX_ACTIVE_FRACTION:
            continue
        _gather_active_columns(rotation)
        angle = slice_sample(rng, _compute_log_likelihood, rotation, 0.0)
        _sample_pair_loadings(rotation, angle, rng)
        matrix = _compute_matrix(rotation, angle)
        _rotate_rows(rotation.products, g, h, matrix)
        _rotate_rows(rotation.transform, g, h, matrix)
        _rotate_rows(rotation.gram, g, h, matrix)
        for row in range(rank):
            gram = rotation.gram[row]
            gram[g], gram[h] = _apply_matrix(matrix, gram[g], gram[h])


@inner
def _gather_active_columns(rotation: _Rotation) -> None:
    """List the active columns, set the pair's loadings to 0, and compute `partial_products`."""
    g, h, loadings, count = rotation.first, rotation.second, rotation.loadings, 0
    for offset in range(rotation.anchor - len(loadings), rotation.anchor):
        j = offset + len(loadings) * (offset < 0)
        if loadings[j, g] != 0 or loadings[j, h] != 0:
            loadings[j, g], loadings[j, h], rotation.active[count] = 0.0, 0.0, j
            for side, factor in enumerate((g, h)):
                fit = compute_dot(rotation.gram[factor], loadings[j], len(rotation.gram))
                product = (rotation.products[factor, j] - fit) / rotation.noise_sd[j]
                rotation.partial_products[side, count] = product
            count += 1
    rotation.active_count = count


@inner
def _compute_matrix(rotation: _Rotation, angle: float) -> tuple[float, float, float]:
    """Return the diagonal, the upper and the lower entry of the map of the pair's scores."""
    ratio = math.sqrt(rotation.scale[rotation.first] / rotation.scale[rotation.second])
    return math.cos(angle), math.sin(angle) * ratio, -math.sin(angle) / ratio


@inline
def _apply_matrix(matrix: tuple[float, float, float], first: Any, second: Any) -> tuple[Any, Any]:
    return matrix[0] * first + matrix[1] * second, matrix[2] * first + matrix[0] * second


@inner
def _rotate_rows(values: np.ndarray, g: int, h: int, matrix: tuple[float, float, float]) -> None:
    first, second = values[g], values[h]
    for j in range(len(first)):
        first[j], second[j] = _apply_matrix(matrix, first[j], second[j])


@inner
def _compute_precision(rotation: _Rotation, matrix: tuple[float, float, float]) -> tuple[float, float, float]:
    """Return the posterior precision of a column's two loadings: its diagonal, and then the other entry."""
    g, h, gram = rotation.first, rotation.second, rotation.gram
    left = _apply_matrix(matrix, gram[g, g], gram[h, g])
    right = _apply_matrix(matrix, gram[g, h], gram[h, h])
    first, cross = _apply_matrix(matrix, left[0], right[0])
    second = _apply_matrix(matrix, left[1], right[1])[1]
    return first + 1 / rotation.slab_variance[g], second + 1 / rotation.slab_variance[h], cross


@inner
def _compute_log_likelihood(rotation: _Rotation, angle: float) -> float:
    """Set `weights`, and return the log likelihood of the active columns, summed over their patterns."""
    g, h, matrix = rotation.first, rotation.second, _compute_matrix(rotation, angle)
    precision_g, precision_h, cross = _compute_precision(rotation, matrix)
    slope = cross / precision_g
    conditional_precision = precision_h - slope * cross
    fraction_g, fraction_h = rotation.fractions[g], rotation.fractions[h]
    prior_g = fraction_g / math.sqrt(rotation.slab_variance[g] * precision_g)
    prior_h = fraction_h / math.sqrt(rotation.slab_variance[h])
    constant_g = max(math.log(prior_g * (1 - fraction_h)), LOG_ZERO)
    constant_h = max(math.log(prior_h * (1 - fraction_g) / math.sqrt(precision_h)), LOG_ZERO)
    constant_both = math.log(prior_g * prior_h / math.sqrt(conditional_precision))

    totals, products = broadcast_like(0.0, make_component_index(0), 0), rotation.partial_products
    for start in range(0, rotation.active_count, COMPONENT_WIDTH):
        span = make_component_index(start)
        first, second = _apply_matrix(
            matrix, load_element(products, 0, span), load_element(products, 1, span)
        )
        gain, residual = first * first * (0.5 / precision_g), second - slope * first
        log_weights = (
            where(span < 1, LOG_ZERO, constant_g + gain),
            where(span < 1, LOG_ZERO, constant_h + second * second * (0.5 / precision_h)),
            constant_both + gain + residual * residual * (0.5 / conditional_precision),
        )
        largest = maximum(maximum(log_weights[0], log_weights[1]), log_weights[2])
        total = broadcast_like(0.0, span, 0)
        for pattern in range(3):
            weight = exp(log_weights[pattern] - largest)
            store_element(rotation.weights, pattern, span, weight)
            total += weight
        totals += where(span < rotation.active_count, largest + log(total), 0.0)
    return reduce_sum(totals)


@inner
def _sample_pair_loadings(rotation: _Rotation, angle: float, rng: Generator) -> None:
    """Draw each active column's pattern and loadings, given the scores after a rotation by `angle`."""
    _compute_log_likelihood(rotation, angle)
    matrix, weights, products = _compute_matrix(rotation, angle), rotation.weights, rotation.partial_products
    precision_g, precision_h, cross = _compute_precision(rotation, matrix)
    for i in range(rotation.active_count):
        first, second = _apply_matrix(matrix, products[0, i], products[1, i])
        threshold = rng.random() * (weights[0, i] + weights[1, i] + weights[2, i])
        loading_g, loading_h = 0.0, 0.0
        if threshold < weights[0, i]:
            loading_g = _draw_loading(first, precision_g, rng)
        elif threshold < weights[0, i] + weights[1, i]:
            loading_h = _draw_loading(second, precision_h, rng)
        else:
            slope = cross / precision_g
            loading_h = _draw_loading(second - slope * first, precision_h - slope * cross, rng)
            loading_g = _draw_loading(first - cross * loading_h, precision_g, rng)
        j = rotation.active[i]
        rotation.loadings[j, rotation.first] = loading_g * rotation.noise_sd[j]
        rotation.loadings[j, rotation.second] = loading_h * rotation.noise_sd[j]


@inline
def _draw_loading(product: float, precision: float, rng: Generator) -> float:
    return (product + math.sqrt(precision) * draw_normal(rng)) / precision
