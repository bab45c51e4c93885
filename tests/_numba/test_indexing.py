"""Vector loads, stores and gathers, with and without bounds checks."""

import numba
import numpy as np
import pytest

from crp_pymc._numba import simd
from crp_pymc._numba.gather import GATHER_WIDTH, sum_gathered_rows
from crp_pymc._numba.log_sums import add_log, reduce_log_sum
from crp_pymc._numba.simd import COMPONENT_WIDTH, ROW_WIDTH


def copy_span(source, source_start, target, target_row, target_start):
    lanes = source[simd.make_component_index(source_start)]
    simd.store_element(target, target_row, simd.make_component_index(target_start), lanes)


def gather_rows(steps, starts, labels, totals):
    sum_gathered_rows(steps, starts, labels, totals)


copy_span_checked, gather_rows_checked = map(numba.njit(boundscheck=True), (copy_span, gather_rows))


@numba.njit
def reduce_row(matrix, size):
    span = simd.make_row_index(0)
    lanes = simd.load_element(matrix, 1, span)
    max_log, total = add_log(lanes, simd.broadcast_like(1.0, span, 0), 2 * lanes)
    masked_sum = simd.reduce_sum(simd.where(span < size, lanes, 0.0))
    return masked_sum, simd.reduce_max(simd.minimum(lanes, 0.5)), reduce_log_sum(max_log, total)


def test_lane_arithmetic_matches_numpy():
    matrix = np.random.default_rng(0).normal(size=(2, ROW_WIDTH))
    row = matrix[1]
    expected = row[:5].sum(), min(row.max(), 0.5), np.logaddexp.reduce([*row, *2 * row])
    np.testing.assert_allclose(reduce_row(matrix, 5), expected, rtol=1e-13)


def test_allocations_are_aligned():
    assert all(simd.allocate_aligned(3, size).ctypes.data % 64 == 0 for size in range(1, 20))


def test_a_span_may_end_at_the_last_element():
    source, target = np.arange(COMPONENT_WIDTH + 1.0), np.zeros((2, COMPONENT_WIDTH + 2))
    copy_span_checked(source, 1, target, 1, 2)
    np.testing.assert_array_equal(target, [np.zeros(COMPONENT_WIDTH + 2), [0, *source]])


@pytest.mark.parametrize("indices", [(1, 0, 0), (-1, 0, 0), (0, 2, 0), (0, 0, 1)])
def test_bounds_checks_cover_every_lane(indices):
    with pytest.raises(IndexError):
        copy_span_checked(np.zeros(COMPONENT_WIDTH), indices[0], np.zeros((2, COMPONENT_WIDTH)), *indices[1:])


def test_gathered_rows_are_summed_without_overflow():
    steps = np.random.default_rng(0).integers(2**31, 2**32, (9, GATHER_WIDTH), dtype=np.uint32)
    starts, labels = np.array([0, 3, 5, 9], np.uint32), np.array([2, 0, 3], np.uint8)
    totals = np.zeros(GATHER_WIDTH, np.int64)
    gather_rows_checked(steps, starts, labels, totals)
    np.testing.assert_array_equal(totals, steps[starts[:-1] + labels].sum(axis=0))
    with pytest.raises(IndexError):
        gather_rows_checked(steps, starts, labels + 1, totals)
