"""Fit many models, here or on the user's executor."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from typing import Any

import xarray as xr

from crp_pymc._numba.compile_notice import show_compile_notice
from crp_pymc._utils.seeding import spawn_generators
from crp_pymc._utils.validation import validate_executor
from crp_pymc._utils.warnings import ConvergenceWarning, warn
from crp_pymc.model import MixtureModel
from crp_pymc.sampling.driver import RunOptions, check_result, choose_crp_settings, run_sampler
from crp_pymc.sampling.progress import create_progress_bar


def sample_many(
    models: Iterable[MixtureModel] | Mapping[Any, MixtureModel],
    draws: int | None = None,
    *,
    random_seed: Any = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    **options: Any,
) -> Any:
    """Run `sample_crp` on each of several models, with independent random numbers.

    One `ConvergenceWarning` names the fits that have not converged.

    Parameters
    ----------
    models : list or dict of MixtureModel
        To replicate one fit, repeat it: ``[model] * 100``.
    draws : int, optional
        As for `sample_crp`.
    random_seed : int or numpy.random.Generator, optional
    executor : concurrent.futures.Executor, optional
        Runs each fit as one task on one core, with the same draws as a local run.
    progressbar : bool, default True
    **options
        Passed to `sample_crp`, such as `tune`, `chains` or `algorithm`.

    Returns
    -------
    list or dict of xarray.DataTree
        In the order, or with the keys, of `models`.
    """
    runs = run_batch(models, draws, random_seed, executor, progressbar, options)
    named = runs if isinstance(runs, dict) else dict(enumerate(runs))
    if unconverged := [key for key, idata in named.items() if check_result(idata).failed_checks]:
        warn(
            f"{len(unconverged)} of {len(named)} fits have not converged, such as {unconverged[:5]}. For K, "
            "use several chains, and continue them with crp.resume_sampling.",
            ConvergenceWarning,
        )
    return runs


def run_batch(
    models: Any,
    draws: int | None,
    random_seed: Any,
    executor: Executor | None,
    progressbar: bool,
    options: dict[str, Any],
) -> Any:
    """Do the work of `sample_many`, without its warning."""
    validate_executor(executor)
    model_list = list(models.values() if isinstance(models, Mapping) else _as_iterable(models))
    if not model_list or not all(isinstance(model, MixtureModel) for model in model_list):
        raise ValueError("`models` must be a list or a dict of at least one MixtureModel: [model] * 10, say.")
    # Integers rather than generators, so that a task gives the same draws if it is run again.
    seeds = [int(rng.integers(2**63)) for rng in spawn_generators(random_seed, len(model_list))]
    options = {"draws": draws, "cores": None if executor is None else 1} | options
    # On this thread, `sample_crp` would handle an interrupt itself, and the next fit would start.
    pool = executor or ThreadPoolExecutor(1)
    futures = [
        pool.submit(_sample_model, model, seed, options)
        for model, seed in zip(model_list, seeds, strict=True)
    ]
    try:
        with show_compile_notice(progressbar), create_progress_bar(progressbar) as bar:
            task = bar.add_task(f"{len(futures)} fits", total=len(futures))
            for future in as_completed(futures):
                future.result()
                bar.update(task, advance=1, refresh=True)
    finally:
        for future in futures:
            future.cancel()
        if executor is None:
            pool.shutdown(wait=False)
    results = [future.result() for future in futures]
    return dict(zip(models, results, strict=True)) if isinstance(models, Mapping) else results


def _as_iterable(models: Any) -> Iterable[Any]:
    return models if isinstance(models, Iterable) else ()


def _sample_model(model: MixtureModel, seed: int, options: dict[str, Any]) -> xr.DataTree:
    options = dict(options)
    moves = {name: options.pop(name) for name in ("algorithm", "auxiliary") if name in options}
    run_options = RunOptions(random_seed=seed, progressbar=False, **options)
    return run_sampler(model.problem, choose_crp_settings(model.problem, **moves), run_options).result
