"""Turn draws of the components into draws of the clusters."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from crp_pymc._utils.validation import validate_integer
from crp_pymc.posterior.clustering.merge_tree import ROWS_PER_COMPONENT, iter_merge_trees
from crp_pymc.posterior.draws import get_label_draws, select_partitions
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors
from crp_pymc.results.reader import has_model

_MIN_DRAWS = 40
# In densities of one row under one component, over all draws.
_WORK_BUDGET = 2e7


class ClusterLabelDraws(NamedTuple):
    """Draws of the rows' clusters.

    Attributes
    ----------
    partitions : xarray.Dataset
        The stored draws that they come from.
    labels : array of shape (draws, n)
    cluster_counts : array of shape (draws,), or None
        The number of clusters in each draw, before any cut at `n_clusters`. None if nothing was merged.
    """

    partitions: xr.Dataset
    labels: np.ndarray
    cluster_counts: np.ndarray | None


def draw_cluster_labels(
    idata: xr.DataTree, *, merge: Any, n_clusters: int | None, max_draws: int | None
) -> ClusterLabelDraws:
    """Select draws of a tree from `read_trace`, and merge their components. The options are `cluster`'s."""
    if not isinstance(merge, bool | np.bool_):
        raise ValueError(f"`merge` must be True or False, not {merge!r}.")
    if n_clusters is not None:
        n_clusters = validate_integer("n_clusters", n_clusters)
        if not (merge and has_model(idata)):
            requirement = "merge=True" if has_model(idata) else "the result of a MixtureModel"
            raise ValueError(
                f"`n_clusters` cuts the merge tree, which needs {requirement}. To limit the number of "
                "unmerged components, use `max_clusters`."
            )
    if not (merge and has_model(idata)):
        partitions = select_partitions(idata, max_draws)
        return ClusterLabelDraws(partitions, get_label_draws(partitions), None)

    posteriors = _select_posteriors(idata, max_draws)
    cluster_counts, labels = np.empty(len(posteriors), np.int64), []
    for draw, tree in enumerate(iter_merge_trees(posteriors, is_complete=n_clusters is not None)):
        clusters = tree.find_clusters()
        cluster_counts[draw] = clusters.max() + 1
        if n_clusters is not None:
            clusters = tree.cut(n_clusters)
        labels.append(clusters.astype(np.min_scalar_type(-len(clusters)))[tree.components])
    return ClusterLabelDraws(
        posteriors.partitions, posteriors.expand_labels(np.array(labels)), cluster_counts
    )


def _select_posteriors(idata: xr.DataTree, max_draws: int | None) -> ConditionalPosteriors:
    """By default, select as many draws as `log_density` uses, and fewer if there are many components."""
    posteriors = ConditionalPosteriors(idata, max_draws)
    mean_k = float(idata["posterior"]["K"].to_numpy().mean())
    work_per_draw = min(posteriors.problem.n, ROWS_PER_COMPONENT * mean_k) * mean_k
    draw_limit = max(int(_WORK_BUDGET / work_per_draw), _MIN_DRAWS)
    if max_draws is None and draw_limit < len(posteriors):
        return ConditionalPosteriors(idata, draw_limit)
    return posteriors
