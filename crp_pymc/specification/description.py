"""Describe a model in the data's units: as text, and as LaTeX for Jupyter."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from crp_pymc.data.column_types import Column
from crp_pymc.hyperpriors import is_learned
from crp_pymc.specification.encoder import MULTINOMIAL_BLOCK
from crp_pymc.specification.problem import CONTINUOUS, DISCRETE, Problem

_MAX_COLUMNS, _MAX_CATEGORIES = 15, 4
_PARTITIONS = {"dp": "CRP(alpha)", "py": "PitmanYor(alpha, discount)", "finite": "FiniteMixture(rate, gamma)"}
_GREEK_LETTERS = {unicodedata.name(chr(code)).split()[-1].lower() for code in range(ord("α"), ord("ω") + 1)}
_SYMBOLS = {"sigma2": r"\sigma^2"}


def format_text(problem: Problem) -> str:
    """Describe the model for a terminal."""
    table = _build_column_table(problem).to_string(max_rows=_MAX_COLUMNS)
    lines = [_format_headline(problem), *(f"  {line}" for line in _list_statements(problem)), ""]
    return "\n".join([*lines, *(line.rstrip() for line in table.splitlines())])


def format_latex(problem: Problem) -> str:
    """Describe the model in LaTeX."""
    lines = [
        re.sub(r" (~|=) ", r" &\1 ", _convert_formula(line), count=1) for line in _list_statements(problem)
    ]
    model = r"\begin{aligned}" + r" \\ ".join(lines).replace("~", r"\sim") + r"\end{aligned}"
    table = _build_column_table(problem)
    rows = [[_escape_text("column"), *map(_convert_formula, table.columns)]]
    for name, row in table.head(_MAX_COLUMNS).iterrows():
        cells = [_escape_text(cell) if key == "type" else _convert_formula(cell) for key, cell in row.items()]
        rows.append([_escape_text(str(name)), *cells])
    rows += [[r"\vdots"]] * (len(table) > _MAX_COLUMNS)
    body = r" \\ ".join(map(" & ".join, rows))
    array = rf"\begin{{array}}{{l|{'l' * table.shape[1]}}}{body}\end{{array}}"
    sections = r" \\[1ex] ".join([_escape_text(_format_headline(problem)), model, array])
    return rf"$$\begin{{array}}{{l}}{sections}\end{{array}}$$"


def format_column_type(column: Column) -> str:
    """Return a column's type, with its categories, its point masses or the reason to ignore it."""
    details = column.reason
    if column.point_masses:
        details = f"point mass at {', '.join(f'{mass:g}' for mass in column.point_masses)}"
    elif column.categories:
        details = ", ".join(str(category)[:12] for category in column.categories)
        details = (
            details if len(column.categories) <= _MAX_CATEGORIES else f"{len(column.categories)} categories"
        )
    return f"{column.type} ({details})" if details else column.type


def _format_headline(problem: Problem) -> str:
    source, column_count = problem.input, len(problem.encoder.columns)
    row_count, cells = len(source.index), source.cells
    notes = [f"{row_count:,} rows", f"{column_count:,} column{'s' * (column_count > 1)}"]
    if missing_count := np.isnan(cells if isinstance(cells, np.ndarray) else cells.data).sum():
        notes.append(f"{missing_count:,} missing cells")
    if source.weights is not None:
        notes.append(f"total weight {source.weights.sum():,.10g}")
    if problem.n != row_count:
        notes.append(f"sampled as {problem.n:,} rows")
    if ignored_count := len(problem.input_columns) - column_count:
        notes.append(f"{ignored_count:,} column{'s' * (ignored_count > 1)} ignored")
    title = "Gaussian mixture" if problem.discrete is None else "Mixture"
    if problem.d:
        title += f" with {problem.parts[CONTINUOUS].describe().title}"
    return f"{title}: {', '.join(notes)}"


def _list_statements(problem: Problem) -> list[str]:
    statements, values = [f"z ~ {_PARTITIONS[problem.partition.kind]}"], dict(vars(problem.partition))
    for part in problem.parts.values():
        description = part.describe()
        statements, values = statements + description.statements, values | description.scalars
    return statements + [
        f"{name} {'~' if is_learned(value) else '='} {_format_value(value)}" for name, value in values.items()
    ]


def _build_column_table(problem: Problem) -> pd.DataFrame:
    table = {"type": {column.name: format_column_type(column) for column in problem.encoder.inputs}}
    if problem.d:
        by_column = problem.parts[CONTINUOUS].describe().by_column | {"resolution": list(problem.resolution)}
        table |= {
            key: dict(zip(problem.columns, map(_format_value, v), strict=True))
            for key, v in by_column.items()
        }
    if problem.discrete is not None:
        for key, values in problem.parts[DISCRETE].describe().by_column.items():
            by_block = {
                b.name: _format_value(v) for b, v in zip(problem.discrete.blocks, values, strict=True)
            }
            table[key] = {
                c.name: by_block.get(MULTINOMIAL_BLOCK if c.type == "multinomial" else c.name, "")
                for c in problem.encoder.columns
            }
    return pd.DataFrame(table, index=list(problem.input_columns)).fillna("")


def _format_value(value: Any) -> str:
    if is_learned(value):
        return type(value).__name__ + _format_value(list(vars(value).values()))
    return f"({', '.join(map(_format_value, value))})" if np.ndim(value) else f"{value:.5g}"


def _convert_formula(line: str) -> str:
    line = re.sub(r"(\d)e([+-]\d+)", lambda match: rf"{match[1]} · 10^{{{int(match[2])}}}", line)
    line = re.sub(r"[A-Za-z][\w]+", lambda match: _convert_symbol(match[0]), line)
    return line.replace("[", "_{").replace("]", "}").replace("·", r"\cdot").replace("*", r"\cdot")


def _convert_symbol(name: str) -> str:
    if name.lower() in _GREEK_LETTERS:
        return f"\\{name} "
    return _SYMBOLS.get(name, rf"\mathrm{{{name.replace('_', r'\_')}}}")


def _escape_text(text: str) -> str:
    """Replace the characters that LaTeX or HTML would interpret by their full-width forms."""
    escaped = text.translate({ord(c): ord(c) + 0xFEE0 for c in "\\{}$&#%^~<>"})
    return r"\_".join(rf"\text{{{part}}}" for part in escaped.split("_"))
