from fractions import Fraction
from math import lgamma, log, pi

import numpy as np
import pytest
from scipy import stats

import crp_pymc as crp
from crp_pymc.likelihoods.gaussian.oracle import compute_subset_log_marginals
from crp_pymc.likelihoods.gaussian.standard import StandardBase
from tests.support.cases import CASES, create_case_model

pytestmark = pytest.mark.filterwarnings("error")

FIXED = {"mean": 0.0, "kappa": 0.1, "df": 4.0, "scale": 0.5}


def compute_exact_k(data, base=None, partition=None):
    base = base or crp.FullCovariance(**FIXED)
    return crp.MixtureModel(data, base=base, partition=partition, resolution=0).exact_k()


@pytest.mark.parametrize("name", CASES)
def test_matches_independent_enumeration(name):
    p_k = create_case_model(name).exact_k()
    assert list(p_k.index) == list(range(1, len(CASES[name]["data"]) + 1))
    np.testing.assert_allclose(p_k, CASES[name]["p_k"], atol=1e-9)
    assert p_k.attrs["log_evidence"] == pytest.approx(CASES[name]["log_evidence"], abs=1e-7)


def test_one_row_has_a_student_density():
    p_k = compute_exact_k([1.5])
    assert p_k.to_dict() == {1: 1.0}
    assert p_k.attrs["log_evidence"] == pytest.approx(stats.t(4, scale=np.sqrt(0.5 * 11 / 4)).logpdf(1.5))


@pytest.mark.parametrize("n", [13, pytest.param(18, marks=pytest.mark.slow)])
def test_data_that_say_nothing_return_the_prior(n):
    partition = crp.PitmanYor(discount=0.3)
    p_k = compute_exact_k(np.arange(n), crp.KnownVariance(1.0, mean=0.0, mean_sigma=1e-9), partition)
    np.testing.assert_allclose(p_k, partition.prior_k(n), rtol=1e-9)


@pytest.mark.parametrize("factor, shift", [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_change_only_the_evidence(factor, shift):
    x = np.random.default_rng(0).normal(size=(7, 2))
    moved = compute_exact_k(x * factor + shift, crp.FullCovariance(shift, 0.1, 4.0, 0.5 * factor**2))
    np.testing.assert_allclose(moved, compute_exact_k(x), atol=1e-6)
    expected = compute_exact_k(x).attrs["log_evidence"] - x.size * np.log(factor)
    assert moved.attrs["log_evidence"] == pytest.approx(expected, abs=1e-5)


def test_a_wild_row_matches_rational_arithmetic():
    rows = np.array([[0, 1], [2, -1], [10**11, 10**11 + 3], [1, 1]])
    y = np.array([[Fraction(int(v)) for v in row] for row in rows])
    scale = np.eye(2, dtype=int) + y.T @ y - np.outer(y.sum(0), y.sum(0)) / 5
    log_det = log(scale[0, 0] * scale[1, 1] - scale[0, 1] ** 2)
    gammas = lgamma(3.5) + lgamma(3) - lgamma(1.5) - lgamma(1)
    base = StandardBase("full", np.zeros(2), 1.0, 3.0, 3.0, np.eye(2))
    expected = gammas - 4 * log(pi) - log(5) - 3.5 * log_det
    assert compute_subset_log_marginals(rows.astype(float), base)[-1] == pytest.approx(expected, abs=1e-4)


def test_subsets_of_wide_data_match_scipy():
    x = np.random.default_rng(0).normal(size=(12, 14))
    found = compute_subset_log_marginals(
        x, StandardBase("full", np.zeros(14), 0.5, 16.0, 15.0, 2 * np.eye(14))
    )
    for members in ([0], [3, 11], [1, 2, 10], range(12)):
        rows = x[list(members)]
        density = stats.matrix_t(row_spread=np.eye(len(rows)) + 2, col_spread=2 * np.eye(14), df=3)
        assert found[sum(2**i for i in members)] == pytest.approx(density.logpdf(rows))


@pytest.mark.parametrize("alpha, k", [(1e-200, 1), (1e200, 6)])
def test_an_extreme_alpha_decides_k(alpha, k):
    assert compute_exact_k(np.arange(6.0), partition=crp.DirichletProcess(alpha))[k] == pytest.approx(1)


@pytest.mark.parametrize(
    "data, options, message",
    [
        (np.arange(19.0), {}, "at most 18 rows.*sample_crp"),
        ([0.1, 0.7], {"base": crp.FullCovariance(df=3)}, "learns mean, kappa, scale. Give each a number"),
        ([[0.1, 1], [np.nan, 2], [0.7, 4]], {}, "missing cells.*Drop"),
        (["a", "b", "a", "b"], {"base": None}, "concentration=1"),
        ([1, 1, 2], {}, "rounded. Pass resolution=0"),
    ],
)
def test_refusals_name_the_remedy(data, options, message):
    with pytest.raises(ValueError, match=message):
        crp.MixtureModel(data, **{"base": crp.FullCovariance(**FIXED)} | options).exact_k()
