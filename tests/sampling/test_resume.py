"""Resuming continues the same chains, and no draw depends on how a run is divided."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import crp_pymc as crp
from crp_pymc.results import writer
from crp_pymc.sampling.chains.base import concatenate_chunks
from tests.support.cases import make_two_clusters
from tests.support.chains import CHAINS, create_started_chain
from tests.support.default_runs import create_isolated_modes_model
from tests.support.runs import assert_same_draws

DATA = np.append(make_two_clusters()[::2].round(), np.nan)
SAMPLERS = {
    "collapsed": lambda draws: crp.MixtureModel(DATA).sample_crp(draws, tune=50, thin=3, random_seed=0),
    "blocked": lambda draws: crp.MixtureModel(DATA).sample_crp(
        draws, tune=50, algorithm="blocked", random_seed=0
    ),
    "finite": lambda draws: crp.MixtureModel(DATA, partition=crp.FiniteMixture()).sample_crp(
        draws, tune=50, random_seed=0
    ),
    "sticks": lambda draws: crp.MixtureModel(DATA).sample_stick_breaking(draws, tune=50, random_seed=0),
}


@pytest.mark.parametrize("label_budget", [2**27, 700_000])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_500_saved_draws_and_500_more_equal_1000(sampler, label_budget, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LABEL_BUDGET_BYTES", label_budget)
    SAMPLERS[sampler](500).to_netcdf(tmp_path / "run.nc")
    loaded = xr.load_datatree(tmp_path / "run.nc")
    resumed, whole = crp.resume_sampling(loaded, 500), SAMPLERS[sampler](1_000)
    assert_same_draws(resumed, whole)
    assert loaded["posterior"].sizes["draw"] == 500


@pytest.mark.parametrize("name", CHAINS)
def test_draws_do_not_depend_on_the_division_into_calls(name):
    problem, runs = crp.MixtureModel(DATA).problem, []
    for stops in ([100], [1, 31, 32, 33, 70, 100]):
        chain, chunks = create_started_chain(CHAINS[name], problem), []
        chain._epoch_length = 32
        for start, stop in zip([0, *stops], stops, strict=False):
            chunks += [draws for _, draws in chain.run(stop - start, 3, 2, start)]
            checkpoint, chain = chain.get_checkpoint(), create_started_chain(CHAINS[name], problem, seed=1)
            chain._epoch_length = 32
            chain.restore(checkpoint)
        runs.append(concatenate_chunks(chunks))
    np.testing.assert_equal(*runs)


def test_without_draws_a_short_run_is_continued_until_it_converges():
    with pytest.warns(crp.ConvergenceWarning, match="resume_sampling"):
        short = SAMPLERS["collapsed"](20)
    resumed = crp.resume_sampling(short)
    assert crp.compare_k(resumed).verdict == "agree"
    np.testing.assert_array_equal(resumed["sample_stats"]["lp"][:, 0], short["sample_stats"]["lp"][:, 0])


def test_a_format_1_result_continues_from_its_last_stored_draw():
    stored = xr.load_datatree(Path(__file__).parents[1] / "results" / "format_1.nc")
    count, resumed = stored["posterior"].sizes["draw"], crp.resume_sampling(stored, 200)
    assert resumed["posterior"].sizes["draw"] == count + 200
    np.testing.assert_array_equal(resumed["partitions"]["z"][:, :count], stored["partitions"]["z"])
    np.testing.assert_array_equal(crp.cluster(resumed).labels, crp.cluster(stored).labels)
    assert_same_draws(crp.resume_sampling(stored, 200), resumed)


def test_selected_chains_and_draws_can_be_continued():
    whole, short = SAMPLERS["sticks"](60), SAMPLERS["sticks"](30)
    resumed = crp.resume_sampling(short.sel(chain=[1, 3]), 30)
    np.testing.assert_array_equal(resumed["sample_stats"]["lp"], whole["sample_stats"]["lp"][[1, 3]])
    resumed = crp.resume_sampling(short.sel(draw=slice(10, 19)), 5)
    np.testing.assert_array_equal(resumed["sticks"]["draw"], range(15))
    np.testing.assert_array_equal(resumed["sticks"]["weight"][:, :10], short["sticks"]["weight"][:, 10:20])


def test_a_result_of_nuts_is_refused():
    result = SAMPLERS["sticks"](10)
    result["posterior"].attrs["sampler"] = "stick_breaking_nuts"
    with pytest.raises(ValueError, match="Sample again"):
        crp.resume_sampling(result)


@pytest.mark.parametrize("sampler", ["sample_crp", "sample_stick_breaking"])
def test_templates_are_stored_with_the_state(sampler, tmp_path):
    sample = getattr(create_isolated_modes_model(), sampler)
    short = sample(100, random_seed=0)
    assert (short["sampler_state"]["state_template_rate"] > 0).any()
    short.to_netcdf(tmp_path / "run.nc")
    resumed = crp.resume_sampling(xr.load_datatree(tmp_path / "run.nc"), 100)
    assert_same_draws(resumed, sample(200, random_seed=0))
