"""Gibbs sampling of one row's component given explicit parameters: algorithms 2 and 8 of Neal (2000)."""

import math

import numpy as np

from crp_pymc._numba.jit import inner, lazy
from crp_pymc._numba.random import draw_from_logs
from crp_pymc._numba.simd import COMPONENT_WIDTH, make_component_index
from crp_pymc._numba.simd_math import LOG_ZERO
from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.mcmc.partition import OutOfSlotsError
from crp_pymc.mcmc.state import State


@inner
def run_algorithm_2(state: State, i: int) -> None:
    """Reassign row i. A new component's parameters are integrated out, and drawn if it is chosen."""
    partition, likelihood, log_weights = state.partition, state.likelihood, state.slot_buffer
    own_slot = int(partition.labels[i])
    is_singleton = partition.sizes[own_slot] == 1
    if likelihood.is_incomplete(i):
        # The predictive density below would condition on the row's imputed cells, and the others not.
        return
    new_weight = partition.get_conditional_weights(i)[1]
    log_weights[make_component_index(0)] = likelihood.compute_log_predictive(make_component_index(0), i)
    new_log_weight = log_weights[PRIOR_SLOT] + math.log(new_weight)
    _compute_log_weights(state, i, partition.slot_count, log_weights)
    log_weights[PRIOR_SLOT] = new_log_weight
    choice = target = draw_from_logs(state.rng, log_weights, partition.slot_count)
    if choice == PRIOR_SLOT:
        target = own_slot if is_singleton else partition.open_slot()
    if target != own_slot:
        state.transfer_row(i, target)
    if choice == PRIOR_SLOT:
        likelihood.update_posterior(target)
        likelihood.sample_parameters(target, target, state.rng)


@lazy
def run_algorithm_8(state: State, i: int, auxiliary_count: int) -> None:
    """Reassign row i among the components and auxiliary ones from the prior, summing out missing cells."""
    partition, likelihood, log_weights = state.partition, state.likelihood, state.slot_buffer
    own_slot, first = int(partition.labels[i]), partition.slot_count
    is_singleton = partition.sizes[own_slot] == 1
    if first + auxiliary_count > partition.get_first_spare_slot():
        raise OutOfSlotsError
    for k in range(first, first + auxiliary_count):
        if k == first and is_singleton:
            likelihood.copy_parameters(own_slot, k)
        else:
            likelihood.sample_parameters(PRIOR_SLOT, k, state.rng)
    _compute_log_weights(state, i, first + auxiliary_count, log_weights)
    new_weight = partition.get_conditional_weights(i)[1]
    for k in range(first, first + auxiliary_count):
        log_weights[k] += math.log(new_weight / auxiliary_count)
    choice = target = draw_from_logs(state.rng, log_weights, first + auxiliary_count)
    if choice >= first:
        target = own_slot if is_singleton else partition.open_slot()
        likelihood.copy_parameters(choice, target)
    if target != own_slot or likelihood.is_incomplete(i):
        state.add_row(own_slot, i, -1)
        partition.labels[i] = target
        if likelihood.is_incomplete(i):
            likelihood.impute_row(likelihood.workspace, target, i, state.rng)
        state.add_row(target, i, 1)
        if partition.sizes[own_slot] == 0:
            partition.close_slot()


@inner
def _compute_log_weights(state: State, i: int, slot_count: int, output: np.ndarray) -> None:
    """Write row i's log likelihood in each slot, plus the log prior weight if it is not auxiliary."""
    partition, likelihood = state.partition, state.likelihood
    for start in range(0, slot_count, COMPONENT_WIDTH):
        output[make_component_index(start)] = likelihood.compute_log_likelihood(
            likelihood.workspace, start, i
        )
    for k in range(partition.slot_count):
        size = partition.sizes[k] - (k == partition.labels[i])
        output[k] = output[k] + math.log(size + partition.prior.size_offset) if size else LOG_ZERO
