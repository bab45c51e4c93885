"""The sweep for many rows: a blocked pass over the labels, between moves that change K."""

import numpy as np

from crp_pymc._numba.jit import inner, kernel, lazy
from crp_pymc.likelihoods.protocol import CompiledLikelihood
from crp_pymc.mcmc.moves.anchored_weights import sample_anchors, sample_weights
from crp_pymc.mcmc.moves.birth_death import propose_birth_or_death
from crp_pymc.mcmc.moves.blocked_labels import ActiveComponents, Shard, merge_shard_statistics, sample_labels
from crp_pymc.mcmc.moves.collapsed_gibbs import sample_rows
from crp_pymc.mcmc.moves.concentration import sample_alpha
from crp_pymc.mcmc.moves.overrelaxation import reflect_components
from crp_pymc.mcmc.moves.parameters import sample_parameters
from crp_pymc.mcmc.moves.reallocation import Templates, propose_reallocations
from crp_pymc.mcmc.moves.split_merge import propose_split_or_merge
from crp_pymc.mcmc.state import State
from crp_pymc.mcmc.trace import Trace, end_sweep

_BIRTH_DEATH_COUNT = 20


@kernel
def run_blocked_sweeps(
    state: State,
    templates: Templates,
    active: ActiveComponents,
    shard: Shard,
    trace: Trace,
    low_likelihood_indices: np.ndarray,
    sweep_count: int,
    split_merge_count: int,
) -> None:
    """Run whole sweeps on one shard. With several, Python calls the stages below, on threads."""
    for _ in range(sweep_count):
        _prepare_pass(state, active)
        sample_labels(state.partition.labels, state.likelihood, active, shard)
        merge_shard_statistics(state, active, shard)
        _finish_sweep(state, templates, active, trace, low_likelihood_indices, split_merge_count)


@inner
def _prepare_pass(state: State, active: ActiveComponents) -> None:
    if active.keeps_parameters:
        reflect_components(state, active)
    else:
        sample_parameters(state)
        state.likelihood.sample_hyperparameters(state.rng)
        sample_weights(state.partition, active, state.rng)
    sample_anchors(state.partition, active, state.rng)


@lazy
def _finish_sweep(
    state: State,
    templates: Templates,
    active: ActiveComponents,
    trace: Trace,
    low_likelihood_indices: np.ndarray,
    split_merge_count: int,
) -> None:
    state.likelihood.update_all_posteriors()
    rate = active.overrelaxation_rate
    active.keeps_parameters = rate > 0 and state.rng.random() < rate
    if not active.keeps_parameters:
        for _ in range(_BIRTH_DEATH_COUNT):
            propose_birth_or_death(state, active.anchors)
        for i in low_likelihood_indices:
            sample_rows(state, i, i + 1)
        for _ in range(split_merge_count):
            propose_split_or_merge(state)
        propose_reallocations(state, templates, split_merge_count)
        state.likelihood.sample_collapsed_hyperparameters(True, state.rng)
        sample_alpha(state.partition, state.rng)
    end_sweep(state, trace)


@kernel
def prepare_pass(state: State, active: ActiveComponents) -> None:
    """Draw the parameters, hyperparameters, weights and anchors."""
    _prepare_pass(state, active)


@kernel
def sample_shard(
    labels: np.ndarray, likelihood: CompiledLikelihood, active: ActiveComponents, shard: Shard
) -> None:
    """Draw one shard's labels. Shards may run at the same time."""
    sample_labels(labels, likelihood, active, shard)


@kernel
def merge_shard(state: State, active: ActiveComponents, shard: Shard) -> None:
    """Apply one shard's staged changes."""
    merge_shard_statistics(state, active, shard)


@kernel
def finish_sweep(
    state: State,
    templates: Templates,
    active: ActiveComponents,
    trace: Trace,
    low_likelihood_indices: np.ndarray,
    split_merge_count: int,
) -> None:
    """Make the moves that change K, and those that integrate the parameters out."""
    _finish_sweep(state, templates, active, trace, low_likelihood_indices, split_merge_count)
