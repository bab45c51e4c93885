"""Encode categories and point masses as integer codes, for training rows and new rows alike."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from crp_pymc.data.table import Table

MISSING_CODE = -1


def encode_categories(table: Table, j: int, categories: Sequence[Any]) -> np.ndarray:
    """Return each cell's index in `categories`, for column `j` of a dense table.

    A missing cell gets `MISSING_CODE`, and a value that is not among the categories gets ``len(categories)``.
    Values match as in a dict, so 1, 1.0 and True are one category.
    """
    cells = table.values[:, j]
    if j in table.factors:
        level_indices, levels = np.nan_to_num(cells, nan=-1).astype(np.intp), table.factors[j].levels
    else:
        level_indices, levels = pd.factorize(cells)
    code_by_category = {category: code for code, category in enumerate(categories)}
    codes = [code_by_category.get(level, len(categories)) for level in levels.tolist()]
    if codes and categories and min(codes) == len(categories):
        _check_comparable(table.columns[j], levels.tolist()[0], categories[0])
    return np.array([*codes, MISSING_CODE], dtype=np.int32)[level_indices]


def split_point_masses(cells: np.ndarray, point_masses: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes of a column's point-mass indicator, and its cells with NaN at the point masses.

    The code is 0 for the continuous part, i + 1 for ``point_masses[i]``, and `MISSING_CODE` for NaN.
    """
    codes = np.where(np.isnan(cells), MISSING_CODE, 0).astype(np.int32)
    for code, mass in enumerate(point_masses, start=1):
        codes[cells == mass] = code
    return codes, np.where(codes > 0, np.nan, cells)


def _check_comparable(name: str, value: Any, category: Any) -> None:
    """Refuse numbers for text categories and the reverse, of which every cell would be a new category."""
    if isinstance(value, Real) != isinstance(category, Real):
        raise ValueError(
            f"Column {name!r} of the new rows holds values such as {value!r}, but its categories are values "
            f"such as {category!r}. Convert it to the type that the model was given."
        )
