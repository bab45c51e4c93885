"""The posterior similarity matrix, ordered by cluster."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from crp_pymc.plots.common import get_or_create_axes, get_series_color
from crp_pymc.plots.rows import as_clustering, format_subset_label, select_shown_rows
from crp_pymc.posterior.clustering.estimate import Clustering
from crp_pymc.posterior.clustering.similarity import similarity_matrix

_LABELS_PER_AXIS = 24


def plot_similarity(
    clusters: Clustering | xr.DataTree,
    *,
    max_rows: int = 1_000,
    var_name: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the probability that two rows share a cluster, with rows ordered by cluster and by similarity.

    Parameters
    ----------
    clusters : Clustering or xarray.DataTree
        What `cluster` returned, or a result to pass to it.
    max_rows : int, default 1,000
        Of more rows, a random subset is drawn.
    var_name : str, optional
        As for `cluster`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    clusters = as_clustering(clusters, var_name)
    rows = select_shown_rows(len(clusters.labels), max_rows)
    similarity, labels = similarity_matrix(clusters, rows).to_numpy(), clusters.labels[rows]
    order = leaves_list(linkage(squareform(1 - similarity), "average")) if len(rows) > 1 else np.zeros(1, int)
    order = order[np.argsort(labels[order], kind="stable")]

    ax = get_or_create_axes(ax)
    colors = LinearSegmentedColormap.from_list(
        "similarity", [plt.rcParams["axes.facecolor"], get_series_color(0)]
    )
    image = ax.imshow(similarity[np.ix_(order, order)], colors, vmin=0, vmax=1, origin="upper")
    ax.figure.colorbar(image, ax=ax, label="probability of sharing a cluster")
    names, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    middles, ticks = starts + (sizes - 1) / 2, [0]
    for k, middle in enumerate(middles):
        if middle - middles[ticks[-1]] > len(rows) / _LABELS_PER_AXIS:
            ticks.append(k)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(middles[ticks], names[ticks].astype(str), size="small")
        axis.set_ticks(starts[1:] - 0.5, minor=True)
        axis.set_label_text(f"{format_subset_label(len(rows), len(clusters.labels))}, by cluster")
    ax.grid(False)
    ax.grid(True, which="minor", linewidth=0.4)
    ax.tick_params(which="both", length=0)
    return ax
