"""Replicated data sets, from the prior and from the posterior."""

from typing import Any

import numpy as np
import xarray as xr

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc._utils.seeding import create_generator
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors
from crp_pymc.posterior.predictive.mixing_measure import MixingMeasure
from crp_pymc.results.reader import read_problem
from crp_pymc.results.row_index import build_index_coordinates
from crp_pymc.specification.problem import Problem

_DEFAULT_DRAWS = 200
_CELL_BUDGET = 2**24


def sample_posterior_predictive(
    idata: xr.DataTree, *, max_draws: int | None = None, random_seed: Any = None
) -> xr.DataTree:
    """Return a copy of a result with replicated data sets, for ``az.plot_ppc_dist``.

    Each is n new rows from one draw of the mixing measure, so it may hold new components. Replicates
    are rounded as the data are, and have no missing cells. As in `observed_data`, a category is its index.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers. It is not changed.
    max_draws : int, optional
        Thin the stored draws evenly to at most this many. By default 200, or as many as fit in
        128 MiB, and at least one per chain.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    xarray.DataTree
        ``["posterior_predictive"]["x"]`` has dims (chain, draw, obs, feature).
    """
    problem, rng = read_problem(idata), create_generator(random_seed)
    posteriors = ConditionalPosteriors(
        idata, choose_replicate_count(problem) if max_draws is None else max_draws
    )
    replicates = allocate_replicates(problem, len(posteriors), "max_draws")
    for posterior, output in zip(posteriors, replicates, strict=True):
        output[:] = MixingMeasure(posterior, rng).draw_rows(len(output), is_rounded=True)[0]
    result = idata.copy()
    result["posterior_predictive"] = build_predictive_group(problem, replicates, posteriors.partitions)
    return result


def choose_replicate_count(problem: Problem) -> int:
    """Return the default number of replicates."""
    return int(np.clip(_CELL_BUDGET // np.prod(problem.input.cells.shape), 1, _DEFAULT_DRAWS))


def allocate_replicates(problem: Problem, count: int, argument: str) -> np.ndarray:
    """Allocate `count` tables in the shape of the input's. `argument` is the user's name for that number."""
    shape = problem.input.cells.shape
    check_memory_requirement(
        8.0 * (count + 3) * shape[0] * shape[1], f"{count:,} replicates", f"Lower `{argument}`."
    )
    return np.empty((count, *shape))


def build_predictive_group(problem: Problem, replicates: np.ndarray, draws: xr.Dataset) -> xr.Dataset:
    """Return `replicates` with the chain and draw numbers of `draws`."""
    coords: dict[str, Any] = {dim: draws[dim].to_numpy() for dim in ("chain", "draw")}
    x = replicates.reshape(*map(len, coords.values()), *replicates.shape[1:])
    coords |= build_index_coordinates(problem.input.index) | {"feature": list(problem.encoder.names)}
    return xr.Dataset({"x": (("chain", "draw", "obs", "feature"), x)}, coords)
