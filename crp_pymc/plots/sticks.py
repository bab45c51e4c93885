"""The stick weights, against the truncation."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from crp_pymc.plots.common import (
    get_foreground_color,
    get_or_create_axes,
    get_series_color,
    set_integer_ticks,
)
from crp_pymc.posterior.arguments import compute_interval_quantiles
from crp_pymc.results.reader import read_problem

_MIN_EXPECTED_ROWS = 1e-4


def plot_sticks(idata: xr.DataTree, *, prob: float = 0.95, ax: Axes | None = None) -> Axes:
    """Draw each stick's weight on a log scale. With enough sticks, the last is far below 1 / n.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of `sample_stick_breaking`.
    prob : float, default 0.95
        The probability of the equal-tailed band.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    n, quantiles = read_problem(idata).n, compute_interval_quantiles(prob)
    if "sticks" not in idata.children:
        raise ValueError("This result has no stick weights. Pass what sample_stick_breaking returned.")
    weights = idata["sticks"]["weight"].transpose("stick", ...).to_numpy()
    if weights.size == 0:
        raise ValueError("None of the selected draws has stored weights. Select with idata.sel(draw=...).")
    weights = np.maximum(weights.reshape(len(weights), -1), np.finfo(float).tiny)
    sticks, color = np.arange(1, len(weights) + 1), get_series_color(0)

    ax = get_or_create_axes(ax)
    ax.plot(sticks, weights.mean(axis=1), color=color, marker=".", label="posterior mean")
    band = np.quantile(weights, quantiles, axis=1)
    ax.fill_between(sticks, *band, color=color, alpha=0.3, lw=0, label=f"{100 * prob:g}% band")
    ax.axhline(1 / n, color=get_foreground_color(), linestyle="dotted", label="one row's weight, 1 / n")
    ax.axvline(
        len(sticks), color=get_series_color(1), linestyle="dashed", label=f"truncation at {len(sticks):,}"
    )
    ax.set(xlabel="stick", ylabel="weight", yscale="log", ylim=(_MIN_EXPECTED_ROWS / n, 1.5))
    set_integer_ticks(ax.xaxis)
    ax.legend()
    return ax
