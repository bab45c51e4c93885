"""The CRP chain for many rows, which draws their labels in blocks and on threads."""

from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from crp_pymc._numba.simd import ROW_WIDTH
from crp_pymc.mcmc import blocked_sweeps
from crp_pymc.mcmc.moves.blocked_labels import ActiveComponents, Shard
from crp_pymc.mcmc.trace import Trace
from crp_pymc.sampling.chains.compiled import CompiledChain
from crp_pymc.specification.hyperparameters import get_learned_hyperparameters
from crp_pymc.specification.problem import Problem

BLOCKED_MIN_ROWS = 2_000
_ROWS_PER_SHARD = 20_000
_MAX_SHARDS = 16
# With several shards. A full update of the latent values costs about as much as five plain passes.
_FULL_UPDATE_PROBABILITY = 0.2
_ADAPTED_ENTRIES = ("split_merge_count", "collapsed_rows", "overrelaxation_rate")
_MAX_OVERRELAXATION_RATE = 7 / 8
_MAX_COLLAPSED_ROWS = 128
_PROPOSALS_PER_COMPONENT = 0.25
_TUNING_PROPOSALS_PER_COMPONENT = 0.5


class BlockedChain(CompiledChain):
    """The same posterior as `CRPChain`, at a fraction of the cost per row.

    Attributes
    ----------
    thread_count : int
        How many shards run at once. The draws do not depend on it.
    collapsed_rows : array of int
        The rows that also get a collapsed Gibbs update in every sweep.
    overrelaxation_rate : float
        See `ActiveComponents`. It is 0 until `balance_moves` or `set_state` raises it.
    """

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        shard_count: int | None = None,
        thread_count: int = 1,
        truncation: int = 0,
    ) -> None:
        self.shard_count = shard_count or min(
            _MAX_SHARDS, 2 ** int(np.log2(max(1, problem.n / _ROWS_PER_SHARD)))
        )
        self.thread_count, self.collapsed_rows = thread_count, np.zeros(0, np.int64)
        self.overrelaxation_rate = 0.0
        self._tuning_rate, self._previous_component_count = _TUNING_PROPOSALS_PER_COMPONENT, 0
        super().__init__(problem, rng, split_merge_count=2, truncation=truncation)

    def _allocate(self, capacity: int) -> None:
        super()._allocate(capacity)
        n, state = self.problem.n, self.state
        self.active = ActiveComponents.empty(
            len(state.partition.sizes), n, state.likelihood.has_latent_values
        )
        edges = [n * shard // self.shard_count // ROW_WIDTH * ROW_WIDTH for shard in range(self.shard_count)]
        self.shards = [
            Shard.empty(start, stop, state) for start, stop in pairwise([*edges, n]) if start < stop
        ]

    def get_state(self) -> dict[str, Any]:
        state = {"collapsed_rows": self.collapsed_rows, "overrelaxation_rate": self.overrelaxation_rate}
        return super().get_state() | state

    def _write_state(self, state: dict[str, Any]) -> None:
        super()._write_state(state)
        self.collapsed_rows = np.array(state.get("collapsed_rows", self.collapsed_rows), np.int64)
        self.overrelaxation_rate = float(state.get("overrelaxation_rate", self.overrelaxation_rate))

    def balance_moves(self, progress_ratio: float) -> None:
        # Collapsed moves change K, and overrelaxed passes the components' boundaries, which `lp` follows.
        rate = np.clip(1 - (1 - self.overrelaxation_rate) * progress_ratio, 0, _MAX_OVERRELAXATION_RATE)
        if rate != self.overrelaxation_rate and not self.truncation:
            self.set_state(overrelaxation_rate=rate)

    def _begin_epoch(self) -> None:
        super()._begin_epoch()
        self.active.overrelaxation_rate, self.active.keeps_parameters = self.overrelaxation_rate, False
        for shard in self.shards:
            is_only = len(self.shards) == 1
            shard.rng = (
                self.rng if is_only else np.random.Generator(np.random.SFC64(self.rng.integers(2**63)))
            )

    def _adapt(self, is_final: bool) -> None:
        # The rows of lowest likelihood in the last pass are the most likely to open components.
        n, component_count = self.problem.n, self.component_count
        row_count = min(_MAX_COLLAPSED_ROWS, n // 64)
        self.collapsed_rows = np.sort(np.argpartition(self.active.max_log_weights[:n], row_count)[:row_count])
        # A split reads 1 / K of the rows, so this keeps the proposals' fraction of a sweep constant.
        rate = _PROPOSALS_PER_COMPONENT / max(1, n / _ROWS_PER_SHARD) ** 0.5
        # Tuning makes more proposals, at a rate that decays while K is constant.
        is_constant = component_count == self._previous_component_count
        self._tuning_rate = self._tuning_rate / 3 if is_constant else _TUNING_PROPOSALS_PER_COMPONENT
        self._previous_component_count = component_count
        self.split_merge_count = max(
            1, round(component_count * (rate if is_final else max(rate, self._tuning_rate)))
        )

    def _call_kernel(self, trace: Trace, sweep_count: int) -> None:
        state, active, rows = self.state, self.active, self.collapsed_rows
        if self.shard_count == 1:
            blocked_sweeps.run_blocked_sweeps(
                state,
                self.templates,
                active,
                self.shards[0],
                trace,
                rows,
                sweep_count,
                self.split_merge_count,
            )
            return
        with ThreadPoolExecutor(self.thread_count) as pool:
            for _ in range(sweep_count):
                if state.likelihood.has_latent_values:
                    active.is_full_update = self.rng.random() < _FULL_UPDATE_PROBABILITY
                blocked_sweeps.prepare_pass(state, active)
                self._sample_shards(pool)
                blocked_sweeps.finish_sweep(
                    state, self.templates, active, trace, rows, self.split_merge_count
                )

    def _sample_shards(self, pool: Executor) -> None:
        state, queue = self.state, iter(self.shards)

        def drain_queue() -> None:
            for shard in queue:
                blocked_sweeps.sample_shard(state.partition.labels, state.likelihood, self.active, shard)

        futures = [pool.submit(drain_queue) for _ in range(min(self.thread_count, len(self.shards)) - 1)]
        drain_queue()
        for future in futures:
            future.result()
        for shard in self.shards:
            blocked_sweeps.merge_shard(state, self.active, shard)

    def extend_to(self, problem: Problem) -> dict[str, Any]:
        """Return an initial state for a larger problem, whose rows choose among this chain's components."""
        self._begin_epoch()
        blocked_sweeps.prepare_pass(self.state, self.active)
        larger, state = BlockedChain(problem, self.rng, shard_count=1), self.get_state()
        larger._allocate(self.capacity)
        larger.set_state(**{name: state[name] for name in get_learned_hyperparameters(problem)})
        larger.state.likelihood.adopt_parameters(self.state.likelihood)
        active = larger.active
        active.size, active.slots[:], active.log_weights[:] = (
            self.active.size,
            self.active.slots,
            self.active.log_weights,
        )
        active.is_full_update = True
        blocked_sweeps.sample_shard(
            larger.state.partition.labels, larger.state.likelihood, active, larger.shards[0]
        )
        return {name: value for name, value in larger.get_state().items() if name not in _ADAPTED_ENTRIES}
