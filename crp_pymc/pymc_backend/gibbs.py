"""Blocked Gibbs on the stick-breaking form."""

from dataclasses import replace

import numpy as np
import pymc as pm
from scipy import sparse

from crp_pymc.pymc_backend.conversion import convert_trace
from crp_pymc.pymc_backend.graphs import disable_compilation, lock_config
from crp_pymc.pymc_backend.likelihoods.registry import has_label_forms
from crp_pymc.pymc_backend.models.forms import to_pymc
from crp_pymc.pymc_backend.runs import Options, Run
from crp_pymc.pymc_backend.steps.blocked_gibbs import BlockedGibbs
from crp_pymc.sampling.chains.factory import ChainSettings
from crp_pymc.sampling.driver import run_sampler
from crp_pymc.sampling.initial_values import read_initvals
from crp_pymc.sampling.initialization import create_initial_state
from crp_pymc.sampling.stopping import DEFAULT_DRAWS, DEFAULT_TUNE
from crp_pymc.specification.problem import Problem


def sample_gibbs(problem: Problem, truncation: int, options: Options, rng: np.random.Generator) -> Run:
    """Run the model's `BlockedGibbs` step: on threads, or by ``pm.sample`` if given its arguments.

    A likelihood without that form, or sparse data, which a model would make dense, run the same chain
    on threads with no model.
    """
    settings = ChainSettings("sticks", truncation=truncation, split_merge=options.split_merge)
    if options.extra or (has_label_forms(problem) and not sparse.issparse(problem.input.cells)):
        with lock_config(floatX="float64"), disable_compilation():
            model = to_pymc(problem, "stick_breaking", truncation)
            step = BlockedGibbs(
                model=model, sweeps=options.thin, split_merge=options.split_merge, scatter=False
            )
            if options.extra:
                return _call_pm_sample(model, step, options, rng)
        settings = step.settings
    run = run_sampler(problem, settings, replace(options, random_seed=rng), options.truncation is None)
    return Run(run.result, run.is_interrupted)


def _call_pm_sample(model: pm.Model, step: BlockedGibbs, options: Options, rng: np.random.Generator) -> Run:
    problem, truncation, draws = step.problem, step.settings.truncation, options.draws or DEFAULT_DRAWS
    initvals = [
        step.translator.write_state(
            create_initial_state(problem, chain / options.chains, rng, given, truncation)
        )
        for chain, given in enumerate(read_initvals(problem, options.initvals, options.chains, truncation))
    ]
    tune = -(-(DEFAULT_TUNE if options.tune is None else options.tune) // step.sweeps)
    trace = pm.sample(
        draws, tune=tune, model=model, step=step, initvals=initvals, **options.get_pm_sample_arguments(rng)
    )
    result = convert_trace(problem, trace, rng)
    result["posterior"].attrs |= {"tuning_steps": tune * step.sweeps, "sweeps_per_draw": step.sweeps}
    return Run(result, result["posterior"]["K"].size < options.chains * draws)
