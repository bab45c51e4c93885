"""How long a run is when the user does not say. No rule here reads a clock, so a seed fixes the draws."""

from dataclasses import dataclass

import numpy as np

from crp_pymc.diagnostics import MIN_ESS, Convergence
from crp_pymc.sampling.chains.base import estimate_sweep_work
from crp_pymc.specification.problem import Problem

DEFAULT_TUNE = 1_000
DEFAULT_DRAWS = 2_000
# Stricter than `check_convergence`, so that a verdict does not depend on the noise in these estimates.
TARGET_ESS_K = 1_000
TARGET_ESS_LP = 500
TARGET_RHAT = 1.007
MAX_BUDGET_FRACTION = 8
MIN_DRAWS = 250
_FIRST_SEGMENT_WORK = 2e7
_MAX_FIRST_THIN = 10


@dataclass(frozen=True)
class Budget:
    """A default run's sweeps per chain: `tune`, then at least `draws` draws of `thin`, and its budget."""

    tune: int
    draws: int
    thin: int
    max_sweeps: int


def compute_budget(problem: Problem) -> Budget:
    """Return the lengths of a default run, from the size of a sweep."""
    work = estimate_sweep_work(problem)
    max_sweeps = int(np.clip(2e6 * problem.n, 1e9, 5e10) / work)
    return Budget(
        tune=int(np.clip(max_sweeps / 10, 100, DEFAULT_TUNE)),
        draws=int(np.clip(max_sweeps / 10, MIN_DRAWS, DEFAULT_DRAWS)),
        thin=int(np.clip(_FIRST_SEGMENT_WORK / (work * DEFAULT_DRAWS), 1, _MAX_FIRST_THIN)),
        max_sweeps=max_sweeps,
    )


def is_ess_sufficient(convergence: Convergence, length_ratio: float = 1) -> bool:
    """Return whether a run that is `length_ratio` times as long is expected to meet the ESS targets."""
    ess_k, ess_lp = length_ratio * convergence.ess_k, length_ratio * convergence.ess_lp
    return ess_k >= TARGET_ESS_K and ess_lp >= TARGET_ESS_LP


def compute_progress_ratio(convergence: Convergence) -> float:
    """Return ESS(`lp`) over ESS(K), each as a fraction of its target, or 1 if either is unknown."""
    ratio = (convergence.ess_lp / TARGET_ESS_LP) / (convergence.ess_k / TARGET_ESS_K)
    return ratio if np.isfinite(ratio) else 1.0


def should_stop(convergence: Convergence, budget_fraction: float) -> bool:
    """Return whether a default run ends, given its sweeps so far as a fraction of `Budget.max_sweeps`.

    It ends when it meets the targets. Past its budget it also ends unless its ESS per sweep implies that it
    will converge within `MAX_BUDGET_FRACTION`.
    """
    rhat, ess = max(convergence.rhat_k, convergence.rhat_lp), min(convergence.ess_k, convergence.ess_lp)
    # A lower target past the budget would select the runs that have spent least time in a slow mode.
    if rhat < TARGET_RHAT and is_ess_sufficient(convergence):
        return True
    return budget_fraction >= 1 and not budget_fraction * max(1, MIN_ESS / ess) < MAX_BUDGET_FRACTION


def format_progress(convergence: Convergence) -> str:
    """Return the diagnostics beside their targets."""
    return (
        f"ESS(K) {convergence.ess_k:,.0f}/{TARGET_ESS_K:,}, "
        f"ESS(lp) {convergence.ess_lp:,.0f}/{TARGET_ESS_LP}, "
        f"R-hat {max(convergence.rhat_k, convergence.rhat_lp):.3f}/{TARGET_RHAT}"
    )
