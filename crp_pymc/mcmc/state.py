"""Everything that a chain's moves read and write."""

from dataclasses import dataclass

import numpy as np

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.protocol import CompiledLikelihood
from crp_pymc.mcmc.partition import Partition


@dataclass(eq=False)
class State(Struct):
    """One chain. Its methods keep the partition and the likelihood's statistics consistent.

    Attributes
    ----------
    slot_buffer : array
        Working memory with an entry for each slot.
    members, sides, side_probabilities : arrays
        Working memory for split-merge and reallocation. `sides` has a row for each direction of a proposal.
    splitting : bool
        Whether split-merge proposes a split next.
    """

    partition: Partition
    likelihood: CompiledLikelihood
    slot_buffer: np.ndarray
    members: np.ndarray
    sides: np.ndarray
    side_probabilities: np.ndarray
    rng: np.random.Generator
    splitting: bool = False

    @inline
    def add_row(self, k: int, i: int, sign: int) -> None:
        """Add row i to the size and statistics of slot k, or with a `sign` of -1 remove it."""
        self.partition.set_size(k, self.partition.sizes[k] + sign)
        self.likelihood.add_row(k, i, sign)

    @inner
    def add_slot(self, target: int, source: int) -> None:
        """Add the size and statistics of slot `source` to those of slot `target`."""
        self.partition.set_size(target, self.partition.sizes[target] + self.partition.sizes[source])
        self.likelihood.add_slot(target, source)

    @inner
    def clear_slot(self, k: int) -> None:
        """Empty slot k."""
        self.partition.set_size(k, 0)
        self.likelihood.clear_slot(k)

    @inline
    def copy_slot(self, source: int, target: int) -> None:
        """Give slot `target` the size and statistics of slot `source`."""
        self.clear_slot(target)
        self.add_slot(target, source)

    @inner
    def transfer_row(self, i: int, target: int) -> None:
        """Move row i to slot `target`. The posteriors of both slots are then out of date."""
        source = int(self.partition.labels[i])
        self.partition.labels[i] = target
        self.add_row(target, i, 1)
        self.add_row(source, i, -1)
        if self.partition.sizes[source] == 0:
            self.partition.close_slot()

    @inner
    def recompute_statistics(self) -> None:
        """Compute every slot's size and statistics from the labels, without accumulated rounding error."""
        for k in range(self.partition.slot_count):
            self.clear_slot(k)
        for i in range(len(self.partition.labels)):
            self.add_row(self.partition.labels[i], i, 1)
        self.partition.count_components()

    @inner
    def compute_log_joint(self) -> float:
        """Return the log density of the partition, the values and the hyperparameters, up to a constant."""
        total = self.partition.compute_log_prior() + self.likelihood.compute_log_hyperprior()
        for k in range(self.partition.slot_count):
            if self.partition.sizes[k]:
                total += self.likelihood.compute_log_marginal(k)
        return total
