"""Which rows and columns a plot shows."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from crp_pymc._utils.validation import validate_integer
from crp_pymc.plots.common import escape_mathtext
from crp_pymc.posterior.arguments import find_column_indices, name_continuous_columns
from crp_pymc.posterior.clustering.estimate import Clustering, cluster
from crp_pymc.posterior.predictive.bands import make_grid_axis
from crp_pymc.specification.problem import Problem


def as_clustering(clusters: Clustering | xr.DataTree, var_name: str | None = None) -> Clustering:
    """Return a point estimate, given one or a result."""
    return clusters if isinstance(clusters, Clustering) else cluster(clusters, var_name=var_name)


def select_shown_rows(n: int, max_rows: int) -> np.ndarray:
    """Return the indices of all rows, or of a fixed random subset, in order."""
    return np.sort(
        np.random.default_rng(0).choice(n, min(n, validate_integer("max_rows", max_rows)), replace=False)
    )


def select_shown_columns(problem: Problem, columns: Any, max_columns: int) -> np.ndarray:
    """Return the indices of the selected columns, or of the first `max_columns`."""
    return find_column_indices(problem, columns)[: max_columns if columns is None else None]


def compute_marker_area(point_count: int) -> float:
    """Return a marker area in square points that keeps this many markers apart."""
    return float(np.clip(4_000 / max(point_count, 1), 3, 18))


def describe_axis(ax: Axes, axis: str, problem: Problem, column: int) -> None:
    """Name the "x" or "y" axis after a column, and fit it to that column's data."""
    ax.set(
        **{
            f"{axis}label": escape_mathtext(name_continuous_columns(problem)[column]),
            f"{axis}lim": make_grid_axis(problem, column, 2),
        }
    )


def format_subset_label(shown_count: int, n: int) -> str:
    """Return a label for the rows that a plot shows."""
    return "data" if shown_count == n else f"{shown_count:,} of {n:,} rows"


def add_legend_below(ax: Axes, handles: list, labels: list[str]) -> None:
    """Put a legend under the x axis, where it hides neither rows nor a title."""
    location: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.5}
    ax.legend(handles, labels, ncols=4, frameon=False, fontsize="small", columnspacing=1, **location)


def require_one_panel(ax: Axes | None, panel_count: int) -> None:
    """Refuse an `ax` for a plot that needs a grid."""
    if ax is not None and panel_count > 1:
        raise ValueError(f"`ax` holds one panel, and this plot needs {panel_count}. Choose fewer `columns`.")
