"""Sizes at which the blocked sampler takes over."""

import numpy as np
import pytest

import crp_pymc as crp
from crp_pymc.diagnostics import compute_mcse
from tests.support.cases import MAX_Z_SCORE
from tests.support.runs import assert_same_k


def make_three_gaussians(n):
    return 8 * (np.arange(n) % 3)[:, None] + np.random.default_rng(0).normal(size=(n, 2))


@pytest.mark.slow
@pytest.mark.parametrize("thin", [1, pytest.param(15, marks=pytest.mark.exhaustive)])
def test_blocked_and_collapsed_agree_on_5000_rows(thin):
    model = crp.MixtureModel(make_three_gaussians(5_000))
    blocked = model.sample_crp(2_000, thin=2 * thin, random_seed=0)
    collapsed = model.sample_crp(1_000, tune=450, thin=thin, algorithm="collapsed", random_seed=0)
    assert blocked["posterior"].attrs["algorithm"] == "blocked"
    assert_same_k(blocked, collapsed)
    for name in ("alpha", "kappa"):
        first, second = (idata["posterior"][name].to_numpy() for idata in (blocked, collapsed))
        assert abs(first.mean() - second.mean()) < MAX_Z_SCORE * np.hypot(
            compute_mcse(first), compute_mcse(second)
        )


@pytest.mark.slow
def test_a_finite_mixture_grows_sure_of_k():
    uncertainties = []
    for n, thin in ((300, 4), (3_000, 2), (30_000, 1)):
        model = crp.MixtureModel(make_three_gaussians(n), partition=crp.FiniteMixture())
        k = model.sample_crp(2_000, tune=450, thin=thin, chains=2, random_seed=0)["posterior"]["K"]
        uncertainties.append(float((k != 3).mean()))
    assert uncertainties[0] > uncertainties[2] and max(uncertainties[1:]) < 0.02, uncertainties
