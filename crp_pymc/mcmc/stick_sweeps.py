"""The sweep of blocked Gibbs on truncated sticks (Ishwaran & James 2001)."""

import numpy as np

from crp_pymc._numba.jit import kernel
from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.mcmc.moves.blocked_labels import ActiveComponents, Shard
from crp_pymc.mcmc.moves.parameters import sample_parameters
from crp_pymc.mcmc.moves.reallocation import Templates, propose_reallocations
from crp_pymc.mcmc.moves.split_merge import propose_split_or_merge
from crp_pymc.mcmc.moves.stick_order import sample_stick_alpha, swap_sticks
from crp_pymc.mcmc.moves.sticks import sample_rows_given_weights, sample_stick_labels, sample_stick_weights
from crp_pymc.mcmc.state import State
from crp_pymc.mcmc.trace import Trace, end_sweep


@kernel
def run_stick_sweeps(
    state: State,
    templates: Templates,
    active: ActiveComponents,
    shard: Shard,
    trace: Trace,
    collapsed_rows: np.ndarray,
    sweep_count: int,
    split_merge_count: int,
) -> None:
    """Run sweeps. After each, the labels, weights, parameters and hyperparameters are one joint draw."""
    partition, likelihood, rng = state.partition, state.likelihood, state.rng
    for _ in range(sweep_count):
        # The weights and the parameters are integrated out.
        for _ in range(split_merge_count):
            propose_split_or_merge(state)
        propose_reallocations(state, templates, split_merge_count)
        swap_sticks(partition, rng)
        sample_stick_alpha(partition, rng)
        likelihood.sample_collapsed_hyperparameters(2 * len(collapsed_rows) < len(partition.labels), rng)
        # Only the parameters are.
        sample_stick_weights(partition, rng)
        sample_rows_given_weights(state, collapsed_rows, active.log_weights)
        # Neither is.
        sample_parameters(state)
        likelihood.sample_hyperparameters(rng)
        likelihood.update_posterior(PRIOR_SLOT)
        sample_stick_labels(state, active, shard)
        likelihood.update_all_posteriors()
        end_sweep(state, trace)
