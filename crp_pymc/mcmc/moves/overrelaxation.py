"""Overrelax the parameters and the weights between two blocked passes (Adler 1981).

Where components overlap, the labels and the parameters constrain each other, and Gibbs sampling moves both
in a slow random walk. If each moves to the opposite side of its conditional distribution, successive steps
tend to have the same direction. `sample_labels` does so for the labels.
"""

import math

from crp_pymc._numba.jit import lazy
from crp_pymc._numba.random import reflect_gamma
from crp_pymc.mcmc.moves.blocked_labels import ActiveComponents
from crp_pymc.mcmc.state import State


@lazy
def reflect_components(state: State, active: ActiveComponents) -> None:
    """Reflect the parameters and weights of the last pass. No move may have integrated them out since."""
    for choice in range(active.size):
        k, log_weight = active.slots[choice], active.log_weights[choice]
        state.likelihood.reflect_parameters(k, state.rng)
        active.log_weights[choice] = math.log(
            reflect_gamma(state.rng, math.exp(log_weight), state.partition.weights[k])
        )
