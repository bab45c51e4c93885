"""Overrelaxed sweeps keep the posterior, and a default run turns them on when `lp` mixes slowly."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import crp_pymc as crp
from crp_pymc._numba.jit import kernel
from crp_pymc._numba.random import reflect_gamma
from crp_pymc.diagnostics import compute_rhat_and_ess
from crp_pymc.mcmc.sweeps import rebuild_state
from crp_pymc.sampling.chains.blocked import BlockedChain
from crp_pymc.sampling.chains.sticks import StickChain
from tests.support.cases import CASES, MAX_Z_SCORE, assert_matches_p_k, create_case_model
from tests.support.chains import create_overrelaxed_chain, create_started_chain, sample

DRAW_COUNT = 20_000
BASES = {
    "full": crp.FullCovariance(0.2, 0.3, 5.0, np.eye(3) + 0.4),
    "diagonal": crp.DiagonalCovariance(0.2, 0.3, 3.0, 0.7),
    "spherical": crp.SphericalCovariance(0.2, 0.3, 3.0, 0.7),
    "known": crp.KnownVariance(0.8),
}


@kernel
def reflect_each(values, shape, rng):
    return np.array([reflect_gamma(rng, value, shape) for value in values])


@pytest.mark.parametrize("shape", [0.5, 1.2, 3.0, 500.0])
def test_reflection_keeps_the_gamma_distribution(shape):
    rng = np.random.default_rng(0)
    before = rng.gamma(shape, size=10 * DRAW_COUNT)
    after = reflect_each(before, shape, rng)
    assert stats.kstest(after, stats.gamma(shape).cdf).pvalue > 1e-4
    assert stats.spearmanr(before, after).statistic < (-0.8 if shape > 1 else 0.01)


@kernel
def sample_and_reflect(state, output):
    table = state.likelihood.parameters
    for draw in range(output.shape[1]):
        for index in range(3):
            if index < 2:
                state.likelihood.sample_parameters(1, 1, state.rng)
            else:
                state.likelihood.reflect_parameters(1, state.rng)
            output[index, draw, 0] = table.log_determinant[1]
            for j in range(3):
                output[index, draw, 1 + j] = table.location[j, 1]
            for p in range(len(table.factor)):
                output[index, draw, 4 + p] = table.factor[p, 1]


@pytest.mark.parametrize("kind", ["full", *(pytest.param(k, marks=pytest.mark.slow) for k in [*BASES][1:])])
def test_reflection_keeps_the_posterior_of_a_component(kind):
    x = np.random.default_rng(0).normal(size=(5, 3)) @ (np.eye(3) + 0.5)
    state = BlockedChain(crp.MixtureModel(x, base=BASES[kind]).problem, np.random.default_rng(1)).state
    rebuild_state(state)
    draws = np.zeros((3, DRAW_COUNT, 4 + len(state.likelihood.parameters.factor)))
    sample_and_reflect(state, draws)
    independent, before, after = draws
    for j in range(1, 4):
        assert stats.spearmanr(before[:, j], after[:, j]).statistic < -0.8
    # Products of centered pairs test the dependence between the parameters too.
    first, second = np.triu_indices(draws.shape[2])
    features = [
        np.hstack([values, values[:, first] * values[:, second]])
        for values in (independent - np.median(independent, axis=0), after - np.median(independent, axis=0))
    ]
    assert stats.ks_2samp(*features).pvalue.min() > stats.norm.sf(MAX_Z_SCORE)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if "full_3d" in name else [pytest.mark.slow]) for name in CASES],
)
def test_overrelaxed_sweeps_match_the_exact_cases(name):
    draws = sample(create_overrelaxed_chain, create_case_model(name).problem, 40_000)
    assert_matches_p_k(draws["K"], CASES[name]["p_k"])


def test_overrelaxation_raises_the_ess_of_lp_for_overlapping_components():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_000, 2)) * np.repeat([1.0, 2.5], 500)[:, None]
    base, partition = crp.FullCovariance(0, 0.1, 4, 4 * np.eye(2)), crp.DirichletProcess(1e-4)
    problem = crp.MixtureModel(x, partition=partition, base=base).problem
    plain, overrelaxed = (
        compute_rhat_and_ess(sample(make_chain, problem, 2_000)["lp"])[1]
        for make_chain in (BlockedChain, create_overrelaxed_chain)
    )
    assert overrelaxed > 1.5 * plain


def test_the_rate_follows_the_slower_quantity_and_survives_a_checkpoint():
    problem = crp.MixtureModel(crp.datasets.load("faithful")).problem
    chain, rates = create_started_chain(BlockedChain, problem), []
    for progress_ratio in (3.0, 0.5, 0.01, 2.0):
        chain.balance_moves(progress_ratio)
        rates.append(chain.overrelaxation_rate)
    assert rates == [0, 0.5, 0.875, 0.75]
    chain.advance(7)
    restored = create_started_chain(BlockedChain, problem, seed=1)
    restored.restore(chain.get_checkpoint())
    np.testing.assert_equal(*(list(c.run(20, thin=1)) for c in (chain, restored)))
    sticks = create_started_chain(partial(StickChain, truncation=10), problem)
    sticks.balance_moves(0.1)
    assert sticks.overrelaxation_rate == 0
