import arviz_stats as azs
import numpy as np
import pytest

from crp_pymc.diagnostics import check_convergence, compute_mcse, compute_rhat_and_ess

pytestmark = pytest.mark.filterwarnings("error")


def test_ordinary_draws_get_arviz_values():
    k = np.random.default_rng(0).poisson([[3.0], [3.0], [3.5]], (3, 500))
    assert compute_rhat_and_ess(k) == pytest.approx((float(azs.rhat(k)), float(azs.ess(k))))
    assert compute_mcse(k) == pytest.approx(azs.mcse(k))


def test_constant():
    assert compute_rhat_and_ess(np.full((4, 100), 3)) == (1.0, 400)
    assert compute_mcse(np.full((4, 100), 3)) == 0


def test_chains_stuck_apart():
    assert compute_rhat_and_ess(np.repeat([[2], [3], [3]], 101, axis=1)) == (np.inf, 3)


@pytest.mark.parametrize("draws", [np.ones((4, 3)), np.ones((4, 0)), np.full((2, 50), -np.inf)])
def test_unmeasurable_draws(draws):
    assert np.isnan([*compute_rhat_and_ess(draws), compute_mcse(draws)]).all()


def test_two_equally_common_values():
    k = np.random.default_rng(0).permutation(np.repeat([2, 3], 2000)).reshape(4, -1)
    assert compute_rhat_and_ess(k)[0] < 1.01


def test_one_chain_is_compared_with_itself():
    noise = np.random.default_rng(0).normal(size=(1, 2000))
    assert compute_rhat_and_ess(noise)[0] < 1.01 < compute_rhat_and_ess(noise + np.linspace(0, 2, 2000))[0]


def test_rounding_error_in_a_recurring_lp_is_not_a_fault():
    k = np.random.default_rng(0).choice([2, 3], size=(4, 1000), p=[0.8, 0.2])
    lp = -130.0 - k
    drift = 3e-14 * np.arange(4)[:, None]
    assert check_convergence(k, lp + drift) == check_convergence(k, lp)
    assert check_convergence(k, lp + 1e7 * drift).failed_checks
