"""Compare one partition with every draw, in time and memory linear in the number of labels."""

from typing import NamedTuple

import numpy as np

from crp_pymc._numba.jit import kernel
from crp_pymc.posterior.clustering.losses import Loss
from crp_pymc.posterior.clustering.signatures import LabelSignatures


class DrawComparison(NamedTuple):
    """How a partition relates to the draws. A *cell* is one cluster of one draw.

    Attributes
    ----------
    distances : array of shape (draws,)
    cell_sizes : array of shape (cells,)
    matches : array of shape (cells,)
        The partition's cluster that has the most rows in each cell, or the first of those that tie.
    """

    distances: np.ndarray
    cell_sizes: np.ndarray
    matches: np.ndarray


def compare_with_draws(signatures: LabelSignatures, labels: np.ndarray, loss: Loss) -> DrawComparison:
    """Compare the partition that gives each signature its entry of `labels` with the draws."""
    sizes, n = np.bincount(labels, signatures.weights), int(signatures.weights.sum())
    order, stops = np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()
    cell_sizes, matches, overlap_terms = _sum_overlaps(signatures, order, stops, loss.term(np.arange(n + 1)))
    draw_terms = np.add.reduceat(loss.term(cell_sizes) - 2 * overlap_terms, signatures.starts[:-1])
    distances = np.maximum(loss.term(sizes).sum() + draw_terms, 0) / loss.normalizer(n)
    return DrawComparison(distances, cell_sizes, matches)


@kernel
def _sum_overlaps(
    signatures: LabelSignatures, order: np.ndarray, stops: np.ndarray, terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cell_count, start = signatures.starts[-1], 0
    overlaps, max_overlaps, cell_sizes, matches, visited = np.zeros((5, cell_count), np.int64)
    overlap_terms = np.zeros(cell_count)
    for cluster, stop in enumerate(stops):
        visited_count = 0
        for signature in order[start:stop]:
            for draw in range(signatures.labels.shape[1]):
                cell = np.uint64(signatures.starts[draw] + signatures.labels[signature, draw])
                if overlaps[cell] == 0:
                    visited[visited_count] = cell
                    visited_count += 1
                overlaps[cell] += signatures.weights[signature]
        for index in visited[:visited_count]:
            overlap, overlaps[index] = overlaps[index], 0
            overlap_terms[index] += terms[overlap]
            cell_sizes[index] += overlap
            if overlap > max_overlaps[index]:
                max_overlaps[index], matches[index] = overlap, cluster
        start = stop
    return cell_sizes.copy(), matches.copy(), overlap_terms
