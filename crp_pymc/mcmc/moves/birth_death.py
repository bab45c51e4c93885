"""Create and remove singleton components, at a cost that does not grow with n."""

import numpy as np

from crp_pymc._numba.jit import inner
from crp_pymc._numba.random import draw_index, search_cumulative_weights
from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.mcmc.moves.collapsed_gibbs import compute_assignment_weights, move_row
from crp_pymc.mcmc.state import State


@inner
def propose_birth_or_death(state: State, anchors: np.ndarray) -> None:
    """Propose that a random row become a singleton, or that a random singleton join a larger component.

    ``anchors[k]`` is the row in slot k if it has only one, and is kept so.
    """
    partition, weights, singletons = state.partition, state.slot_buffer, state.members
    n, singleton_count = len(partition.labels), 0
    for k in range(partition.slot_count):
        singletons[singleton_count] = anchors[k]
        singleton_count += partition.sizes[k] == 1
    is_birth = state.rng.random() < 0.5
    if is_birth:
        i = draw_index(state.rng, n)
        if partition.sizes[partition.labels[i]] < 3:
            return
    elif singleton_count:
        i = singletons[draw_index(state.rng, singleton_count)]
    else:
        return
    own_weight, new_weight = partition.get_conditional_weights(i)
    current_slot, current_weight, _ = compute_assignment_weights(
        state, i, partition.weights, own_weight, new_weight, weights
    )
    weights[current_slot] = current_weight
    singleton_weight, joined_weight = weights[PRIOR_SLOT], 0.0
    for k in range(partition.slot_count):
        weights[k] *= partition.sizes[k] > 1
        joined_weight += weights[k]
    if is_birth:
        if state.rng.random() * joined_weight * (singleton_count + 1) < singleton_weight * n:
            anchors[move_row(state, i, PRIOR_SLOT)] = i
    elif state.rng.random() * singleton_weight * n < joined_weight * singleton_count:
        threshold = state.rng.random() * joined_weight
        move_row(state, i, search_cumulative_weights(weights, partition.slot_count, threshold))
