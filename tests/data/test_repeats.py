"""Which identical rows are sampled as separate observations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crp_pymc.data.repeats import find_repeats


def find(x, weights=None):
    x = np.reshape(x, (len(x), -1))
    return find_repeats(
        (x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0), np.empty((len(x), 0)), weights, 100
    )


@pytest.mark.parametrize("step", [0.02, 0.1, 0.5, 1.5])
@pytest.mark.parametrize("shape", [(200, 1), (5_000, 1), (300, 2), (5_000, 2), (2_000, 4)])
def test_rounding_explains_its_own_repeats(shape, step):
    assert find((np.random.default_rng(0).normal(size=shape) / step).round()) is None


@pytest.mark.parametrize("column_count", [2, 20])
def test_copies_of_exact_rows_are_sampled_once(column_count):
    rng = np.random.default_rng(0)
    rows = np.append(np.arange(200), rng.integers(200, size=300))
    repeats = find(rng.normal(size=(200, column_count))[rows])
    np.testing.assert_array_equal(repeats.sources, np.arange(200))
    np.testing.assert_array_equal(repeats.frequencies, np.bincount(rows))
    np.testing.assert_array_equal(repeats.representatives, rows)


def test_one_exact_column_keeps_only_copies_that_its_smallest_gap_explains():
    repeats = find(np.repeat(np.random.default_rng(0).normal(size=200), 4))
    assert 200 <= len(repeats.sources) < 220


def test_a_few_values_off_the_grid_leave_its_repeats_explained():
    assert find(np.append(np.random.default_rng(0).normal(0, 1.5, 500).round(), [0.3, 0.5, -1.4])) is None


def test_one_heavily_copied_row_of_rounded_data_keeps_the_other_repeats():
    x = (3 * np.random.default_rng(0).normal(size=(500, 2))).round()
    repeats = find(np.vstack([x, np.tile(x[0], (300, 1))]))
    is_copied = (x == x[0]).all(axis=1)
    assert set(np.flatnonzero(~is_copied)) < set(repeats.sources) and len(repeats.sources) < 520


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 999), decimals=st.integers(0, 6), column_count=st.integers(1, 8))
def test_sampled_rows_carry_the_total_weight_and_match_their_input_rows(seed, decimals, column_count):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 3, (40, column_count)).round(decimals)[rng.integers(40, size=80)]
    weights = rng.choice([0, 0.3, 1, 2.5, 40], 80)
    sources, frequencies, representatives = find(x, weights)
    assert frequencies.sum() == pytest.approx(weights.sum())
    np.testing.assert_array_equal(representatives < 0, weights == 0)
    np.testing.assert_array_equal(x[sources[representatives]][weights > 0], x[weights > 0])
