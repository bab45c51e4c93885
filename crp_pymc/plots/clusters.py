"""The rows by cluster, with each cluster's outline and its uncertainty."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from scipy.stats import chi2

from crp_pymc.plots.common import (
    create_axes_grid,
    get_foreground_color,
    get_or_create_axes,
    get_series_color,
    set_integer_ticks,
)
from crp_pymc.plots.outlines import (
    OUTLINE_PROB,
    compute_density_grids,
    compute_ellipses,
    find_density_levels,
    place_labels,
)
from crp_pymc.plots.rows import (
    add_legend_below,
    as_clustering,
    compute_marker_area,
    describe_axis,
    format_subset_label,
    require_one_panel,
    select_shown_rows,
)
from crp_pymc.posterior.arguments import compute_interval_quantiles, find_column_indices
from crp_pymc.posterior.clustering.estimate import Clustering
from crp_pymc.posterior.draws import get_label_draws

_DEFAULT_COLUMNS = 4
_MIN_CONFIDENT_PROBABILITY = 0.8
_MINOR_FRACTION = 0.1
_ELLIPSE_DRAWS = 20
_MIN_DOMINANT_FRACTION = 0.9


def plot_clusters(
    clusters: Clustering | xr.DataTree, columns: Any = None, *, max_rows: int = 10_000, ax: Axes | None = None
) -> Axes | np.ndarray:
    """Draw the rows by cluster: as strips for one column, a plane for two and a pair grid for more.

    A bold outline, or bar, holds 90% of a cluster. For a cluster of one component it is an ellipse, and
    faint ones are posterior draws of it. A row is hollow if its probability of belonging is below 0.8.
    A cluster of under a tenth of the usual size gets only a dashed outline, and a single row gets none.

    Parameters
    ----------
    clusters : Clustering or xarray.DataTree
        What `cluster` returned, or a result to pass to it.
    columns : str, int or a list of them, optional
        Names or indices of continuous columns. By default, up to four in which the clusters differ most.
    max_rows : int, default 10,000
        Of more rows, a random subset is drawn.
    ax : matplotlib.axes.Axes, optional
        For one or two columns.

    Returns
    -------
    matplotlib.axes.Axes, or a square array of them
        The grid holds None above its diagonal.
    """
    clusters = as_clustering(clusters)
    problem = clusters.matched.problem.with_copies()
    indices, continuous = find_column_indices(problem, columns), problem.encoder.continuous
    if columns is None:
        indices = np.searchsorted(continuous, clusters.profiles.select_columns(_DEFAULT_COLUMNS, continuous))
    size = len(indices)
    require_one_panel(ax, size * (size - 1) // 2)
    figure = ClusterFigure(clusters, indices, select_shown_rows(problem.n, max_rows))
    if size <= 2:
        ax = get_or_create_axes(ax)
        if size == 1:
            figure.draw_strips(ax)
        else:
            figure.draw_plane(ax, 0, 1)
        add_legend_below(ax, *figure.create_legend())
        return ax

    axes = create_axes_grid(size - 1, size - 1, panel_size=(3.2, 3.0), sharex="col", sharey="row")
    for (row, column), panel in np.ndenumerate(axes):
        if column > row:
            panel.remove()
            axes[row, column] = None
        else:
            figure.draw_plane(panel, column, row + 1)
            panel.label_outer()
    axes[0, 0].figure.legend(*figure.create_legend(), loc="upper right", frameon=False)
    return axes


def _find_composite_clusters(clusters: Clustering, rows: np.ndarray) -> np.ndarray:
    """Return whether each cluster typically spreads over several components, judging by `rows`."""
    z = get_label_draws(clusters.partitions.isel(obs=rows))
    labels, fractions = clusters.labels[rows], []
    for components in z[:: -(-len(z) // _ELLIPSE_DRAWS)]:
        overlaps = np.zeros((clusters.n_clusters, len(names := np.unique(components))))
        np.add.at(overlaps, (labels, np.searchsorted(names, components)), 1)
        matched = overlaps.sum(axis=0) * (overlaps.argmax(axis=0) == np.arange(len(overlaps))[:, None])
        fractions.append((matched.max(axis=1) + 1) / (matched.sum(axis=1) + 1))
    return np.median(fractions, axis=0) < _MIN_DOMINANT_FRACTION


def _assign_colors(centers: np.ndarray) -> np.ndarray:
    """Follow the style's cycle. Beyond its length, reuse the color whose nearest cluster is farthest."""
    cycle = len(plt.rcParams["axes.prop_cycle"])
    choices = list(range(min(cycle, len(centers))))
    for k in range(cycle, len(centers)):
        nearest = np.full(cycle, np.inf)
        np.minimum.at(nearest, choices, np.linalg.norm(centers[:k] - centers[k], axis=1))
        choices.append(int(nearest.argmax()))
    return to_rgba_array([get_series_color(choice) for choice in choices])


class ClusterFigure:
    """What all the panels of one figure share."""

    def __init__(self, clusters: Clustering, indices: np.ndarray, rows: np.ndarray) -> None:
        self.problem, self.indices, size = clusters.matched.problem.with_copies(), indices, len(indices)
        self.values, self.labels = self.problem.values[np.ix_(rows, indices)], clusters.labels[rows]
        self.is_confident = clusters.probability[rows] >= _MIN_CONFIDENT_PROBABILITY
        sizes = np.bincount(clusters.labels)
        small = sizes < _MINOR_FRACTION * np.average(sizes, weights=sizes)
        self.major, self.minor = np.flatnonzero((sizes > 1) & ~small), np.flatnonzero((sizes > 1) & small)

        is_composite = _find_composite_clusters(clusters, rows)[self.major]
        self.clusters, self.simple, self.composite = (
            clusters,
            self.major[~is_composite],
            self.major[is_composite],
        )

        draws = clusters.matched.sample_moments(indices, *np.indices((size, size)).reshape(2, -1))
        covariances = draws.covariance.reshape(*draws.mean.shape, size)
        draw_indices = np.linspace(0, len(covariances) - 1, _ELLIPSE_DRAWS).astype(int)
        # The first entry is the estimate, and the others are draws.
        self.means = np.concatenate([np.median(draws.mean, axis=0)[None], draws.mean[draw_indices]])
        self.covariances = np.concatenate([np.median(covariances, axis=0)[None], covariances[draw_indices]])
        self.colors = _assign_colors(self.means[0] / self.problem.spread[indices])

    def draw_strips(self, ax: Axes) -> None:
        jitter = np.random.default_rng(0).uniform(-0.3, 0.1, len(self.labels))
        self._draw_rows(ax, self.values[:, 0], self.labels + jitter)
        half_widths = np.sqrt(chi2.ppf(OUTLINE_PROB, 1) * self.covariances[..., 0]) * [-1, 1]
        heights = np.append(0.2, np.linspace(0.25, 0.45, _ELLIPSE_DRAWS))[:, None] + range(len(self.colors))
        self._draw_outlines(
            ax, np.stack(np.broadcast_arrays(self.means + half_widths, heights[..., None]), -1)
        )
        for label in self.composite:
            limits = np.nanquantile(
                self.values[self.labels == label], compute_interval_quantiles(OUTLINE_PROB)
            )
            ax.plot(limits, [label + 0.2] * 2, color=self.colors[label], linewidth=1.6)
        describe_axis(ax, "x", self.problem, self.indices[0])
        ax.set(ylabel="cluster", ylim=(len(self.colors) - 0.4, -0.6))
        set_integer_ticks(ax.yaxis)

    def draw_plane(self, ax: Axes, x_index: int, y_index: int) -> None:
        pair = [x_index, y_index]
        values = self.values[:, pair]
        self._draw_rows(ax, *values.T)
        self._draw_outlines(
            ax, compute_ellipses(self.means[..., pair], self.covariances[..., pair, :][..., pair])
        )
        is_complete = ~np.isnan(values).any(axis=1)
        values, labels = values[is_complete], self.labels[is_complete]
        selected = self.composite[np.bincount(labels, minlength=len(self.colors))[self.composite] > 2]
        grids = compute_density_grids(self.clusters, values, labels, self.indices[pair], selected)
        for label, (grid, log_density) in zip(selected, grids, strict=True):
            level, color = find_density_levels(log_density, OUTLINE_PROB), [self.colors[label]]
            x, y = grid[..., 0], grid[..., 1]
            ax.contour(x, y, log_density, [level], colors=color, linewidths=1.6, linestyles="solid")
        describe_axis(ax, "x", self.problem, self.indices[x_index])
        describe_axis(ax, "y", self.problem, self.indices[y_index])

        # The mean of a curved cluster can lie outside it, so its label goes on the nearest row. That row is
        # at the edge, and the mean of its neighbors is further in.
        anchors = ax.transLimits.transform(self.means[0][:, pair])
        for label in selected:
            points = ax.transLimits.transform(values[labels == label])
            nearest = points[np.linalg.norm(points - anchors[label], axis=1).argmin()]
            neighbors = np.linalg.norm(points - nearest, axis=1).argsort()[: 1 + len(points) // 5]
            anchors[label] = points[neighbors].mean(axis=0)
        self._draw_labels(ax, anchors)

    def _draw_labels(self, ax: Axes, anchors: np.ndarray) -> None:
        """Label the clusters at `anchors`, in axes fractions, or beside them where labels would overlap."""
        labels, font_size = np.concatenate([self.major, self.minor]), FontProperties(size="small").get_size()
        # A layout engine may still shrink the axes, so the boxes have a margin.
        box = font_size * np.array([0.5 + 0.8 * len(str(labels.max(initial=0))), 1.5])
        positions = place_labels(anchors[labels], box * ax.figure.dpi / 72 / ax.bbox.size)
        style: dict[str, Any] = {"xycoords": "axes fraction", "ha": "center", "va": "center", "size": "small"}
        style["path_effects"] = [withStroke(linewidth=2.5, foreground=plt.rcParams["axes.facecolor"])]
        for label, position in zip(labels, positions, strict=True):
            if np.isnan(position).any():
                continue
            emphasis = {"weight": "bold"} if label in self.major else {"color": self.colors[label]}
            ax.annotate(str(label), position, **style, **emphasis)
            if (position != anchors[label]).any():
                line = np.transpose([anchors[label], position])
                ax.plot(*line, transform=ax.transAxes, color=get_foreground_color(), linewidth=0.5)

    def create_legend(self) -> tuple[list[Line2D], list[str]]:
        entries: dict[str, dict[str, Any]] = {
            format_subset_label(len(self.labels), self.problem.n): {"marker": "o", "ls": "", "ms": 4},
            f"probability < {_MIN_CONFIDENT_PROBABILITY}": {"marker": "o", "ls": "", "ms": 4, "mfc": "none"},
            f"{OUTLINE_PROB:.0%} of a cluster": {},
        }
        if self.minor.size:
            entries["small cluster"] = {"ls": "dashed", "lw": 0.8}
        return [Line2D([], [], color=get_foreground_color(), **style) for style in entries.values()], list(
            entries
        )

    def _draw_rows(self, ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
        area, colors, is_confident = compute_marker_area(len(x)), self.colors[self.labels], self.is_confident
        ax.scatter(
            x[is_confident], y[is_confident], area, colors[is_confident], lw=0, alpha=0.8, rasterized=True
        )
        hollow: dict[str, Any] = {
            "facecolors": "none",
            "edgecolors": colors[~is_confident],
            "linewidths": 0.7,
        }
        ax.scatter(x[~is_confident], y[~is_confident], 1.5 * area + 3, rasterized=True, **hollow)

    def _draw_outlines(self, ax: Axes, lines: np.ndarray) -> None:
        """Draw lines of shape (1 + draws, clusters, vertices, 2)."""
        layers: list[tuple[np.ndarray, np.ndarray, dict[str, Any]]] = [
            (lines[1:], self.simple, {"linewidths": 0.5, "alpha": 0.2}),
            (lines[:1], self.minor, {"linewidths": 0.8, "linestyles": "dashed"}),
            (lines[:1], self.simple, {"linewidths": 1.6}),
        ]
        for layer, shown, style in layers:
            segments = list(np.concatenate(layer[:, shown]))
            ax.add_collection(LineCollection(segments, colors=self.colors[shown], **style), autolim=False)
