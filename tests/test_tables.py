"""Tables as analysts have them: discrete columns, point masses, repeated rows and weights."""

import arviz_stats as azs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import crp_pymc as crp
from tests.support.cases import make_two_clusters

pytestmark = pytest.mark.filterwarnings(
    "ignore::crp_pymc.ConvergenceWarning", "ignore:.*rows are exact copies"
)

LABELS = np.repeat([0, 1], 100)
PAIR = np.column_stack([make_two_clusters(), np.random.default_rng(1).normal(size=200)])
HASSELBLAD_FREQUENCIES = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]


def fit_model(data, draws=100, **model):
    return crp.MixtureModel(data, **model).sample_crp(draws, tune=300, random_seed=0)


def compute_ari(idata, expected=LABELS):
    return adjusted_rand_score(expected, crp.cluster(idata).labels)


def make_survey(row_count=200):
    """Two clusters in a continuous, a categorical, a count and a positive column, with missing cells."""
    rng, labels = np.random.default_rng(0), np.arange(row_count) % 2
    frame = pd.DataFrame(
        {
            "height": rng.normal(8 * labels),
            "answer": np.where(rng.random(row_count) < 0.1 + 0.8 * labels, "yes", "no"),
            "visits": rng.poisson(1 + 6 * labels),
            "income": rng.lognormal(labels, 1) * (rng.random(row_count) < 0.7),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1), {"visits": "count", "income": "positive"}


@pytest.mark.parametrize("column_count", [1, 2])
def test_repeated_rows_count_in_the_weights_and_the_density(column_count):
    x = np.repeat(PAIR[:, :column_count], np.where(LABELS, 1, 4), axis=0)
    idata = fit_model(x)
    np.testing.assert_allclose(crp.cluster(idata).summary["weight"], [0.8, 0.2], atol=0.02)
    density = crp.density_bands(idata, 0, max_draws=20)["density"]
    assert np.trapezoid(density[density.index < 0], density.index[density.index < 0]) == pytest.approx(
        0.8, abs=0.02
    )


def test_repeats_on_a_grid_are_all_sampled():
    assert crp.MixtureModel(np.repeat(np.arange(12), 500)).problem.n == 6_000


def test_a_row_of_overwhelming_weight_moves_the_mean_and_makes_no_spike():
    weights = np.where(np.arange(200) == 0, 1e6, 1)
    clusters = crp.cluster(fit_model(PAIR, weights=weights))
    np.testing.assert_array_equal(clusters.predict(PAIR[:100]), clusters.labels[0])
    summary = clusters.summary.loc[clusters.labels[0]]
    assert summary["weight"] > 0.99 and 0.5 < summary["sd[x1]"] < 2


def test_a_cluster_has_the_weighted_mean_of_its_rows():
    weights = np.where(PAIR[:, 1] > 0, 3, 1)
    clusters = crp.cluster(fit_model(PAIR, weights=weights))
    expected = np.average(PAIR[:100, 1], weights=weights[:100])
    assert clusters.summary.loc[clusters.labels[0], "mean[x1]"] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("data", [PAIR, PAIR.round(), make_survey()[0]], ids=["exact", "rounded", "mixed"])
def test_weights_give_the_draws_of_repeated_rows(data):
    frame, weights = pd.DataFrame(data), np.random.default_rng(0).integers(4, size=len(data))
    weighted, repeated = (
        fit_model(frame, 20, weights=weights),
        fit_model(frame.loc[frame.index.repeat(weights)], 20),
    )
    xr.testing.assert_allclose(weighted["posterior"].to_dataset(), repeated["posterior"].to_dataset())
    np.testing.assert_allclose(crp.log_density(weighted, frame), crp.log_density(repeated, frame))
    assert weighted["partitions"].sizes["obs"] == len(frame)


def test_rows_of_weight_zero_are_assigned_as_new_rows():
    assert compute_ari(fit_model(PAIR, weights=np.arange(200) % 3 / 2)) == 1


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "each of the 200 rows"),
        (-np.ones(200), "non-negative"),
        (np.zeros(200), "zero"),
        (np.full(200, np.nan), "finite"),
    ],
)
def test_invalid_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        crp.MixtureModel(PAIR, weights=weights)


def test_weights_that_would_exhaust_memory_are_refused():
    with pytest.raises((ValueError, MemoryError), match="Divide `weights`"):
        crp.MixtureModel([0, 1, 2], column_types="count", weights=[1e13] * 3)


def test_doses_have_the_means_of_the_sample():
    rng = np.random.default_rng(0)
    doses = np.where(rng.random(200) < 0.8, np.where(LABELS, 64, 1), 2 ** rng.integers(7, size=200))
    idata = fit_model(pd.DataFrame({"response": PAIR[:, 0], "dose": doses}))
    rows, labels = crp.cluster(idata).sample(20_000, random_seed=0)
    means = rows["dose"][labels >= 0].groupby(rows["response"] > 0).mean()
    np.testing.assert_allclose(means, pd.Series(doses).groupby(LABELS).mean(), atol=2)


def test_heaping_on_halves_keeps_the_resolution():
    rng = np.random.default_rng(0)
    x = rng.normal(18.6, 1.9, (237, 2))
    x = np.where(rng.random(x.shape) < 0.6, (2 * x).round() / 2, x.round(1))
    np.testing.assert_allclose(crp.MixtureModel(x).problem.resolution, 0.1)


@pytest.mark.filterwarnings("ignore:The model leaves out")
def test_a_redundant_column_fills_a_missing_cell_of_a_new_row():
    frame = pd.DataFrame({"celsius": PAIR[:, 0], "noise": PAIR[:, 1], "fahrenheit": 32 + 1.8 * PAIR[:, 0]})
    clusters = crp.cluster(fit_model(frame))
    for new in (
        frame.assign(celsius=np.nan),
        frame.assign(celsius=np.nan).to_numpy(),
        frame[["noise", "celsius"]],
    ):
        np.testing.assert_array_equal(clusters.predict(new), clusters.labels)


def test_identifiers_and_free_text_are_ignored_and_named():
    frame = pd.DataFrame(
        {"id": 7 * np.arange(200) ** 2, "x": PAIR[:, 0], "note": [f"text {i}" for i in range(200)]}
    )
    with pytest.warns(
        crp.DataWarning, match=r"'id' \(an identifier\), 'note' \(an identifier or free text\)"
    ):
        model = crp.MixtureModel(frame)
    assert model.column_types == {"id": "ignore", "x": "continuous", "note": "ignore"}
    assert "ignore (an identifier)" in repr(model)


def test_a_mixed_table_works_in_every_summary_after_a_round_trip(tmp_path):
    frame, types = make_survey()
    fit_model(frame, column_types=types).to_netcdf(tmp_path / "result.nc")
    idata = xr.load_datatree(tmp_path / "result.nc")
    assert compute_ari(idata, np.arange(200) % 2) > 0.9
    summary = crp.imputations(idata)
    assert len(summary) == frame.isna().sum(axis=None)
    assert (summary.xs("income", level="column")["lower"] >= 0).all()
    assert frame.fillna(summary["median"].unstack()).fillna(summary["mode"].unstack()).notna().all(axis=None)
    assert np.isfinite(azs.loo(crp.compute_log_likelihood(idata)).elpd)
    for result, group in (
        (crp.sample_posterior_predictive(idata, max_draws=8), "posterior"),
        (crp.sample_prior_predictive(idata, 8), "prior"),
    ):
        x = result[f"{group}_predictive"]["x"]
        assert (
            set(np.unique(x.sel(feature="answer"))) <= {0, 1}
            and (x.sel(feature=["visits", "income"]) >= 0).all()
        )
    assert crp.density_bands(idata, "answer", max_draws=8)["density"].sum() == pytest.approx(1)
    assert crp.resume_sampling(idata, 10)["posterior"].sizes["draw"] == 110


def test_the_density_of_a_positive_column_and_its_zeros_sums_to_one():
    frame, types = make_survey()
    idata, grid = fit_model(frame, 10, column_types=types), np.geomspace(1e-5, 1e5, 2_000)
    density = crp.density_bands(idata, "income", at=np.append(0, grid), max_draws=4)["density"].to_numpy()
    assert density[0] == pytest.approx(0.3, abs=0.1)
    assert density[0] + np.trapezoid(density[1:], grid) == pytest.approx(1, abs=0.005)


def test_interval_categories_match_new_rows_after_a_round_trip(tmp_path):
    frame = pd.DataFrame({"x": PAIR[:, 0], "band": pd.cut(PAIR[:, 0], [-99, 0, 99])})
    fit_model(frame).to_netcdf(tmp_path / "result.nc")
    clusters = crp.cluster(xr.load_datatree(tmp_path / "result.nc"))
    np.testing.assert_array_equal(clusters.predict(frame.assign(x=np.nan)), clusters.labels)


@pytest.mark.parametrize("kind", ["flags", "year", "zeros", "clipped"])
def test_discrete_columns_and_point_masses_make_no_clusters(kind):
    rng = np.random.default_rng(0)
    extra = {
        "flags": rng.binomial(1, [0.5, 0.3, 0.1], (200, 3)),
        "year": rng.choice([2007, 2012, 2020], 200),
        "zeros": rng.normal(10, 1, (200, 2)) * (rng.random((200, 2)) > 0.25),
        "clipped": np.minimum(rng.normal(size=200), 0.3),
    }
    assert compute_ari(fit_model(np.column_stack([PAIR, extra[kind]]))) == 1


def test_a_poisson_mixture_fits_the_counts_of_hasselblad():
    idata = fit_model(np.arange(10), column_types="count", weights=HASSELBLAD_FREQUENCIES)
    assert crp.log_density(idata, np.arange(10)) @ HASSELBLAD_FREQUENCIES == pytest.approx(-1989.95, abs=3)


@pytest.mark.slow
def test_unrelated_categorical_columns_leave_the_posterior_of_k():
    faithful, rng = crp.datasets.load("faithful"), np.random.default_rng(0)
    extended = faithful.assign(
        **{f"noise {j}": rng.choice([*"abcde"[: 2 + j % 4]], len(faithful)) for j in range(10)}
    )
    p_k = [
        np.bincount(fit_model(data, 10_000)["posterior"]["K"].to_numpy().ravel(), minlength=40) / 40_000
        for data in (faithful, extended)
    ]
    assert np.abs(p_k[0] - p_k[1]).sum() / 2 < 0.1


@pytest.mark.slow
def test_sparse_documents_find_their_topics(monkeypatch):
    rng = np.random.default_rng(0)
    topics, labels = rng.dirichlet(np.full(5_000, 0.05), 10), rng.integers(10, size=2_000)
    counts = sparse.vstack(
        [sparse.csr_array(rng.multinomial(rng.poisson(50), topics[k])[None]) for k in labels]
    )
    to_array = sparse.csr_array.toarray

    def refuse_dense_copy(matrix, *args, **kwargs):
        assert matrix.shape[1] < 5_000
        return to_array(matrix, *args, **kwargs)

    monkeypatch.setattr(sparse.csr_array, "toarray", refuse_dense_copy)
    idata = crp.MixtureModel(counts, column_types="multinomial").sample_crp(
        20, tune=100, chains=2, random_seed=0
    )
    assert compute_ari(idata, labels) >= 0.95
