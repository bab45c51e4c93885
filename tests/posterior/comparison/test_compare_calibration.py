"""The verdict's error rates, on 4 chains of 5,000 draws whose ESS is near 2,000."""

import numpy as np
import pytest
from scipy import stats

import crp_pymc as crp
from tests.support.cases import MAX_Z_SCORE
from tests.support.grids import create_grid
from tests.support.synthetic_runs import (
    build_foreign_run,
    simulate_autoregressive_chains,
    simulate_bimodal_chains,
    simulate_sticky_chains,
)

SHAPES = {
    "two values": np.array([0.5, 0.5]),
    "peaked": np.array([0.85, 0.12, 0.025, 0.004, 0.001]),
    "bell": stats.poisson.pmf(np.arange(16), 4),
    "flat": np.full(10, 0.1),
    "wide": stats.binom.pmf(np.arange(61), 60, 0.5),
}
DIFFERENCES = {
    "shift": lambda k, cdf: cdf > 0.5,
    "spread": lambda k, cdf: np.abs(cdf - 0.5) > 0.25,
    "zigzag": lambda k, cdf: k % 2 == 1,
    "new value": lambda k, cdf: k == k[-1],
}
CHAINS = [simulate_autoregressive_chains, simulate_sticky_chains, simulate_bimodal_chains]


def shift_probabilities(p, difference):
    """Move 0.1 of the probability onto the chosen values, from the others."""
    is_increased = DIFFERENCES[difference](np.arange(p.size), np.cumsum(p) - p / 2)
    is_increased = is_increased if is_increased.any() else np.arange(p.size) == 0
    return p + 0.1 * np.where(is_increased, p / p[is_increased].sum(), -p / p[~is_increased].sum())


def compute_verdict_fraction(verdict, chain, p, q, trials, **options):
    rng = np.random.default_rng(0)
    verdicts = [
        crp.compare_k(
            {"a": build_foreign_run(chain(p, rng)), "b": build_foreign_run(chain(q, rng, **options))}
        ).verdict
        for _ in range(trials)
    ]
    return verdicts.count(verdict) / trials


@pytest.mark.slow
def test_quick_calibration():
    p = SHAPES["peaked"]
    assert compute_verdict_fraction("agree", simulate_autoregressive_chains, p, p, 60) >= 0.95
    assert (
        compute_verdict_fraction("disagree", simulate_sticky_chains, p, shift_probabilities(p, "zigzag"), 20)
        >= 0.95
    )
    assert compute_verdict_fraction("agree", simulate_sticky_chains, p, p, 10, tau=2000) == 0


def test_the_stated_noise_is_the_mean_distance_between_equal_runs():
    rng, p = np.random.default_rng(0), [0.2, 0.5, 0.3]
    pairs = [
        crp.compare_k({i: build_foreign_run(simulate_sticky_chains(p, rng, (4, 1000))) for i in "ab"}).pairs
        for _ in range(50)
    ]
    excess = [(pair["tv"] - pair["tv_noise"]).item() for pair in pairs]
    assert abs(np.mean(excess)) < MAX_Z_SCORE * stats.sem(excess)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "chain"), create_grid(SHAPES, CHAINS))
def test_equal_distributions_agree(shape, chain):
    assert compute_verdict_fraction("agree", chain, SHAPES[shape], SHAPES[shape], 200) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "difference", "chain"), create_grid(SHAPES, DIFFERENCES, CHAINS))
def test_a_tenth_apart_disagree(shape, difference, chain):
    p, q = SHAPES[shape], shift_probabilities(SHAPES[shape], difference)
    assert np.abs(p - q).sum() / 2 == pytest.approx(0.1)
    assert compute_verdict_fraction("disagree", chain, p, q, 100) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("tau", [500, 5000, 10**9])
@pytest.mark.parametrize("shape", ["two values", "peaked", "bell"])
def test_stuck_chains_never_agree(shape, tau):
    assert (
        compute_verdict_fraction("agree", simulate_sticky_chains, SHAPES[shape], SHAPES[shape], 100, tau=tau)
        == 0
    )
