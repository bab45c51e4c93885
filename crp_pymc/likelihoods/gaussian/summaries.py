"""The Gaussian implementation of `ComponentPosteriors`, which documents its methods."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from crp_pymc._numba.jit import kernel
from crp_pymc._numba.simd import ROW_WIDTH, load_element, make_row_index, store_element
from crp_pymc.likelihoods.gaussian.components import GaussianComponents, sample_components
from crp_pymc.likelihoods.gaussian.factory import create_family, set_hyperparameters
from crp_pymc.likelihoods.gaussian.leave_one_out import (
    add_completed_leave_one_out,
    add_observed_leave_one_out,
)
from crp_pymc.likelihoods.gaussian.marginal import Marginal
from crp_pymc.likelihoods.gaussian.patterns import Patterns, group_by_pattern
from crp_pymc.likelihoods.gaussian.posterior import GaussianPosterior
from crp_pymc.likelihoods.protocol import Generator, compute_slot_count

_INITIAL_CAPACITY = 15


class GaussianPosteriors:
    """The conjugate posteriors of one draw's components, given the `recorded` values and their `step`."""

    def __init__(self, kind: str, recorded: np.ndarray, step: np.ndarray) -> None:
        self._kind, self._recorded, self._step = kind, recorded, step
        self._allocate(_INITIAL_CAPACITY)

    def _allocate(self, capacity: int) -> None:
        family, self._capacity = create_family(self._kind, len(self._step)), capacity
        self._posterior, self._storage = (
            GaussianPosterior.empty(family, compute_slot_count(capacity)) for _ in range(2)
        )
        self._marginals: dict[int, Marginal] = {}

    def get_marginal(self, size: int) -> Marginal:
        """Return the object that computes the posteriors on any `size` of the columns."""
        if size not in self._marginals:
            self._marginals[size] = Marginal.share_storage(self._kind, size, self._posterior, self._storage)
        return self._marginals[size]

    def load(self, slots: np.ndarray, state: Mapping[str, Any], weights: np.ndarray | None = None) -> None:
        self._slots, self._x = slots, state.get("x", self._recorded)
        if (component_count := int(slots.max(initial=0))) > self._capacity:
            self._allocate(2 * component_count)
        set_hyperparameters(
            self._posterior.family, state["mean"], state["kappa"], state["df"], state["scale"]
        )
        _compute_statistics(self._posterior, self._x, slots, np.zeros(0) if weights is None else weights)

    def add_log_predictive(self, rows: list[Patterns], output: np.ndarray) -> None:
        for group in rows:
            _add_log_predictive(self.get_marginal(group.size), *group, len(rows) == 1, output)

    @cached_property
    def _patterns(self) -> list[Patterns]:
        return group_by_pattern(self._recorded)

    def add_leave_one_out(self, output: np.ndarray, rows: np.ndarray | None = None) -> None:
        if rows is None and (self._step.any() or self._patterns[0].size < len(self._step)):
            for group in self._patterns:
                marginal = self.get_marginal(group.size)
                add_observed_leave_one_out(marginal, *group, self._x, self._slots, self._step, output)
        else:
            rows = np.arange(len(self._slots)) if rows is None else rows
            add_completed_leave_one_out(self._posterior, self._x, self._slots, rows, output)

    def sample_components(
        self, slots: np.ndarray, columns: np.ndarray | None, rng: Generator
    ) -> GaussianComponents:
        columns = np.arange(len(self._step)) if columns is None else columns
        return sample_components(self.get_marginal(len(columns)), columns, slots, rng)


@kernel
def _compute_statistics(
    posterior: GaussianPosterior, x: np.ndarray, slots: np.ndarray, weights: np.ndarray
) -> None:
    """Empty `weights` are all 1."""
    statistics, totals = posterior.statistics, np.zeros(len(posterior.exponent))
    for k in range(posterior.count_slots()):
        posterior.clear_slot(k)
    for i in range(len(slots)):
        k, weight = slots[i], weights[i] if len(weights) else 1.0
        posterior.family.add_weighted_row(statistics, k, x, i, totals[k], weight, posterior.workspace)
        totals[k] += weight
    for k in range(len(totals)):
        statistics.count[k] = int(totals[k] + 0.5)


@kernel
def _add_log_predictive(
    marginal: Marginal,
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    points: np.ndarray,
    is_only_group: bool,
    output: np.ndarray,
) -> None:
    buffer, is_in_order = np.empty(ROW_WIDTH), is_only_group and len(columns) == 1
    for pattern in range(len(columns)):
        marginal.select(columns, pattern)
        stop = starts[pattern + 1]
        for start in range(starts[pattern], stop, ROW_WIDTH):
            span = make_row_index(start)
            for k in range(len(output)):
                log_density = marginal.part.compute_log_density(k, points, span)
                if is_in_order:
                    store_element(output, k, span, load_element(output, k, span) + log_density)
                    continue
                buffer[make_row_index(0)] = log_density
                for index in range(start, min(start + ROW_WIDTH, stop)):
                    output[k, rows[index]] += buffer[index - start]
