"""Detect a table whose columns are mostly cut off at a limit, as pixels and rectified activations are."""

from collections.abc import Collection, Sequence

import numpy as np

from crp_pymc.data.column_types import MAX_NUMERIC_CATEGORIES, Column
from crp_pymc.data.point_masses import count_values, find_point_masses
from crp_pymc.data.table import Table

_MAX_CLIPPED_COLUMNS = 20
_MIN_ADJACENT_FRACTION = 0.1


def find_columns_to_keep_continuous(
    table: Table, inputs: Sequence[Column], stated: Collection[int], weights: np.ndarray | None
) -> list[int]:
    """Return all numeric columns whose type is not `stated` if most are clipped, and otherwise none.

    Which cells reach the limit is then correlated across the columns. Point masses and categories are
    independent within a component, so they would need a component for each pattern.
    """
    numeric = [
        j
        for j, column in enumerate(inputs)
        if column.type != "ignore" and j not in stated and j not in table.factors
    ]
    candidates = [
        j for j in numeric if inputs[j].point_masses or len(inputs[j].categories) > MAX_NUMERIC_CATEGORIES
    ]
    if len(candidates) <= _MAX_CLIPPED_COLUMNS:
        return []
    cells = table.select_columns(candidates).to_dense().values
    clipped_count = sum(_is_clipped(*count_values(column, weights)) for column in cells.T)
    return numeric if clipped_count > max(_MAX_CLIPPED_COLUMNS, len(numeric) / 2) else []


def _is_clipped(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether an extreme is a point mass within a standard deviation of a tenth of the other cells."""
    masses = find_point_masses(values, counts)
    others = ~np.isin(values, masses)
    if np.count_nonzero(others) < 2:
        return False
    # Dividing by the range keeps the squares finite.
    scaled, probabilities = (values - values[0]) / np.ptp(values), counts[others] / counts[others].sum()
    sd = np.sqrt(probabilities @ (scaled[others] - probabilities @ scaled[others]) ** 2)
    return any(
        probabilities @ (np.abs(scaled[others] - scaled[end]) < sd) >= _MIN_ADJACENT_FRACTION
        for end in (0, -1)
        if not others[end]
    )
