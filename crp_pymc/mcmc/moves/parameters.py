"""Draw the components' parameters, for the moves that do not integrate them out."""

from crp_pymc._numba.jit import inner
from crp_pymc.mcmc.state import State


@inner
def sample_parameters(state: State) -> None:
    """Draw each occupied slot's parameters from its posterior."""
    for k in range(state.partition.slot_count):
        if state.partition.sizes[k]:
            state.likelihood.sample_parameters(k, k, state.rng)
