"""The three forms of `to_pymc`: their logp against SciPy, their priors, and the choice of truncation."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import crp_pymc as crp
from crp_pymc.sampling.truncation import LAST_STICK_PRIOR_PROBABILITY, SPARE_STICKS
from tests.support.cases import MAX_Z_SCORE
from tests.support.pymc_references import (
    compute_collapsed_logpdf,
    compute_crp_logp,
    interpreted,  # noqa: F401
)

pytestmark = pytest.mark.usefixtures("interpreted")

X = np.random.default_rng(0).normal([50, -3], [4, 0.5], size=(6, 2))
ALPHA = crp.Gamma(2, 2)
HYPERPRIORS = {
    "mean": crp.Normal([48, -2], [5, 1]),
    "kappa": crp.Gamma(2, 3),
    "df": crp.LogNormal(1, 0.5),
    "scale": crp.Gamma(3, 0.5),
}
BASES = {
    "full": crp.FullCovariance(**HYPERPRIORS),
    "diagonal": crp.DiagonalCovariance(**HYPERPRIORS),
    "spherical": crp.SphericalCovariance(**HYPERPRIORS),
    "known": crp.KnownVariance(2.0, HYPERPRIORS["mean"], 3.0),
}
SCALE = np.array([[9.0, 1.0], [1.0, 0.5]])


def draw_prior_and_terms(model):
    """Draw every variable from the prior, and return the logp of each term there, with no Jacobian."""
    drawn = pm.draw(model.unobserved_RVs, random_seed=1)
    values = {v.name: value for v, value in zip(model.unobserved_RVs, drawn, strict=True)}
    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    rvs = [v for v in plain.basic_RVs if v.name != "x_state"]
    sums = [term.sum() for term in plain.logp(rvs, sum=False)]
    evaluate = plain.compile_fn(sums, inputs=plain.value_vars, on_unused_input="ignore")
    terms = evaluate({v.name: values[v.name] for v in plain.free_RVs})
    return values, {v.name: term for v, term in zip(rvs, terms, strict=True)}


def compute_hyperprior_logp(values, family):
    total = stats.norm([48, -2], [5, 1]).logpdf(values["mean"]).sum()
    total += stats.gamma(2, scale=1 / 2).logpdf(values["alpha"])
    if family != "known":
        total += stats.gamma(2, scale=1 / 3).logpdf(values["kappa"])
        total += stats.lognorm(0.5, 3 if family == "full" else 2, np.e).logpdf(values["df"])
        total += stats.gamma(3, scale=2).logpdf(values["scale"]).sum()
    return total


@pytest.mark.parametrize("family", BASES)
def test_crp_form_logp_matches_scipy(family):
    model = crp.MixtureModel(X, partition=crp.PitmanYor(ALPHA, 0.2), base=BASES[family]).to_pymc("crp")
    values, terms = draw_prior_and_terms(model)
    if family == "known":
        base = {"sigma": 2.0, "mean_sigma": 3.0}
    else:
        scale = np.diag(values["scale"]) if family == "full" else values["scale"]
        base = {"kappa": values["kappa"], "df": values["df"], "scale": scale}
    expected = compute_hyperprior_logp(values, family) + compute_crp_logp(values["z"], values["alpha"], 0.2)
    expected += compute_collapsed_logpdf(X, values["z"], family, values["mean"], **base)
    assert sum(terms.values()) == pytest.approx(expected)
    assert values["K"] == len(set(values["z"]))


def compute_covariances_and_logp(values, family):
    """Return each stick's covariance, and the log density of the variables that define it."""
    if family == "known":
        return np.tile(4 * np.eye(2), (4, 1, 1)), 0.0
    squares, df = values["bartlett_squares"], values["df"]
    if family != "full":
        variances = (values["scale"] / squares).reshape(4, -1)
        return variances[:, :, None] * np.eye(2), stats.chi2(df).logpdf(squares).sum()
    factors = np.sqrt(squares)[:, :, None] * np.eye(2)
    factors[:, 1, :1] = values["bartlett_below"]
    precisions = factors.mT @ factors / np.sqrt(np.outer(values["scale"], values["scale"]))
    logp = stats.chi2([df - 1, df]).logpdf(squares).sum() + stats.norm.logpdf(values["bartlett_below"]).sum()
    return np.linalg.inv(precisions), logp


@pytest.mark.parametrize("form", ["stick_breaking", "marginal"])
@pytest.mark.parametrize(("family", "discount"), [*zip(BASES, [0, 0.2, 0, 0.2], strict=True)])
def test_stick_forms_logp_matches_scipy(form, family, discount):
    model = crp.MixtureModel(X, partition=crp.PitmanYor(ALPHA, discount), base=BASES[family])
    values, terms = draw_prior_and_terms(model.to_pymc(form, truncation=4))
    b, u = values["alpha"] + discount * np.arange(1, 4), values["log_weights_breaks"]
    kept = expit(-u) ** (1 / b)
    weights = np.append(1 - kept, 1) * np.append(1, kept.cumprod())
    assert np.exp(values["log_weights"]) == pytest.approx(weights)

    covariances, expected = compute_covariances_and_logp(values, family)
    assert values["cluster_sd"] ** 2 == pytest.approx(np.diagonal(covariances, axis1=1, axis2=2))
    expected += compute_hyperprior_logp(values, family) + stats.norm.logpdf(values["mean_shift"]).sum()
    expected += np.sum(stats.beta(b, 1 - discount).logpdf(kept) + np.log(kept * expit(u) / b))
    components = zip(values["cluster_mean"], covariances, strict=True)
    joint = np.log(weights) + np.array([stats.multivariate_normal(*c).logpdf(X) for c in components]).T
    rows = logsumexp(joint, axis=1) if form == "marginal" else joint[np.arange(6), values["z"]]
    assert sum(terms.values()) == pytest.approx(expected + rows.sum())


@pytest.mark.parametrize("form", ["stick_breaking", "marginal", "crp"])
def test_prior_predictive_rows_have_the_normal_inverse_wishart_predictive(form):
    base = crp.FullCovariance(mean=[50, -3], kappa=0.5, df=3.5, scale=SCALE)
    model = crp.MixtureModel(X[:1], partition=crp.DirichletProcess(0.3), base=base).to_pymc(form)
    x = pm.draw(model["x"], 1500, random_seed=1)[:, 0] - [50, -3]
    white = x @ np.linalg.inv(np.linalg.cholesky(SCALE * 3 / 2.5)).T
    for direction in ([1, 0], [0, 1], [0.6, 0.8]):
        assert stats.kstest(white @ direction, stats.t(2.5).cdf).pvalue > 2 * stats.norm.sf(MAX_Z_SCORE)


def test_the_default_scale_is_per_df_and_in_the_data_units():
    model = crp.MixtureModel(X)
    values, terms = draw_prior_and_terms(model.to_pymc("crp"))
    prior, variances = model.problem.base.scale, X.var(axis=0)
    expected = stats.gamma(prior.alpha, scale=variances / prior.beta).logpdf(values["scale"] / values["df"])
    assert terms["scale_per_df"] == pytest.approx(expected.sum())


def test_latent_cells_represent_the_true_values():
    recorded = X.round()
    recorded[2, 1] = np.nan
    base = {"kappa": 0.5, "df": 3.5, "scale": SCALE}
    model = crp.MixtureModel(recorded, base=crp.FullCovariance([50, -3], **base), resolution=[0, 1])
    model = model.to_pymc("crp")
    point = model.initial_point() | {"rounding_interval__": np.arange(5.0) - 1}
    point["x_unobserved_standardized__"] += 0.7
    latent = model.replace_rvs_by_values([model["rounding"], model["x_unobserved"]])
    rounding, missing = pytensor.function(model.value_vars, latent, on_unused_input="ignore")(**point)
    true = recorded.copy()
    true[[0, 1, 3, 4, 5], 1] += rounding
    true[2, 1] = missing[0]
    logp = model.compile_logp(model.observed_RVs)(point)
    assert logp == pytest.approx(
        compute_collapsed_logpdf(true, point["z"], "full", np.array([50, -3]), **base)
    )


@pytest.mark.parametrize("form", ["stick_breaking", "marginal", "crp"])
def test_dims_have_the_names_and_the_graph_can_be_drawn(form):
    frame = pd.DataFrame(X, columns=["length", "depth"], index=list("abcdef"))
    model = crp.MixtureModel(frame).to_pymc(form)
    prior = pm.sample_prior_predictive(3, model=model, random_seed=1)
    assert list(prior["prior"]["scale"]["feature"]) == ["length", "depth"]
    assert list(prior["prior_predictive"]["x"]["obs"]) == list("abcdef")
    assert ("K" in prior["prior"]) == (form != "marginal")
    assert "alpha -> " in pm.model_to_graphviz(model).source


@pytest.mark.parametrize("alpha", [0.2, 1.0, 7.0, ALPHA])
def test_the_default_truncation_meets_the_bound_with_spare_sticks(alpha):
    model = crp.MixtureModel(np.arange(300.0), partition=crp.DirichletProcess(alpha))
    sticks = len(model.to_pymc("marginal").coords["stick"]) - SPARE_STICKS

    def compute_bound(sticks):
        def compute_last_weight(a):
            return (a / (1 + a)) ** (sticks - 1)

        return 300 * (
            stats.gamma(2, scale=0.5).expect(compute_last_weight)
            if alpha is ALPHA
            else compute_last_weight(alpha)
        )

    assert compute_bound(sticks) < LAST_STICK_PRIOR_PROBABILITY < compute_bound(sticks - 1)


@pytest.mark.parametrize(
    ("partition", "arguments", "message"),
    [
        (crp.FiniteMixture(), {"form": "marginal"}, "no stick-breaking form"),
        (crp.PitmanYor(1.0, 0.5), {"form": "stick_breaking"}, "more than 2,000 sticks.*sample_crp"),
        (None, {"form": "marginal", "truncation": 10**6}, "at most 2,000.*sample_crp"),
        (None, {"form": "marginal", "truncation": 1}, "at least 2"),
        (None, {"form": "crp", "truncation": 5}, "Leave `truncation` out"),
        (None, {"form": "sticks"}, "`form` must be one of"),
    ],
)
def test_an_impossible_form_is_refused(partition, arguments, message):
    with pytest.raises(ValueError, match=message):
        crp.MixtureModel(X, partition=partition).to_pymc(**arguments)
