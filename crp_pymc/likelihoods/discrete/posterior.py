"""The conjugate posterior of each component's discrete blocks, with its parameters integrated out.

With (x)_c the rising factorial, s a feature's prior plus observed count and e a block's prior plus observed
exposure, a new row's probability in one block is proportional to

    categorical, multinomial    prod over features of (s)_count / (e)_total
    count                       (s)_count e^s / (e + 1)^(s + count)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.simd import (
    allocate_aligned,
    binary_exponent,
    binary_mantissa,
    broadcast_like,
    load_element,
    store_element,
)
from crp_pymc._numba.simd_math import LOG_2, log
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.discrete.blocks import (
    Block,
    CountRows,
    compute_block_starts,
    compute_log_coefficients,
    compute_unit_prior,
)
from crp_pymc.likelihoods.protocol import Lanes, Span

# Rising factorials of at most this many factors are multiplied out, and a product is rescaled before it has
# so many factors that it could overflow.
_MAX_FACTORS, _RESCALING_INTERVAL = 4, 12
_STIRLING_SHIFT = 8


@dataclass(eq=False)
class SparseRows(Struct):
    """A matrix in compressed sparse row format. Unsigned indices avoid numba's test for negative ones.

    Each row's entries of value 1 come first, up to its entry of `unit_stops`.
    """

    starts: np.ndarray
    unit_stops: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def from_csr(cls, matrix: sparse.csr_array, offset: int = 0) -> Self:
        """Convert `matrix`, and add `offset` to its column indices."""
        starts, is_unit = matrix.indptr, matrix.data == 1
        unit_stops = starts[:-1] + np.diff(np.append(0, is_unit.cumsum())[starts])
        order = np.argsort(
            np.repeat(2 * np.arange(len(unit_stops)), np.diff(starts)) - is_unit, kind="stable"
        )
        indices, values = (matrix.indices[order] + offset).astype(np.uint32), matrix.data[order].astype(float)
        return cls(starts.astype(np.uint64), unit_stops.astype(np.uint64), indices, values)


@dataclass(eq=False)
class DiscreteRows(Struct):
    """Rows whose indices are those of `DiscretePosterior.statistics`.

    Attributes
    ----------
    counts : SparseRows
        The features' nonzero counts.
    totals : SparseRows
        The exposures of the categorical and multinomial blocks.
    poisson : SparseRows
        The observed cells of the count columns, zeros included, at the index of their exposure.
    """

    counts: SparseRows
    totals: SparseRows
    poisson: SparseRows
    log_coefficients: np.ndarray

    @classmethod
    def from_count_rows(cls, blocks: Sequence[Block], rows: CountRows) -> Self:
        """Convert `rows`."""
        starts, is_count = compute_block_starts(blocks), np.array([b.kind == "count" for b in blocks])
        totals, poisson = rows.exposures.copy(), rows.exposures.copy()
        for matrix, is_kept in ((totals, ~is_count), (poisson, is_count)):
            matrix.data *= is_kept[matrix.indices]
            matrix.eliminate_zeros()
        if poisson.nnz:
            row_indices = np.repeat(np.arange(poisson.shape[0]), np.diff(poisson.indptr))
            poisson.data = rows.counts[row_indices, starts[poisson.indices]]
        totals, poisson = (SparseRows.from_csr(matrix, starts[-1]) for matrix in (totals, poisson))
        return cls(SparseRows.from_csr(rows.counts), totals, poisson, compute_log_coefficients(rows))

    @inner
    def add_row(self, statistics: np.ndarray, k: int, i: int, weight: float) -> None:
        """Add `weight` times row i to column k of `statistics`."""
        row = np.uintp(i)
        for entries in (self.counts, self.totals):
            for entry in range(entries.starts[row], entries.starts[np.uintp(i + 1)]):
                index, change = entries.indices[entry], weight * entries.values[entry]
                store_element(statistics, index, k, load_element(statistics, index, k) + change)
        for entry in range(self.poisson.starts[row], self.poisson.starts[np.uintp(i + 1)]):
            index = self.poisson.indices[entry]
            store_element(statistics, index, k, load_element(statistics, index, k) + weight)


@dataclass(eq=False)
class DiscretePosterior(Struct):
    """Each slot's statistics, and the prior.

    Attributes
    ----------
    statistics : array of shape (features + blocks, slots)
        Each feature's count, and then each block's exposure. Slots are the last axis, for spans.
    prior, unit_prior : arrays of shape (features + blocks,)
        The prior's counts and exposures: at the current concentrations, and at 1.
    block_starts : array of shape (blocks + 1,)
    is_count : array of bool, shape (blocks,)
    """

    statistics: np.ndarray
    prior: np.ndarray
    unit_prior: np.ndarray
    feature_count: int
    block_starts: np.ndarray
    is_count: np.ndarray

    @classmethod
    def empty(cls, blocks: Sequence[Block], slot_count: int, *subclass_fields: object) -> Self:
        """Allocate empty slots. Set the prior with `set_concentrations`."""
        prior, starts = compute_unit_prior(blocks), compute_block_starts(blocks)
        fields: list = [
            allocate_aligned(len(prior), slot_count),
            prior.copy(),
            prior,
            int(starts[-1]),
            starts,
        ]
        fields += [np.array([block.kind == "count" for block in blocks]), *subclass_fields]
        return cls(*fields)

    def set_concentrations(self, concentrations: np.ndarray) -> None:
        """Set the prior of every block."""
        by_feature = np.repeat(concentrations, np.diff(self.block_starts))
        self.prior[:] = self.unit_prior * np.append(by_feature, concentrations)

    @inner
    def compute_log_probability(self, rows: DiscreteRows, i: int, slots: Span, is_own: Lanes) -> Lanes:
        """Return the log predictive probability of row i, which is first removed where `is_own` is 1."""
        total = self._compute_log_rising_product(rows.counts, i, slots, is_own) + rows.log_coefficients[i]
        total -= self._compute_log_rising_product(rows.totals, i, slots, is_own)
        for entry in range(rows.poisson.starts[np.uintp(i)], rows.poisson.starts[np.uintp(i + 1)]):
            index, count = rows.poisson.indices[entry], rows.poisson.values[entry]
            feature = self.block_starts[index - self.feature_count]
            shape = (load_element(self.statistics, feature, slots) - is_own * count) + self.prior[feature]
            rate = (load_element(self.statistics, index, slots) - is_own) + self.prior[index]
            total += shape * log(rate / (rate + 1.0)) - count * log(rate + 1.0)
        return total

    @inline
    def _compute_log_rising_product(self, entries: SparseRows, i: int, slots: Span, is_own: Lanes) -> Lanes:
        product, total, factor_count = broadcast_like(1.0, slots, 0), broadcast_like(0.0, slots, 0), 0.0
        start, unit_stop = entries.starts[np.uintp(i)], entries.unit_stops[np.uintp(i)]
        # Categorical cells take this loop, whose partial products are independent and have no branch.
        while start < unit_stop:
            partial, stop = (
                broadcast_like(1.0, slots, 0),
                min(start + np.uintp(_RESCALING_INTERVAL), unit_stop),
            )
            for entry in range(start, stop):
                index = entries.indices[entry]
                partial *= (load_element(self.statistics, index, slots) - is_own) + self.prior[index]
            product, start = product * partial, stop
            total += LOG_2 * binary_exponent(product)
            product = binary_mantissa(product)
        for entry in range(unit_stop, entries.starts[np.uintp(i + 1)]):
            index, count = entries.indices[entry], entries.values[entry]
            base = (load_element(self.statistics, index, slots) - is_own * count) + self.prior[index]
            if count > _MAX_FACTORS:
                total += compute_log_rising_factorial(base, count)
            else:
                for step in range(int(count)):
                    product *= base + step
            factor_count += count
            if factor_count >= _RESCALING_INTERVAL:
                total += LOG_2 * binary_exponent(product)
                product, factor_count = binary_mantissa(product), 0.0
        return total + log(product)

    @inner
    def compute_block_log_marginal(self, block: int, slots: Span) -> Lanes:
        """Return each slot's log marginal likelihood in one block, without the rows' coefficients."""
        zero = total = broadcast_like(0.0, slots, 0)
        for feature in range(self.block_starts[block], self.block_starts[block + 1]):
            counts = load_element(self.statistics, feature, slots)
            total += compute_log_rising_factorial(zero + self.prior[feature], counts)
        if self.is_count[block]:
            return total + self.compute_rate_terms(block, slots)
        index = self.feature_count + block
        exposure = load_element(self.statistics, index, slots)
        return total - compute_log_rising_factorial(zero + self.prior[index], exposure)

    @inner
    def compute_rate_terms(self, block: int, slots: Span) -> Lanes:
        """Return the terms of a count block's log marginal likelihood that depend on its exposure."""
        index, feature = self.feature_count + block, self.block_starts[block]
        rate = self.prior[index] + load_element(self.statistics, index, slots)
        prior_term = self.prior[feature] * log(self.prior[index] / rate)
        return prior_term - load_element(self.statistics, feature, slots) * log(rate)


@inner
def compute_log_rising_factorial(x: Lanes, count: Any) -> Lanes:
    """Return log Gamma(x + count) - log Gamma(x), by Stirling's series after a shift of the argument."""
    end = x + count
    numerator, denominator = x, end
    for step in range(1, _STIRLING_SHIFT):
        numerator, denominator = numerator * (x + step), denominator * (end + step)
    x, end = x + _STIRLING_SHIFT, end + _STIRLING_SHIFT
    leading = (x - 0.5) * log(end / x) + count * (log(end) - 1.0)
    return leading + (_compute_stirling_tail(end) - _compute_stirling_tail(x)) + log(numerator / denominator)


@inline
def _compute_stirling_tail(x: Lanes) -> Lanes:
    inverse = 1.0 / x
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))
