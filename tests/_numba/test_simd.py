"""The numerics under the kernels."""

import numpy as np
import pytest
from scipy import stats

from crp_pymc._numba import simd_math
from crp_pymc._numba.jit import kernel
from crp_pymc._numba.random import draw_log_gamma, draw_truncated_normal
from crp_pymc._numba.simd import COMPONENT_WIDTH, make_component_index
from tests.support.cases import MAX_Z_SCORE


@kernel
def compute_exp_and_log(x, exponentials, logs):
    for start in range(0, len(x), COMPONENT_WIDTH):
        exponentials[make_component_index(start)] = simd_math.exp(x[make_component_index(start)])
        logs[make_component_index(start)] = simd_math.log(logs[make_component_index(start)])


@kernel
def fill_with_draws(rng, low, high, normals, log_gammas):
    for i in range(len(normals)):
        normals[i], log_gammas[i] = draw_truncated_normal(rng, low, high), draw_log_gamma(rng, 0.001)


def test_exp_and_log_are_accurate():
    x = np.concatenate([np.linspace(-600, 690, 80_000), np.linspace(-1, 1, 80_000)])
    exponentials, logs = np.empty_like(x), np.exp(x)
    compute_exp_and_log(x, exponentials, logs)
    np.testing.assert_allclose(exponentials, np.exp(x), rtol=1e-13)
    np.testing.assert_allclose(logs, np.log(np.exp(x)), rtol=1e-14, atol=1e-16)


@pytest.mark.parametrize(
    "bounds", [(-0.1, 0.2), (-3, 5), (0.2, 9), (-9, -0.7), (30, 31), (4, 4.1), (-1.9, 1.9)]
)
def test_draws_have_their_distributions(bounds):
    normals, log_gammas = np.empty((2, 20_000))
    fill_with_draws(np.random.default_rng(0), *map(float, bounds), normals, log_gammas)
    significance_level = 2 * stats.norm.sf(MAX_Z_SCORE)
    assert stats.kstest(normals, stats.truncnorm(*bounds).cdf).pvalue > significance_level
    assert stats.kstest(log_gammas, stats.loggamma(0.001).cdf).pvalue > significance_level
