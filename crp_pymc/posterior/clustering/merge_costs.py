"""The change in a candidate's cost when slots are merged, from its contingency tables."""

import numpy as np

from crp_pymc._numba.jit import kernel
from crp_pymc.posterior.clustering.overlaps import Candidate


def compute_merge_costs(candidate: Candidate) -> np.ndarray:
    """Return what merging two slots adds to the cost, above the diagonal. Elsewhere it is infinite."""
    costs = np.full((len(candidate.sizes),) * 2, np.inf)
    for slot in np.flatnonzero(candidate.sizes).tolist():
        _compute_slot_merge_costs(candidate, slot, slot + 1, costs[slot])
    return costs


def find_best_merges(candidate: Candidate, costs: np.ndarray) -> np.ndarray:
    """Return the slot that each slot should join, given `costs` from `compute_merge_costs`.

    Three clusters may be worth merging when no two are. So this merges greedily down to one cluster,
    and keeps the best cut of that tree, which is easy to find as the cost is a sum over clusters.
    """
    occupied = np.flatnonzero(candidate.sizes)
    tree = candidate._replace(sizes=candidate.sizes[occupied], overlaps=candidate.overlaps[occupied])
    costs = costs[np.ix_(occupied, occupied)]
    costs = np.minimum(costs, costs.T)
    branch, excess = np.arange(len(occupied)), np.zeros(len(occupied))
    targets = np.arange(len(candidate.sizes))
    for _ in range(len(occupied) - 1):
        kept, removed = divmod(int(costs.argmin()), len(occupied))
        branch[branch == removed] = kept
        # How much more the branch costs as one cluster than at its best cut.
        excess[kept] += excess[removed] + costs[kept, removed]
        if excess[kept] < 0:
            targets[occupied[branch == kept]] = occupied[kept]
            excess[kept] = 0
        tree.overlaps[kept] += tree.overlaps[removed]
        tree.sizes[kept] += tree.sizes[removed]
        tree.sizes[removed] = 0
        costs[removed] = costs[:, removed] = np.inf
        _compute_slot_merge_costs(tree, kept, 0, costs[kept])
        costs[:, kept] = costs[kept]
    return targets


@kernel
def _compute_slot_merge_costs(candidate: Candidate, slot: int, first_other: int, costs: np.ndarray) -> None:
    terms, sizes, overlaps = candidate.terms, candidate.sizes, candidate.overlaps
    cells, cell_count = np.empty(overlaps.shape[1], np.uint32), 0
    for cell in range(len(cells)):
        cells[cell_count] = cell
        cell_count += overlaps[slot, cell] > 0
    for other in range(first_other, len(sizes)):
        if other == slot or sizes[other] == 0:
            continue
        overlap_term = 0
        for i in range(cell_count):
            overlap, other_overlap = overlaps[slot, cells[i]], overlaps[other, cells[i]]
            overlap_term += terms[overlap + other_overlap] - terms[overlap] - terms[other_overlap]
        separate_terms = terms[sizes[slot]] + terms[sizes[other]]
        draws = candidate.signatures.labels.shape[1]
        costs[other] = draws * (terms[sizes[slot] + sizes[other]] - separate_terms) - 2 * overlap_term
