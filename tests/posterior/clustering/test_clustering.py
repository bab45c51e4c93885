"""Point estimates, memberships, credible balls and similarities, against direct computation."""

import tracemalloc
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import gammaln, softmax
from scipy.stats import multivariate_normal

import crp_pymc as crp
from crp_pymc.posterior.clustering.losses import LOSSES
from crp_pymc.posterior.clustering.search import minimize_loss
from crp_pymc.posterior.clustering.signatures import collect_signatures
from crp_pymc.results.writer import build_result
from tests.support.enumeration import enumerate_partitions

cluster_components = partial(crp.cluster, merge=False)
compute_similarity = partial(crp.similarity_matrix, merge=False)
both_losses = pytest.mark.parametrize("loss", ["vi", "binder"])


def make_result(z, data=None, chains=1):
    """Wrap labels of shape (draws, n) as a result."""
    z = np.asarray(z)
    data = np.random.default_rng(0).normal(size=z.shape[1]) if data is None else data
    k = np.array([len(np.unique(labels)) for labels in z])
    return build_result(
        crp.MixtureModel(
            data, partition=crp.DirichletProcess(1.0), base=crp.KnownVariance(1.0), resolution=0
        ).problem,
        posterior={"K": k.reshape(chains, -1)},
        sample_stats={"lp": np.zeros(len(z)).reshape(chains, -1)},
        partitions={"z": z.reshape(chains, -1, z.shape[1])},
        stride=1,
        attrs={"sampler": "test", "sampling_time": 0.0},
    )


def sample_exact_draws(seed, n=7, draws=200):
    """Draw from the enumerated posterior of a unit-variance DP mixture on random data."""
    rng = np.random.default_rng(seed)
    x, alpha = rng.normal(0, 2.5, n), rng.uniform(0.3, 3)

    @cache
    def compute_log_weight(rows):
        evidence = multivariate_normal.logpdf(x[list(rows)], cov=np.eye(len(rows)) + 9)
        return np.log(alpha) + gammaln(len(rows)) + evidence

    partitions = enumerate_partitions(n)
    log_p = [
        sum(compute_log_weight(tuple(np.flatnonzero(z == k))) for k in range(z.max() + 1)) for z in partitions
    ]
    return partitions[rng.choice(len(partitions), draws, p=softmax(log_p))]


def sample_noisy_draws(n, draws, centers=(-6, -3, 0, 7), seed=0):
    """Draw each row's label from its probabilities under overlapping unit-variance clusters."""
    rng = np.random.default_rng(seed)
    x = rng.choice(centers, n) + rng.normal(size=n)
    cumulative = softmax(-0.5 * (x - np.array(centers)[:, None]) ** 2, axis=0).cumsum(axis=0)[:-1]
    return np.array([(cumulative < rng.random(n)).sum(axis=0, dtype=np.int8) for _ in range(draws)])


def compute_coclustering(labels):
    return labels[..., :, None] == labels[..., None, :]


def compute_distances(labels, z, loss):
    """The loss to each draw, from n x n co-clustering matrices rather than contingency tables."""
    estimate_pairs, draw_pairs = compute_coclustering(labels), compute_coclustering(z)
    if loss == "binder":
        return (estimate_pairs != draw_pairs).mean(axis=(1, 2))
    return np.log2(
        estimate_pairs.sum(-1) * draw_pairs.sum(-1) / (estimate_pairs & draw_pairs).sum(-1) ** 2
    ).mean(axis=1)


def assert_is_minimizer(z, loss):
    minimum = min(compute_distances(labels, z, loss).mean() for labels in enumerate_partitions(z.shape[1]))
    clusters = cluster_components(make_result(z), loss)
    assert compute_distances(clusters.labels, z, loss).mean() == pytest.approx(minimum, abs=1e-9)
    assert clusters.expected_loss == pytest.approx(minimum, abs=1e-9)


@both_losses
@pytest.mark.parametrize("seed", range(6))
def test_estimate_is_the_minimizer_by_enumeration(seed, loss):
    assert_is_minimizer(sample_exact_draws(seed), loss)


@pytest.mark.slow
@both_losses
def test_estimate_is_the_minimizer_on_many_posteriors(loss):
    for seed in range(100):
        assert_is_minimizer(sample_exact_draws(seed, draws=60), loss)
        assert_is_minimizer(np.random.default_rng(seed).integers(3, size=(5, 7)), loss)


@both_losses
def test_rows_with_one_signature_are_weighted(loss):
    for seed in range(4):
        assert_is_minimizer(sample_exact_draws(seed, n=4, draws=30)[:, [0, 1, 1, 1, 2, 3, 3]], loss)


@both_losses
def test_estimate_need_not_be_a_draw(loss):
    truth = np.repeat([0, 1], [12, 8])
    z = np.where(np.eye(20, dtype=bool), 1 - truth, truth)
    np.testing.assert_array_equal(cluster_components(make_result(z), loss).labels, truth)


@both_losses
def test_no_single_move_or_draw_has_lower_loss(loss):
    z = sample_noisy_draws(60, 30)
    clusters = cluster_components(make_result(z), loss)
    alternatives = [
        np.where(np.arange(60) == row, label, clusters.labels)
        for row in range(60)
        for label in range(clusters.n_clusters + 1)
    ]
    assert (
        min(compute_distances(alternative, z, loss).mean() for alternative in [*alternatives, *z])
        >= clusters.expected_loss - 1e-9
    )


@both_losses
@pytest.mark.parametrize("n_names", [100, 10**9])
def test_relabeling_each_draw_changes_nothing(loss, n_names):
    z, rng = sample_noisy_draws(700, 90), np.random.default_rng(1)
    renamed = np.array([rng.choice(n_names, 4, replace=False)[labels] for labels in z])
    one, other = (cluster_components(make_result(labels), loss) for labels in (z, renamed))
    np.testing.assert_array_equal(one.labels, other.labels)
    np.testing.assert_array_equal(list(one.iter_matched_labels()), list(other.iter_matched_labels()))
    np.testing.assert_array_equal(one.credible_ball().lower.labels, other.credible_ball().lower.labels)
    pd.testing.assert_frame_equal(one.membership, other.membership, check_exact=True)
    pd.testing.assert_frame_equal(compute_similarity(one.idata), compute_similarity(other.idata))
    assert one.expected_loss == other.expected_loss


def test_membership_counts_matched_draws():
    z = [[5, 5, 5, 2, 2], [0, 0, 0, 1, 1], [1, 1, 0, 0, 0], [3, 0, 0, 1, 1]]
    data = pd.Series([0.1, 0.4, 1.3, 2.2, 2.9], index=list("abcde"))
    clusters = cluster_components(make_result(z, data, chains=2))
    assert clusters.labels.dtype == np.int64
    assert clusters.labels.tolist() == [0, 0, 0, 1, 1]
    assert clusters.summary["size"].tolist() == [3, 2]
    assert [labels[2] for labels in clusters.iter_matched_labels()] == [0, 0, 1, 0]
    assert clusters.probability.tolist() == [1, 1, 0.75, 1, 1]
    assert clusters.membership.loc["c"].tolist() == [0.75, 0.25]


@both_losses
def test_credible_ball_follows_its_definition(loss):
    z = sample_exact_draws(0)
    clusters = cluster_components(make_result(z), loss)
    ball, distances, k = (
        clusters.credible_ball(0.9),
        compute_distances(clusters.labels, z, loss),
        z.max(axis=1) + 1,
    )
    inside = distances <= ball.radius + 1e-12
    assert np.mean(distances < ball.radius - 1e-12) < 0.9 <= inside.mean()
    assert (ball.upper.n_clusters, ball.lower.n_clusters) == (k[inside].min(), k[inside].max())
    for bound in (ball.horizontal, ball.upper, ball.lower):
        assert bound.distance == pytest.approx(distances[inside & (k == bound.n_clusters)].max())
        assert bound.distance == pytest.approx(
            compute_distances(clusters.labels, bound.labels[None], loss)[0]
        )


def test_similarity_matrix_is_the_coclustering_frequency():
    z = sample_exact_draws(1)
    idata, expected = make_result(z, chains=2), compute_coclustering(z).mean(axis=0)
    np.testing.assert_array_equal(compute_similarity(idata), expected)
    for rows in ([5, 0, 2], np.arange(7) % 2 == 0, slice(2, 5)):
        subset = compute_similarity(idata, rows)
        np.testing.assert_array_equal(subset, expected[rows][:, rows])
        assert subset.index.tolist() == np.arange(7)[rows].tolist()


def test_similarity_matrix_refuses_what_cannot_fit():
    idata = make_result(np.zeros((1, 10**6), np.int8))
    with pytest.raises(MemoryError, match="rows="):
        compute_similarity(idata)
    assert compute_similarity(idata, [0, 999_999]).to_numpy().tolist() == [[1, 1], [1, 1]]


@both_losses
def test_large_data_keep_a_rare_cluster_in_bounded_memory(loss):
    cluster_components(
        make_result(sample_noisy_draws(9, 3))
    ).probability.sum()  # compile outside the measurement
    z = sample_noisy_draws(50_000, 60, centers=np.arange(0, 24, 3))
    z[:, -5:] = 8
    idata = make_result(z)
    tracemalloc.start()
    clusters = cluster_components(idata, loss)
    probability, radius = clusters.probability, clusters.credible_ball().radius
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * z.nbytes
    assert np.flatnonzero(clusters.labels == clusters.labels[-1]).tolist() == list(range(49_995, 50_000))
    assert probability[-5:].tolist() == [1] * 5
    assert clusters.expected_loss < radius


@both_losses
@pytest.mark.parametrize("labels", [[0], [0, 0, 0], [1, 0, 2, 0, 0, 1], list(range(300))])
def test_one_draw_is_its_own_estimate(labels, loss):
    clusters = cluster_components(make_result([labels]), loss)
    assert clusters.labels.tolist() == labels
    assert clusters.expected_loss == pytest.approx(0)
    assert clusters.credible_ball().radius == pytest.approx(0)
    assert (clusters.probability == 1).all()


def sample_many_cluster_draws(cluster_count, draws, rng):
    """Clusters of 8 rows in a chain: rows stray to the next cluster, and pairs are joined in most draws."""
    truth = np.arange(8 * cluster_count) // 8
    z = np.where(rng.random((draws, len(truth))) < 0.1, truth + 1, truth)
    is_joined = (z % 10 == 1) & (rng.random((draws, cluster_count + 1)) < 0.8)[np.arange(draws)[:, None], z]
    return z - is_joined, truth - (truth % 10 == 1)


@both_losses
def test_block_search_is_as_good_as_the_unblocked_search(loss):
    z, expected = sample_many_cluster_draws(120, 60, np.random.default_rng(0))
    clusters = cluster_components(make_result(z), loss)
    signatures, row_signatures = collect_signatures(z)
    unblocked = minimize_loss(signatures, LOSSES[loss], clusters.max_clusters).slots[row_signatures]
    assert clusters.expected_loss <= compute_distances(unblocked, z, loss).mean() + 1e-9
    np.testing.assert_array_equal(compute_coclustering(clusters.labels), compute_coclustering(expected))


def test_memory_is_linear_in_the_number_of_clusters():
    cluster_components(make_result(sample_many_cluster_draws(80, 5, np.random.default_rng(0))[0]))
    z, expected = sample_many_cluster_draws(600, 40, np.random.default_rng(0))
    idata = make_result(z)
    tracemalloc.start()
    clusters = cluster_components(idata)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * z.nbytes
    assert clusters.n_clusters == len(set(expected))


def test_limits_on_clusters_and_draws():
    idata = make_result(sample_noisy_draws(200, 40), chains=2)
    clusters = cluster_components(idata, "binder", max_clusters=2, max_draws=10)
    assert clusters.n_clusters == 2
    assert "max_clusters=2" in repr(clusters)
    assert "over 10 draws" in repr(clusters)
    assert not cluster_components(idata, max_clusters=1).labels.any()


def test_netcdf_round_trip(tmp_path):
    data = pd.Series(np.random.default_rng(0).normal(size=50), index=[f"row {i}" for i in range(50)])
    idata = make_result(sample_noisy_draws(50, 20), data, chains=2)
    idata.to_netcdf(tmp_path / "result.nc")
    with xr.open_datatree(tmp_path / "result.nc") as loaded:
        pd.testing.assert_frame_equal(
            cluster_components(loaded).membership, cluster_components(idata).membership
        )
        pd.testing.assert_frame_equal(compute_similarity(loaded), compute_similarity(idata))


def test_display_tells_k_from_substantial_clusters_and_escapes_text():
    z = np.tile(np.repeat([0, 1], 150), (10, 1))
    z[np.arange(10), np.arange(10)] = 2
    clusters = cluster_components(make_result(z, pd.Series(np.arange(300.0), name="<script>")))
    for text in (repr(clusters), clusters._repr_html_()):
        assert "averages 3.0" in text
        assert "at least 3 rows average 2.0" in " ".join(text.split())
    assert "&lt;script&gt;" in clusters._repr_html_()
    assert "<script>" not in clusters._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda idata: cluster_components(idata, "VI"), '"vi" or "binder"'),
        (lambda idata: cluster_components(idata, max_clusters=0), "max_clusters"),
        (lambda idata: cluster_components(idata, max_draws=0), "max_draws"),
        (lambda idata: cluster_components(xr.DataTree()), "DataTree"),
        (lambda idata: cluster_components(idata).credible_ball(95), "prob"),
        (lambda idata: compute_similarity(idata, [3]), "rows"),
        (lambda idata: compute_similarity(idata, ["a"]), "by label"),
        (lambda idata: compute_similarity(idata, 1), "rows"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_result([[0, 0, 1]]))
