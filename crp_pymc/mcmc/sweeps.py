"""The samplers that reassign one row at a time, each as the sequence of moves in one sweep."""

from crp_pymc._numba.jit import inner, kernel
from crp_pymc.mcmc.moves.collapsed_gibbs import sample_rows
from crp_pymc.mcmc.moves.concentration import sample_alpha
from crp_pymc.mcmc.moves.explicit_gibbs import run_algorithm_2, run_algorithm_8
from crp_pymc.mcmc.moves.parameters import sample_parameters
from crp_pymc.mcmc.moves.reallocation import Templates, propose_reallocations
from crp_pymc.mcmc.moves.split_merge import propose_split_or_merge
from crp_pymc.mcmc.state import State
from crp_pymc.mcmc.trace import Trace, end_sweep


@kernel
def rebuild_state(state: State) -> None:
    """Recompute what the labels, the values and the hyperparameters determine."""
    state.recompute_statistics()
    state.likelihood.update_all_posteriors()
    state.splitting = state.rng.random() < 0.5


@kernel
def compute_log_joint(state: State) -> float:
    """Return `lp`."""
    return state.compute_log_joint()


@kernel
def run_collapsed_sweeps(
    state: State, templates: Templates, trace: Trace, sweep_count: int, split_merge_count: int
) -> None:
    """Run collapsed Gibbs with split-merge proposals spread evenly through each sweep."""
    n, parts = len(state.partition.labels), max(1, split_merge_count)
    for _ in range(sweep_count):
        for part in range(parts):
            sample_rows(state, n * part // parts, n * (part + 1) // parts)
            if split_merge_count:
                propose_split_or_merge(state)
        propose_reallocations(state, templates, split_merge_count)
        if state.likelihood.learns_hyperparameters or state.likelihood.has_latent_values:
            sample_parameters(state)
            _update_given_parameters(state)
        state.likelihood.sample_collapsed_hyperparameters(False, state.rng)
        sample_alpha(state.partition, state.rng)
        end_sweep(state, trace)


@kernel
def run_explicit_sweeps(state: State, trace: Trace, sweep_count: int, auxiliary_count: int) -> None:
    """Run Neal's algorithm 8, or with no auxiliary components his algorithm 2."""
    for _ in range(sweep_count):
        sample_parameters(state)
        for i in range(len(state.partition.labels)):
            if auxiliary_count:
                run_algorithm_8(state, i, auxiliary_count)
            else:
                run_algorithm_2(state, i)
        _update_given_parameters(state)
        state.likelihood.sample_collapsed_hyperparameters(False, state.rng)
        sample_alpha(state.partition, state.rng)
        end_sweep(state, trace)


@inner
def _update_given_parameters(state: State) -> None:
    """Update the latent values and the hyperparameters, and then integrate the parameters out again."""
    likelihood, labels = state.likelihood, state.partition.labels
    if likelihood.has_latent_values:
        for i in range(len(labels)):
            if likelihood.is_incomplete(i):
                # Imputed cells favor the component that they came from, so this update sums them out.
                run_algorithm_8(state, i, 1)
        likelihood.sample_rounded_values(likelihood.workspace, labels, 0, len(labels), state.rng)
        state.recompute_statistics()
    likelihood.sample_hyperparameters(state.rng)
    likelihood.update_all_posteriors()
