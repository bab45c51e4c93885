"""The dendrogram in which components merge into clusters."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from crp_pymc.plots.common import get_foreground_color, get_or_create_axes, get_series_color
from crp_pymc.plots.rows import add_legend_below, as_clustering
from crp_pymc.posterior.clustering.estimate import Clustering
from crp_pymc.posterior.clustering.merge_tree import MAX_VALLEY_SCORE, MergeTree, build_tree_of_draw

_MAX_TICK_LABELS = 60
_MIN_BRANCH_HEIGHT = 0.08


def plot_merge_tree(clusters: Clustering | xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """Draw the merge tree of the draw that is nearest to the estimate.

    Each leaf is a component, with an area in proportion to its size. It has the color and the label of
    the cluster that holds most of its rows. A merge is drawn at the z-score of its density valley, or
    just above the merges that it contains. Merges within that draw's clusters are colored. Unless
    `n_clusters` was given, no cluster contains a merge above the dotted line.

    Parameters
    ----------
    clusters : Clustering or xarray.DataTree
        What `cluster` returned, or a result to pass to it.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    clusters = as_clustering(clusters)
    draw = int(clusters.estimate.comparison.distances.argmin())
    tree, row_components = build_tree_of_draw(clusters.idata, clusters.partitions, draw)
    overlaps = np.zeros((len(tree.sizes), clusters.n_clusters), np.int64)
    np.add.at(overlaps, (row_components, clusters.labels), 1)
    leaf_labels, order = overlaps.argmax(axis=1), _order_leaves(tree)
    cluster_count = clusters.estimate.requested_count if clusters.is_merged else len(order)
    draw_clusters = tree.find_clusters() if cluster_count is None else tree.cut(cluster_count)

    ax, foreground = get_or_create_axes(ax), get_foreground_color()
    x, heights, branches, colors = np.argsort(order).astype(float), np.zeros(len(order)), [], []
    for (kept, removed), score in zip(tree.merges.pairs, tree.merges.scores, strict=True):
        top = max(score, max(heights[kept], heights[removed]) + _MIN_BRANCH_HEIGHT)
        branches.append(
            [(x[kept], heights[kept]), (x[kept], top), (x[removed], top), (x[removed], heights[removed])]
        )
        is_within = draw_clusters[kept] == draw_clusters[removed]
        label = overlaps[draw_clusters == draw_clusters[kept]].sum(axis=0).argmax()
        colors.append(get_series_color(label) if is_within else foreground)
        x[kept], heights[kept] = (x[kept] + x[removed]) / 2, top
    ax.add_collection(LineCollection(branches, colors=colors, linewidths=1.2))
    areas = 3 + min(200, 3_000 / len(order)) * tree.sizes[order] / tree.sizes.max()
    leaf_colors = [get_series_color(label) for label in leaf_labels[order]]
    ax.scatter(np.arange(len(order)), np.zeros(len(order)), areas, leaf_colors, lw=0, zorder=3, clip_on=False)
    limit = ax.axhline(MAX_VALLEY_SCORE, color=foreground, linestyle="dotted", linewidth=0.8)

    top = 1.08 * max(heights.max(), MAX_VALLEY_SCORE)
    ax.set(xlim=(-0.7, len(order) - 0.3), ylim=(-0.04 * top, top), ylabel="z-score of the density valley")
    ax.set_xlabel(f"the {len(order):,} components of one draw, labeled by cluster")
    _label_runs(ax, leaf_labels[order])
    handles = [Line2D([], [], color=get_series_color(0)), Line2D([], [], color=foreground), limit]
    add_legend_below(ax, handles, ["within a cluster", "between clusters", "default limit"])
    return ax


def _order_leaves(tree: MergeTree) -> list[int]:
    leaves = [[component] for component in range(len(tree.sizes))]
    for kept, removed in tree.merges.pairs:
        leaves[kept] += leaves[removed]
    return leaves[0]


def _label_runs(ax: Axes, labels: np.ndarray) -> None:
    """Put one tick under each run of leaves with the same label."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    centers = (starts + np.append(starts[1:], len(labels)) - 1) / 2
    is_shown = np.diff(centers * _MAX_TICK_LABELS // len(labels), prepend=-1) > 0
    ax.set_xticks(centers[is_shown], labels[starts][is_shown].astype(str))
    if len(labels) > _MAX_TICK_LABELS // 3 and labels.max() > 9:
        ax.tick_params(axis="x", labelsize="x-small", labelrotation=90)
    ax.grid(False, axis="x")
