"""`sample_stick_breaking` by both methods, and a bare ``pm.sample()`` on the stick-breaking forms."""

import re
import sys
import tracemalloc

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import crp_pymc as crp
from crp_pymc.diagnostics import MAX_RHAT, MIN_ESS, compute_mcse, compute_rhat_and_ess
from crp_pymc.pymc_backend.graphs import create_interpreted_function
from crp_pymc.results import writer
from crp_pymc.sampling import stopping
from tests.support.cases import (
    CASES,
    MAX_Z_SCORE,
    assert_matches_p_k,
    compute_mean_z_score,
    create_case_model,
    make_two_clusters,
)
from tests.support.grids import create_grid
from tests.support.pymc_references import (
    MODELS_WITH_LATENT_CELLS,
    assert_same_posterior,
    interpreted,  # noqa: F401
    sample,
)

pytestmark = pytest.mark.slow

STICK_CASES = [name for name, case in CASES.items() if case["partition"]["kind"] != "finite"]
divergences_expected = pytest.mark.filterwarnings("ignore:NUTS had")


def run(model, draws=None, **options):
    defaults = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    return model.sample_stick_breaking(draws, **defaults | options)


def create_fifteen_cluster_model(partition=None):
    x = np.repeat(10.0 * np.arange(15), 10) + np.random.default_rng(0).normal(size=150)
    return crp.MixtureModel(x, partition=partition, base=crp.KnownVariance(1.0))


@pytest.mark.parametrize("name", STICK_CASES)
def test_gibbs_matches_the_exact_posterior(name):
    assert_matches_p_k(run(create_case_model(name), 700, thin=15)["posterior"]["K"], CASES[name]["p_k"])


@divergences_expected
@pytest.mark.parametrize(("name",), create_grid(STICK_CASES))
def test_nuts_matches_the_exact_posterior(name):
    result = run(create_case_model(name), 4000, tune=500, method="nuts")
    assert_matches_p_k(result["posterior"]["K"], CASES[name]["p_k"])


@pytest.mark.parametrize("family", MODELS_WITH_LATENT_CELLS)
def test_gibbs_agrees_with_sample_crp_on_missing_and_rounded_cells(family):
    assert_same_posterior(
        run(MODELS_WITH_LATENT_CELLS[family], 700, thin=10), MODELS_WITH_LATENT_CELLS[family]
    )


@divergences_expected
def test_nuts_agrees_with_sample_crp_on_missing_and_rounded_cells():
    model = MODELS_WITH_LATENT_CELLS["diagonal"]
    assert_same_posterior(run(model, 3000, tune=500, method="nuts"), model)


@pytest.mark.usefixtures("interpreted")
def test_a_bare_sample_uses_blocked_gibbs_and_agrees_with_sample_crp():
    model = MODELS_WITH_LATENT_CELLS["full"]
    raw = sample(model.to_pymc("stick_breaking"), 500, tune=50, blocked_gibbs={"sweeps": 10})
    assert set(raw["sample_stats"]) == {"lp"}
    assert_same_posterior(model.from_pymc(raw), model)
    # The last stick is nearly always empty, so that its variables follow their priors.
    last = raw["posterior"].isel(stick=-1)
    assert compute_mean_z_score((last["mean_shift"] ** 2).mean("feature"), 1) < MAX_Z_SCORE
    assert compute_mean_z_score(last["bartlett_below"][..., 0] ** 2, 1) < MAX_Z_SCORE
    assert compute_mean_z_score(last["bartlett_squares"][..., 0] / (last["df"] - 1), 1) < MAX_Z_SCORE


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    "model",
    [
        *MODELS_WITH_LATENT_CELLS.values(),
        *map(create_case_model, ["dp_full_1d", "dp_full_2d_correlated_scale", "pitman_yor_full_2d"]),
    ],
)
def test_the_point_that_the_step_returns_is_the_state_of_its_chain(model):
    problem, pymc_model = model.problem, model.to_pymc("stick_breaking", truncation=6)
    step, start = crp.BlockedGibbs(model=pymc_model, rng=1), pymc_model.initial_point()
    point = step.step(start)[0]
    assert {k: (v.shape, v.dtype) for k, v in point.items()} == {
        k: (v.shape, v.dtype) for k, v in start.items()
    }
    outputs = pymc_model.replace_rvs_by_values(
        [pymc_model[n] for n in ("log_weights", "cluster_mean", "cluster_sd")]
    )
    log_weights, means, sds = create_interpreted_function(pymc_model.value_vars, outputs)(**point)
    parameters = step.chain.get_parameters()
    roots = parameters["precision_roots"]
    expected_sds = np.linalg.norm(np.linalg.inv(roots), axis=2) if roots.ndim == 3 else 1 / roots
    assert log_weights == pytest.approx(step.chain.log_weights)
    assert means == pytest.approx(problem.center + problem.spread * parameters["means"])
    assert sds == pytest.approx(problem.spread * expected_sds)


@pytest.mark.usefixtures("interpreted")
def test_blocked_gibbs_refuses_a_model_that_has_been_changed():
    model = create_case_model("dp_gamma_alpha_full_3d")
    with model.to_pymc("stick_breaking") as extended:
        pm.Potential("fewer", -extended["K"])
    built = model.to_pymc("stick_breaking")
    for changed in (extended, pm.do(built, {"alpha": 2.0}), pm.observe(built, {"x": np.zeros((8, 3))})):
        with pytest.raises(ValueError, match="only as that model was built"):
            sample(changed, 10)


@pytest.mark.filterwarnings("ignore:The truncation binds")
def test_weights_sum_to_one_and_survive_netcdf(tmp_path):
    result = run(crp.MixtureModel(make_two_clusters(), partition=crp.DirichletProcess(5)), 50, truncation=10)
    result.to_netcdf(tmp_path / "run.nc")
    with xr.open_datatree(tmp_path / "run.nc") as loaded:
        assert loaded["posterior"].attrs["truncation"] == 10
        assert loaded["sticks"]["weight"].dims == ("chain", "draw", "stick")
        assert loaded["sticks"]["weight"].sum("stick").to_numpy() == pytest.approx(1, abs=1e-12)


@pytest.mark.filterwarnings("error::crp_pymc.TruncationWarning")
@pytest.mark.parametrize("partition", [None, crp.DirichletProcess(0.01)])
def test_a_truncation_that_binds_warns_and_names_a_sufficient_one(partition):
    model = create_fifteen_cluster_model(partition)
    with pytest.warns(crp.TruncationWarning) as caught:
        run(model, 50, truncation=4, thin=2)
    named = int(re.search(r"truncation=(\d+)", str(caught[0].message))[1])
    assert run(model, 100, truncation=named, thin=5)["posterior"]["K"].max() >= 15


@pytest.mark.filterwarnings("error::crp_pymc.TruncationWarning")
def test_a_default_truncation_that_binds_is_raised():
    x = np.repeat(20.0 * np.arange(25), 6) + np.random.default_rng(0).normal(size=150)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(0.05), base=crp.KnownVariance(1.0))
    assert len(model.to_pymc("marginal").coords["stick"]) < 25
    posterior = run(model, 100, thin=5)["posterior"]
    assert posterior.attrs["truncation"] > posterior["K"].max() >= 25


@pytest.mark.usefixtures("interpreted")
def test_from_pymc_warns_of_a_truncation_that_binds_and_refuses_other_results():
    model = create_fifteen_cluster_model()
    raw = sample(model.to_pymc("stick_breaking", truncation=4), 20, tune=5)
    with pytest.warns(crp.TruncationWarning):
        model.from_pymc(raw)
    with pytest.raises(ValueError, match="other data"):
        crp.MixtureModel(np.arange(150.0), base=crp.KnownVariance(1.0)).from_pymc(raw)
    with pytest.raises(ValueError, match="posterior lacks"):
        crp.MixtureModel(model.problem.values).from_pymc(raw)
    with pytest.raises(ValueError, match="what pm.sample"):
        model.from_pymc({"z": 1})


def test_k_does_not_depend_on_an_ample_truncation():
    model = crp.MixtureModel(make_two_clusters())
    few, many = (run(model, 400, truncation=sticks, thin=30)["posterior"]["K"] for sticks in (20, 40))
    for statistic in (lambda k: k, lambda k: k == 2):
        error = np.hypot(compute_mcse(statistic(few)), compute_mcse(statistic(many)))
        assert abs(statistic(few).mean() - statistic(many).mean()) < MAX_Z_SCORE * error


def test_chains_differ_and_one_seed_gives_the_same_draws_on_any_number_of_cores():
    model = crp.MixtureModel(np.append(make_two_clusters().round(), np.nan))
    one, two = (run(model, 30, chains=4, tune=20, thin=2, cores=cores) for cores in (1, 2))
    assert all(one[group].equals(two[group]) for group in one.children)
    assert len(np.unique(one["posterior"]["alpha"][:, -1])) == 4


def test_initvals_set_the_start():
    x = np.repeat(100.0 * np.arange(3), 20) + np.random.default_rng(0).normal(size=60)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1e-9), base=crp.FullCovariance(df=3, scale=1))
    starts = [{"z": np.zeros(60)}, {"z": np.arange(60) // 20}]
    assert list(
        run(model, 3, tune=1, thin=1, initvals=starts, split_merge=False)["posterior"]["K"][:, 0]
    ) == [1, 3]


def test_labels_are_thinned_as_they_arrive(monkeypatch):
    monkeypatch.setattr(writer, "LABEL_BUDGET_BYTES", 200_000)
    model = crp.MixtureModel(np.random.default_rng(0).normal(size=20_000), base=crp.KnownVariance(1.0))
    run(model, 1, chains=1, tune=0)
    tracemalloc.start()
    result = run(model, 300, chains=1, tune=0, thin=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 20_000 * 8 / 3
    assert list(result["partitions"]["draw"]) == list(result["sticks"]["draw"]) == list(range(0, 300, 32))
    labels = result["partitions"]["z"].to_numpy()[0]
    assert [len(set(z)) for z in labels] == list(result["posterior"]["K"][0, ::32])


def test_arguments_for_pm_sample_reach_it():
    calls = []
    result = run(
        create_case_model("dp_full_1d"), 20, tune=10, thin=2, callback=lambda trace, draw: calls.append(draw)
    )
    assert len(calls) == 2 * (5 + 20)
    assert crp.resume_sampling(result, 5)["partitions"]["z"].shape == (2, 25, 9)


def test_a_default_run_that_reaches_its_cap_warns(monkeypatch):
    monkeypatch.setattr(stopping, "compute_budget", lambda problem: stopping.Budget(10, 100, 1, 50))
    monkeypatch.setattr(stopping, "MAX_BUDGET_FRACTION", 1)
    with pytest.warns(crp.ConvergenceWarning, match=r"ESS\(K\).*resume_sampling"):
        run(crp.MixtureModel(make_two_clusters()))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["galaxies", "faithful", "penguins"])
def test_gibbs_converges_with_no_options(name):
    model = crp.MixtureModel(crp.datasets.load(name))
    result = model.sample_stick_breaking(random_seed=1, progressbar=False)
    rhat, ess = compute_rhat_and_ess(result["posterior"]["K"])
    assert rhat < MAX_RHAT
    assert ess >= 1000
    assert crp.compare_k({"sticks": result, "CRP": model.sample_crp(random_seed=1)}).verdict == "agree"


@divergences_expected
@pytest.mark.exhaustive
def test_nuts_converges_on_the_galaxies_with_no_options():
    model = crp.MixtureModel(crp.datasets.load("galaxies"))
    result = model.sample_stick_breaking(method="nuts", random_seed=1, progressbar=False)
    rhat, ess = compute_rhat_and_ess(result["posterior"]["K"])
    assert rhat < MAX_RHAT
    assert ess >= MIN_ESS
    assert crp.compare_k({"NUTS": result, "CRP": model.sample_crp(random_seed=1)}).verdict == "agree"


@divergences_expected
def test_short_nuts_chains_on_faithful_are_named_as_the_unconverged_run():
    model = crp.MixtureModel(crp.datasets.load("faithful"))
    with pytest.warns(UserWarning, match="has not converged"):
        result = run(model, 50, tune=100, method="nuts")
    comparison = crp.compare_k({"NUTS": result, "CRP": model.sample_crp(random_seed=1)})
    assert comparison.verdict == "inconclusive"
    assert list(comparison.table["converged"]) == [False, True]
    assert comparison.reason.startswith("'NUTS' has not been shown to converge")
    assert result["sample_stats"]["diverging"].shape == (2, 50)
    assert all(word in str(comparison) for word in ("divergences", "R-hat"))


@divergences_expected
@pytest.mark.usefixtures("interpreted")
def test_nuts_runs_without_nutpie_and_warns_of_short_chains(monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie", None)
    model = crp.MixtureModel([-3.1, -3, 3, 3.2], base=crp.KnownVariance(0.5), resolution=0)
    with pytest.warns(UserWarning, match="has not converged"):
        result = run(model, 20, tune=30, method="nuts", initvals={"alpha": 0.5}, nuts={"max_treedepth": 5})
    z = result["partitions"]["z"].to_numpy()
    assert (z[..., 0] != z[..., 3]).all()
    assert set(result["sample_stats"]) == {"lp", "diverging"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "hmc"}, "`method` must be"),
        ({"draws": 0}, "`draws` must be"),
        ({"chains": 0}, "`chains` must be"),
        ({"random_seed": "a"}, "`random_seed` must be"),
        ({"algorithm": 8}, "only to sample_crp"),
        ({"step": None}, "call pm.sample yourself"),
        ({"method": "nuts", "thin": 2}, "leave it out"),
        ({"method": "nuts", "initvals": {"z": np.zeros(9)}}, "sums the labels out"),
        ({"truncation": 3, "initvals": {"z": np.arange(9)}}, "Raise `truncation`"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        run(create_case_model("dp_full_1d"), **options)


def test_a_finite_mixture_is_sent_to_sample_crp():
    with pytest.raises(ValueError, match="no stick-breaking form. Use sample_crp"):
        run(create_case_model("finite_full_2d"))
