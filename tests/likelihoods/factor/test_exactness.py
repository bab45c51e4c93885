"""The factor model's chain against its prior (Geweke 2004) and against a sum over every partition."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import crp_pymc as crp
from crp_pymc.diagnostics import compute_mcse
from crp_pymc.likelihoods.factor import reparameterization
from crp_pymc.likelihoods.factor.loadings import CenteredRows
from crp_pymc.sampling.chains.factory import ChainSettings, create_chain
from crp_pymc.sampling.parallel import Warmup, run_warmup
from tests.support.cases import MAX_Z_SCORE, compute_mean_z_score, compute_p_k_z_score

pytestmark = pytest.mark.slow

# The prior of the fraction of three columns that load on a factor, as the manual states it.
FRACTIONS = np.append(expit([-1, 0, 1]), 1)
FRACTION_WEIGHTS = np.append((weights := (FRACTIONS * (1 - FRACTIONS))[:3]) / weights.sum(), 1) / 2
NOISE, SLAB_VARIANCE = stats.invgamma(1, scale=0.05), stats.invgamma(1, scale=0.1)


def compute_geweke_z_scores(settings, iteration_count, discount=0.0, has_latent_values=False):
    rng, (n, d) = np.random.default_rng(0), (5, 3)
    x = rng.standard_normal((n, d))
    x[0, 0] = np.nan if has_latent_values else x[0, 0]
    partition = crp.PitmanYor(crp.Gamma(3, 3), discount)
    base = crp.FactorCovariance(2, kappa=crp.Gamma(4, 8), df=crp.LogNormal(1, 0.5))
    problem = crp.MixtureModel(
        x, partition=partition, base=base, resolution=[0, 0.8 * has_latent_values, 0]
    ).problem
    chain, states, step = create_chain(problem, settings, rng), [], problem.step[1]
    list(run_warmup(chain, Warmup(0.5, {}, 20, settings.truncation)))
    for _ in range(iteration_count):
        states.append(state := chain.get_state())
        # Under the flat prior, only a mean's position between two rounded values matters.
        x = rng.normal(step * rng.random() + state["scores"] @ state["loadings"], np.sqrt(state["noise"]))
        chain.rows = CenteredRows.from_values(x)
        if has_latent_values:
            problem.x[:] = x
            problem.x[:, 1], problem.x[0, 0] = step * np.round(x[:, 1] / step), np.nan
        chain.set_state(x=x)
        chain.advance(2)

    draws = {name: np.array([state[name] for state in states[100:]]) for name in states[0]}
    is_included = draws["loadings"] != 0
    whitened = draws["loadings"] / np.sqrt(draws["noise"][:, None] * draws["slab_variance"][..., None])
    student_df = draws["df"][:, None] - 1
    score_sd = np.sqrt(draws["score_scale"] * (1 + 1 / draws["kappa"][:, None]) / student_df)
    quantiles = {
        "alpha": stats.gamma(3, scale=1 / 3).cdf(draws["alpha"]),
        "kappa": stats.gamma(4, scale=1 / 8).cdf(draws["kappa"]),
        "df": stats.norm(1, 0.5).cdf(np.log(draws["df"] - 3)),
        "score_scale": stats.gamma(2, scale=1 / 2).cdf(draws["score_scale"] / draws["df"][:, None]),
        "noise": NOISE.cdf(draws["noise"]),
        "slab_variance": SLAB_VARIANCE.cdf(draws["slab_variance"]),
        "loadings": np.where(is_included, stats.norm.cdf(whitened), rng.random(whitened.shape)),
        "scores": stats.t(student_df).cdf(draws["scores"][:, 0] / score_sd),
    }
    z_scores = {
        name: max(
            max(compute_mean_z_score(u[None], 1 / 2), compute_mean_z_score((u[None] - 0.5) ** 2, 1 / 12))
            for u in values.reshape(len(values), -1).T
        )
        for name, values in quantiles.items()
    }
    # A wrong shear would correlate the factors.
    z_scores["shear"] = compute_mean_z_score(
        np.abs(quantiles["loadings"][:, 0] - quantiles["loadings"][:, 1]).mean(axis=1)[None], 1 / 3
    )
    z_scores["included"] = compute_mean_z_score(
        is_included.mean(axis=(1, 2))[None], FRACTIONS @ FRACTION_WEIGHTS
    )
    k = np.array([len(set(labels)) for labels in draws["labels"]])
    return z_scores | {"K": compute_p_k_z_score(k[None], partition.prior_k(n).to_numpy())}


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (ChainSettings("collapsed"), {"discount": 0.3}),
        (ChainSettings("collapsed"), {"has_latent_values": True}),
        (ChainSettings("sticks", truncation=25), {}),
    ],
    ids=["discount", "missing and rounded", "sticks"],
)
def test_sweeps_keep_the_prior(settings, options):
    z_scores = compute_geweke_z_scores(settings, 6_000, **options)
    assert max(z_scores.values()) < MAX_Z_SCORE, z_scores


def test_the_check_detects_a_biased_update(monkeypatch):
    monkeypatch.setattr(reparameterization, "SLAB_SHAPE", 1.5)
    assert compute_geweke_z_scores(ChainSettings("collapsed"), 1_500)["score_scale"] > MAX_Z_SCORE


def iter_partitions(n):
    if n == 0:
        yield []
        return
    for labels in iter_partitions(n - 1):
        yield from ([*labels, label] for label in range(max(labels, default=-1) + 2))


def sample_likelihoods(x, labels, kappa, df, size, rng):
    """Draw one factor's scores from their prior, and return p(x | scores) up to a constant."""
    n, component_count = len(x), max(labels) + 1
    variances = df * rng.gamma(2, 1 / 2, (size, 1)) / rng.chisquare(df, (size, component_count))
    scores = rng.normal(rng.normal(0, np.sqrt(variances / kappa))[:, labels], np.sqrt(variances[:, labels]))
    # Contrasts remove the flat mean, and leave each column a multivariate Student t.
    contrasts = np.linalg.svd(np.ones((1, n)))[2][1:].T
    scaled = np.sqrt(0.1 / rng.exponential(size=(size, 1))) * scores @ contrasts
    columns, determinants = contrasts.T @ x, 1 + (scaled**2).sum(axis=1, keepdims=True)
    squares, exponent = 0.1 + (columns**2).sum(axis=0), -(2 + n - 1) / 2
    included = (squares - (scaled @ columns) ** 2 / determinants) ** exponent / np.sqrt(determinants)
    return sum(
        weight * (fraction * included + (1 - fraction) * squares**exponent).prod(axis=1)
        for fraction, weight in zip(FRACTIONS, FRACTION_WEIGHTS, strict=True)
    )


@pytest.mark.parametrize("method", ["sample_crp", "sample_stick_breaking"])
def test_samplers_match_a_sum_over_partitions(method):
    x = [[0.0, 0.1, 1.0], [0.2, -0.2, -0.6], [3.0, 2.7, 0.3], [3.3, 3.1, -0.9]]
    base, rng = crp.FactorCovariance(1, kappa=0.05, df=6), np.random.default_rng(0)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=base, resolution=0)
    partitions = np.array(list(iter_partitions(4)))
    weights = np.array(
        [
            math.prod(math.factorial(size - 1) for size in np.bincount(labels))
            * sample_likelihoods(model.problem.x, labels, 0.05, 6, 400_000, rng).reshape(20, -1).mean(axis=1)
            for labels in partitions
        ]
    )
    z = getattr(model, method)(2_000, tune=100, cores=1, random_seed=0)["partitions"]["z"].to_numpy()
    for first, second in zip(*np.triu_indices(4, 1), strict=True):
        batches = (partitions[:, first] == partitions[:, second]) @ weights / weights.sum(axis=0)
        is_together = z[..., first] == z[..., second]
        error = np.hypot(compute_mcse(is_together), stats.sem(batches))
        # The prior probability is 1/2, so the data matter.
        assert abs(batches.mean() - 0.5) > 2 * error
        assert abs(is_together.mean() - batches.mean()) < MAX_Z_SCORE * error
