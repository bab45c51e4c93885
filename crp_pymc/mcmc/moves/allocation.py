"""Sequential allocation of rows to the two halves of a split (Dahl & Newcomb 2022).

Two anchor rows start the halves, and the other rows join them in random order. Here they join in growing
batches, which vectorizes.
"""

import math

import numpy as np

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.random import draw_index
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    load_element,
    make_component_index,
    maximum,
    minimum,
    store_element,
)
from crp_pymc._numba.simd_math import exp
from crp_pymc.likelihoods.protocol import PRIOR_SLOT, Lanes
from crp_pymc.mcmc.state import State

_BATCH_GROWTH = 0.75


@inner
def allocate_rows(
    state: State, members: np.ndarray, sides: np.ndarray, size: int, target_slot: int, log_threshold: float
) -> float:
    """Allocate the first `size` `members` to the first two spare slots, and return the log probability.

    The first two members are the anchors; the others are shuffled, and `sides` receives each one's half.
    If `target_slot` is PRIOR_SLOT, the halves are drawn. Otherwise that slot's rows go right and the rest
    left, and the allocation stops once its log probability falls to `log_threshold`.
    """
    likelihood, sizes, probabilities = state.likelihood, state.partition.sizes, state.side_probabilities
    left, lanes = state.partition.get_first_spare_slot(), make_component_index(0)
    for side in range(2):
        state.clear_slot(left + side)
        state.add_row(left + side, members[side], 1)
        likelihood.update_posterior(left + side)
        sides[side] = side
    log_probability, allocated, shuffled = 0.0, 2, 2
    while allocated < size and log_probability > log_threshold:
        stop, left_size = min(size, allocated + max(1, int(_BATCH_GROWTH * allocated))), sizes[left]
        prior_odds = state.partition.weights[left + 1] / state.partition.weights[left]
        for first in range(allocated, stop, COMPONENT_WIDTH):
            width, probability = min(COMPONENT_WIDTH, stop - first), 1.0
            # The shuffle runs ahead of the allocation, so that the rows can be prefetched.
            while shuffled < min(size, first + 4 * COMPONENT_WIDTH):
                swap_members(members, shuffled, shuffled + draw_index(state.rng, size - shuffled))
                likelihood.prefetch_row(members[shuffled])
                shuffled += 1
            for lane in range(width):
                likelihood.load_tile(likelihood.workspace, lane, members[first + lane])
            odds = _compute_likelihood_ratio(state, left) * prior_odds
            store_element(probabilities, 0, lanes, 1.0 / (1.0 + odds))
            store_element(probabilities, 1, lanes, odds * load_element(probabilities, 0, lanes))
            for lane in range(width):
                i = members[first + lane]
                if target_slot == PRIOR_SLOT:
                    side = int(state.rng.random() < load_element(probabilities, 1, lane))
                else:
                    side = int(state.partition.labels[i] == target_slot)
                sides[first + lane] = side
                sizes[np.uintp(left + side)] += 1
                likelihood.add_row(left + side, i, 1)
                probability *= load_element(probabilities, side, lane)
            log_probability += math.log(probability)
        for side in range(2):
            state.partition.set_size(left + side, sizes[left + side])
        if sizes[left] > left_size:
            likelihood.update_posterior(left)
        if sizes[left] - left_size < stop - allocated:
            likelihood.update_posterior(left + 1)
        allocated = stop
    return log_probability


@inline
def _compute_likelihood_ratio(state: State, left: int) -> Lanes:
    """Return the predictive density of the tile's rows in the right half, over that in the left."""
    likelihood, lanes = state.likelihood, make_component_index(0)
    log_ratio = likelihood.compute_tile_log_predictive(
        left + 1, lanes
    ) - likelihood.compute_tile_log_predictive(left, lanes)
    # The bound keeps a product of COMPONENT_WIDTH probabilities from underflowing.
    return exp(minimum(maximum(log_ratio, -60.0), 60.0))


@inner
def gather_members(labels: np.ndarray, k: int, members: np.ndarray, size: int) -> int:
    """Append the rows of slot k to the first `size` `members`, and return the new size."""
    for i in range(len(labels)):
        members[np.uintp(size)] = i
        size += labels[i] == k
    return size


@inline
def swap_members(members: np.ndarray, a: int, b: int) -> None:
    """Exchange two entries."""
    members[a], members[b] = members[b], members[a]
