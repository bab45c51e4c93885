"""Generalized Stirling numbers: the prior weight of all partitions with k components."""

import math

import numpy as np

from crp_pymc._numba.jit import kernel


@kernel
def compute_log_stirling(n: int, size_offset: float, max_k: int) -> np.ndarray:
    """Return log C(n, k) for k = 1..max_k.

    C(m + 1, k) = (m + k * size_offset) C(m, k) + C(m, k - 1). The recursion runs on the ratios
    C(m, k) / C(m, k - 1), which cannot overflow.
    """
    ratio, previous = np.zeros(max_k + 1), np.zeros(max_k + 1)
    ratio[1] = previous[1] = np.inf
    for m in range(1, n):
        ratio, previous = previous, ratio
        for k in range(2, min(m + 1, max_k) + 1):
            join_weight = m + k * size_offset
            ratio[k] = (join_weight * previous[k] + 1) / (join_weight - size_offset + 1 / previous[k - 1])
    result = np.empty(max_k)
    result[0] = math.lgamma(n + size_offset) - math.lgamma(1 + size_offset)
    for k in range(1, max_k):
        result[k] = result[k - 1] + math.log(ratio[k + 1])
    return result
