"""Random draws that numba's Generator lacks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    broadcast_like,
    make_component_index,
    maximum,
    reduce_max,
    reduce_sum,
    where,
)
from crp_pymc._numba.simd_math import LOG_ZERO, exp

type Generator = np.random.Generator

_MIN_GAMMA_DRAW = 1e-100


@inline
def draw_index(rng: Generator, size: int) -> int:
    """Draw one of 0..size-1."""
    return int(rng.random() * size)


@inner
def draw_gamma(rng: Generator, shape: float) -> float:
    """Draw from Gamma(shape, 1), never returning 0."""
    return max(rng.standard_gamma(shape), _MIN_GAMMA_DRAW)


@inner
def draw_log_gamma(rng: Generator, shape: float) -> float:
    """Draw the log of a Gamma(shape, 1) variable, which stays exact where the variable would underflow."""
    if shape >= 1:
        return math.log(draw_gamma(rng, shape))
    return math.log(draw_gamma(rng, shape + 1)) + draw_log_uniform(rng) / shape


@inner
def reflect_gamma(rng: Generator, value: float, shape: float) -> float:
    """Move `value` to the opposite side of Gamma(shape, 1), by a Metropolis step.

    The cube root is nearly normal, so its reflection about the mode is nearly always accepted.
    """
    if shape <= 1:
        return draw_gamma(rng, shape)
    root = value ** (1 / 3)
    reflected = 2 * (shape - 1 / 3) ** (1 / 3) - root
    if reflected <= 0:
        return value
    log_ratio = (3 * shape - 1) * math.log(reflected / root) - reflected**3 + value
    return reflected**3 if draw_log_uniform(rng) < log_ratio else value


@inner
def draw_normal(rng: Generator) -> float:
    """Draw from Normal(0, 1)."""
    return rng.standard_normal()


@inline
def draw_log_uniform(rng: Generator) -> float:
    """Draw the threshold that a log acceptance ratio must exceed."""
    return math.log(1 - rng.random())


@inline
def search_cumulative_weights(weights: np.ndarray, size: int, threshold: float) -> int:
    """Return the index at which the cumulative sum of `weights` exceeds `threshold`."""
    index, cumulative = 0, 0.0
    for k in range(size - 1):
        cumulative += weights[k]
        index += cumulative <= threshold
    # Rounding error can move the index past the last positive weight.
    while weights[index] == 0 and index > 0:
        index -= 1
    return index


@inner
def draw_from_logs(rng: Generator, log_weights: np.ndarray, size: int) -> int:
    """Draw one of 0..size-1 in proportion to exp(log_weights), which it overwrites in whole spans."""
    lane_maxima, totals = (
        broadcast_like(LOG_ZERO, make_component_index(0), 0),
        broadcast_like(0.0, make_component_index(0), 0),
    )
    for start in range(0, size, COMPONENT_WIDTH):
        span = make_component_index(start)
        log_weights[span] = values = where(span < size, log_weights[span], LOG_ZERO)
        lane_maxima = maximum(values, lane_maxima)
    max_log_weight = reduce_max(lane_maxima)
    for start in range(0, size, COMPONENT_WIDTH):
        span = make_component_index(start)
        log_ratios = log_weights[span] - max_log_weight
        log_weights[span] = weights = where(log_ratios < -600.0, 0.0, exp(log_ratios))
        totals += weights
    return search_cumulative_weights(log_weights, size, rng.random() * reduce_sum(totals))


@inline
def draw_truncated_normal(rng: Generator, low: float, high: float) -> float:
    """Draw from Normal(0, 1) within [low, high], by rejection from the tightest envelope (Robert 1995)."""
    sign = 1.0 if low + high > 0 else -1.0
    low, high = min(sign * low, sign * high), max(sign * low, sign * high)
    nearest = max(low, 0.0)
    # Each test is written so that a NaN ends the loop.
    while True:
        if not (high - nearest) * (high + nearest) > 4:
            z = low + (high - low) * rng.random()
            negative_log_acceptance = 0.5 * (z - nearest) * (z + nearest)
        elif low < 0.5:
            z = draw_normal(rng)
            z, negative_log_acceptance = (abs(z) if low > 0 else z), 0.0
        else:
            z = low - draw_log_uniform(rng) / low
            negative_log_acceptance = 0.5 * (z - low) ** 2
        u = rng.random()
        if not (
            z < low
            or z > high
            or (u > 1 - negative_log_acceptance and u > math.exp(-negative_log_acceptance))
        ):
            return sign * z


@inner
def slice_sample(rng: Generator, log_density: Callable[..., float], context: Any, start: float) -> float:
    """Update a log-scale parameter by slice sampling with shrinkage (Neal 2003)."""
    log_threshold = log_density(context, start) + draw_log_uniform(rng)
    width = 4.0
    low = start - width * rng.random()
    high = low + width
    while high - low > 1e-12:
        proposal = low + (high - low) * rng.random()
        if log_density(context, proposal) >= log_threshold:
            return proposal
        low, high = (proposal, high) if proposal < start else (low, proposal)
    return start
