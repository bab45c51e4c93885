"""Write a file's table back with more columns. The suffix selects the format."""

import sys
from pathlib import Path

import pandas as pd

from crp_pymc.data.files import numerals
from crp_pymc.data.files.columns import get_column_names, stack_columns
from crp_pymc.data.files.reader import PARQUET_SUFFIXES, SPREADSHEET_SUFFIXES, STANDARD_STREAM, FileTable

_EXCEL_MAX_SHAPE = (1_048_575, 16_382)
_EXCEL_MAX_CELL_LENGTH = 32_767
_XML_CONTROL_CHARACTERS = r"[\x00-\x08\x0b\x0c\x0e-\x1f]"
# A spreadsheet runs a cell that starts with one of these signs, unless it is a number.
_FORMULA_START, _SIGNED_NUMBER = r"\s*[-+=@]", r"\s*[-+][\d.,' ]*(?:[eE][-+]?\d+)?\s*"


def check_format_can_hold(table: FileTable, path: Path) -> None:
    """Raise an error if the format of `path` cannot be written, or would lose some of `table`."""
    if path.suffix.lower() not in SPREADSHEET_SUFFIXES:
        return
    if path.suffix.lower() != ".xlsx":
        raise ValueError(f"Cannot write {path}: the only spreadsheet format for output is .xlsx.")
    if any(size > limit for size, limit in zip(table.cells.shape, _EXCEL_MAX_SHAPE, strict=True)):
        raise ValueError(
            f"A table of shape {table.cells.shape} exceeds Excel's limits. Write CSV or Parquet."
        )
    for name, cells in table.cells.items():
        text = cells.astype(str)
        is_invalid = (text.str.len() > _EXCEL_MAX_CELL_LENGTH) | text.str.contains(_XML_CONTROL_CHARACTERS)
        if is_invalid.any():
            raise ValueError(
                f"Excel cannot hold column {name!r} of line {is_invalid.idxmax()}, which has a control "
                f"character or over {_EXCEL_MAX_CELL_LENGTH:,} characters. Write CSV or Parquet."
            )


def write_file(
    table: FileTable, added: pd.DataFrame, path: Path, decimal: str, *, keep_formulas: bool
) -> bool:
    """Write `table` and the `added` numeric columns, and return whether a formula was escaped."""
    added = added.set_axis(table.cells.index)
    if path.suffix.lower() not in (*PARQUET_SUFFIXES, ".xlsx"):
        return _write_delimited(table, added, path, decimal, keep_formulas)
    cells = table.cells
    if table.delimiter is not None:
        cells = cells.apply(_convert_plain_numbers, decimal=decimal)
    if path.suffix.lower() == ".xlsx":
        _write_excel(pd.concat([cells, added], axis=1), path, keep_formulas)
    else:
        cells = cells.set_axis(get_column_names(table), axis=1).apply(_convert_to_one_type)
        pd.concat([cells, added], axis=1).to_parquet(path, index=False)
    return False


def escape_formulas(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run."""
    return cells.mask(_find_formulas(cells), "'" + cells)


def _find_formulas(cells: pd.Series) -> pd.Series:
    return cells.str.match(_FORMULA_START) & ~cells.str.fullmatch(_SIGNED_NUMBER)


def _write_delimited(
    table: FileTable, added: pd.DataFrame, path: Path, decimal: str, keep_formulas: bool
) -> bool:
    delimiter = table.delimiter if table.cells.shape[1] > 1 or decimal == "," else None
    delimiter = "\t" if ".tsv" in path.name.lower() else delimiter or ","
    cells = table.cells.astype(str).fillna("")
    names = pd.Series(cells.columns, dtype=str)
    has_formula = not keep_formulas and _find_formulas(stack_columns(cells)).any()
    escaped = cells.apply(escape_formulas) if has_formula else cells
    escaped = escaped.set_axis(names if keep_formulas else escape_formulas(names), axis=1)
    is_stream = path == STANDARD_STREAM
    pd.concat([escaped, added], axis=1).to_csv(
        sys.stdout.buffer if is_stream else path,
        sep=delimiter,
        decimal=decimal,
        float_format="%.4f",
        index=False,
        lineterminator="\n",
        encoding="utf-8-sig" if table.has_byte_order_mark and not is_stream else "utf-8",
    )
    return has_formula or not escaped.columns.equals(cells.columns)


def _convert_plain_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """Return a text column as numbers, unless that would lose a leading zero, a digit or any other text."""
    text = cells.str.strip()
    text = text[~numerals.find_missing(text)]
    values = numerals.parse_numerals(text, decimal, allow_grouping=False)
    if text.empty or values.isna().any() or text.str.match(r"\+|-?0\d|-?\d{16}").any():
        return cells
    return (values.astype("Int64") if text.str.fullmatch(r"-?\d+").all() else values).reindex(cells.index)


def _convert_to_one_type(cells: pd.Series) -> pd.Series:
    if cells.dtype != object:
        return cells
    cells = cells.mask(cells == "").infer_objects()
    return cells.astype(str) if pd.api.types.infer_dtype(cells).startswith("mixed") else cells


def _write_excel(frame: pd.DataFrame, path: Path, keep_formulas: bool) -> None:
    # Excel has no time zones.
    frame = frame.apply(lambda c: c.astype(str) if c.dtype.kind == "M" and c.dt.tz is not None else c)
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        frame.to_excel(writer, index=False)
        for row in () if keep_formulas else writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type == "f":
                    cell.data_type, cell.quotePrefix = "s", True
