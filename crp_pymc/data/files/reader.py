"""Read a file as a frame of unparsed cells. The suffix selects the format."""

import sys
from dataclasses import dataclass, field, replace
from lzma import LZMAError
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
from pandas.io.common import get_handle

from crp_pymc.data.files.delimited import check_commas_are_delimiters, infer_delimiter, split_rows
from crp_pymc.data.files.header import Row, split_header, validate_row_widths

STANDARD_STREAM = Path("-")
PARQUET_SUFFIXES = (".parquet", ".pq")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class ReadOptions:
    """What the user stated about a file. None leaves it to be inferred."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    encoding: str = "utf-8"
    sheet: str | None = None


@dataclass(frozen=True)
class FileTable:
    """A file's table, with every cell as it was written.

    Attributes
    ----------
    cells : pandas.DataFrame
        Indexed by line number. Its column names may be empty or repeated.
    delimiter : str, optional
        None for a spreadsheet and for Parquet.
    index_column_count : int
        The number of leading columns that hold a stored pandas index.
    notes : list of str
        What was inferred, for the user.
    """

    cells: pd.DataFrame
    delimiter: str | None = None
    has_byte_order_mark: bool = False
    index_column_count: int = 0
    notes: list[str] = field(default_factory=list)


def read_file(path: Path, options: ReadOptions) -> FileTable:
    """Read a file, or standard input for "-", without its blank rows and any title above its header."""
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return _read_parquet(path)
        if path.suffix.lower() in SPREADSHEET_SUFFIXES:
            return _read_spreadsheet(path, options)
        return _read_delimited(path, options)
    except (BadZipFile, EOFError, LZMAError) as error:
        raise ValueError(f"{path} is not a valid {path.suffix} file: {error}.") from None


def _read_parquet(path: Path) -> FileTable:
    frame = pd.read_parquet(path, dtype_backend="pyarrow")
    has_index = any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame)))
    cells = frame.reset_index(drop=not has_index, allow_duplicates=True)
    cells = cells.set_axis([str(name) for name in cells.columns], axis=1).set_axis(cells.index + 1)
    return FileTable(cells, index_column_count=cells.shape[1] - frame.shape[1])


def _read_spreadsheet(path: Path, options: ReadOptions) -> FileTable:
    if path.stat().st_size == 0:
        raise ValueError(f"{path} holds no data.")
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    name = options.sheet or max(sheets, key=lambda name: sheets[name].size)
    listed = ", ".join(map(repr, sheets))
    if name not in sheets:
        raise ValueError(f"{path} has no sheet {name!r}. Its sheets are {listed}.")
    grid = sheets[name].fillna("#N/A").set_axis(sheets[name].index + 1).iloc[options.skip_lines :]
    grid = grid.loc[:, (grid != "").any()]
    rows = [Row(line, list(map(str, cells))) for line, *cells in grid.itertuples()]
    table = _create_table(path, rows, options)
    cells = grid.loc[table.cells.index].iloc[:, : table.cells.shape[1]].set_axis(table.cells.columns, axis=1)
    if len(sheets) > 1 and not options.sheet:
        table.notes.insert(0, f"Using sheet {name!r}, the largest of {listed}. Choose with --sheet.")
    return replace(table, cells=cells)


def _read_delimited(path: Path, options: ReadOptions) -> FileTable:
    source = sys.stdin.buffer if path == STANDARD_STREAM else path
    try:
        with get_handle(source, "r", encoding=options.encoding, compression="infer") as handles:
            lines = handles.handle.readlines()
    except LookupError:
        raise ValueError(
            f"There is no text encoding named {options.encoding!r}. Try utf-8, utf-16 or cp1252."
        ) from None
    except UnicodeError:
        lines = ["\0"]
    if any("\0" in line for line in lines):
        raise ValueError(
            f"{path} is not {options.encoding} text, or holds NUL characters. "
            "Save it as CSV in UTF-8, or state its --encoding."
        )
    has_byte_order_mark = bool(lines) and lines[0].startswith(_BYTE_ORDER_MARK)
    if has_byte_order_mark:
        lines[0] = lines[0][1:]
    lines = lines[options.skip_lines :]
    delimiter = options.delimiter or infer_delimiter(lines, options.decimal)
    table = _create_table(path, split_rows(lines, delimiter, options.skip_lines), options, delimiter)
    return replace(table, has_byte_order_mark=has_byte_order_mark)


def _create_table(
    path: Path, all_rows: list[Row], options: ReadOptions, delimiter: str | None = None
) -> FileTable:
    rows = [row for row in all_rows if row.width]
    if not rows:
        raise ValueError(f"{path} holds no data.")
    titles, header, body = split_header(rows, options.header)
    if delimiter == "," and options.delimiter is None and options.decimal is None:
        check_commas_are_delimiters(header, body)
    width = validate_row_widths(header or body[0], body)
    names = [cell.strip() for cell in header.cells[:width]] if header else [f"x{j}" for j in range(width)]
    cells = pd.DataFrame([row.cells[:width] for row in body], [row.line for row in body], names, dtype=str)

    notes = [f"Skipped line {row.line}, above the table." for row in titles]
    if header is None:
        notes.append("The file has no header, so its columns are named x0, x1 and so on.")
    if blank_count := sum(body[0].line <= row.line <= body[-1].line for row in all_rows) - len(body):
        notes.append(f"Skipped blank rows ({blank_count}). Write NA to keep a row whose values are missing.")
    return FileTable(cells, delimiter, index_column_count=int(width > 1 and not names[0]), notes=notes)
