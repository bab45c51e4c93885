import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgba
from matplotlib.container import BarContainer

import crp_pymc as crp
from crp_pymc.plots.k_trace import compute_rank_histograms
from tests.support.synthetic_runs import build_foreign_run, build_package_run, simulate_autoregressive_chains

K = simulate_autoregressive_chains([0.1, 0.6, 0.3], np.random.default_rng(0), (4, 500), tau=2)


@pytest.fixture(autouse=True)
def use_headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def get_bars(ax):
    return {group.get_label(): group for group in ax.containers if isinstance(group, BarContainer)}


def get_legend_labels(ax):
    return [text.get_text().removesuffix(" (not converged)") for text in ax.get_legend().get_texts()]


def test_bars_show_the_posterior_its_error_and_the_prior():
    runs = {"a": build_package_run(K), "b": build_package_run(K + 1)}
    bars, expected = get_bars(crp.plot_k(runs)), crp.compare_k(runs)
    assert list(bars) == ["a", "b", "prior"]
    np.testing.assert_allclose(bars["b"].datavalues[:4], expected.p_k["b"])
    lengths = [np.ptp(segment[:, 1]) for segment in bars["b"].errorbar.lines[2][0].get_segments()]
    np.testing.assert_allclose(lengths[:4], 4 * expected.p_k_mcse["b"])
    np.testing.assert_allclose(bars["prior"].datavalues[:6], crp.DirichletProcess().prior_k(20)[:6])


def test_each_different_prior_is_drawn():
    runs = {
        "a": build_package_run(K),
        "b": build_package_run(K, n=100, partition=crp.DirichletProcess(50)),
        "c": build_foreign_run(K),
    }
    assert get_legend_labels(crp.plot_k(runs)) == [
        "a",
        "b",
        "c",
        "prior of a",
        "prior of b (100% off the axis)",
    ]


def test_a_single_foreign_result_on_given_axes():
    ax = plt.subplots()[1]
    assert crp.plot_k(build_foreign_run(K), ax=ax) is ax
    assert get_legend_labels(ax) == ["posterior"]


def test_the_legend_marks_a_run_that_has_not_converged():
    ax = crp.plot_k(
        {"mixed": build_package_run(K), "stuck": build_package_run(np.repeat([[2], [3]], 500, axis=1))},
        prior=False,
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["mixed", "stuck (not converged)"]


def test_each_k_has_a_tick_and_error_bars_stay_within_probabilities():
    k = np.full((2, 200), 3)
    k[0, :12] = 24
    ax = crp.plot_k(build_foreign_run(k))
    assert ax.get_xticks().tolist() == list(range(3, 25))
    heights = np.array(get_bars(ax)["posterior"].errorbar.lines[2][0].get_segments())[..., 1]
    assert (heights.min(), heights.max()) == pytest.approx((0, 1))


def test_a_short_trace_shows_every_draw():
    lines = crp.plot_k_trace(build_foreign_run(K[:, :150]))[0, 0].lines
    np.testing.assert_array_equal([np.round(line.get_ydata()) for line in lines], K[:, :150])


def test_names_stay_text():
    runs = {r"$\bad{$": build_foreign_run(K), "_hidden": build_foreign_run(K)}
    ax = crp.plot_k(runs)
    ax.figure.canvas.draw()
    crp.plot_k_trace(runs)[0, 0].figure.canvas.draw()
    assert get_legend_labels(ax) == [r"\$\bad{\$", "_hidden"]


def test_colors_follow_the_style():
    with plt.style.context("dark_background"):
        bars = get_bars(crp.plot_k(build_package_run(K)))
        assert bars["synthetic"][0].get_facecolor() == to_rgba("C0")
    assert bars["prior"][0].get_edgecolor()[:3] == (1, 1, 1)


def test_ties_leave_the_ranks_of_equal_chains_flat():
    np.testing.assert_allclose(compute_rank_histograms(np.stack([K[0], K[0, ::-1]])), 1)


def test_ranks_show_chains_that_disagree():
    np.testing.assert_allclose(
        compute_rank_histograms(np.repeat([[2], [3]], 50, axis=1), 4), [[2, 2, 0, 0], [0, 0, 2, 2]]
    )


@pytest.mark.filterwarnings("error")
def test_a_constant_k_shows_the_ranks_of_lp():
    constant = np.full((2, 100), 2)
    axes = crp.plot_k_trace(
        {
            "own": build_package_run(constant),
            "foreign": build_foreign_run(constant),
            "varied": build_package_run(K),
        }
    )
    assert [ax.get_xlabel().split()[2] for ax in axes[:, 1]] == ["lp,", "K,", "K,"]
    np.testing.assert_allclose(
        [line.get_ydata() for line in axes[2, 0].lines], K.reshape(4, 50, 10).mean(axis=2)
    )
