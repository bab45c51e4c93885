"""Trace and rank plots of K."""

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import rankdata

from crp_pymc.plots.common import (
    create_axes_grid,
    escape_mathtext,
    get_foreground_color,
    get_series_color,
    set_integer_ticks,
)
from crp_pymc.posterior.comparison.k_runs import KRun, Runs, read_runs

_RANK_BINS = 20
_WINDOWS = 50
_MAX_PLAIN_DRAWS = 200


def plot_k_trace(runs: Runs, *, var_name: str | None = None) -> np.ndarray:
    """Draw each run's chains of K, and a histogram of each chain's ranks among all the run's draws.

    A chain of more than 200 draws is drawn as its means over 50 windows, above a band that holds 90% of
    each window's draws. Chains that mix have flat histograms. Tied draws share their ranks evenly, so
    that integer values do not distort them. Where K is constant, the ranks of `lp` are drawn instead.

    Parameters
    ----------
    runs : dict of str to xarray.DataTree, or one DataTree
        Any results that have ``posterior["K"]``.
    var_name : str, optional
        As for `cluster`.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        Shape (number of runs, 2): traces on the left and ranks on the right.
    """
    named_runs = read_runs(runs, var_name)
    axes = create_axes_grid(len(named_runs), 2, panel_size=(5, 2.6), width_ratios=[3, 2])
    for (name, run), (trace_ax, rank_ax) in zip(named_runs.items(), axes, strict=True):
        _draw_trace(trace_ax, name, run)
        _draw_ranks(rank_ax, run)
    return axes


def compute_rank_histograms(draws: np.ndarray, bins: int = _RANK_BINS) -> np.ndarray:
    """Return each chain's density of ranks, shape (chain, bins), which is 1 throughout if chains mix.

    It is the mean over every way of breaking ties.
    """
    edges = np.linspace(0, draws.size, bins + 1)
    last_ranks = np.sort(rankdata(draws, method="max").reshape(draws.shape), axis=1)
    steps = np.append(0, np.unique(last_ranks))
    below = [np.interp(edges, steps, np.searchsorted(chain, steps, side="right")) for chain in last_ranks]
    return np.diff(below) * bins / draws.shape[1]


def _draw_trace(ax: Axes, name: str, run: KRun) -> None:
    draws, (chain_count, draw_count) = run.idata["posterior"]["K"]["draw"].to_numpy(), run.k.shape
    if draw_count <= _MAX_PLAIN_DRAWS:
        # Without a small offset, chains at the same K would hide each other.
        lines = run.k + 0.4 * (np.arange(chain_count)[:, None] - (chain_count - 1) / 2) / chain_count
        y_label, style = "K", "steps-mid"
    else:
        windows = np.array_split(run.k, _WINDOWS, axis=1)
        draws = np.array([window.mean() for window in np.array_split(draws, _WINDOWS)])
        lines = np.transpose([window.mean(axis=1) for window in windows])
        band = np.transpose([np.quantile(window, [0.05, 0.95], method="nearest") for window in windows])
        ax.fill_between(draws, band[0], band[1], step="mid", color=get_foreground_color(), alpha=0.12, lw=0)
        y_label, style = f"K, mean of {draw_count / _WINDOWS:.0f} draws", "default"
    for i, line in enumerate(lines):
        ax.plot(draws, line, drawstyle=style, linewidth=0.9, alpha=0.85, color=get_series_color(i))
    ax.set(
        title=escape_mathtext(name),
        xlabel="draw",
        ylabel=y_label,
        ylim=(run.k.min() - 0.6, run.k.max() + 0.6),
    )
    set_integer_ticks(ax.yaxis)


def _draw_ranks(ax: Axes, run: KRun) -> None:
    draws, variable, title = (
        run.k,
        "K",
        f"R-hat {run.convergence.rhat_k:.3f}, ESS {run.convergence.ess_k:,.0f}",
    )
    if np.ptp(run.k) == 0:
        title = f"K is always {run.k[0, 0]}"
        if run.lp is not None and np.isfinite(run.lp).all():
            draws, variable = run.lp, "lp"
    heights = compute_rank_histograms(draws)
    flat_height = 0.9 / max(heights.max(), 1.5)
    edges = np.linspace(0, 1, _RANK_BINS + 1)
    for i, chain in enumerate(heights):
        ax.stairs(i + chain * flat_height, edges, baseline=i, fill=True, color=get_series_color(i))
        ax.axhline(i + flat_height, color=get_foreground_color(), linestyle="--", linewidth=0.8)
    ax.set_yticks(np.arange(len(heights)) + flat_height / 2, run.idata["posterior"]["K"]["chain"].to_numpy())
    ax.set(title=title, xlabel=f"rank of {variable}, as a fraction", ylabel="chain", xlim=(0, 1))
    ax.grid(False)
