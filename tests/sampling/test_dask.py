"""Chains on a real Dask cluster."""

import os
import threading
import time

import pytest
from distributed import Client, LocalCluster

import crp_pymc as crp
from tests.support.cases import make_two_clusters
from tests.support.runs import assert_same_draws

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("options", [{}, {"draws": 200, "algorithm": "blocked"}])
def test_the_draws_equal_a_local_runs(client, options):
    model = crp.MixtureModel(make_two_clusters().round())
    local = model.sample_crp(random_seed=0, **options)
    assert_same_draws(model.sample_crp(random_seed=0, executor=client.get_executor(), **options), local)


def test_the_draws_survive_the_death_of_a_worker(client):
    model, options, killed = (
        crp.MixtureModel(make_two_clusters()),
        {"draws": 500, "thin": 40, "random_seed": 0},
        [],
    )
    pids = client.run(os.getpid)

    def kill_a_busy_worker():
        deadline = time.monotonic() + 60
        while not killed and time.monotonic() < deadline:
            for address in [address for address, tasks in client.processing().items() if tasks][:1]:
                os.kill(pids[address], 9)
                killed.append(address)

    local = model.sample_crp(**options)
    killer = threading.Thread(target=kill_a_busy_worker)
    killer.start()
    remote = model.sample_crp(executor=client.get_executor(), **options)
    killer.join()
    assert killed
    assert_same_draws(remote, local)
