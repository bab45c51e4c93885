"""Split one component or merge two, by Metropolis-Hastings with sequentially allocated proposals."""

import math

import numpy as np

from crp_pymc._numba.jit import inner, lazy
from crp_pymc._numba.random import draw_index, draw_log_uniform, search_cumulative_weights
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
from crp_pymc.mcmc.moves.allocation import allocate_rows, gather_members, swap_members
from crp_pymc.mcmc.moves.stick_order import compute_split_log_weight, insert_stick, remove_stick
from crp_pymc.mcmc.state import State

_UNIFORM_PARTNER_PROBABILITY = 0.1


@lazy
def propose_split_or_merge(state: State) -> None:
    """Lifted Metropolis-Hastings: `state.splitting` selects split or merge, and is negated on rejection."""
    partition, component_count = state.partition, state.partition.component_count
    rank, k = draw_index(state.rng, component_count), 0
    while rank >= 0:
        k += 1
        rank -= partition.sizes[k] > 0
    if state.splitting:
        if partition.sizes[k] > 1 and not partition.is_last_stick_occupied():
            _propose_split(state, k)
    elif component_count > 1:
        _propose_merge(state, k)
    if partition.component_count == component_count:
        state.splitting = not state.splitting


@inner
def _propose_split(state: State, merged: int) -> None:
    partition, members, partners = state.partition, state.members, state.slot_buffer
    left, right = partition.get_first_spare_slot(), partition.get_first_spare_slot() + 1
    size = gather_members(partition.labels, merged, members, 0)
    swap_members(members, 0, draw_index(state.rng, size))
    swap_members(members, 1, 1 + draw_index(state.rng, size - 1))
    log_proposal = allocate_rows(state, members, state.sides[0], size, PRIOR_SLOT, -np.inf)
    _compute_partner_probabilities(state, left, merged, right, partners)
    log_odds = _compute_split_log_odds(
        state, left, right, merged, partition.component_count, partners[merged]
    )
    if draw_log_uniform(state.rng) < log_odds - log_proposal:
        new_slot = partition.open_slot()
        if len(partition.sticks.slots):
            insert_stick(partition.sticks, new_slot, partition.sticks.buffer, state.rng)
        for m in range(size):
            partition.labels[members[m]] = new_slot if state.sides[0, m] else merged
        for source, target in ((left, merged), (right, new_slot)):
            state.copy_slot(source, target)
            state.likelihood.update_posterior(target)


@inner
def _propose_merge(state: State, left: int) -> None:
    partition, members, partners = state.partition, state.members, state.slot_buffer
    _compute_partner_probabilities(state, left, left, PRIOR_SLOT, partners)
    right = search_cumulative_weights(partners, partition.slot_count, state.rng.random())
    merged = partition.get_first_spare_slot() + 2
    state.copy_slot(left, merged)
    state.add_slot(merged, right)
    state.likelihood.update_posterior(merged)
    log_odds = _compute_split_log_odds(
        state, left, right, merged, partition.component_count - 1, partners[right]
    )
    # The reverse allocation's probability is at most 1, so most merges fail before any row is read.
    log_threshold = draw_log_uniform(state.rng) + log_odds
    if not log_threshold < 0:
        return
    left_size = gather_members(partition.labels, left, members, 0)
    size = gather_members(partition.labels, right, members, left_size)
    swap_members(members, 0, draw_index(state.rng, left_size))
    swap_members(members, 1, left_size + draw_index(state.rng, size - left_size))
    if allocate_rows(state, members, state.sides[0], size, right, log_threshold) > log_threshold:
        kept, emptied = min(left, right), max(left, right)
        for m in range(size):
            partition.labels[members[m]] = kept
        state.copy_slot(merged, kept)
        state.clear_slot(emptied)
        partition.close_slot()
        if len(partition.sticks.slots):
            remove_stick(partition.sticks, left, right, kept)
        state.likelihood.update_posterior(kept)
        state.likelihood.update_posterior(emptied)


@inner
def _compute_split_log_odds(
    state: State, left: int, right: int, merged: int, merged_count: int, partner_probability: float
) -> float:
    """Return a split's log acceptance ratio, without the probability of its allocation.

    `merged_count` is K before the split. On sticks, `sticks.buffer` receives the weights for `insert_stick`.
    """
    partition, sizes = state.partition, state.partition.sizes
    if len(partition.sticks.slots):
        log_odds = compute_split_log_weight(partition, left, right, merged, partition.sticks.buffer)
    else:
        log_odds = math.log(partition.prior.get_new_component_weight(merged_count))
    log_odds -= math.lgamma(1 + partition.prior.size_offset)
    for k, sign in ((left, 1), (right, 1), (merged, -1)):
        log_odds += sign * (math.lgamma(partition.weights[k]) + state.likelihood.compute_log_marginal(k))
    merge_probability = partner_probability / (merged_count + 1) / sizes[left] / sizes[right]
    split_probability = 1 / merged_count / sizes[merged] / (sizes[merged] - 1)
    return log_odds + math.log(merge_probability / split_probability)


@inner
def _compute_partner_probabilities(
    state: State, k: int, replaced_slot: int, replacement_slot: int, output: np.ndarray
) -> None:
    """Write the probability that slot k proposes to merge with each slot, which grows with their affinity.

    `replaced_slot` counts as the spare `replacement_slot`, or as empty if that is PRIOR_SLOT.
    """
    partition, likelihood = state.partition, state.likelihood
    spares = make_component_index(partition.get_first_spare_slot())
    replacement = reduce_max(
        where(spares == replacement_slot, likelihood.compute_log_affinity(spares, k), LOG_ZERO)
    )
    maxima = broadcast_like(LOG_ZERO, spares, 0)
    for start in range(0, partition.slot_count, COMPONENT_WIDTH):
        slots = make_component_index(start)
        log_affinity = where(slots == PRIOR_SLOT, LOG_ZERO, likelihood.compute_log_affinity(slots, k))
        output[slots] = log_affinity = where(slots == replaced_slot, replacement, log_affinity)
        maxima = maximum(log_affinity, maxima)
    max_log_affinity, totals = reduce_max(maxima), broadcast_like(0.0, spares, 0)
    for start in range(0, partition.slot_count, COMPONENT_WIDTH):
        slots = make_component_index(start)
        weights = where(slots == replaced_slot, partition.weights[replacement_slot], partition.weights[slots])
        output[slots] = weights = weights * exp(output[slots] - max_log_affinity)
        totals += weights
    factor = (1 - _UNIFORM_PARTNER_PROBABILITY) / reduce_sum(totals)
    uniform = _UNIFORM_PARTNER_PROBABILITY / (partition.component_count - (replacement_slot == PRIOR_SLOT))
    for start in range(0, partition.slot_count, COMPONENT_WIDTH):
        slots = make_component_index(start)
        output[slots] = where(output[slots] == 0.0, 0.0, factor * output[slots] + uniform)
