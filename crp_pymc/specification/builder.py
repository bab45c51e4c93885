"""Validate a user's model, and fill in everything that it leaves to the data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc._utils.validation import validate_finite
from crp_pymc._utils.warnings import DataWarning, warn
from crp_pymc.data.clipping import find_columns_to_keep_continuous
from crp_pymc.data.column_types import Column, infer_columns, resolve_column_types
from crp_pymc.data.repeats import find_repeats
from crp_pymc.data.rounding import infer_rounding_steps
from crp_pymc.data.table import read_table
from crp_pymc.likelihoods.discrete.blocks import center_blocks, encode_count_rows
from crp_pymc.likelihoods.discrete.likelihood import DiscreteLikelihood, validate_concentration
from crp_pymc.likelihoods.factor.base import FactorCovariance
from crp_pymc.likelihoods.gaussian.standard import broadcast_to_columns
from crp_pymc.likelihoods.registry import choose_base, validate_base
from crp_pymc.likelihoods.summaries import Base
from crp_pymc.partitions.priors import DirichletProcess, PartitionPrior
from crp_pymc.specification.continuous_columns import compute_scales, drop_redundant_columns, validate_ranges
from crp_pymc.specification.encoder import Encoder, SplitCells, simplify_label, simplify_levels
from crp_pymc.specification.problem import Problem, Source

_MAX_LISTED_COLUMNS = 10


def build_problem(
    data: Any,
    partition: PartitionPrior | None = None,
    base: Base | None = None,
    resolution: Any = "auto",
    column_types: Any = None,
    weights: Any = None,
    concentration: Any = None,
) -> Problem:
    """Return the problem that the arguments of `MixtureModel` describe."""
    if not isinstance(partition, PartitionPrior | None):
        raise ValueError(
            f"`partition` must be DirichletProcess(), PitmanYor() or FiniteMixture(), not {partition!r}."
        )
    validate_base(base)
    is_automatic = _validate_resolution(resolution)
    source, is_clipped = _read_source(data, column_types, weights, base is None and is_automatic)
    stated_names = [source.encoder.names[j] for j in source.encoder.continuous]
    # Only a learned scale can collapse, onto a redundant column or a repeated row.
    learns_scale = base is None or base.learns_scale
    values = source.encoder.split_cells(source.cells).continuous
    center, spread = compute_scales(values if source.weights is None else values[source.weights > 0])
    validate_ranges(stated_names, source.index, values, center, spread)
    if learns_scale:
        source = drop_redundant_columns(source, center, spread)
    encoder = source.encoder
    names = tuple(encoder.names[j] for j in encoder.continuous)
    used = np.isin(stated_names, names)
    center, spread = center[used], _fill_zero_spreads(spread[used])
    _warn_about_ignored_columns(encoder)

    split = encoder.split_cells(source.cells)
    x = (split.continuous - center) / spread if names and is_automatic and learns_scale else None
    source = _add_repeats(source, split, x)
    if source.repeats is not None:
        split = encoder.split_cells(source.cells[source.repeats.sources])
        center, spread = compute_scales(split.continuous)
        spread = _fill_zero_spreads(spread)
    if not is_automatic:
        steps = broadcast_to_columns("resolution", resolution, used)
    else:
        steps = infer_rounding_steps((split.continuous - center) / spread) * spread

    discrete = _build_discrete_likelihood(source, split, concentration)
    if base is not None and not names:
        raise ValueError(
            f"`base` is {base!r}, but no column is continuous. Omit `base`, or set `column_types`."
        )
    if base is None and names:
        # A component with its own full covariance would collapse onto the cells that are tied at a limit.
        base = FactorCovariance() if is_clipped else choose_base(*split.continuous.shape)
    if isinstance(base, FactorCovariance):
        base = base.resolve_rank((split.continuous - center) / spread, steps / spread, names)
    if base is not None and base.shares_units:
        spread = np.full_like(spread, np.sqrt(np.mean(spread**2)))
    return Problem(
        values=split.continuous,
        columns=names,
        input_columns=tuple(column.name for column in encoder.inputs),
        named=encoder.named,
        index=source.index[source.sampled_rows],
        center=center,
        spread=spread,
        resolution=steps,
        partition=partition or DirichletProcess(),
        base=None if base is None else base.standardize(used, center, spread),
        discrete=discrete,
        source=source,
    )


def _read_source(data: Any, column_types: Any, weights: Any, infer_numeric: bool) -> tuple[Source, bool]:
    """Return the input's rows, and whether clipping made their numeric columns continuous."""
    table = simplify_levels(read_table(data))
    weights = _validate_weights(weights, table.index)
    if isinstance(table.values, np.ndarray):
        check_memory_requirement(3 * table.values.nbytes, "Preparing the data", "Use fewer rows or columns.")
        if np.isnan(table.values if weights is None else table.values[weights > 0]).all():
            raise ValueError("Every cell of the data is missing. Pass at least one value.")
    inputs = infer_columns(table, column_types, weights=weights, infer_numeric=infer_numeric)
    stated = resolve_column_types(table, column_types)
    continuous = set(find_columns_to_keep_continuous(table, inputs, stated, weights))
    inputs = tuple(Column(c.name, "continuous") if j in continuous else c for j, c in enumerate(inputs))
    for column in inputs:
        if column.type == "categorical" and not column.categories:
            raise ValueError(
                f"Column {column.name!r} is empty, so it has no categories. Set its type to 'ignore'."
            )
    has_own_labels = isinstance(data, pd.DataFrame) and tuple(data.columns) != table.columns
    encoder = Encoder(
        inputs, table.named, tuple(map(simplify_label, data.columns)) if has_own_labels else None
    )
    modeled = [j for j, column in enumerate(inputs) if column.type != "ignore"]
    cells = encoder.encode_table(table.select_columns(modeled))
    return Source(encoder, cells.copy(), table.index, weights), bool(continuous)


def _validate_weights(weights: Any, index: pd.Index) -> np.ndarray | None:
    if weights is None:
        return None
    has_labels = not index.equals(pd.RangeIndex(len(index)))
    if isinstance(weights, pd.Series) and has_labels and not weights.index.equals(index):
        raise ValueError("`weights` has another index than the data. Reindex it, or pass an array.")
    array = np.asarray(weights)
    if array.shape != index.shape or array.dtype.kind not in "biuf":
        raise ValueError(
            f"`weights` must hold one number for each of the {len(index):,} rows, but has shape "
            f"{array.shape} and type {array.dtype}."
        )
    array = array.astype(float)
    if (is_invalid := ~np.isfinite(array) | (array < 0)).any():
        row = is_invalid.argmax()
        raise ValueError(
            f"`weights` must be finite and non-negative, but row {index[row]} has {array[row]:g}."
        )
    if not array.any():
        raise ValueError("All `weights` are zero. At least one must be positive.")
    return array


def _validate_resolution(resolution: Any) -> bool:
    """Return whether `resolution` is "auto"."""
    if isinstance(resolution, str) and resolution == "auto":
        return True
    if isinstance(resolution, str) or np.any(validate_finite("resolution", resolution, max_ndim=1) < 0):
        raise ValueError(
            f'`resolution` must be "auto", 0 for exact values, or the rounding step, not {resolution!r}.'
        )
    return False


def _fill_zero_spreads(spread: np.ndarray) -> np.ndarray:
    return np.where(spread > 0, spread, spread.max(initial=0) or 1.0)


def _warn_about_ignored_columns(encoder: Encoder) -> None:
    if listed := [f"{column.name!r} ({column.reason})" for column in encoder.inputs if column.reason]:
        more = f" and {len(listed) - _MAX_LISTED_COLUMNS} more" * (len(listed) > _MAX_LISTED_COLUMNS)
        warn(
            f"The model leaves out these columns: {', '.join(listed[:_MAX_LISTED_COLUMNS])}{more}.",
            DataWarning,
        )


def _add_repeats(source: Source, split: SplitCells, x: np.ndarray | None) -> Source:
    keys, row_count = split.discrete, len(source.index)
    if x is not None and split.multinomial is not None:
        # Rows with different counts have different random projections.
        projections = split.multinomial * np.random.default_rng(0).random(split.multinomial.shape[1])
        keys = np.column_stack([keys, projections.sum(axis=1)])
    repeats = find_repeats(x, keys, source.weights, row_bytes=200 + 64 * source.cells.size / row_count)
    if repeats is not None and source.weights is None:
        warn(
            f"{row_count - len(repeats.sources):,} rows are exact copies of others, more than rounding "
            "explains. They count in the clusters' weights, means and density, but are no evidence for "
            "further components. If they are separate observations, state `resolution`.",
            DataWarning,
        )
    return replace(source, repeats=repeats)


def _build_discrete_likelihood(
    source: Source, split: SplitCells, concentration: Any
) -> DiscreteLikelihood | None:
    blocks = source.encoder.create_blocks()
    if not blocks:
        if concentration is not None:
            raise ValueError(
                "`concentration` applies to discrete columns, and this model has none. Set `column_types`, "
                "or for the concentration of the partition, pass partition=DirichletProcess(alpha)."
            )
        return None
    rows = encode_count_rows(blocks, split.discrete, split.multinomial)
    if concentration is not None:
        concentration = validate_concentration("concentration", concentration, len(blocks))
    frequencies = np.ones(len(source.index)) if source.repeats is None else source.repeats.frequencies
    return DiscreteLikelihood(
        center_blocks(blocks, rows, frequencies / frequencies.mean()), rows, concentration
    )
