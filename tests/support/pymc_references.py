"""What the tests of the PyMC layer compare with: SciPy's densities, and the draws of `sample_crp`."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import crp_pymc as crp
from crp_pymc.diagnostics import compute_mcse
from crp_pymc.pymc_backend.graphs import disable_compilation
from tests.support.cases import MAX_Z_SCORE

INTERPRETED = "FAST_COMPILE"


def evaluate(tensor):
    return tensor.eval(mode=INTERPRETED)


def compute_crp_logp(z, alpha, discount):
    total = 0.0
    for i in range(1, len(z)):
        size = np.sum(z[:i] == z[i])
        total += np.log((size - discount if size else alpha + discount * len(set(z[:i]))) / (alpha + i))
    return total


def compute_collapsed_logpdf(x, z, family, mean, **base):
    return sum(_compute_component_logpdf(x[z == label], family, mean, **base) for label in set(z))


def _compute_component_logpdf(x, family, mean, kappa=None, df=None, scale=None, sigma=None, mean_sigma=None):
    (m, d), total = x.shape, 0.0
    if family == "known":
        return stats.multivariate_normal(cov=sigma**2 * np.eye(m) + mean_sigma**2).logpdf((x - mean).T).sum()
    if family == "spherical":
        shape = scale / df * np.kron(np.eye(m) + 1 / kappa, np.eye(d))
        return stats.multivariate_t(shape=shape, df=df).logpdf((x - mean).ravel())
    if family == "diagonal":
        columns = zip(x.T, mean, np.broadcast_to(scale, d), strict=True)
        return sum(
            _compute_component_logpdf(c[:, None], "spherical", mu, kappa, df, s) for c, mu, s in columns
        )
    for row in x:
        nu = df - d + 1
        total += stats.multivariate_t(mean, scale * (kappa + 1) / (kappa * nu), df=nu).logpdf(row)
        scale = scale + kappa / (kappa + 1) * np.outer(row - mean, row - mean)
        mean, kappa, df = (kappa * mean + row) / (kappa + 1), kappa + 1, df + 1
    return total


@pytest.fixture
def interpreted():
    """Run PyTensor graphs in NumPy, which saves many seconds of compilation."""
    with disable_compilation():
        yield


def sample(model, draws, **options):
    defaults = {"tune": 400, "chains": 2, "cores": 1, "random_seed": 1, "compute_convergence_checks": False}
    return pm.sample(draws, model=model, quiet=True, **defaults | options)


def predict(model, trace, **options):
    result = pm.sample_posterior_predictive(trace, model, random_seed=1, progressbar=False, **options)
    return result["predictions" if options.get("predictions") else "posterior_predictive"]


def compute_log_likelihood(model, trace):
    return pm.compute_log_likelihood(trace, model=model, extend_inferencedata=False, progressbar=False)


def simulate_regression(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    return x, 2 * x + rng.choice([-3, 3], size=row_count) + rng.normal(0, 0.5, size=row_count)


def create_regression(x, y, mutable_y=False):
    """Return the manual's regression with mixture errors."""
    with pm.Model() as model:
        loc = pm.Normal("slope", 0, 5) * pm.Data("x", x)
        z = crp.CRP("z", pm.LogNormal("alpha", 0, 1), n=len(x))
        pm.Deterministic("K", crp.count_clusters(z))
        observed = pm.Data("y_data", y) if mutable_y else y
        crp.CollapsedMixture("y", z, kappa=0.02, df=4, scale=1, loc=loc, observed=observed)
    return model


_INCOMPLETE_ROWS = np.array(
    [[102, 7], [103, np.nan], [104, 9], [110, 3], [np.nan, 2], [111, 3.5], [np.nan, np.nan]]
)
_HYPERPRIORS = {
    "mean": crp.Normal([105, 5], [3, 2]),
    "kappa": crp.Gamma(4, 10),
    "df": crp.LogNormal(1, 0.5),
    "scale": crp.Gamma(6, 1),
}
MODELS_WITH_LATENT_CELLS = {
    base.kind: crp.MixtureModel(_INCOMPLETE_ROWS, base=base, resolution=[2, 0])
    for base in (
        crp.FullCovariance(**_HYPERPRIORS | {"scale": None}),
        crp.DiagonalCovariance(**_HYPERPRIORS),
        crp.SphericalCovariance(**_HYPERPRIORS | {"scale": None}),
        crp.KnownVariance(1.5, _HYPERPRIORS["mean"], 4.0),
    )
}


def assert_same_posterior(result, model):
    """Compare K, the hyperparameters, the imputed cells and the rounding with those of `sample_crp`."""
    reference = model.sample_crp(4000, thin=5, cores=1, random_seed=2, progressbar=False)
    assert set(result["posterior"]) == set(reference["posterior"])
    names = [f"posterior/{name}" for name in reference["posterior"]]
    for name in [*names, "partitions/imputed", "partitions/rounding"]:
        actual, expected = (np.atleast_3d(run[name].to_numpy()) for run in (result, reference))
        for index in np.ndindex(expected.shape[2:]):
            if np.ptp(expected[:, :, *index]) == 0:
                assert not actual[:, :, *index].any()
                continue
            # Indicators have a finite variance, which heavy-tailed imputations may lack.
            for threshold in np.quantile(expected[:, :, *index], [0.25, 0.75], method="lower"):
                below = [draws[:, :, *index] <= threshold for draws in (actual, expected)]
                error = np.hypot(*map(compute_mcse, below))
                assert abs(below[0].mean() - below[1].mean()) < MAX_Z_SCORE * error, (name, index)
