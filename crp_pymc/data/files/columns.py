"""Convert a file's cells to numeric and categorical columns."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from crp_pymc.data.column_types import is_identifier_name
from crp_pymc.data.files import numerals
from crp_pymc.data.files.reader import FileTable

_TOTAL = re.compile(r"\W*((grand |sub)?totals?|sum|mean|average)\W*", re.IGNORECASE)
_MAX_ORDINAL_LEVELS = 10


class ParsedColumns(NamedTuple):
    """The columns to model, their decimal mark, and what the user should know about them."""

    data: pd.DataFrame
    decimal: str
    notes: list[str]


def get_column_names(table: FileTable) -> list[str]:
    """Return the header's names, with one generated for each that is empty or repeated."""
    names: dict[str, None] = {}
    for j, name in enumerate(table.cells.columns):
        unique = name = name or f"x{j}"
        suffix = 1
        while unique in names:
            unique = f"{name}_{(suffix := suffix + 1)}"
        names[unique] = None
    return list(names)


def parse_columns(
    table: FileTable,
    selected: Sequence[str] | None = None,
    decimal: str | None = None,
    non_numeric: Collection[str] = (),
) -> ParsedColumns:
    """Parse the `selected` columns, by default all but row labels. Those in `non_numeric` stay text."""
    frame = table.cells.set_axis(get_column_names(table), axis=1)
    frame = frame[_validate_names(selected, frame.columns) if selected else _drop_row_labels(table, frame)]
    _check_no_total_row(table.cells)
    # Columns of plain numbers are parsed as one, since a pass for each would make wide files slow.
    plain_names, plain_cells, is_present = _stack_plain_columns(
        frame.drop(columns=non_numeric, errors="ignore")
    )
    others = frame.drop(columns=plain_names)
    numeric = _normalize_numeric_columns(others, non_numeric)
    mark = decimal or numerals.infer_decimal_mark([plain_cells, *numeric.values()], table.delimiter or "")

    values = np.full(is_present.shape, np.nan)
    values[is_present] = numerals.parse_numerals(plain_cells, mark or ".", allow_grouping=False)
    plain = pd.DataFrame(values.T, frame.index, plain_names)
    has_invalid_cell = (np.isnan(values) & is_present).any(axis=1)
    numeric |= _normalize_numeric_columns(frame[plain_names[has_invalid_cell]], ())

    columns, notes = {}, []
    for name in [*others.columns, *plain_names[has_invalid_cell]]:
        column = _parse_numbers(frame[name], numeric[name], mark, decimal) if name in numeric else None
        columns[name] = _parse_categories(frame[name]) if column is None else column
        notes += _describe_similar_categories(name, columns[name])
    data = pd.concat([plain.loc[:, ~has_invalid_cell], pd.DataFrame(columns, frame.index)], axis=1)
    return ParsedColumns(data[frame.columns], mark or ".", notes)


def _stack_plain_columns(frame: pd.DataFrame) -> tuple[pd.Index, pd.Series, np.ndarray]:
    """Return the names of the text columns of plain numbers, their non-missing cells, and a mask of these."""
    frame = frame.loc[:, [isinstance(dtype, pd.StringDtype) for dtype in frame.dtypes]]
    cells, shape = stack_columns(frame).str.strip(), frame.shape[::-1]
    is_present = ~numerals.find_missing(cells).reshape(shape)
    is_plain = (numerals.find_plain(cells).reshape(shape) | ~is_present).all(axis=1)
    return frame.columns[is_plain], cells[(is_present & is_plain[:, None]).ravel()], is_present[is_plain]


def stack_columns(frame: pd.DataFrame) -> pd.Series:
    """Return the cells of a frame of strings, column after column."""
    return pd.concat([cells for _, cells in frame.items()] or [pd.Series(dtype=str)])


def _normalize_numeric_columns(frame: pd.DataFrame, excluded: Collection[str]) -> dict[str, pd.Series]:
    texts = {name: _extract_text(cells) for name, cells in frame.items() if name not in excluded}
    return {
        name: numerals.normalize_numerals(text[~numerals.find_missing(text)])
        for name, text in texts.items()
        if len(text) and _is_mostly_numeric(frame[name])
    }


def _parse_numbers(
    cells: pd.Series, normalized: pd.Series, mark: str | None, stated_mark: str | None
) -> pd.Series | None:
    """Return a mostly numeric column's values, or None if it holds identifiers or the levels of a scale."""
    allow_grouping = bool(stated_mark or (mark and numerals.has_unambiguous_grouping(normalized, mark)))
    values, text = (
        numerals.parse_numerals(normalized, mark or ".", allow_grouping=allow_grouping),
        _extract_text(cells),
    )
    typed = cells.drop(text.index).dropna()
    values = pd.concat([pd.to_numeric(typed, errors="coerce").astype(float), values]).sort_index()
    invalid = cells[values.index[values.isna()]].astype(str)
    if invalid.empty:
        return values.reindex(cells.index)
    if is_identifier_name(str(cells.name)) or _is_ordinal_scale(cells, invalid):
        return None
    raise ValueError(
        f"Line {invalid.index[0]} holds {invalid.iloc[0]!r} in column {cells.name!r}, which is not a plain, "
        "finite number. Correct it, write NA if it is missing, or choose other --columns. "
        "If its digits are grouped in thousands, state the --decimal mark."
    )


def _validate_names(selected: Sequence[str], names: pd.Index) -> list[str]:
    for i, name in enumerate(selected):
        if name not in names:
            raise ValueError(f"There is no column {name!r}. The columns are {', '.join(map(repr, names))}.")
        if name in selected[:i]:
            raise ValueError(f"The column name {name!r} appears twice. Use each name once.")
    return list(selected)


def _drop_row_labels(table: FileTable, frame: pd.DataFrame) -> pd.Index:
    first = frame.iloc[:, 0].astype(str).str.strip()
    # A measurement under an empty name is no index.
    is_measurement = not table.cells.columns[0] and first.str.fullmatch(r"-?\d*[.,]\d+|-\d+").any()
    return frame.columns[0 if is_measurement else table.index_column_count :]


def _check_no_total_row(cells: pd.DataFrame) -> None:
    for j, cell in enumerate(cells.iloc[-1] if len(cells) else ()):
        if isinstance(cell, str) and _TOTAL.fullmatch(cell) and (cells.iloc[:, j] == cell).sum() == 1:
            raise ValueError(
                f"Line {cells.index[-1]} looks like a summary of the rows above ({cell!r}). Delete it."
            )


def _extract_text(cells: pd.Series) -> pd.Series:
    """Return the cells that are strings, stripped. Spreadsheets and Parquet also have typed cells."""
    if cells.dtype == object:
        cells = cells[[isinstance(cell, str) for cell in cells]]
    elif not pd.api.types.is_string_dtype(cells.dtype):
        cells = cells.iloc[:0]
    return cells.dropna().astype(str).str.strip()


def _is_mostly_numeric(cells: pd.Series) -> bool:
    text = cells.dropna().astype(str).str.strip()
    text = text[~numerals.find_missing(text)]
    sample = text.iloc[:: max(1, len(text) // 500)].tolist()
    return 2 * sum(map(numerals.is_numeric_text, sample)) >= len(sample)


def _is_ordinal_scale(cells: pd.Series, invalid: pd.Series) -> bool:
    """Return whether a column has a few levels such as 1, 2, 3+, as opposed to a typing error."""
    return (
        cells.nunique() <= min(_MAX_ORDINAL_LEVELS, np.sqrt(len(cells))) and invalid.value_counts().min() > 1
    )


def _parse_categories(cells: pd.Series) -> pd.Series:
    text = _extract_text(cells)
    if text.empty:
        return cells
    # "None" is a usual answer in a questionnaire.
    missing_lines = text.index[numerals.find_missing(text) & (text.str.lower() != "none")]
    if len(text) == len(missing_lines):
        return cells.mask(cells.index.isin(missing_lines))
    categories = cells.astype(str).str.strip().str.normalize("NFKC").mask(cells.index.isin(missing_lines))
    return categories.astype("category")


def _describe_similar_categories(name: str, cells: pd.Series) -> list[str]:
    if not isinstance(cells.dtype, pd.CategoricalDtype) or 2 * len(cells.cat.categories) > len(cells):
        return []
    categories = cells.cat.categories
    keys = categories.str.casefold().str.rstrip(".")
    if not keys.has_duplicates:
        return []
    first, second = categories[keys == keys[keys.duplicated()][0]][:2]
    return [f"Column {name!r} holds both {first!r} and {second!r}, which count as different categories."]
