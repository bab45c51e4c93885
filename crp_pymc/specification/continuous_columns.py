"""Scale and validate the continuous columns, and drop those that add no information."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from crp_pymc.data.column_types import Column
from crp_pymc.data.redundancy import find_linear_dependencies
from crp_pymc.data.scaling import compute_center_and_spread
from crp_pymc.specification.encoder import Relation, take_logarithms
from crp_pymc.specification.problem import MAX_SPREADS, Source

_MIN_SPREAD, _MAX_SPREAD = 1e-130, 1e130


def compute_scales(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's center and spread. A constant or empty column has a spread of 0."""
    center, spread = np.array([compute_center_and_spread(column) for column in values.T]).reshape(-1, 2).T
    return center.copy(), spread.copy()


def validate_ranges(
    names: Sequence[str], index: pd.Index, values: np.ndarray, center: np.ndarray, spread: np.ndarray
) -> None:
    """Refuse columns whose squares could overflow or underflow."""
    for j in np.flatnonzero(spread).tolist():
        if not _MIN_SPREAD < spread[j] < _MAX_SPREAD:
            raise ValueError(
                f"Column {names[j]!r} has standard deviation {spread[j]:.1g}, outside the supported range "
                f"({_MIN_SPREAD:g}, {_MAX_SPREAD:g}). Rescale the column."
            )
        row = np.nanargmax(np.abs(values[:, j] - center[j]))
        if abs(values[row, j] - center[j]) > MAX_SPREADS * spread[j]:
            raise ValueError(
                f"Column {names[j]!r} holds {values[row, j]:g} in row {index[row]}, more than "
                f"{MAX_SPREADS:g} standard deviations from the rest. If it marks a missing cell, use NaN."
            )


def drop_redundant_columns(source: Source, center: np.ndarray, spread: np.ndarray) -> Source:
    """Ignore constant columns and linear functions of earlier ones, and recover missing cells from them."""
    encoder, cells = source.encoder, source.cells
    if not encoder.continuous.size:
        return source
    columns = [encoder.columns[j] for j in encoder.continuous]
    values = (
        cells
        if encoder.is_identity
        else take_logarithms(cells[:, encoder.continuous], encoder.is_logarithmic)
    )
    values = values if source.weights is None else values[source.weights > 0]
    is_constant = (spread == 0) & [not column.point_masses for column in columns]
    if is_constant.sum() == len(encoder.columns):
        is_constant = np.isnan(values).all(axis=0)
    reasons = {columns[j].name: "constant or empty" for j in np.flatnonzero(is_constant)}
    varying, relations = np.flatnonzero(spread), []
    x = (values[:, varying] - center[varying]) / spread[varying]
    for j, relation in find_linear_dependencies(x).items() if varying.size else ():
        # Convert the relation from standardized units, with its own column's coefficient kept at -1.
        slopes = relation[1:] * spread[varying[j]] / spread[varying]
        intercept = relation[0] * spread[varying[j]] - slopes @ center[varying]
        involved, column = np.setdiff1d(np.flatnonzero(slopes), j), columns[varying[j]]
        sources = tuple(columns[i].name for i in varying[involved])
        if not sources or (column.type == "positive" and column.point_masses):
            continue
        coefficients = (float(intercept), *slopes[involved].tolist())
        relations.append(Relation(column.name, sources, coefficients, column.type == "positive"))
        reasons[column.name] = f"a linear function of {', '.join(map(repr, sources))}"
        cells = encoder.recover_cells(cells, relations[-1], cells[:, encoder.continuous[varying[j]]])
    if not reasons:
        return source
    inputs = tuple(
        Column(c.name, "ignore", reason=reasons[c.name]) if c.name in reasons else c for c in encoder.inputs
    )
    cells = cells.compress([name not in reasons for name in encoder.names], axis=1)
    return replace(source, encoder=replace(encoder, inputs=inputs, relations=tuple(relations)), cells=cells)
