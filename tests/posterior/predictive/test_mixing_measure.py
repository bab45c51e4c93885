"""Draws of the mixing measure: bands, replicates, new rows and the table of clusters."""

import numpy as np
import pytest
from scipy import stats

import crp_pymc as crp
from crp_pymc.posterior.predictive.bands import sample_log_densities
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors
from crp_pymc.posterior.predictive.mixing_measure import MixingMeasure
from tests.support import enumeration
from tests.support.analysis_cases import (
    BASE_SPECS,
    PARTITION_SPECS,
    QUIET,
    ROWS,
    build_labeled_result,
    compute_z_scores,
    create_small_model,
    each_axis,
    get_mixed_result,
    get_two_cluster_result,
    make_mixed_frame,
)
from tests.support.cases import MAX_Z_SCORE, make_two_clusters

pytestmark = pytest.mark.slow

Z = np.array([0, 0, 1, 1, 0, 2])


@each_axis
@pytest.mark.parametrize("columns", [[1], [2, 0], [0, 1, 2]])
def test_random_densities_average_to_the_predictive(prior, family, columns):
    idata = build_labeled_result(create_small_model(prior, family), [Z] * 1500)
    fits, points = ConditionalPosteriors(idata, 1500), ROWS[::2] + 0.5
    hidden = np.where(np.isin(range(3), columns), points, np.nan)
    draws = np.exp(sample_log_densities(fits, [hidden], np.random.default_rng(0))[0][1])
    expected = np.exp(crp.log_density(idata, hidden, max_draws=1))
    assert compute_z_scores(draws, expected) < MAX_Z_SCORE
    bands = crp.density_bands(idata, columns, at=points[:, columns], max_draws=20)
    np.testing.assert_allclose(bands["density"], expected)


@pytest.mark.parametrize("prior", PARTITION_SPECS)
def test_two_new_rows_share_a_new_cluster_as_often_as_the_prior_says(prior):
    fit, rng = (
        next(iter(ConditionalPosteriors(build_labeled_result(create_small_model(prior, "known"), [Z]), 1))),
        np.random.default_rng(0),
    )
    before, after = (np.array(sizes) for sizes in ([3, 2, 1], [3, 2, 1, 2]))
    exact = np.exp(np.diff([enumeration.log_prior(s, PARTITION_SPECS[prior]) for s in (before, after)]))
    measures = [MixingMeasure(fit, rng) for _ in range(3000)]
    assert compute_z_scores([(m.sample_atom_weights()[3:] ** 2).sum() for m in measures], exact) < MAX_Z_SCORE
    assert compute_z_scores([(m.draw_rows(2)[1] == 4).all() for m in measures], exact) < MAX_Z_SCORE


def test_band_holds_its_share_of_independent_scipy_draws():
    rng, x, draws = np.random.default_rng(0), make_two_clusters()[95:105], 4000
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(2), base=crp.KnownVariance(1, 0, 3))
    at, idata = np.array([-4, 0, 5]), build_labeled_result(model, [np.repeat([0, 1], 5)] * draws)
    bands = crp.density_bands(idata, at=at, prob=0.8, max_draws=draws)
    weights, breaks = rng.dirichlet([5, 5, 2], draws), rng.beta(1, 2, (draws, 60))
    sticks = breaks * np.cumprod(1 - breaks, axis=1) / (1 - breaks)
    precision = 5 + 1 / 9
    occupied = rng.normal(x.reshape(2, 5).sum(axis=1) / precision, precision**-0.5, (draws, 2))
    means = np.hstack([occupied, rng.normal(0, 3, sticks.shape)])
    density = (
        np.hstack([weights[:, :2], weights[:, 2:] * sticks]) * stats.norm.pdf(at[:, None, None], means)
    ).sum(-1)
    for end, share in (("lower", 0.1), ("upper", 0.9)):
        below = (density < bands[[end]].to_numpy()).mean(axis=1)
        assert np.abs(below - share).max() < MAX_Z_SCORE * np.sqrt(2 * 0.09 / draws)


def test_bands_narrow_as_n_grows():
    widths, rng = [], np.random.default_rng(0)
    for n in (100, 10_000):
        idata = crp.MixtureModel(rng.normal(size=n)).sample_crp(100, tune=200, chains=2, **QUIET)
        bands = crp.density_bands(idata, at=np.linspace(-2, 2, 21))
        widths.append((bands["upper"] - bands["lower"]).mean())
    assert widths[1] < widths[0] / 4


def test_default_grids_carry_names_and_units():
    bands = crp.density_bands(get_mixed_result(), ["_age", "cost $ in $"], max_draws=40)
    grid = bands["density"].to_xarray()
    assert grid.dims == ("_age", "cost $ in $")
    assert 0.95 < grid.integrate(list(grid.dims)) < 1
    assert (bands["lower"] < bands["upper"]).all()


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "no default grid"),
        ({"columns": "height"}, "not in the data"),
        ({"columns": [0, 0]}, "only once"),
        ({"columns": 0, "prob": 95}, "between 0 and 1"),
        ({"columns": 0, "at": [1, np.nan]}, "missing cells"),
        ({"columns": 0, "max_draws": 0}, "max_draws"),
        ({"columns": 0, "random_seed": "one"}, "random_seed"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        crp.density_bands(get_mixed_result(), **options)


@each_axis
def test_new_rows_follow_the_predictive(prior, family):
    idata = build_labeled_result(create_small_model(prior, family), [Z] * 1500)
    x = crp.sample_posterior_predictive(idata, max_draws=1500, random_seed=0)["posterior_predictive"]["x"]
    x, axis = x.to_numpy()[0], (np.arange(60) + 0.5) / 20
    box = np.stack(np.meshgrid(axis, 11 + axis, [np.nan]), axis=-1).reshape(-1, 3)
    inside = ((x[..., :2] > [0, 11]) & (x[..., :2] < [3, 14])).all(axis=-1)
    assert (
        compute_z_scores(inside.mean(axis=1), 9 * np.exp(crp.log_density(idata, box, max_draws=1)).mean())
        < MAX_Z_SCORE
    )


def test_sampled_labels_follow_their_rows():
    idata = build_labeled_result(create_small_model("dp", "full"), [Z] * 500)
    clusters = crp.cluster(idata)
    rows, labels = clusters.sample(500, random_seed=0)
    p = crp.cluster(idata, max_draws=1).predict_proba(rows).to_numpy()
    drawn = labels[:, None] == [0, 1, 2, -1]
    assert compute_z_scores(drawn - p, 0) < MAX_Z_SCORE
    assert compute_z_scores((drawn - p) * (rows[["x1"]].to_numpy() - 10), 0) < MAX_Z_SCORE


@each_axis
def test_prior_predictive_has_the_priors_k_and_covariance(prior, family):
    model, base = create_small_model(prior, family), BASE_SPECS[family]
    idata = crp.sample_prior_predictive(model, 2000, random_seed=0)
    partitions = enumeration.enumerate_partitions(len(ROWS))
    p = np.exp([enumeration.log_prior(np.bincount(z), PARTITION_SPECS[prior]) for z in partitions])
    assert compute_z_scores(idata["prior"]["K"][0], p @ (partitions.max(axis=1) + 1)) < MAX_Z_SCORE
    if family == "known":
        covariance = np.eye(3) * (base["sigma"] ** 2 + base["mean_sigma"] ** 2)
    else:
        scale = np.array(base["scale"]) * (1 if family == "full" else np.eye(3))
        covariance = scale * (1 + 1 / base["kappa"]) / (base["df"] - (4 if family == "full" else 2))
    gaps = idata["prior_predictive"]["x"].to_numpy()[0] - base["mean"]
    assert compute_z_scores(gaps.transpose(0, 2, 1) @ gaps / len(ROWS), covariance) < MAX_Z_SCORE


def test_prior_draws_of_hyperparameters_are_in_the_datas_units():
    base = crp.DiagonalCovariance(
        crp.Normal(50, 3), crp.Gamma(4, 8), crp.LogNormal(1, 0.2), crp.Gamma(6, 0.1)
    )
    model = crp.MixtureModel(10 * ROWS, partition=crp.DirichletProcess(crp.Gamma(3, 2)), base=base)
    prior = crp.sample_prior_predictive(model, 1000, random_seed=0)["prior"]
    for name, mean in {"alpha": 1.5, "mean": 50, "kappa": 0.5, "df": 2 + np.exp(1.02), "scale": 60}.items():
        assert compute_z_scores(prior[name][0], mean) < MAX_Z_SCORE


def test_replicates_are_rounded_as_the_data_and_leave_the_result_alone():
    x = crp.sample_posterior_predictive(get_mixed_result(), max_draws=8)["posterior_predictive"]["x"]
    np.testing.assert_allclose(x.sel(feature="_age"), x.sel(feature="_age").round(), atol=1e-9)
    assert list(x["obs"]) == list(make_mixed_frame().index)
    assert "posterior_predictive" not in get_mixed_result().children


def test_table_has_the_conjugate_quantiles():
    x, draws = 1000 + 50 * make_two_clusters()[70:110], 4000
    base = crp.FullCovariance(mean=1000, kappa=0.5, df=3, scale=4000)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(2), base=base, resolution=0)
    table = crp.cluster(
        build_labeled_result(model, [np.repeat([0, 1], [30, 10])] * draws), max_draws=draws
    ).summary
    for k, rows in enumerate([x[:30], x[30:]]):
        n, gap = len(rows), rows.mean() - 1000
        scale = 4000 + n * rows.var() + 0.5 * n / (n + 0.5) * gap**2
        mean = stats.t(3 + n, 1000 + gap * n / (n + 0.5), np.sqrt(scale / (3 + n) / (n + 0.5)))
        variance, weight = stats.invgamma((3 + n) / 2, scale=scale / 2), stats.beta(n, 42 - n)
        for end, share in (("_lower", 0.025), ("", 0.5), ("_upper", 0.975)):
            found = [
                mean.cdf(table.loc[k, f"mean{end}[x0]"]),
                variance.cdf(table.loc[k, f"sd{end}[x0]"] ** 2),
            ]
            found += [weight.cdf(table.loc[k, f"weight{end}"])] if end else []
            assert np.abs(np.array(found) - share).max() < MAX_Z_SCORE * np.sqrt(share * (1 - share) / draws)
        assert abs(table.loc[k, "weight"] - weight.mean()) < MAX_Z_SCORE * weight.std() / np.sqrt(draws)


def test_table_pools_a_cluster_that_draws_split_and_keeps_one_that_they_merge():
    x = make_two_clusters()
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=crp.FullCovariance(0, 1e-3, 3, 0.1))
    truth = np.repeat([0, 1], 100)
    clusters = crp.cluster(build_labeled_result(model, [truth] * 70 + [np.where(x < -4, 2, truth)] * 30))
    assert clusters.summary.loc[0, "sd_lower[x0]"] > 0.75 * x[:100].std()
    merged = crp.cluster(build_labeled_result(model, [truth] * 70 + [0 * truth] * 30)).summary
    assert merged.loc[1, "weight_lower"] == 0
    assert merged.loc[1, "sd_upper[x0]"] > 0.9 * x.std()


def test_printed_table_leaves_out_the_intervals():
    text = repr(crp.cluster(get_two_cluster_result()))
    assert "mean[x0]" in text and "_lower" not in text
