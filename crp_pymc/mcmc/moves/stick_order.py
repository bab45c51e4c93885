"""The order of the components on truncated sticks, with the weights integrated out.

Stick t, counted from 1, takes a Beta(1 - discount, b(t)) fraction of the remaining weight, where
b(t) = alpha + t * discount, and the last stick T takes all of it (Ishwaran & James 2001). With n(t) rows on
stick t and m(t) on later ones, the prior probability of the labels telescopes to

    Gamma(alpha + 1) / Gamma(alpha + 1 + n) * prod over t of Gamma(1 - discount + n(t)) / Gamma(1 - discount)

times the *order factor*, which alone depends on the order:

    prod over t < T - 1 of b(t) / (b(t) + m(t))
    * Gamma(b(T - 1) + n(T)) / Gamma(b(T - 1)) * Gamma(1 - discount) / Gamma(1 - discount + n(T)).
"""

import math

import numpy as np

from crp_pymc._numba.jit import inline, inner, lazy
from crp_pymc._numba.random import Generator, search_cumulative_weights, slice_sample
from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.mcmc.partition import Partition, Sticks


@inner
def _compute_log_factor(partition: Partition, alpha: float, index: int, later_size: int) -> float:
    """Return the log of the order factor's term for the stick at `index`, given the rows on later ones."""
    discount = partition.prior.discount
    b = alpha + (index + 1) * discount
    if later_size == 0:
        return 0.0
    if index + 2 < len(partition.sticks.slots):
        return math.log(b / (b + later_size))
    rising = math.lgamma(b + later_size) - math.lgamma(b)
    return rising - math.lgamma(1 - discount + later_size) + math.lgamma(1 - discount)


@inner
def _compute_log_order_factor(partition: Partition, alpha: float) -> float:
    total, later_size = 0.0, len(partition.labels)
    for index in range(len(partition.sticks.slots) - 1):
        later_size -= partition.sizes[partition.sticks.slots[index]]
        total += _compute_log_factor(partition, alpha, index, later_size)
    return total


@inner
def swap_sticks(partition: Partition, rng: Generator) -> None:
    """Propose to exchange each pair of adjacent sticks, from the last to the first."""
    slots, alpha, later_size = partition.sticks.slots, partition.prior.alpha, 0
    for index in range(len(slots) - 2, -1, -1):
        first, second = partition.sizes[slots[index]], partition.sizes[slots[index + 1]]
        if first or second:
            log_odds = _compute_log_factor(partition, alpha, index, later_size + first)
            log_odds -= _compute_log_factor(partition, alpha, index, later_size + second)
            # Barker's rule: Metropolis would always move a large component to the front in one pass.
            if rng.random() * (1 + math.exp(-log_odds)) < 1:
                slots[index], slots[index + 1] = slots[index + 1], slots[index]
        later_size += partition.sizes[slots[index + 1]]


@inner
def sample_stick_alpha(partition: Partition, rng: Generator) -> None:
    """Draw alpha given the labels."""
    if partition.prior.alpha_shape:
        log_alpha = slice_sample(rng, _compute_alpha_log_density, partition, math.log(partition.prior.alpha))
        partition.prior.alpha = math.exp(log_alpha)


@inner
def _compute_alpha_log_density(partition: Partition, log_alpha: float) -> float:
    prior, alpha = partition.prior, math.exp(log_alpha)
    if alpha < 1e-100:
        return -math.inf
    total = prior.alpha_shape * log_alpha - prior.alpha_rate * alpha
    total += math.lgamma(alpha + 1) - math.lgamma(alpha + 1 + len(partition.labels))
    return total + _compute_log_order_factor(partition, alpha)


@lazy
def compute_split_log_weight(
    partition: Partition, left: int, right: int, merged: int, output: np.ndarray
) -> float:
    """Return the log of what replaces the CRP's weight of a new component in a split's acceptance ratio.

    The left half keeps the merged component's stick. The right half is inserted at an index drawn in
    proportion to the resulting prior, and later sticks shift towards the last, which must be unoccupied.
    So the ratio has the sum over those indices, whose normalized terms are written to `output`.
    Either `merged` or both halves are on sticks, and the others are spare slots.
    """
    slots, sizes, alpha = partition.sticks.slots, partition.sizes, partition.prior.alpha
    # The rows after the current index: in the merged order, and in that order without the right half.
    merged_later, split_later = len(partition.labels), len(partition.labels) - sizes[right]
    # Cumulative terms of the log order factor: merged, with the right half later, and with it not later.
    log_merged, log_before, log_after, source = 0.0, 0.0, 0.0, 0
    for index in range(len(slots) - 1):
        output[index] = log_before - log_after
        log_after += _compute_log_factor(partition, alpha, index, split_later)
        source += slots[source] == right
        k, source = slots[source], source + 1
        is_split = (k == left) | (k == merged)
        merged_later -= sizes[merged] if is_split else sizes[k]
        split_later -= sizes[left] if is_split else sizes[k]
        log_merged += _compute_log_factor(partition, alpha, index, merged_later)
        log_before += _compute_log_factor(partition, alpha, index, split_later + sizes[right])
    output[-1] = log_before - log_after
    weights = partition.weights[left] * partition.weights[right] / partition.weights[merged]
    return _normalize_log_weights(output) + log_after - log_merged + math.log(weights)


@inline
def _normalize_log_weights(values: np.ndarray) -> float:
    """Replace log weights by probabilities, and return the log of the weights' sum."""
    largest, total = -math.inf, 0.0
    for value in values:
        largest = max(largest, value)
    for index in range(len(values)):
        values[index] = math.exp(values[index] - largest)
        total += values[index]
    for index in range(len(values)):
        values[index] /= total
    return largest + math.log(total)


@inner
def insert_stick(sticks: Sticks, slot: int, probabilities: np.ndarray, rng: Generator) -> None:
    """Insert `slot` at an index drawn from `probabilities`, and drop the unoccupied last stick."""
    index = search_cumulative_weights(probabilities, len(sticks.slots), rng.random())
    for later in range(len(sticks.slots) - 1, index, -1):
        sticks.slots[later] = sticks.slots[later - 1]
    sticks.slots[index] = slot


@inner
def remove_stick(sticks: Sticks, left: int, right: int, merged: int) -> None:
    """The inverse of `insert_stick`: remove the stick of `right`, and give that of `left` to `merged`."""
    index = 0
    for k in sticks.slots:
        if k != right:
            sticks.slots[index] = merged if k == left else k
            index += 1
    sticks.slots[-1] = PRIOR_SLOT


@lazy
def propose_stick_order(partition: Partition, weights: np.ndarray, rng: Generator) -> bool:
    """Draw the sticks of the slots that have positive `weights`, given their sizes and no truncation.

    Each stick's slot is written to `sticks.buffer`, and `weights` is overwritten. Return whether the last
    stick is unoccupied. Between such states the truncation changes no probability, so a move that redraws the
    order has the acceptance ratio that it has under the CRP.
    """
    prior, output = partition.prior, partition.sticks.buffer
    remaining_size, remaining_count = len(partition.labels), 0
    for weight in weights:
        remaining_count += weight > 0
    for index in range(len(output)):
        output[index] = PRIOR_SLOT
        if remaining_count == 0 or index == len(output) - 1:
            continue
        # The next stick is the one that an additional row would choose.
        concentration = prior.alpha + index * prior.discount
        weights[PRIOR_SLOT] = concentration + remaining_count * prior.discount
        threshold = rng.random() * (concentration + remaining_size)
        output[index] = k = search_cumulative_weights(weights, len(weights), threshold)
        weights[k] = 0.0
        remaining_size -= partition.sizes[k]
        remaining_count -= k != PRIOR_SLOT
    return remaining_count == 0
