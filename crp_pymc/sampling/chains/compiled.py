"""A chain whose sweeps are the compiled moves."""

from abc import abstractmethod
from typing import Any

import numpy as np

from crp_pymc._numba.simd import COMPONENT_WIDTH, allocate_aligned
from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.hyperpriors import Gamma, is_learned
from crp_pymc.likelihoods.protocol import SPARE_SLOTS, compute_slot_count
from crp_pymc.mcmc.moves.reallocation import Templates
from crp_pymc.mcmc.partition import OutOfSlotsError, Partition, PartitionPriorState, Sticks
from crp_pymc.mcmc.state import State
from crp_pymc.mcmc.sweeps import compute_log_joint, rebuild_state
from crp_pymc.mcmc.trace import SCALARS, Trace
from crp_pymc.partitions.priors import StickBreakingPrior
from crp_pymc.results.writer import compact_labels
from crp_pymc.sampling.chains.base import Chain, Draws
from crp_pymc.specification.problem import Problem

INITIAL_CAPACITY = 15
_MIN_NEW_COMPONENT_WEIGHT = 1e-200


def estimate_state_bytes(problem: Problem, capacity: int) -> float:
    """Return the approximate size of a chain with `capacity` components."""
    return 32 * problem.n + problem.likelihood.estimate_bytes(compute_slot_count(capacity))


class CompiledChain(Chain):
    """It owns a `State`, and allocates more slots whenever a move runs out of them.

    Attributes
    ----------
    truncation : int
        The number of sticks, or 0 under the CRP.
    split_merge_count : int
        Proposals in each sweep.
    templates : Templates
        Proposals for the reallocation move. There are none until `set_state` receives some.
    """

    def __init__(
        self, problem: Problem, rng: np.random.Generator, split_merge_count: int, truncation: int = 0
    ) -> None:
        super().__init__(problem, rng)
        self.split_merge_count, self.truncation = split_merge_count, truncation
        self.has_split_merge = split_merge_count > 0
        self.templates = Templates.from_state({})
        self._allocate(truncation or INITIAL_CAPACITY)

    def _allocate(self, capacity: int) -> None:
        problem, slot_count = self.problem, compute_slot_count(capacity)
        check_memory_requirement(
            estimate_state_bytes(problem, capacity),
            f"A chain with {capacity} components in {problem.d} columns",
            "Use base=DiagonalCovariance(), or fewer columns or rows.",
        )
        partition = Partition(
            prior=_create_prior_state(problem, slot_count),
            sticks=Sticks.empty(self.truncation),
            labels=np.ones(problem.n, np.int32),
            sizes=np.zeros(slot_count, np.int64),
            weights=allocate_aligned(slot_count),
        )
        self.capacity = slot_count - SPARE_SLOTS - 1
        self.state = State(
            partition=partition,
            likelihood=problem.likelihood.allocate(slot_count),
            slot_buffer=allocate_aligned(slot_count),
            members=np.zeros(max(problem.n, slot_count) + 1, np.int32),
            sides=np.zeros((2, problem.n), np.int8),
            side_probabilities=allocate_aligned(2, COMPONENT_WIDTH),
            rng=self.rng,
        )

    @property
    def component_count(self) -> int:
        """K after the last sweep."""
        return self.state.partition.component_count

    def get_state(self) -> dict[str, Any]:
        partition = self.state.partition
        state = {"labels": partition.labels - 1, "alpha": partition.prior.alpha}
        state |= {"split_merge_count": self.split_merge_count} | self.state.likelihood.get_state()
        return state | (self.templates.get_state() if len(self.templates.pairs) else {})

    def _write_state(self, state: dict[str, Any]) -> None:
        if state.get("labels") is not None:
            self._write_labels(np.asarray(state["labels"]))
        if state.get("alpha") is not None:
            self.state.partition.prior.alpha = float(state["alpha"])
        self.split_merge_count = int(state.get("split_merge_count", self.split_merge_count))
        if "template_pairs" in state:
            self.templates = Templates.from_state(state)
        self.state.likelihood.set_state(state)

    def _write_labels(self, labels: np.ndarray) -> None:
        """Put the components in the lowest slots, in the order of their labels."""
        is_occupied = np.bincount(labels, minlength=self.truncation) > 0
        slots = is_occupied.cumsum(dtype=np.int32)
        if slots[-1] > self.capacity:
            state = self.get_state()
            self._allocate(2 * int(slots[-1]))
            self._write_state(state)
        self.state.partition.labels[:] = slots[labels]
        self.state.partition.sticks.slots[:] = (slots * is_occupied)[: self.truncation]

    def _begin_epoch(self) -> None:
        self.state.rng = self.rng
        rebuild_state(self.state)

    def compute_log_joint(self) -> float:
        return compute_log_joint(self.state)

    @abstractmethod
    def _call_kernel(self, trace: Trace, sweep_count: int) -> None:
        """Run the compiled sweeps."""

    def _run_sweeps(self, first_sweep: int, sweep_count: int, thin: int, stride: int) -> Draws | None:
        def count_multiples(step: int) -> int:
            return len(range(-first_sweep % step, sweep_count, step)) if step else 0

        draw_count, stored_count = count_multiples(thin), count_multiples(thin * stride)
        hyperparameter_count, latent_count = self.problem.likelihood.record_sizes
        trace = Trace(
            thin=thin or 1,
            stride=stride,
            sweep_count=first_sweep,
            draw_count=0,
            stored_count=0,
            scalars=np.zeros((draw_count, len(SCALARS))),
            hyperparameters=np.empty((draw_count, hyperparameter_count)),
            labels=np.empty((stored_count, self.problem.n), np.int32),
            latent_values=np.empty((stored_count, latent_count)),
            log_weights=np.empty((stored_count, self.truncation)),
        )
        try:
            self._call_kernel(trace, sweep_count)
        except OutOfSlotsError:
            self._allocate(2 * self.capacity)
            return None
        return self._read_trace(trace) if thin else {}

    def _read_trace(self, trace: Trace) -> Draws:
        scalars = dict(zip(SCALARS, trace.scalars.T, strict=True))
        draws = {"K": scalars["K"].astype(np.int64), "lp": scalars["lp"], "z": compact_labels(trace.labels)}
        if is_learned(getattr(self.problem.partition, "alpha", None)):
            draws["alpha"] = scalars["alpha"]
        if self.truncation:
            draws |= {"log_weights": trace.log_weights, "highest_label": scalars["highest_label"]}
        return draws | self.problem.likelihood.read_records(trace.hyperparameters, trace.latent_values)


def _create_prior_state(problem: Problem, slot_count: int) -> PartitionPriorState:
    prior = problem.partition
    if isinstance(prior, StickBreakingPrior):
        shape, rate = (prior.alpha.alpha, prior.alpha.beta) if isinstance(prior.alpha, Gamma) else (0.0, 0.0)
        weights = prior.discount * np.arange(slot_count, dtype=float)
        return PartitionPriorState(
            1.0 if shape else prior.alpha, shape, rate, prior.discount, prior.size_offset, weights
        )
    weights = np.append(1.0, prior.compute_new_component_weight(problem.n, np.arange(1, slot_count)))
    if weights.min() < _MIN_NEW_COMPONENT_WEIGHT:
        raise ValueError(
            f"With {problem.n:,} rows, {prior} gives a new component a weight below "
            f"{_MIN_NEW_COMPONENT_WEIGHT:g}. Lower `gamma`, or raise `rate`."
        )
    return PartitionPriorState(0.0, 0.0, 0.0, 0.0, prior.size_offset, weights)
