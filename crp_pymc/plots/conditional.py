"""One column's conditional distribution as a function of another."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from crp_pymc.data.scaling import is_outlier
from crp_pymc.plots.common import escape_mathtext, get_foreground_color, get_or_create_axes, get_series_color
from crp_pymc.plots.rows import add_legend_below, compute_marker_area, format_subset_label, select_shown_rows
from crp_pymc.posterior.arguments import compute_interval_quantiles
from crp_pymc.posterior.clustering.display import shorten_text
from crp_pymc.posterior.conditional import find_target, select_posteriors, summarize_conditionals
from crp_pymc.specification.encoder import Encoder

_GRID_POINTS = 120


def plot_conditional(
    idata: xr.DataTree,
    target: str | int,
    given: str | int | None = None,
    *,
    prob: float = 0.95,
    max_rows: int = 10_000,
    max_draws: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw what `predict_conditional` gives for `target` at each value of one other column.

    A numeric `target` gets its mean, its median and a predictive band, over the data. A categorical one
    gets a curve for the probability of each category. The remaining columns are integrated out.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers.
    target, given : str or int
        Names or indices. By default, `given` is the first other column.
    prob : float, default 0.95
    max_rows : int, default 10,000
        Of more rows, a random subset is drawn.
    max_draws : int, optional
        As for `predict_conditional`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    quantiles, posteriors = compute_interval_quantiles(prob), select_posteriors(idata, max_draws)
    problem, encoder = posteriors.problem, posteriors.problem.encoder
    y_index = find_target(problem, target)
    if len(encoder.columns) == 1:
        raise ValueError("The model has one column, so there is none to condition on. Use plot_density.")
    x_index = find_target(problem, encoder.names[y_index == 0] if given is None else given, "given")
    if x_index == y_index:
        raise ValueError(f"`given` and `target` are both {encoder.names[x_index]!r}. Choose two columns.")
    x, y = problem.input.cells[:, [x_index, y_index]].T
    x_column, y_column, grid = (
        encoder.columns[x_index],
        encoder.columns[y_index],
        _create_grid(encoder, x_index, x),
    )
    cells = np.full((len(grid), len(encoder.columns)), np.nan)
    cells[:, x_index] = grid
    table = summarize_conditionals(posteriors, cells, y_index, quantiles)

    ax, is_categorical = get_or_create_axes(ax), x_column.type == "categorical"
    style: dict[str, Any] = {"marker": "o", "linestyle": ""} if is_categorical else {}
    ax.set(xlabel=escape_mathtext(x_column.name), ylabel=escape_mathtext(y_column.name))
    if is_categorical:
        ax.set_xticks(grid, [escape_mathtext(shorten_text(str(level))) for level in x_column.categories])
        ax.set_xlim(-0.5, len(grid) - 0.5)
    if y_column.type == "categorical":
        handles = [
            ax.plot(grid, p, color=get_series_color(i), **style)[0] for i, p in enumerate(table.to_numpy().T)
        ]
        ax.set(ylabel=f"probability of each {ax.get_ylabel()}", ylim=(-0.02, 1.02))
        add_legend_below(ax, handles, [escape_mathtext(shorten_text(str(level))) for level in table.columns])
        return ax

    rows = select_shown_rows(len(x), max_rows)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(rows)) * is_categorical
    markers: dict[str, Any] = {"color": get_foreground_color(), "alpha": 0.4, "lw": 0, "rasterized": True}
    points = ax.scatter(x[rows] + jitter, y[rows], compute_marker_area(len(rows)), **markers)
    labels = [format_subset_label(len(rows), len(x)), "mean", "median", f"{100 * prob:g}% of new values"]
    add_legend_below(ax, [points, *_draw_summaries(ax, grid, table, is_categorical)], labels)
    return ax


def _create_grid(encoder: Encoder, index: int, values: np.ndarray) -> np.ndarray:
    column = encoder.columns[index]
    if column.type == "categorical":
        return np.arange(len(column.categories), dtype=float)
    values = values[~np.isnan(values) & ~is_outlier(values) & ~np.isin(values, column.point_masses)]
    grid = np.linspace(values.min(), values.max(), _GRID_POINTS)
    return np.unique(grid.round()) if column.type == "count" else grid


def _draw_summaries(ax: Axes, grid: np.ndarray, table: pd.DataFrame, is_categorical: bool) -> list[Any]:
    color, other_color = get_series_color(0), get_series_color(1)
    if is_categorical:
        return [
            ax.hlines(table["mean"], grid - 0.3, grid + 0.3, color=color),
            ax.hlines(table["median"], grid - 0.3, grid + 0.3, color=other_color, linestyle="dashed"),
            ax.bar(grid, table["upper"] - table["lower"], 0.6, table["lower"], color=color, alpha=0.25),
        ]
    return [
        *ax.plot(grid, table["mean"], color=color),
        *ax.plot(grid, table["median"], color=other_color, linestyle="dashed", linewidth=1),
        ax.fill_between(grid, table["lower"], table["upper"], color=color, alpha=0.25, lw=0),
    ]
