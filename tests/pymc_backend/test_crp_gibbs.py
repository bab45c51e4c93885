"""`CRPGibbs`, assigned by a bare ``pm.sample()``, against exact posteriors and against `sample_crp`."""

import os
import subprocess
import sys
from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import crp_pymc as crp
from crp_pymc.diagnostics import MAX_RHAT, compute_rhat_and_ess
from tests.support.cases import (
    CASES,
    MAX_Z_SCORE,
    assert_matches_p_k,
    compute_mean_z_score,
    create_case_model,
)
from tests.support.pymc_references import (
    MODELS_WITH_LATENT_CELLS,
    assert_same_posterior,
    compute_collapsed_logpdf,
    compute_crp_logp,
    interpreted,  # noqa: F401
    sample,
)

Y = np.array([-1.1, -0.8, 0.3, 1.4])
BASE = {"kappa": 0.3, "df": 3.0, "scale": 0.5}
PARTITIONS = [
    np.array(z)
    for z in product(range(4), repeat=4)
    if all(z[i] <= max(z[:i], default=-1) + 1 for i in range(4))
]


def compute_mixture_logp(y, z):
    return compute_collapsed_logpdf(y[:, None], z, "diagonal", np.zeros(1), **BASE)


def enumerate_p_k(log_likelihood, alpha=1.0, discount=0.0):
    p = softmax([compute_crp_logp(z, alpha, discount) + log_likelihood(z) for z in PARTITIONS])
    return np.bincount([z.max() for z in PARTITIONS], p)


def add_labels(alpha=1.0, discount=0.0, n=4):
    z = crp.CRP("z", alpha, discount, n=n)
    pm.Deterministic("K", crp.count_clusters(z))
    return z


@pytest.mark.slow
@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", [name for name in CASES if "gamma_alpha" not in name])
def test_the_crp_form_matches_the_exact_posterior(name):
    model = create_case_model(name)
    result = model.from_pymc(sample(model.to_pymc("crp"), 600, tune=20, crp_gibbs={"sweeps": 5}))
    assert_matches_p_k(result["posterior"]["K"], CASES[name]["p_k"])
    assert ("n_components" in result["posterior"]) == name.startswith("finite")


@pytest.mark.slow
def test_the_crp_form_with_alpha_under_nuts_matches_the_exact_posterior():
    model = create_case_model("dp_gamma_alpha_full_3d")
    result = model.from_pymc(sample(model.to_pymc("crp"), 2500))
    assert_matches_p_k(result["posterior"]["K"], CASES["dp_gamma_alpha_full_3d"]["p_k"])


def add_mixture(z):
    crp.CollapsedMixture("y", z, observed=Y, **BASE)
    return lambda z: compute_mixture_logp(Y, z)


def add_two_likelihoods(z):
    other = np.array([2.0, -2.0, 2.1, -1.9])
    crp.CollapsedMixture("other", z, observed=other, **BASE)
    first = add_mixture(z)
    return lambda z: first(z) + compute_mixture_logp(other, z)


def add_potential(z):
    pm.Potential("apart", -2.0 * pm.math.eq(z[0], z[1]))
    first = add_mixture(z)
    return lambda z: first(z) - 2.0 * (z[0] == z[1])


def add_loc_from_k(z):
    crp.CollapsedMixture("y", z, loc=0.8 * crp.count_clusters(z), observed=Y, **BASE)
    return lambda z: compute_mixture_logp(Y - 0.8 * (z.max() + 1), z)


def add_reversed_labels(z):
    crp.CollapsedMixture("y", z[::-1], observed=Y, **BASE)
    return lambda z: compute_mixture_logp(Y, z[::-1])


def add_fixed_means(z):
    means = np.array([-1.0, -1.0, 0.5, 3.0])
    pm.Normal("y", pm.math.constant(means)[z], 0.5, observed=Y)

    def average_over_labelings(z):
        labelings = [np.array(p)[z] for p in product(range(4), repeat=4) if len(set(p)) == 4]
        return logsumexp([stats.norm(means[given], 0.5).logpdf(Y).sum() for given in labelings])

    return average_over_labelings


OTHER_TERMS = [add_two_likelihoods, add_potential, add_loc_from_k, add_reversed_labels, add_fixed_means]


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("add_terms", [add_mixture, *OTHER_TERMS])
def test_the_compiled_moves_run_only_when_nothing_else_depends_on_the_labels(add_terms):
    with pm.Model():
        z = add_labels()
        add_terms(z)
        assert crp.CRPGibbs(z).collapsed == (add_terms is add_mixture)


@pytest.mark.slow
@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("add_terms", OTHER_TERMS)
def test_no_term_is_ignored(add_terms):
    with pm.Model() as model:
        log_likelihood = add_terms(add_labels(0.7, 0.2))
    k = sample(model, 700, tune=10)["posterior"]["K"]
    assert_matches_p_k(k, enumerate_p_k(log_likelihood, 0.7, 0.2))


@pytest.mark.slow
def test_rates_indexed_by_label_match_the_conjugate_posterior():
    counts = np.array([1, 2, 6, 9])
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 0.5, shape=4)[add_labels()], observed=counts)

    def log_likelihood(z):
        shapes, rates = 2 + np.bincount(z, counts), 0.5 + np.bincount(z)
        return np.sum(gammaln(shapes) - shapes * np.log(rates) + 2 * np.log(0.5))

    assert_matches_p_k(sample(model, 3000)["posterior"]["K"], enumerate_p_k(log_likelihood))


@pytest.mark.slow
def test_random_effects_match_the_posterior_with_the_effects_integrated_out():
    with pm.Model() as model:
        effect = crp.CollapsedMixture("effect", add_labels(), "known", sigma=0.3, mean_sigma=1.5)
        pm.Normal("y", effect, 0.4, observed=Y)
        assert crp.CRPGibbs(model["z"]).collapsed
    expected = enumerate_p_k(
        lambda z: compute_collapsed_logpdf(Y[:, None], z, "known", 0, sigma=0.5, mean_sigma=1.5)
    )
    assert_matches_p_k(sample(model, 3000)["posterior"]["K"], expected)


@pytest.mark.slow
def test_a_learned_discount_matches_quadrature():
    with pm.Model() as model:
        log_likelihood = add_mixture(add_labels(0.5, pm.Uniform("discount", 0, 1)))
    grid = (np.arange(200) + 0.5) / 200
    joint = np.exp([[compute_crp_logp(z, 0.5, d) for d in grid] + log_likelihood(z) for z in PARTITIONS]).sum(
        axis=0
    )
    draws = sample(model, 2000)["posterior"]["discount"]
    assert compute_mean_z_score(draws, joint @ grid / joint.sum()) < MAX_Z_SCORE


@pytest.mark.usefixtures("interpreted")
def test_an_empty_row_moves_freely_between_distant_components():
    x = np.array([-50.1, -50, -49.9, 49.9, 50, 50.1, np.nan])
    base = crp.KnownVariance(0.1, mean=0, mean_sigma=50)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1e-3), base=base, resolution=0).to_pymc("crp")
    step, point, sides = crp.CRPGibbs(model["z"], model=model, rng=1), model.initial_point(), []
    for _ in range(400):
        point = step.step(point)[0]
        sides.append(point["x_unobserved_standardized__"][0] > 0)
    assert compute_mean_z_score([sides], 0.5) < MAX_Z_SCORE
    assert compute_rhat_and_ess(np.array([sides]))[1] > 100


@pytest.mark.slow
def test_the_crp_form_agrees_with_sample_crp_on_missing_and_rounded_cells():
    model = MODELS_WITH_LATENT_CELLS["full"]
    assert_same_posterior(model.from_pymc(sample(model.to_pymc("crp"), 2000)), model)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    ("add_terms", "message"),
    [
        (lambda z: pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=Y), "indexes something shorter"),
        (
            lambda z: pm.Potential("p", pm.math.switch(pm.math.eq(z[0], z[1]), -np.inf, 0)),
            "not finite at the initial point",
        ),
    ],
)
def test_a_model_that_cannot_be_sampled_is_refused(add_terms, message):
    with pm.Model() as model:
        add_terms(add_labels())
    with pytest.raises(ValueError, match=message):
        sample(model, 10)


@pytest.mark.usefixtures("interpreted")
def test_the_step_refuses_other_variables():
    with pm.Model(), pytest.raises(ValueError, match="CRP or FiniteCRP"):
        crp.CRPGibbs(pm.Categorical("z", [0.5, 0.5], shape=3))


LOG_NORMAL_ALPHA = """
import sys
import numpy as np, pymc as pm, crp_pymc as crp

if __name__ == "__main__":
    with pm.Model():
        z = crp.CRP("z", pm.LogNormal("alpha", 0, 1), n=4)
        pm.Deterministic("K", crp.count_clusters(z))
        crp.CollapsedMixture("y", z, observed={y}, **{base})
        idata = pm.sample(1000, tune=300, chains=4, cores=2, mp_ctx=sys.argv[1], random_seed=1, quiet=True)
    np.save(sys.argv[2], [idata["posterior"]["K"], np.log(idata["posterior"]["alpha"])])
"""


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_log_normal_alpha_matches_quadrature_with_a_cold_numba_cache(context, tmp_path):
    script, output = tmp_path / "model.py", tmp_path / "draws.npy"
    script.write_text(LOG_NORMAL_ALPHA.format(y=Y.tolist(), base=BASE))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, script, context, output], env=environment, check=True)
    k, log_alpha = np.load(output)

    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    joint = (
        np.exp([compute_crp_logp(z, np.exp(nodes), 0) + compute_mixture_logp(Y, z) for z in PARTITIONS])
        * weights
    )
    joint /= joint.sum()
    assert_matches_p_k(k, np.bincount([z.max() for z in PARTITIONS], joint.sum(axis=1)))
    assert compute_mean_z_score(log_alpha, joint.sum(axis=0) @ nodes) < MAX_Z_SCORE
    assert len({chain.tobytes() for chain in k}) == 4


def create_learned_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = 2 * x + rng.choice([-3, 3], size=100) + rng.normal(0, 0.5, size=100)
    with pm.Model() as model:
        z, loc = add_labels(pm.LogNormal("alpha"), n=100), pm.Normal("slope", 0, 5) * x
        crp.CollapsedMixture("y", z, kappa=0.02, df=4, scale=pm.Gamma("scale", 2, 2), loc=loc, observed=y)
    return model, stats.linregress(x, y).stderr


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_regression_with_bimodal_errors_is_more_precise_than_with_normal_errors(context):
    model, normal_sd = create_learned_regression()
    slope = sample(model, 500, chains=4, cores=2, mp_ctx=context)["posterior"]["slope"].to_numpy()
    assert compute_rhat_and_ess(slope)[0] < MAX_RHAT
    assert abs(slope.mean() - 2) < 3 * slope.std()
    assert slope.std() < normal_sd / 3


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_prior_predictive_and_graphviz_work_in_the_default_mode():
    model, _ = create_learned_regression()
    prior = pm.sample_prior_predictive(400, model=model, random_seed=1)
    alpha = prior["prior"]["alpha"].to_numpy()[..., None]
    assert (
        compute_mean_z_score(prior["prior"]["K"] - np.sum(alpha / (alpha + np.arange(100)), -1), 0)
        < MAX_Z_SCORE
    )
    assert prior["prior_predictive"]["y"].shape == (1, 400, 100)
    graph = pm.model_to_graphviz(model).source
    assert all(part in graph for part in ("CRP", "CollapsedMixture", "alpha -> z", "z -> y"))
