"""Each column's density, with its credible band, over a histogram of the data."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from crp_pymc.plots.common import create_axes_grid, get_foreground_color, get_or_create_axes, get_series_color
from crp_pymc.plots.rows import describe_axis, require_one_panel, select_shown_columns
from crp_pymc.posterior.predictive.bands import compute_marginal_bands, make_grid_axis
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors
from crp_pymc.specification.problem import Problem

_MAX_PANELS = 16
_PANELS_PER_ROW = 4


def plot_density(
    idata: xr.DataTree,
    columns: Any = None,
    *,
    prob: float = 0.95,
    max_draws: int | None = None,
    ax: Axes | None = None,
) -> Axes | np.ndarray:
    """Draw the posterior mean density and its pointwise credible band over the data.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers.
    columns : str, int or a list of them, optional
        Names or indices, with a panel for each. By default, the first 16.
    prob : float, default 0.95
    max_draws : int, optional
        As for `density_bands`.
    ax : matplotlib.axes.Axes, optional
        For a single column.

    Returns
    -------
    matplotlib.axes.Axes, or an array with one for each column
    """
    posteriors = ConditionalPosteriors(idata, max_draws)
    problem = posteriors.problem
    indices = select_shown_columns(problem, columns, _MAX_PANELS)
    require_one_panel(ax, len(indices))
    all_bands = compute_marginal_bands(posteriors, indices, prob)
    axes = np.array([get_or_create_axes(ax)]) if len(indices) == 1 else _create_panels(len(indices))
    for panel, column, (grid, density, lower, upper) in zip(axes, indices, all_bands, strict=True):
        color = get_series_color(0)
        handles = [
            panel.stairs(
                *_compute_histogram(problem, column), fill=True, color=get_foreground_color(), alpha=0.18
            ),
            *panel.plot(grid, density, color=color),
            panel.fill_between(grid, lower, upper, color=color, alpha=0.3, lw=0),
        ]
        describe_axis(panel, "x", problem, column)
        panel.set(ylabel="density", ylim=(0, None))
    labels = ["data", "posterior mean", f"{100 * prob:g}% band"]
    if len(axes) == 1:
        axes[0].legend(handles, labels)
        return axes[0]
    axes[0].figure.legend(handles, labels, loc="outside upper center", ncols=len(labels))
    return axes


def _create_panels(panel_count: int) -> np.ndarray:
    rows = -(-panel_count // _PANELS_PER_ROW)
    axes = create_axes_grid(rows, -(-panel_count // rows), panel_size=(3.4, 2.7)).ravel()
    for unused in axes[panel_count:]:
        unused.remove()
    return axes[:panel_count]


def _compute_histogram(problem: Problem, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return heights and edges. Bins hold whole rounding cells, to prevent aliasing."""
    values, step = problem.values[:, column], problem.resolution[column]
    is_observed, (low, high) = ~np.isnan(values), make_grid_axis(problem, column, 2)
    values, weights = (
        values[is_observed],
        (np.ones(problem.n) if problem.weights is None else problem.weights)[is_observed],
    )
    width = (high - low) / np.clip(2 * np.sqrt(values.size), 10, 120)
    if step and values.size:
        width = step * max(1, round(width / step))
        low += (np.quantile(values, 0.5, method="nearest") - step / 2 - low) % step - step
    edges = low + width * np.arange(np.ceil((high - low) / width) + 1)
    return np.histogram(values, edges, weights=weights)[0] / ((weights.sum() or 1) * width), edges
