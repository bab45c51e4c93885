"""Collapsed Gibbs sampling of one row's component: algorithm 3 of Neal (2000)."""

import numpy as np

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.random import search_cumulative_weights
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
from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.mcmc.state import State


@inner
def sample_rows(state: State, start: int, stop: int) -> None:
    """Reassign each of the rows from `start` to `stop` in turn, given all the others."""
    for i in range(start, stop):
        own_weight, new_weight = state.partition.get_conditional_weights(i)
        slot = sample_slot(state, i, state.partition.weights, own_weight, new_weight)
        if slot != state.partition.labels[i]:
            move_row(state, i, slot)


@inline
def sample_slot(state: State, i: int, prior_weights: np.ndarray, own_weight: float, new_weight: float) -> int:
    """Draw row i's slot, or PRIOR_SLOT for a new component.

    Metropolized Gibbs (Liu 1996) proposes only the other slots, so rows move more often.
    """
    weights, own_slot = state.slot_buffer, int(state.partition.labels[i])
    _, current_weight, other_weight = compute_assignment_weights(
        state, i, prior_weights, own_weight, new_weight, weights
    )
    bound = max(current_weight, other_weight)
    threshold = state.rng.random() * bound
    if not threshold < other_weight:
        return own_slot
    slot = search_cumulative_weights(weights, state.partition.slot_count, threshold)
    return slot if state.rng.random() * (current_weight + other_weight - weights[slot]) < bound else own_slot


@inline
def compute_assignment_weights(
    state: State, i: int, prior_weights: np.ndarray, own_weight: float, new_weight: float, output: np.ndarray
) -> tuple[int, float, float]:
    """Compute each slot's prior weight times its predictive density for row i, with the row excluded.

    `own_weight` and `new_weight` replace the `prior_weights` of the row's own slot and of PRIOR_SLOT.
    Returns the row's current slot, which is PRIOR_SLOT for a singleton; that slot's weight; and the total
    weight of the others. Their weights are written to `output`. All share one unknown factor.
    """
    partition, own_slot = state.partition, int(state.partition.labels[i])
    current_slot = PRIOR_SLOT if partition.sizes[own_slot] == 1 else own_slot
    maxima = broadcast_like(LOG_ZERO, make_component_index(0), 0)
    for start in range(0, partition.slot_count, COMPONENT_WIDTH):
        slots = make_component_index(start)
        output[slots] = log_density = state.likelihood.compute_leave_one_out(own_slot, slots, i)
        maxima = maximum(log_density, maxima)
    max_log_density = reduce_max(maxima)
    current = others = broadcast_like(0.0, make_component_index(0), 0)
    for start in range(0, partition.slot_count, COMPONENT_WIDTH):
        slots = make_component_index(start)
        prior = where(
            slots == PRIOR_SLOT, new_weight, where(slots == own_slot, own_weight, prior_weights[slots])
        )
        weights = prior * exp(output[slots] - max_log_density)
        current += where(slots == current_slot, weights, 0.0)
        output[slots] = weights = where(slots == current_slot, 0.0, weights)
        others += weights
    return current_slot, reduce_sum(current), reduce_sum(others)


@inner
def move_row(state: State, i: int, target: int) -> int:
    """Move row i to slot `target`, or to a new component if that is PRIOR_SLOT. Return its slot."""
    source = int(state.partition.labels[i])
    if target == PRIOR_SLOT:
        target = state.partition.open_slot()
    state.transfer_row(i, target)
    state.likelihood.update_posterior(source)
    state.likelihood.update_posterior(target)
    return target
