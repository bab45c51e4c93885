"""Data sets simulated from the prior."""

from typing import Any

import numpy as np
import xarray as xr

from crp_pymc._utils.seeding import create_generator
from crp_pymc._utils.validation import validate_integer
from crp_pymc.model import MixtureModel, get_problem
from crp_pymc.partitions.priors import StickBreakingPrior
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosterior
from crp_pymc.posterior.predictive.mixing_measure import MixingMeasure
from crp_pymc.posterior.predictive.replicates import (
    allocate_replicates,
    build_predictive_group,
    choose_replicate_count,
)
from crp_pymc.results.draws import Draw, list_variables
from crp_pymc.results.observed_data import build_observed_group
from crp_pymc.results.writer import build_parameter_group
from crp_pymc.specification.hyperparameters import get_fixed_hyperparameters
from crp_pymc.specification.problem import Problem


def sample_prior_predictive(
    model: MixtureModel | xr.DataTree, draws: int | None = None, *, random_seed: Any = None
) -> xr.DataTree:
    """Simulate data sets from the prior, for ``az.plot_ppc_dist(..., group="prior_predictive")``.

    Parameters
    ----------
    model : MixtureModel or xarray.DataTree
        A model, or a result, which is not changed.
    draws : int, optional
        By default 200, or as many as fit in 128 MiB.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    xarray.DataTree
        `prior` holds K and the learned hyperparameters, and ``["prior_predictive"]["x"]`` has dims
        (chain, draw, obs, feature). Beside them are `observed_data`, and a result's other groups.
    """
    problem, rng = get_problem(model), create_generator(random_seed)
    draws = choose_replicate_count(problem) if draws is None else validate_integer("draws", draws)
    replicates, posterior = allocate_replicates(problem, draws, "draws"), ConditionalPosterior(problem)
    names = [name for name, variable in list_variables(problem).items() if variable.group == "posterior"]
    prior: dict[str, list] = {name: [] for name in ("K", *names)}
    for output in replicates:
        state = _sample_hyperparameters(problem, rng)
        posterior.load(Draw(np.zeros(0, np.int32), state))
        output[:], slots = MixingMeasure(posterior, rng).draw_rows(len(output), is_rounded=True)
        for name, values in prior.items():
            values.append(slots.max() if name == "K" else state[name])

    group = build_parameter_group(problem, {name: np.array([values]) for name, values in prior.items()})
    group = group.assign_coords(chain=[0], draw=np.arange(draws))
    if isinstance(model, MixtureModel):
        result = xr.DataTree.from_dict({"observed_data": build_observed_group(problem)})
    else:
        result = model.copy()
    result["prior"], result["prior_predictive"] = group, build_predictive_group(problem, replicates, group)
    return result


def _sample_hyperparameters(problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    state = get_fixed_hyperparameters(problem)
    for part in problem.parts.values():
        state |= part.sample_prior(rng)
    if isinstance(problem.partition, StickBreakingPrior):
        state["alpha"] = problem.partition.draw_alpha(rng)
    return state
