"""The posterior of K under each sampler, beside its prior."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from crp_pymc.plots.common import (
    add_legend,
    get_foreground_color,
    get_or_create_axes,
    get_series_color,
    set_integer_ticks,
)
from crp_pymc.posterior.comparison.k_runs import KRun, Runs, estimate_p_k, read_runs
from crp_pymc.results.reader import has_model, read_problem

_MIN_POSTERIOR = 0.0005
_MIN_PRIOR = 0.01
_PRIOR_MARGIN = 10
_MAX_TICKS = 50
_HATCHES = ("", "///", "...", "xxx")


def plot_k(runs: Runs, *, prior: bool = True, var_name: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw P(K = k) for each run as grouped bars, with two Monte Carlo standard errors either side.

    The legend marks each run that has not converged.

    Parameters
    ----------
    runs : dict of str to xarray.DataTree, or one DataTree
        Any results that have ``posterior["K"]``.
    prior : bool, default True
        Draw the prior of K as hollow bars. Only this package's results know their prior.
    var_name : str, optional
        As for `cluster`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    named_runs = read_runs(runs, var_name)
    p_k, mcse = estimate_p_k(named_runs)
    visible = p_k.index[p_k.max(axis=1) >= min(_MIN_POSTERIOR, p_k.max(axis=None))]
    priors = _find_distinct_priors(named_runs, visible.max() + _PRIOR_MARGIN) if prior else {}
    for p in priors.values():
        visible = visible.union(p.index[(p >= _MIN_PRIOR) & (p.index >= visible.min() - _PRIOR_MARGIN)])
    k = np.arange(visible.min(), visible.max() + 1)
    p_k, mcse = (frame.reindex(k, fill_value=0.0) for frame in (p_k, mcse))

    ax = get_or_create_axes(ax)
    bar_count = len(named_runs) + len(priors)
    width = 0.8 / bar_count
    positions = iter(k + width * (np.arange(bar_count)[:, None] - (bar_count - 1) / 2))
    bars = []
    labels = [
        name + " (not converged)" * bool(run.convergence.failed_checks) for name, run in named_runs.items()
    ]
    for i, name in enumerate(named_runs):
        style = {"color": get_series_color(i), "ecolor": get_foreground_color(), "error_kw": {"linewidth": 1}}
        errors = np.minimum(2 * mcse[name].to_numpy(), [p_k[name], 1 - p_k[name]])
        bars.append(ax.bar(next(positions), p_k[name], width, yerr=errors, label=name, **style))
    for i, (label, p) in enumerate(priors.items()):
        shown = p.reindex(k, fill_value=0.0)
        style = {
            "fill": False,
            "edgecolor": get_foreground_color(),
            "alpha": 0.5,
            "hatch": _HATCHES[i % len(_HATCHES)],
        }
        bars.append(ax.bar(next(positions), shown, width, label=label, **style))
        labels.append(label + (f" ({1 - shown.sum():.0%} off the axis)" if shown.sum() < 0.95 else ""))
    ax.set(xlabel="K, the number of occupied components", ylabel="probability (± 2 MCSE)")
    ax.set(xlim=(k[0] - 0.6, k[-1] + 0.6), ylim=(0, None))
    if len(k) <= _MAX_TICKS:
        ax.set_xticks(k)
        if len(k) > _MAX_TICKS // 3:
            ax.tick_params(axis="x", labelsize="x-small", labelrotation=90)
    else:
        set_integer_ticks(ax.xaxis)
    add_legend(ax, bars, labels)
    return ax


def _find_distinct_priors(runs: dict[str, KRun], max_k: int) -> dict[str, pd.Series]:
    """Return each different prior of K, under a label that says whose it is."""
    run_names: dict[tuple, list[str]] = {}
    for name, run in runs.items():
        if has_model(run.idata):
            problem = read_problem(run.idata)
            run_names.setdefault((problem.partition, problem.n), []).append(name)
    return {
        "prior" if len(run_names) == 1 else f"prior of {', '.join(names)}": partition.prior_k(n, max_k=max_k)
        for (partition, n), names in run_names.items()
    }
