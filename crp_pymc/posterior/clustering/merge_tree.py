"""The tree in which the components of a draw merge, and the clusters that it defines.

A *cluster* is a maximal subtree whose valleys could be sampling noise: none reaches a z-score of
`MAX_VALLEY_SCORE`, and their mean is below `MAX_MEAN_SCORE` times the fraction of the pairs of its rows
that lie in different components, counted as at least a half. So two components stay apart on weak
evidence, while the many that tile one curve are judged together.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from crp_pymc._numba.jit import kernel
from crp_pymc._utils.seeding import create_generator
from crp_pymc.posterior.clustering.agglomeration import Merges, agglomerate
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosterior, ConditionalPosteriors

MAX_VALLEY_SCORE = 3.5
MAX_MEAN_SCORE = 1.8

ROWS_PER_COMPONENT = 256
_MAX_SCORES = 2**24
_SCORE_OFFSET, _SIZE_EXPONENT = 0.5, 0.25


class MergeTree(NamedTuple):
    """The merges of one draw's components. A group of components is numbered as its first one.

    Attributes
    ----------
    components : array of shape (n,)
        Each modeled row's component, from 0.
    sizes : array of shape (K,)
    merges : Merges
    affinities : array of shape (K, K), or None
        In a complete tree, the highest log odds of either of two components' rows for the other one.
    """

    components: np.ndarray
    sizes: np.ndarray
    merges: Merges
    affinities: np.ndarray | None = None

    def find_clusters(self) -> np.ndarray:
        """Return each component's cluster, from 0."""
        is_cluster = _find_cluster_nodes(self.sizes.astype(float), self.merges)
        return _label_components(len(self.sizes), self.merges.pairs, is_cluster)

    def cut(self, cluster_count: int) -> np.ndarray:
        """Return each component's cluster, after undoing the `cluster_count` - 1 most important merges.

        Importance grows with the valley's score and slowly with the size of its smaller side, so that a few
        outliers do not use up a cluster. They join the nearest component instead.
        """
        assert self.affinities is not None
        sizes, smaller_sizes = self.sizes.copy(), np.empty(len(self.merges.pairs))
        for step, (kept, removed) in enumerate(self.merges.pairs):
            smaller_sizes[step] = min(sizes[kept], sizes[removed])
            sizes[kept] += sizes[removed]
        importance = (self.merges.scores + _SCORE_OFFSET) * smaller_sizes**_SIZE_EXPONENT
        is_undone = np.argsort(np.argsort(-importance, kind="stable")) < cluster_count - 1
        members, labels = [[component] for component in range(len(sizes))], np.arange(len(sizes))
        for (kept, removed), is_skipped in zip(self.merges.pairs, is_undone, strict=True):
            if not is_skipped:
                nearest = self.affinities[np.ix_(members[kept], members[removed])].argmax()
                first, second = divmod(nearest, len(members[removed]))
                labels[labels == labels[members[removed][second]]] = labels[members[kept][first]]
            members[kept] += members[removed]
        return np.unique(labels, return_inverse=True)[1]


def iter_merge_trees(posteriors: ConditionalPosteriors, *, is_complete: bool) -> Iterator[MergeTree]:
    """Yield each draw's tree. Unless `is_complete`, it lacks the merges that no cluster can contain."""
    sampler = None
    for posterior in posteriors:
        sampler = sampler or RowSampler(posterior)
        yield _build_merge_tree(posterior, sampler, is_complete)


def build_tree_of_draw(idata: xr.DataTree, partitions: xr.Dataset, draw: int) -> tuple[MergeTree, np.ndarray]:
    """Return the complete tree of the `draw`-th of `partitions`, and each input row's component."""
    chain, index = divmod(draw, partitions.sizes["draw"])
    selection = {
        "chain": partitions["chain"].to_numpy()[[chain]],
        "draw": partitions["draw"].to_numpy()[[index]],
    }
    single = idata.copy()
    single["partitions"] = idata["partitions"].to_dataset().sel(selection)
    posteriors = ConditionalPosteriors(single, 1)
    tree = next(iter_merge_trees(posteriors, is_complete=True))
    return tree, posteriors.expand_labels(tree.components[None])[0]


class RowSampler:
    """Importance sampling of about `ROWS_PER_COMPONENT` rows from each component.

    This bounds the cost, and the power of the tests, which would otherwise detect any ripple in large
    data. Rows of low density are sampled more often, because valleys and rare clusters consist of them.
    """

    def __init__(self, posterior: ConditionalPosterior) -> None:
        n, log_weights = len(posterior.slots), posterior.compute_log_weights()[:, None]
        self._uniforms, self._density_ranks = create_generator(0).random(n), np.ones(n)
        if n > ROWS_PER_COMPONENT:
            chunks = np.array_split(np.arange(n), 1 + n * posterior.k // 2**20)
            log_densities = [
                (posterior.compute_leave_one_out(rows)[:, : len(rows)] + log_weights).max(axis=0)
                for rows in chunks
            ]
            self._density_ranks[np.argsort(np.concatenate(log_densities))] = np.arange(1, n + 1)

    def sample_rows(self, components: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return row indices sorted by component, and the reciprocals of their inclusion probabilities."""
        row_count = min(ROWS_PER_COMPONENT, max(32, _MAX_SCORES // len(sizes) ** 2))
        weights = np.maximum(np.minimum(sizes[components], self._density_ranks) / row_count, 1)
        rows = np.flatnonzero(self._uniforms * weights < 1)
        rows = rows[np.argsort(components[rows], kind="stable")]
        return rows, weights[rows]


def _build_merge_tree(posterior: ConditionalPosterior, sampler: RowSampler, is_complete: bool) -> MergeTree:
    components, sizes = posterior.slots - 1, posterior.sizes.copy()
    rows, weights = sampler.sample_rows(components, sizes)
    log_joint = (
        posterior.compute_leave_one_out(rows)[:, : len(rows)] + posterior.compute_log_weights()[:, None]
    )
    # Without its row, a singleton is a new component.
    singletons = np.flatnonzero(sizes[components[rows]] == 1)
    log_joint[components[rows[singletons]] + 1, singletons] = log_joint[0, singletons]
    starts = np.searchsorted(components[rows], np.arange(len(sizes) + 1))
    affinities, max_score = None, MAX_VALLEY_SCORE
    if is_complete:
        log_odds = log_joint[1:] - log_joint[components[rows] + 1, np.arange(len(rows))]
        affinities = np.maximum.reduceat(log_odds, np.minimum(starts[:-1], len(rows) - 1), axis=1)
        affinities, max_score = np.maximum(affinities, affinities.T), np.inf
    merges = agglomerate(
        log_joint[1:],
        log_joint[0],
        weights,
        starts,
        sizes,
        isolated_score=MAX_VALLEY_SCORE,
        max_score=max_score,
    )
    return MergeTree(components, sizes, merges, affinities)


@kernel
def _find_cluster_nodes(sizes: np.ndarray, merges: Merges) -> np.ndarray:
    """Return whether the subtree under each merge could be a cluster. It overwrites `sizes`."""
    squared_sizes, is_cluster = sizes**2, np.zeros(len(merges.scores), np.bool_)
    max_scores, score_sums, weight_sums = np.zeros((3, len(sizes)))
    for step, (kept, removed) in enumerate(merges.pairs):
        # A valley counts in proportion to the typical component on its smaller side.
        weight = min(squared_sizes[kept] / sizes[kept], squared_sizes[removed] / sizes[removed])
        max_scores[kept] = max(max_scores[kept], max_scores[removed], merges.scores[step])
        # Groups that overlap heavily have one mode, so a weak valley between them is noise.
        score_sums[kept] += score_sums[removed] + weight * merges.scores[step] * merges.is_distinct[step]
        weight_sums[kept] += weight_sums[removed] + weight
        sizes[kept] += sizes[removed]
        squared_sizes[kept] += squared_sizes[removed]
        threshold = MAX_MEAN_SCORE * max(1 - squared_sizes[kept] / sizes[kept] ** 2, 0.5)
        is_cluster[step] = (
            max_scores[kept] < MAX_VALLEY_SCORE and score_sums[kept] < threshold * weight_sums[kept]
        )
    return is_cluster


@kernel
def _label_components(component_count: int, pairs: np.ndarray, is_cluster: np.ndarray) -> np.ndarray:
    labels, label_count = np.full(component_count, -1), 0
    # From the root down, so that a group inherits the label of the largest cluster that contains it.
    for step in range(len(pairs) - 1, -1, -1):
        kept, removed = pairs[step]
        if labels[kept] < 0 and is_cluster[step]:
            labels[kept], label_count = label_count, label_count + 1
        labels[removed] = labels[kept]
    for component in range(component_count):
        if labels[component] < 0:
            labels[component], label_count = label_count, label_count + 1
    return labels
