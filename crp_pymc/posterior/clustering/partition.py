"""The partition of least expected loss, given any draws of labels."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from crp_pymc._numba.jit import kernel
from crp_pymc.posterior.clustering.blocks import find_best_partition
from crp_pymc.posterior.clustering.contingency import DrawComparison, compare_with_draws
from crp_pymc.posterior.clustering.credible_ball import Bound, CredibleBall, find_bounding_draws
from crp_pymc.posterior.clustering.losses import find_loss
from crp_pymc.posterior.clustering.search import rank_by_size
from crp_pymc.posterior.clustering.signatures import LabelSignatures, collect_signatures

DEFAULT_MAX_CLUSTERS = 32
_MAX_TOTAL_WEIGHT = 2**20
_CHUNK_CELLS = 2**20
_MAX_CANDIDATE_DRAWS = 50


class PartitionEstimate:
    """The best partition for label draws `z` of shape (draws, n). See `Clustering` for the methods.

    A row with `weights` counts in the loss as that many rows, and at least as one.

    Attributes
    ----------
    signatures : LabelSignatures
    row_signatures, labels : arrays of shape (n,)
    requested_count : int or None
        The argument `n_clusters`.
    max_clusters : int
    is_at_limit : bool
        Whether `max_clusters` may have kept the loss from being lower.
    """

    def __init__(
        self,
        z: np.ndarray,
        loss: str,
        *,
        max_clusters: int | None,
        n_clusters: int | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self._loss, self.requested_count = find_loss(loss), n_clusters
        self.signatures, self.row_signatures = collect_signatures(z)
        if weights is not None:
            # The search counts whole rows, in tables as long as their total.
            counts = np.maximum(
                np.rint(weights * min(1, max(_MAX_TOTAL_WEIGHT, len(weights)) / weights.sum())), 1
            )
            self.signatures = self.signatures._replace(
                weights=np.bincount(self.row_signatures, counts).astype(np.int64)
            )
        max_k = int(self.signatures.k.max())
        if n_clusters is not None and n_clusters > max_k:
            raise ValueError(
                f"n_clusters={n_clusters} exceeds the number of components, which is at most {max_k} in "
                "these draws. Lower `n_clusters`."
            )
        self.max_clusters = int(n_clusters or max_clusters or max(DEFAULT_MAX_CLUSTERS, max_k))
        # The variation of information can meet a given number with clusters of a few stray rows.
        search_loss = self._loss if n_clusters is None else find_loss("binder")
        labels = find_best_partition(self.signatures, search_loss, self.max_clusters)
        cluster_count = np.count_nonzero(np.bincount(labels))
        if n_clusters is not None and cluster_count < n_clusters:
            labels = self._find_best_draw(n_clusters)
        self._set_labels(labels)
        self.is_at_limit = n_clusters is None and cluster_count == self.max_clusters

    def _set_labels(self, signature_labels: np.ndarray) -> None:
        self._signature_labels = rank_by_size(signature_labels, self.signatures.weights)[signature_labels]
        self.labels = self._signature_labels[self.row_signatures].astype(np.int64, copy=False)

    def remove_unsupported_clusters(self) -> None:
        """Remove each cluster that is the most probable one for none of its rows, and reassign those rows.

        The loss can be lowest with a row alone if the draws divide it evenly among several clusters.
        """
        labels = self._signature_labels
        most_probable = np.concatenate([votes.argmax(axis=1) for _, votes in self._iter_vote_fractions()])
        is_supported = np.bincount(labels, most_probable == labels) > 0
        is_moved = ~is_supported[labels] & is_supported[most_probable]
        if is_moved.any():
            self._set_labels(np.where(is_moved, most_probable, labels))
            self.is_at_limit = False
            del self.comparison

    @cached_property
    def comparison(self) -> DrawComparison:
        """The distances to the draws, and the matching of their clusters."""
        return compare_with_draws(self.signatures, self._signature_labels, self._loss)

    def compute_probabilities(self) -> np.ndarray:
        probabilities = [
            fractions[np.arange(len(fractions)), self._signature_labels[chunk]]
            for chunk, fractions in self._iter_vote_fractions()
        ]
        return np.concatenate(probabilities)[self.row_signatures]

    def compute_membership(self) -> np.ndarray:
        return np.concatenate([fractions for _, fractions in self._iter_vote_fractions()])[
            self.row_signatures
        ]

    def compute_credible_ball(self, prob: float) -> CredibleBall:
        draws = find_bounding_draws(self.comparison.distances, self.signatures.k, prob)
        horizontal, upper, lower = map(self._create_bound, draws)
        return CredibleBall(prob, horizontal.distance, horizontal, upper, lower)

    def iter_matched_labels(self) -> Iterator[np.ndarray]:
        for draw, start in enumerate(self.signatures.starts[:-1]):
            yield self.comparison.matches[start:][self.signatures.labels[:, draw]][self.row_signatures]

    def count_large_clusters(self, min_size: int) -> float:
        """Return the mean number of clusters in a draw that have at least `min_size` rows."""
        return np.count_nonzero(self.comparison.cell_sizes >= min_size) / len(self.signatures.k)

    def _find_best_draw(self, cluster_count: int) -> np.ndarray:
        """Return the draw of least expected loss, among some that have `cluster_count` clusters."""
        draws = np.flatnonzero(self.signatures.k == cluster_count)
        candidates = self.signatures.labels[:, draws[:: -(-len(draws) // _MAX_CANDIDATE_DRAWS)]].T.astype(
            np.int64
        )
        return min(
            candidates, key=lambda z: compare_with_draws(self.signatures, z, self._loss).distances.sum()
        )

    def _iter_vote_fractions(self) -> Iterator[tuple[slice, np.ndarray]]:
        signature_count, draw_count = self.signatures.labels.shape
        cluster_count = int(self._signature_labels.max()) + 1
        chunk_size = 1 + _CHUNK_CELLS // cluster_count
        for start in range(0, signature_count, chunk_size):
            votes = np.zeros((min(chunk_size, signature_count - start), cluster_count), np.int32)
            _count_votes(self.signatures, start, self.comparison.matches, votes)
            yield slice(start, start + len(votes)), votes / draw_count

    def _create_bound(self, draw: int) -> Bound:
        labels = self.signatures.labels[:, draw][self.row_signatures]
        distance = float(self.comparison.distances[draw])
        return Bound(rank_by_size(labels)[labels], int(self.signatures.k[draw]), distance)


@kernel
def _count_votes(signatures: LabelSignatures, first: int, matches: np.ndarray, votes: np.ndarray) -> None:
    for i in range(len(votes)):
        for draw in range(signatures.labels.shape[1]):
            votes[i, matches[signatures.starts[draw] + signatures.labels[first + i, draw]]] += 1
