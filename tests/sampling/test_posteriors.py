"""Whole samplers against exact posteriors."""

from functools import cache

import arviz_stats as azs
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import crp_pymc as crp
from crp_pymc.sampling.chains.blocked import BlockedChain
from crp_pymc.sampling.chains.sticks import StickChain
from tests.support import quadrature
from tests.support.cases import (
    CASES,
    MAX_Z_SCORE,
    assert_matches_p_k,
    compute_mean_z_score,
    create_case_model,
)
from tests.support.chains import CHAINS, create_overrelaxed_chain, sample


def mark_slow_unless(quick, *values):
    return pytest.param(*values, marks=[] if quick else [pytest.mark.slow])


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        mark_slow_unless(name == "dp_gamma_alpha_full_3d", name, algorithm)
        for name, case in CASES.items()
        for algorithm in ("collapsed", "blocked", 2, 3, 8)
    ],
)
def test_sample_crp_matches_the_exact_cases(name, algorithm):
    idata = create_case_model(name).sample_crp(20_000, algorithm=algorithm, random_seed=0, progressbar=False)
    assert_matches_p_k(idata["posterior"]["K"], CASES[name]["p_k"])


def test_the_blocked_chain_is_exact_with_collapsed_rows():
    def make_chain(problem, rng):
        chain = BlockedChain(problem, rng)
        chain._adapt = lambda is_final: setattr(chain, "collapsed_rows", np.array([1, 4]))
        return chain

    name = "pitman_yor_full_2d"
    assert_matches_p_k(sample(make_chain, create_case_model(name).problem)["K"], CASES[name]["p_k"])


@pytest.mark.slow
@pytest.mark.parametrize(("auxiliary", "published"), [(1, 5.2), (2, 3.7)])
def test_algorithm_8_has_neals_autocorrelation_times(auxiliary, published):
    options = {"algorithm": 8, "auxiliary": auxiliary, "random_seed": 0, "progressbar": False}
    k = create_case_model("neal_2000").sample_crp(50_000, **options)["posterior"]["K"].to_numpy()
    assert compute_mean_z_score(k, 4.471) < MAX_Z_SCORE
    # Neal estimated his from 20,000 sweeps, which leaves them uncertain by about 5%.
    assert k.size / azs.ess(k, method="mean") == pytest.approx(published, rel=0.15)


NAN = np.nan
CENSORED = {
    "missing": ([[-1.0, -0.8], [0.9, NAN], [NAN, -1.1], [1.2, 1.0], [NAN, NAN]], [0, 0]),
    "two holes in a row": (
        [[-1.0, -0.8, 0.2], [NAN, 0.9, NAN], [1.2, 1.0, 0.7], [0.8, 1.3, -0.5]],
        [0, 0, 0],
    ),
    "rounded": ([[-1.0, -1.5], [0.0, 0.0], [0.0, 0.0]], [1, 1.5]),
    "both": ([[-1.0, -0.8], [1.0, NAN], [1.0, 1.1], [0.0, -0.2]], [1, 0]),
}


@cache
def create_censored_case(name, kind):
    x, step = np.array(CENSORED[name][0]), CENSORED[name][1]
    d = x.shape[1]
    scale = 0.3 * np.eye(d) + 0.4 * (kind == "full")

    def complete(rows):
        if kind == "full":
            return quadrature.log_evidence(rows, 0.0, 0.3, 4.0, scale)
        return sum(quadrature.log_evidence(rows[..., [j]], 0.0, 0.3, 4.0, scale[:1, :1]) for j in range(d))

    log_p = quadrature.log_posterior(
        len(x), lambda i: quadrature.compute_log_censored_evidence(x[i], step, complete), 1
    )
    base = crp.FullCovariance(0, 0.3, 4, scale) if kind == "full" else crp.DiagonalCovariance(0, 0.3, 4, 0.3)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=base, resolution=step)
    return model.problem, np.exp(log_p - logsumexp(log_p))


@pytest.mark.parametrize("name", CENSORED)
@pytest.mark.parametrize(
    ("kind", "chain"),
    [
        mark_slow_unless(kind == "full" and chain != "sticks", kind, chain)
        for kind in ("full", "diagonal")
        for chain in CHAINS
    ],
)
def test_missing_and_rounded_cells_match_quadrature(name, kind, chain):
    assert_matches_censored_case(CHAINS[chain], name, kind)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["missing", "rounded"])
def test_partial_updates_of_latent_values_match_quadrature(name):
    assert_matches_censored_case(lambda *args: BlockedChain(*args, shard_count=2), name, "full")


@pytest.mark.slow
def test_overrelaxed_sweeps_match_quadrature_with_missing_and_rounded_cells():
    assert_matches_censored_case(create_overrelaxed_chain, "both", "full")


def assert_matches_censored_case(make_chain, name, kind):
    problem, p = create_censored_case(name, kind)
    draws, partitions = sample(make_chain, problem), quadrature.enumerate_partitions(problem.n)
    assert_matches_p_k(draws["K"], quadrature.compute_p_k(problem.n, np.log(p)))
    for i, j in zip(*np.triu_indices(problem.n, 1), strict=True):
        together = p @ (partitions[:, i] == partitions[:, j])
        assert compute_mean_z_score(draws["z"][..., i] == draws["z"][..., j], together) < MAX_Z_SCORE


def test_imputations_have_the_exact_conditional_distribution():
    x = np.array([[-1.0, -0.8], [0.9, NAN], [0.2, 0.5], [1.2, 1.0]])
    base = {"mean": 0.0, "kappa": 0.3, "df": 4.0, "scale": np.array([[0.7, 0.4], [0.4, 0.7]])}
    grid = np.arange(-30, 30, 0.01) + 0.005
    filled = np.tile(x, (len(grid), 1, 1))
    filled[:, 1, 1] = grid
    log_p = quadrature.log_posterior(4, lambda rows: quadrature.log_evidence(filled[:, rows], **base), 1)
    density = np.exp(log_p - logsumexp(log_p)).sum(axis=0)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=crp.FullCovariance(**base))
    imputed = model.sample_crp(10_000, random_seed=0)["partitions"]["imputed"].to_numpy()[..., 0]
    for cut in (0.0, 0.5, 1.0, 1.5):
        assert compute_mean_z_score(imputed < cut, density[grid < cut].sum()) < MAX_Z_SCORE


@pytest.mark.parametrize("sticks", [None, 10, 50])
def test_empty_clusters_do_not_bias_a_learned_base(sticks):
    x = np.array([[-2.1], [-1.6], [0.1], [1.7], [2.0], [2.6]])
    kappa, scale = np.meshgrid(*[np.exp(np.linspace(-8, 3, 90))] * 2)
    log_prior = (
        stats.gamma.logpdf(kappa, 2, scale=1 / 4) + stats.gamma.logpdf(scale, 2) + np.log(kappa * scale)
    )
    log_p = log_prior + quadrature.log_posterior(
        6, lambda rows: quadrature.log_evidence(x[rows], 0.0, kappa, 3.0, scale[..., None, None]), 0.5
    )
    base = crp.FullCovariance(mean=0, kappa=crp.Gamma(2, 4), df=3, scale=crp.Gamma(2, 1))
    problem = crp.MixtureModel(x, partition=crp.DirichletProcess(0.5), base=base).problem
    draws = sample((lambda *args: StickChain(*args, sticks)) if sticks else CHAINS["collapsed"], problem)
    p = np.exp(log_p - logsumexp(log_p))
    assert_matches_p_k(draws["K"], quadrature.compute_p_k(6, logsumexp(log_p, axis=(1, 2))))
    assert compute_mean_z_score(draws["kappa"], (p * kappa).sum()) < MAX_Z_SCORE
    assert compute_mean_z_score(draws["scale"][..., 0] * problem.spread**2, (p * scale).sum()) < MAX_Z_SCORE


def test_the_number_of_components_has_its_exact_posterior():
    case = CASES["finite_full_2d"]
    n, m = len(case["data"]), np.arange(1, 40)
    # With gamma = 1, all ways to spread n rows over m components are equally likely (stars and bars).
    k = np.arange(1, n + 1)[:, None]
    joint = stats.poisson.pmf(m - 1, 2) * stats.hypergeom.pmf(k, n + m - 1, m, n)
    exact = case["p_k"] @ (joint / joint.sum(axis=1, keepdims=True))
    idata = create_case_model("finite_full_2d").sample_crp(20_000, random_seed=0)
    assert_matches_p_k(idata["posterior"]["n_components"], exact)
