"""The discrete implementation of `CompiledLikelihood`, which documents its methods."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crp_pymc._numba.jit import inline, inner, lazy
from crp_pymc._numba.random import draw_log_gamma
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    ROW_WIDTH,
    allocate_aligned,
    broadcast_like,
    load_element,
    make_component_index,
    reduce_sum,
    store_element,
    where,
)
from crp_pymc._numba.simd_math import LOG_ZERO, log
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.discrete.hyperparameters import Concentrations, sample_concentrations
from crp_pymc.likelihoods.discrete.posterior import (
    DiscretePosterior,
    DiscreteRows,
    compute_log_rising_factorial,
)
from crp_pymc.likelihoods.protocol import PRIOR_SLOT, SPARE_SLOTS, Generator, Lanes, Span

# The rows of `CompiledDiscrete.gathered`.
_PRIOR, _COUNT, _SIGN = range(3)


@dataclass(eq=False)
class DiscreteWorkspace(Struct):
    """One thread's tile and staged changes.

    A table lookup vectorizes over slots, not over rows. So the first request for a slot scores the tile's
    rows in that slot's whole span, and later requests read the result.

    Attributes
    ----------
    tile_rows : array of int, shape (ROW_WIDTH + 1,)
        The tile's rows, followed by their number.
    scores : array of shape (ROW_WIDTH, slots)
    is_scored : array of bool
        By span.
    """

    tile_rows: np.ndarray
    scores: np.ndarray
    is_scored: np.ndarray
    column: np.ndarray
    staged_statistics: np.ndarray
    staged_sizes: np.ndarray

    @classmethod
    def empty(cls, slot_count: int, statistic_count: int) -> Self:
        """Allocate it."""
        tile = np.zeros(ROW_WIDTH + 1, np.int64), allocate_aligned(ROW_WIDTH, slot_count)
        buffers = np.zeros(slot_count // COMPONENT_WIDTH, bool), allocate_aligned(ROW_WIDTH)
        return cls(*tile, *buffers, allocate_aligned(statistic_count, slot_count), np.zeros(slot_count))

    @inline
    def mark_scored(self, k: int) -> int:
        """Mark slot k's span as scored, and return the number of the tile's rows that still need it."""
        was_scored, self.is_scored[k // COMPONENT_WIDTH] = self.is_scored[k // COMPONENT_WIDTH], True
        return 0 if was_scored else self.tile_rows[ROW_WIDTH]

    @inline
    def read_scores(self, k: int, lanes: Span) -> Lanes:
        """Return the tile's scores in slot k."""
        for lane in range(self.tile_rows[ROW_WIDTH]):
            self.column[np.uintp(lane)] = load_element(self.scores, lane, k)
        return self.column[lanes]


@dataclass(eq=False)
class CompiledDiscrete(DiscretePosterior):
    """Categorical, multinomial and Poisson components. Missing cells are summed out.

    Attributes
    ----------
    sizes : array of float
        Each slot's number of rows.
    parameters : array like `statistics`
        Each feature's log probability or log rate, and at a count column's exposure, minus its rate.
    gathered : array
        One slot's nonzero statistics, for its marginal likelihood.
    """

    rows: DiscreteRows
    concentrations: Concentrations
    sizes: np.ndarray
    parameters: np.ndarray
    workspace: DiscreteWorkspace
    gathered: np.ndarray
    has_latent_values: bool = False
    learns_hyperparameters: bool = False

    @inline
    def add_row(self, k: int, i: int, sign: int) -> None:
        self.sizes[np.uintp(k)] += sign
        self.rows.add_row(self.statistics, k, i, float(sign))

    @inner
    def add_slot(self, target: int, source: int) -> None:
        self.sizes[target] += self.sizes[source]
        for index in range(len(self.prior)):
            self.statistics[index, np.uintp(target)] += load_element(self.statistics, index, source)

    @inner
    def clear_slot(self, k: int) -> None:
        self.sizes[k] = 0.0
        for index in range(len(self.prior)):
            store_element(self.statistics, index, k, 0.0)

    @inline
    def stage_row(self, workspace: DiscreteWorkspace, k: int, i: int, sign: int) -> None:
        workspace.staged_sizes[np.uintp(k)] += sign
        self.rows.add_row(workspace.staged_statistics, k, i, float(sign))

    @inner
    def merge_staged_rows(self, workspace: DiscreteWorkspace, k: int) -> None:
        self.sizes[k], workspace.staged_sizes[k] = self.sizes[k] + workspace.staged_sizes[k], 0.0
        for index in range(len(self.prior)):
            self.statistics[index, np.uintp(k)] += load_element(workspace.staged_statistics, index, k)
            store_element(workspace.staged_statistics, index, k, 0.0)

    @inline
    def update_posterior(self, k: int) -> None:
        """The densities read the statistics directly."""

    @inline
    def update_all_posteriors(self) -> None:
        """The densities read the statistics directly."""

    @inline
    def _mask_empty_slots(self, slots: Span, sizes: Lanes, values: Lanes) -> Lanes:
        return where(sizes + (slots == PRIOR_SLOT), values, LOG_ZERO)

    @inline
    def compute_log_predictive(self, slots: Span, i: int) -> Lanes:
        return self.compute_leave_one_out(-1, slots, i)

    @inline
    def compute_leave_one_out(self, own_slot: int, slots: Span, i: int) -> Lanes:
        is_own = slots == own_slot
        log_probability = self.compute_log_probability(self.rows, i, slots, is_own)
        return self._mask_empty_slots(slots, self.sizes[slots] - is_own, log_probability)

    @inline
    def compute_tile_log_predictive(self, k: int, lanes: Span) -> Lanes:
        workspace, slots = self.workspace, make_component_index(k - k % COMPONENT_WIDTH)
        for lane in range(workspace.mark_scored(k)):
            scores = self.compute_log_predictive(slots, workspace.tile_rows[lane])
            store_element(workspace.scores, lane, slots, scores)
        return workspace.read_scores(k, lanes)

    @inner
    def compute_log_marginal(self, k: int) -> float:
        # For one slot, the lanes run over its statistics, of which a count of 0 adds nothing.
        gathered, size = self.gathered, 0
        slots = make_component_index(k - k % COMPONENT_WIDTH)
        total = broadcast_like(0.0, slots, 0)
        for index in range(len(self.prior)):
            block, count = index - self.feature_count, load_element(self.statistics, index, k)
            if block >= 0 and self.is_count[block]:
                total += where(slots == k, self.compute_rate_terms(block, slots), 0.0)
            else:
                store_element(gathered, _PRIOR, size, self.prior[index])
                store_element(gathered, _COUNT, size, count)
                store_element(gathered, _SIGN, size, 1.0 if block < 0 else -1.0)
                size += count != 0
        for start in range(0, size, COMPONENT_WIDTH):
            span = make_component_index(start)
            terms = compute_log_rising_factorial(
                load_element(gathered, _PRIOR, span), load_element(gathered, _COUNT, span)
            )
            total += where(span < size, load_element(gathered, _SIGN, span) * terms, 0.0)
        return reduce_sum(total)

    @inner
    def compute_log_affinity(self, slots: Span, k: int) -> Lanes:
        statistics, total = self.statistics, broadcast_like(0.0, slots, 0)
        for block in range(len(self.is_count)):
            index = self.feature_count + block
            inverse_exposure = 1.0 / (load_element(statistics, index, slots) + self.prior[index])
            for feature in range(self.block_starts[block], self.block_starts[block + 1]):
                mean = (load_element(statistics, feature, slots) + self.prior[feature]) * inverse_exposure
                count = load_element(statistics, feature, k)
                if count > 0:
                    total += count * log(mean)
                if self.is_count[block]:
                    total -= load_element(statistics, index, k) * mean
        return self._mask_empty_slots(slots, self.sizes[slots], total / self.sizes[k])

    @inline
    def load_tile(self, workspace: DiscreteWorkspace, lane: int, i: int) -> None:
        workspace.tile_rows[np.uintp(lane)], workspace.tile_rows[ROW_WIDTH] = i, lane + 1
        for span in range(len(workspace.is_scored) if lane == 0 else 0):
            workspace.is_scored[span] = False

    @inline
    def prefetch_row(self, i: int) -> None:
        """A sparse row's address is not known without reading memory."""

    @lazy
    def sample_parameters(self, source: int, target: int, rng: Generator) -> None:
        statistics, parameters = self.statistics, self.parameters
        for block in range(len(self.is_count)):
            start, stop, index = (
                self.block_starts[block],
                self.block_starts[block + 1],
                self.feature_count + block,
            )
            largest, total = -math.inf, 0.0
            for feature in range(start, stop):
                value = draw_log_gamma(rng, self.prior[feature] + load_element(statistics, feature, source))
                store_element(parameters, feature, target, value)
                largest = max(largest, value)
            if self.is_count[block]:
                log_divisor = math.log(self.prior[index] + load_element(statistics, index, source))
                store_element(parameters, index, target, -math.exp(largest - log_divisor))
            else:
                for feature in range(start, stop):
                    total += math.exp(load_element(parameters, feature, target) - largest)
                log_divisor = largest + math.log(total)
            for feature in range(start, stop):
                store_element(
                    parameters, feature, target, load_element(parameters, feature, target) - log_divisor
                )

    @inline
    def reflect_parameters(self, k: int, rng: Generator) -> None:
        self.sample_parameters(k, k, rng)

    @inner
    def copy_parameters(self, source: int, target: int) -> None:
        for index in range(len(self.prior)):
            store_element(self.parameters, index, target, load_element(self.parameters, index, source))

    @inline
    def compute_log_likelihood(self, workspace: DiscreteWorkspace, start: int, i: int) -> Lanes:
        slots, counts, poisson = make_component_index(start), self.rows.counts, self.rows.poisson
        total = broadcast_like(self.rows.log_coefficients[np.uintp(i)], slots, 0)
        for entry in range(counts.starts[np.uintp(i)], counts.starts[np.uintp(i + 1)]):
            total += counts.values[entry] * load_element(self.parameters, counts.indices[entry], slots)
        for entry in range(poisson.starts[np.uintp(i)], poisson.starts[np.uintp(i + 1)]):
            total += load_element(self.parameters, poisson.indices[entry], slots)
        return total

    @inline
    def compute_tile_log_likelihood(self, workspace: DiscreteWorkspace, k: int, lanes: Span) -> Lanes:
        start = k - k % COMPONENT_WIDTH
        for lane in range(workspace.mark_scored(k)):
            scores = self.compute_log_likelihood(workspace, start, workspace.tile_rows[lane])
            store_element(workspace.scores, lane, start, scores)
        return workspace.read_scores(k, lanes)

    @inline
    def is_incomplete(self, i: int) -> bool:
        return self.has_latent_values

    @inline
    def impute_row(self, workspace: DiscreteWorkspace, k: int, i: int, rng: Generator) -> None:
        """There are no latent values."""

    @inline
    def sample_rounded_values(
        self, workspace: DiscreteWorkspace, labels: np.ndarray, start: int, stop: int, rng: Generator
    ) -> None:
        """There are no latent values."""

    @inline
    def sample_hyperparameters(self, rng: Generator) -> None:
        """Sampled parameters would constrain the concentrations, so only the collapsed update is used."""

    @inner
    def sample_collapsed_hyperparameters(self, is_blocked: bool, rng: Generator) -> None:
        slot_count = len(self.sizes) - SPARE_SLOTS
        while self.sizes[slot_count - 1] == 0:
            slot_count -= 1
        if self.concentrations.is_learned:
            sample_concentrations(self, self.concentrations, slot_count, rng)

    @inline
    def shift_hyperparameters(self, shifts: np.ndarray, sign: int) -> float:
        return 0.0

    @inline
    def compute_log_hyperprior(self) -> float:
        return self.concentrations.compute_log_prior()

    @inner
    def write_hyperparameters(self, output: np.ndarray, draw: int, offset: int) -> int:
        if not self.concentrations.is_learned:
            return offset
        for value in self.concentrations.values:
            output[draw, offset], offset = value, offset + 1
        output[draw, offset] = self.concentrations.log_mean
        return offset + 1

    @inline
    def write_latent_values(self, output: np.ndarray, draw: int, offset: int) -> int:
        return offset

    def create_workspace(self) -> DiscreteWorkspace:
        return DiscreteWorkspace.empty(len(self.sizes), len(self.prior))

    def get_state(self) -> dict[str, Any]:
        values, log_mean = self.concentrations.values.copy(), self.concentrations.log_mean
        return {"concentration": values, "log_concentration_mean": log_mean}

    def set_state(self, state: dict[str, Any]) -> None:
        concentrations = self.concentrations
        concentrations.values[:] = state.get("concentration", concentrations.values)
        concentrations.log_mean = float(state.get("log_concentration_mean", concentrations.log_mean))
        self.set_concentrations(concentrations.values)

    def adopt_parameters(self, source: Self) -> None:
        self.parameters[:] = source.parameters

    def get_parameters(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        """Return `log_parameters`: each feature's log probability or log rate."""
        return {"log_parameters": self.parameters[: self.feature_count, slots].T}
