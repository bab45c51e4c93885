"""Infer each column's type, and validate the types that the user states."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from crp_pymc.data.point_masses import count_values, find_point_masses
from crp_pymc.data.scaling import is_constant
from crp_pymc.data.table import Table, validate_numeric

ColumnType = Literal["continuous", "positive", "categorical", "count", "multinomial", "ignore"]
COLUMN_TYPES: tuple[ColumnType, ...] = get_args(ColumnType)

MAX_NUMERIC_CATEGORIES = 10
_MAX_NUMERIC_CATEGORIES_WITH_POINT_MASS = 20
_MAX_TEXT_CATEGORIES = 1_000
# Latent classes are identifiable from three categorical variables (Allman, Matias & Rhodes 2009).
_MIN_CATEGORICAL_COLUMNS = 3
_MIN_ROW_NUMBER_COUNT = 5
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|identifier)([\W_\d]|$)|^(index|row_?names?|unnamed: 0)$)|[a-z](Id|ID)$"
)
_DATE_NAME = re.compile(r"(^|[\W_])(date|datetime|timestamp)([\W_]|$)", re.IGNORECASE)
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[^\W\d]{3,9})\3\d\d(\d\d)?)($|[ T])")


@dataclass(frozen=True)
class Column:
    """How one input column is modeled.

    Attributes
    ----------
    name : str
    type : str
        One of `COLUMN_TYPES`.
    categories : tuple
        The values that occur in a categorical column, in order.
    point_masses : tuple of float
        The values of a continuous or positive column that have a probability of their own.
    reason : str
        Why inference ignores the column. It is empty if the user does.
    """

    name: str
    type: ColumnType
    categories: tuple[Any, ...] = ()
    point_masses: tuple[float, ...] = ()
    reason: str = ""


def infer_columns(
    table: Table, column_types: Any = None, *, weights: np.ndarray | None = None, infer_numeric: bool = True
) -> tuple[Column, ...]:
    """Return a `Column` for each column of `table`, by the rules in docs/input.md.

    `weights` are the rows' frequencies. Without `infer_numeric`, a numeric column whose type is not stated is
    continuous and has no point masses.
    """
    stated = resolve_column_types(table, column_types)
    _validate_stated_types(table, stated)
    columns = {
        j: Column(table.columns[j], stated[j]) for j in stated if stated[j] not in ("categorical", "positive")
    }
    remaining = [j for j in range(len(table.columns)) if j not in columns]
    dense = table.select_columns(remaining).to_dense()
    for i, j in enumerate(remaining):
        if j in stated or i in dense.factors or infer_numeric:
            columns[j] = _infer_column(dense, i, stated.get(j), weights)
        else:
            columns[j] = Column(table.columns[j], "continuous")

    inferred_numeric = [j for j in remaining if j not in stated and j not in table.factors]
    modeled = [j for j, column in columns.items() if column.type != "ignore"]
    if len(modeled) < _MIN_CATEGORICAL_COLUMNS and all(columns[j].type == "categorical" for j in modeled):
        for j in set(inferred_numeric).intersection(modeled or inferred_numeric):
            columns[j] = Column(table.columns[j], "continuous")
    modeled = [j for j, column in columns.items() if column.type != "ignore"]
    if not modeled:
        reasons = ", ".join(f"{c.name!r} ({c.reason or 'ignored'})" for c in list(columns.values())[:10])
        raise ValueError(f"No column is left to model: {reasons}. Set their `column_types`.")
    for j in inferred_numeric:
        if columns[j].point_masses:
            masses = [mass for mass in columns[j].point_masses if _do_rows_differ(table, j, mass, modeled)]
            columns[j] = Column(table.columns[j], "continuous", point_masses=tuple(masses))
    return tuple(columns[j] for j in range(len(table.columns)))


def resolve_column_types(table: Table, column_types: Any) -> dict[int, ColumnType]:
    """Return the stated types by column index. A key is a column's label or its name."""
    if column_types is None:
        return {}
    if isinstance(column_types, str):
        return dict.fromkeys(range(len(table.columns)), _validate_type("`column_types`", column_types))
    if not isinstance(column_types, Mapping | pd.Series):
        raise ValueError(
            f"`column_types` must be one type, or a dict of types by column name, not {column_types!r}."
        )
    indices = {name: j for j, name in enumerate(table.columns)}
    indices |= {label: j for j, label in enumerate(() if table.labels is None else table.labels)}
    stated = {}
    for key, column_type in column_types.items():
        if key not in indices:
            listed = ", ".join(map(repr, table.columns[:10])) + (", ..." if len(table.columns) > 10 else "")
            raise ValueError(
                f"`column_types` names {key!r}, which is not a column. The columns are {listed}."
            )
        stated[indices[key]] = _validate_type(f"`column_types[{key!r}]`", column_type)
    return stated


def validate_cells(table: Table, column_type: ColumnType) -> None:
    """Raise an error that names the first cell of `table` that is invalid for `column_type`."""
    if column_type in ("categorical", "ignore"):
        return
    values = validate_numeric(table).values
    if column_type == "continuous":
        return
    cells = values.data if sparse.issparse(values) else values
    is_invalid = (cells < 0) if column_type == "positive" else (cells < 0) | (cells % 1 > 0)
    if is_invalid.any():
        if sparse.issparse(values):
            is_invalid = sparse.csr_array((is_invalid, values.indices, values.indptr), values.shape)
        row, j = (indices[0] for indices in is_invalid.nonzero())
        expected = "numbers" if column_type == "positive" else "integers"
        raise ValueError(
            f"Column {table.columns[j]!r} has the type {column_type!r}, which needs non-negative {expected}, "
            f"but row {table.index[row]} holds {values[row, j]:g}."
        )


def is_identifier_name(name: str) -> bool:
    """Return whether a column's name says that it identifies rows, as "id" and "patientID" do."""
    return bool(_IDENTIFIER_NAME.search(name))


def _validate_type(parameter: str, column_type: Any) -> Any:
    if not isinstance(column_type, str) or column_type not in COLUMN_TYPES:
        raise ValueError(
            f"{parameter} must be one of {', '.join(map(repr, COLUMN_TYPES))}, not {column_type!r}."
        )
    return column_type


def _validate_stated_types(table: Table, stated: dict[int, ColumnType]) -> None:
    for column_type in dict.fromkeys(stated.values()):
        indices = sorted(j for j in stated if stated[j] == column_type)
        if column_type == "multinomial" and len(indices) < 2:
            raise ValueError(
                f"The type 'multinomial' needs at least 2 columns, but only {table.columns[indices[0]]!r} "
                "has it. Use 'count' for a single column."
            )
        validate_cells(table.select_columns(indices), column_type)


def _infer_column(table: Table, j: int, stated: ColumnType | None, weights: np.ndarray | None) -> Column:
    name = table.columns[j]
    values, counts = count_values(table.values[:, j], weights)
    if stated == "positive":
        # The logarithm of 0 does not exist, so 0 is a point mass however rare it is.
        masses = np.union1d(find_point_masses(values, counts), values[values == 0])
        return Column(name, stated, point_masses=tuple(masses.tolist()))
    if j in table.factors:
        kind, levels = table.factors[j]
        categories = levels[values.astype(int)]
        reason = "" if stated else _find_reason_to_ignore(name, kind, categories, counts)
        return (
            Column(name, "ignore", reason=reason)
            if reason
            else Column(name, "categorical", tuple(categories))
        )
    if stated is None and is_constant(values):
        return Column(name, "ignore", reason="constant or empty")
    masses = find_point_masses(values, counts)
    limit = _MAX_NUMERIC_CATEGORIES_WITH_POINT_MASS if masses.size else MAX_NUMERIC_CATEGORIES
    if stated or values.size <= min(limit, np.sqrt(counts.sum())):
        is_integer = not (values % 1).any()
        return Column(name, "categorical", tuple(map(int, values) if is_integer else values.tolist()))
    if _DATE_NAME.search(name) and not (values % 1).any():
        return Column(name, "ignore", reason="dates or times")
    if _is_numeric_identifier(name, table.values[:, j], values, counts):
        return Column(name, "ignore", reason="an identifier")
    return Column(name, "continuous", point_masses=tuple(masses.tolist()))


def _find_reason_to_ignore(name: str, kind: str, categories: pd.Index, counts: np.ndarray) -> str:
    if len(categories) < 2:
        return "constant or empty"
    if kind == "object":
        return "neither numbers nor text"
    if kind == "date" or all(_DATE.match(str(category)) for category in categories[:100]):
        return "dates or times"
    has_many_values = len(categories) > MAX_NUMERIC_CATEGORIES
    is_mostly_unique = len(categories) > max(2, counts.sum() / 2)
    if is_identifier_name(name) and (has_many_values or is_mostly_unique):
        return "an identifier"
    if kind == "text" and (has_many_values or is_mostly_unique):
        _check_no_numbers_as_text(name, categories)
    if is_mostly_unique:
        return "an identifier or free text"
    return f"more than {_MAX_TEXT_CATEGORIES:,} categories" if len(categories) > _MAX_TEXT_CATEGORIES else ""


def _check_no_numbers_as_text(name: str, categories: pd.Index) -> None:
    """Refuse a measurement that a stray word has turned into text, which must not be dropped as free text."""
    sample = categories[:: max(1, len(categories) // _MAX_TEXT_CATEGORIES)]
    if pd.to_numeric(sample, errors="coerce").notna().mean() > 0.5:
        words = categories[pd.to_numeric(categories, errors="coerce").isna()]
        found = f"mixes numbers with text such as {words[0]!r}" if len(words) else "holds numbers as text"
        raise ValueError(
            f'Column {name!r} {found}. Convert it with pandas.to_numeric(..., errors="coerce"), '
            "or set its `column_types` to 'categorical' or 'ignore'."
        )


def _is_numeric_identifier(name: str, cells: np.ndarray, values: np.ndarray, counts: np.ndarray) -> bool:
    if values[0] % 1:
        return False
    if is_identifier_name(name):
        return not (values % 1).any()
    is_consecutive = values[-1] - values[0] == len(cells) - 1 and counts.max() == 1
    return is_consecutive and len(cells) >= _MIN_ROW_NUMBER_COUNT and bool((np.diff(cells) == 1).all())


def _do_rows_differ(table: Table, j: int, value: float, modeled: list[int]) -> bool:
    """Return whether the rows with `value` in column `j` differ. If not, they are one repeated row."""
    rows = table.values[table.select_columns([j]).to_dense().values[:, 0] == value]
    for i in modeled:
        cells = rows[:, [i]].toarray() if sparse.issparse(rows) else rows[:, i]
        if np.unique(cells).size > 1:
            return True
    return False
