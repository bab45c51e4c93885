import arviz_stats as azs
import numpy as np
import pytest
import xarray as xr

import crp_pymc as crp
from tests.support.synthetic_runs import (
    build_foreign_run,
    build_package_run,
    simulate_autoregressive_chains,
    simulate_sticky_chains,
)

pytestmark = pytest.mark.filterwarnings("error")

P = [0.1, 0.3, 0.35, 0.2, 0.05]
SHIFTED = [0.02, 0.18, 0.35, 0.3, 0.15]
SHAPE = (4, 1000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_table_holds_arviz_measures(rng):
    a, b = simulate_autoregressive_chains(P, rng), simulate_autoregressive_chains(P, rng)
    diverging = np.arange(b.size).reshape(b.shape) < 3
    result = crp.compare_k({"a": build_package_run(a), "b": build_foreign_run(b, diverging=diverging)})
    expected = {
        "mean_K": a.mean(),
        "r_hat": azs.rhat(a),
        "ess": azs.ess(a),
        "ess_per_second": azs.ess(a) / 2,
        "P(K=2)": np.mean(a == 2),
        "mcse(K=2)": azs.mcse(1.0 * (a == 2)),
    }
    assert result.table.loc["a", list(expected)].tolist() == pytest.approx([*map(float, expected.values())])
    assert result.table.loc["b", ["ess_per_second", "r_hat_lp"]].isna().all()
    assert result.verdict == "agree"
    assert "Divergences in 'b' (3)" in result.reason


def test_the_pair_that_differs_is_named(rng):
    runs = {
        name: build_foreign_run(simulate_autoregressive_chains(p, rng))
        for name, p in {"a": P, "b": P, "c": SHIFTED}.items()
    }
    result = crp.compare_k(runs)
    assert result.verdict == "disagree"
    assert result.pairs["differs"].to_dict() == {("a", "b"): False, ("a", "c"): True, ("b", "c"): True}
    assert "'a' and 'c'" in result.reason
    single_p_value = crp.compare_k({"a": runs["a"], "c": runs["c"]}).pairs["p_value"].item()
    assert result.pairs.loc[("a", "c"), "p_value"] == pytest.approx(3 * single_p_value, abs=0)


@pytest.mark.parametrize(
    "make, reason",
    [
        (lambda rng: build_foreign_run(simulate_autoregressive_chains(P, rng, tau=300)), r"ESS(K)"),
        (
            lambda rng: build_foreign_run(simulate_autoregressive_chains(P, rng) + [[0], [0], [0], [1]]),
            "R-hat(K)",
        ),
        (
            lambda rng: build_foreign_run(
                simulate_autoregressive_chains(P, rng), lp=rng.normal(size=(4, 5000)).cumsum(1)
            ),
            "R-hat(lp)",
        ),
        (
            lambda rng: build_foreign_run(
                simulate_autoregressive_chains(P, rng), lp=np.full((4, 5000), np.nan)
            ),
            "not always finite",
        ),
        (lambda rng: build_foreign_run(simulate_autoregressive_chains(P, rng, (1, 20000))), "one chain"),
        (lambda rng: build_foreign_run(simulate_autoregressive_chains(P, rng, (4, 3))), "only 3 draws"),
        (lambda rng: build_foreign_run(simulate_autoregressive_chains(P, rng, (1, 1))), "only 1 draws"),
        (lambda rng: build_foreign_run(simulate_autoregressive_chains(P, rng, (2, 8))), "ESS(K)"),
        (
            lambda rng: build_package_run(np.repeat([[2], [2], [3]], 1000, axis=1)),
            "stuck at different values of K",
        ),
        (lambda rng: build_foreign_run(np.full(SHAPE, 3)), "K is always 3"),
        (lambda rng: build_foreign_run(np.full(SHAPE, 3), lp=np.full(SHAPE, -9.0)), "K is always 3"),
        (
            lambda rng: build_foreign_run(np.full(SHAPE, 3), lp=rng.normal([[0], [0], [0], [5]], 1, SHAPE)),
            "(lp)",
        ),
    ],
)
def test_an_unconverged_run_is_inconclusive(make, reason, rng):
    result = crp.compare_k(
        {"good": build_foreign_run(simulate_autoregressive_chains(P, rng)), "bad": make(rng)}
    )
    assert result.verdict == "inconclusive"
    assert reason in result.reason and "'good'" not in result.reason
    assert "nan" not in str(result) + result._repr_html_()


@pytest.mark.parametrize("other, verdict", [(2, "agree"), (3, "disagree")])
def test_a_constant_k_is_judged_by_lp(other, verdict):
    runs = {"a": build_package_run(np.full(SHAPE, 2)), "b": build_package_run(np.full(SHAPE, other))}
    assert crp.compare_k(runs).verdict == verdict


def test_one_cluster_may_have_a_constant_lp(rng):
    run = build_foreign_run(np.ones(SHAPE), lp=-9 + 1e-14 * rng.normal(size=(4, 1)) + np.zeros(SHAPE))
    assert crp.compare_k({"a": run, "b": run}).verdict == "agree"


@pytest.mark.parametrize("share, verdict", [(0.002, "agree"), (0.1, "disagree")])
def test_a_short_run_may_miss_a_rare_value(share, verdict, rng):
    long = build_package_run(1 + simulate_sticky_chains([1 - share, share], rng, (4, 25000)))
    assert crp.compare_k({"short": build_package_run(np.full((4, 500), 2)), "long": long}).verdict == verdict


def test_a_single_result_is_judged_by_its_chains(rng):
    result = crp.compare_k(build_package_run(simulate_autoregressive_chains(P, rng)))
    assert (result.verdict, list(result.table.index), len(result.pairs)) == ("agree", ["synthetic"], 0)
    assert "one run" in str(result)


def test_names_stay_text(rng):
    result = crp.compare_k(
        {
            "<b>&": build_foreign_run(np.ones(SHAPE)),
            2: build_foreign_run(simulate_autoregressive_chains(P, rng)),
        }
    )
    assert "<b>" not in result._repr_html_() and "&lt;b&gt;&amp;" in result._repr_html_()
    assert "<b>& vs 2" in str(result)


def test_the_order_of_dims_does_not_matter(rng):
    run = build_foreign_run(simulate_autoregressive_chains(P, rng))
    turned = run.map_over_datasets(xr.Dataset.transpose)
    assert crp.compare_k(turned).table.equals(crp.compare_k(run).table)


@pytest.mark.parametrize(
    "runs, message",
    [
        ({}, "not an empty dict"),
        ([build_foreign_run(np.ones(SHAPE))], "dict of results"),
        ({"a": np.ones(SHAPE)}, "'a' is a ndarray"),
        ({"a": xr.DataTree()}, "from_pymc"),
        ({"a": build_foreign_run(np.ones(SHAPE)).isel(chain=0)}, "select with a list"),
        ({"a": build_foreign_run(np.ones((4, 0)))}, "no draws"),
        ({"a": build_foreign_run(np.full(SHAPE, 1.5))}, "whole numbers"),
        ({"a": build_foreign_run(np.full(SHAPE, np.nan))}, "missing"),
        ({1: build_foreign_run(np.ones(SHAPE)), "1": build_foreign_run(np.ones(SHAPE))}, "Rename"),
    ],
)
def test_bad_input(runs, message):
    with pytest.raises(ValueError, match=message):
        crp.compare_k(runs)
