"""The discrete implementations of `ComponentPosteriors` and `Components`, which document their methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crp_pymc._numba.jit import kernel
from crp_pymc._numba.simd import COMPONENT_WIDTH, make_component_index
from crp_pymc.likelihoods.discrete.blocks import Block, CountRows, compute_block_starts
from crp_pymc.likelihoods.discrete.posterior import DiscretePosterior, DiscreteRows
from crp_pymc.likelihoods.protocol import Generator

_MAX_POISSON_RATE = 1e15


@dataclass(frozen=True)
class PreparedRows:
    """The same rows for NumPy and for compiled code."""

    matrices: CountRows
    compiled: DiscreteRows


@dataclass(frozen=True)
class DiscreteComponents:
    """Components whose `means` are each feature's probability or rate, shape (components, features).

    `totals` are the multinomial totals of the data, from which those of new rows are drawn.
    """

    blocks: Sequence[Block]
    means: np.ndarray
    totals: np.ndarray

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Those of the features in a row whose totals are 1."""
        owners = np.repeat(np.arange(len(self.blocks)), np.diff(compute_block_starts(self.blocks)))
        has_total = np.array([block.kind != "count" for block in self.blocks])[owners[first]]
        shares_total = has_total & (owners[first] == owners[second])
        return self.means[:, first] * ((first == second) - shares_total * self.means[:, second])

    def draw_rows(self, counts: np.ndarray, rng: Generator) -> np.ndarray:
        """Return a column for each categorical or count block, followed by the multinomial columns."""
        labels, columns = np.repeat(np.arange(len(counts)), counts), []
        tables = np.split(self.means, compute_block_starts(self.blocks)[1:-1], axis=1)
        for block, table in zip(self.blocks, tables, strict=True):
            if block.kind == "count":
                columns.append(rng.poisson(np.minimum(table[labels], _MAX_POISSON_RATE)))
            elif block.kind == "categorical":
                # One search serves all components: component k's cumulative probabilities span (k, k + 1].
                indices = table.cumsum().searchsorted(labels + rng.random(len(labels)), "right")
                columns.append(np.clip(indices - labels * table.shape[1], 0, table.shape[1] - 1)[:, None])
            else:
                totals = np.split(rng.choice(self.totals, len(labels)), counts.cumsum()[:-1])
                columns.append(np.vstack([*map(rng.multinomial, totals, table, strict=True)]))
        return np.hstack(columns, dtype=float)

    def add_log_density(self, rows: PreparedRows, output: np.ndarray) -> None:
        is_count = np.array([block.kind == "count" for block in self.blocks])
        rates = self.means[:, compute_block_starts(self.blocks)[:-1]] * is_count
        log_means = np.log(np.maximum(self.means, np.finfo(float).tiny))
        log_density = rows.matrices.counts @ log_means.T - rows.matrices.exposures @ rates.T
        output[:, : len(log_density)] += log_density.T + rows.compiled.log_coefficients


class DiscretePosteriors:
    """The Dirichlet and Gamma posteriors of one draw's components."""

    def __init__(self, blocks: Sequence[Block], rows: PreparedRows) -> None:
        self._blocks, self._rows, self._slots = blocks, rows.compiled, np.zeros(0, np.int32)
        self._posterior = DiscretePosterior.empty(blocks, COMPONENT_WIDTH)
        totals = rows.matrices.exposures[:, [len(blocks) - 1]].data.astype(np.int64)
        self._totals = totals if totals.size else np.zeros(1, np.int64)

    def load(self, slots: np.ndarray, state: Mapping[str, Any], weights: np.ndarray | None = None) -> None:
        self._slots, self._slot_count = slots, int(slots.max(initial=0)) + 1
        if self._slot_count > self._posterior.statistics.shape[1]:
            span_count = 2 * self._slot_count // COMPONENT_WIDTH | 1
            self._posterior = DiscretePosterior.empty(self._blocks, span_count * COMPONENT_WIDTH)
        self._posterior.set_concentrations(state["concentration"])
        self._posterior.statistics.fill(0)
        _add_rows(self._posterior, self._rows, slots, np.ones(len(slots)) if weights is None else weights)

    def add_log_predictive(self, rows: PreparedRows, output: np.ndarray) -> None:
        indices = np.arange(len(rows.compiled.log_coefficients))
        _add_log_probabilities(self._posterior, rows.compiled, indices, self._slots[:0], output)

    def add_leave_one_out(self, output: np.ndarray, rows: np.ndarray | None = None) -> None:
        indices = np.arange(len(self._slots)) if rows is None else rows
        _add_log_probabilities(self._posterior, self._rows, indices, self._slots, output)

    def compute_means(self) -> np.ndarray:
        """Return the posterior mean of each feature's probability or rate, shape (K + 1, features)."""
        counts, exposures = self._compute_posterior_counts(np.arange(self._slot_count))
        return counts / np.repeat(exposures, np.diff(self._posterior.block_starts), axis=1)

    def sample_components(self, slots: np.ndarray, columns: Any, rng: Generator) -> DiscreteComponents:
        """Draw all the blocks, whatever `columns` is."""
        (counts, exposures), starts = self._compute_posterior_counts(slots), self._posterior.block_starts
        # The logarithm of a Gamma variable, which itself underflows if its shape is small.
        logs = np.log(rng.standard_gamma(counts + 1)) - rng.standard_exponential(counts.shape) / counts
        log_sums = np.logaddexp.reduceat(logs, starts[:-1], axis=1)
        log_divisors = np.where(self._posterior.is_count, np.log(exposures), log_sums)
        means = np.exp(logs - np.repeat(log_divisors, np.diff(starts), axis=1))
        return DiscreteComponents(self._blocks, means, self._totals)

    def _compute_posterior_counts(self, slots: np.ndarray) -> list[np.ndarray]:
        posterior = self._posterior
        return np.split(posterior.statistics[:, slots].T + posterior.prior, [posterior.feature_count], axis=1)


@kernel
def _add_rows(
    posterior: DiscretePosterior, rows: DiscreteRows, slots: np.ndarray, weights: np.ndarray
) -> None:
    for i in range(len(slots)):
        rows.add_row(posterior.statistics, slots[i], i, weights[i])


@kernel
def _add_log_probabilities(
    posterior: DiscretePosterior,
    rows: DiscreteRows,
    indices: np.ndarray,
    own_slots: np.ndarray,
    output: np.ndarray,
) -> None:
    """Exclude each row from its entry of `own_slots`, unless that is empty."""
    buffer = np.empty(COMPONENT_WIDTH)
    for start in range(0, len(output), COMPONENT_WIDTH):
        slots = make_component_index(start)
        for index, i in enumerate(indices):
            is_own = slots == (own_slots[i] if len(own_slots) else -1)
            buffer[make_component_index(0)] = posterior.compute_log_probability(rows, i, slots, is_own)
            for k in range(start, min(start + COMPONENT_WIDTH, len(output))):
                output[k, index] += buffer[k - start]
