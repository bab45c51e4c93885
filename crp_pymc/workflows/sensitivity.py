"""How the posterior of K moves with alpha."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from crp_pymc._utils.validation import validate_finite
from crp_pymc._utils.warnings import ConvergenceWarning, warn
from crp_pymc.diagnostics import compute_mcse
from crp_pymc.model import MixtureModel, get_problem
from crp_pymc.partitions.priors import StickBreakingPrior
from crp_pymc.posterior.comparison.k_runs import KRun, estimate_p_k, read_runs
from crp_pymc.workflows.batch import run_batch

DEFAULT_ALPHAS = (0.1, 0.3, 1.0, 3.0, 10.0)
_INTERVAL = (0.025, 0.975)
_DECIMALS = {"mcse_mean_K": 3, "r_hat": 3, "ess": 0}


@dataclass(frozen=True, eq=False, repr=False)
class AlphaSensitivity:
    """The result of `alpha_sensitivity`. It prints as its table.

    Attributes
    ----------
    table : pandas.DataFrame
        One row for each alpha. Of the posterior: `mean_K`, its Monte Carlo standard error `mcse_mean_K`,
        the most probable `mode_K`, and the equal-tailed 95% interval from `lower_K` to `upper_K`. Of the
        prior: `prior_mean_K`, `prior_lower_K` and `prior_upper_K`. Then `r_hat`, `ess` and `converged`.
    p_k, p_k_mcse, prior_k : pandas.DataFrame
        The posterior P(K = k), its Monte Carlo standard error and the exact prior, indexed by k, with a
        column for each alpha.
    runs : dict of float to xarray.DataTree
        The result at each alpha.
    """

    table: pd.DataFrame
    p_k: pd.DataFrame
    p_k_mcse: pd.DataFrame
    prior_k: pd.DataFrame
    runs: dict[float, xr.DataTree]

    def plot(self) -> np.ndarray:
        """Draw K against alpha, and beside it each alpha's posterior and prior of K.

        Returns
        -------
        numpy.ndarray of matplotlib.axes.Axes
            Shape (2,).
        """
        from crp_pymc.plots.sensitivity import plot_sensitivity

        return plot_sensitivity(self)

    def _round_table(self) -> pd.DataFrame:
        return self.table.round(dict.fromkeys(self.table, 2) | _DECIMALS)

    def __repr__(self) -> str:
        return self._round_table().to_string()

    def _repr_html_(self) -> str:
        return self._round_table().to_html()


def alpha_sensitivity(
    source: MixtureModel | xr.DataTree,
    alphas: Any = DEFAULT_ALPHAS,
    *,
    draws: int | None = None,
    random_seed: Any = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    **options: Any,
) -> AlphaSensitivity:
    """Refit a model with alpha fixed at each of several values, and set K's posterior beside its prior.

    It warns, naming the values, if any of the fits has not converged.

    Parameters
    ----------
    source : MixtureModel or xarray.DataTree
        A model, or the result of any of our samplers. Its data, base and discount are kept.
    alphas : sequence of float, default (0.1, 0.3, 1, 3, 10)
    draws, random_seed, executor, progressbar, **options
        As for `sample_many`. With an executor, each alpha is a task, and the draws equal a local run's.

    Returns
    -------
    AlphaSensitivity
        With `.table` and `.plot()`.
    """
    problem = get_problem(source)
    if not isinstance(problem.partition, StickBreakingPrior):
        raise ValueError(
            "FiniteMixture has no alpha. To vary its `rate`, fit one model for each value with sample_many."
        )
    index = pd.Index(np.unique(validate_finite("alphas", alphas, max_ndim=1, positive=True)), name="alpha")
    priors = {float(alpha): replace(problem.partition, alpha=alpha) for alpha in index}
    models = {alpha: MixtureModel.from_problem(replace(problem, partition=p)) for alpha, p in priors.items()}
    runs = run_batch(models, draws, random_seed, executor, progressbar, options)

    named = read_runs(runs)
    prior_k = pd.DataFrame({alpha: prior.prior_k(problem.n) for alpha, prior in priors.items()}).fillna(0.0)
    p_k, mcse, prior_k = (frame.set_axis(index, axis=1) for frame in (*estimate_p_k(named), prior_k))
    rows = [
        _summarize_run(run, p_k[alpha], prior_k[alpha])
        for alpha, run in zip(index, named.values(), strict=True)
    ]
    table = pd.DataFrame(rows, index=index)
    if not table["converged"].all():
        listed = ", ".join(f"{alpha:g}" for alpha in index[~table["converged"]])
        warn(
            f"The fits at alpha = {listed} have not been shown to converge, so their errors may be too "
            "small. Use several chains, and continue them with crp.resume_sampling.",
            ConvergenceWarning,
        )
    return AlphaSensitivity(table, p_k, mcse, prior_k, runs)


def _summarize_run(run: KRun, posterior: pd.Series, prior: pd.Series) -> dict[str, Any]:
    lower, upper = _compute_interval(posterior)
    prior_lower, prior_upper = _compute_interval(prior)
    return {
        "mean_K": run.k.mean(),
        "mcse_mean_K": compute_mcse(run.k),
        "mode_K": posterior.idxmax(),
        "lower_K": lower,
        "upper_K": upper,
        "prior_mean_K": prior @ prior.index,
        "prior_lower_K": prior_lower,
        "prior_upper_K": prior_upper,
        "r_hat": run.convergence.rhat_k,
        "ess": run.convergence.ess_k,
        "converged": not run.convergence.failed_checks,
    }


def _compute_interval(p: pd.Series) -> pd.Index:
    return p.index[p.cumsum().searchsorted(_INTERVAL)]
