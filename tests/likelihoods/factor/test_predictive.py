"""The factor model's densities against dense Gaussians and Monte Carlo averages."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from crp_pymc.likelihoods.factor.loadings import ColumnParameters, sample_latent_values
from crp_pymc.likelihoods.factor.predictive import FactorPosteriors, GroupedRows
from tests.support.cases import MAX_Z_SCORE

N, D, RANK = 9, 6, 2
SLOTS = np.array([1, 1, 1, 1, 1, 2, 2, 2, 3], np.int32)


def create_draw(df=4.5):
    rng = np.random.default_rng(0)
    state = {
        "mean": rng.normal(size=D),
        "noise": rng.uniform(0.3, 1, D),
        "loadings": rng.normal(size=(RANK, D)),
        "slab_variance": np.ones(RANK),
        "scores": rng.normal(SLOTS[:, None] - 2.0, 0.5, (N, RANK)),
        "score_scale": df * np.array([0.2, 0.5]),
        "kappa": 0.3,
        "df": df,
    }
    x = rng.normal(state["mean"] + state["scores"] @ state["loadings"], np.sqrt(state["noise"]))
    x[1, :2] = x[6, 3] = np.nan
    return x, state | {"x": x}


def compute_log_predictive(x, slots, state, rows):
    posteriors, output = FactorPosteriors(x), np.zeros((slots.max() + 1, len(rows)))
    posteriors.load(slots, state)
    posteriors.add_log_predictive(GroupedRows.from_values(rows), output)
    return output


@pytest.mark.parametrize("df", [3.1, 8, 2_000])
def test_log_predictive_is_the_average_over_student_scores(df):
    x, state = create_draw(df)
    actual = compute_log_predictive(x, SLOTS, state, x)
    for slot in range(4):
        members, size = state["scores"][slot == SLOTS], np.sum(slot == SLOTS)
        kappa, student_df = state["kappa"] + size, df + size - RANK + 1
        mean = members.sum(axis=0) / kappa
        scale = np.diag(state["score_scale"]) + members.T @ members - kappa * np.outer(mean, mean)
        student = stats.multivariate_t(mean, scale * (1 + 1 / kappa) / student_df, student_df)
        axis = np.linspace(-9, 9, 241)
        grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, RANK)
        cells = stats.norm(state["mean"] + grid @ state["loadings"], np.sqrt(state["noise"])).logpdf(
            x[:, None]
        )
        expected = logsumexp(np.nansum(cells, axis=2) + student.logpdf(grid), axis=1) + 2 * np.log(
            axis[1] - axis[0]
        )
        np.testing.assert_allclose(actual[slot], expected, atol=1e-4)


def test_a_row_with_no_observed_cell_has_density_one():
    x, state = create_draw()
    np.testing.assert_allclose(compute_log_predictive(x, SLOTS, state, np.full((1, D), np.nan)), 0, atol=1e-4)


def test_leave_one_out_equals_the_predictive_without_the_row():
    x, state = create_draw()
    posteriors, actual = FactorPosteriors(x), np.zeros((4, N))
    posteriors.load(SLOTS, state)
    posteriors.add_leave_one_out(actual)
    posteriors.add_leave_one_out(selected := np.zeros((4, 2)), np.array([7, 2]))
    np.testing.assert_allclose(selected, actual[:, [7, 2]])
    for i in range(N - 1):
        others = np.arange(N) != i
        expected = compute_log_predictive(
            x[others], SLOTS[others], state | {"scores": state["scores"][others]}, x[[i]]
        )
        np.testing.assert_allclose(actual[:, i], expected[:, 0], atol=1e-8)


def test_components_agree_with_their_dense_covariances():
    x, state = create_draw()
    posteriors, columns, rng = FactorPosteriors(x), np.array([2, 4, 5]), np.random.default_rng(0)
    posteriors.load(SLOTS, state)
    components = posteriors.sample_components(np.array([2, 0]), columns, rng)
    covariances = components.covariances(*np.indices((3, 3)).reshape(2, -1)).reshape(2, 3, 3)
    actual, rows = np.zeros((2, N)), components.draw_rows(np.array([20_000, 20_000]), rng).reshape(2, -1, 3)
    components.add_log_density(GroupedRows.from_values(x[:, columns]), actual)
    for k, (mean, covariance) in enumerate(zip(components.means, covariances, strict=True)):
        np.testing.assert_allclose(
            actual[k], stats.multivariate_normal(mean, covariance).logpdf(x[:, columns])
        )
        whitened = np.linalg.solve(np.linalg.cholesky(covariance), (rows[k] - mean).T)
        assert np.abs(whitened @ whitened.T / 20_000 - np.eye(3)).max() < MAX_Z_SCORE * np.sqrt(2 / 20_000)


@pytest.mark.parametrize("recorded", [0.0, 1.0, -3.0, 60.0])
def test_rounded_values_follow_the_truncated_normal(recorded):
    columns = ColumnParameters(np.array([0.3]), np.array([0.25]), np.zeros((1, 1)), np.ones(1))
    values = sample_latent_values(
        np.full((2_000, 1), recorded), np.ones(1), np.zeros((2_000, 1)), columns, np.random.default_rng(0)
    )
    expected = stats.truncnorm((recorded - 0.8) / 0.5, (recorded + 0.2) / 0.5, 0.3, 0.5)
    assert stats.kstest(values[:, 0], expected.cdf).pvalue > 1e-4
