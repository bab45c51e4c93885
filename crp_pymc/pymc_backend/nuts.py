"""NUTS on the marginal form."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.pymc_backend.conversion import convert_trace, list_required_variables
from crp_pymc.pymc_backend.graphs import lock_config
from crp_pymc.pymc_backend.models.forms import to_pymc
from crp_pymc.pymc_backend.models.stick_point import StickPoint
from crp_pymc.pymc_backend.runs import INTERRUPTED_IN_TUNING, Options, Run
from crp_pymc.results.writer import select_complete_chains
from crp_pymc.sampling.initial_values import read_initvals
from crp_pymc.sampling.initialization import create_initial_state
from crp_pymc.specification.problem import Problem
from crp_pymc.specification.score_problem import condition_on_scores

# NUTS yields about one effective draw of K in forty on the galaxies.
DEFAULT_DRAWS = 10_000
DEFAULT_TUNE = 1000
TARGET_ACCEPT = 0.9
_GRADIENT_ARRAY_COUNT = 6
_PYMC_ONLY_ARGUMENTS = {"backend", "callback", "init"}


@lock_config(floatX="float64")
def sample_nuts(problem: Problem, stick_count: int, options: Options, rng: np.random.Generator) -> Run:
    """Sample the marginal form, and draw labels given each draw."""
    if options.thin is not None:
        raise ValueError('`thin` counts Gibbs sweeps, so leave it out with method="nuts".')
    draws, tune = options.draws or DEFAULT_DRAWS, DEFAULT_TUNE if options.tune is None else options.tune
    model = to_pymc(problem, "marginal", stick_count)
    stored = {v.name for v in model.free_RVs} | {"log_weights", *list_required_variables(problem)}
    parameter_count = sum(value.size for value in model.initial_point().values())
    gradients = options.chains * _GRADIENT_ARRAY_COUNT * problem.n * stick_count * max(problem.d, 1)
    trace = 2 * options.chains * (draws + tune) * (stick_count + parameter_count)
    check_memory_requirement(
        8 * (gradients + trace), "NUTS", 'Use method="gibbs" or sample_crp, or fewer draws.'
    )

    idata = pm.sample(
        draws,
        tune=tune,
        model=model,
        var_names=sorted(stored),
        initvals=_convert_initvals(problem, options),
        **options.get_pm_sample_arguments(rng) | _choose_sampler_arguments(model, options),
    )
    # nutpie pads the chains of an interrupted run with NaN.
    lengths = np.isfinite(idata["posterior"]["log_weights"].isel(stick=0)).sum("draw").to_numpy()
    if not lengths.any():
        raise KeyboardInterrupt(INTERRUPTED_IN_TUNING)
    chains, length = select_complete_chains(lengths)
    groups = {name: idata[name].to_dataset() for name in ("posterior", "sample_stats")}
    idata = xr.DataTree.from_dict(
        {name: g.isel(chain=chains, draw=slice(length)) for name, g in groups.items()}
    )
    result = convert_trace(problem, idata, rng)
    result["posterior"].attrs["tuning_steps"] = tune
    return Run(result, len(chains) * length < options.chains * draws, f"draws={4 * draws}")


def _choose_sampler_arguments(model: pm.Model, options: Options) -> dict[str, Any]:
    """Choose the implementation of NUTS and its settings, where the user has not."""
    extra, has_common_initvals = options.extra, isinstance(options.initvals, Mapping | None)
    can_use_nutpie = find_spec("nutpie") and has_common_initvals and not _PYMC_ONLY_ARGUMENTS & set(extra)
    # Only PyMC's own NUTS alternates with steps for discrete variables.
    default = "nutpie" if can_use_nutpie and not model.discrete_value_vars else "pymc"
    sampler = extra.get("nuts_sampler") or default
    settings: dict[str, Any] = {} if "target_accept" in extra else {"target_accept": TARGET_ACCEPT}
    if sampler == "nutpie":
        # Gradient-based scales fit a stick only while it is occupied, and cause early U-turns.
        settings["adaptation"] = "draw_diag"
    return {"nuts_sampler": sampler, "nuts": settings | extra.get("nuts", {})}


def _convert_initvals(problem: Problem, options: Options) -> Any:
    """Restate initial hyperparameters, which can be functions of the free variables, as a point."""
    if options.initvals is None:
        return None
    gaussian_problem = condition_on_scores(problem)
    translator, points = StickPoint(gaussian_problem), []
    for chain, given in enumerate(read_initvals(problem, options.initvals, options.chains)):
        if "labels" in given:
            raise ValueError('NUTS sums the labels out, so `initvals` cannot hold "z". Use method="gibbs".')
        state = create_initial_state(gaussian_problem, 0, np.random.default_rng(chain), given)
        entries = translator.write_hyperparameters(state)
        points.append({name: np.asarray(value) for key in given for name, value in entries[key].items()})
    return points[0] if isinstance(options.initvals, Mapping) else points
