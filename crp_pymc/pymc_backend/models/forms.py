"""A `Problem` as a PyMC model, in each of three forms. All are in the data's units."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import ImputationWarning

from crp_pymc.hyperpriors import is_learned
from crp_pymc.partitions.priors import FiniteMixture, StickBreakingPrior
from crp_pymc.pymc_backend.distributions.collapsed_mixture import CollapsedRows
from crp_pymc.pymc_backend.distributions.explicit_mixture import ExplicitMixture
from crp_pymc.pymc_backend.distributions.inspection import RefuseIntervention, RequireInTrace
from crp_pymc.pymc_backend.distributions.mixture import Grid
from crp_pymc.pymc_backend.distributions.partitions import CRP, FiniteCRP, count_clusters
from crp_pymc.pymc_backend.distributions.sticks import stick_breaking
from crp_pymc.pymc_backend.distributions.transforms import StandardizedCells
from crp_pymc.pymc_backend.graphs import Tensor, lock_config
from crp_pymc.pymc_backend.likelihoods.protocol import Part, Term
from crp_pymc.pymc_backend.likelihoods.registry import create_conjugate_parts, create_parts
from crp_pymc.pymc_backend.models.dependence import summarize_terms
from crp_pymc.sampling.truncation import choose_truncation, get_stick_prior
from crp_pymc.specification.problem import Problem

FORMS = ("stick_breaking", "marginal", "crp")
_ABSENT_COMPONENTS = (
    "The trace lacks the sticks' weights or components, so they could only be drawn from the prior. Pass "
    "what pm.sample returned for this form, without `var_names`. For a result of a MixtureModel's own "
    "samplers, use crp.sample_posterior_predictive."
)


@dataclass(frozen=True)
class BuiltFrom:
    """The tag by which `BlockedGibbs` identifies its variables, and detects a change to their model."""

    problem: Problem
    terms: list[tuple[str, ...]]


def to_pymc(problem: Problem, form: str, truncation: int | None = None) -> pm.Model:
    """Build the model that `MixtureModel.to_pymc` documents."""
    if form not in FORMS:
        raise ValueError(f"`form` must be one of {list(FORMS)}, not {form!r}.")
    if form == "crp" and truncation is not None:
        raise ValueError('The "crp" form has no limit on the number of components. Leave `truncation` out.')
    coords = {"obs": _create_row_coordinate(problem.index), "feature": problem.columns}
    with lock_config(), pm.Model(coords=coords, model=None) as model:
        if form == "crp":
            _add_crp_form(problem)
        else:
            parts = create_parts(problem) if form == "marginal" else create_conjugate_parts(problem)
            _add_stick_form(problem, parts, choose_truncation(problem, truncation), form == "stick_breaking")
    if form == "stick_breaking":
        built_from = BuiltFrom(problem, summarize_terms(model))
        for rv in model.free_RVs:
            rv.tag.built_from = built_from
    return model


def join_values(parts: Sequence[Part]) -> np.ndarray:
    """Return the observed value of the variable `x`."""
    return np.concatenate([part.values for part in parts], axis=1)


def find_rounded_cells(problem: Problem) -> tuple[np.ndarray, ...]:
    """Return the rows and the columns of the cells that hold a rounded value, in row-major order."""
    return np.nonzero(~np.isnan(problem.values) & (problem.resolution > 0))


def _create_row_coordinate(index: pd.Index) -> np.ndarray:
    """Return the index as numbers or as strings, the types that nutpie and netCDF both accept."""
    values = index.to_numpy()
    return values if values.dtype.kind in "iuf" else np.array([*map(str, index)])


def _add_alpha(prior: StickBreakingPrior) -> Any:
    return pm.Gamma("alpha", prior.alpha.alpha, prior.alpha.beta) if is_learned(prior.alpha) else prior.alpha


def _add_crp_form(problem: Problem) -> None:
    parts = create_conjugate_parts(problem)
    if isinstance(problem.partition, FiniteMixture):
        z = FiniteCRP("z", problem.partition.rate, problem.partition.gamma, dims="obs")
    else:
        prior = get_stick_prior(problem)
        z = CRP("z", _add_alpha(prior), prior.discount, dims="obs")
    pm.Deterministic("K", count_clusters(z))
    terms, values = [part.add_collapsed() for part in parts], join_values(parts)
    constant_rows = None if problem.missing[0].size else values
    _add_observations(problem, parts, values, terms, CollapsedRows, z=z, constant_rows=constant_rows)


def _add_stick_form(problem: Problem, parts: Sequence[Part], stick_count: int, has_labels: bool) -> None:
    prior, model, z = get_stick_prior(problem), pm.modelcontext(None), None
    model.add_coord("stick", np.arange(stick_count))
    alpha = _add_alpha(prior)
    log_weights = stick_breaking("log_weights", alpha, stick_count, discount=prior.discount, dims="stick")
    if has_labels:
        z = pm.Categorical("z", logit_p=log_weights, shape=problem.n, dims="obs")
        pm.Deterministic("K", count_clusters(z))
    terms, values = [part.add_explicit(stick_count) for part in parts], join_values(parts)
    required = [v for v in model.free_RVs if "stick" in model.named_vars_to_dims.get(v.name, ())]
    required.append(model["log_weights_breaks"])
    checks = RequireInTrace(len(required), _ABSENT_COMPONENTS)(*required, *model.free_RVs)
    checks += RefuseIntervention()(*(summary for term in terms for summary in term.summaries))
    options = {"z": z, "log_weights": log_weights, "missing_indices": np.flatnonzero(np.isnan(values))}
    _add_observations(problem, parts, values, terms, ExplicitMixture, checks=checks, **options)


def _add_observations(
    problem: Problem,
    parts: Sequence[Part],
    values: np.ndarray,
    terms: list[Term],
    distribution: Any,
    **kwargs: Any,
) -> None:
    if (columns := problem.missing[1]).size:
        kwargs["default_transform"] = StandardizedCells(problem.center[columns], problem.spread[columns])
    dim = "feature" if values.shape[1] == problem.d else "modeled_column"
    pm.modelcontext(None).add_coord(dim, [name for part in parts for name in part.columns])
    kwargs |= {"loc": _add_rounding(problem, values.shape), "grid": _get_grid(problem)}
    with warnings.catch_warnings(action="ignore", category=ImputationWarning):
        blocks = [(term.block, term.params) for term in terms]
        distribution("x", blocks=blocks, observed=values, shape=values.shape, dims=("obs", dim), **kwargs)


def _add_rounding(problem: Problem, shape: tuple[int, ...]) -> Tensor:
    """Return the recorded values less the true ones. Integrating them out gives each interval's mass."""
    if not problem.rounded.size:
        return pt.constant(0.0, dtype="float64")
    rows, columns = find_rounded_cells(problem)
    pm.modelcontext(None).add_coord("rounded_cell", length=rows.size)
    rounding = pm.Uniform("rounding", -0.5, 0.5, shape=rows.size, dims="rounded_cell")
    return pt.zeros(shape, dtype="float64")[rows, columns].set(-problem.resolution[columns] * rounding)


def _get_grid(problem: Problem) -> Grid:
    origins = np.nan_to_num(np.fmin.reduce(problem.values[:, problem.rounded]))
    return tuple(
        (int(j), float(origin), float(problem.resolution[j]))
        for j, origin in zip(problem.rounded, origins, strict=True)
    )
