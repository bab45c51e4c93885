"""The rank and the initial scores of the factor model."""

import numpy as np
import pytest

from crp_pymc.likelihoods.factor.directions import find_initial_scores


def compute_explained_fraction(scores, target):
    return 1 - np.linalg.lstsq(scores, target - target.mean())[1][0] / (len(target) * target.var())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(300, 60), (100, 800)])
def test_the_rank_is_the_number_of_factors_under_unequal_noise(seed, shape):
    rng = np.random.default_rng(seed)
    x = rng.normal(
        rng.normal(size=(shape[0], 5)) @ rng.normal(size=(5, shape[1])), rng.uniform(0.5, 3, shape[1])
    )
    assert find_initial_scores(x).shape[1] == 5


@pytest.mark.parametrize("distribution", ["standard_normal", "standard_exponential", "random"])
def test_independent_unimodal_columns_give_one_factor(distribution):
    assert find_initial_scores(getattr(np.random.default_rng(0), distribution)((200, 300))).shape[1] == 1


@pytest.mark.parametrize(("column_count", "separation"), [(1, 7), (4, 3)])
def test_a_few_columns_are_found_among_correlated_ones(column_count, separation):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=200)
    x = rng.normal(rng.normal(size=(200, 2)) @ rng.normal(size=(2, 3_000)))
    x[:, -column_count:] += separation * labels[:, None]
    scores = find_initial_scores(x)
    assert scores.shape[1] == 3
    assert compute_explained_fraction(scores, labels) > 0.85
    np.testing.assert_array_equal(find_initial_scores(x, 3), scores)


@pytest.mark.parametrize("column_count", [2, 3, 6, 12])
def test_the_rank_stops_where_it_has_the_parameters_of_a_full_covariance(column_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_000, column_count)) * 0.5 ** np.arange(column_count)
    rank = find_initial_scores(x @ rng.normal(size=(column_count, column_count))).shape[1]
    # One factor fewer leaves degrees of freedom.
    assert (column_count - rank + 1) ** 2 > column_count + rank - 1
    assert rank >= column_count // 2
