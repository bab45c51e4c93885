"""A heat map of how each cluster differs from all the rows."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from crp_pymc._utils.validation import validate_integer
from crp_pymc.plots.common import create_axes_grid, escape_mathtext
from crp_pymc.plots.rows import as_clustering
from crp_pymc.posterior.arguments import find_modeled_columns
from crp_pymc.posterior.clustering.display import shorten_text
from crp_pymc.posterior.clustering.estimate import Clustering
from crp_pymc.results.reader import read_problem

_DEFAULT_FEATURES = 20
_MAX_ANNOTATED_CLUSTERS = 12
_MAX_DIFFERENCE = 2.5


def plot_profiles(
    clusters: Clustering | xr.DataTree, columns: Any = None, *, max_clusters: int = 40, ax: Axes | None = None
) -> Axes:
    """Draw `Clustering.describe` as a heat map, with the columns that separate the clusters best on top.

    The color is the difference between a cluster's mean and that of all rows, in standard deviations.
    With up to 12 clusters, each cell also shows the mean, or the frequency of a categorical level.

    Parameters
    ----------
    clusters : Clustering or xarray.DataTree
        What `cluster` returned, or a result to pass to it.
    columns : str, int or a list of them, optional
        Names or indices. By default, the 20 columns or levels that separate the clusters best.
    max_clusters : int, default 40
        Only this many of the largest clusters are drawn.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    clusters = as_clustering(clusters)
    profiles, sizes = (
        clusters.profiles,
        np.bincount(clusters.labels)[: validate_integer("max_clusters", max_clusters)],
    )
    features = profiles.rank_features()
    if columns is None:
        features = features[:_DEFAULT_FEATURES]
    else:
        indices = find_modeled_columns(read_problem(clusters.idata), columns)
        features = np.concatenate([np.flatnonzero(profiles.feature_columns == j) for j in indices])
    differences, means = (
        values[: len(sizes), features].T for values in (profiles.differences, profiles.moments.means)
    )

    is_annotated = len(sizes) <= _MAX_ANNOTATED_CLUSTERS
    if ax is None:
        size = 3.2 + len(sizes) * (0.75 if is_annotated else 0.24), max(2.8, 1.3 + 0.32 * len(features))
        ax = create_axes_grid(1, 1, panel_size=size)[0, 0]
    image = ax.imshow(differences, "RdBu_r", vmin=-_MAX_DIFFERENCE, vmax=_MAX_DIFFERENCE, aspect="auto")
    ax.figure.colorbar(image, ax=ax, extend="both", label="difference from all rows, in sd")
    for (row, label), mean in np.ndenumerate(means if is_annotated else means[:0]):
        if np.isfinite(mean):
            text = _format_mean(mean, is_frequency=profiles.levels[features[row]] is not None)
            color = "white" if abs(differences[row, label]) > 0.6 * _MAX_DIFFERENCE else "black"
            ax.text(label, row, text, ha="center", va="center", color=color, size="small")

    names = [
        profiles.columns[j] if level is None else f"{profiles.columns[j]} = {level}"
        for j, level in zip(
            profiles.feature_columns[features], (profiles.levels[f] for f in features), strict=True
        )
    ]
    ax.set_yticks(range(len(names)), [escape_mathtext(shorten_text(name)) for name in names])
    ticks = [f"{label}\n({size:,})" if is_annotated else str(label) for label, size in enumerate(sizes)]
    ax.set_xticks(range(len(sizes)), ticks, size="small")
    subset = (
        "" if len(sizes) == clusters.n_clusters else f", the largest {len(sizes)} of {clusters.n_clusters}"
    )
    ax.set_xlabel(("cluster (rows)" if is_annotated else "cluster") + subset)
    ax.grid(False)
    return ax


def _format_mean(mean: float, *, is_frequency: bool) -> str:
    if is_frequency:
        return f"{mean:.0%}"
    return f"{mean:,.0f}" if 100 <= abs(mean) < 1e6 else f"{mean:.3g}"
