"""Given the components, the draws of missing and rounded cells against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

import crp_pymc as crp
from crp_pymc._numba.jit import kernel
from crp_pymc._numba.simd import make_component_index
from crp_pymc.sampling.chains.sticks import StickChain
from tests.support.cases import MAX_Z_SCORE
from tests.support.chains import create_started_chain

# More than one span of slots, and of rows.
STICKS, ROWS, DRAWS = 11, 11, 20_000


@kernel
def score_and_impute(gaussian, k, imputed, log_likelihoods, rng):
    workspace = gaussian.workspace
    for draw in range(len(imputed)):
        gaussian.impute_row(workspace, k, 0, rng)
        for a in range(imputed.shape[1]):
            imputed[draw, a] = gaussian.rows.x[0, workspace.missing_indices[a]]
    for start in (0, 8):
        log_likelihoods[make_component_index(start)] = gaussian.compute_log_likelihood(workspace, start, 0)


@kernel
def redraw_last_column(gaussian, labels, values, rng):
    for draw in range(len(values)):
        gaussian.sample_rounded_values(gaussian.workspace, labels, 0, ROWS, rng)
        for i in range(ROWS):
            values[draw, i] = gaussian.rows.x[i, -1]


def create_chain_and_moments(x, **options):
    """Return a chain, and the means and covariances of its slots from 1."""
    problem = crp.MixtureModel(x, **options).problem
    chain = create_started_chain(lambda *args: StickChain(*args, STICKS), problem)
    chain.advance(1)
    parameters = chain.state.likelihood.get_parameters(1 + np.arange(STICKS))
    roots = parameters["precision_roots"]
    roots = roots if roots.ndim == 3 else roots[..., None] * np.eye(problem.d)
    return chain, parameters["means"], np.linalg.inv(roots.transpose(0, 2, 1) @ roots)


def compute_conditional(mean, covariance, row, free):
    slopes = np.linalg.solve(covariance[~free][:, ~free], covariance[~free][:, free]).T
    remainder = covariance[free][:, free] - slopes @ covariance[~free][:, free]
    return mean[free] + slopes @ (row - mean)[~free], remainder


@pytest.mark.slow
@pytest.mark.parametrize("missing_indices", [[2], [0, 5], [0, 2, 3, 4]])
@pytest.mark.parametrize("base", [crp.FullCovariance(), crp.DiagonalCovariance()])
def test_missing_cells_are_summed_out_and_imputed(base, missing_indices):
    x, k = np.random.default_rng(0).normal(size=(ROWS, 6)).cumsum(axis=1), 9
    x[0, missing_indices] = np.nan
    chain, means, covariances = create_chain_and_moments(x, base=base)
    imputed, seen, row = np.empty((DRAWS, len(missing_indices))), ~np.isnan(x[0]), chain.problem.x[0]
    log_likelihoods = np.empty(16)
    score_and_impute(chain.state.likelihood, k + 1, imputed, log_likelihoods, chain.rng)

    expected = [
        stats.multivariate_normal.logpdf(row[seen], mean[seen], covariance[seen][:, seen])
        for mean, covariance in zip(means, covariances, strict=True)
    ]
    np.testing.assert_allclose(log_likelihoods[1 : STICKS + 1], expected, rtol=1e-8)
    mean, covariance = compute_conditional(means[k], covariances[k], row, ~seen)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (imputed - mean).T)
    identity = np.eye(len(missing_indices))
    errors = [
        *whitened.mean(axis=1),
        *((whitened @ whitened.T / DRAWS - identity) / np.sqrt(1 + identity)).ravel(),
    ]
    assert np.abs(errors).max() * np.sqrt(DRAWS) < MAX_Z_SCORE


@pytest.mark.parametrize("step", [0.3, 2, 8])
def test_a_rounded_cell_is_a_truncated_normal(step):
    x = np.random.default_rng(0).normal(0, 2, (ROWS, 3)).cumsum(axis=1)
    x[:, -1] = step * np.round(x[:, -1] / step)
    chain, means, covariances = create_chain_and_moments(x, resolution=[0, 0, step])
    # Components that do not fit their rows put some intervals far into a tail.
    values, half = np.empty((DRAWS, ROWS)), chain.problem.step[-1] / 2
    redraw_last_column(chain.state.likelihood, 1 + np.arange(ROWS, dtype=np.int32), values, chain.rng)
    for i, row in enumerate(chain.problem.x):
        mean, variance = compute_conditional(means[i], covariances[i], row, np.arange(3) == 2)
        center, sd = mean.item(), variance.item() ** 0.5
        distribution = stats.truncnorm(
            (row[-1] - half - center) / sd, (row[-1] + half - center) / sd, center, sd
        )
        shares = (values[:, i, None] < distribution.ppf(cuts := np.array([0.1, 0.5, 0.9]))).mean(axis=0)
        assert np.abs((shares - cuts) / np.sqrt(cuts * (1 - cuts) / DRAWS)).max() < MAX_Z_SCORE
