"""Minimize the expected loss over many clusters, by block coordinate descent.

The tables of `minimize_loss` grow with the square of the number of clusters. But the loss is a sum over
clusters, so the rows of any block of clusters can be repartitioned without regard to the other rows.
"""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from crp_pymc.posterior.clustering.contingency import compare_with_draws
from crp_pymc.posterior.clustering.losses import Loss
from crp_pymc.posterior.clustering.search import minimize_loss
from crp_pymc.posterior.clustering.signatures import LabelSignatures

_MAX_UNBLOCKED_CLUSTERS = 64
_BLOCK_CLUSTERS = 24
_LINK_DRAWS = 32
_MAX_PASSES = 6


def find_best_partition(signatures: LabelSignatures, loss: Loss, max_clusters: int) -> np.ndarray:
    """Return each signature's label in the best partition found, of at most `max_clusters` clusters."""
    k = signatures.k
    start_draw = np.argsort(k, kind="stable")[len(k) // 2]
    if not _MAX_UNBLOCKED_CLUSTERS < k[start_draw] <= max_clusters:
        return minimize_loss(signatures, loss, max_clusters).slots
    labels = signatures.labels[:, start_draw].astype(np.int64)
    link_draws = signatures.select_draws(np.arange(0, len(k), -(-len(k) // _LINK_DRAWS)))
    last_blocks = labels.copy()
    for _ in range(_MAX_PASSES):
        has_improved = False
        for members in _form_blocks(link_draws, labels, last_blocks, loss):
            spare_count = max_clusters - int(np.count_nonzero(np.bincount(labels)))
            has_improved |= _optimize_block(signatures, labels, members, spare_count, loss)
            last_blocks[members] = last_blocks.max() + 1
        labels = np.unique(labels, return_inverse=True)[1]
        if not has_improved:
            break
    return labels


def _form_blocks(
    signatures: LabelSignatures, labels: np.ndarray, last_blocks: np.ndarray, loss: Loss
) -> list[np.ndarray]:
    """Group the clusters that exchange the most rows, first those that were last in different blocks."""
    cluster_count = int(labels.max()) + 1
    matches = compare_with_draws(signatures, labels, loss).matches[signatures.starts[:-1] + signatures.labels]
    pair_codes = np.minimum(matches, labels[:, None]) * cluster_count + np.maximum(matches, labels[:, None])
    codes, counts = np.unique(pair_codes[matches != labels[:, None]], return_counts=True)
    first, second = np.divmod(codes, cluster_count)
    cluster_blocks = np.empty(cluster_count, np.int64)
    cluster_blocks[labels] = last_blocks
    groups = DisjointSet(range(cluster_count))
    for link in np.lexsort((-counts, cluster_blocks[first] == cluster_blocks[second])):
        one, other = int(first[link]), int(second[link])
        if groups.subset_size(one) + groups.subset_size(other) <= _BLOCK_CLUSTERS:
            groups.merge(one, other)
    is_new = np.bincount(cluster_blocks)[cluster_blocks] == 1
    blocks: list[list[int]] = [[]]
    for group in map(sorted, groups.subsets()):
        if is_new[group].any() or np.ptp(cluster_blocks[group]):
            if len(blocks[-1]) + len(group) > _BLOCK_CLUSTERS:
                blocks.append([])
            blocks[-1] += group
    return [np.flatnonzero(np.isin(labels, block)) for block in blocks if block]


def _optimize_block(
    signatures: LabelSignatures, labels: np.ndarray, members: np.ndarray, spare_count: int, loss: Loss
) -> bool:
    """Repartition `members` in place, with up to `spare_count` more clusters. Return whether that helped."""
    block, current = signatures.select_signatures(members), np.unique(labels[members], return_inverse=True)[1]
    cluster_count = int(current.max()) + 1
    proposal = minimize_loss(block, loss, cluster_count + min(spare_count, _BLOCK_CLUSTERS)).slots
    before, after = (compare_with_draws(block, z, loss).distances.mean() for z in (current, proposal))
    if after >= before * (1 - 1e-12):
        return False
    labels[members] = labels.max() + 1 + proposal
    return True
