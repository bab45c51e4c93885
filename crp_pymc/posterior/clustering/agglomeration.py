"""Agglomerate the components of one draw, across the least significant density valley first."""

import math
from typing import NamedTuple

import numpy as np

from crp_pymc._numba.jit import inner, kernel
from crp_pymc._numba.simd_math import LOG_2
from crp_pymc.posterior.clustering.neighbors import (
    UNSCORED,
    NeighborGraph,
    add_edge,
    contract_edge,
    create_graph,
)
from crp_pymc.posterior.clustering.valleys import BIN_COUNT, compute_valley_score, linearize_log_odds

_NO_GROUP = -1
_CERTAIN_LOG_ODDS = math.log(0.95 / 0.05)
_TIE_BREAKER = 1e-6
# A density this far below another, in logs, is left out of their sum.
_NEGLIGIBLE_LOG_RATIO = 8


class Groups(NamedTuple):
    """A partition of the components into groups, each numbered as its first component.

    Attributes
    ----------
    log_joint : array of shape (components, rows)
        The log of each group's size times its density, at a sample of rows sorted by component.
    log_new : array of shape (rows,)
        The same for a new component.
    weights : array of shape (rows,)
        The number of rows that each sampled row represents.
    starts : array of shape (components + 1,)
        The index of each component's first sampled row.
    sizes, squared_sizes : arrays of shape (components,)
        The sum of each group's component sizes, and of their squares.
    log_row_count : float
    group, next_component : arrays of shape (components,)
        Each component's group, and the next component in that group or -1.
    """

    log_joint: np.ndarray
    log_new: np.ndarray
    weights: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    squared_sizes: np.ndarray
    log_row_count: float
    group: np.ndarray
    next_component: np.ndarray


class Merges(NamedTuple):
    """A sequence of merges.

    Attributes
    ----------
    pairs : array of shape (merges, 2)
        The group that each merge keeps, and the one that it removes.
    scores : array of shape (merges,)
        The z-score of the density valley between the two.
    is_distinct : array of shape (merges,)
        Whether most rows of each group belong to it, rather than to the other, with probability 0.95.
    """

    pairs: np.ndarray
    scores: np.ndarray
    is_distinct: np.ndarray


def agglomerate(
    log_joint: np.ndarray,
    log_new: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    *,
    isolated_score: float,
    max_score: float,
) -> Merges:
    """Merge neighboring groups until one is left, or every valley scores at least `max_score`.

    The arrays are as in `Groups`, and `log_joint` is overwritten. A valley scores at least
    `isolated_score` if the smaller group is isolated from the larger one.
    """
    k, sizes = len(sizes), sizes.astype(float)
    groups = Groups(
        log_joint,
        log_new,
        weights,
        starts,
        sizes,
        sizes**2,
        math.log(sizes.sum()),
        np.arange(k),
        np.full(k, _NO_GROUP),
    )
    merges = Merges(np.empty((k - 1, 2), np.int64), np.empty(k - 1), np.empty(k - 1, bool))
    merge_count = _run_agglomeration(groups, create_graph(k, len(weights)), isolated_score, max_score, merges)
    return Merges(*(field[:merge_count] for field in merges))


@kernel
def _run_agglomeration(
    groups: Groups,
    graph: NeighborGraph,
    isolated_score: float,
    max_score: float,
    merges: Merges,
) -> int:
    k, row_count = groups.log_joint.shape
    scratch, histogram = np.empty((3, row_count)), np.empty((2, BIN_COUNT))
    for group in range(k if k > 1 else 0):
        _link_neighbors(groups, graph, group, scratch)
    for step in range(k - 1):
        best, min_key = 0, np.inf
        for edge in range(graph.edge_count[0]):
            first, second = graph.ends[edge, 0], graph.ends[edge, 1]
            if graph.scores[edge] == UNSCORED:
                graph.scores[edge] = _score_pair(groups, first, second, isolated_score, scratch, histogram)
            # Among pairs with no valley, those that share the most rows are merged first.
            overlap = graph.weights[edge] / min(groups.sizes[first], groups.sizes[second])
            key = graph.scores[edge] - _TIE_BREAKER * overlap
            if key < min_key:
                best, min_key = edge, key
        if graph.scores[best] >= max_score:
            return step
        kept, removed = graph.ends[best, 0], graph.ends[best, 1]
        merges.pairs[step, 0], merges.pairs[step, 1], merges.scores[step] = kept, removed, graph.scores[best]
        merges.is_distinct[step] = _is_distinct(groups, kept, removed) and _is_distinct(groups, removed, kept)
        _merge_groups(groups, kept, removed)
        if not contract_edge(graph, kept, removed) and step < k - 2:
            _link_neighbors(groups, graph, kept, scratch)
    return k - 1


@inner
def _link_neighbors(groups: Groups, graph: NeighborGraph, group: int, scratch: np.ndarray) -> None:
    """Link `group` to the most probable other group of each of its rows."""
    component, maxima, neighbors = group, scratch[0], scratch[1]
    while component != _NO_GROUP:
        start, stop = np.uintp(groups.starts[component]), np.uintp(groups.starts[component + 1])
        for row in range(start, stop):
            maxima[row] = -np.inf
        for other in range(len(groups.group)):
            if other != group and groups.group[other] == other:
                for row in range(start, stop):
                    if not groups.log_joint[other, row] < maxima[row]:
                        maxima[row], neighbors[row] = groups.log_joint[other, row], other
        for row in range(start, stop):
            add_edge(graph, group, int(neighbors[row]), UNSCORED, groups.weights[row])
        component = groups.next_component[component]


@inner
def _is_distinct(groups: Groups, group: int, other: int) -> bool:
    component, majority = group, 0.0
    while component != _NO_GROUP:
        for row in range(groups.starts[component], groups.starts[component + 1]):
            is_certain = groups.log_joint[group, row] - groups.log_joint[other, row] > _CERTAIN_LOG_ODDS
            majority += groups.weights[row] if is_certain else -groups.weights[row]
        component = groups.next_component[component]
    return majority > 0


@inner
def _merge_groups(groups: Groups, kept: int, removed: int) -> None:
    log_joint = groups.log_joint
    for row in range(log_joint.shape[1]):
        high, low = (
            max(log_joint[kept, row], log_joint[removed, row]),
            min(log_joint[kept, row], log_joint[removed, row]),
        )
        log_joint[kept, row] = (
            high + math.log1p(math.exp(low - high)) if high - low < _NEGLIGIBLE_LOG_RATIO else high
        )
    groups.sizes[kept] += groups.sizes[removed]
    groups.squared_sizes[kept] += groups.squared_sizes[removed]
    last = kept
    while groups.next_component[last] != _NO_GROUP:
        last = groups.next_component[last]
    groups.next_component[last] = removed
    for component in range(len(groups.group)):
        if groups.group[component] == removed:
            groups.group[component] = kept


@inner
def _score_pair(
    groups: Groups, first: int, second: int, isolated_score: float, scratch: np.ndarray, histogram: np.ndarray
) -> float:
    smaller, larger = (first, second) if groups.sizes[first] < groups.sizes[second] else (second, first)
    middle, low = _project_rows(groups, smaller, larger, -1.0, 0, scratch)
    stop, high = _project_rows(groups, larger, smaller, 1.0, middle, scratch)
    score = compute_valley_score(scratch[0, :stop], scratch[1, :stop], low, high, histogram)
    # Isolated groups keep their order among themselves.
    return max(score, isolated_score + 1e-3 * score) if _is_isolated(groups, smaller, larger) else score


@inner
def _is_isolated(groups: Groups, group: int, other: int) -> bool:
    """Return whether each of a group's m rows favors a new component over `other` by odds of n^(1 / m).

    A few distant rows cannot show a valley by their counts. For a row that the rest of its group predicts
    no better than a new component does, m is 1.
    """
    component = group
    while component != _NO_GROUP:
        for row in range(groups.starts[component], groups.starts[component + 1]):
            # For a singleton's row, the group's density includes that of a new component.
            is_supported = groups.log_joint[group, row] > groups.log_new[row] + LOG_2
            min_log_odds = groups.log_row_count / (groups.sizes[group] if is_supported else 1.0)
            if groups.log_new[row] - groups.log_joint[other, row] <= min_log_odds:
                return False
        component = groups.next_component[component]
    return True


@inner
def _project_rows(
    groups: Groups, group: int, other: int, sign: float, start: int, scratch: np.ndarray
) -> tuple[int, float]:
    """Write the signed log odds and the weights of a group's rows to `scratch`, from column `start`.

    Return the next free column, and the group's center.
    """
    component, stop, other_size = group, start, groups.squared_sizes[other] / groups.sizes[other]
    while component != _NO_GROUP:
        for row in range(groups.starts[component], groups.starts[component + 1]):
            log_odds = linearize_log_odds(
                groups.log_joint[group, row] - groups.log_joint[other, row], other_size
            )
            scratch[0, stop], scratch[1, stop] = sign * log_odds, groups.weights[row]
            scratch[2, stop] = log_odds
            stop += 1
        component = groups.next_component[component]
    # The center of one component is its median. Of c components that tile a region, about sqrt(c) face
    # the other group, and the center is the median of that fraction of the rows.
    quantile = 0.5 * math.sqrt(groups.squared_sizes[group]) / groups.sizes[group]
    return stop, sign * _select_value(scratch[2, start:stop], int(quantile * (stop - start - 1) + 0.5))


@inner
def _select_value(values: np.ndarray, rank: int) -> float:
    """Return ``np.partition(values, rank)[rank]`` without allocating. It reorders `values`."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = i if j < rank else low, j if rank < i else high
    return values[rank]
