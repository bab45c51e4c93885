"""Convergence measures of one run: ArviZ's, made safe for a discrete or constant quantity."""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

MAX_RHAT = 1.01
MIN_ESS = 400
MIN_DRAWS = 8


def compute_rhat_and_ess(draws: np.ndarray) -> tuple[float, float]:
    """Return the rank-normalized split R-hat and the bulk effective sample size.

    Parameters
    ----------
    draws : array of shape (chain, draw)

    Returns
    -------
    rhat, ess : float
        A constant gives ``(1.0, draws.size)``. Chains that are each constant, but differ, give an
        infinite R-hat and one effective draw each. Fewer than 8 draws, or any that is not finite, give
        NaN. The R-hat of a single chain compares its parts with each other.
    """
    draws = np.asarray(draws, dtype=float)
    if not _is_measurable(draws):
        return np.nan, np.nan
    if np.ptp(draws) == 0:
        return 1.0, float(draws.size)
    if not np.ptp(draws, axis=1).any():
        return np.inf, float(len(draws))
    half = draws.shape[1] // 2
    chains = draws if len(draws) > 1 else np.stack([draws[0, :half], draws[0, -half:]])
    with np.errstate(divide="ignore", invalid="ignore"):
        # Two equally common values fold into a constant, whose R-hat is NaN: fmax ignores it.
        rhat = np.fmax(array_stats.rhat(chains, method="z_scale"), array_stats.rhat(chains, method="folded"))
        return float(rhat), float(array_stats.ess(draws, method="bulk"))


def compute_mcse(draws: np.ndarray) -> float:
    """Return the Monte Carlo standard error of the mean of (chain, draw) values, or NaN if too few."""
    draws = np.asarray(draws, dtype=float)
    return float(array_stats.mcse(draws, method="mean")) if _is_measurable(draws) else np.nan


def _is_measurable(draws: np.ndarray) -> bool:
    return len(draws) > 0 and draws.shape[1] >= MIN_DRAWS and bool(np.isfinite(draws).all())


@dataclass(frozen=True)
class Convergence:
    """The R-hat and the ESS of a run's K and of its log density, which are NaN without `lp`."""

    rhat_k: float
    ess_k: float
    rhat_lp: float
    ess_lp: float
    failed_checks: tuple[str, ...]
    """Why the run does not count as converged, in plain words. Empty if it does."""


def check_convergence(k: np.ndarray, lp: np.ndarray | None) -> Convergence:
    """Check one run.

    Parameters
    ----------
    k : array of shape (chain, draw)
        The number of occupied components.
    lp : array of shape (chain, draw), or None
        The log density, if the run recorded it.

    Returns
    -------
    Convergence
    """
    if lp is not None and np.isfinite(lp).all():
        lp = _restore_ties(lp)
    k_measures = compute_rhat_and_ess(k)
    lp_measures = (np.nan, np.nan) if lp is None else compute_rhat_and_ess(lp)
    if k.shape[1] < MIN_DRAWS:
        return Convergence(*k_measures, *lp_measures, (f"its chains have only {k.shape[1]} draws",))
    failed_checks = _list_failed_checks("K", *k_measures) + (
        [] if lp is None else _list_failed_checks("lp", *lp_measures)
    )
    if len(k) == 1:
        failed_checks.append("it has one chain, which cannot show that it is not stuck")
    if np.ptp(k) == 0 and (lp is None or not np.isfinite(lp).all() or _is_immobile(k, lp)):
        failed_checks.append(
            f"K is always {k[0, 0]}, and no varying lp in sample_stats shows that the chains move"
        )
    return Convergence(*k_measures, *lp_measures, tuple(failed_checks))


def _restore_ties(lp: np.ndarray) -> np.ndarray:
    """Equate values that differ by rounding error, which ranks would magnify when a partition recurs."""
    ordered = np.sort(lp, axis=None)
    distinct = ordered[np.diff(ordered, prepend=-np.inf) > 1e-12 * np.abs(ordered)]
    return distinct[np.searchsorted(distinct, lp, side="right") - 1]


def _is_immobile(k: np.ndarray, lp: np.ndarray) -> bool:
    # There is one partition with K = 1, so with fixed hyperparameters its lp is rightly constant.
    return k[0, 0] > 1 and np.ptp(lp) == 0


def _list_failed_checks(name: str, rhat: float, ess: float) -> list[str]:
    if np.isnan(ess):
        return [f"{name} is not always finite"]
    if np.isinf(rhat):
        return [f"its chains are stuck at different values of {name}"]
    failed_checks = [] if rhat < MAX_RHAT else [f"R-hat({name}) is {rhat:.3f}, not below {MAX_RHAT}"]
    return failed_checks + ([] if ess >= MIN_ESS else [f"ESS({name}) is {int(ess)}, below {MIN_ESS}"])
