"""The partition of the rows, and its prior."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.protocol import PRIOR_SLOT, SPARE_SLOTS


class OutOfSlotsError(Exception):
    """A move needs more slots. The chain allocates them and repeats the same sweeps."""


@dataclass(eq=False)
class PartitionPriorState(Struct):
    """A partition prior as data. An `alpha_shape` of 0 means that alpha is fixed.

    A row joins a component with weight ``size + size_offset``, and opens one beside k others with weight
    ``alpha + new_component_weights[k]``. A finite mixture has an alpha of 0.
    """

    alpha: float
    alpha_shape: float
    alpha_rate: float
    discount: float
    size_offset: float
    new_component_weights: np.ndarray

    @inline
    def get_new_component_weight(self, component_count: int) -> float:
        """Return the weight of a new component beside `component_count` others."""
        return self.alpha + self.new_component_weights[component_count]


@dataclass(eq=False)
class Sticks(Struct):
    """The order of the components under a truncated stick-breaking prior. Under the CRP it has no entries.

    Attributes
    ----------
    slots : array of int, shape (truncation,)
        Each stick's slot, or PRIOR_SLOT if it is unoccupied.
    log_weights, buffer : arrays of shape (truncation,)
        The last sampled weights, and working memory.
    """

    slots: np.ndarray
    log_weights: np.ndarray
    buffer: np.ndarray

    @classmethod
    def empty(cls, truncation: int) -> Self:
        """Allocate unoccupied sticks."""
        return cls(np.zeros(truncation, np.int64), np.zeros(truncation), np.zeros(truncation))


@dataclass(eq=False)
class Partition(Struct):
    """Each row's slot, and each slot's size.

    Attributes
    ----------
    labels : array of int32, shape (n,)
    sizes : array of int
    weights : array
        The prior weight of joining each slot, which is 0 if it is empty.
    component_count : int
        K, the number of occupied slots.
    slot_count : int
        One more than the highest occupied slot.
    """

    prior: PartitionPriorState
    sticks: Sticks
    labels: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    component_count: int = 0
    slot_count: int = 1

    @inline
    def get_first_spare_slot(self) -> int:
        """Return the first of the slots that hold proposals."""
        return len(self.sizes) - SPARE_SLOTS

    @inline
    def is_last_stick_occupied(self) -> bool:
        """Return whether the prior is truncated, and a row has reached its last stick."""
        return len(self.sticks.slots) > 0 and self.sticks.slots[-1] != PRIOR_SLOT

    @inline
    def set_size(self, k: int, size: int) -> None:
        """Set the size of slot k, and with it the slot's weight."""
        self.sizes[k] = size
        self.weights[k] = size + self.prior.size_offset if size else 0.0

    @inline
    def get_conditional_weights(self, i: int) -> tuple[float, float]:
        """Return the prior weights of row i's own slot and of a new component, given the other rows."""
        own_slot = np.uintp(self.labels[i])
        is_singleton = self.sizes[own_slot] == 1
        own_weight = 0.0 if is_singleton else self.weights[own_slot] - 1
        return own_weight, self.prior.get_new_component_weight(self.component_count - is_singleton)

    @inner
    def count_components(self) -> None:
        """Recompute `component_count` and `slot_count` from the sizes."""
        self.component_count, self.slot_count = 0, 1
        for k in range(self.get_first_spare_slot()):
            if self.sizes[k]:
                self.component_count, self.slot_count = self.component_count + 1, k + 1

    @inner
    def open_slot(self) -> int:
        """Count one more component, and return an empty slot for it."""
        k = 1
        while k < self.slot_count and self.sizes[k]:
            k += 1
        if k == self.get_first_spare_slot():
            raise OutOfSlotsError
        self.component_count += 1
        self.slot_count = max(self.slot_count, k + 1)
        return k

    @inner
    def close_slot(self) -> None:
        """Count one component fewer, after a slot has been emptied."""
        self.component_count -= 1
        while self.slot_count > 1 and self.sizes[self.slot_count - 1] == 0:
            self.slot_count -= 1

    @inner
    def compute_log_prior(self) -> float:
        """Return the log prior density of the partition and a learned alpha, up to a constant."""
        prior = self.prior
        total = math.lgamma(prior.alpha + 1) - math.lgamma(prior.alpha + len(self.labels))
        total -= self.component_count * math.lgamma(1 + prior.size_offset)
        for k in range(self.slot_count):
            if self.sizes[k]:
                total += math.lgamma(self.weights[k])
        for k in range(1, self.component_count):
            total += math.log(prior.get_new_component_weight(k))
        if prior.alpha_shape:
            total += (prior.alpha_shape - 1) * math.log(prior.alpha) - prior.alpha_rate * prior.alpha
        return total
