"""The graph of neighboring groups of components, which contracts as groups merge."""

from typing import NamedTuple

import numpy as np

from crp_pymc._numba.jit import inner

UNSCORED = -1.0


class NeighborGraph(NamedTuple):
    """An undirected graph, as a list of edges.

    Attributes
    ----------
    ends : array of shape (capacity, 2)
        The two groups of each edge, in ascending order.
    scores : array of shape (capacity,)
        The score of the valley between them, or `UNSCORED`.
    weights : array of shape (capacity,)
        The number of rows of either group for which the other is the next most probable.
    indices : array of shape (groups, groups)
        The index of the edge between two groups, or -1.
    edge_count : array of shape (1,)
    """

    ends: np.ndarray
    scores: np.ndarray
    weights: np.ndarray
    indices: np.ndarray
    edge_count: np.ndarray


def create_graph(group_count: int, capacity: int) -> NeighborGraph:
    """Return a graph with no edges."""
    indices = np.full((group_count, group_count), -1, np.int32)
    return NeighborGraph(
        np.empty((capacity, 2), np.int64),
        np.empty(capacity),
        np.empty(capacity),
        indices,
        np.zeros(1, np.int64),
    )


@inner
def add_edge(graph: NeighborGraph, first: int, second: int, score: float, weight: float) -> None:
    """Add an edge, or add `weight` to the existing one."""
    first, second = min(first, second), max(first, second)
    edge = graph.indices[first, second]
    if edge < 0:
        edge = graph.indices[first, second] = graph.edge_count[0]
        graph.ends[edge, 0], graph.ends[edge, 1] = first, second
        graph.scores[edge], graph.weights[edge] = score, 0.0
        graph.edge_count[0] += 1
    graph.weights[edge] += weight


@inner
def contract_edge(graph: NeighborGraph, kept: int, removed: int) -> bool:
    """Give `kept` the edges of `removed`, and reset their scores. Return whether it has any edges."""
    edge_count, has_neighbor = graph.edge_count[0], False
    for edge in range(edge_count):
        graph.indices[graph.ends[edge, 0], graph.ends[edge, 1]] = -1
    graph.edge_count[0] = 0
    for edge in range(edge_count):
        first = kept if graph.ends[edge, 0] == removed else graph.ends[edge, 0]
        second = kept if graph.ends[edge, 1] == removed else graph.ends[edge, 1]
        if first != second:
            has_changed = first == kept or second == kept
            add_edge(
                graph, first, second, UNSCORED if has_changed else graph.scores[edge], graph.weights[edge]
            )
            has_neighbor |= has_changed
    return has_neighbor
