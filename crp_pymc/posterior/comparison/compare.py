"""Compare samplers by their posteriors of K."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from crp_pymc.diagnostics import compute_mcse
from crp_pymc.posterior.comparison.display import format_html, format_text
from crp_pymc.posterior.comparison.k_difference import compute_difference_p_value
from crp_pymc.posterior.comparison.k_runs import KRun, Runs, estimate_p_k, read_runs

FAMILYWISE_LEVEL = 0.01

type Verdict = Literal["agree", "disagree", "inconclusive"]


@dataclass(frozen=True, eq=False, repr=False)
class KComparison:
    """The result of `compare_k`. It prints as tables, in a terminal and in Jupyter.

    Attributes
    ----------
    verdict : {"agree", "disagree", "inconclusive"}
    reason : str
        Why, in plain words, and what to do next.
    table : pandas.DataFrame
        One row for each run: `mean_K`, `mcse_mean_K`, `r_hat`, `ess`, `ess_per_second`, `r_hat_lp`,
        `ess_lp`, `divergences` and `converged`, then ``P(K=k)`` and ``mcse(K=k)`` for each k seen.
        What a run did not record is NaN.
    p_k, p_k_mcse : pandas.DataFrame
        P(K = k) and its Monte Carlo standard error, indexed by k, with a column for each run.
    pairs : pandas.DataFrame
        One row for each pair of runs: the total variation distance `tv`, its expected value `tv_noise`
        from Monte Carlo error alone, the `p_value` corrected for the number of pairs, and `differs`.
    """

    verdict: Verdict
    reason: str
    table: pd.DataFrame
    p_k: pd.DataFrame
    p_k_mcse: pd.DataFrame
    pairs: pd.DataFrame

    def __repr__(self) -> str:
        return format_text(self)

    def _repr_html_(self) -> str:
        return format_html(self)


def compare_k(runs: Runs, *, var_name: str | None = None) -> KComparison:
    """Tell whether samplers agree on the posterior of K, the number of occupied components.

    A run has converged if it has several chains, and R-hat < 1.01 and ESS ≥ 400 for K and, where it was
    recorded, for `lp`. A constant K needs `lp`. If any run has not, the verdict is "inconclusive".
    Otherwise it is "disagree" if a pair differs at the 1% level, corrected for the number of pairs, and
    "agree" if none does.

    Parameters
    ----------
    runs : dict of str to xarray.DataTree, or one DataTree
        Any results that have ``posterior["K"]``, with dims (chain, draw). For a single run, the verdict
        is about its own chains.
    var_name : str, optional
        In traces of PyMC models with several `CRP` variables, the one whose K is compared.

    Returns
    -------
    KComparison
    """
    named = read_runs(runs, var_name)
    p_k, mcse = estimate_p_k(named)
    rows = [
        _compute_measures(run) | _label_probabilities(p_k[name], mcse[name]) for name, run in named.items()
    ]
    table = pd.DataFrame(rows, index=pd.Index(named, name="run"))
    pairs = _compare_pairs(named, p_k, mcse)
    verdict, reason = _decide_verdict(named, pairs)
    for name, divergences in table["divergences"][table["divergences"] > 0].items():
        reason += f" Divergences in {name!r} ({divergences:.0f}) can bias it: raise target_accept."
    return KComparison(verdict, reason, table, p_k, mcse, pairs)


def _compute_measures(run: KRun) -> dict[str, float]:
    convergence, diverging = run.convergence, run.get_statistic("diverging")
    seconds = float(run.idata["posterior"].attrs.get("sampling_time") or np.nan)
    return {
        "mean_K": run.k.mean(),
        "mcse_mean_K": compute_mcse(run.k),
        "r_hat": convergence.rhat_k,
        "ess": convergence.ess_k,
        "ess_per_second": convergence.ess_k / seconds,
        "r_hat_lp": convergence.rhat_lp,
        "ess_lp": convergence.ess_lp,
        "divergences": np.nan if diverging is None else diverging.sum(),
        "converged": not convergence.failed_checks,
    }


def _label_probabilities(p: pd.Series, mcse: pd.Series) -> dict[str, float]:
    return {f"{label}(K={k})": column[k] for k in p.index for label, column in (("P", p), ("mcse", mcse))}


def _compare_pairs(runs: dict[str, KRun], p_k: pd.DataFrame, mcse: pd.DataFrame) -> pd.DataFrame:
    names = list(combinations(runs, 2))
    rows = [
        (
            np.abs(p_k[a] - p_k[b]).sum() / 2,
            # The mean absolute value of a normal error is sqrt(2 / pi) standard deviations.
            np.sqrt(2 / np.pi) * np.hypot(mcse[a], mcse[b]).sum(skipna=False) / 2,
            np.minimum(1.0, len(names) * compute_difference_p_value(runs[a], runs[b])),
        )
        for a, b in names
    ]
    index = pd.MultiIndex.from_tuples(names, names=["first", "second"])
    pairs = pd.DataFrame(rows, index=index, columns=["tv", "tv_noise", "p_value"], dtype=float)
    return pairs.assign(differs=pairs["p_value"] < FAMILYWISE_LEVEL)


def _decide_verdict(runs: dict[str, KRun], pairs: pd.DataFrame) -> tuple[Verdict, str]:
    unconverged = [
        f"{name!r} has not been shown to converge: {'; '.join(run.convergence.failed_checks)}."
        for name, run in runs.items()
        if run.convergence.failed_checks
    ]
    if unconverged:
        remedy = "Use several chains, continue them with resume_sampling, and look at plot_k_trace."
        return "inconclusive", " ".join([*unconverged, remedy])
    differing = [
        f"{a!r} and {b!r} are {pair.tv:.3f} apart in total variation, where Monte Carlo error alone "
        f"would give about {pair.tv_noise:.3f}."
        for (a, b), pair in pairs[pairs["differs"]].iterrows()
    ]
    if differing:
        remedy = "Check that they share their data and priors, and that every truncation is sufficient."
        return "disagree", " ".join(["Every run has converged, but", *differing, remedy])
    if pairs.empty:
        return "agree", "The chains of this one run agree with each other. Add a run to compare samplers."
    return "agree", "Every run has converged, and no pair differs by more than Monte Carlo error explains."
