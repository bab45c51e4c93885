"""With no options, data as analysts have it give the right clusters."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import crp_pymc as crp
from tests.support.cases import make_two_clusters
from tests.support.runs import assert_same_k

pytestmark = pytest.mark.slow

TWO, TRUTH = make_two_clusters(), np.repeat([0, 1], 100)
NOISE = np.random.default_rng(1).normal(size=(200, 3))
PAIR = np.column_stack([TWO, NOISE[:, 0]])


def fit_model(x, draws=1_500, seed=0, initvals=None, **model):
    return crp.MixtureModel(x, **model).sample_crp(draws, tune=300, random_seed=seed, initvals=initvals)


def compute_ari(idata, truth=TRUTH, rows=slice(None)):
    return adjusted_rand_score(np.asarray(truth)[rows], crp.cluster(idata).labels[rows])


@pytest.mark.parametrize(
    ("x", "factor", "offset"),
    [(TWO, 1e-9, 0), (TWO, 1e6, 0), (TWO, 1, 1e9), (PAIR, [1e-7, 1e8], [0, 1e12]), (TWO.round(), 0.0254, 3)],
)
def test_units_and_offsets_change_nothing(x, factor, offset):
    plain, changed = fit_model(x), fit_model(x * factor + offset, seed=1)
    assert_same_k(plain, changed)
    assert compute_ari(changed) == 1
    ratio = changed["posterior"]["scale"].median(["chain", "draw"]) / plain["posterior"]["scale"].median(
        ["chain", "draw"]
    )
    np.testing.assert_allclose(ratio, np.square(factor), rtol=0.2)


def test_float32_with_an_offset():
    assert compute_ari(fit_model((TWO + 1e4).astype(np.float32))) == 1


@pytest.mark.parametrize("outlier", [[9999], [9999, 0], [9999, 9999], [-1e9, 1e9], [0, 1e11]])
def test_an_outlier_value_leaves_the_other_clusters_alone(outlier):
    x = np.vstack([PAIR[:, : len(outlier)], outlier])
    assert compute_ari(fit_model(x), [*TRUTH, 2]) == 1


@pytest.mark.parametrize(
    ("x", "truth"),
    [
        (TWO.round(), TRUTH),
        ((TWO + 1000 * TRUTH).round(), TRUTH),
        (TWO + 1e7 * TRUTH, TRUTH),
        ((PAIR / 2).round(), TRUTH),
        (np.repeat([1.0, 7.3], 500), np.repeat([0, 1], 500)),
        (np.repeat([[1.0, 2.0], [7.3, -1.0]], 500, axis=0), np.repeat([0, 1], 500)),
        (np.tile(TWO, 2), np.tile(TRUTH, 2)),
        (np.tile(PAIR, (2, 1)), np.tile(TRUTH, 2)),
        (np.tile(PAIR, (5, 1)), np.tile(TRUTH, 5)),
        (np.where(TRUTH, TWO + 2, 0.0), TRUTH),
        (np.column_stack([TWO, NOISE[:, 0].round().clip(-2, 2)]), TRUTH),
    ],
    ids=[
        *["integers", "far integers", "far", "coarse", "two points", "two points in 2-D"],
        *["twice", "rows twice", "rows five times", "half zeros", "rating scale"],
    ],
)
@pytest.mark.filterwarnings("ignore:.*rows are exact copies")
def test_ties_make_no_narrow_components(x, truth):
    idata = fit_model(x)
    assert np.isfinite(idata["sample_stats"]["lp"]).all()
    assert compute_ari(idata, truth) > 0.97


def test_copied_rows_get_the_partitions_of_the_distinct_ones():
    x = np.where(np.random.default_rng(0).random(PAIR.shape) < 0.05, np.nan, PAIR)
    rows = np.concatenate([np.arange(200), np.random.default_rng(0).integers(200, size=300)])
    with pytest.warns(UserWarning, match="rows are exact copies"):
        idata = fit_model(x[rows])
    assert_same_k(idata, fit_model(x))
    labels = idata["partitions"]["z"].to_numpy()
    # Empty rows are identical by chance, and stay separate observations.
    has_value = ~np.isnan(x[rows]).all(axis=1)
    np.testing.assert_array_equal(labels[..., has_value], labels[..., rows[has_value]])
    assert len(crp.imputations(idata)) == np.isnan(x[rows]).sum()


@pytest.mark.filterwarnings("ignore:.*rows are exact copies", "ignore:The fits at alpha")
def test_copying_every_row_equally_changes_no_summary(tmp_path):
    x = np.where(np.random.default_rng(0).random(PAIR.shape) < 0.05, np.nan, PAIR)
    x = x[~np.isnan(x).all(axis=1)]
    rows, model = np.repeat(np.arange(len(x)), 3), crp.MixtureModel(np.repeat(x, 3, axis=0))
    model.sample_crp(200, random_seed=0).to_netcdf(tmp_path / "copied.nc")
    copied = xr.load_datatree(tmp_path / "copied.nc")
    plain = crp.MixtureModel(x).sample_crp(200, random_seed=0)

    pd.testing.assert_frame_equal(crp.density_bands(copied, 0), crp.density_bands(plain, 0))
    np.testing.assert_array_equal(
        *(crp.compute_log_likelihood(r)["log_likelihood"]["x"] for r in (copied, plain))
    )
    clusters, distinct = crp.cluster(copied), crp.cluster(plain)
    np.testing.assert_array_equal(clusters.labels, distinct.labels[rows])
    pd.testing.assert_frame_equal(
        clusters.summary, distinct.summary.assign(size=3 * distinct.summary["size"])
    )
    refits = [crp.alpha_sensitivity(r, [1], draws=50, random_seed=0).p_k for r in (copied, plain)]
    pd.testing.assert_frame_equal(*refits)
    for result in (crp.sample_posterior_predictive(copied), crp.sample_prior_predictive(model, 5)):
        assert {group.sizes["obs"] for group in result.children.values() if "obs" in group.dims} == {
            len(rows)
        }
    assert len(crp.imputations(copied)) == np.isnan(x[rows]).sum()
    assert crp.similarity_matrix(copied).shape == (len(rows), len(rows))
    assert crp.plot_clusters(clusters).collections


@pytest.mark.parametrize(
    "x", [np.log(TWO.round(1) + 9), np.log(PAIR.round() + 9), PAIR.round(), (3 * PAIR).round()]
)
def test_rows_that_rounding_repeats_are_no_copies(x):
    assert crp.MixtureModel(x).problem.n == len(x)


def iter_single_group_cases():
    rng = np.random.default_rng(0)
    before = rng.normal(70, 10, 500).round(1)
    after = (before + rng.normal(0, 0.3, 500)).round(1)
    ratings = rng.normal(3, 0.9, 500).round().clip(1, 5)
    yield "differences", after - before
    yield "float32 differences", after.astype(np.float32) - before.astype(np.float32)
    yield "a rating filled with the mean", np.append(ratings, ratings.mean())
    yield "strays", np.append(rng.normal(0, 1.5, 500).round(), [0.3, 0.5, -1.4])
    yield "a fine grid with many rows", rng.normal(0, 20, 5_000).round()
    yield "few log counts", np.log1p(np.random.default_rng(0).poisson(6, 500))
    yield "log counts", np.log(rng.lognormal(2.5, 0.5, 1_000).round())
    yield (
        "sums of shares",
        np.column_stack([rng.normal(size=(500, 2)), rng.dirichlet(np.ones(7), 500).sum(axis=1)]),
    )


@pytest.mark.parametrize("x", [pytest.param(x, id=name) for name, x in iter_single_group_cases()])
@pytest.mark.filterwarnings("ignore:The model leaves out")
def test_arithmetic_and_stray_values_make_no_clusters(x):
    assert np.mean(crp.cluster(fit_model(x, 300)).labels == 0) > 0.97


def test_a_dense_part_that_repeats_holds_no_copies():
    rng = np.random.default_rng(0)
    tight_and_wide = np.vstack([rng.normal(0, 1.5, (700, 2)), rng.normal(200, 40, (300, 2))]).round()
    age_and_spend = np.column_stack(
        [rng.normal(40, 12, 500).round(), rng.lognormal(size=500) * (np.arange(500) % 2)]
    )
    assert all(crp.MixtureModel(x).problem.n == len(x) for x in (tight_and_wide, age_and_spend))


def test_negligible_rounding_resolves_to_zero():
    assert not crp.MixtureModel(PAIR.round(2)).problem.resolution.any()
    assert not crp.MixtureModel(crp.datasets.load("galaxies")).problem.resolution.any()
    np.testing.assert_allclose(crp.MixtureModel(PAIR.round() * [2.54, 1e-9]).problem.resolution, [2.54, 1e-9])


def test_ties_that_are_declared_exact_get_a_clear_error():
    with pytest.raises(ValueError, match="Set `resolution`"):
        fit_model(np.repeat([1.0, 7.3], 500), resolution=0)


def test_redundant_columns_are_named_and_left_out():
    frame = pd.DataFrame({"x": TWO, "double": 2 * TWO, "constant": 5.0, "empty": np.nan})
    frame.loc[3, "x"] = np.nan
    with pytest.warns(UserWarning, match=r"'double' \(a linear function of 'x'\), 'constant'.*'empty'"):
        idata = fit_model(frame)
    assert compute_ari(idata) == 1
    np.testing.assert_allclose(idata["observed_data"]["x"].sel(feature="x"), TWO)


def test_blanked_penguins_keep_their_rows_and_clusters():
    penguins = crp.datasets.load("penguins", all_columns=True)
    x = crp.datasets.load("penguins").set_axis(np.arange(344)[::-1])
    x = x.mask(np.random.default_rng(0).random(x.shape) < 0.1)
    idata = fit_model(x)
    np.testing.assert_array_equal(idata["partitions"]["obs"], x.index)
    assert compute_ari(idata, penguins["species"], x.notna().sum(axis=1).to_numpy() >= 2) >= 0.8


def test_one_cluster_and_singletons_start_the_same_posterior():
    x = np.random.default_rng(0).normal(size=(400, 10))
    x[200:, 0] += 8
    merged, apart = (fit_model(x, 500, initvals={"z": z}) for z in (np.zeros(400), np.arange(400)))
    assert_same_k(merged, apart)
    assert compute_ari(merged, np.arange(400) >= 200) == compute_ari(apart, np.arange(400) >= 200) == 1


def test_overlapping_points_give_the_same_answer_for_two_seeds():
    x = NOISE[:28, :2] + 2 * (np.arange(28) % 2)[:, None]
    first, second = fit_model(x, 5_000), fit_model(x, 5_000, seed=1)
    assert_same_k(first, second)
    assert compute_ari(first, crp.cluster(second).labels) == 1


def test_a_grid_of_36_clusters():
    truth = np.repeat(np.arange(36), 40)
    x = 6 * np.column_stack(np.divmod(truth, 6)) + np.random.default_rng(0).normal(size=(1440, 2))
    assert compute_ari(fit_model(x, 300), truth) >= 0.95


def test_three_groups_in_100_columns():
    truth = np.repeat([0, 1, 2], 50)
    x = np.random.default_rng(0).normal(size=(150, 100)) + 2 * truth[:, None]
    assert crp.MixtureModel(x).problem.base.kind == "factor"
    assert compute_ari(fit_model(x, 200), truth) == 1


@pytest.mark.parametrize(("n", "d", "informative"), [(400, 40, 40), (200, 2_000, 200)])
def test_five_clusters_in_many_columns(n, d, informative):
    rng = np.random.default_rng(0)
    truth, centers = rng.integers(5, size=n), rng.normal(0, 1.5, (5, d)) * (np.arange(d) < informative)
    x = (centers[truth] + rng.normal(size=(n, d))) * 10 ** rng.uniform(-3, 3, d)
    assert compute_ari(crp.MixtureModel(x).sample_crp(50, tune=50, random_seed=0), truth) >= 0.95


@pytest.mark.parametrize(
    "x", [[3.0], [[1.0, 2.0]], [1.0, 2.0], [4.0] * 50, NOISE.T[:, :8], [[1.0, None], [None, None]]]
)
@pytest.mark.filterwarnings("ignore:The model leaves out")
def test_tiny_and_degenerate_data(x):
    idata = crp.MixtureModel(x).sample_crp(random_seed=0)
    assert np.isfinite(idata["sample_stats"]["lp"]).all()
    assert len(crp.cluster(idata).labels) == len(x)
    assert idata["posterior"]["K"].median() <= 2


@pytest.mark.parametrize("shape", [(10, 8), (20, 10), (60, 12), (20, 500), (5, 50), (500, 10), (1_000, 2)])
def test_noise_is_one_cluster(shape):
    # By chance, a small sample can hold a row that stands apart, so this judges several.
    samples = np.random.default_rng(0).normal(size=(5, *shape))
    assert sum(crp.cluster(fit_model(x, 100)).n_clusters - 1 for x in samples) <= 1


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(1, 40),
    d=st.integers(1, 14),
    seed=st.integers(0, 99),
    exponent=st.sampled_from([-300, -100, -9, 0, 9, 100, 300]),
    offset=st.sampled_from([0, 1e4, 1e15]),
    step=st.sampled_from([0, 0.1, 1, 10]),
    missing_fraction=st.sampled_from([0, 0.2, 0.9]),
    repeats=st.sampled_from([1, 1, 7]),
    outlier=st.sampled_from([0, 0, 9999, 1e11, 1e30]),
    algorithm=st.sampled_from(["collapsed", "collapsed", "blocked", 8]),
)
def test_any_data_give_a_finite_result_or_our_own_error(
    n, d, seed, exponent, offset, step, missing_fraction, repeats, outlier, algorithm
):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d)) + 5 * rng.integers(2, size=(n, 1))
    x = np.repeat((x / step).round() * step if step else x, repeats, axis=0)
    x[0] += outlier
    with np.errstate(over="ignore"):
        x = np.where(rng.random(x.shape) < missing_fraction, np.nan, (x + offset) * 10.0**exponent)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "The model leaves out|.*rows are exact copies|The run has not conv")
        try:
            model = crp.MixtureModel(x)
        except ValueError as error:
            assert str(error).startswith(("Column 'x", "Every cell"))
            return
        algorithm = (
            algorithm if model.problem.discrete is None and model.problem.base.kind == "full" else "collapsed"
        )
        idata = model.sample_crp(60, tune=60, chains=2, random_seed=seed, algorithm=algorithm)
    for group in ("posterior", "sample_stats", "partitions"):
        assert all(np.isfinite(values).all() for values in idata[group].values())
    assert len(crp.cluster(idata).labels) == len(x)
