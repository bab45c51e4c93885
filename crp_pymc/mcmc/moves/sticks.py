"""Moves that condition on the stick weights."""

import math

import numpy as np

from crp_pymc._numba.jit import inner
from crp_pymc._numba.random import Generator, draw_log_gamma, search_cumulative_weights
from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.mcmc.moves.blocked_labels import ActiveComponents, Shard, merge_shard_statistics, sample_labels
from crp_pymc.mcmc.moves.collapsed_gibbs import move_row, sample_slot
from crp_pymc.mcmc.partition import Partition
from crp_pymc.mcmc.state import State


@inner
def sample_stick_weights(partition: Partition, rng: Generator) -> None:
    """Draw the log weights given the labels."""
    prior, sticks = partition.prior, partition.sticks
    later_size, log_remainder = len(partition.labels), 0.0
    for index in range(len(sticks.slots) - 1):
        size = partition.sizes[sticks.slots[index]]
        later_size -= size
        log_taken = draw_log_gamma(rng, 1 - prior.discount + size)
        log_kept = draw_log_gamma(rng, prior.alpha + (index + 1) * prior.discount + later_size)
        log_total = max(log_taken, log_kept) + math.log1p(math.exp(-abs(log_taken - log_kept)))
        sticks.log_weights[index] = log_remainder + log_taken - log_total
        log_remainder += log_kept - log_total
    sticks.log_weights[-1] = log_remainder


@inner
def sample_stick_labels(state: State, active: ActiveComponents, shard: Shard) -> None:
    """Draw all labels given the weights, the occupied sticks' parameters and new ones for the others."""
    partition, sticks, free_slot = state.partition, state.partition.sticks, 0
    active.size = len(sticks.slots)
    for index in range(active.size):
        active.slots[index], active.log_weights[index] = sticks.slots[index], sticks.log_weights[index]
        if sticks.slots[index] == PRIOR_SLOT:
            free_slot += 1
            while partition.sizes[free_slot]:
                free_slot += 1
            active.slots[index] = free_slot
            state.likelihood.sample_parameters(PRIOR_SLOT, free_slot, state.rng)
    sample_labels(partition.labels, state.likelihood, active, shard)
    merge_shard_statistics(state, active, shard)
    partition.count_components()
    for index in range(active.size):
        sticks.slots[index] = active.slots[index] if partition.sizes[active.slots[index]] else PRIOR_SLOT


@inner
def sample_rows_given_weights(state: State, rows: np.ndarray, slot_weights: np.ndarray) -> None:
    """Reassign each of `rows` in turn, with the parameters integrated out. `slot_weights` is working memory.

    The unoccupied sticks all have the prior predictive density, so they are scored as one new component.
    """
    partition, sticks = state.partition, state.partition.sticks
    unoccupied_weight = _collect_weights(partition, slot_weights, sticks.buffer)
    for i in rows:
        own_slot = int(partition.labels[i])
        is_singleton = partition.sizes[own_slot] == 1
        own_weight = 0.0 if is_singleton else slot_weights[own_slot]
        new_weight = unoccupied_weight + (slot_weights[own_slot] - own_weight)
        slot = sample_slot(state, i, slot_weights, own_weight, new_weight)
        if slot == own_slot:
            continue
        target = move_row(state, i, slot)
        if slot == PRIOR_SLOT:
            threshold = state.rng.random() * unoccupied_weight
            sticks.slots[search_cumulative_weights(sticks.buffer, len(sticks.slots), threshold)] = target
        if slot == PRIOR_SLOT or is_singleton:
            unoccupied_weight = _collect_weights(partition, slot_weights, sticks.buffer)


@inner
def _collect_weights(partition: Partition, slot_weights: np.ndarray, unoccupied_weights: np.ndarray) -> float:
    """Release emptied sticks, write each slot's and each unoccupied stick's weight, and sum the latter."""
    sticks, total = partition.sticks, 0.0
    for k in range(len(slot_weights)):
        slot_weights[k] = 0.0
    for index in range(len(sticks.slots)):
        k, weight = sticks.slots[index], math.exp(sticks.log_weights[index])
        if partition.sizes[k]:
            slot_weights[k], unoccupied_weights[index] = weight, 0.0
        else:
            sticks.slots[index], unoccupied_weights[index] = PRIOR_SLOT, weight
            total += weight
    return total
