"""The factor model's marginal form: its density against SciPy's, and NUTS against `sample_crp`."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import crp_pymc as crp
from crp_pymc.diagnostics import compute_mcse
from crp_pymc.pymc_backend.likelihoods.factor import ExplicitFactor
from tests.support.cases import MAX_Z_SCORE
from tests.support.pymc_references import evaluate, interpreted  # noqa: F401

X = np.array(
    [[100, 0.1, 10], [102, -0.2, -6], [104, np.nan, 2], [130, 2.7, 3], [134, 3.1, -9], [128, 2.6, 0.5]]
)


def compute_moments(mean, noise, loadings, whitening, shift):
    coloring = loadings.T @ np.linalg.inv(whitening)
    return mean + np.matvec(coloring, shift), coloring @ coloring.mT + np.diag(noise)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("rank", [1, 2])
def test_the_density_is_that_of_a_mixture_of_gaussians(rank):
    x, rng = np.nan_to_num(X), np.random.default_rng(0)
    model = crp.MixtureModel(x, base=crp.FactorCovariance(rank), resolution=0).to_pymc(
        "marginal", truncation=3
    )
    point = {
        name: value if value.dtype.kind == "i" else rng.normal(value, 0.5)
        for name, value in model.initial_point().items()
    }
    point["is_included"][0, 1] = 0
    names = ["mean", "noise", "loadings", "score_whitening", "score_shift"]
    outputs = [model[name] for name in (*names, "log_weights", "cluster_mean", "cluster_sd")]
    outputs = [*model.replace_rvs_by_values(outputs), model.observedlogp]
    *params, log_weights, cluster_mean, cluster_sd, logp = model.compile_fn(
        outputs, inputs=model.value_vars, on_unused_input="ignore"
    )(point)
    means, covariances = compute_moments(*params)
    scores = np.transpose(
        [stats.multivariate_normal(*p).logpdf(x) for p in zip(means, covariances, strict=True)]
    )
    assert params[2][0, 1] == 0
    assert logp == pytest.approx(logsumexp(scores + log_weights, axis=1).sum())
    np.testing.assert_allclose(cluster_mean, means)
    np.testing.assert_allclose(cluster_sd**2, covariances.diagonal(axis1=1, axis2=2))


def test_rows_are_scored_and_drawn_as_gaussians():
    rng, block = np.random.default_rng(0), ExplicitFactor(3)
    whitening = np.tril(rng.uniform(0.5, 2, (2, 2, 2)))
    params = (
        rng.normal(size=3),
        rng.uniform(1, 2, 3),
        rng.normal(size=(2, 3)),
        whitening,
        rng.normal(size=(2, 2)),
    )
    (means, covariances), x = compute_moments(*params), rng.normal(size=(2, 3))
    observed = np.array([[True, True, True], [True, False, True]])
    expected = [
        [
            stats.multivariate_normal(means[k, o], covariances[k][np.ix_(o, o)]).logpdf(row[o])
            for k in range(2)
        ]
        for row, o in zip(x, observed, strict=True)
    ]
    np.testing.assert_allclose(block.score_rows(x, observed, *params), expected)
    rows = block.draw_rows(rng, np.ones(4_000, int), *params)
    whitened = np.linalg.solve(np.linalg.cholesky(covariances[1]), (rows - means[1]).T)
    assert np.abs(whitened.mean(axis=1)).max() < MAX_Z_SCORE / np.sqrt(4_000)
    assert np.abs(np.cov(whitened) - np.eye(3)).max() < MAX_Z_SCORE * np.sqrt(2 / 4_000)


def summarize_draws(result):
    """Return quantities that do not depend on the scores' basis, each of shape (chain, draw)."""
    stored = {name: values.to_numpy() for name, values in result["partitions"].data_vars.items()}
    fitted = stored["mean"][..., None, :] + stored["scores"] @ stored["loadings"]
    quantities = {name: values.to_numpy() for name, values in result["posterior"].data_vars.items()}
    quantities |= {"imputed": stored["imputed"][..., 0], "score_scale": stored["score_scale"].sum(axis=-1)}
    quantities["slab_variance"] = stored["slab_variance"].sum(axis=-1)
    for j in range(3):
        quantities[f"noise {j}"], quantities[f"fitted {j}"] = stored["noise"][..., j], fitted[..., 2, j]
        quantities[f"included {j}"] = np.count_nonzero(stored["loadings"][..., j], axis=-1)
    return quantities | {f"together {i}": stored["z"][..., 0] == stored["z"][..., i] for i in (1, 3)}


def compute_z_scores(result, reference):
    actual, z_scores = summarize_draws(result), {}
    for name, expected in summarize_draws(reference).items():
        # Indicators have a finite variance, which the quantities may lack.
        for threshold in np.unique(np.quantile(1.0 * expected, [0.25, 0.75], method="lower")):
            below = [
                draws < threshold if threshold == expected.max() else draws <= threshold
                for draws in (actual[name], expected)
            ]
            z_scores[name, float(threshold)] = abs(below[0].mean() - below[1].mean()) / np.hypot(
                *map(compute_mcse, below)
            )
    return z_scores


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::crp_pymc.ConvergenceWarning")
def test_nuts_agrees_with_sample_crp():
    base = crp.FactorCovariance(2, kappa=crp.Gamma(4, 20), df=6)
    model = crp.MixtureModel(X, partition=crp.DirichletProcess(0.5), base=base, resolution=[2, 0, 0])
    options = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
    result = model.sample_stick_breaking(500, method="nuts", truncation=8, tune=250, **options)
    z_scores = compute_z_scores(result, model.sample_crp(1_500, tune=100, **options))
    assert np.max([*z_scores.values()]) < MAX_Z_SCORE, z_scores
    assert crp.cluster(result).labels.shape == (6,)
    assert np.isfinite(crp.log_density(result, X)).all()
