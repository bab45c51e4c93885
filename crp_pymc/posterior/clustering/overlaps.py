"""A candidate partition with its contingency tables against every draw, and the moves that update them.

The *cost* of a cluster is ``draws * f(size) - 2 * sum f(overlap)`` over all cells. Up to a constant and a
factor, the sum of these costs is the expected loss.
"""

from typing import Any, NamedTuple

import numpy as np

from crp_pymc._numba.gather import GATHER_WIDTH, sum_gathered_rows
from crp_pymc._numba.jit import inline, inner, kernel
from crp_pymc.posterior.clustering.signatures import LabelSignatures

UNASSIGNED = -1
_INFINITE_COST = 2**62


class Candidate(NamedTuple):
    """A partition of signatures into numbered slots, some of which may be empty.

    Attributes
    ----------
    signatures : LabelSignatures
    terms : array of shape (n + 2,)
        The loss's f, in fixed point.
    slots : array of shape (signatures,)
        Each signature's slot, or `UNASSIGNED`.
    sizes : array of shape (slots,)
    overlaps : array of shape (slots, cells)
        The rows that a slot shares with a cell.
    increments : array of shape (slots / GATHER_WIDTH, cells, GATHER_WIDTH)
        ``f(overlap + 1) - f(overlap)``, laid out so that one vector addition scores `GATHER_WIDTH` slots.
    alternative_slots, margins : arrays of shape (signatures,)
        Each signature's second-best slot when last scored, and what it would add to the cost, per row.
    cost : array of shape (1,)
    """

    signatures: LabelSignatures
    terms: np.ndarray
    slots: np.ndarray
    sizes: np.ndarray
    overlaps: np.ndarray
    increments: np.ndarray
    alternative_slots: np.ndarray
    margins: np.ndarray
    cost: np.ndarray


def create_empty_candidate(signatures: LabelSignatures, terms: np.ndarray, slot_count: int) -> Candidate:
    """Return a candidate in which no signature is assigned."""
    cells = int(signatures.starts[-1])
    return Candidate(
        signatures,
        terms,
        slots=np.full(len(signatures.weights), UNASSIGNED),
        sizes=np.zeros(slot_count, np.int64),
        overlaps=np.zeros((slot_count, cells), np.uint32),
        increments=np.zeros((-(-slot_count // GATHER_WIDTH), cells, GATHER_WIDTH), np.uint32),
        alternative_slots=np.full(len(signatures.weights), UNASSIGNED),
        margins=np.zeros(len(signatures.weights), np.int64),
        cost=np.zeros(1, np.int64),
    )


@kernel
def assign_signatures(candidate: Candidate, members: np.ndarray, slots: np.ndarray) -> None:
    """Move each of the signatures `members` to the matching one of `slots`."""
    for i in range(len(members)):
        _move_signature(candidate, members[i], slots[i])


@kernel
def shift_boundaries(candidate: Candidate, members: np.ndarray, ends: np.ndarray) -> None:
    """Move each run of `members` to their alternative slots, and keep the prefix of moves of least cost.

    The members of a run share a slot, and `ends` says where each run stops. Moving several rows across a
    boundary can lower the cost when no single move does.
    """
    start = 0
    for end in ends:
        current_slot, lowest, kept = candidate.slots[members[start]], candidate.cost[0], start
        for i in range(start, end):
            _move_signature(candidate, members[i], candidate.alternative_slots[members[i]])
            if candidate.cost[0] < lowest:
                lowest, kept = candidate.cost[0], i + 1
        for i in range(kept, end):
            _move_signature(candidate, members[i], current_slot)
        start = end


@kernel
def reassign_signatures(
    candidate: Candidate, members: np.ndarray, allow_new_slot: bool, costs: np.ndarray
) -> int:
    """Move each of `members` in turn to the slot where it costs least, and return how many moved.

    `costs` is scratch space, with an entry for each lane of ``candidate.increments``.
    """
    sizes = candidate.sizes
    move_count = 0
    for signature in members:
        current_slot, weight = candidate.slots[signature], candidate.signatures.weights[signature]
        _score_slots(candidate, signature, costs)
        best, lowest = current_slot, _INFINITE_COST if current_slot == UNASSIGNED else costs[current_slot]
        alternative, second_lowest, empty_slot = UNASSIGNED, _INFINITE_COST, UNASSIGNED
        for slot in range(len(sizes)):
            if sizes[slot] == 0:
                empty_slot = slot if empty_slot == UNASSIGNED else empty_slot
            elif slot != current_slot and costs[slot] < lowest:
                best, lowest, alternative, second_lowest = slot, costs[slot], best, lowest
            elif slot != current_slot and costs[slot] < second_lowest:
                alternative, second_lowest = slot, costs[slot]
        if empty_slot != UNASSIGNED and (current_slot == UNASSIGNED or sizes[current_slot] > weight):
            singleton_cost = -candidate.signatures.labels.shape[1] * candidate.terms[weight]
            if singleton_cost < lowest and (allow_new_slot or best == UNASSIGNED):
                best, lowest, alternative, second_lowest = empty_slot, singleton_cost, best, lowest
            elif singleton_cost < second_lowest:
                alternative, second_lowest = empty_slot, singleton_cost
        candidate.alternative_slots[signature], candidate.margins[signature] = (
            alternative,
            (second_lowest - lowest) // weight,
        )
        move_count += best != current_slot
        _move_signature(candidate, signature, best)
    return move_count


@inline
def _score_slots(candidate: Candidate, signature: int, costs: np.ndarray) -> None:
    """Set what a signature adds to the cost of each occupied slot, as if it were not yet assigned."""
    signatures, terms, sizes = candidate.signatures, candidate.terms, candidate.sizes
    current_slot, weight, draws = (
        candidate.slots[signature],
        signatures.weights[signature],
        signatures.labels.shape[1],
    )
    # Binder's f counts pairs, and its increments give the change for any number of rows in closed form.
    counts_pairs = terms[2] == 1
    if weight == 1 or counts_pairs:
        summed_block = -1
        for slot in range(len(sizes)):
            if sizes[slot] > 0 and slot // GATHER_WIDTH != summed_block:
                summed_block = slot // GATHER_WIDTH
                labels = signatures.labels[signature]
                sum_gathered_rows(
                    candidate.increments[summed_block],
                    signatures.starts,
                    labels,
                    costs[summed_block * GATHER_WIDTH :],
                )
    for slot in range(len(sizes)):
        if sizes[slot] == 0:
            continue
        offset_without, offset_with = (-weight, 0) if slot == current_slot else (0, weight)
        overlap_term = costs[slot]
        if counts_pairs:
            overlap_term = weight * overlap_term + draws * (terms[weight] + weight * offset_without)
        elif slot == current_slot or weight > 1:
            overlap_term = 0
            for draw in range(draws):
                overlap = candidate.overlaps[slot, _get_cell_index(signatures, signature, draw)]
                overlap_term += (
                    terms[np.uint64(overlap + offset_with)] - terms[np.uint64(overlap + offset_without)]
                )
        costs[slot] = (
            draws * (terms[sizes[slot] + offset_with] - terms[sizes[slot] + offset_without])
            - 2 * overlap_term
        )


@inner
def _move_signature(candidate: Candidate, signature: int, slot: int) -> None:
    current_slot, weight = candidate.slots[signature], candidate.signatures.weights[signature]
    if slot == current_slot:
        return
    if current_slot != UNASSIGNED:
        _add_rows(candidate, signature, current_slot, -weight)
    if slot != UNASSIGNED:
        _add_rows(candidate, signature, slot, weight)
    candidate.slots[signature] = slot


@inner
def _add_rows(candidate: Candidate, signature: int, slot: int, rows: int) -> None:
    signatures, terms, size = candidate.signatures, candidate.terms, candidate.sizes[slot]
    overlaps, increments = candidate.overlaps[slot], candidate.increments[slot // GATHER_WIDTH]
    draws, lane, overlap_term = signatures.labels.shape[1], slot % GATHER_WIDTH, 0
    for draw in range(draws):
        cell = _get_cell_index(signatures, signature, draw)
        before = overlaps[cell]
        after = np.uint64(before + rows)
        term = terms[after]
        overlap_term += term - terms[before]
        overlaps[cell] = after
        increments[cell, lane] = terms[after + np.uint64(1)] - term
    candidate.sizes[slot] = size + rows
    candidate.cost[0] += draws * (terms[size + rows] - terms[size]) - 2 * overlap_term


@inline
def _get_cell_index(signatures: LabelSignatures, signature: int, draw: int) -> Any:
    # Unsigned, which spares every look-up numba's test for a negative index.
    return np.uint64(signatures.starts[draw]) + np.uint64(signatures.labels[signature, draw])
