"""Label draws rearranged by row, in a form that does not depend on how each draw numbers its clusters."""

from typing import NamedTuple

import numpy as np

from crp_pymc._numba.jit import inline, kernel
from crp_pymc._utils.memory import check_memory_requirement

_BLOCK_ROWS = 128
_MAX_LOOKUP_ENTRIES = 2**24
_GOLDEN_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class LabelSignatures(NamedTuple):
    """The distinct sequences of labels that rows take over the draws.

    A *cell* is one cluster of one draw. In draw s, signature h lies in cell ``starts[s] + labels[h, s]``.
    Under both of our losses some best partition keeps together the rows that share a signature.

    Attributes
    ----------
    labels : array of shape (signatures, draws)
        Each draw numbers its clusters from 0, in the order of their first rows.
    weights : array of shape (signatures,)
        How many rows share each signature.
    starts : array of shape (draws + 1,)
        The number of cells before each draw.
    """

    labels: np.ndarray
    weights: np.ndarray
    starts: np.ndarray

    @property
    def k(self) -> np.ndarray:
        """The number of clusters in each draw."""
        return np.diff(self.starts)

    def select_draws(self, draws: np.ndarray) -> LabelSignatures:
        """Keep only the given draws."""
        return LabelSignatures(self.labels.take(draws, axis=1), self.weights, _compute_starts(self.k[draws]))

    def select_signatures(self, indices: np.ndarray) -> LabelSignatures:
        """Keep only the given signatures, and the cells that hold them."""
        # Distinct signatures stay distinct and in order when each draw is renumbered.
        return collect_signatures(self.labels[indices].T)[0]._replace(weights=self.weights[indices])


def collect_signatures(z: np.ndarray) -> tuple[LabelSignatures, np.ndarray]:
    """Return the signatures in labels of shape (draws, n), and the signature of each row."""
    draws, n = z.shape
    label_count = int(z.max()) + 1
    if z.min() < 0 or draws * label_count > _MAX_LOOKUP_ENTRIES:
        z = np.array([np.unique(labels, return_inverse=True)[1].astype(np.int32) for labels in z])
        label_count = int(z.max()) + 1
    dtype = np.min_scalar_type(label_count - 1)
    check_memory_requirement(2 * z.size * dtype.itemsize, "Summarizing the partitions", "Lower `max_draws`.")

    # Padded, so that signatures can be hashed and compared eight bytes at a time.
    by_row = np.zeros((n, -(-draws // 8) * 8), dtype)
    k = np.zeros(draws, np.int64)
    _renumber_by_row(np.ascontiguousarray(z), np.full((draws, label_count), -1, np.int32), k, by_row)
    first_rows = np.empty(n, np.int64)
    _find_first_duplicates(by_row.view(np.uint64), np.full(2 << n.bit_length(), -1, np.int32), first_rows)
    is_first = first_rows == np.arange(n)
    row_signature = (np.cumsum(is_first) - 1)[first_rows]
    return LabelSignatures(
        by_row[is_first, :draws], np.bincount(row_signature), _compute_starts(k)
    ), row_signature


def _compute_starts(k: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(k)]).astype(np.uint32)


@kernel
def _renumber_by_row(z: np.ndarray, new_numbers: np.ndarray, k: np.ndarray, by_row: np.ndarray) -> None:
    draws, n = z.shape
    for start in range(0, n, _BLOCK_ROWS):
        for draw in range(draws):
            for offset in range(min(_BLOCK_ROWS, n - start)):
                row = np.uint64(start + offset)
                label = np.uint32(z[draw, row])
                number = new_numbers[draw, label]
                if number < 0:
                    number = new_numbers[draw, label] = k[draw]
                    k[draw] += 1
                by_row[row, draw] = number


@kernel
def _find_first_duplicates(words: np.ndarray, buckets: np.ndarray, first_rows: np.ndarray) -> None:
    """For each row of `words`, find the first row equal to it, through an open-addressed hash table."""
    mask = len(buckets) - 1
    for row in range(len(words)):
        digest = np.uint64(0)
        for word in range(words.shape[1]):
            digest = (digest ^ words[row, word]) * _GOLDEN_MULTIPLIER
            digest ^= digest >> np.uint64(32)
        bucket = np.int64((digest * _GOLDEN_MULTIPLIER) >> np.uint64(32)) & mask
        while buckets[bucket] >= 0 and not _are_rows_equal(words, row, buckets[bucket]):
            bucket = (bucket + 1) & mask
        if buckets[bucket] < 0:
            buckets[bucket] = row
        first_rows[row] = buckets[bucket]


@inline
def _are_rows_equal(words: np.ndarray, row: int, other: int) -> bool:
    word = 0
    while word < words.shape[1] and words[row, word] == words[other, word]:
        word += 1
    return word == words.shape[1]
