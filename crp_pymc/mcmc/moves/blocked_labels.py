"""Draw all labels at once, given parameters and weights. Rows are independent, so this vectorizes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crp_pymc._numba.jit import inline, inner, lazy
from crp_pymc._numba.random import draw_from_logs
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    ROW_WIDTH,
    allocate_aligned,
    broadcast_like,
    load_element,
    make_component_index,
    make_row_index,
    maximum,
    store_element,
    where,
)
from crp_pymc._numba.simd_math import LOG_ZERO, exp
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.protocol import CompiledLikelihood, Lanes, Workspace
from crp_pymc.mcmc.state import State


@dataclass(eq=False)
class ActiveComponents(Struct):
    """The components that rows choose from.

    Attributes
    ----------
    size : int
    slots, log_weights : arrays
        The first `size` entries are the choices and their log mixture weights.
    anchors : array of int
        By slot: a row that must stay in it, or -1. In the cyclic order of the rows from `origin`, the
        slot is unavailable to those before its anchor.
    is_full_update : bool
        Whether the pass sums out missing cells, redraws rounded ones and accumulates every row anew.
        Otherwise it draws the labels given the latent values, and then only the missing cells.
    max_log_weights : array
        Output: each row's largest log weight, which is low for a row that no component explains.
    overrelaxation_rate : float
        The probability that a sweep keeps its parameters for the next, and so makes no collapsed move.
        If it is positive, the labels are overrelaxed too.
    keeps_parameters : bool
        Whether the last sweep did.
    """

    size: int
    slots: np.ndarray
    log_weights: np.ndarray
    origin: int
    anchors: np.ndarray
    is_full_update: bool
    max_log_weights: np.ndarray
    overrelaxation_rate: float = 0.0
    keeps_parameters: bool = False

    @classmethod
    def empty(cls, slot_count: int, n: int, is_full_update: bool) -> Self:
        """Allocate it with no anchors."""
        slots, anchors = np.arange(slot_count), np.full(slot_count, -1)
        return cls(
            0, slots, np.zeros(slot_count), 0, anchors, is_full_update, allocate_aligned(n + ROW_WIDTH)
        )

    @inline
    def get_cyclic_rank(self, i: Any, n: int) -> Any:
        """Return the rank of row i, or of a span of rows, in the cyclic order."""
        return i - self.origin + n * (i < self.origin)

    @inline
    def get_anchor_rank(self, k: int, n: int) -> int:
        """Return the lowest rank of a row that may choose slot k."""
        return self.get_cyclic_rank(self.anchors[k], n) if self.anchors[k] >= 0 else 0


@dataclass(eq=False)
class Shard(Struct):
    """A range of rows with its own generator and staged statistics, so that no draw depends on threads."""

    start: int
    stop: int
    workspace: Workspace
    size_changes: np.ndarray
    updates: np.ndarray
    tile_weights: np.ndarray
    row_weights: np.ndarray
    rng: np.random.Generator

    @classmethod
    def empty(cls, start: int, stop: int, state: State) -> Self:
        """Allocate a shard whose `start` is a multiple of ROW_WIDTH."""
        slot_count = len(state.partition.sizes)
        counts = np.zeros(slot_count, np.int64), np.zeros((ROW_WIDTH, 2), np.int64)
        weights = allocate_aligned(slot_count, ROW_WIDTH), allocate_aligned(2, slot_count)
        return cls(start, stop, state.likelihood.create_workspace(), *counts, *weights, state.rng)


@lazy
def sample_labels(
    labels: np.ndarray, likelihood: CompiledLikelihood, active: ActiveComponents, shard: Shard
) -> None:
    """Draw the labels and latent values of a shard's rows, and stage the changes to the statistics."""
    workspace, weights, updates, lanes = shard.workspace, shard.tile_weights, shard.updates, make_row_index(0)
    for first in range(shard.start, shard.stop, ROW_WIDTH):
        width = min(ROW_WIDTH, shard.stop - first)
        for lane in range(width):
            likelihood.load_tile(workspace, lane, first + lane)
            store_element(weights, active.size, lane, shard.rng.random())
            store_element(weights, active.size + 1, lane, labels[np.uintp(first + lane)])
        uniforms = load_element(weights, active.size, lanes)
        store_element(
            weights, active.size, lanes, _sample_tile(likelihood, active, first, len(labels), uniforms, shard)
        )
        # Listing the rows to update first avoids an unpredictable branch.
        update_count = 0
        for lane in range(width):
            i, new_slot = first + lane, active.slots[np.uintp(load_element(weights, active.size, lane))]
            is_incomplete = likelihood.is_incomplete(i)
            if active.is_full_update and is_incomplete:
                new_slot = _sample_incomplete_row(likelihood, active, i, len(labels), shard)
            store_element(updates, update_count, 0, i)
            store_element(updates, update_count, 1, new_slot)
            update_count += (new_slot != labels[np.uintp(i)]) | active.is_full_update | is_incomplete
        for update in range(update_count):
            i, new_slot = load_element(updates, update, 0), load_element(updates, update, 1)
            old_slot = labels[np.uintp(i)]
            labels[np.uintp(i)] = new_slot = old_slot if active.anchors[np.uintp(old_slot)] == i else new_slot
            if not active.is_full_update:
                likelihood.stage_row(workspace, old_slot, i, -1)
                shard.size_changes[np.uintp(old_slot)] -= 1
            if likelihood.is_incomplete(i):
                likelihood.impute_row(workspace, new_slot, i, shard.rng)
        if active.is_full_update:
            likelihood.sample_rounded_values(workspace, labels, first, first + width, shard.rng)
        for update in range(update_count):
            i = load_element(updates, update, 0)
            likelihood.stage_row(workspace, labels[np.uintp(i)], i, 1)
            shard.size_changes[np.uintp(labels[np.uintp(i)])] += 1


@inline
def _sample_tile(
    likelihood: CompiledLikelihood,
    active: ActiveComponents,
    first: int,
    n: int,
    uniforms: Lanes,
    shard: Shard,
) -> Lanes:
    """Return the index of the active component that each row of the tile chooses, by inverse CDF.

    An overrelaxed row takes a uniform point in its current component's interval of the CDF, and moves it by
    1/2 modulo 1 (Neal 2024). That keeps the distribution, and changes the label as often as is possible.
    """
    lanes, weights = make_row_index(0), shard.tile_weights
    ranks, max_log_weight = (
        active.get_cyclic_rank(make_row_index(first), n),
        broadcast_like(LOG_ZERO, lanes, 0),
    )
    for choice in range(active.size):
        k = active.slots[choice]
        log_weight = active.log_weights[choice] + likelihood.compute_tile_log_likelihood(
            shard.workspace, k, lanes
        )
        log_weight = where(
            ranks < active.get_anchor_rank(k, n), LOG_ZERO, maximum(log_weight, 0.5 * LOG_ZERO)
        )
        store_element(weights, choice, lanes, log_weight)
        max_log_weight = maximum(log_weight, max_log_weight)
    active.max_log_weights[make_row_index(first)] = max_log_weight
    total = point = broadcast_like(0.0, lanes, 0)
    current_slots = load_element(weights, active.size + 1, lanes)
    for choice in range(active.size):
        weight = exp(load_element(weights, choice, lanes) - max_log_weight)
        point = where(current_slots == active.slots[choice], total + uniforms * weight, point)
        total += weight
        store_element(weights, choice, lanes, total)
    threshold, index = total * uniforms, broadcast_like(0.0, lanes, 0)
    if active.overrelaxation_rate:
        threshold = where(point < 0.5 * total, point + 0.5 * total, point - 0.5 * total)
    for choice in range(active.size - 1):
        index += load_element(weights, choice, lanes) < threshold
    return index


@lazy
def _sample_incomplete_row(
    likelihood: CompiledLikelihood, active: ActiveComponents, i: int, n: int, shard: Shard
) -> int:
    """Return a slot for row i, drawn given its observed cells alone."""
    log_likelihoods, log_weights, slot_count = shard.row_weights[0], shard.row_weights[1], 0
    for choice in range(active.size):
        k = active.slots[choice]
        while slot_count <= k:
            span = make_component_index(slot_count)
            log_likelihoods[span] = likelihood.compute_log_likelihood(shard.workspace, slot_count, i)
            slot_count += COMPONENT_WIDTH
        log_weight = active.log_weights[choice] + log_likelihoods[k]
        is_available = active.get_cyclic_rank(i, n) >= active.get_anchor_rank(k, n) and log_weight > LOG_ZERO
        log_weights[choice] = log_weight if is_available else LOG_ZERO
    return active.slots[draw_from_logs(shard.rng, log_weights, active.size)]


@inner
def merge_shard_statistics(state: State, active: ActiveComponents, shard: Shard) -> None:
    """Apply a shard's staged changes, and reset them. The shard that starts at row 0 must come first."""
    for choice in range(active.size):
        k = active.slots[choice]
        if active.is_full_update and shard.start == 0:
            state.clear_slot(k)
        state.partition.set_size(k, state.partition.sizes[k] + shard.size_changes[k])
        shard.size_changes[k] = 0
        state.likelihood.merge_staged_rows(shard.workspace, k)
