"""The discrete columns as blocks of count features, and their priors.

A categorical column is a multinomial with a total of 1, so each has a feature for each category. A count
column has one feature. With c a block's concentration and L its number of features:

    categorical, multinomial    probabilities ~ Dirichlet(c L center)
    count                       rate ~ Gamma(c, c / center)

A large c makes the components alike in that block. The blocks share the mean of log c, so that many
irrelevant columns together learn that they are irrelevant.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from crp_pymc.hyperpriors import Normal

MEAN_PRIOR = Normal(2.0, 4.0)
LOG_CONCENTRATION_SIGMA = 2.0
# Beyond this, differences of log-gamma functions lose their precision. The prior has 1e-7 of its mass there.
MAX_LOG_CONCENTRATION = 25.0
_PSEUDOCOUNT = 0.5

type BlockKind = Literal["categorical", "count", "multinomial"]


@dataclass(frozen=True, eq=False)
class Block:
    """One categorical or count column, or all the multinomial columns, which are the last block.

    Attributes
    ----------
    center : array
        The prior mean of a component's probabilities, or of its rate.
    """

    name: str
    kind: BlockKind
    center: np.ndarray


class CountRows(NamedTuple):
    """Rows of discrete cells. A missing cell has no entry in either matrix.

    Attributes
    ----------
    counts : csr_array of shape (n, features)
    exposures : csr_array of shape (n, blocks)
        The row's total in a categorical or multinomial block, and 1 in a count column.
    """

    counts: sparse.csr_array
    exposures: sparse.csr_array

    def select(self, rows: Any) -> CountRows:
        """Return the rows at these indices."""
        return CountRows(self.counts[rows], self.exposures[rows])


def encode_count_rows(blocks: Sequence[Block], cells: np.ndarray, multinomial: Any = None) -> CountRows:
    """Convert a column of `cells` for each categorical or count block, and the multinomial block's matrix.

    A cell holds a category's index, a count or NaN. A multinomial row with any NaN is missing as a whole,
    because its total is unknown.
    """
    simple = blocks[: cells.shape[1]]
    starts, is_count = compute_block_starts(simple), np.array([b.kind == "count" for b in simple], bool)
    is_observed = ~np.isnan(cells)
    values, row_starts = cells[is_observed], np.append(0, is_observed.sum(axis=1).cumsum())
    block_indices = np.nonzero(is_observed)[1]
    is_count = is_count[block_indices]
    features = starts[block_indices] + np.where(is_count, 0, values).astype(np.int64)
    exposures = sparse.csr_array((np.ones(len(values)), block_indices, row_starts), cells.shape)
    counts = sparse.csr_array(
        (np.where(is_count, values, 1.0), features, row_starts.copy()), (len(cells), starts[-1])
    )
    if multinomial is not None:
        multinomial = sparse.csr_array(multinomial, dtype=float, copy=True)
        totals = multinomial.sum(axis=1)
        multinomial.data[np.repeat(np.isnan(totals), np.diff(multinomial.indptr))] = 0
        counts = sparse.hstack([counts, multinomial], "csr")
        exposures = sparse.hstack([exposures, sparse.csr_array(np.nan_to_num(totals)[:, None])], "csr")
    counts.eliminate_zeros()
    return CountRows(counts, exposures)


def center_blocks(blocks: Sequence[Block], rows: CountRows, weights: np.ndarray) -> tuple[Block, ...]:
    """Return `blocks` with their priors centered on the smoothed frequencies or mean of `rows`."""
    starts, totals = compute_block_starts(blocks), weights @ rows.counts + _PSEUDOCOUNT
    exposures = weights @ rows.exposures + _PSEUDOCOUNT * np.diff(starts)
    return tuple(
        Block(block.name, block.kind, totals[starts[b] : starts[b + 1]] / exposures[b])
        for b, block in enumerate(blocks)
    )


def compute_block_starts(blocks: Sequence[Block]) -> np.ndarray:
    """Return the index of each block's first feature, followed by the number of features."""
    return np.cumsum([0, *(len(block.center) for block in blocks)])


def compute_unit_prior(blocks: Sequence[Block]) -> np.ndarray:
    """Return the prior's count of each feature, and then its exposure in each block, at concentration 1."""
    counts = [np.ones(1) if b.kind == "count" else len(b.center) * b.center for b in blocks]
    return np.concatenate(
        [*counts, [1 / b.center[0] if b.kind == "count" else len(b.center) for b in blocks]]
    )


def compute_log_coefficients(rows: CountRows) -> np.ndarray:
    """Return the log of each row's multinomial coefficient and Poisson factorials."""
    counts, exposures = rows.counts.copy(), rows.exposures.copy()
    for matrix in (counts, exposures):
        matrix.data = gammaln(matrix.data + 1)
    return exposures.sum(axis=1) - counts.sum(axis=1)
