"""Set up a blocked draw of labels that keeps every component occupied, and is exact under the CRP.

Order the rows cyclically from a random origin, and call each component's first row its anchor. Given the
anchors, the posterior of a partition is proportional to the product over components of
Gamma(size + size_offset) and the marginal likelihood. So given Dirichlet(size + size_offset) weights
and the parameters, every other row chooses independently among the components anchored before it.
"""

from crp_pymc._numba.jit import inner
from crp_pymc._numba.random import Generator, draw_index, draw_log_gamma
from crp_pymc.mcmc.moves.blocked_labels import ActiveComponents
from crp_pymc.mcmc.partition import Partition


@inner
def sample_weights(partition: Partition, active: ActiveComponents, rng: Generator) -> None:
    """Make the occupied slots the active components, with new weights."""
    active.size = 0
    for k in range(partition.slot_count):
        if partition.sizes[k]:
            active.slots[active.size] = k
            active.log_weights[active.size] = draw_log_gamma(rng, partition.weights[k])
            active.size += 1


@inner
def sample_anchors(partition: Partition, active: ActiveComponents, rng: Generator) -> None:
    """Draw the origin, and find the active components' anchors."""
    labels, anchors = partition.labels, active.anchors
    for k in range(partition.slot_count):
        anchors[k] = -1
    i = active.origin = draw_index(rng, len(labels))
    unanchored_count = active.size
    while unanchored_count:
        if anchors[labels[i]] < 0:
            anchors[labels[i]] = i
            unanchored_count -= 1
        i = i + 1 if i + 1 < len(labels) else 0
