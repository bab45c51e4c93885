"""The default run's tuning, stopping rule and warnings."""

import subprocess
import sys

import numpy as np
import pytest

import crp_pymc as crp
from crp_pymc.diagnostics import Convergence, check_convergence, compute_rhat_and_ess
from crp_pymc.sampling import stopping
from crp_pymc.sampling.chains.blocked import BlockedChain
from crp_pymc.sampling.chains.sticks import StickChain
from crp_pymc.sampling.driver import Run
from tests.support.cases import CASES, MAX_Z_SCORE, assert_matches_p_k, create_case_model, make_two_clusters
from tests.support.chains import create_overrelaxed_chain, sample
from tests.support.default_runs import (
    create_isolated_modes_model,
    create_slow_mode_model,
    measure_calibration,
)

SAMPLERS = ["sample_crp", "sample_stick_breaking"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_default_run_matches_the_exact_posterior(sampler):
    name = "dp_gamma_alpha_full_3d"
    idata = getattr(create_case_model(name), sampler)(random_seed=0)
    assert_matches_p_k(idata["posterior"]["K"], CASES[name]["p_k"])


@pytest.mark.slow
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.exhaustive
def test_default_runs_are_calibrated_on_a_slow_mode(sampler):
    model = create_slow_mode_model()
    exact = model.exact_k()
    table = measure_calibration(getattr(model, sampler), exact[exact > 0.01], range(100))
    print(table)
    assert table["z_score"].abs().max() < MAX_Z_SCORE
    assert table["coverage"].min() >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("labels", [np.zeros(16), np.arange(16) // 4], ids=["one", "four"])
def test_tuning_finds_a_mode_in_which_no_chain_starts(sampler, labels):
    model = create_isolated_modes_model()
    k = getattr(model, sampler)(2_000, initvals={"z": labels}, random_seed=0)["posterior"]["K"]
    assert_matches_p_k(k, model.exact_k().to_numpy())
    assert compute_rhat_and_ess(k)[1] > 1_000


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_chains_in_different_modes_learn_to_move_between_them(sampler):
    model = create_isolated_modes_model()
    initvals = [{"z": labels} for labels in (np.zeros(16), np.arange(16) // 4, *[np.zeros(16)] * 2)]
    # This tuning is too short to explore.
    short = getattr(model, sampler)(100, tune=20, initvals=initvals, random_seed=0)
    assert compute_rhat_and_ess(short["posterior"]["K"])[0] > 1.1
    k = crp.resume_sampling(short)["posterior"]["K"]
    assert_matches_p_k(k, model.exact_k().to_numpy())
    assert compute_rhat_and_ess(k)[1] >= stopping.TARGET_ESS_K


def test_an_interrupt_between_segments_keeps_the_draws(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(stopping, "is_ess_sufficient", interrupt)
    with pytest.warns(crp.InterruptedWarning):
        idata = create_slow_mode_model().sample_crp(random_seed=0)
    assert crp.resume_sampling(idata, 10)["posterior"].sizes["draw"] == stopping.MIN_DRAWS + 10


def test_a_default_run_keeps_evenly_spaced_draws_of_all_its_sweeps(monkeypatch):
    monkeypatch.setattr(stopping, "should_stop", lambda convergence, budget_fraction: budget_fraction >= 1)
    monkeypatch.setattr(stopping, "compute_budget", lambda problem: stopping.Budget(50, 2_000, 1, 7_000))
    monkeypatch.setattr(Run, "_update_templates", lambda run: None)
    model = crp.MixtureModel(make_two_clusters()[::10])
    default, whole = model.sample_crp(random_seed=0), model.sample_crp(8_000, tune=50, random_seed=0)
    assert default["posterior"].attrs["sweeps_per_draw"] == 4
    for path in ("sample_stats/lp", "partitions/z"):
        np.testing.assert_array_equal(default[path], whole[path][:, ::4])


@pytest.mark.parametrize(
    ("rhat", "ess", "budget_fraction", "expected"),
    [
        (1.001, 1_200, 0.1, True),
        (1.001, 600, 0.1, False),
        (1.001, 600, 1.2, False),
        (1.05, 100, 1.2, False),
        (1.5, 10, 1.2, True),
        (1.02, 900, 8.5, True),
    ],
)
def test_the_stopping_rule(rhat, ess, budget_fraction, expected):
    assert stopping.should_stop(Convergence(rhat, ess, rhat, ess, ()), budget_fraction) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_chain",
    [
        lambda *args: BlockedChain(*args, shard_count=4),
        BlockedChain,
        lambda *args: create_overrelaxed_chain(*args, shard_count=2),
        lambda *args: StickChain(*args, 40),
    ],
    ids=["four shards", "one shard", "overrelaxed", "sticks"],
)
def test_a_flat_likelihood_on_hundreds_of_rows_gives_the_prior_of_k(make_chain):
    # Every component is Normal(0, 1), so the data say nothing.
    # Tuning selects four rows for collapsed updates.
    base = crp.FullCovariance(mean=0, kappa=1e8, df=1e8, scale=1e8)
    problem = crp.MixtureModel(np.random.default_rng(0).normal(size=300), base=base, resolution=0).problem
    assert_matches_p_k(sample(make_chain, problem, 3_000)["K"], problem.partition.prior_k(300))


def test_warmup_leaves_chains_in_different_modes_of_similar_mass():
    # K = 1 and K = 4 are modes of similar mass, between which the chains almost never move.
    x = np.repeat(np.eye(4), 4, axis=0) + np.random.default_rng(0).normal(0, 0.1, (16, 4))
    base = crp.SphericalCovariance(mean=0.25, kappa=crp.Gamma(100, 1e4), df=4, scale=0.03)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(2e-9), base=base, resolution=0)
    initvals = [{"z": labels} for labels in (np.zeros(16), np.arange(16) // 4)] * 2
    idata = model.sample_crp(20, tune=60, initvals=initvals, random_seed=0)
    k, lp = idata["posterior"]["K"].to_numpy(), idata["sample_stats"]["lp"].to_numpy()
    assert list(np.median(k, axis=1)) == [1, 4, 1, 4]
    assert check_convergence(k, lp).rhat_k > 1.1


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("options", "message"), [({"draws": 30}, "ESS.*resume_sampling"), ({"chains": 1}, "one chain.*chains=4")]
)
def test_every_unconverged_run_warns(sampler, options, message):
    with pytest.warns(crp.ConvergenceWarning, match=message):
        getattr(crp.MixtureModel(make_two_clusters()[::5]), sampler)(random_seed=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
def test_a_script_with_no_main_guard_runs_once(start_method, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import multiprocessing
import crp_pymc as crp
multiprocessing.set_start_method({start_method!r}, force=True)
print("started")
model = crp.MixtureModel(crp.datasets.load("penguins"))
runs = [model.sample_crp(cores=2, random_seed=1), model.sample_stick_breaking(cores=2, random_seed=1)]
print(crp.compare_k(dict(enumerate(runs))).verdict)
""")
    assert subprocess.check_output([sys.executable, script], text=True).split() == ["started", "agree"]
