"""Find the header among a file's first rows, and check that the rows below it form a table."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from crp_pymc.data.files.numerals import is_missing, is_numeric_text

SAMPLE_ROW_COUNT = 1000
_YEARS = range(1800, 2101)


class Row(NamedTuple):
    """The cells that end on a line of the file, counted from 1."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells up to the last one that is not blank."""
        width = len(self.cells)
        while width and not self.cells[width - 1].strip():
            width -= 1
        return width


def split_header(rows: list[Row], has_header: bool | None) -> tuple[list[Row], Row | None, list[Row]]:
    """Return the title rows, the header and the body of non-blank `rows`."""
    start = _find_first_data_row(rows[:SAMPLE_ROW_COUNT]) if has_header is None else int(has_header)
    if start == len(rows):
        raise ValueError("The file has a header but no rows.")
    if start == 0:
        if has_header is None:
            _check_first_row_is_data(rows[:SAMPLE_ROW_COUNT])
        return [], None, rows
    titles, header, body = rows[: start - 1], rows[start - 1], rows[start:]
    width = _find_modal_width(body[:SAMPLE_ROW_COUNT])
    for title in titles:
        is_separate = title.line + 1 < header.line or title.cells[0].startswith(("#", "sep="))
        if not is_separate and title.width >= width:
            raise ValueError(
                f"Lines {title.line} and {header.line} could each be the header. If line {title.line} is a "
                f"title, pass --skip-lines {title.line}. If line {header.line} holds units, delete it. "
                f"If it is data, write {header.cells[0]!r} as a number or as NA."
            )
    return titles, header, body


def validate_row_widths(first: Row, body: list[Row]) -> int:
    """Return the table's number of columns, or raise an error that names a row with another number."""
    width = first.width
    if width < len(first.cells):
        width = max(width, min(len(first.cells), max(row.width for row in body)))
    for row in body:
        if len(row.cells) < width or (len(row.cells) > width and row.width > width):
            raise ValueError(
                f"Line {row.line} has {len(row.cells)} cell(s), but the table's first line has {width}. "
                "Give every row the same columns, delete notes below the table, and pass --skip-lines "
                "for a title above it."
            )
    return width


def _find_modal_width(rows: list[Row]) -> int:
    return Counter(row.width for row in rows).most_common(1)[0][0]


def _get_present_cells(rows: list[Row], j: int) -> list[str]:
    return [row.cells[j].strip() for row in rows if j < len(row.cells) and not is_missing(row.cells[j])]


def _find_first_data_row(rows: list[Row]) -> int:
    """Return the index of the first row with a number, or with none missing, in a numeric column."""
    tail = rows[len(rows) // 2 :][:50]
    columns = (_get_present_cells(tail, j) for j in range(max(row.width for row in tail)))
    numeric = {j for j, cells in enumerate(columns) if 2 * sum(map(is_numeric_text, cells)) >= len(cells) > 0}
    if not numeric:
        return _find_text_header(rows) + 1

    def get_numeric_cells(row: Row) -> list[str]:
        return [cell.strip() for j, cell in enumerate(row.cells) if j in numeric]

    start = next(i for i, row in enumerate(rows) if any(map(is_numeric_text, get_numeric_cells(row))))
    while start and len(rows[start - 1].cells) == len(rows[start].cells):
        cells = get_numeric_cells(rows[start - 1])
        # Dashes under a header may be its units. pandas and R write row labels under an empty name.
        if not all(map(is_missing, cells)) or set(cells) == {"-"} or (numeric == {0} and cells == [""]):
            break
        start -= 1
    return start


def _find_text_header(rows: list[Row]) -> int:
    """Return the index of the first full row of a table without numbers, unless its cells recur below."""
    width = _find_modal_width(rows)
    index = next(i for i, row in enumerate(rows) if row.width >= width)
    names = rows[index].cells[:width]
    if (
        2 * sum(name.strip() in _get_present_cells(rows[index + 1 :], j) for j, name in enumerate(names))
        > width
    ):
        raise _create_header_error(rows[index])
    return index


def _check_first_row_is_data(rows: list[Row]) -> None:
    first = {j: cell.strip() for j, cell in enumerate(rows[0].cells) if not is_missing(cell)}
    if not all(map(is_numeric_text, first.values())):
        raise _create_header_error(rows[0])
    if len(first) < 2 or not all(cell.isdecimal() for cell in first.values()):
        return
    # pandas names columns 0, 1, 2, and people name them by year, dose or wavelength.
    steps = [b - a for a, b in pairwise(map(int, first.values()))]
    others = [cell for j in first for cell in _get_present_cells(rows[1:], j)]
    is_unlike_others = not any(map(str.isdecimal, others)) or (
        all(int(cell) in _YEARS for cell in first.values())
        and 2 * sum(cell.isdecimal() and int(cell) in _YEARS for cell in others) < len(others)
    )
    if set(steps) == {1} or (others and is_unlike_others):
        raise _create_header_error(rows[0])


def _create_header_error(row: Row) -> ValueError:
    return ValueError(
        f"Line {row.line} could be the header or data: {', '.join(row.cells[:5])}. "
        "Pass --header or --no-header, with --skip-lines for any title above the table."
    )
