"""Merging components into clusters, and what follows from the merged draws."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import power_divergence
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import crp_pymc as crp
from crp_pymc._numba.jit import kernel
from crp_pymc.posterior.clustering.agglomeration import Merges, agglomerate
from crp_pymc.posterior.clustering.merge_tree import MergeTree
from crp_pymc.posterior.clustering.valleys import BIN_COUNT, compute_valley_score
from tests.support.analysis_cases import (
    QUIET,
    build_labeled_result,
    get_mixed_result,
    get_moons_result,
    make_mixed_frame,
)

pytestmark = pytest.mark.filterwarnings("ignore::crp_pymc.ConvergenceWarning")


def sample_briefly(x):
    return crp.MixtureModel(x).sample_crp(40, tune=400, thin=5, chains=2, **QUIET)


def make_fixed_result(x, z):
    """A result whose draws are `z`, under weak fixed priors."""
    base = crp.DiagonalCovariance(0, 1e-4, 3, 1)
    return build_labeled_result(
        crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=base, resolution=0), z
    )


def make_skewed_clusters(n, rng):
    labels = np.arange(n) % 3
    return rng.gamma(2, 1, (n, 2)) + np.array([[0, 0], [18, 0], [0, 18]])[labels], labels


def make_tree(scores, is_distinct):
    merges = Merges(np.array([[0, 1], [2, 3], [0, 2]]), np.array(scores), np.full(3, is_distinct))
    return MergeTree(np.arange(4), np.full(4, 50), merges)


@kernel
def score_histogram(counts, weight):
    log_odds = np.repeat(np.arange(BIN_COUNT) - 7.5, counts)
    return compute_valley_score(log_odds, np.full(len(log_odds), weight), -6.0, 6.0, np.empty((2, BIN_COUNT)))


def test_valley_score_is_the_root_of_a_likelihood_ratio_statistic():
    counts = np.array([30] * 4 + [30, 30, 30, 4, 3, 20, 20, 20] + [20] * 4)
    # The lower peak, less the row that places it, against the two deepest bins.
    statistic = power_divergence([79, 7], np.array([4, 2]) * 86 / 6, lambda_="log-likelihood").statistic
    assert score_histogram(counts, 1.0) == pytest.approx(np.sqrt(statistic))
    assert score_histogram(counts, 40.0) == pytest.approx(np.sqrt(statistic))
    assert score_histogram(np.arange(BIN_COUNT), 1.0) == 0


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.5, 0.5, 0.5], [0, 0, 0, 0]),
        ([0.5, 0.5, 3.6], [0, 0, 1, 1]),
        ([0.5, 1.3, 9.0], [0, 0, 1, 2]),
        ([1.3, 1.3, 1.3], [0, 0, 0, 0]),
        ([2.5, 2.5, 2.5], [0, 1, 2, 3]),
    ],
)
def test_valleys_of_a_subtree_are_judged_together(scores, expected):
    tree = make_tree(scores, is_distinct=True)
    assert pd.factorize(tree.find_clusters())[0].tolist() == expected


def test_a_cut_attaches_outliers_to_the_nearest_component():
    merges = Merges(np.array([[0, 1], [0, 2]]), np.array([2.0, 3.5]), np.full(2, True))
    affinities = -np.array([[0, 1, 50], [1, 0, 20], [50, 20, 0]])
    tree = MergeTree(np.arange(3), np.array([200, 200, 3]), merges, affinities)
    assert [tree.cut(count).tolist() for count in (1, 2, 3)] == [[0, 0, 0], [0, 1, 1], [0, 1, 2]]


def test_only_a_strong_valley_separates_groups_that_overlap_heavily():
    assert pd.factorize(make_tree([2.5, 2.5, 3.6], is_distinct=False).find_clusters())[0].tolist() == [
        0,
        0,
        1,
        1,
    ]


def test_curved_clusters_are_merged_and_every_summary_follows():
    idata, expected = get_moons_result()
    clusters, x = crp.cluster(idata), idata["observed_data"]["x"].to_numpy()
    assert adjusted_rand_score(expected, clusters.labels) == 1
    np.testing.assert_array_equal(clusters.component_labels, crp.cluster(idata, merge=False).labels)
    assert clusters.component_labels.max() > 4
    np.testing.assert_array_equal(clusters.predict(x), clusters.labels)
    assert clusters.probability.min() > 0.9
    assert clusters.credible_ball().upper.n_clusters == 2
    similarity = crp.similarity_matrix(idata)
    pd.testing.assert_frame_equal(similarity, crp.similarity_matrix(clusters))
    np.testing.assert_array_equal(similarity > 0.5, expected[:, None] == expected)


def test_the_number_of_clusters_has_a_posterior_beside_k():
    clusters = crp.cluster(get_moons_result()[0])
    probabilities, table = clusters.n_clusters_posterior, az.summary(clusters.posterior, round_to="none")
    assert probabilities.idxmax() == 2 and probabilities.sum() == pytest.approx(1)
    assert table.loc["n_clusters", "mean"] == pytest.approx(probabilities @ probabilities.index)
    assert table.loc["K", "mean"] == pytest.approx(float(clusters.idata["posterior"]["K"].mean()))
    assert f"2: {probabilities[2]:.2f}" in repr(clusters)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8])
def test_the_tree_can_be_cut_at_any_number(count):
    idata, expected = get_moons_result()
    clusters = crp.cluster(idata, n_clusters=count)
    assert clusters.n_clusters == count
    assert count == 1 or (pd.crosstab(clusters.labels, expected).min(axis=1) == 0).all()
    pd.testing.assert_series_equal(clusters.n_clusters_posterior, crp.cluster(idata).n_clusters_posterior)


def test_overlapping_gaussian_classes_stay_apart():
    x, species = load_iris(return_X_y=True)
    assert adjusted_rand_score(species, crp.cluster(sample_briefly(x)).labels) > 0.85


@pytest.mark.parametrize("column_count", [1, 3, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "sample_rows",
    [
        lambda rng, shape: rng.standard_t(3, shape),
        lambda rng, shape: rng.lognormal(0, 0.8, shape),
        lambda rng, shape: rng.random(shape),
    ],
    ids=["t", "lognormal", "uniform"],
)
def test_a_unimodal_cluster_is_one(sample_rows, column_count):
    assert (
        crp.cluster(sample_briefly(sample_rows(np.random.default_rng(0), (400, column_count)))).n_clusters
        == 1
    )


@pytest.mark.slow
def test_the_number_of_clusters_converges_while_k_grows():
    results = [
        crp.cluster(sample_briefly(make_skewed_clusters(n, np.random.default_rng(0))[0]))
        for n in (300, 20_000)
    ]
    assert results[1].posterior["K"].mean() > 3 * results[0].posterior["K"].mean()
    assert results[1].n_clusters_posterior[3] > 0.9


def test_subsampling_keeps_a_rare_cluster_and_merges_a_tail():
    rng = np.random.default_rng(0)
    x = np.r_[np.sort(rng.normal(size=50_000)), rng.normal(7, 0.5, 40)]
    components = np.repeat([0, 1, 2], [49_970, 30, 40])
    np.testing.assert_array_equal(crp.cluster(make_fixed_result(x, [components] * 4)).labels, components == 2)


def test_large_classes_of_unequal_shape_stay_apart():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 250)
    x = rng.normal(4.5 * np.eye(2)[[0]] * labels[:, None], np.array([[1, 0.15], [1, 3]])[labels])
    np.testing.assert_array_equal(crp.cluster(make_fixed_result(x, [labels])).labels, labels)


def test_small_distant_clusters_survive_beside_a_tiled_one():
    clusters = crp.cluster(sample_briefly(crp.datasets.load("galaxies")))
    assert np.bincount(clusters.labels).tolist() == [72, 7, 3]


def test_a_distant_row_is_a_cluster_and_a_near_one_is_not():
    x, components = np.r_[np.random.default_rng(0).normal(size=200), 3.2, 500], [0] * 200 + [1, 2]
    assert crp.cluster(make_fixed_result(x, [components])).labels.tolist() == [0] * 201 + [1]


@pytest.mark.parametrize(("own_log_joint", "is_isolated"), [(-1.0, True), (-8.0, False)])
def test_a_few_distant_rows_are_isolated_only_if_they_predict_each_other(own_log_joint, is_isolated):
    # The last four rows favor a new component by log odds of 3, between log(n) / 4 and log(n).
    log_joint = np.array([[0.0] * 200 + [-8.0] * 4, [-30.0] * 200 + [-1.0] * 3 + [own_log_joint]])
    arrays = log_joint, np.full(204, -5.0), np.ones(204), np.array([0, 200, 204]), np.array([200, 4])
    merges = agglomerate(*arrays, isolated_score=100.0, max_score=np.inf)
    assert (merges.scores[0] >= 100) == is_isolated


def test_a_row_that_the_draws_divide_among_clusters_joins_the_most_probable():
    labels = np.repeat(np.arange(4), 30)
    x = np.r_[np.random.default_rng(0).normal(12 * np.eye(4)[labels]), np.full((1, 4), 3.0)]
    idata = make_fixed_result(x, [np.append(labels, k) for k in [0, 1, 2, 3] * 5 + [2]])
    assert crp.cluster(idata, merge=False).n_clusters == 5
    clusters = crp.cluster(idata)
    assert clusters.n_clusters == 4 and clusters.labels[-1] == clusters.labels[60]
    assert clusters.probability[-1] == pytest.approx(6 / 21)


def test_renaming_the_components_changes_nothing():
    rng = np.random.default_rng(0)
    x = np.sort(np.r_[rng.random(150), 2 + rng.random(150)])
    z = np.array([np.searchsorted(np.sort(np.r_[rng.uniform(0, 3, 4), 1.5]), x) for _ in range(20)])
    renamed = [rng.choice(10**9, 6, replace=False)[labels] for labels in z]
    first, second = (crp.cluster(make_fixed_result(x, labels)) for labels in (z, renamed))
    pd.testing.assert_frame_equal(first.membership, second.membership, check_exact=True)


def test_describe_equals_a_group_by_with_the_largest_difference_first():
    frame, clusters = make_mixed_frame(), crp.cluster(get_mixed_result())
    table = clusters.describe()
    for statistic, name in [("count", "count"), ("mean", "mean"), ("std", "sd")]:
        actual = table.pivot(index="cluster", columns="column", values=name)[frame.columns]
        np.testing.assert_allclose(actual, frame.groupby(clusters.labels).agg(statistic))
    expected = (table["mean"] - table["column"].map(frame.mean())) / table["column"].map(frame.std())
    np.testing.assert_allclose(table["difference"], expected)
    assert table.groupby("cluster")["column"].last().eq("noise").all()


def test_describe_gives_the_weighted_frequency_of_each_level():
    labels, rng = np.repeat([0, 1], [70, 50]), np.random.default_rng(0)
    answers = np.where(rng.random((120, 6)) < 0.9, labels[:, None], 2)
    frame = pd.DataFrame(np.array(["no", "yes", "other"])[answers]).add_prefix("q")
    frame, weights = frame.mask(rng.random(frame.shape) < 0.1), rng.integers(1, 3, 120)
    clusters = crp.cluster(
        crp.MixtureModel(frame, weights=weights).sample_crp(20, tune=200, chains=2, **QUIET), n_clusters=2
    )
    assert adjusted_rand_score(labels, clusters.labels) > 0.95
    table = clusters.describe().query("column == 'q3'").pivot(index="cluster", columns="level", values="mean")
    expected = pd.crosstab(clusters.labels, frame["q3"], weights, aggfunc="sum", normalize="index")
    np.testing.assert_allclose(table[expected.columns], expected)
    assert clusters.summary["mode[q3]"].tolist() == ["no", "yes"]
    assert max(map(len, repr(clusters).splitlines())) <= 100
    with pytest.raises(ValueError, match="plot_profiles"):
        crp.plot_clusters(clusters)


def test_sparse_counts_are_described_as_dense_ones_are():
    rng = np.random.default_rng(0)
    counts = rng.multinomial(30, rng.dirichlet(np.full(12, 0.3), 2).repeat(25, axis=0))
    models = [crp.MixtureModel(x, column_types="multinomial") for x in (counts, sparse.csr_array(counts))]
    dense, from_sparse = (
        crp.cluster(m.sample_crp(10, tune=100, chains=1, **QUIET)).describe() for m in models
    )
    assert dense["cluster"].max() == 1
    pd.testing.assert_frame_equal(dense, from_sparse)


def test_covariances_pool_the_components_of_a_cluster():
    idata, _ = get_moons_result()
    clusters, x = crp.cluster(idata), idata["observed_data"]["x"].to_numpy()
    for label, covariance in enumerate(clusters.covariances.to_numpy()):
        np.testing.assert_allclose(covariance, np.cov(x[clusters.labels == label].T), atol=0.02)
    np.testing.assert_allclose(
        clusters.covariances.sel(feature="x1", other_feature="x1"), clusters.summary["sd[x1]"] ** 2, rtol=0.1
    )


def test_the_printed_form_fits_a_terminal_and_shows_the_discriminative_column():
    labels, rng = np.repeat([0, 1], 30), np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 50))).add_prefix("a long name " * 12)
    frame["size"] = rng.normal(1e7 * labels)
    text = repr(crp.cluster(make_fixed_result(frame, [labels] * 3)))
    assert max(map(len, text.splitlines())) <= 100
    assert "mean[size]" in text and "has not converged" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"merge": "yes"}, "`merge`"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 99}, "exceeds the number of components"),
        ({"n_clusters": 2, "merge": False}, "merge=True"),
        ({"n_clusters": 2, "max_clusters": 3}, "not both"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        crp.cluster(get_moons_result()[0], **options)
