"""The PyMC backend with each type of index, in threads, and with single precision."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest

import crp_pymc as crp
from crp_pymc.posterior.traces import get_row_index
from crp_pymc.pymc_backend.graphs import disable_compilation
from tests.support.pymc_references import (
    MODELS_WITH_LATENT_CELLS,
    compute_log_likelihood,
    interpreted,  # noqa: F401
    predict,
    sample,
)

VALUES = np.array([0.1, -0.4, 5.2, 4.7])
INDEXES = {
    "multi": pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
    "period": pd.period_range("2020-01", periods=4, freq="M"),
    "interval": pd.interval_range(0, 4),
    "date": pd.Index([date(2020, 1, day) for day in range(1, 5)]),
    "timestamp": pd.date_range("2020-01-01", periods=4, tz="Europe/Paris"),
    "mixed": pd.Index([1, "a", None, 1]),
}


def create_model(index=None):
    base = crp.KnownVariance(1.0, mean=0, mean_sigma=5)
    return crp.MixtureModel(pd.Series(VALUES, index), partition=crp.DirichletProcess(0.2), base=base)


@pytest.mark.slow
@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("kind", INDEXES)
def test_a_trace_with_any_index_can_be_saved_and_converted(kind, tmp_path):
    model = create_model(INDEXES[kind])
    trace = sample(model.to_pymc("stick_breaking"), 5, tune=0)
    trace.to_netcdf(tmp_path / "trace.nc")
    assert list(trace["posterior"]["obs"]) == [*map(str, INDEXES[kind])]
    assert len(get_row_index(model.from_pymc(trace))) == 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["multi", "period", "interval", "date"])
def test_nuts_accepts_any_index(kind):
    model, options = create_model(INDEXES[kind]), {"tune": 20, "chains": 1, "progressbar": False}
    result = model.sample_stick_breaking(20, method="nuts", **options)
    assert get_row_index(result).equals(get_row_index(model.sample_crp(20, **options)))


def test_threads_leave_the_pytensor_configuration_unchanged():
    def get_flags():
        return pytensor.config.cxx, pytensor.config.mode, pytensor.config.optdb__max_use_ratio

    def build_and_sample(seed):
        create_model().to_pymc("marginal")
        return create_model().sample_stick_breaking(
            20, chains=1, cores=1, random_seed=seed, progressbar=False
        )

    expected = get_flags()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(build_and_sample, [1, 2, 1]))
    assert get_flags() == expected
    assert results[0]["partitions"].equals(results[2]["partitions"])
    assert pm.Model.get_context(error_if_none=False) is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["crp", "stick_breaking", "marginal"])
def test_each_form_works_in_single_precision(form):
    model = MODELS_WITH_LATENT_CELLS["full"]
    with disable_compilation(), pytensor.config.change_flags(floatX="float32"):
        pymc_model = model.to_pymc(form, truncation=None if form == "crp" else 6)
        trace = sample(
            pymc_model,
            4,
            tune=2,
            chains=1,
            **{} if form == "stick_breaking" else {"nuts": {"max_treedepth": 2}},
        )
        assert np.isfinite(predict(pymc_model, trace)["x_observed"]).all()
        assert np.isfinite(compute_log_likelihood(pymc_model, trace)["x_observed"]).all()
        assert model.from_pymc(trace)["partitions"]["z"].shape == (1, 4, 7)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_sample_stick_breaking_ignores_single_precision(method):
    options = {"method": method, "tune": 20, "chains": 1, "random_seed": 1, "progressbar": False}
    with pytensor.config.change_flags(floatX="float32"):
        result = create_model().sample_stick_breaking(20, **options)
    assert result["sticks"].equals(create_model().sample_stick_breaking(20, **options)["sticks"])
