"""Contours of the predictive density of two columns."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from crp_pymc._utils.validation import validate_finite
from crp_pymc.plots.common import get_foreground_color, get_or_create_axes, get_series_color
from crp_pymc.plots.outlines import find_density_levels
from crp_pymc.plots.rows import (
    add_legend_below,
    compute_marker_area,
    describe_axis,
    format_subset_label,
    select_shown_columns,
    select_shown_rows,
)
from crp_pymc.posterior.predictive.bands import compute_marginal_log_density, make_grid_axis, make_grid_points
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors

_GRID_POINTS = 160
_LINE_STYLES: tuple[Any, ...] = ("solid", "dashed", "dotted", "dashdot")


def plot_contours(
    idata: xr.DataTree,
    columns: Any = None,
    *,
    probs: Any = (0.5, 0.8, 0.95),
    max_rows: int = 10_000,
    max_draws: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the highest-density regions of the posterior predictive distribution over the data.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers.
    columns : list of two str or int, optional
        Names or indices. By default, the first two. The others are integrated out.
    probs : float or sequence of float, default (0.5, 0.8, 0.95)
        The probability that each contour encloses, as a fraction of that within the axes.
    max_rows : int, default 10,000
        Of more rows, a random subset is drawn.
    max_draws : int, optional
        As for `log_density`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    posteriors, probs = (
        ConditionalPosteriors(idata, max_draws),
        np.unique(validate_finite("probs", probs, max_ndim=1, positive=True)),
    )
    problem, indices = posteriors.problem, select_shown_columns(posteriors.problem, columns, 2)
    if len(indices) != 2:
        raise ValueError(f"Contours need two columns, not {len(indices)}. For one, use plot_density.")
    if probs[-1] >= 1:
        raise ValueError(f"`probs` must lie between 0 and 1, such as (0.5, 0.95), not {probs.tolist()}.")
    rows, axes = (
        select_shown_rows(problem.n, max_rows),
        [make_grid_axis(problem, j, _GRID_POINTS) for j in indices],
    )
    log_density = compute_marginal_log_density(posteriors, make_grid_points(axes), indices)
    log_density = log_density.reshape(_GRID_POINTS, -1)
    levels = find_density_levels(log_density, probs)

    ax = get_or_create_axes(ax)
    marker_style: dict[str, Any] = {
        "color": get_foreground_color(),
        "alpha": 0.3,
        "lw": 0,
        "rasterized": True,
    }
    x_values, y_values = problem.values[np.ix_(rows, indices)].T
    ax.scatter(x_values, y_values, s=compute_marker_area(len(rows)), **marker_style)
    handles = [
        Line2D([], [], color=get_foreground_color(), alpha=0.3, marker="o", markersize=4, linestyle="")
    ]
    for i, level in enumerate(levels):
        style, color = _LINE_STYLES[i % len(_LINE_STYLES)], get_series_color(0)
        ax.contour(*axes, log_density.T, [level], colors=color, linestyles=style)
        handles.append(Line2D([], [], color=color, linestyle=style))
    describe_axis(ax, "x", problem, indices[0])
    describe_axis(ax, "y", problem, indices[1])
    labels = [format_subset_label(len(rows), problem.n), *(f"{100 * prob:g}%" for prob in probs)]
    add_legend_below(ax, handles, labels)
    return ax
