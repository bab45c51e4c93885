"""Linear algebra for kernels, on matrices so small that a call to LAPACK costs more than its arithmetic."""

import math
from typing import Any

import numpy as np

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    ROW_WIDTH,
    broadcast_like,
    load_element,
    make_component_index,
    reduce_sum,
    store_element,
)

_EPSILON = float(np.finfo(float).eps)


@inline
def pad_size(size: int) -> int:
    """Round `size` up to whole spans of either width."""
    return -(-size // ROW_WIDTH) * ROW_WIDTH


@inner
def add_scaled(target: np.ndarray, multiplier: float, source: np.ndarray, size: int) -> None:
    """Add `multiplier` times `source` to `target`, in the first `size` entries."""
    for start in range(0, size - COMPONENT_WIDTH + 1, COMPONENT_WIDTH):
        span = make_component_index(start)
        target[span] = target[span] + multiplier * source[span]
    for j in range(size - size % COMPONENT_WIDTH, size):
        target[j] += multiplier * source[j]


@inner
def compute_dot(first: np.ndarray, second: np.ndarray, size: int) -> float:
    """Return the dot product of the first `size` entries."""
    totals = broadcast_like(0.0, make_component_index(0), 0)
    for start in range(0, size - COMPONENT_WIDTH + 1, COMPONENT_WIDTH):
        span = make_component_index(start)
        totals += first[span] * second[span]
    total = reduce_sum(totals)
    for j in range(size - size % COMPONENT_WIDTH, size):
        total += first[j] * second[j]
    return total


@inner
def factorize_cholesky(matrix: np.ndarray) -> None:
    """Overwrite a positive definite matrix with its lower Cholesky factor."""
    for j in range(len(matrix)):
        # Cancellation can make the pivot of a nearly singular matrix non-positive.
        pivot = max(matrix[j, j] - compute_dot(matrix[j], matrix[j], j), _EPSILON * matrix[j, j])
        matrix[j, j] = math.sqrt(pivot)
        for i in range(j + 1, len(matrix)):
            matrix[i, j] = (matrix[i, j] - compute_dot(matrix[i], matrix[j], j)) / matrix[j, j]
            matrix[j, i] = 0.0


@inner
def solve_lower(lower: np.ndarray, values: np.ndarray, column: Any) -> None:
    """Multiply a `column` of `values`, or a span of columns, by the inverse of `lower`."""
    for i in range(len(lower)):
        value = load_element(values, i, column)
        for j in range(i):
            value -= lower[i, j] * load_element(values, j, column)
        store_element(values, i, column, value * (1 / lower[i, i]))


@inner
def solve_transposed(lower: np.ndarray, values: np.ndarray, column: Any) -> None:
    """Like `solve_lower`, for the transpose of `lower`."""
    for i in range(len(lower) - 1, -1, -1):
        value = load_element(values, i, column)
        for j in range(i + 1, len(lower)):
            value -= lower[j, i] * load_element(values, j, column)
        store_element(values, i, column, value * (1 / lower[i, i]))
