"""Each move by itself: applied to draws from the exact posterior, it must return the same."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.special import betaln, softmax

import crp_pymc as crp
from crp_pymc._numba.jit import kernel
from crp_pymc.mcmc.moves.anchored_weights import sample_anchors, sample_weights
from crp_pymc.mcmc.moves.birth_death import propose_birth_or_death
from crp_pymc.mcmc.moves.blocked_labels import merge_shard_statistics, sample_labels
from crp_pymc.mcmc.moves.collapsed_gibbs import sample_rows
from crp_pymc.mcmc.moves.explicit_gibbs import run_algorithm_2, run_algorithm_8
from crp_pymc.mcmc.moves.parameters import sample_parameters
from crp_pymc.mcmc.moves.reallocation import propose_reallocations
from crp_pymc.mcmc.moves.split_merge import propose_split_or_merge
from crp_pymc.mcmc.moves.stick_order import swap_sticks
from crp_pymc.mcmc.moves.sticks import sample_rows_given_weights, sample_stick_labels, sample_stick_weights
from crp_pymc.sampling.chains.blocked import BlockedChain
from tests.support import quadrature
from tests.support.cases import MAX_Z_SCORE
from tests.support.chains import create_random_templates

X = np.array([[-1.2, -0.7], [1.5, 1.1], [0.4, 0.9], [1.3, 0.2], [-0.7, -1.4], [-0.3, 0.1], [0.9, 1.6]])
BASE = {"mean": np.array([0.2, -0.1]), "kappa": 0.3, "df": 3.5, "scale": np.array([[0.9, 0.3], [0.3, 0.7]])}
ALPHA, DISCOUNT, START_COUNT = 0.8, 0.2, 100_000
BIASED_ALPHA = 1.1 * ALPHA + 0.1 * 2 * DISCOUNT
CRP_MOVES = [
    "split-merge",
    "gibbs",
    "algorithm 2",
    "algorithm 8",
    "blocked pass",
    "birth-death",
    "reallocation",
]
STICK_MOVES = ["swap", "gibbs given weights", "stick labels"]


@kernel
def apply_move(state, templates, active, shard, move, partitions, rows):
    partition, likelihood, sticks = state.partition, state.likelihood, state.partition.sticks.slots
    stick_of_slot = np.arange(len(partition.sizes)) - 1
    for labels in partitions:
        for i in rows:
            partition.labels[i] = labels[i] + 1
        state.recompute_statistics()
        likelihood.update_all_posteriors()
        sample_parameters(state)
        state.splitting = state.rng.random() < 0.5
        for i in rows:
            active.anchors[partition.labels[i]] = i if len(sticks) == 0 else -1
        for t in range(len(sticks)):
            sticks[t] = (t + 1) * (partition.sizes[t + 1] > 0)
        for i in rows:
            if move == 0:
                propose_split_or_merge(state)
            elif move == 1:
                sample_rows(state, i, i + 1)
            elif move == 2:
                run_algorithm_2(state, i)
            elif move == 3:
                run_algorithm_8(state, i, 2)
            elif move == 4:
                sample_parameters(state)
                sample_weights(partition, active, state.rng)
                sample_anchors(partition, active, state.rng)
                sample_labels(partition.labels, likelihood, active, shard)
                merge_shard_statistics(state, active, shard)
                likelihood.update_all_posteriors()
            elif move == 5:
                propose_birth_or_death(state, active.anchors)
        if move == 6:
            propose_reallocations(state, templates, 30)
        elif move == 7:
            swap_sticks(partition, state.rng)
        elif move >= 8:
            sample_stick_weights(partition, state.rng)
            if move == 8:
                sample_rows_given_weights(state, rows, active.log_weights)
            else:
                sample_stick_labels(state, active, shard)
        for t in range(len(sticks)):
            stick_of_slot[sticks[t]] = t
        for i in rows:
            labels[i] = stick_of_slot[partition.labels[i]]


def run_move(move, partitions, alpha, truncation=0):
    x = X[: partitions.shape[1]]
    model = crp.MixtureModel(x, partition=crp.PitmanYor(alpha, DISCOUNT), base=crp.FullCovariance(**BASE))
    chain = BlockedChain(model.problem, np.random.default_rng(1), truncation=truncation)
    result, index = partitions.copy(), [*CRP_MOVES, *STICK_MOVES].index(move)
    templates = create_random_templates(len(x))
    apply_move(chain.state, templates, chain.active, chain.shards[0], index, result, np.arange(len(x)))
    return result


def sample_stratified(p):
    """Starting states in their exact proportions, so that any error comes from the move."""
    return np.searchsorted(p.cumsum(), (np.arange(START_COUNT) + 0.5) / START_COUNT)


def compute_max_z_score(states, p, features):
    """The largest z-score of the chi-square over all states, and of each feature's mean."""
    counts, common = np.bincount(states, minlength=len(p)), p * len(states) > 20
    chi_square = ((counts - len(states) * p) ** 2 / (len(states) * p))[common].sum()
    mean = p @ features
    errors = (counts @ features / len(states) - mean) / np.sqrt(p @ (features - mean) ** 2 / len(states))
    return max((chi_square - common.sum()) / np.sqrt(2 * common.sum()), *np.abs(errors))


@cache
def compute_log_evidence(rows):
    return quadrature.log_evidence(X[list(rows)], **BASE) if rows else 0.0


def compute_crp_z_score(move, alpha=ALPHA):
    n, partitions = len(X), quadrature.enumerate_partitions(len(X))
    p = softmax(quadrature.log_posterior(n, lambda rows: compute_log_evidence(tuple(rows)), ALPHA, DISCOUNT))
    before = sample_stratified(p)
    after = quadrature.find_partition_indices(run_move(move, partitions[before], alpha))
    assert (after != before).mean() > 0.2
    pairs = [partitions[:, i] == partitions[:, j] for i in range(n) for j in range(i)]
    return compute_max_z_score(after, p, np.column_stack([partitions.max(axis=1), *pairs]))


def compute_stick_z_score(move, truncation, alpha=ALPHA, n=4):
    labels, log_p = np.array(list(product(range(truncation), repeat=n))), 0.0
    for t in range(truncation):
        log_p += np.array([compute_log_evidence(tuple(np.flatnonzero(z == t))) for z in labels])
        if t + 1 < truncation:
            a, b = 1 - DISCOUNT, ALPHA + (t + 1) * DISCOUNT
            log_p += betaln(a + (labels == t).sum(axis=1), b + (labels > t).sum(axis=1)) - betaln(a, b)
    before = labels[sample_stratified(softmax(log_p))]
    after = run_move(move, before, alpha, truncation)
    assert (after != before).any(axis=1).mean() > 0.1
    features = np.column_stack([labels, [len(set(z)) for z in labels]])
    return compute_max_z_score(after @ truncation ** np.arange(n)[::-1], softmax(log_p), features)


@pytest.mark.parametrize("move", CRP_MOVES)
def test_a_move_keeps_the_posterior(move):
    assert compute_crp_z_score(move) < MAX_Z_SCORE


@pytest.mark.parametrize("move", [move for move in CRP_MOVES if move != "blocked pass"])
def test_the_check_detects_a_new_component_weight_that_is_a_tenth_too_large(move):
    assert compute_crp_z_score(move, BIASED_ALPHA) > MAX_Z_SCORE


@pytest.mark.parametrize(
    ("move", "truncation"),
    # Reallocation keeps the last stick unoccupied, so it cannot move on two sticks.
    [*product(["split-merge", *STICK_MOVES], [2, 3, 6]), *product(["reallocation"], [3, 4, 6])],
)
def test_a_move_keeps_the_truncated_posterior_of_the_labels(move, truncation):
    assert compute_stick_z_score(move, truncation) < MAX_Z_SCORE


@pytest.mark.parametrize("move", ["split-merge", "reallocation", *STICK_MOVES])
def test_the_check_detects_a_biased_move_on_sticks(move):
    assert compute_stick_z_score(move, 6 if move == "reallocation" else 3, 1.25 * ALPHA) > MAX_Z_SCORE
