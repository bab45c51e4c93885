"""Search for the partition of least expected loss.

The moves follow SALSO (Dahl, Johnson & Müller 2022): allocate rows one at a time, then move single rows,
and propose merges and splits. Each start is solved on a small sample of the rows and draws,
and the best is then refined against all of them.
"""

from collections.abc import Iterator

import numpy as np

from crp_pymc._numba.gather import GATHER_WIDTH
from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.posterior.clustering.losses import Loss
from crp_pymc.posterior.clustering.merge_costs import compute_merge_costs, find_best_merges
from crp_pymc.posterior.clustering.overlaps import (
    UNASSIGNED,
    Candidate,
    assign_signatures,
    create_empty_candidate,
    reassign_signatures,
    shift_boundaries,
)
from crp_pymc.posterior.clustering.signatures import LabelSignatures

# Each start is solved on a subsample of the rows and draws.
_SUBSAMPLE_SIGNATURES = 512
_SUBSAMPLE_LABELS = 2**15
_MIN_STARTS, _MAX_STARTS = 8, 24
_SMALL_GROUP_FRACTION = 0.02
# Above this many signatures, split and merge proposals are evaluated on a sample.
_MAX_PROPOSAL_SIGNATURES = 2**14
_PROPOSAL_SAMPLE_SIZE = 2**12
# A proposal is rejected once this many sweeps at the last rate of descent would not lower the cost.
_LOOKAHEAD_SWEEPS = 4
# One signature in this many, those of smallest margin, is revisited between full sweeps.
_SMALL_MARGIN_DIVISOR = 16
_MIN_SMALL_MARGINS = 32
# The local search has converged once a sweep moves at most one signature in this many.
_CONVERGENCE_DIVISOR = 2**12


def minimize_loss(signatures: LabelSignatures, loss: Loss, max_clusters: int) -> Candidate:
    """Return the best partition found, which has at most `max_clusters` clusters."""
    signature_count = len(signatures.weights)
    slot_count = min(max_clusters, signature_count)
    check_memory_requirement(
        12 * (slot_count + GATHER_WIDTH) * int(signatures.starts[-1]),
        "The search for the best partition",
        "Lower `max_draws` or `max_clusters`.",
    )
    terms = loss.tabulate_terms(int(signatures.weights.sum()))
    # A fixed seed: randomization only removes the dependence on the order of the rows.
    rng = np.random.default_rng(0)
    selected, sample = np.arange(signature_count), signatures
    if signature_count > _MAX_PROPOSAL_SIGNATURES:
        selected, sample = _sample_signatures(signatures, _PROPOSAL_SAMPLE_SIZE, rng)
    best = _run_multistart_search(sample, terms, slot_count, rng)
    _refine_partition(best)
    if sample is not signatures:
        best = _extend_partition(best, selected, signatures)
        if _apply_merges(best, compute_merge_costs(best)):
            _run_descent(best)
    return best


def _sample_signatures(
    signatures: LabelSignatures, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, LabelSignatures]:
    """Select `size` signatures by priority sampling, and reweight them to represent all."""
    priorities = signatures.weights / (1 - rng.random(len(signatures.weights)))
    order = np.argsort(-priorities)
    selected, rows_per_unit = order[:size], priorities[order[size]] if size < len(order) else 1
    weights = np.rint(np.maximum(signatures.weights[selected] / rows_per_unit, 1)).astype(np.int64)
    return selected, LabelSignatures(signatures.labels[selected], weights, signatures.starts)


def _run_multistart_search(
    signatures: LabelSignatures, terms: np.ndarray, slot_count: int, rng: np.random.Generator
) -> Candidate:
    """Solve a new subsample for each start, and evaluate each distinct solution on all of `signatures`."""
    signature_count, draws = signatures.labels.shape
    starts = min(max(_MIN_STARTS, _SUBSAMPLE_SIGNATURES // signature_count), _MAX_STARTS)
    best, solutions, confirmations = None, [], 0
    for start in range(starts):
        selected, subsample = _sample_signatures(signatures, _SUBSAMPLE_SIGNATURES, rng)
        subsample = subsample.select_draws(
            np.sort(rng.permutation(draws)[: _SUBSAMPLE_LABELS // len(selected)])
        )
        partial = _find_local_optimum(subsample, terms, slot_count, rng, from_draw=start % 2 == 1)
        if best is None or not any(_are_equivalent(partial, slots[selected]) for slots in solutions):
            candidate = _extend_partition(partial, selected, signatures)
            solutions.append(candidate.slots)
            if best is None or candidate.cost[0] < best.cost[0]:
                best = candidate
        else:
            confirmations += 1
        if len(solutions) == 1 and 3 * (1 + confirmations) >= starts:
            break
    assert best is not None
    return best


def _find_local_optimum(
    signatures: LabelSignatures,
    terms: np.ndarray,
    slot_count: int,
    rng: np.random.Generator,
    *,
    from_draw: bool,
) -> Candidate:
    """Descend from a draw, or from a sequential allocation."""
    signature_count, draws = signatures.labels.shape
    candidate = create_empty_candidate(signatures, terms, slot_count)
    if from_draw:
        labels = signatures.labels[:, rng.integers(draws)]
        slots = rank_by_size(labels, signatures.weights)[labels]
        members = np.flatnonzero(slots < slot_count)
        assign_signatures(candidate, members, slots[members])
    order = rng.permutation(signature_count)
    _run_sweep(candidate, order[candidate.slots[order] == UNASSIGNED])
    _run_descent(candidate)
    return candidate


def _are_equivalent(candidate: Candidate, slots: np.ndarray) -> bool:
    """Return whether the clusters of two partitions correspond one to one, ignoring small overlaps."""
    slot_count, weights = len(candidate.sizes), candidate.signatures.weights
    shared = np.bincount(candidate.slots * slot_count + slots, weights, slot_count**2).reshape(
        slot_count, slot_count
    )
    large = shared > _SMALL_GROUP_FRACTION * weights.sum()
    return max(large.sum(axis=0).max(), large.sum(axis=1).max()) <= 1


def rank_by_size(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Map each label to its cluster's rank: 0 for the largest, with ties in the order of first rows."""
    sizes = np.bincount(labels, weights)
    first_rows = np.full(len(sizes), len(labels))
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    return np.argsort(np.lexsort((first_rows, -sizes)))


def _extend_partition(partial: Candidate, selected: np.ndarray, signatures: LabelSignatures) -> Candidate:
    """Extend a partition of the `selected` signatures to all of them."""
    candidate = create_empty_candidate(signatures, partial.terms, len(partial.sizes))
    kept = np.arange(len(partial.slots))
    if len(kept) < len(signatures.weights):
        kept = kept[partial.sizes[partial.slots] > 1]
    assign_signatures(candidate, selected[kept], np.unique(partial.slots[kept], return_inverse=True)[1])
    # Slots are limited, so they go first to the rows that fit worst, such as those of a rare cluster.
    _run_sweep(candidate, np.flatnonzero(candidate.slots == UNASSIGNED), allow_new_slot=False)
    _run_sweep(candidate, selected[kept], allow_new_slot=False)
    _run_local_search(candidate, _find_smallest_margins(candidate))
    return candidate


def _run_sweep(candidate: Candidate, members: np.ndarray, allow_new_slot: bool = True) -> int:
    return reassign_signatures(
        candidate, members, allow_new_slot, np.empty(len(candidate.increments) * GATHER_WIDTH, np.int64)
    )


def _find_smallest_margins(candidate: Candidate) -> np.ndarray:
    """Return the signatures with the smallest margins, in ascending order."""
    margins = candidate.margins
    last = min(max(len(margins) // _SMALL_MARGIN_DIVISOR, _MIN_SMALL_MARGINS), len(margins)) - 1
    members = np.flatnonzero(margins <= np.partition(margins, last)[last])
    return members[np.argsort(margins[members], kind="stable")]


def _run_local_search(candidate: Candidate, members: np.ndarray) -> None:
    while _run_sweep(candidate, members) > len(members) // _CONVERGENCE_DIVISOR:
        pass


def _run_descent(candidate: Candidate) -> np.ndarray:
    """Move rows and merge clusters while the cost decreases. Return the final `compute_merge_costs`."""
    all_signatures = np.arange(len(candidate.slots))
    while True:
        while moved := _run_sweep(candidate, all_signatures):
            _run_local_search(candidate, _find_smallest_margins(candidate))
            if moved <= len(all_signatures) // _CONVERGENCE_DIVISOR:
                break
        costs = compute_merge_costs(candidate)
        if not _apply_merges(candidate, costs):
            return costs


def _apply_merges(candidate: Candidate, costs: np.ndarray) -> bool:
    """Make the merges that lower the cost, and return whether there were any."""
    merged = find_best_merges(candidate, costs)[candidate.slots]
    members = np.flatnonzero(merged != candidate.slots)
    assign_signatures(candidate, members, merged[members])
    return len(members) > 0


def _shift_boundaries(candidate: Candidate) -> None:
    members = _find_smallest_margins(candidate)
    members = members[candidate.alternative_slots[members] != UNASSIGNED]
    boundaries = candidate.slots[members] * len(candidate.sizes) + candidate.alternative_slots[members]
    ends = np.cumsum(np.unique(boundaries, return_counts=True)[1])
    shift_boundaries(candidate, members[np.argsort(boundaries, kind="stable")], ends)


def _refine_partition(candidate: Candidate) -> None:
    """Descend, and escape local optima by moves of many rows at once."""
    while True:
        costs = _run_descent(candidate)
        cost = candidate.cost[0]
        _shift_boundaries(candidate)
        for members, slots in _propose_merges(candidate, costs):
            _evaluate_proposal(candidate, members, slots)
        for members, slots in _propose_splits(candidate):
            _evaluate_proposal(candidate, members, slots)
        if candidate.cost[0] == cost:
            return


def _evaluate_proposal(candidate: Candidate, members: np.ndarray, slots: np.ndarray) -> None:
    """Move `members` to `slots` and run a local search. Revert unless the cost has decreased."""
    before, cost = candidate.slots.copy(), candidate.cost[0]
    assign_signatures(candidate, members, slots)
    _run_sweep(candidate, members)
    moved = candidate.slots != before
    if not moved.any():
        return
    touched = np.zeros(len(candidate.sizes), bool)
    touched[before[moved]] = touched[candidate.slots[moved]] = True
    affected = np.union1d(np.flatnonzero(touched[before]), _find_smallest_margins(candidate))
    previous = candidate.cost[0]
    while _run_sweep(candidate, affected):
        if candidate.cost[0] - cost > _LOOKAHEAD_SWEEPS * (previous - candidate.cost[0]):
            break
        previous = candidate.cost[0]
    if candidate.cost[0] >= cost:
        assign_signatures(candidate, np.arange(len(before)), before)


def _propose_merges(candidate: Candidate, costs: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Propose the merges that cost less than half of what they would if no draw joined the two."""
    terms, sizes, draws = candidate.terms, candidate.sizes, candidate.signatures.labels.shape[1]
    first_slots, second_slots = np.nonzero(np.isfinite(costs))
    max_costs = draws * (
        terms[sizes[first_slots] + sizes[second_slots]]
        - terms[sizes[first_slots]]
        - terms[sizes[second_slots]]
    )
    # A slot may have been emptied since `costs` was computed.
    cost_ratios = np.where(max_costs > 0, costs[first_slots, second_slots] / np.maximum(max_costs, 1), 1)
    for pair in np.argsort(cost_ratios, kind="stable")[
        : min(np.count_nonzero(cost_ratios < 0.5), len(sizes))
    ]:
        smaller, larger = sorted((first_slots[pair], second_slots[pair]), key=lambda slot: sizes[slot])
        members = np.flatnonzero(candidate.slots == smaller)
        yield members, np.full(len(members), larger)


def _propose_splits(candidate: Candidate) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Propose to split each cluster as some of the draws do."""
    signatures, overlaps = candidate.signatures, candidate.overlaps
    starts, occupied = signatures.starts[:-1], np.flatnonzero(candidate.sizes)
    cell_sizes = overlaps[occupied].sum(axis=0, dtype=np.uint32)
    for slot in occupied:
        pieces = np.where(2 * overlaps[slot] > cell_sizes, overlaps[slot], 0)
        split_off = np.add.reduceat(pieces, starts) - np.maximum.reduceat(pieces, starts)
        # A split lowers the cost only if many draws make it.
        draw = np.argsort(split_off, kind="stable")[2 * len(starts) // 3]
        sizes = pieces[starts[draw] : signatures.starts[draw + 1]].astype(np.int64)
        empty_slots = np.flatnonzero(candidate.sizes == 0)
        leaving = np.argsort(-sizes, kind="stable")[1 : np.count_nonzero(sizes)][: len(empty_slots)]
        if len(leaving):
            targets = np.full(len(sizes), UNASSIGNED)
            targets[leaving] = empty_slots[: len(leaving)]
            slots = targets[signatures.labels[:, draw]]
            members = np.flatnonzero((candidate.slots == slot) & (slots != UNASSIGNED))
            yield members, slots[members]
