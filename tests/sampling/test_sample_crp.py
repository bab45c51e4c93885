"""How sample_crp runs: seeds, threads, executors, interrupts and arguments."""

import _thread
import io
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import xarray as xr
from rich.console import Console

import crp_pymc as crp
from crp_pymc.diagnostics import compute_rhat_and_ess
from crp_pymc.results import writer
from crp_pymc.sampling import progress
from crp_pymc.sampling.chains.blocked import BlockedChain
from crp_pymc.sampling.chains.collapsed import CRPChain
from tests.support.cases import make_two_clusters
from tests.support.chains import create_started_chain
from tests.support.runs import assert_same_draws


@pytest.fixture(scope="module")
def model():
    return crp.MixtureModel(make_two_clusters())


@pytest.mark.parametrize("name", ["galaxies", "faithful", "penguins"])
def test_a_default_run_converges(name):
    idata = crp.MixtureModel(crp.datasets.load(name)).sample_crp(random_seed=0)
    rhat, ess = compute_rhat_and_ess(idata["posterior"]["K"])
    assert rhat < 1.01 and ess >= 1_000
    assert set(idata["posterior"]) == {"K", "alpha", "mean", "kappa", "df", "scale"}


def test_chains_differ_and_one_seed_gives_the_same_draws_on_any_number_of_cores(model):
    one, two = (model.sample_crp(random_seed=3, cores=cores) for cores in (1, 2))
    assert_same_draws(one, two)
    assert len(np.unique(one["sample_stats"]["lp"], axis=0)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("step", [0, 0.5])
def test_threads_within_a_chain_change_no_draw(step):
    x = np.random.default_rng(0).normal(size=(80_000, 2)) + np.arange(80_000)[:, None] % 3 * 3
    model = crp.MixtureModel(x, resolution=step)
    one, three = (model.sample_crp(10, tune=10, chains=1, cores=cores, random_seed=1) for cores in (1, 3))
    assert_same_draws(one, three)


@pytest.mark.parametrize("missing_count", [0, 100])
def test_shards_keep_the_statistics_equal_to_a_recount(missing_count):
    x = np.random.default_rng(0).normal(size=(500, 2)) + np.arange(500)[:, None] % 3 * 2
    x[:missing_count, 0] = np.nan
    chain = create_started_chain(
        lambda *args: BlockedChain(*args, shard_count=4), crp.MixtureModel(x).problem
    )
    chain.advance(30)
    labels, statistics = chain.state.partition.labels, chain.state.likelihood.statistics
    for k in np.unique(labels):
        rows = chain.state.likelihood.rows.x[labels == k]
        gaps = rows - rows.mean(axis=0)
        assert statistics.count[k] == len(rows)
        np.testing.assert_allclose(statistics.scatter[k], (gaps.T @ gaps)[np.tril_indices(2)], atol=1e-9)


def test_k_has_no_cap_and_running_out_of_slots_changes_no_draw():
    problem = crp.MixtureModel(make_two_clusters(), partition=crp.DirichletProcess(300)).problem
    small, preallocated_chain = (
        create_started_chain(CRPChain, problem, c=3),
        create_started_chain(CRPChain, problem, c=3),
    )
    point = preallocated_chain.get_state()
    preallocated_chain._allocate(200)
    preallocated_chain.set_state(**point)
    assert small.capacity < 50
    small.advance(50)
    preallocated_chain.advance(50)
    assert small.component_count > 100
    np.testing.assert_array_equal(small.get_state()["labels"], preallocated_chain.get_state()["labels"])


def test_labels_are_small_and_thinned_to_the_budget(model, monkeypatch):
    whole = model.sample_crp(3_000, random_seed=0)
    monkeypatch.setattr(writer, "LABEL_BUDGET_BYTES", 100_000)
    thinned = model.sample_crp(3_000, random_seed=0)["partitions"]["z"]
    assert thinned.dtype == np.int8 and 50_000 < thinned.nbytes <= 100_000
    xr.testing.assert_equal(thinned, whole["partitions"]["z"].sel(draw=thinned["draw"]))
    k = [[len(set(labels)) for labels in chain] for chain in thinned.to_numpy()]
    np.testing.assert_array_equal(k, whole["posterior"]["K"].sel(draw=thinned["draw"]))


def test_an_interrupt_returns_the_draws_so_far(model, monkeypatch):
    read, chunks = CRPChain._read_trace, []

    def read_and_interrupt(chain, trace):
        chunks.append(None)
        if len(chunks) == 20:
            _thread.interrupt_main()
        return read(chain, trace)

    monkeypatch.setattr(CRPChain, "_read_trace", read_and_interrupt)
    with pytest.warns(crp.InterruptedWarning):
        idata = model.sample_crp(1_000_000, tune=10, cores=1, random_seed=0)
    assert idata["posterior"].sizes["chain"] == 4
    assert 0 < idata["posterior"].sizes["draw"] < 1_000_000
    assert crp.cluster(idata).n_clusters == 2


def test_a_terminal_shows_a_progress_bar(model, monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(progress, "Console", lambda stderr: Console(file=screen, force_terminal=True))
    model.sample_crp(50, progressbar=False)
    assert not screen.getvalue()
    model.sample_crp(thin=1, random_seed=0)
    assert re.search(r"ESS\(K\) [\d,]+/1,000.*R-hat 1\.\d+/1\.007", screen.getvalue())


def test_a_process_pool_gives_the_local_draws(model):
    local = model.sample_crp(200, random_seed=2)
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        assert_same_draws(model.sample_crp(200, random_seed=2, executor=pool), local)


def test_initvals_set_the_start(model):
    start = {"z": np.arange(200), "alpha": 1e4, "kappa": 1.0}
    options = {"tune": 0, "chains": 2, "algorithm": 3, "random_seed": 0}
    k = model.sample_crp(1, initvals=[start, {"z": np.zeros(200)}], **options)["posterior"]["K"]
    assert k[0, 0] > 100 and k[1, 0] < 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 0}, "`draws`"),
        ({"draws": 2.5}, "`draws`"),
        ({"tune": -1}, "`tune`"),
        ({"chains": 0}, "`chains`"),
        ({"cores": 0}, "`cores`"),
        ({"algorithm": 5}, "`algorithm`"),
        ({"algorithm": 8, "auxiliary": 0}, "`auxiliary`"),
        ({"random_seed": "x"}, "`random_seed`"),
        ({"executor": "dask"}, "get_executor"),
        ({"initvals": {"z": [0, 1]}}, "200 rows"),
        ({"initvals": {"weights": 1}}, "Choose from"),
        ({"initvals": {"df": 1.0}}, "must exceed"),
        ({"initvals": [{}]}, "list of 4"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.sample_crp(**arguments)


def test_requests_that_cannot_fit_are_refused_with_their_size(model):
    with pytest.raises(MemoryError, match=r"GiB.*fewer draws"):
        model.sample_crp(10**12)
    wide = np.random.default_rng(0).normal(size=(3, 30_000))
    with pytest.raises(MemoryError, match="DiagonalCovariance"):
        crp.MixtureModel(wide, base=crp.FullCovariance()).sample_crp()


def test_a_prior_whose_weights_underflow_is_refused():
    x = np.random.default_rng(0).normal(size=10_000)
    with pytest.raises(ValueError, match="Lower `gamma`"):
        crp.MixtureModel(x, partition=crp.FiniteMixture(1, 250)).sample_crp()


def test_importing_the_package_loads_no_heavy_library():
    code = (
        "import sys, crp_pymc; print(*{'arviz', 'matplotlib', 'numba', 'pymc', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
