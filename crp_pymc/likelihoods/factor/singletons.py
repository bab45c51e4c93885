"""A Metropolis-Hastings move that opens or closes a component of one row, with the scores integrated out.

Where the noise exceeds the spread of a component's scores, those all lie close to its mean. Given the scores,
a row then almost never opens a component or leaves its own, although the data leave both likely.
"""

import math
from dataclasses import dataclass

import numpy as np

from crp_pymc._numba.jit import inner, kernel
from crp_pymc._numba.log_sums import add_log, reduce_log_sum
from crp_pymc._numba.random import draw_from_logs, draw_index, draw_log_uniform
from crp_pymc._numba.simd import COMPONENT_WIDTH, broadcast_like, make_component_index, where
from crp_pymc._numba.simd_math import LOG_ZERO
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.protocol import Generator


@dataclass(eq=False)
class _Move(Struct):
    """The arguments of `sample_singletons`, each component's size, and working memory."""

    log_likelihoods: np.ndarray
    labels: np.ndarray
    new_weights: np.ndarray
    size_offset: float
    sizes: np.ndarray
    log_gains: np.ndarray
    log_weights: np.ndarray


def sample_singletons(
    log_likelihoods: np.ndarray,
    labels: np.ndarray,
    size_offset: float,
    new_weights: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Return `labels` after one proposal for each empty component: a birth into it, or else a death.

    A Gibbs update of the labels follows each proposal.

    Parameters
    ----------
    log_likelihoods : array of shape (K + m, n)
        Under the K occupied components, and then under m independent draws from the base measure.
    labels : array of shape (n,)
        Of at least two rows.
    size_offset : float
        A row joins a component in proportion to its size plus this.
    new_weights : array
        Entry k - 1 is the weight of opening a component beside k others, for k below both K + m and n.
    """
    slot_count, n = log_likelihoods.shape
    labels, sizes = labels.copy(), np.bincount(labels, minlength=slot_count)
    buffers = np.empty((2, max(n, slot_count) + COMPONENT_WIDTH))
    _run_proposals(
        _Move(log_likelihoods, labels, new_weights, size_offset, sizes, buffers[0], buffers[1]), rng
    )
    return labels


@kernel
def _run_proposals(move: _Move, rng: Generator) -> None:
    for component in range(_count_components(move, 1, len(move.labels)), len(move.sizes)):
        if rng.random() < 0.5:
            _propose_birth(move, component, rng)
        else:
            _propose_death(move, rng)
        _reassign_rows(move, rng)


@inner
def _reassign_rows(move: _Move, rng: Generator) -> None:
    """Draw each label that is not alone. A duplicate component must shrink to one row before it can close."""
    slot_count, log_sizes = len(move.sizes), move.log_gains
    for k in range(slot_count):
        log_sizes[k] = _compute_log_size(move, move.sizes[k])
    for i, source in enumerate(move.labels):
        if move.sizes[source] > 1:
            for k in range(slot_count):
                move.log_weights[k] = log_sizes[k] + move.log_likelihoods[k, i]
            source_log_size = _compute_log_size(move, move.sizes[source] - 1)
            move.log_weights[source] = source_log_size + move.log_likelihoods[source, i]
            destination = draw_from_logs(rng, move.log_weights, slot_count)
            if destination != source:
                _move_row(move, i, destination)
                log_sizes[source] = source_log_size
                log_sizes[destination] = _compute_log_size(move, move.sizes[destination])


@inner
def _compute_log_size(move: _Move, size: int) -> float:
    """Return the log weight with which a row joins `size` others."""
    return math.log(size + move.size_offset) if size else LOG_ZERO


@inner
def _propose_birth(move: _Move, component: int, rng: Generator) -> None:
    n = len(move.labels)
    if _count_components(move, 1, n) == n:
        return
    log_total_gain = _compute_log_gains(move, component)
    row = draw_from_logs(rng, move.log_gains, n)
    source = move.labels[row]
    _move_row(move, row, component)
    if not draw_log_uniform(rng) < log_total_gain + _compute_death_log_probability(move, row, source):
        _move_row(move, row, source)


@inner
def _propose_death(move: _Move, rng: Generator) -> None:
    singleton_count = _count_components(move, 1, 1)
    if not singleton_count:
        return
    row = -1
    for _ in range(1 + draw_index(rng, singleton_count)):
        row += 1
        while move.sizes[move.labels[row]] > 1:
            row += 1
    _compute_destination_log_weights(move, row)
    component, destination = move.labels[row], draw_from_logs(rng, move.log_weights, len(move.sizes))
    log_probability = _compute_death_log_probability(move, row, destination)
    _move_row(move, row, destination)
    if not draw_log_uniform(rng) < -_compute_log_gains(move, component) - log_probability:
        _move_row(move, row, component)


@inner
def _compute_log_gains(move: _Move, component: int) -> float:
    """Set `log_gains` to the change in the log posterior if each row alone moved to the empty `component`.

    A birth chooses its row in proportion to the gain, so its ratio has their sum, whose log this returns.
    """
    n = len(move.labels)
    log_new_weight = math.log(move.new_weights[_count_components(move, 1, n) - 1])
    for k, size in enumerate(move.sizes):
        move.log_weights[k] = log_new_weight - math.log(size - 1 + move.size_offset) if size > 1 else LOG_ZERO
    for i, k in enumerate(move.labels):
        log_gain = move.log_weights[k] + move.log_likelihoods[component, i] - move.log_likelihoods[k, i]
        move.log_gains[i] = max(log_gain, LOG_ZERO)
    return _compute_log_sum(move.log_gains, n)


@inner
def _compute_death_log_probability(move: _Move, row: int, destination: int) -> float:
    """Return the log probability that a death proposes to move `row`, which is alone, to `destination`."""
    _compute_destination_log_weights(move, row)
    log_probability = move.log_weights[destination] - _compute_log_sum(move.log_weights, len(move.sizes))
    return log_probability - math.log(_count_components(move, 1, 1))


@inner
def _compute_destination_log_weights(move: _Move, row: int) -> None:
    """Set `log_weights` to those with which `row`, which is alone in its component, joins each other one."""
    for k, size in enumerate(move.sizes):
        log_size = _compute_log_size(move, size - (k == move.labels[row]))
        move.log_weights[k] = log_size + move.log_likelihoods[k, row]


@inner
def _move_row(move: _Move, row: int, component: int) -> None:
    move.sizes[move.labels[row]] -= 1
    move.labels[row] = component
    move.sizes[component] += 1


@inner
def _count_components(move: _Move, min_size: int, max_size: int) -> int:
    count = 0
    for size in move.sizes:
        count += min_size <= size <= max_size
    return count


@inner
def _compute_log_sum(log_terms: np.ndarray, size: int) -> float:
    first = make_component_index(0)
    max_log, total = broadcast_like(LOG_ZERO, first, 0), broadcast_like(0.0, first, 0)
    for start in range(0, size, COMPONENT_WIDTH):
        span = make_component_index(start)
        max_log, total = add_log(max_log, total, where(span < size, log_terms[span], LOG_ZERO))
    return reduce_log_sum(max_log, total)
