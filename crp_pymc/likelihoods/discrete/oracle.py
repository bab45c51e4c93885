"""The marginal likelihood of every subset of a few rows, in NumPy. It shares no formula with the samplers."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from crp_pymc.likelihoods.discrete.blocks import Block, CountRows


def compute_subset_log_marginals(
    blocks: Sequence[Block], concentrations: np.ndarray, rows: CountRows
) -> np.ndarray:
    """Return the log probability of each subset of `rows` as one component, indexed by bit mask."""
    counts, exposures, start = rows.counts.toarray(), rows.exposures.toarray(), 0
    total = _sum_subsets(gammaln(exposures + 1).sum(axis=1) - gammaln(counts + 1).sum(axis=1))
    for block, concentration, exposure in zip(blocks, concentrations, exposures.T, strict=True):
        size, exposure = len(block.center), _sum_subsets(exposure)
        columns, start = counts[:, start : start + size], start + size
        if block.kind == "count":
            shape, rate = concentration + _sum_subsets(columns[:, 0]), concentration / block.center[0]
            total += gammaln(shape) - shape * np.log(rate + exposure)
            total -= gammaln(concentration) - concentration * np.log(rate)
            continue
        total += gammaln(concentration * size) - gammaln(concentration * size + exposure)
        for feature in np.flatnonzero(columns.any(axis=0)):
            prior = concentration * size * block.center[feature]
            total += gammaln(prior + _sum_subsets(columns[:, feature])) - gammaln(prior)
    return total


def _sum_subsets(values: np.ndarray) -> np.ndarray:
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums
