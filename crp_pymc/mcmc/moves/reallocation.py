"""Replace a few components by others, guided by partitions that the chains have visited.

Split-merge must find a division of the rows by chance, and changes one component at a time. This move
starts from a recorded division, so it can turn m components into any m' in one step.

A *template* is two reference partitions, and anchor rows that they group differently. If the current state
groups the anchors as just one reference does, the move proposes to group them as the other does. The rows of
the anchors' components start as that reference has them, and one restricted Gibbs scan gives the proposal and
its probability (Jain & Neal 2004). The hyperparameters adapt to a partition, and so they shift with it. The
reverse move has the same anchors and rows, so any fixed templates keep the posterior.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from crp_pymc._numba.jit import inner, lazy
from crp_pymc._numba.random import draw_index, draw_log_uniform, search_cumulative_weights
from crp_pymc._numba.simd import make_component_index, reduce_max, reduce_sum, where
from crp_pymc._numba.simd_math import exp
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.protocol import PRIOR_SLOT, SPARE_SLOTS
from crp_pymc.mcmc.moves.allocation import gather_members, swap_members
from crp_pymc.mcmc.moves.stick_order import propose_stick_order
from crp_pymc.mcmc.state import State

MAX_ANCHORS = SPARE_SLOTS
_UNASSIGNED = -1
# A shift updates every component, so the tries in a sweep must not grow with K.
_MAX_TRY_COUNT = 16


@dataclass(eq=False)
class Templates(Struct):
    """The proposals of `propose_reallocations`.

    Attributes
    ----------
    references : array of int16, shape (pair, 2, n)
        Pairs of partitions.
    pairs : array of int32, shape (template,)
        Indices into `references`.
    anchors : array of int32, shape (template, MAX_ANCHORS)
        Row indices, padded by repetition.
    shifts : array of shape (template, hyperparameter)
        The change in the hyperparameters that accompanies a move from the first reference to the second.
    rate : float
        The probability of trying a template for each split-merge proposal.
    """

    references: np.ndarray
    pairs: np.ndarray
    anchors: np.ndarray
    shifts: np.ndarray
    rate: float

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Read the entries that `get_state` writes. Without them the rate is 0."""
        pairs = state.get("template_pairs", ())

        def read_array(name: str, dtype: type, *empty_shape: int) -> np.ndarray:
            return np.require(state.get(f"template_{name}", np.zeros(empty_shape)), dtype, ("C", "W"))

        return cls(
            read_array("references", np.int16, 0, 2, 0),
            read_array("pairs", np.int32, 0),
            read_array("anchors", np.int32, 0, MAX_ANCHORS),
            read_array("shifts", float, len(pairs), 0),
            float(state.get("template_rate", 0)),
        )

    def get_state(self) -> dict[str, Any]:
        """Return the fields, which nothing modifies, as entries of a chain's state."""
        return {f"template_{field.name}": getattr(self, field.name) for field in fields(self)}


@inner
def propose_reallocations(state: State, templates: Templates, split_merge_count: int) -> None:
    """Try random templates, each in the direction in which it applies, if any."""
    if not templates.rate:
        return
    for _ in range(min(split_merge_count, _MAX_TRY_COUNT)):
        # A fixed number of tries could alternate between two modes, with a period that thinning hides.
        if state.rng.random() >= templates.rate:
            continue
        index = draw_index(state.rng, len(templates.pairs))
        references, anchors = templates.references[templates.pairs[index]], templates.anchors[index]
        is_second = _has_same_grouping(state.partition.labels, references[1], anchors)
        if is_second != _has_same_grouping(state.partition.labels, references[0], anchors):
            _propose_reallocation(state, templates, index, int(is_second))


@inner
def _find_anchor(labels: np.ndarray, anchors: np.ndarray, i: int) -> int:
    """Return the index of the first anchor that has row i's label. It numbers that component's spare slot."""
    for index in range(MAX_ANCHORS):
        if labels[anchors[index]] == labels[i]:
            return index
    return _UNASSIGNED


@inner
def _has_same_grouping(labels: np.ndarray, reference: np.ndarray, anchors: np.ndarray) -> bool:
    is_same = True
    for i in anchors:
        is_same &= _find_anchor(labels, anchors, i) == _find_anchor(reference, anchors, i)
    return is_same


@lazy
def _propose_reallocation(state: State, templates: Templates, index: int, side: int) -> None:
    partition, members, labels = state.partition, state.members, state.partition.labels
    anchors, shifts, sign = templates.anchors[index], templates.shifts[index], 1 - 2 * side
    if partition.is_last_stick_occupied():
        return
    log_ratio = _shift_hyperparameters(state, shifts, sign, True) - draw_log_uniform(state.rng)
    size, component_count = 0, partition.component_count
    for group in range(MAX_ANCHORS):
        if _find_anchor(labels, anchors, anchors[group]) == group:
            size = gather_members(labels, labels[anchors[group]], members, size)
            component_count -= 1
            log_ratio -= _compute_log_term(state, labels[anchors[group]], component_count)
    for m in range(size - 1):
        swap_members(members, m, m + draw_index(state.rng, size - m))
    references = templates.references[templates.pairs[index]]
    log_ratio -= _scan_rows(state, anchors, references[1 - side], size, False, -np.inf)
    for k in range(partition.get_first_spare_slot(), len(partition.sizes)):
        if partition.sizes[k]:
            log_ratio += _compute_log_term(state, k, component_count)
            component_count += 1
    _shift_hyperparameters(state, shifts, -sign, False)
    # The reverse scan's probability is at most 1, so most proposals fail without it.
    if (
        log_ratio > 0
        and _scan_rows(state, anchors, references[side], size, True, -log_ratio) > -log_ratio
        and _replace_components(state, anchors, size)
    ):
        _shift_hyperparameters(state, shifts, sign, False)


@inner
def _shift_hyperparameters(state: State, shifts: np.ndarray, sign: int, computes_ratio: bool) -> float:
    """Shift the hyperparameters alone. If `computes_ratio`, return the log acceptance ratio of that."""
    has_shift = False
    for shift in shifts:
        has_shift |= shift != 0
    if not has_shift:
        return 0.0
    log_joint = state.compute_log_joint() if computes_ratio else 0.0
    log_jacobian = state.likelihood.shift_hyperparameters(shifts, sign)
    state.likelihood.update_all_posteriors()
    return state.compute_log_joint() - log_joint + log_jacobian if computes_ratio else 0.0


@inner
def _compute_log_term(state: State, k: int, other_count: int) -> float:
    """Return what slot k adds to the log posterior of a partition with `other_count` other components."""
    prior = state.partition.prior
    total = math.lgamma(state.partition.weights[k]) - math.lgamma(1 + prior.size_offset)
    total += math.log(prior.get_new_component_weight(other_count)) if other_count else 0.0
    return total + state.likelihood.compute_log_marginal(k)


@inner
def _scan_rows(
    state: State,
    anchors: np.ndarray,
    reference: np.ndarray,
    size: int,
    is_reverse: bool,
    log_threshold: float,
) -> float:
    """Group the members in spare slots as `reference` does, and update each but the anchors once.

    Return the log probability of the updates. They are drawn or, if `is_reverse`, lead to the current
    partition. The scan stops once the log probability falls to `log_threshold`.
    """
    partition, likelihood, output = state.partition, state.likelihood, state.slot_buffer
    first_spare, groups, is_divided = partition.get_first_spare_slot(), state.sides[int(is_reverse)], False
    spares, lanes = make_component_index(first_spare), make_component_index(0)
    for anchor in anchors:
        is_divided |= reference[anchor] != reference[anchors[0]]
    for m in range(size):
        groups[m] = _find_anchor(reference, anchors, state.members[m]) if is_divided else 0
    _fill_spare_slots(state, groups, size)
    log_probability = 0.0
    for m in range(size * is_divided):
        i, is_anchor = state.members[m], False
        for anchor in anchors:
            is_anchor |= anchor == i
        if is_anchor:
            continue
        own_slot = PRIOR_SLOT if groups[m] == _UNASSIGNED else first_spare + groups[m]
        log_density = likelihood.compute_leave_one_out(own_slot, spares, i)
        prior = where(spares == own_slot, partition.weights[spares] - 1.0, partition.weights[spares])
        output[lanes] = weights = prior * exp(log_density - reduce_max(log_density))
        total = reduce_sum(weights)
        if is_reverse:
            group = _find_anchor(partition.labels, anchors, i)
        else:
            group = search_cumulative_weights(output, SPARE_SLOTS, state.rng.random() * total)
        log_probability += math.log(output[group] / total)
        if not log_probability > log_threshold:
            break
        if group != groups[m]:
            groups[m] = group
            for k, sign in ((own_slot, -1), (first_spare + group, 1)):
                if k != PRIOR_SLOT:
                    state.add_row(k, i, sign)
                    likelihood.update_posterior(k)
    return log_probability


@inner
def _fill_spare_slots(state: State, groups: np.ndarray, size: int) -> None:
    first_spare = state.partition.get_first_spare_slot()
    for k in range(first_spare, first_spare + SPARE_SLOTS):
        state.clear_slot(k)
    for m in range(size):
        if groups[m] != _UNASSIGNED:
            state.add_row(first_spare + groups[m], state.members[m], 1)
    for k in range(first_spare, first_spare + SPARE_SLOTS):
        state.likelihood.update_posterior(k)


@inner
def _replace_components(state: State, anchors: np.ndarray, size: int) -> bool:
    """Replace the anchors' components by the proposed ones. Return False if those overflow the sticks."""
    partition, buffer, sticks = state.partition, state.slot_buffer, state.partition.sticks
    first_spare, groups = partition.get_first_spare_slot(), state.sides[0]
    _fill_spare_slots(state, groups, size)
    for k in range(len(buffer)):
        buffer[k] = partition.weights[k]
    for i in anchors:
        buffer[partition.labels[i]] = 0.0
    if len(sticks.slots) and not propose_stick_order(partition, buffer, state.rng):
        return False
    for i in anchors:
        if partition.sizes[partition.labels[i]]:
            state.clear_slot(partition.labels[i])
            state.likelihood.update_posterior(partition.labels[i])
            partition.close_slot()
    # From here on, `buffer` maps each slot to the one that its rows move to.
    for k in range(len(buffer)):
        buffer[k] = k
        if k >= first_spare and partition.sizes[k]:
            buffer[k] = new_slot = partition.open_slot()
            state.copy_slot(k, new_slot)
            state.likelihood.update_posterior(new_slot)
    for m in range(size):
        partition.labels[state.members[m]] = buffer[first_spare + groups[m]]
    for index in range(len(sticks.slots)):
        sticks.slots[index] = buffer[int(sticks.buffer[index])]
    return True
