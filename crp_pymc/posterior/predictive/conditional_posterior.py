"""Stored draws, converted one at a time to the posteriors of their components."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr

from crp_pymc._numba.jit import kernel
from crp_pymc._numba.simd import ROW_WIDTH, allocate_aligned
from crp_pymc.likelihoods.summaries import ComponentPosteriors
from crp_pymc.posterior.draws import get_label_draws, select_partitions
from crp_pymc.results.draws import Draw
from crp_pymc.results.reader import iter_draws, read_problem
from crp_pymc.results.schema import SAMPLED_LABELS
from crp_pymc.specification.problem import Problem

DEFAULT_DRAWS = 500
_MIN_DRAWS = 40
# In multiplications: about a second's worth.
_WORK_BUDGET = 1e9
_MAX_LOOKUP_SIZE = 2**20


class ConditionalPosterior:
    """The components of one draw. Each `load` overwrites the last.

    If rows have frequencies, a component's weight is scaled by their mean, and its parameters are fitted to
    the weighted rows, which count as Kish's (1965) effective number. So no single row can make it narrow.

    Attributes
    ----------
    draw : Draw
    k : int
        The number of occupied components.
    slots : array of shape (n,)
        Each row's component, from 1 to `k` in the order of their first rows, whatever the stored labels.
    sizes : array of shape (k,)
        The number of sampled rows in each.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._compute_new_weight = lru_cache(problem.partition.compute_new_component_weight)
        self._parts = {name: part.create_posteriors() for name, part in problem.parts.items()}
        self._is_weighted: bool | None = None
        self._buffer = allocate_aligned(0)

    def load(self, draw: Draw) -> None:
        """Condition on a draw. One without rows gives the prior."""
        labels, self.draw, self._is_weighted = draw.labels, draw, None
        if labels.min(initial=0) < 0 or labels.max(initial=0) > _MAX_LOOKUP_SIZE:
            labels = np.unique(labels, return_inverse=True)[1]
        self.slots = labels.astype(np.int32)
        numbers, sizes = np.zeros((2, int(labels.max(initial=0)) + 2), np.int64)
        self.k = _number_by_first_row(self.slots, numbers, sizes)
        self.sizes = sizes[1 : self.k + 1]

    def get_parts(self, use_weights: bool = True) -> dict[str, ComponentPosteriors]:
        """Return the posteriors of each part of the likelihood, by default with the rows' frequencies."""
        is_weighted = use_weights and self.problem.weights is not None and self.k > 0
        if self._is_weighted != is_weighted:
            weights = self._normalize_row_weights() if is_weighted else None
            for part in self._parts.values():
                part.load(self.slots, self.draw.state, weights)
            self._is_weighted = is_weighted
        return self._parts

    def _normalize_row_weights(self) -> np.ndarray:
        weights, indices = np.asarray(self.problem.weights), self.slots - 1
        weights = weights / np.bincount(indices, weights)[indices]
        return weights * np.rint(1 / np.bincount(indices, weights**2))[indices]

    def compute_occupied_weights(self) -> np.ndarray:
        """Return the prior weight with which one more row joins each occupied component."""
        weights, frequencies = self.sizes + self.problem.partition.size_offset, self.problem.weights
        if frequencies is None or not self.k:
            return weights
        return weights * np.bincount(self.slots - 1, frequencies) / (self.sizes * frequencies.mean())

    def compute_new_component_weight(self, n: int, k: int) -> float:
        """Return the weight with which the last of n rows opens a component beside k others."""
        return float(self._compute_new_weight(n, k, self.draw.state.get("alpha"))) if k else 1.0

    def compute_log_weights(self) -> np.ndarray:
        """Return the log prior probability of each slot for one more row. Slot 0 is a new component."""
        new_weight = max(self.compute_new_component_weight(self.problem.n + 1, self.k), np.finfo(float).tiny)
        weights = np.concatenate([[new_weight], self.compute_occupied_weights()])
        return np.log(weights) - np.log(weights.sum())

    def allocate_scores(self, slot_count: int, row_count: int) -> np.ndarray:
        """Return zeros to which likelihoods can add log densities. The next call overwrites them."""
        shape = slot_count, compute_padded_length(row_count)
        if self._buffer.size < shape[0] * shape[1]:
            self._buffer = allocate_aligned((slot_count + slot_count // 4) * shape[1])
        scores = self._buffer[: shape[0] * shape[1]].reshape(shape)
        scores.fill(0)
        return scores

    def compute_log_predictive(self, rows: PreparedRows) -> np.ndarray:
        """Return the log predictive density of new rows in each slot, as `allocate_scores` lays them out."""
        scores = self.allocate_scores(self.k + 1, rows.count)
        for name, part in self.get_parts().items():
            part.add_log_predictive(rows.parts[name], scores)
        return scores

    def compute_leave_one_out(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Like `compute_log_predictive`, for all or some of the sampled rows, each excluded from its slot."""
        scores = self.allocate_scores(self.k + 1, self.problem.n if rows is None else len(rows))
        for part in self.get_parts(use_weights=False).values():
            part.add_leave_one_out(scores, rows)
        return scores


class PreparedRows:
    """The cells of new rows, converted once for scoring under many draws.

    Attributes
    ----------
    parts : dict
        What each part's `prepare_rows` returned.
    log_offsets : array
        What converts each row's log density to the data's units.
    """

    def __init__(self, problem: Problem, cells: Any) -> None:
        encoded, self.log_offsets = problem.encode_cells(cells)
        self.parts = {name: part.prepare_rows(encoded[name]) for name, part in problem.parts.items()}
        self.count = cells.shape[0]


class ConditionalPosteriors:
    """Some of a result's stored draws. Iterating yields one `ConditionalPosterior`, loaded with each in turn.

    By default their number falls as the data grow, and never depends on what is asked of them.
    """

    def __init__(self, idata: xr.DataTree, max_draws: int | None) -> None:
        self.idata, self.problem = idata, read_problem(idata)
        if max_draws is None:
            max_draws = int(
                np.clip(_WORK_BUDGET / estimate_work_per_draw(self.problem), _MIN_DRAWS, DEFAULT_DRAWS)
            )
        self.partitions = select_partitions(idata, max_draws)
        self._length = len(get_label_draws(self.partitions.isel(obs=[0])))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[ConditionalPosterior]:
        posterior = ConditionalPosterior(self.problem)
        for draw in iter_draws(self.idata, self.problem, self.partitions):
            posterior.load(draw)
            yield posterior

    def expand_labels(self, labels: np.ndarray) -> np.ndarray:
        """Convert labels of the sampled rows to the input's. They must be constant within each component.

        `labels` has shape (draws, n). A row of weight 0 follows its stored component.
        """
        if (repeats := self.problem.input.repeats) is None:
            return labels
        expanded = labels[:, repeats.representatives]
        if (rows := np.flatnonzero(repeats.representatives < 0)).size:
            sampled = self.partitions[SAMPLED_LABELS].transpose("chain", "draw", ...).to_numpy()
            for draw, stored in enumerate(get_label_draws(self.partitions.isel(obs=rows))):
                values, firsts = np.unique(sampled.reshape(labels.shape)[draw], return_index=True)
                expanded[draw, rows] = labels[draw, firsts[np.searchsorted(values, stored)]]
        return expanded

    @cached_property
    def max_component_count(self) -> int:
        """The largest K in the result."""
        return int(self.idata["posterior"]["K"].max())


def compute_padded_length(row_count: int) -> int:
    """Return a length from which a span can be read at any row. An odd multiple avoids cache conflicts."""
    return ROW_WIDTH * ((row_count // ROW_WIDTH + 2) | 1)


def estimate_work_per_draw(problem: Problem) -> float:
    """Return the approximate number of multiplications to load and use one draw."""
    return sum(part.load_cost for part in problem.parts.values())


@kernel
def _number_by_first_row(labels: np.ndarray, numbers: np.ndarray, sizes: np.ndarray) -> int:
    k = 0
    for i in range(len(labels)):
        if numbers[labels[i]] == 0:
            k += 1
            numbers[labels[i]] = k
        labels[i] = numbers[labels[i]]
        sizes[labels[i]] += 1
    return k
