"""Chains that reassign one row at a time under the Chinese restaurant process."""

import numpy as np

from crp_pymc.mcmc.sweeps import run_collapsed_sweeps, run_explicit_sweeps
from crp_pymc.mcmc.trace import Trace
from crp_pymc.sampling.chains.compiled import CompiledChain
from crp_pymc.specification.problem import Problem

SPLIT_MERGE_COUNT = 8
_WIDE_COLUMN_COUNT = 20


def choose_split_merge_count(problem: Problem, component_count: int, is_final: bool) -> int:
    """Return the number of proposals that accompany a collapsed update of every row."""
    # In many columns a proposal costs more than reassigning every row, and after tuning few succeed.
    if problem.d > _WIDE_COLUMN_COUNT:
        return 1 if is_final else SPLIT_MERGE_COUNT
    # A proposal reads about 1 / K of the rows, so one for each component costs about one pass.
    return max(SPLIT_MERGE_COUNT, component_count)


class CRPChain(CompiledChain):
    """Collapsed Gibbs with split-merge. Label values have no meaning, and are renumbered freely."""

    def __init__(
        self, problem: Problem, rng: np.random.Generator, split_merge_count: int = SPLIT_MERGE_COUNT
    ) -> None:
        super().__init__(problem, rng, split_merge_count)

    def _adapt(self, is_final: bool) -> None:
        if self.has_split_merge:
            self.split_merge_count = choose_split_merge_count(self.problem, self.component_count, is_final)

    def _call_kernel(self, trace: Trace, sweep_count: int) -> None:
        run_collapsed_sweeps(self.state, self.templates, trace, sweep_count, self.split_merge_count)


class ExplicitChain(CompiledChain):
    """Neal's algorithm 8, or with no auxiliary components his algorithm 2."""

    def __init__(self, problem: Problem, rng: np.random.Generator, auxiliary_count: int) -> None:
        super().__init__(problem, rng, split_merge_count=0)
        self.auxiliary_count = auxiliary_count

    def _call_kernel(self, trace: Trace, sweep_count: int) -> None:
        run_explicit_sweeps(self.state, trace, sweep_count, self.auxiliary_count)
