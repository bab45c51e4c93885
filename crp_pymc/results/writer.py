"""Build a result from draws."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from crp_pymc._numba.simd import ROW_WIDTH
from crp_pymc.likelihoods.summaries import Variable
from crp_pymc.results.draws import iter_states, list_variables
from crp_pymc.results.observed_data import build_observed_group
from crp_pymc.results.row_index import build_index_coordinates
from crp_pymc.results.schema import (
    FORMAT_VERSION,
    SAMPLE_DIMS,
    SAMPLED_LABELS,
    SAMPLED_ROW_DIM,
    serialize_model,
)
from crp_pymc.specification.problem import Problem

LABEL_BUDGET_BYTES = 128 * 2**20


def compute_label_stride(problem: Problem, chains: int, draws: int) -> int:
    """Return how many draws apart the stored partitions must be to fit the memory budget."""
    draw_bytes = problem.n * (1 + 4 * problem.rounded.size) + 8 * problem.missing[0].size
    draw_bytes += 0 if problem.input.repeats is None else len(problem.input.index)
    draw_bytes += sum(variable.bytes_per_draw for variable in problem.variables.values())
    stride = -(-draws // max(1, LABEL_BUDGET_BYTES // (chains * draw_bytes)))
    # A power of two, so that the partitions stored by a longer run are a subset of those already stored.
    return 1 << (stride - 1).bit_length()


def compact_labels(labels: np.ndarray) -> np.ndarray:
    """Return labels in the smallest signed integer type that holds them."""
    return labels.astype(np.min_scalar_type(-int(labels.max(initial=0)) - 1), copy=False)


def select_complete_chains(lengths: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the chains, and their common length, that keep the most draws of an interrupted run."""
    length = max(lengths, key=lambda minimum: minimum * np.sum(lengths >= minimum))
    return np.flatnonzero(lengths >= length), int(length)


def build_result(
    problem: Problem,
    *,
    posterior: Mapping[str, np.ndarray],
    sample_stats: Mapping[str, np.ndarray],
    partitions: Mapping[str, np.ndarray],
    stride: int,
    attrs: Mapping[str, Any],
    first_draw: int = 0,
) -> xr.DataTree:
    """Assemble a self-contained result from standardized draws, each with leading (chain, draw) axes.

    Parameters
    ----------
    problem : Problem
    posterior : mapping
        `K` and each learned hyperparameter, in the shape that the likelihood records.
    sample_stats : mapping
        `lp`, and whatever else the sampler records.
    partitions : mapping
        For draws 0, stride, 2 * stride and so on: `z` (n,); if cells are missing, `imputed`, in the
        order of ``problem.missing``; and if columns are rounded, `rounding` (n, rounded columns), the
        true value less the recorded one, in steps, and 0 for a missing cell. On sticks, `log_weights`.
        And the likelihoods' own variables of this group.
    stride : int
    attrs : mapping
        Strings and numbers: at least `sampler`, and `sampling_time` in seconds.
    first_draw : int
        The number of the first draw.
    """
    partitions, (chain_count, draw_count) = dict(partitions), posterior["K"].shape
    labels, log_weights = compact_labels(partitions.pop("z")), partitions.pop("log_weights", None)
    coords = {"chain": np.arange(chain_count), "draw": first_draw + np.arange(draw_count)}
    is_stored = coords["draw"] % stride == 0
    stored_coords = coords | {"draw": coords["draw"][is_stored]}
    stored = _build_partitions_group(problem, partitions)
    if (repeats := problem.input.repeats) is not None:
        stored[SAMPLED_LABELS] = (*SAMPLE_DIMS, SAMPLED_ROW_DIM), labels
        sampled_labels, labels = labels, labels[..., repeats.representatives]
        if (rows := np.flatnonzero(repeats.representatives < 0)).size:
            arrays = partitions | {name: values[:, is_stored] for name, values in posterior.items()}
            labels[..., rows] = _sample_other_labels(
                problem, rows, sampled_labels, arrays, stored_coords["draw"]
            )
    stored["z"] = (*SAMPLE_DIMS, "obs"), labels
    root_attrs = {"crp_pymc_format": FORMAT_VERSION, "crp_pymc_version": version("crp-pymc")}
    groups = {
        "/": xr.Dataset(attrs=root_attrs | {"model": json.dumps(serialize_model(problem))}),
        "posterior": build_parameter_group(problem, posterior).assign_coords(coords).assign_attrs(attrs),
        "sample_stats": xr.Dataset({name: (SAMPLE_DIMS, v) for name, v in sample_stats.items()}, coords),
        "partitions": stored.assign_coords(stored_coords | build_index_coordinates(problem.input.index)),
        "observed_data": build_observed_group(problem),
    }
    if log_weights is not None:
        groups["posterior"].attrs["truncation"] = truncation = log_weights.shape[-1]
        stored_coords["stick"] = np.arange(truncation)
        groups["sticks"] = xr.Dataset({"weight": (tuple(stored_coords), np.exp(log_weights))}, stored_coords)
    return xr.DataTree.from_dict(groups)


def build_parameter_group(problem: Problem, draws: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Return standardized draws in the data's units, with the coordinates of their columns."""
    group, variables = xr.Dataset(), list_variables(problem)
    for name, values in draws.items():
        variable = variables.get(name, Variable())
        dims = [SAMPLED_ROW_DIM if dim == "obs" and problem.input.repeats else dim for dim in variable.dims]
        group[name] = (*SAMPLE_DIMS, *dims), variable.convert_to_data_units(values)
    names = {
        "feature": list(problem.columns),
        "rounded_column": [problem.columns[j] for j in problem.rounded],
    }
    names["discrete_feature"] = [block.name for block in problem.discrete.blocks] if problem.discrete else []
    return group.assign_coords({dim: values for dim, values in names.items() if dim in group.dims})


def _build_partitions_group(problem: Problem, draws: dict[str, np.ndarray]) -> xr.Dataset:
    if "rounding" in draws:
        draws = draws | {"rounding": np.asarray(draws["rounding"], np.float32)}
    group, (rows, columns) = build_parameter_group(problem, draws), problem.missing
    if not rows.size:
        return group
    return group.assign_coords(
        cell_row=("cell", rows), cell_column=("cell", np.array(problem.columns)[columns])
    )


def _sample_other_labels(
    problem: Problem,
    rows: np.ndarray,
    labels: np.ndarray,
    arrays: Mapping[str, np.ndarray],
    draw_numbers: np.ndarray,
) -> np.ndarray:
    """Assign input rows of weight 0 to each draw's occupied components, as new rows."""
    encoded, parts = problem.encode_cells(problem.input.cells[rows]).parts, problem.parts
    scorers = [(part.create_posteriors(), part.prepare_rows(encoded[name])) for name, part in parts.items()]
    result = np.empty((*labels.shape[:2], len(rows)), labels.dtype)
    for (chain, index), draw in zip(
        np.ndindex(labels.shape[:2]), iter_states(problem, labels, arrays), strict=True
    ):
        values, slots, sizes = np.unique(draw.labels, return_inverse=True, return_counts=True)
        scores = np.zeros((len(values) + 1, len(rows) + ROW_WIDTH))
        for posteriors, prepared in scorers:
            posteriors.load(slots.astype(np.int32) + 1, draw.state)
            posteriors.add_log_predictive(prepared, scores)
        scores = scores[1:, : len(rows)].T + np.log(sizes + problem.partition.size_offset)
        # A seed for each draw makes a resumed run equal to an uninterrupted one.
        noise = np.random.default_rng([chain, draw_numbers[index]]).gumbel(size=scores.shape)
        result[chain, index] = values[(scores + noise).argmax(axis=1)]
    return result
