"""The blocked Gibbs chain on truncated stick-breaking weights."""

from typing import Any

import numpy as np

from crp_pymc._utils.validation import validate_integer
from crp_pymc.mcmc.stick_sweeps import run_stick_sweeps
from crp_pymc.mcmc.trace import Trace
from crp_pymc.sampling.chains.blocked import BLOCKED_MIN_ROWS, BlockedChain
from crp_pymc.sampling.chains.collapsed import SPLIT_MERGE_COUNT, choose_split_merge_count
from crp_pymc.specification.problem import Problem


class StickChain(BlockedChain):
    """A row's label is its stick, from 0 to ``truncation - 1``.

    Each sweep draws the weights and the parameters anew given the labels, so they are outputs only: after
    any sweep, they and `get_state` are one joint draw. Without `split_merge`, no move that changes the
    partition integrates the parameters out.
    """

    def __init__(
        self, problem: Problem, rng: np.random.Generator, truncation: int, split_merge: bool = True
    ) -> None:
        super().__init__(
            problem, rng, shard_count=1, truncation=validate_integer("truncation", truncation, minimum=2)
        )
        self.has_split_merge, self.split_merge_count = split_merge, SPLIT_MERGE_COUNT * split_merge
        if split_merge and problem.n < BLOCKED_MIN_ROWS:
            self.collapsed_rows = np.arange(problem.n)

    def get_state(self) -> dict[str, Any]:
        partition, stick_of_slot = self.state.partition, np.zeros(self.capacity + 1, np.int32)
        stick_of_slot[partition.sticks.slots] = np.arange(self.truncation)
        return super().get_state() | {"labels": stick_of_slot[partition.labels]}

    def _adapt(self, is_final: bool) -> None:
        if self.has_split_merge and self.problem.n < BLOCKED_MIN_ROWS:
            self.split_merge_count = choose_split_merge_count(self.problem, self.component_count, is_final)
        elif self.has_split_merge:
            super()._adapt(is_final)

    def _call_kernel(self, trace: Trace, sweep_count: int) -> None:
        run_stick_sweeps(
            self.state,
            self.templates,
            self.active,
            self.shards[0],
            trace,
            self.collapsed_rows,
            sweep_count,
            self.split_merge_count,
        )

    @property
    def log_weights(self) -> np.ndarray:
        """The log of each stick's weight, shape (truncation,)."""
        return self.state.partition.sticks.log_weights.copy()

    def get_parameters(self) -> dict[str, np.ndarray]:
        """Return each stick's component parameters, as the likelihood names them."""
        return self.state.likelihood.get_parameters(self.active.slots[: self.truncation])
