"""Parse columns of numbers, as different locales and spreadsheets format them."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?", "."})

_PLAIN = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_GROUPED = r"[+-]?[1-9][0-9]{0,2}(?:[.,' ][0-9]{3})+(?:[.,][0-9]+)?"
# Also what is meant as a number but holds more: "$5", "12 kg", "<0.1", "(3)", "inf".
_DECORATED = re.compile(
    rf"\W*({_GROUPED}|{_PLAIN}|inf|infinity)(\s*°?[^\W\d]{{1,3}}(/[^\W\d]{{1,3}})?)?\W*", re.IGNORECASE
)
_ASCII_SIGNS = dict(zip("−－＋．，’\xa0\u202f\u2009", "--+.,'   ", strict=True))


def is_missing(cell: str) -> bool:
    """Return whether a cell is empty or holds one of `MISSING_MARKERS`."""
    return cell.strip().lower() in MISSING_MARKERS


def find_missing(cells: pd.Series) -> np.ndarray:
    """Return a mask of the stripped `cells` that are missing."""
    return (cells.isna() | cells.str.lower().isin(MISSING_MARKERS)).to_numpy(bool)


def find_plain(cells: pd.Series) -> np.ndarray:
    """Return a mask of the stripped `cells` that are numbers without a unit or grouping."""
    return cells.str.fullmatch(_PLAIN).to_numpy(bool)


def is_numeric_text(cell: str) -> bool:
    """Return whether a cell is meant as a number, even if it cannot be parsed as one."""
    return bool(_DECORATED.fullmatch(cell if cell.isascii() else _convert_to_ascii(cell)))


def normalize_numerals(cells: pd.Series) -> pd.Series:
    """Return non-missing `cells` with ASCII digits, a leading sign, and without a unit that all share."""
    if (is_plain := find_plain(cells)).all():
        return cells
    cells = cells.mask(~is_plain, cells[~is_plain].map(_convert_to_ascii))
    units = cells.str.replace(r"[-+()\d.,' ]", "", regex=True).unique()
    if len(units) == 1 and not re.search(r"^[eE]?$|[<>≤≥]", units[0]):
        cells = cells.str.replace(units[0], "").str.strip()
    return cells.str.replace(r"^\(\s*(.*?)\s*\)$|^(.*\d)-$", r"-\1\2", regex=True)


def infer_decimal_mark(columns: Iterable[pd.Series], delimiter: str) -> str | None:
    """Return the decimal mark that the cells prove, or None if there is no evidence against a point."""
    certain: dict[str, str] = {}
    ambiguous: dict[str, str] = {}
    for cells in columns:
        for mark, other in (".,", ",."):
            if mark in certain:
                continue
            marked = cells[cells.str.contains(rf"^[^{mark}]*\d?[{mark}][^{mark}{other}]*$")]
            marked = marked[marked.str.fullmatch(f"(?:{_PLAIN}|{_GROUPED})")]
            is_ambiguous = marked.str.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
            for examples, found in ((ambiguous, marked[is_ambiguous]), (certain, marked[~is_ambiguous])):
                if len(found):
                    examples.setdefault(mark, f"{found.iloc[0]!r} on line {found.index[0]}")
    if len(certain) == 2:
        raise ValueError(f"Decimal marks are mixed: {certain['.']}, but {certain[',']}. Use one throughout.")
    if certain:
        return next(iter(certain))
    # The locales that delimit with semicolons group thousands with a point.
    if example := ambiguous.get(",") or (delimiter == ";" and ambiguous.get(".")):
        raise ValueError(
            f"The mark in {example} may be a decimal mark or may group thousands. "
            "State the decimal mark, with --decimal . or --decimal ,"
        )
    return None


def parse_numerals(cells: pd.Series, decimal: str, *, allow_grouping: bool) -> pd.Series:
    """Return the values of normalized `cells`, with NaN where a cell is not a finite number."""
    point, group = re.escape(decimal), "[,' ]" if decimal == "." else "[.' ]"
    if allow_grouping:
        is_grouped = cells.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:{point}\d+)?")
        cells = cells.mask(is_grouped, cells[is_grouped].str.replace(group, "", regex=True))
    is_valid = cells.str.fullmatch(_PLAIN.replace("[.,]", point))
    values = cells.where(is_valid).str.replace(",", ".").astype("float64[pyarrow]").astype(float)
    return values.where(np.isfinite(values))


def has_unambiguous_grouping(cells: pd.Series, decimal: str) -> bool:
    """Return whether a cell such as 1.234 among decimal commas is 1234, and not a mistyped 1,234."""
    with_decimals = cells[cells.str.contains(decimal, regex=False)]
    return with_decimals.empty or bool(with_decimals.str.contains(r"\d[.,' ]\d{3}[.,]").any())


def _convert_to_ascii(cell: str) -> str:
    # NFKC would also turn 10³ into 103.
    return "".join(str(unicodedata.decimal(c, _ASCII_SIGNS.get(c, c))) for c in cell)
