"""Geweke's (2004) test and simulation-based calibration of the discrete blocks' concentrations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from crp_pymc.likelihoods.discrete.blocks import encode_count_rows
from tests.support.cases import MAX_Z_SCORE, compute_mean_z_score, compute_p_k_z_score
from tests.support.chains import CHAINS, create_started_chain
from tests.support.tables import TableCase

pytestmark = pytest.mark.slow

PROBLEM = (
    TableCase(("color", "errors", "word_a", "word_b", "word_c")).create_model(concentration=None).problem
)
MEAN_PRIOR, SIGMA = stats.norm(2, 4), 2


def simulate_problem(labels, concentrations, rng):
    """PROBLEM's priors on rows that are drawn given the labels, with one missing cell."""
    color, count, words = PROBLEM.discrete.blocks
    component_count = labels.max() + 1

    def draw_probabilities(block, concentration):
        shape = np.tile(concentration * len(block.center) * block.center, (component_count, 1))
        return softmax(np.log(rng.gamma(shape + 1)) + np.log(rng.random(shape.shape)) / shape, axis=1)[labels]

    rates = rng.gamma(concentrations[1], count.center[0] / concentrations[1], component_count)
    cells = np.column_stack(
        [
            rng.multinomial(1, draw_probabilities(color, concentrations[0])).argmax(axis=1),
            rng.poisson(rates[labels]),
        ]
    ).astype(float)
    cells[0, 0] = np.nan
    rows = encode_count_rows(
        PROBLEM.discrete.blocks, cells, rng.multinomial(6, draw_probabilities(words, concentrations[2]))
    )
    return replace(PROBLEM, discrete=replace(PROBLEM.discrete, rows=rows))


@pytest.mark.parametrize("chain_name", ["collapsed", "blocked", "sticks"])
def test_alternating_sweeps_and_new_rows_keeps_the_prior(chain_name):
    rng, states = np.random.default_rng(0), []
    state = create_started_chain(CHAINS[chain_name], PROBLEM).get_state()
    for _ in range(3_000):
        chain = CHAINS[chain_name](simulate_problem(state["labels"], state["concentration"], rng), rng)
        chain.set_state(**state)
        chain.advance(20)
        states.append(state := chain.get_state())
    k = [[len(set(state["labels"])) for state in states]]
    assert compute_p_k_z_score(k, PROBLEM.partition.prior_k(PROBLEM.n).to_numpy()) < MAX_Z_SCORE
    means = np.array([state["log_concentration_mean"] for state in states])
    residuals = np.log([state["concentration"] for state in states]).T - means
    for u in (MEAN_PRIOR.cdf(means), *stats.norm.cdf(residuals / SIGMA)):
        assert compute_mean_z_score(u[None], 1 / 2) < MAX_Z_SCORE
        assert compute_mean_z_score((u[None] - 0.5) ** 2, 1 / 12) < MAX_Z_SCORE


def test_true_concentrations_have_uniform_posterior_ranks():
    rng, ranks = np.random.default_rng(0), []
    for seed in range(400):
        log_mean = MEAN_PRIOR.rvs(random_state=rng)
        concentrations = rng.lognormal(log_mean, SIGMA, 3)
        problem = simulate_problem(PROBLEM.partition.simulate(PROBLEM.n, rng), concentrations, rng)
        chain = create_started_chain(CHAINS["collapsed"], problem, seed=seed)
        chain.advance(200)
        chunks = [chunk for _, chunk in chain.run(19 * 50, thin=50)]
        draws = np.vstack(
            [np.column_stack([chunk["concentration"], chunk["log_concentration_mean"]]) for chunk in chunks]
        )
        ranks.append((draws < [*concentrations, log_mean]).sum(axis=0))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 2, minlength=10)).pvalue > 1e-4
