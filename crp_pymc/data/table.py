"""Read any array or frame as a matrix of floats with names, in which text is stored as category codes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.data.conversion import convert_to_csr, convert_to_frame

type CellKind = Literal["boolean", "category", "text", "date", "object"]

_NUMERIC_DTYPES = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}
_CELL_KINDS: dict[str, CellKind] = {
    "boolean": "boolean",
    "categorical": "category",
    "interval": "category",
    **dict.fromkeys(["string", "bytes", "mixed", "mixed-integer"], "text"),
    **dict.fromkeys(["datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"], "date"),
}


class Factor(NamedTuple):
    """A non-numeric column's distinct values, which its codes in `Table.values` index."""

    kind: CellKind
    levels: pd.Index


@dataclass(frozen=True)
class Table:
    """Rows of numbers, with NaN for a missing cell.

    Attributes
    ----------
    values : array or scipy.sparse.csr_array of shape (n, d)
        It is sparse only if `read_table` was given a sparse matrix.
    columns : tuple of str
        The columns' names: their labels as strings, or x0, x1, ... if they have none.
    index : pandas.Index
        The rows' labels.
    named : bool
        Whether the user named the columns.
    labels : pandas.Index, optional
        The columns' labels as the input has them.
    factors : dict
        The levels of each non-numeric column, by column index.
    """

    values: Any
    columns: tuple[str, ...]
    index: pd.Index
    named: bool
    labels: pd.Index | None = None
    factors: dict[int, Factor] = field(default_factory=dict)

    def select_columns(self, indices: Sequence[int]) -> Table:
        """Return the table of the columns at `indices`, in that order."""
        indices = list(indices)
        if indices == list(range(len(self.columns))):
            return self
        return replace(
            self,
            values=self.values[:, indices],
            columns=tuple(self.columns[j] for j in indices),
            labels=None if self.labels is None else self.labels[indices],
            factors={i: self.factors[j] for i, j in enumerate(indices) if j in self.factors},
        )

    def to_dense(self) -> Table:
        """Return the table with `values` as a NumPy array."""
        if not sparse.issparse(self.values):
            return self
        check_memory_requirement(
            8 * len(self.index) * len(self.columns),
            "A dense copy of the sparse matrix",
            'If its rows are counts, pass column_types="multinomial".',
        )
        return replace(self, values=self.values.toarray())


def read_table(data: Any) -> Table:
    """Read a list, array, masked array, sparse matrix, DataArray, or pandas, polars or pyarrow table.

    The input is never changed, but `values` may be a read-only view of it.
    """
    if sparse.issparse(data):
        values = convert_to_csr(data)
        index, labels = map(pd.RangeIndex, values.shape)
        return _create_table(values, index, labels, {})
    frame = convert_to_frame(data)
    is_number = np.array([isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes])
    if is_number.all():
        return _create_table(frame.to_numpy(dtype=float), frame.index, frame.columns, {})
    values, factors = np.empty(frame.shape, order="F"), {}
    values[:, is_number] = frame.iloc[:, is_number].to_numpy(dtype=float)
    for j in np.flatnonzero(~is_number).tolist():
        values[:, j], factor = _convert_column(frame.iloc[:, j])
        if factor is not None:
            factors[j] = factor
    return _create_table(values, frame.index, frame.columns, factors)


def read_new_rows(new: Any, columns: Sequence[str], input_columns: Sequence[str], named: bool) -> Table:
    """Read the `columns` of new rows: by name if both sides have names, and otherwise by position.

    `input_columns` and `named` describe the training table, of which `columns` are the modeled ones.
    """
    if not sparse.issparse(new):
        new = convert_to_frame(new)
        names, is_named = _name_columns(new.columns)
        if named and is_named:
            if absent := pd.Index(columns).difference(names, sort=False).tolist():
                raise ValueError(f"The new rows lack the columns {absent}. Add them, with NaN where unknown.")
            table = read_table(new.iloc[:, pd.Index(names).isin(columns)])
            return table.select_columns(pd.Index(table.columns).get_indexer(columns))
    table = read_table(new)
    if len(table.columns) == len(input_columns):
        table = table.select_columns(pd.Index(input_columns).get_indexer(columns))
    elif len(table.columns) != len(columns):
        raise ValueError(
            f"The model was given {len(input_columns)} columns, but the new rows have "
            f"{len(table.columns)}. Pass a table with one row for each observation."
        )
    return replace(table, columns=tuple(columns), named=named)


def as_table(data: Any) -> Table:
    """Read `data` as `read_table` does, into a dense table whose columns must be numeric or Boolean."""
    return validate_numeric(read_table(data).to_dense())


def validate_numeric(table: Table) -> Table:
    """Return `table` with Booleans as 0 and 1, or raise an error that names a non-numeric cell."""
    for j, (kind, levels) in table.factors.items():
        if kind == "boolean":
            continue
        codes = table.values[:, j]
        text_codes = np.flatnonzero([isinstance(level, str) for level in levels])
        row = np.argmax(np.isin(codes, text_codes) if text_codes.size else ~np.isnan(codes))
        raise ValueError(
            f"Column {table.columns[j]!r} is not numeric: row {table.index[row]} holds "
            f"{levels.tolist()[int(codes[row])]!r} ({kind}). "
            "Leave the column out, or convert it to numbers with NaN for missing cells."
        )
    return replace(table, factors={})


def _name_columns(labels: pd.Index) -> tuple[tuple[str, ...], bool]:
    named = not labels.equals(pd.RangeIndex(len(labels)))
    return tuple(str(label) if named else f"x{label}" for label in labels), named


def _create_table(values: Any, index: pd.Index, labels: pd.Index, factors: dict[int, Factor]) -> Table:
    if len(index) == 0:
        raise ValueError("The data have no rows. Pass at least one observation.")
    if len(labels) == 0:
        raise ValueError("The data have no columns. Pass at least one column.")
    columns, named = _name_columns(labels)
    if len(set(columns)) < len(columns):
        repeated = Counter(columns).most_common(1)[0][0]
        raise ValueError(f"More than one column is named {repeated!r}. Give each column its own name.")
    if np.isinf(values.data if sparse.issparse(values) else values).any():
        rows, column_indices = (abs(values) == np.inf).nonzero()
        raise ValueError(
            f"Column {columns[column_indices[0]]!r} is infinite in row {index[rows[0]]}. "
            "Replace it with NaN to treat it as missing, or drop the row."
        )
    return Table(values, columns, index, named, labels, factors)


def _convert_column(column: pd.Series) -> tuple[np.ndarray, Factor | None]:
    """Return a column's numbers, or its codes and their levels."""
    is_present = column.notna().to_numpy()
    cells, values = column[is_present], np.full(len(column), np.nan)
    inferred = pd.api.types.infer_dtype(cells) if len(cells) else "empty"
    if inferred in ("mixed", "mixed-integer") and all(map(_is_real, cells)):
        inferred = "floating"
    if inferred in _NUMERIC_DTYPES or inferred == "boolean":
        values[is_present] = cells.to_numpy(dtype=float)
        return values, Factor("boolean", pd.Index([False, True])) if inferred == "boolean" else None
    kind = _CELL_KINDS.get(inferred, "object")
    try:
        values[is_present], levels = pd.factorize(cells, sort=True)
    except TypeError, NotImplementedError:
        # Lists and other cells that cannot be hashed or ordered.
        kind = "object"
        values[is_present], levels = pd.factorize(cells.astype(object).map(repr))
    return values, Factor(kind, pd.Index(levels.tolist(), tupleize_cols=False))


def _is_real(cell: Any) -> bool:
    return isinstance(cell, Real | Decimal)
