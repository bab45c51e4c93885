"""Split delimited text into rows, and infer its delimiter."""

import csv
import re
from collections import Counter
from itertools import islice

from crp_pymc.data.files.header import SAMPLE_ROW_COUNT, Row
from crp_pymc.data.files.numerals import is_numeric_text

_DECIMAL_COMMA = re.compile(r"\s*[-+−]?\d+(\.\d{3})*,\d+([eE][-+]?\d+)?\s*")


def split_rows(lines: list[str], delimiter: str, line_offset: int) -> list[Row]:
    """Parse `lines`, which follow `line_offset` skipped ones."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    # Spaces belong to a cell, unless the file pads its quoted cells with them.
    padded_quote = re.compile(rf'(^|{re.escape(delimiter)}) +"(?!["{re.escape(delimiter)}\r\n])')
    is_padded = delimiter == " " or any(padded_quote.search(line) for line in lines if ' "' in line)
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    rows: list[Row] = []
    try:
        rows.extend(Row(line_offset + reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        line = (rows[-1].line if rows else line_offset) + 1
        raise ValueError(f"Line {line} cannot be read ({error}). Check its quotation marks.") from None
    return rows


def infer_delimiter(lines: list[str], decimal: str | None) -> str:
    """Return the delimiter that gives the most lines the same number of cells.

    `csv.Sniffer` would take a decimal comma, a point or a digit for it.
    """
    unquoted = re.sub(r'"[^"]*"', "text", "".join(islice(filter(str.strip, lines), SAMPLE_ROW_COUNT)))
    sample = unquoted.splitlines()

    def score_delimiter(delimiter: str) -> tuple[int, bool]:
        counts = Counter(line.count(delimiter) for line in sample if delimiter in line)
        return max(counts.values()), any(map(is_numeric_text, sample[-1].split(delimiter)))

    # The comma loses a tie, since it may also be a decimal mark.
    candidates = "\t;|" if decimal == "," else "\t;|,"
    if frequent := [c for c in candidates if 2 * sum(c in line for line in sample) > len(sample)]:
        return max(frequent, key=score_delimiter)
    if 2 * sum(bool(re.search(r"\d\s+[-+.]?\d", line)) for line in sample) > len(sample):
        raise ValueError(
            "Spaces stand between digits. Pass --delimiter space if they separate columns, or "
            '--delimiter ";" and a --decimal mark if they group thousands.'
        )
    # There is one column, and a comma in it must not split a cell.
    return ";"


def check_commas_are_delimiters(header: Row | None, body: list[Row]) -> None:
    """Raise an error if the rows could also be one column of numbers with decimal commas."""
    if header and header.width > 1:
        return
    pairs = [row for row in body if row.width > 1]
    if pairs and all(_DECIMAL_COMMA.fullmatch(",".join(row.cells)) for row in pairs):
        raise ValueError(
            f"Line {pairs[0].line} could be one number or two: {','.join(pairs[0].cells)}. "
            "Pass --decimal , for one column with decimal commas, or --delimiter , for two columns."
        )
