"""`sample_stick_breaking` and `from_pymc`: run or read, and then check the truncation and the chains."""

import time
from typing import Any

import xarray as xr

from crp_pymc._utils.seeding import spawn_generators
from crp_pymc._utils.warnings import ConvergenceWarning, warn
from crp_pymc.pymc_backend.conversion import convert_trace
from crp_pymc.pymc_backend.gibbs import sample_gibbs
from crp_pymc.pymc_backend.nuts import sample_nuts
from crp_pymc.pymc_backend.runs import Options
from crp_pymc.sampling.driver import warn_about_result
from crp_pymc.sampling.truncation import (
    choose_truncation,
    estimate_sufficient_truncation,
    is_truncation_insufficient,
    validate_truncation_limit,
    warn_if_truncation_insufficient,
)
from crp_pymc.specification.problem import Problem

_METHODS = {"gibbs": sample_gibbs, "nuts": sample_nuts}


def sample_stick_breaking(problem: Problem, method: str, options: Options) -> xr.DataTree:
    """See `MixtureModel.sample_stick_breaking`."""
    start_time = time.perf_counter()
    if method not in _METHODS:
        raise ValueError(f'`method` must be "gibbs" or "nuts", not {method!r}.')
    stick_count, (rng,) = (
        choose_truncation(problem, options.truncation),
        spawn_generators(options.random_seed, 1),
    )
    run = _METHODS[method](problem, stick_count, options, rng)
    while options.truncation is None and is_truncation_insufficient(run.result) and not run.interrupted:
        stick_count = validate_truncation_limit(estimate_sufficient_truncation(problem, stick_count, rng))
        run = _METHODS[method](problem, stick_count, options, rng)
    run.result["posterior"].attrs["sampling_time"] = time.perf_counter() - start_time
    warn_if_truncation_insufficient(problem, run.result, rng)
    warn_about_result(run.result, run.interrupted, run.longer and f"For K, use sample_crp or {run.longer}")
    _warn_about_divergences(run.result)
    return run.result


def _warn_about_divergences(result: xr.DataTree) -> None:
    stats = result["sample_stats"]
    if "diverging" in stats and (divergences := int(stats["diverging"].sum())):
        warn(
            f"NUTS had {divergences:,} divergences in {stats['diverging'].size:,} draws, "
            "which can bias K. Compare with "
            'method="gibbs", or raise `target_accept`.',
            ConvergenceWarning,
        )


def from_pymc(problem: Problem, idata: Any, random_seed: Any) -> xr.DataTree:
    """See `MixtureModel.from_pymc`."""
    (rng,) = spawn_generators(random_seed, 1)
    result = convert_trace(problem, idata, rng)
    warn_if_truncation_insufficient(problem, result, rng)
    return result
