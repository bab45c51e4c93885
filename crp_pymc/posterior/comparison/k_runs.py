"""Read the draws of K from any sampler's result, and estimate its distribution."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from crp_pymc.diagnostics import Convergence, check_convergence, compute_mcse
from crp_pymc.posterior.traces import read_trace
from crp_pymc.results.reader import has_model

type Runs = Mapping[Any, xr.DataTree] | xr.DataTree


@dataclass(frozen=True, eq=False)
class KRun:
    """One result and its draws of K, which have shape (chain, draw)."""

    idata: xr.DataTree
    k: np.ndarray

    def get_statistic(self, name: str) -> np.ndarray | None:
        """Return a variable of `sample_stats` with shape (chain, draw, ...), if the run recorded it."""
        if "sample_stats" not in self.idata.children or name not in self.idata["sample_stats"]:
            return None
        values = self.idata["sample_stats"][name]
        if not (values.size and {"chain", "draw"} <= set(values.dims)):
            return None
        return values.transpose("chain", "draw", ...).to_numpy()

    @cached_property
    def lp(self) -> np.ndarray | None:
        """The log density, shape (chain, draw), if the run recorded it."""
        lp = self.get_statistic("lp")
        # PyMC may record one for each step method of a compound step.
        return None if lp is None else lp.reshape(*lp.shape[:2], -1)[..., -1]

    @cached_property
    def convergence(self) -> Convergence:
        """The R-hat and ESS of K and `lp`, and what is wrong with them."""
        return check_convergence(self.k, self.lp)


def read_runs(runs: Runs, var_name: str | None = None) -> dict[str, KRun]:
    """Validate a dict of results, or a single one, which is named after its sampler."""
    if isinstance(runs, xr.DataTree):
        sampler = runs["posterior"].attrs.get("sampler") if "posterior" in runs.children else None
        runs = {sampler or "posterior": runs}
    if not isinstance(runs, Mapping) or isinstance(runs, xr.Dataset) or not runs:
        found = "an empty dict" if isinstance(runs, dict) else f"a {type(runs).__name__}"
        raise ValueError(f'`runs` must be a dict of results, such as {{"CRP": idata}}, not {found}.')
    named = {str(name): _read_run(str(name), idata, var_name) for name, idata in runs.items()}
    if len(named) < len(runs):
        raise ValueError(f"Two of the runs' names read the same: {list(runs)}. Rename one.")
    return named


def _read_run(name: str, idata: Any, var_name: str | None) -> KRun:
    if not isinstance(idata, xr.DataTree):
        raise ValueError(
            f"Run {name!r} is a {type(idata).__name__}. Pass the DataTree that a sampler returns."
        )
    if (
        "posterior" not in idata.children
        or "K" not in idata["posterior"]
        or (var_name and not has_model(idata))
    ):
        try:
            idata = read_trace(idata, var_name)
        except ValueError as error:
            raise ValueError(f'Run {name!r} has no posterior["K"], as from_pymc gives. {error}') from None
    stored = idata["posterior"]["K"]
    if set(stored.dims) != {"chain", "draw"}:
        raise ValueError(
            f"K in run {name!r} has dims {stored.dims}, not (chain, draw). "
            "To keep a dimension, select with a list: idata.sel(chain=[0])."
        )
    k = stored.transpose("chain", "draw").to_numpy()
    if k.size == 0:
        raise ValueError(f"Run {name!r} has no draws. Select a range of draws that exists.")
    if k.dtype.kind not in "iuf" or not (np.isfinite(k) & (k >= 0) & (k == np.round(k))).all():
        raise ValueError(
            f"K in run {name!r} holds values that are missing, negative or not whole numbers. "
            "It must count the occupied components in every draw."
        )
    return KRun(idata, k.astype(np.int64))


def estimate_p_k(runs: Mapping[str, KRun]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return P(K = k) and its Monte Carlo standard error: a row for each k seen, a column for each run."""
    observed_k = pd.Index(np.unique(np.concatenate([run.k.ravel() for run in runs.values()])), name="K")
    p = {name: [np.mean(run.k == k) for k in observed_k] for name, run in runs.items()}
    mcse = {name: [compute_mcse(run.k == k) for k in observed_k] for name, run in runs.items()}
    return pd.DataFrame(p, index=observed_k), pd.DataFrame(mcse, index=observed_k)
