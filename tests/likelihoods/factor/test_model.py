"""`FactorCovariance` through the public functions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score

import crp_pymc as crp
from crp_pymc.likelihoods.registry import choose_base
from crp_pymc.sampling.chains.factory import ChainSettings, create_chain
from tests.support.runs import assert_same_draws

pytestmark = pytest.mark.filterwarnings("ignore::crp_pymc.ConvergenceWarning")

LABELS = np.repeat([0, 1, 2], 30)
OPTIONS = {"tune": 40, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def make_rows(seed=0, column_count=40):
    """Three clusters that differ in the first ten columns, under two factors that all columns share."""
    rng = np.random.default_rng(seed)
    x = rng.normal(rng.normal(size=(90, 2)) @ rng.normal(size=(2, column_count)))
    x[:, :10] += 6 * np.array([np.zeros(10), np.ones(10), (-1) ** np.arange(10)])[LABELS]
    return x


def sample(x, draws=30, method="sample_crp", **options):
    return getattr(crp.MixtureModel(x, base=crp.FactorCovariance()), method)(draws, **OPTIONS | options)


def compute_ari(idata):
    return adjusted_rand_score(LABELS, crp.cluster(idata).labels)


@pytest.fixture(scope="module")
def idata():
    return sample(make_rows())


def test_the_rank_counts_factors_and_contrasts(idata):
    assert idata["partitions"].sizes["factor"] == 4
    assert "rank = 4" in repr(crp.MixtureModel(make_rows(), base=crp.FactorCovariance()))
    assert compute_ari(idata) == 1


def test_units_change_nothing(idata):
    factors = 10 ** np.random.default_rng(0).uniform(-6, 6, 40)
    changed = sample((make_rows() + 100) * factors)
    assert compute_ari(changed) == 1
    noise = [result["partitions"]["noise"].median(["chain", "draw"]) for result in (changed, idata)]
    np.testing.assert_allclose(noise[0] / noise[1], factors**2, rtol=0.2)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((12, 10), "full"),
        ((77, 12), "factor"),
        ((78, 12), "full"),
        ((5_200, 101), "factor"),
        ((9, 12), "diagonal"),
    ],
)
def test_the_default_base_needs_a_row_for_each_covariance_parameter(shape, expected):
    assert choose_base(*shape).kind == expected


def test_every_chain_finds_clusters_among_many_factors():
    rng = np.random.default_rng(0)
    noise = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(150, 100)))
    labels = np.arange(150) % 3
    result = sample(noise + rng.normal(0, 1.5, (3, 100))[labels], 1, chains=4, tune=20)
    assert result["partitions"].sizes["factor"] > 15
    for z in result["partitions"]["z"].to_numpy()[:, -1]:
        assert adjusted_rand_score(labels, z) > 0.95


def test_the_sparse_basis_has_few_loadings_and_fits_the_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(rng.normal(0, 2, (90, 4)).repeat(10, axis=1))
    problem = crp.MixtureModel(x, base=crp.FactorCovariance(4)).problem
    chain = create_chain(problem, ChainSettings("collapsed"), rng)
    chain.score_chain.set_state(labels=LABELS, kappa=1.0, df=100.0, scale=np.full(4, 100.0))
    chain.move_to_sparse_basis()
    state = chain.get_state()
    assert np.mean(state["loadings"] != 0) < 0.4
    assert np.var(problem.x - state["scores"] @ state["loadings"]) < 0.3 * np.var(problem.x)


def test_an_executor_gives_the_draws_of_threads():
    model = crp.MixtureModel(make_rows(), base=crp.FactorCovariance(3))
    options = {"draws": 10, "tune": 10, "chains": 2, "random_seed": 0, "progressbar": False}
    with ThreadPoolExecutor(2) as executor:
        assert_same_draws(model.sample_crp(**options, executor=executor), model.sample_crp(**options))


def test_stick_breaking_finds_the_clusters():
    result = sample(make_rows(), method="sample_stick_breaking")
    assert compute_ari(result) == 1
    np.testing.assert_allclose(result["sticks"]["weight"].sum("stick"), 1, rtol=1e-5)


def test_resuming_a_stored_result_equals_one_run(tmp_path):
    x = make_rows()
    x[3, 5], x[:, 20] = np.nan, x[:, 20].round()
    sample(x, 7).to_netcdf(tmp_path / "result.nc")
    resumed = crp.resume_sampling(xr.load_datatree(tmp_path / "result.nc"), 5, progressbar=False)
    expected = sample(x, 12)
    for group in ("posterior", "sample_stats", "partitions"):
        xr.testing.assert_equal(resumed[group].to_dataset(), expected[group].to_dataset())


def test_missing_cells_are_imputed_from_the_factors():
    x = make_rows()
    is_missing = np.random.default_rng(0).random(x.shape) < 0.1
    result = sample(np.where(is_missing, np.nan, x))
    errors = result["partitions"]["imputed"].mean(["chain", "draw"]).to_numpy() - x[is_missing]
    # The noise has a variance of 1, and the columns one of about 5.
    assert np.mean(errors**2) < 1.4
    assert compute_ari(result) == 1
    assert np.isfinite(crp.compute_log_likelihood(result, max_draws=4)["log_likelihood"]["x"]).all()


@pytest.mark.slow
def test_categorical_columns_join_the_factors():
    frame = pd.DataFrame(make_rows()).add_prefix("x").assign(group=np.array(["a", "b", "b"])[LABELS])
    result = sample(frame)
    assert compute_ari(result) == 1
    assert (crp.cluster(result).predict(frame[::9]) == crp.cluster(result).labels[::9]).all()


def test_summaries_describe_the_data(idata):
    x, clusters = make_rows(), crp.cluster(idata)
    np.testing.assert_array_equal(clusters.predict(x), clusters.labels)
    members = x[clusters.labels == 0]
    summary = clusters.summary.iloc[0]
    np.testing.assert_allclose([summary[f"mean[x{j}]"] for j in range(40)], members.mean(axis=0), atol=0.7)
    np.testing.assert_allclose([summary[f"sd[x{j}]"] for j in range(40)], members.std(axis=0), rtol=0.4)
    replicates = crp.sample_posterior_predictive(idata, random_seed=0)["posterior_predictive"]["x"].to_numpy()
    # Rank correlations, because rows of a new component have heavy tails.
    np.testing.assert_allclose(spearmanr(replicates.reshape(-1, 40))[0], spearmanr(x)[0], atol=0.35)
    bands = crp.density_bands(idata, 0)
    assert np.trapezoid(bands["density"], bands.index) == pytest.approx(1, abs=0.03)
    assert np.isfinite(crp.sample_prior_predictive(idata, 3, random_seed=0)["prior_predictive"]["x"]).all()


@pytest.mark.parametrize("shape", [(1, 30), (2, 12), (3, 500), (30, 1), (30, 2)])
@pytest.mark.filterwarnings("ignore::crp_pymc.DataWarning")
def test_tiny_shapes_give_finite_results(shape):
    result = sample(np.random.default_rng(0).normal(size=shape), 5, tune=5)
    assert np.isfinite(result["sample_stats"]["lp"]).all()
    assert len(crp.cluster(result).labels) == shape[0]


def test_an_outlier_beyond_the_precision_is_refused():
    x = make_rows()
    x[0, 30] = 1e11
    with pytest.raises(ValueError, match=r"Column 'x30'.*replace it with NaN"):
        sample(x)


@pytest.mark.filterwarnings("ignore::crp_pymc.DataWarning")
def test_tied_rows_do_not_collapse_the_scale():
    x = np.repeat(make_rows()[::10], 7, axis=0)
    model = crp.MixtureModel(x, base=crp.FactorCovariance(), resolution=0)
    assert np.isfinite(model.sample_crp(10, **OPTIONS)["sample_stats"]["lp"]).all()


@pytest.mark.parametrize("columns", [30, slice(None)], ids=["cell", "row"])
def test_an_outlier_leaves_the_other_clusters_alone(columns):
    x = make_rows()
    x[0, columns] = 9999
    assert adjusted_rand_score(LABELS[1:], crp.cluster(sample(x)).labels[1:]) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rank": 0}, "`rank`"), ({"rank": 41}, "at most 40"), ({"rank": 5, "df": 4}, "must exceed 4")],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        crp.MixtureModel(make_rows(), base=crp.FactorCovariance(**options))


def test_unsupported_methods_fail_before_sampling():
    model = crp.MixtureModel(make_rows()[:10], base=crp.FactorCovariance(1))
    for call in (
        model.exact_k,
        lambda: model.sample_stick_breaking(discard_tuned_samples=True),
        lambda: model.to_pymc("stick_breaking"),
        lambda: model.to_pymc("crp"),
    ):
        with pytest.raises(ValueError, match="FactorCovariance|'factor'"):
            call()


def test_relevance_is_the_variance_between_clusters(idata):
    frame = pd.DataFrame(make_rows()).add_prefix("x")
    relevance = crp.compute_column_relevance(idata)
    expected = frame.groupby(LABELS).transform("mean").var(ddof=0) / frame.var()
    pd.testing.assert_series_equal(relevance, expected, check_names=False)
    assert set(relevance.nlargest(10).index) == set(frame.columns[:10])
    pd.testing.assert_series_equal(crp.compute_column_relevance(crp.cluster(idata)), relevance)
