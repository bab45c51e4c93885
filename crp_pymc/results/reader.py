"""Read a model and its draws from a result, and validate them before any compiled code reads them."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from crp_pymc.likelihoods.discrete.blocks import encode_count_rows
from crp_pymc.likelihoods.discrete.likelihood import DiscreteLikelihood
from crp_pymc.likelihoods.registry import FAMILIES
from crp_pymc.results.draws import Draw, iter_states, list_variables
from crp_pymc.results.format_1 import upgrade_format_1
from crp_pymc.results.observed_data import read_source
from crp_pymc.results.schema import (
    FORMAT_VERSION,
    SAMPLE_DIMS,
    SAMPLED_LABELS,
    SAMPLED_ROW_DIM,
    compute_checksum,
    deserialize_encoder,
    deserialize_partition,
)
from crp_pymc.specification.problem import Problem

_SELECTION_REMEDY = (
    "A posterior belongs to all the rows and columns that it was sampled from, in their order. "
    "Select only chains and draws of a result, and select rows from its summaries instead."
)


def has_model(idata: Any) -> bool:
    """Return whether `idata` is a result of this package, rather than any other DataTree."""
    return isinstance(idata, xr.DataTree) and "crp_pymc_format" in idata.attrs


def upgrade_result(idata: xr.DataTree) -> xr.DataTree:
    """Return a result in the current format."""
    if not has_model(idata):
        raise ValueError(
            "This needs a MixtureModel, and `idata` is not a crp_pymc result. Pass what sample_crp or "
            "sample_stick_breaking returned, or convert a trace of `to_pymc` with MixtureModel.from_pymc. "
            "For the trace of your own PyMC model, use cluster, similarity_matrix, compare_k and PyMC's own "
            "predictive functions."
        )
    if (version := idata.attrs["crp_pymc_format"]) > FORMAT_VERSION:
        raise ValueError(
            f"This result has format {version}, and this version of crp_pymc reads formats up to "
            f"{FORMAT_VERSION}. Upgrade crp_pymc."
        )
    if "observed_data" not in idata.children or not {"obs", "feature"} <= set(idata["observed_data"].dims):
        raise ValueError(f"The result lacks `observed_data`, or one of its dimensions. {_SELECTION_REMEDY}")
    return upgrade_format_1(idata) if version == 1 else idata


def read_problem(idata: xr.DataTree) -> Problem:
    """Rebuild the model and the data that a result came from."""
    idata = upgrade_result(idata)
    model, observed = json.loads(idata.attrs["model"]), idata["observed_data"].to_dataset()
    encoder, continuous = deserialize_encoder(model), model["continuous"] or {}
    center, spread, resolution = (
        np.array(continuous.get(key, [])) for key in ("center", "spread", "resolution")
    )
    if (
        tuple(map(str, observed["feature"].to_numpy())) != encoder.names
        or len(center) != encoder.continuous.size
    ):
        raise ValueError(f"The `feature` coordinate of `observed_data` has changed. {_SELECTION_REMEDY}")
    source = read_source(observed, encoder)
    if "checksum" in model and model["checksum"] != compute_checksum(source.cells):
        raise ValueError(f"The rows of `observed_data` have changed since sampling. {_SELECTION_REMEDY}")
    split = encoder.split_cells(source.cells if source.repeats is None else source.cells[source.sampled_rows])
    problem = Problem(
        values=split.continuous,
        columns=tuple(encoder.names[j] for j in encoder.continuous),
        input_columns=tuple(column.name for column in encoder.inputs),
        named=encoder.named,
        index=source.index[source.sampled_rows],
        center=center,
        spread=spread,
        resolution=resolution,
        partition=deserialize_partition(model["partition"]),
        base=FAMILIES[continuous["base"]["family"]].prior.deserialize(continuous["base"])
        if continuous
        else None,
        source=source,
    )
    if model["discrete"] is None:
        return problem
    blocks, concentration = DiscreteLikelihood.deserialize_priors(model["discrete"])
    rows = encode_count_rows(blocks, split.discrete, split.multinomial)
    return replace(problem, discrete=DiscreteLikelihood(blocks, rows, concentration))


def get_stored_partitions(idata: xr.DataTree, max_draws: int | None = None) -> xr.Dataset:
    """Return the partitions whose draws are in the posterior, thinned evenly to `max_draws` in all."""
    idata = upgrade_result(idata) if has_model(idata) else idata
    if absent := {"partitions", "posterior"} - set(idata.children):
        raise ValueError(f"The result lacks the group {absent.pop()!r}. Pass all that the sampler returned.")
    partitions, posterior = idata["partitions"].to_dataset(), idata["posterior"]
    if any(dim not in group.dims for dim in SAMPLE_DIMS for group in (partitions, posterior)):
        raise ValueError("The result lacks a chain or draw dimension. Select with a list: chain=[0].")
    if has_model(idata) and not partitions["obs"].variable.equals(idata["observed_data"]["obs"].variable):
        raise ValueError(f"`partitions` and `observed_data` have different rows. {_SELECTION_REMEDY}")
    for dim in SAMPLE_DIMS:
        is_shared = np.isin(partitions[dim], posterior[dim])
        partitions = partitions if is_shared.all() else partitions.isel({dim: is_shared})
    if partitions["z"].size == 0:
        raise ValueError(
            "None of the selected draws has a stored partition, because partitions are thinned. "
            "Select by draw number, with idata.sel(draw=slice(...)), rather than by position."
        )
    draws_per_chain = max(1, (max_draws or partitions["z"].size) // partitions.sizes["chain"])
    return partitions.isel(draw=slice(None, None, -(-partitions.sizes["draw"] // draws_per_chain)))


def iter_draws(idata: xr.DataTree, problem: Problem, partitions: xr.Dataset) -> Iterator[Draw]:
    """Return the states of `partitions`, which comes from `get_stored_partitions`, chain by chain."""
    posterior = idata["posterior"].to_dataset().sel(chain=partitions["chain"], draw=partitions["draw"])
    groups, arrays = {"posterior": posterior, "partitions": partitions}, {}
    validate_cell_coordinates(problem, partitions)
    for name, variable in list_variables(problem).items():
        values = _read_array(problem, groups[variable.group], name, variable.dims)
        if not np.isfinite(values).all():
            raise ValueError(
                f"`{name}` has values that are not finite. Select draws with idata.sel, not a mask."
            )
        arrays[name] = variable.convert_to_model_units(values)
    labels = _read_array(
        problem, partitions, "z" if problem.input.repeats is None else SAMPLED_LABELS, ("obs",)
    )
    return iter_states(problem, labels, arrays)


def validate_cell_coordinates(problem: Problem, partitions: xr.Dataset) -> None:
    """Refuse `imputed` values that belong to other cells than the missing ones."""
    rows, columns = problem.missing
    expected = {"cell_row": rows, "cell_column": np.array(problem.columns)[columns]} if rows.size else {}
    if not all(np.array_equal(partitions.get(name, ()), values) for name, values in expected.items()):
        raise ValueError(
            f"`imputed` does not match the missing cells of `observed_data`. {_SELECTION_REMEDY}"
        )


def _read_array(problem: Problem, group: xr.Dataset, name: str, dims: tuple[str, ...]) -> np.ndarray:
    sizes = {"obs": problem.n, "feature": problem.d, "rounded_column": problem.rounded.size}
    sizes["discrete_feature"] = 0 if problem.discrete is None else len(problem.discrete.blocks)
    stored_dims = [SAMPLED_ROW_DIM if dim == "obs" and problem.input.repeats else dim for dim in dims]
    if name not in group or set(group[name].dims) != {*SAMPLE_DIMS, *stored_dims}:
        raise ValueError(f"The result lacks `{name}` with the dimensions {(*SAMPLE_DIMS, *stored_dims)}.")
    values = group[name].transpose(*SAMPLE_DIMS, *stored_dims).to_numpy()
    for dim, size in zip(dims, values.shape[2:], strict=True):
        if size != sizes.get(dim, size):
            raise ValueError(
                f"`{name}` has {size:,} entries along {dim!r}, not {sizes[dim]:,}. {_SELECTION_REMEDY}"
            )
    return values
