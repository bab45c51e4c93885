"""The exact posterior of K for a few rows, by summing over every partition."""

import math

import numpy as np
import pandas as pd
from scipy.special import gammaln, logsumexp

from crp_pymc._numba.jit import kernel
from crp_pymc.specification.problem import Problem

MAX_ROWS = 18


def exact_k(problem: Problem) -> pd.Series:
    """Return the exact posterior of K.

    Parameters
    ----------
    problem : Problem
        At most 18 rows of exact values, and a fixed base. alpha may be learned.

    Returns
    -------
    pandas.Series
        P(K = k | data), indexed by k = 1..n. ``attrs["log_evidence"]`` is the log density of the data,
        in their own units.
    """
    _check_row_count(problem)
    n, offset = problem.n, problem.partition.size_offset
    log_v = problem.partition.compute_log_v(n, n)
    # Moving V's trend into the components' weights keeps an extreme alpha from underflowing the sums.
    log_trend = (log_v[-1] - log_v[0]) / max(n - 1, 1)
    sizes = np.bitwise_count(np.arange(2**n)).clip(min=1)
    log_weight = sum(part.compute_subset_log_marginals() for part in problem.parts.values())
    _check_no_latent_values(problem)
    log_weight += gammaln(sizes + offset) - gammaln(1 + offset) + log_trend
    log_joint = _sum_over_partitions(log_weight, n) + log_v - log_trend * np.arange(1, n + 1)
    p = np.exp(log_joint - log_joint.max())
    posterior = pd.Series(p / p.sum(), index=pd.RangeIndex(1, n + 1, name="K"), name="exact")
    posterior.attrs["log_evidence"] = float(
        logsumexp(log_joint) + problem.compute_log_jacobians(problem.values).sum()
    )
    return posterior


def _check_row_count(problem: Problem) -> None:
    if problem.n > MAX_ROWS:
        raise ValueError(
            f"exact_k handles at most {MAX_ROWS} rows, since its cost triples with each, and the data have "
            f"{problem.n:,}. Use sample_crp, or pass fewer rows."
        )


def _check_no_latent_values(problem: Problem) -> None:
    if problem.rounded.size:
        raise ValueError(
            f"exact_k needs exact values, and column {problem.columns[problem.rounded[0]]!r} is modeled as "
            "rounded. Pass resolution=0 to MixtureModel, or use sample_crp."
        )


@kernel
def _sum_over_partitions(log_weight: np.ndarray, n: int) -> np.ndarray:
    """For k = 1..n, return the log of the sum over partitions into k components of their weights' product.

    Subsets are bit masks. A partition of a subset is the component of its last row and a partition of what
    that leaves, so only the whole set and the subsets without row n are ever needed.
    """
    last_index = 1 << (n - 1)
    # The sum for subset s and k components is sums[s, k] * exp(log_scale[s]).
    sums, log_scale = np.zeros((last_index + 1, n + 1)), np.zeros(last_index + 1)
    sizes = np.zeros(last_index + 1, np.int64)
    sums[0, 0], last_row = 1.0, 1
    for slot in range(1, last_index + 1):
        if slot == 2 * last_row:
            last_row = slot
        subset = 2 * last_index - 1 if slot == last_index else slot
        others = subset ^ last_row
        sizes[slot] = sizes[others] + 1
        largest, remainder = log_weight[subset], others
        while remainder:
            largest = max(largest, log_weight[subset ^ remainder] + log_scale[remainder])
            remainder = (remainder - 1) & others
        log_scale[slot] = largest
        sums[slot, 1] = math.exp(log_weight[subset] - largest)
        remainder = others
        while remainder:
            factor = math.exp(log_weight[subset ^ remainder] + log_scale[remainder] - largest)
            for k in range(1, sizes[remainder] + 1):
                sums[slot, k + 1] += factor * sums[remainder, k]
            remainder = (remainder - 1) & others
    for k in range(1, n + 1):
        sums[last_index, k] = math.log(sums[last_index, k]) + log_scale[last_index]
    return sums[last_index, 1:]
