"""Predictive densities and cluster probabilities, against SciPy and against enumeration."""

import tracemalloc

import arviz_stats as azs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import logsumexp, softmax

import crp_pymc as crp
from tests.support import enumeration, quadrature
from tests.support.analysis_cases import (
    BASE_SPECS,
    PARTITION_SPECS,
    QUIET,
    ROWS,
    build_labeled_result,
    compute_z_scores,
    create_small_model,
    each_axis,
    every_model,
    get_mixed_result,
    get_two_cluster_result,
    make_mixed_frame,
)
from tests.support.cases import MAX_Z_SCORE, compute_mean_z_score, make_two_clusters

nan = np.nan
NEW_ROWS = np.array(
    [[0, 11, 5], [nan, 13, 4], [3, nan, 9], [nan, nan, 2], [-1, nan, nan], [nan] * 3, [30, -9, 5]]
)
LABELS = [[4, 4, 0, 0, 4, 9], [0, 0, 0, 0, 0, 0], [5, 4, 3, 2, 1, 0]]


@every_model
def test_density_given_labels_equals_scipy(prior, family):
    specs = PARTITION_SPECS[prior], BASE_SPECS[family]
    terms = [
        [logsumexp(enumeration.compute_assignment_log_joints(ROWS, z, row, *specs)) for row in NEW_ROWS]
        for z in LABELS
    ]
    found = crp.log_density(build_labeled_result(create_small_model(prior, family), LABELS), NEW_ROWS)
    np.testing.assert_allclose(found, logsumexp(terms, axis=0, b=1 / 3), atol=1e-9)


@each_axis
def test_probabilities_given_labels_equal_scipy(prior, family):
    draws, specs = (
        [[0, 0, 1, 1, 0, 2]] * 2 + [[0, 0, 1, 1, 3, 2]],
        (PARTITION_SPECS[prior], BASE_SPECS[family]),
    )
    clusters = crp.cluster(build_labeled_result(create_small_model(prior, family), draws), merge=False)
    assert clusters.labels.tolist() == draws[0]
    for row, found in zip(NEW_ROWS, clusters.predict_proba(NEW_ROWS).to_numpy(), strict=True):
        usual, split = (enumeration.compute_assignment_log_joints(ROWS, z, row, *specs) for z in draws[1:])
        pooled = [np.logaddexp(split[0], split[3]), split[1], split[2], split[4]]
        np.testing.assert_allclose(found, softmax(np.logaddexp(np.log(2) + usual, pooled)), atol=1e-9)


def test_learned_hyperparameters_and_latent_values_are_those_of_the_draw():
    idata = get_mixed_result().sel(chain=[1], draw=[7])
    state, stored = idata["posterior"].to_dataset().squeeze(), idata["partitions"].to_dataset().squeeze()
    x = make_mixed_frame().to_numpy(copy=True)
    x[:, 1] += stored["rounding"].to_numpy()
    x[np.isnan(x)] = stored["imputed"]
    base = {"kind": "full"} | {n: state[n].values for n in ("mean", "kappa", "df", "scale")}
    specs, new = ({"kind": "dp", "alpha": float(state["alpha"])}, base), make_mixed_frame().to_numpy()[:20]
    expected = [
        logsumexp(enumeration.compute_assignment_log_joints(x, stored["z"].values, row, *specs))
        for row in new
    ]
    np.testing.assert_allclose(crp.log_density(idata, new), expected, atol=1e-6)


@pytest.mark.slow
@each_axis
def test_sampled_summaries_equal_those_from_enumeration(prior, family):
    specs, partitions = (
        (PARTITION_SPECS[prior], BASE_SPECS[family]),
        enumeration.enumerate_partitions(len(ROWS)),
    )
    idata, p = (
        create_small_model(prior, family).sample_crp(5000, **QUIET),
        enumeration.compute_posterior(ROWS, *specs),
    )
    together, z = partitions[:, :, None] == partitions[:, None, :], idata["partitions"]["z"].to_numpy()

    similarity, exact = crp.similarity_matrix(idata, merge=False).to_numpy(), np.tensordot(p, together, 1)
    for i, j in zip(*np.triu_indices(len(ROWS), 1), strict=True):
        error = azs.mcse((z[..., i] == z[..., j]).astype(float), method="mean")
        assert abs(similarity[i, j] - exact[i, j]) < MAX_Z_SCORE * error

    sizes, shared = together.sum(-1), (together[:, None] & together[None]).sum(-1)
    distances = {
        "vi": np.log2(sizes[:, None] * sizes[None] / shared**2).mean(-1),
        "binder": (together[:, None] != together[None]).mean((-1, -2)),
    }
    for loss, distance in distances.items():
        labels = crp.cluster(idata, loss, merge=False).labels
        chosen, best = quadrature.find_partition_indices(labels[None])[0], np.argmin(distance @ p)
        # The two best partitions can be tied within Monte Carlo error.
        excess = distance[chosen] - distance[best]
        sampled = excess[quadrature.find_partition_indices(np.concatenate(z))].reshape(z.shape[:2])
        assert chosen == best or excess @ p < MAX_Z_SCORE * azs.mcse(sampled, method="mean")

    batches = [idata.sel(chain=[c], draw=slice(s, s + 499)) for c in range(4) for s in range(0, 5000, 500)]
    densities = [np.exp(crp.log_density(batch, NEW_ROWS[:3], max_draws=125)) for batch in batches]
    expected = np.exp([enumeration.log_predictive(ROWS, row, *specs) for row in NEW_ROWS[:3]])
    assert compute_z_scores(densities, expected) < MAX_Z_SCORE


def test_density_integrates_to_one():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(-5, 1, 21), rng.normal(3, 0.3, 9)])
    t = np.linspace(-16, 16, 8001)
    density = np.exp(crp.log_density(crp.MixtureModel(x).sample_crp(100, **QUIET), np.sinh(t)))
    assert np.trapezoid(density * np.cosh(t), t) == pytest.approx(1, abs=1e-6)


def test_prediction_ignores_the_batch_and_a_far_row_is_new():
    clusters, new = crp.cluster(get_two_cluster_result()), [-4, 4, 1000]
    together = clusters.predict_proba(new)
    np.testing.assert_allclose(together, pd.concat(clusters.predict_proba([x]) for x in new), atol=1e-14)
    np.testing.assert_allclose(together.sum(axis=1), 1)
    assert together.idxmax(axis=1).tolist() == [clusters.labels[0], clusters.labels[-1], "new"]
    assert clusters.predict(new).tolist() == together.drop(columns="new").idxmax(axis=1).tolist()


def test_a_far_row_gets_the_nearest_label_even_when_its_probability_underflows():
    model = crp.MixtureModel(
        make_two_clusters(), partition=crp.DirichletProcess(1), base=crp.KnownVariance(1)
    )
    clusters = crp.cluster(build_labeled_result(model, [np.repeat([0, 1], 100)]))
    assert clusters.predict_proba([-1e4, 1e4])["new"].tolist() == [1, 1]
    assert clusters.predict([-1e4, 1e4]).tolist() == [0, 1]


def test_frames_are_matched_by_name_and_keep_their_index():
    frame, clusters = make_mixed_frame(), crp.cluster(get_mixed_result())
    shuffled = frame.iloc[::-1, ::-1].assign(note="text")
    pd.testing.assert_frame_equal(clusters.predict_proba(shuffled)[::-1], clusters.predict_proba(frame))
    assert clusters.predict_proba(frame).index.equals(frame.index)
    with pytest.raises(ValueError, match="lack the columns"):
        clusters.predict(frame.drop(columns="_age"))
    with pytest.raises(ValueError, match="use NaN"):
        crp.log_density(get_mixed_result(), frame.assign(noise=1e300))


def compute_all_summaries(idata):
    clusters, new = crp.cluster(idata, max_draws=40), make_mixed_frame()
    return [
        crp.log_density(idata, new, max_draws=40),
        crp.density_bands(idata, "_age", max_draws=40),
        clusters.summary,
        clusters.predict_proba(new),
        *clusters.sample(20, random_seed=0),
        crp.imputations(idata),
        crp.compute_log_likelihood(idata, max_draws=40)["log_likelihood"]["x"],
        crp.sample_posterior_predictive(idata, max_draws=8, random_seed=0)["posterior_predictive"]["x"],
        crp.sample_prior_predictive(idata, 4, random_seed=0)["prior_predictive"]["x"],
    ]


def test_permuting_labels_and_saving_change_no_summary(tmp_path):
    idata, rng = get_mixed_result().copy(deep=True), np.random.default_rng(0)
    z = idata["partitions"]["z"].to_numpy()
    for at in np.ndindex(z.shape[:2]):
        z[at] = rng.permutation(100)[z[at]]
    idata.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "result.nc", engine="h5netcdf") as loaded:
        assert not np.array_equal(loaded["partitions"]["z"], get_mixed_result()["partitions"]["z"])
        for found, expected in zip(
            compute_all_summaries(loaded), compute_all_summaries(get_mixed_result()), strict=True
        ):
            np.testing.assert_array_equal(found, expected)


def test_summaries_of_a_stick_breaking_run_agree_with_enumeration():
    specs = PARTITION_SPECS["dp"], BASE_SPECS["full"]
    idata = create_small_model("dp", "full").sample_stick_breaking(1500, tune=200, chains=2, **QUIET)
    draws = crp.compute_log_likelihood(idata)["log_likelihood"]["x"].isel(obs=-1)
    exact = enumeration.log_predictive(ROWS[:-1], ROWS[-1], *specs)
    assert compute_mean_z_score(np.exp(exact - draws), 1) < MAX_Z_SCORE


def test_one_row_is_enough():
    idata = crp.MixtureModel([2.5]).sample_crp(50, tune=50, **QUIET)
    clusters = crp.cluster(idata)
    assert clusters.predict([0, 9]).tolist() == [0, 0]
    assert clusters.summary.loc[0, "mean_lower[x0]"] < 2.5 < clusters.summary.loc[0, "mean_upper[x0]"]
    assert np.isfinite(crp.density_bands(idata, log=True)).all(axis=None)
    assert np.isfinite(crp.compute_log_likelihood(idata)["log_likelihood"]["x"]).all()


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_million_rows_are_predicted_in_bounded_memory():
    clusters, new = crp.cluster(get_two_cluster_result(), max_draws=20), np.linspace(-6, 6, 1_000_000)
    few = clusters.predict(new[::9973])
    labels, peak = measure_peak_bytes(lambda: clusters.predict(new))
    np.testing.assert_array_equal(labels[::9973], few)
    assert peak < 5 * new.nbytes


def test_fifty_thousand_rows_are_summarised_in_bounded_memory():
    rng = np.random.default_rng(0)
    x = rng.normal(np.repeat([-4, 4], 25_000))
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=crp.KnownVariance(1))
    z = [rng.logistic(8 * x) > 0 for _ in range(50)]
    assert len(
        crp.cluster(build_labeled_result(create_small_model("dp", "known"), LABELS)).summary
    )  # compiles
    table, peak = measure_peak_bytes(lambda: crp.cluster(build_labeled_result(model, np.int8(z))).summary)
    assert table["size"].sum() == 50_000
    assert peak < 100 * x.nbytes
