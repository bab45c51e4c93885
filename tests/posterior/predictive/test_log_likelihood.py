"""The pointwise log likelihood, and imputations."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import crp_pymc as crp
from tests.support import enumeration
from tests.support.analysis_cases import (
    BASE_SPECS,
    PARTITION_SPECS,
    QUIET,
    ROWS,
    build_labeled_result,
    create_small_model,
    each_axis,
    every_model,
    get_mixed_result,
    get_two_cluster_result,
    make_mixed_frame,
)
from tests.support.cases import MAX_Z_SCORE, compute_mean_z_score, make_two_clusters

Z = np.array([4, 4, 0, 0, 4, 9])


@every_model
def test_values_are_predictives_given_the_other_rows(prior, family):
    recorded, specs = ROWS.copy(), (PARTITION_SPECS[prior], BASE_SPECS[family])
    recorded[[0, 2, 2, 5], [1, 0, 2, 2]] = np.nan
    model = create_small_model(prior, family, recorded)
    idata = build_labeled_result(model, [Z], imputed=[model.problem.standardize(ROWS)[np.isnan(recorded)]])
    expected = [
        logsumexp(
            enumeration.compute_assignment_log_joints(np.delete(ROWS, i, 0), np.delete(Z, i), row, *specs)
        )
        for i, row in enumerate(recorded)
    ]
    np.testing.assert_allclose(
        crp.compute_log_likelihood(idata)["log_likelihood"]["x"][0, 0], expected, atol=1e-8
    )


@each_axis
def test_weights_of_a_rounded_row_average_to_the_reciprocal_of_its_cells_density(prior, family):
    step, rng, draws = np.array([4, 0, 3]), np.random.default_rng(0), 1000
    model, others = create_small_model(prior, family, resolution=step), ROWS[1:]
    offsets = (np.indices((100, 100)).reshape(2, -1).T + 0.5) / 100 - 0.5
    cell = ROWS[0] + np.insert(offsets, 1, 0, axis=1) * step
    density = np.exp(
        crp.log_density(build_labeled_result(create_small_model(prior, family, others), [Z[1:]]), cell)
    )
    rounding = np.zeros((draws, len(ROWS), 2))
    rounding[:, 0] = rng.choice(offsets, draws, p=density / density.sum())
    values = crp.compute_log_likelihood(build_labeled_result(model, [Z] * draws, rounding=rounding))[
        "log_likelihood"
    ]
    assert compute_mean_z_score(np.exp(-values["x"][..., 0]), 1 / density.mean()) < MAX_Z_SCORE


@pytest.mark.slow
@each_axis
def test_importance_weights_give_the_enumerated_leave_one_out_density(prior, family):
    rows, specs = ROWS.copy(), (PARTITION_SPECS[prior], BASE_SPECS[family])
    rows[-1, 1] = np.nan
    idata = crp.compute_log_likelihood(create_small_model(prior, family, rows).sample_crp(1000, **QUIET))
    values = idata["log_likelihood"]["x"].to_numpy()
    for i in range(len(rows)):
        without, whole = (
            logsumexp(enumeration.compute_log_joints(x, *specs)) for x in (np.delete(rows, i, 0), rows)
        )
        assert compute_mean_z_score(np.exp(whole - without - values[..., i]), 1) < MAX_Z_SCORE


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_accepts_thinned_groups_tied_values_and_empty_rows():
    idata = create_small_model("dp", "known", np.vstack([ROWS[:3], [np.nan] * 3])).sample_crp(5000, **QUIET)
    thinned = crp.compute_log_likelihood(idata, max_draws=100)
    assert thinned["posterior"]["draw"].equals(thinned["log_likelihood"]["draw"])
    assert idata["posterior"].sizes["draw"] == 5000 and "log_likelihood" not in idata.children
    assert az.loo(thinned, pointwise=True).elpd_i[-1] == pytest.approx(0, abs=1e-9)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_compare_prefers_the_model_that_fits():
    wrong = crp.MixtureModel(make_two_clusters(), base=crp.KnownVariance(4)).sample_crp(250, **QUIET)
    runs = {"too wide": wrong, "learned": get_two_cluster_result()}
    assert (
        az.compare({name: crp.compute_log_likelihood(run) for name, run in runs.items()}).index[0]
        == "learned"
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.exhaustive
def test_loo_agrees_with_refits_on_galaxies():
    x = crp.datasets.load("galaxies").to_numpy().ravel()
    # Stated hyperpriors, so that leaving a row out does not change the model.
    base = crp.FullCovariance(
        x.mean(), crp.Gamma(0.5, 2), crp.LogNormal(0.7, 1.5), crp.Gamma(0.5, 0.5 / x.var())
    )
    full = crp.MixtureModel(x, base=base, resolution=0).sample_crp(5000, thin=4, **QUIET)
    full = crp.compute_log_likelihood(full, max_draws=20_000)
    loo, weights = az.loo(full, pointwise=True), np.exp(-full["log_likelihood"]["x"].to_numpy())
    loo_error = [float(az.mcse(w, method="mean")) / w.mean() for w in np.moveaxis(weights, -1, 0)]
    refits, refit_error = np.empty((2, len(x)))
    for i in range(len(x)):
        model = crp.MixtureModel(np.delete(x, i), base=base, resolution=0)
        run = model.sample_crp(100, tune=300, thin=10, chains=20, **QUIET | {"random_seed": i})
        chains = np.exp([crp.log_density(run.sel(chain=[c]), x[[i]])[0] for c in range(20)])
        refits[i], refit_error[i] = np.log(chains.mean()), chains.std(ddof=1) / chains.mean() / np.sqrt(20)
    gaps = loo.elpd_i.to_numpy() - refits
    print(f"loo {loo.elpd:.2f}, refits {refits.sum():.2f}, largest gap {np.abs(gaps).max():.3f}")
    assert np.max(np.abs(gaps) / np.hypot(loo_error, refit_error)) < MAX_Z_SCORE
    # A step in bounded weights, where two clusters merge, can raise the Pareto k. It must be no worse.
    effective_share = weights.mean(axis=(0, 1)) ** 2 / (weights**2).mean(axis=(0, 1))
    flagged = weights[..., (loo.pareto_k >= loo.good_k).to_numpy()]
    print("largest weight over the mean, where k is high:", flagged.max((0, 1)) / flagged.mean((0, 1)))
    assert np.all((loo.pareto_k < loo.good_k) | (effective_share > 0.9))


def test_imputations_are_named_and_fill_the_frame():
    frame, cells = make_mixed_frame(), crp.imputations(get_mixed_result(), prob=0.5)
    missing = frame.isna().stack()
    assert list(cells.index) == list(missing.index[missing])
    draws = get_mixed_result()["partitions"]["imputed"].isel(cell=3).to_numpy()
    expected = [draws.mean(), draws.std(), *np.quantile(draws, [0.5, 0.25, 0.75])]
    np.testing.assert_allclose(cells.iloc[3], expected)
    filled = frame.fillna(cells["median"].unstack())
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    assert crp.imputations(get_two_cluster_result()).empty


@pytest.mark.parametrize("size", [255, 256, 300, 513])
def test_a_row_with_missing_cells_in_a_large_spherical_component(size):
    x = np.random.default_rng(0).normal([0.5, 10, 5], 1, (size, 3))
    x[-1, 0] = np.nan
    idata = build_labeled_result(
        create_small_model("dp", "spherical", x), [np.zeros(size, int)], imputed=[[0.0]]
    )
    terms = enumeration.compute_assignment_log_joints(
        x[:-1], np.zeros(size - 1), x[-1], PARTITION_SPECS["dp"], BASE_SPECS["spherical"]
    )
    value = crp.compute_log_likelihood(idata)["log_likelihood"]["x"][0, 0, -1]
    assert value == pytest.approx(np.logaddexp.reduce(terms), abs=1e-8)
