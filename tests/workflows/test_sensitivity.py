from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import crp_pymc as crp
from tests.support.cases import MAX_Z_SCORE, assert_matches_p_k

DATA = [-2.1, -1.7, -0.2, 0.3, 1.9, 2.2, 2.6]
BASE = crp.KnownVariance(0.7, mean=0, mean_sigma=2)
QUIET = {"random_seed": 1, "progressbar": False}


def create_small_model(partition=None):
    return crp.MixtureModel(DATA, partition=partition, base=BASE, resolution=0)


def mean_and_sd(p):
    mean = p @ p.index
    return mean, np.sqrt(p @ (p.index - mean) ** 2)


@pytest.mark.parametrize("discount", [0, 0.3])
def test_each_alpha_has_the_exact_posterior_and_prior(discount):
    result = crp.alpha_sensitivity(
        create_small_model(crp.PitmanYor(None, discount)), [3, 0.2], draws=2000, **QUIET
    )
    assert list(result.table.index) == [0.2, 3]
    for alpha, row in result.table.iterrows():
        prior = crp.PitmanYor(alpha, discount)
        exact = create_small_model(prior).exact_k()
        assert_matches_p_k(result.runs[alpha]["posterior"]["K"], exact)
        assert abs(row["mean_K"] - mean_and_sd(exact)[0]) < MAX_Z_SCORE * row["mcse_mean_K"]
        mode = row["mode_K"]
        assert abs(result.p_k[alpha][mode] - exact[mode]) < MAX_Z_SCORE * result.p_k_mcse[alpha][mode]
        assert row["prior_mean_K"] == pytest.approx(mean_and_sd(prior.prior_k(len(DATA)))[0])
        k = result.runs[alpha]["posterior"]["K"]
        assert [row["lower_K"], row["upper_K"]] == list(np.quantile(k, [0.025, 0.975], method="inverted_cdf"))
    assert "prior_mean_K" in repr(result) and "<table" in result._repr_html_()
    trend, _ = result.plot()
    np.testing.assert_array_equal(trend.lines[0].get_ydata(), result.table["mean_K"])
    plt.close("all")


def test_a_stored_result_and_an_executor_give_the_same_draws(tmp_path):
    model = create_small_model()
    model.sample_crp(20, **QUIET).to_netcdf(tmp_path / "fit.nc")
    local = crp.alpha_sensitivity(model, [0.5, 2], draws=1000, **QUIET)
    with ThreadPoolExecutor(2) as executor, xr.open_datatree(tmp_path / "fit.nc") as stored:
        remote = crp.alpha_sensitivity(stored, [0.5, 2], draws=1000, executor=executor, **QUIET)
    assert remote.table.equals(local.table)


@pytest.mark.slow
def test_dask_gives_the_same_draws():
    distributed = pytest.importorskip("distributed")
    local = crp.alpha_sensitivity(create_small_model(), [0.5, 2], **QUIET)
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        remote = crp.alpha_sensitivity(
            create_small_model(), [0.5, 2], executor=client.get_executor(), **QUIET
        )
    for alpha, run in local.runs.items():
        assert remote.runs[alpha]["partitions"].equals(run["partitions"])


def test_short_fits_are_named_in_a_warning():
    with pytest.warns(UserWarning, match="alpha = 0.5, 2 have not"):
        result = crp.alpha_sensitivity(create_small_model(), [0.5, 2], draws=20, **QUIET)
    assert not result.table["converged"].any()


def test_replications_are_independent_and_keep_their_keys():
    first, second = crp.sample_many([create_small_model()] * 2, 50, **QUIET)
    named = crp.sample_many({"b": create_small_model(), "a": create_small_model()}, 50, **QUIET)
    assert not first["posterior"].equals(second["posterior"])
    assert named["b"]["posterior"].equals(first["posterior"])
    assert named["a"]["posterior"].equals(second["posterior"])


@pytest.mark.parametrize("n, mean_k, discount", [(2, 1.5, 0), (82, 5, 0), (5000, 12, 0), (300, 20, 0.3)])
def test_chosen_alpha_gives_the_mean(n, mean_k, discount):
    prior = crp.PitmanYor(crp.choose_alpha(n, mean_k, discount=discount), discount)
    assert mean_and_sd(prior.prior_k(n))[0] == pytest.approx(mean_k, rel=1e-5)


@pytest.mark.parametrize("n, mean_k, sd_k, discount", [(300, 5, 4, 0), (50, 40, 8, 0), (300, 20, 12, 0.3)])
def test_chosen_gamma_gives_the_mean_and_the_spread(n, mean_k, sd_k, discount):
    prior = crp.PitmanYor(crp.choose_alpha(n, mean_k, sd_k=sd_k, discount=discount), discount)
    assert mean_and_sd(prior.prior_k(n)) == pytest.approx((mean_k, sd_k), rel=1e-4)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: crp.choose_alpha(100, 1), "strictly between 1 and n"),
        (lambda: crp.choose_alpha(100, 100), "strictly between"),
        (lambda: crp.choose_alpha(100, 3, discount=0.5), "lower the discount"),
        (lambda: crp.choose_alpha(100, 5, sd_k=0.5), "which a fixed alpha gives"),
        (lambda: crp.choose_alpha(100, 5, sd_k=50), "must lie between"),
        (lambda: crp.alpha_sensitivity(create_small_model(crp.FiniteMixture())), "has no alpha"),
        (lambda: crp.alpha_sensitivity(create_small_model(), [1, -1]), "`alphas` must be a positive"),
        (lambda: crp.alpha_sensitivity(DATA), "not a crp_pymc result"),
        (lambda: crp.sample_many(create_small_model()), "list or a dict"),
        (lambda: crp.sample_many([create_small_model()], executor=2), "get_executor"),
        (lambda: crp.sample_many([create_small_model()], 0, progressbar=False), "`draws` must be"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
