from collections import Counter

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import digamma

import crp_pymc as crp
from tests.support.cases import MAX_Z_SCORE

pytestmark = pytest.mark.filterwarnings("error")

PRIORS = [
    crp.DirichletProcess(0.7),
    crp.DirichletProcess(),
    crp.PitmanYor(0.5, 0.4),
    crp.PitmanYor(crp.Gamma(3, 1), 0.2),
    crp.FiniteMixture(2.0, 0.5),
]


def mean_k(p_k):
    return p_k.index.to_numpy() @ p_k.to_numpy()


def enumerate_seatings(n, opening, offset):
    """P(K = k) from every way to seat n customers, where `opening(k)` weighs a new table."""
    states = {(1,): 1.0}
    for _ in range(n - 1):
        following = Counter()
        for sizes, p in states.items():
            total = sum(sizes) + offset * len(sizes) + opening(len(sizes))
            following[*sizes, 1] += p * opening(len(sizes)) / total
            for j, size in enumerate(sizes):
                following[*sizes[:j], size + 1, *sizes[j + 1 :]] += p * (size + offset) / total
        states = following
    return np.bincount([len(sizes) - 1 for sizes in states], list(states.values()))


def enumerate_prior(prior, n):
    if isinstance(prior, crp.FiniteMixture):
        return sum(
            stats.poisson.pmf(m - 1, prior.rate)
            * enumerate_seatings(n, lambda k, m=m: prior.gamma * max(m - k, 0), prior.gamma)
            for m in range(1, 40)
        )

    def compute_given_alpha(alpha):
        return enumerate_seatings(n, lambda k: alpha + prior.discount * k, -prior.discount)

    if not isinstance(prior.alpha, crp.Gamma):
        return compute_given_alpha(prior.alpha)
    density = stats.gamma(prior.alpha.alpha, scale=1 / prior.alpha.beta).pdf
    return integrate.quad_vec(lambda alpha: density(alpha) * compute_given_alpha(alpha), 0, 80)[0]


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_prior_k_matches_enumeration(prior):
    np.testing.assert_allclose(prior.prior_k(6), enumerate_prior(prior, 6), rtol=1e-7)


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_prior_k_matches_simulation(prior):
    rng, trials = np.random.default_rng(0), 2000
    k = np.array([prior.simulate(30, rng).max() + 1 for _ in range(trials)])
    p_k = prior.prior_k(30)
    for value, p in p_k[p_k > 0.01].items():
        assert abs(np.mean(k == value) - p) < MAX_Z_SCORE * np.sqrt(p * (1 - p) / trials)


@pytest.mark.parametrize("alpha, expected", [(0.1, 1.502), (1, 5.187), (10, 24.442)])
def test_alpha_sets_the_prior_mean_of_k(alpha, expected):
    assert mean_k(crp.DirichletProcess(alpha).prior_k(100)) == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(
    "shape, rate", [(1e-3, 1e-3), (1e-3, 1e3), (0.5, 1e-6), (1, 1e-12), (1e6, 1e6), (1e9, 1e3), (2, 1e9)]
)
def test_extreme_gamma_priors(shape, rate):
    def mean_given_quantile(quantile):
        alpha = stats.gamma.isf(quantile, shape, scale=1 / rate)
        return 1 + np.sum(alpha / (alpha + np.arange(1, 50)))

    expected = integrate.quad(mean_given_quantile, 0, 1, points=[1e-4, 1e-3, 0.01, 0.1], epsabs=1e-7)[0]
    assert mean_k(crp.DirichletProcess(crp.Gamma(shape, rate)).prior_k(50)) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_one_row_is_one_cluster(prior):
    assert prior.prior_k(1).to_dict() == {1: 1.0}
    assert prior.simulate(1, 0).tolist() == [0]


def test_a_million_rows():
    expected = digamma(1 + 10**6) - digamma(1)
    assert mean_k(crp.DirichletProcess(1.0).prior_k(10**6)) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_max_k_cuts_the_prior_without_rescaling_it(prior):
    np.testing.assert_allclose(prior.prior_k(200, max_k=4), prior.prior_k(200)[:4], rtol=1e-9)
