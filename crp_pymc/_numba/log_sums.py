"""Running sums of numbers in log space."""

import math
from typing import Any

from crp_pymc._numba.jit import inline
from crp_pymc._numba.simd import maximum, minimum, reduce_max, reduce_sum, where
from crp_pymc._numba.simd_math import exp


@inline
def add_log(max_log: Any, total: Any, log_term: Any) -> tuple[Any, Any]:
    """Add exp(log_term) to ``total * exp(max_log)`` in each lane, and return the updated pair."""
    ratio = exp(minimum(log_term - max_log, max_log - log_term))
    return maximum(log_term, max_log), where(max_log < log_term, total * ratio + 1.0, total + ratio)


@inline
def reduce_log_sum(max_log: Any, total: Any) -> float:
    """Return the log of the sum of ``total * exp(max_log)`` over the lanes."""
    overall_max = reduce_max(max_log)
    return overall_max + math.log(reduce_sum(total * exp(max_log - overall_max)))
