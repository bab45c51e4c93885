"""Each compiled update alone, on independent replicates whose sizes exceed the SIMD width."""

import numpy as np
import pytest
from scipy import stats

from crp_pymc.likelihoods.factor import loadings, reparameterization
from crp_pymc.likelihoods.factor.loadings import CenteredRows, ColumnParameters
from crp_pymc.likelihoods.factor.rotations import rotate_factors
from crp_pymc.likelihoods.factor.scores import (
    NormalInverseWishart,
    ScoreLikelihood,
    ScorePosterior,
)
from tests.support.cases import MAX_Z_SCORE

RANK = 9


def assert_zero_mean(replicates):
    replicates = np.array(replicates)
    z_scores = replicates.mean(axis=0) / stats.sem(replicates)
    assert np.abs(z_scores).max() < MAX_Z_SCORE, z_scores


def assert_standard_normal(vectors):

    assert_zero_mean(np.c_[vectors, vectors**2 - 1, vectors[:, :1] * vectors[:, 1:]])


def sample_components(count, rng, scale=None):
    state, scale = {"kappa": 0.5, "df": RANK + 3}, np.ones(RANK) if scale is None else scale
    return NormalInverseWishart.from_scores(np.zeros((0, RANK)), np.zeros((count, 0)), state, scale).sample(
        rng
    )


def compute_loading_statistics(values, noise, slab_variance):
    whitened = values / np.sqrt(np.outer(slab_variance, noise))
    return np.r_[(values != 0).mean(axis=1), (whitened**2).mean(axis=1), np.mean(whitened[0] * whitened[1])]


def test_rotations_keep_the_joint_distribution():
    rng, (n, d), changes, diagonals = np.random.default_rng(0), (6, 19), [], []
    scale, slab_variance, fractions = np.array([[0.3, 1, 4], [2, 0.3, 0.5], [0.2, 0.6, 1]])
    noise = rng.uniform(0.2, 3, d)

    def compute_statistics(scores, values, x):
        squares = np.mean((x - scores @ values) ** 2 / noise)
        norms = np.mean(scores**2, axis=0) * np.mean(values**2, axis=1)
        return np.r_[compute_loading_statistics(values, noise, slab_variance), squares, np.log1p(norms)]

    for _ in range(2_000):
        scores = rng.normal(0, np.sqrt(scale), (n, 3))
        values = rng.normal(0, np.sqrt(np.outer(slab_variance, noise)))
        values *= rng.random((3, d)) < fractions[:, None]
        x = rng.normal(scores @ values, np.sqrt(noise))
        before, gram, products = compute_statistics(scores, values, x), scores.T @ scores, scores.T @ x
        transform = rotate_factors(gram, products, values, noise, slab_variance, fractions, scale, rng)
        scores = scores @ transform
        changes.append(compute_statistics(scores, values, x) - before)
        diagonals.append(transform[0, 0])
    # The last factor loads on every column, before and after.
    assert not np.array(changes)[:, 2].any()
    assert_zero_mean(np.delete(changes, 2, axis=1))
    assert np.mean(diagonals) < 0.95
    np.testing.assert_allclose(transform.T * scale @ transform, np.diag(scale), atol=1e-12)
    np.testing.assert_allclose(np.c_[gram, products], scores.T @ np.c_[scores, x], atol=1e-10)


def test_column_updates_keep_the_joint_distribution():
    rng, (n, d), scale, changes = np.random.default_rng(0), (12, 139), np.linspace(0.5, 2, RANK), []

    def compute_statistics(scores, columns, x):
        return np.r_[
            compute_loading_statistics(columns.loadings, columns.noise, columns.slab_variance),
            np.mean((x - columns.mean - scores @ columns.loadings) ** 2 / columns.noise),
            np.log(columns.noise).mean(),
            np.log(columns.slab_variance).mean(),
        ]

    for _ in range(500):
        scores, columns = rng.normal(0, np.sqrt(scale), (n, RANK)), loadings.sample_column_prior(RANK, d, rng)
        x = rng.normal(scores @ columns.loadings, np.sqrt(columns.noise))
        updated = loadings.sample_column_parameters(CenteredRows.from_values(x), scores, scale, columns, rng)
        changes.append(compute_statistics(*updated, x) - compute_statistics(scores, columns, x))
    assert_zero_mean(changes)


def test_shears_keep_the_prior():
    rng, scale, changes = np.random.default_rng(0), np.linspace(0.5, 2, RANK), []
    noise, slab_variance = np.linspace(1, 2, 4), np.linspace(3, 1, RANK)
    for _ in range(500):
        components, values = (
            sample_components(2, rng, scale),
            rng.normal(0, np.sqrt(np.outer(slab_variance, noise))),
        )
        values[3, 0] = 0
        columns = ColumnParameters(np.zeros(4), noise, values, slab_variance)
        transform, sheared = reparameterization._shear_scores(np.eye(RANK), columns, components, scale, rng)
        roots = np.linalg.solve(transform, components.roots)
        root_changes = (roots**2 - components.roots**2).sum(axis=(0, 2))
        changes.append(np.r_[root_changes, (sheared.loadings**2 - values**2).sum(axis=1)])
    np.testing.assert_allclose(transform @ sheared.loadings, values, atol=1e-12)
    np.testing.assert_array_equal(sheared.loadings[3], values[3])
    assert_zero_mean(np.delete(changes, [3, RANK + 3], axis=1))


def test_components_follow_their_normal_inverse_wishart_posterior():
    rng, scale, kappa, df = np.random.default_rng(0), np.linspace(0.5, 2, RANK), 0.5, RANK + 0.5
    scores, weights = rng.normal(1, 1, (4, RANK)), np.array([1, 0, 2, 0.5])
    posterior = NormalInverseWishart.from_scores(scores, weights[None], {"kappa": kappa, "df": df}, scale)
    mean = weights @ scores / (kappa + 3.5)
    cholesky = np.linalg.cholesky(
        np.diag(scale) + scores.T * weights @ scores - (kappa + 3.5) * np.outer(mean, mean)
    )
    np.testing.assert_allclose(posterior.cholesky[0], cholesky, atol=1e-12)

    components = posterior.select(np.zeros(4_000, int)).sample(rng)
    deviations = cholesky.T @ components.precisions @ cholesky - (df + 3.5) * np.eye(RANK)
    assert_zero_mean(np.c_[deviations[:, 0], deviations.diagonal(axis1=1, axis2=2)])
    assert_standard_normal(np.sqrt(kappa + 3.5) * np.vecmat(components.means - mean, components.roots))


@pytest.fixture
def model():
    """Rows, their loadings, two components, and the rows' likelihood under unit noise."""
    rng = np.random.default_rng(0)
    x, values = rng.standard_normal((37, 12)), rng.standard_normal((RANK, 12))
    return x, values, sample_components(2, rng), ScoreLikelihood(x @ values.T, values @ values.T)


def test_log_likelihoods_integrate_the_scores_out(model):
    x, values, components, likelihood = model
    expected = [
        stats.multivariate_normal(mean @ values, values.T @ covariance @ values + np.eye(12)).logpdf(x)
        for mean, covariance in zip(components.means, np.linalg.inv(components.precisions), strict=True)
    ]
    actual = ScorePosterior(likelihood, components).log_likelihoods + stats.norm.logpdf(x).sum(axis=1)
    np.testing.assert_allclose(actual, expected)


def test_scores_follow_their_conditional_distribution(model):
    *_, components, likelihood = model
    rng, linear = np.random.default_rng(0), np.tile(likelihood.linear, (100, 1))
    labels = rng.integers(2, size=len(linear))
    scores = ScorePosterior(ScoreLikelihood(linear, likelihood.precision), components).sample_scores(
        labels, rng
    )
    precisions = components.precisions + likelihood.precision
    pulls = np.matvec(components.precisions, components.means)[labels] + linear
    residuals = scores - np.matvec(np.linalg.inv(precisions)[labels], pulls)
    assert_standard_normal(np.vecmat(residuals, np.linalg.cholesky(precisions)[labels]))


def test_means_follow_their_distribution_with_the_scores_integrated_out(model):
    x, values, components, likelihood = model
    rng, copies, kappa = np.random.default_rng(0), components.select(np.zeros(4_000, int)), 2.0
    memberships = np.tile(np.arange(len(x)) < 3, (4_000, 1)).astype(float)
    means = copies.resample_means(likelihood, memberships, {"kappa": kappa}, rng).means
    weights = values @ np.linalg.inv(
        values.T @ np.linalg.solve(components.precisions[0], values) + np.eye(12)
    )
    precision = kappa * components.precisions[0] + 3 * weights @ values.T
    residuals = means - np.linalg.solve(precision, weights @ x[:3].sum(axis=0))
    assert_standard_normal(residuals @ np.linalg.cholesky(precision))
