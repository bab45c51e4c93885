"""Continue the chains of a result."""

from concurrent.futures import Executor

import numpy as np
import xarray as xr

from crp_pymc._utils.seeding import spawn_generators
from crp_pymc.results.reader import get_stored_partitions, iter_draws, read_problem, upgrade_result
from crp_pymc.sampling.accumulation import keep_draws, map_draw_groups
from crp_pymc.sampling.driver import Run, RunOptions, warn_about_result
from crp_pymc.sampling.stopping import compute_budget
from crp_pymc.sampling.stored_state import read_sampler_state
from crp_pymc.sampling.truncation import warn_if_truncation_insufficient

_ADAPTATION_SWEEPS = 16


def resume_sampling(
    idata: xr.DataTree,
    draws: int | None = None,
    *,
    cores: int | None = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Continue the chains of a result, and return a longer one.

    The chains go on from their stored state, so 500 draws and 500 more equal one run of 1,000. A result
    in format 1, or one from which draws were removed, goes on from its last stored partition.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of `sample_crp` or of blocked Gibbs, which may have been saved and loaded. It is not changed.
    draws : int, optional
        How many draws to add to each chain. By default the chains run until they have converged, or have
        spent a default run's budget again, and the draws are thinned as in a default run.
    cores, progressbar, executor
        As for `sample_crp`.

    Returns
    -------
    xarray.DataTree
        It lacks the groups that were computed from the shorter result, such as `log_likelihood`.
    """
    options = RunOptions(draws, cores=cores, progressbar=progressbar, executor=executor)
    idata = upgrade_result(idata)
    problem, partitions = read_problem(idata), get_stored_partitions(idata)
    if (sampler := idata["posterior"].attrs.get("sampler")) not in ("crp", "stick_breaking_gibbs"):
        raise ValueError(
            f"resume_sampling continues results of sample_crp and of blocked Gibbs, and this one is from "
            f"{sampler!r}. Sample again with more `draws`."
        )
    state, lp = read_sampler_state(idata), idata["sample_stats"]["lp"].to_numpy()
    # Without stored generators, the draws themselves are the seed, so that resuming is repeatable.
    run = Run(problem, state, options, spawn_generators(np.array(lp[:, -1], float).view(np.uint64), len(lp)))
    if state.checkpoints:
        for chain, checkpoint in zip(run.chains, state.checkpoints, strict=True):
            chain.restore(checkpoint)
    else:
        for chain, draw in zip(
            run.chains, iter_draws(idata, problem, partitions.isel(draw=[-1])), strict=True
        ):
            chain.set_state(labels=draw.labels, **draw.state)
            list(chain.tune(_ADAPTATION_SWEEPS))
    result = keep_draws(idata, idata["posterior"]["draw"].to_numpy())
    run.result = map_draw_groups(result, lambda _, group: group.assign_coords(chain=np.arange(len(lp))))
    result = run.sample(
        draws or max(compute_budget(problem).draws - state.draw_count, state.draw_count // 2, 1)
    )
    warn_if_truncation_insufficient(problem, result, np.random.default_rng(state.seed))
    warn_about_result(result, run.is_interrupted)
    return result
