"""Turn draws from one of the PyMC forms into a result like that of `sample_crp`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from crp_pymc.partitions.priors import FiniteMixture
from crp_pymc.pymc_backend.distributions.mixture import subtract_loc
from crp_pymc.pymc_backend.distributions.numpy_rv import get_parameters
from crp_pymc.pymc_backend.graphs import create_interpreted_function, lock_config
from crp_pymc.pymc_backend.likelihoods.protocol import LatentPart
from crp_pymc.pymc_backend.likelihoods.registry import create_parts
from crp_pymc.pymc_backend.models.dependence import get_distribution_and_value
from crp_pymc.pymc_backend.models.forms import find_rounded_cells, join_values, to_pymc
from crp_pymc.results.writer import build_result, compute_label_stride
from crp_pymc.specification.hyperparameters import get_learned_hyperparameters
from crp_pymc.specification.problem import Problem

_LOG_DENSITY_NAMES = ("partition_lp", "lp", "logp")


def convert_trace(problem: Problem, idata: Any, rng: np.random.Generator) -> xr.DataTree:
    """Convert what ``pm.sample`` returned for any of the forms."""
    draws, stats = _read_groups(problem, idata)
    sample_shape = stats["lp"].shape
    stride = compute_label_stride(problem, *sample_shape)
    attrs: dict[str, Any] = {"sampling_time": float(idata["posterior"].attrs.get("sampling_time", np.nan))}
    if "z" in draws:
        labels: Iterator[np.ndarray] = (draws["z"][index] for index in np.ndindex(sample_shape))
        attrs["sampler"] = "stick_breaking_gibbs" if "log_weights" in draws else "crp_gibbs"
    else:
        labels, attrs["sampler"] = _draw_labels(problem, draws, rng), "stick_breaking_nuts"

    k, max_labels = np.empty((2, *sample_shape), np.int64)
    label_count = draws["log_weights"].shape[-1] if "log_weights" in draws else problem.n
    stored_draws = {name: value[:, ::stride] for name, value in draws.items()}
    partitions = _convert_latent_values(problem, stored_draws)
    partitions["z"] = np.empty((*k[:, ::stride].shape, problem.n), np.min_scalar_type(-label_count))
    for (chain, draw), z in zip(np.ndindex(sample_shape), labels, strict=True):
        k[chain, draw], max_labels[chain, draw] = np.count_nonzero(np.bincount(z)), z.max()
        if draw % stride == 0:
            partitions["z"][chain, draw // stride] = z
    for part in _create_latent_parts(problem):
        partitions |= part.convert_draws(stored_draws, partitions, rng)
    if "log_weights" in draws:
        partitions["log_weights"] = draws["log_weights"][:, ::stride]
        attrs["last_stick_share"] = float(np.mean(max_labels == label_count - 1))
    posterior = {"K": k} | _standardize_hyperparameters(problem, draws)
    if isinstance(problem.partition, FiniteMixture):
        posterior["n_components"] = problem.partition.draw_components(problem.n, k, rng)
    return build_result(
        problem, posterior=posterior, sample_stats=stats, partitions=partitions, stride=stride, attrs=attrs
    )


def list_required_variables(problem: Problem) -> list[str]:
    """Return the variables that `convert_trace` reads in every form."""
    names = [name for part in _create_latent_parts(problem) for name in part.required_variables]
    names += ["x_unobserved"] * bool(problem.missing[0].size) + ["rounding"] * bool(problem.rounded.size)
    return [*get_learned_hyperparameters(problem), *names]


def _create_latent_parts(problem: Problem) -> list[LatentPart]:
    return [part for part in create_parts(problem) if isinstance(part, LatentPart)]


def _convert_latent_values(problem: Problem, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the draws of missing and rounded cells as `build_result` takes them."""
    values = {}
    if (columns := problem.missing[1]).size:
        values["imputed"] = (draws["x_unobserved"] - problem.center[columns]) / problem.spread[columns]
    if problem.rounded.size:
        (rows, columns), offsets = find_rounded_cells(problem), draws["rounding"]
        values["rounding"] = np.zeros((*offsets.shape[:2], problem.n, problem.rounded.size), np.float32)
        values["rounding"][..., rows, np.searchsorted(problem.rounded, columns)] = offsets
    return values


def _standardize_hyperparameters(problem: Problem, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    variables = problem.variables
    return {
        name: variables[name].convert_to_model_units(draws[name]) if name in variables else draws[name]
        for name in get_learned_hyperparameters(problem)
    }


def _read_groups(problem: Problem, idata: Any) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    if not isinstance(idata, xr.DataTree) or not {"posterior", "sample_stats"} <= set(idata.children):
        raise ValueError("`idata` must be what pm.sample() returned for a model from `to_pymc`.")
    draws, stats = (
        {
            str(name): value.transpose("chain", "draw", ...).to_numpy()
            for name, value in group.data_vars.items()
        }
        for group in (idata["posterior"], idata["sample_stats"])
    )
    _check_variables(draws, [*list_required_variables(problem), "z" if "z" in draws else "log_weights"])
    _check_same_data(problem, idata)
    log_densities = [stats[name] for name in _LOG_DENSITY_NAMES if name in stats]
    if not log_densities:
        raise ValueError("`idata` has no log density in its sample_stats. Sample with the default steps.")
    stored = {"lp": log_densities[0]} | {name: stats[name] for name in ("diverging",) if name in stats}
    return draws, stored


def _check_variables(draws: Mapping[str, np.ndarray], names: list[str]) -> None:
    if absent := [name for name in names if name not in draws]:
        raise ValueError(
            f"The posterior lacks {absent}. Pass what pm.sample() returned for this model's own `to_pymc`, "
            "without `var_names`."
        )


def _check_same_data(problem: Problem, idata: xr.DataTree) -> None:
    observed = idata["observed_data"].data_vars if "observed_data" in idata.children else {}
    values = join_values(create_parts(problem))
    expected = values[~np.isnan(values)]
    for name in {"x", "x_observed"} & set(observed):
        if not np.array_equal(observed[name].to_numpy().ravel(), expected.astype(observed[name].dtype)):
            raise ValueError(
                "`idata` was sampled from other data. Call `from_pymc` on the model that made it."
            )


def _draw_labels(
    problem: Problem, draws: Mapping[str, np.ndarray], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield labels given each draw of the marginal form, from that model's own density."""
    *sample_shape, stick_count = draws["log_weights"].shape
    model = to_pymc(problem, "marginal", stick_count)
    inputs = [model["log_weights"], *(v for v in model.free_RVs if v.name != "log_weights_breaks")]
    _check_variables(draws, [v.name for v in inputs])
    with lock_config():
        rows, value = get_distribution_and_value(model, model.observed_RVs[0])
        params = get_parameters(rows)
        scores = rows.owner.op.compute_label_scores(subtract_loc(value, params[1]), *params)
    score = create_interpreted_function(inputs, scores)
    for index in np.ndindex(*sample_shape):
        log_p = score(*(draws[v.name][index] for v in inputs))
        cumulative = np.exp(log_p - log_p.max(axis=1, keepdims=True)).cumsum(axis=1)
        yield np.sum(cumulative < rng.random((problem.n, 1)) * cumulative[:, -1:], axis=1)
