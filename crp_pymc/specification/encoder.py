"""Convert between a user's table and the values that the likelihoods read.

*Cells* are the modeled columns in the data's units, with each category replaced by its index. They are a
dense array, or a sparse one if the input was sparse and is all multinomial.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from crp_pymc.data.column_types import Column, ColumnType, validate_cells
from crp_pymc.data.encoding import encode_categories, split_point_masses
from crp_pymc.data.redundancy import recover_cells
from crp_pymc.data.table import Table, read_new_rows, validate_numeric
from crp_pymc.likelihoods.discrete.blocks import Block

MULTINOMIAL_BLOCK = "multinomial"


class Relation(NamedTuple):
    """A column that is ``coefficients[0] + sources @ coefficients[1:]``, on the log scale if positive."""

    column: str
    sources: tuple[str, ...]
    coefficients: tuple[float, ...]
    is_logarithmic: bool


class SplitCells(NamedTuple):
    """Cells, split by the likelihood that reads them. NaN is a missing cell.

    Attributes
    ----------
    continuous : array
        With the logarithms of positive columns, and NaN at point masses.
    discrete : array
        A column for each categorical or count column, and for the indicator of each one with point masses.
    multinomial : array, csr_array or None
    unseen_counts : array of int
        How many cells of each row hold a category or a zero that the model has not seen. They are NaN above.
    """

    continuous: np.ndarray
    discrete: np.ndarray
    multinomial: Any
    unseen_counts: np.ndarray


@dataclass(frozen=True, eq=False)
class Encoder:
    """How each input column is modeled.

    Attributes
    ----------
    inputs : tuple of Column
        Ignored columns included.
    named : bool
        Whether the user named the columns.
    labels : tuple, optional
        The input's own column labels, if they are not the names.
    relations : tuple of Relation
        One for each column that is ignored as redundant.
    """

    inputs: tuple[Column, ...]
    named: bool
    labels: tuple[Any, ...] | None = None
    relations: tuple[Relation, ...] = ()

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The modeled columns."""
        return tuple(column for column in self.inputs if column.type != "ignore")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def continuous(self) -> np.ndarray:
        """The indices among them of the continuous and positive ones."""
        return self._find_columns("continuous", "positive")

    @cached_property
    def discrete(self) -> np.ndarray:
        """The indices of those that are categorical, are counts or have point masses."""
        is_discrete = [c.type in ("categorical", "count") or bool(c.point_masses) for c in self.columns]
        return np.flatnonzero(is_discrete)

    @cached_property
    def multinomial(self) -> np.ndarray:
        """The indices of the multinomial ones."""
        return self._find_columns("multinomial")

    @cached_property
    def is_logarithmic(self) -> np.ndarray:
        """Whether each of `continuous` is modeled by its logarithm."""
        return np.array([self.columns[j].type == "positive" for j in self.continuous], bool)

    @cached_property
    def is_identity(self) -> bool:
        """Whether the cells are the continuous values themselves."""
        return all(column.type == "continuous" and not column.point_masses for column in self.columns)

    def _find_columns(self, *types: ColumnType) -> np.ndarray:
        return np.flatnonzero([column.type in types for column in self.columns])

    def create_blocks(self) -> tuple[Block, ...]:
        """Return the discrete blocks, whose priors are not yet centered on the data."""
        blocks = []
        for column in (self.columns[j] for j in self.discrete):
            size = len(column.categories) or len(column.point_masses) + 1
            blocks.append(
                Block(column.name, "count" if column.type == "count" else "categorical", np.ones(size))
            )
        if self.multinomial.size:
            blocks.append(Block(MULTINOMIAL_BLOCK, "multinomial", np.ones(self.multinomial.size)))
        return tuple(blocks)

    def encode_table(self, table: Table) -> Any:
        """Return the cells of a table of the modeled columns. An unseen category gets the next index."""
        if self.multinomial.size < len(self.columns):
            table = table.to_dense()
        categorical = self._find_columns("categorical")
        validate_numeric(
            replace(table, factors={j: f for j, f in table.factors.items() if j not in categorical})
        )
        cells = table.values.copy() if categorical.size else table.values
        for j in categorical:
            codes = encode_categories(table, j, self.columns[j].categories)
            cells[:, j] = np.where(codes < 0, np.nan, codes)
        return cells

    def read_new_rows(self, new: Any) -> Table:
        """Return a table of the cells of new rows. Columns are matched by name if both sides have names."""
        input_names = [column.name for column in self.inputs]
        table = simplify_levels(read_new_rows(new, self.names, input_names, self.named))
        for column_type in ("positive", "count", "multinomial"):
            if (indices := self._find_columns(column_type)).size:
                validate_cells(table.select_columns(indices.tolist()), column_type)
        cells = self.encode_table(table)
        for relation in self.relations if self.relations and np.isnan(cells).any() else ():
            try:
                extended = read_new_rows(new, [*self.names, relation.column], input_names, self.named)
            except ValueError:
                continue  # The new rows need not have the redundant column.
            redundant = validate_numeric(extended.select_columns([len(self.names)]).to_dense())
            cells = self.recover_cells(cells, relation, redundant.values[:, 0])
        return Table(cells, self.names, table.index, self.named)

    def recover_cells(self, cells: np.ndarray, relation: Relation, redundant: np.ndarray) -> np.ndarray:
        """Return a copy of `cells`, with those filled in that the `redundant` column determines."""
        indices, cells = [self.names.index(name) for name in relation.sources], cells.copy()
        is_logarithmic = np.array(
            [self.columns[j].type == "positive" for j in indices] + [relation.is_logarithmic]
        )
        values = take_logarithms(np.column_stack([cells[:, indices], redundant]), is_logarithmic)
        recover_cells(values, np.append(relation.coefficients, -1))
        values[:, is_logarithmic] = np.exp(values[:, is_logarithmic])
        cells[:, indices] = np.where(np.isnan(cells[:, indices]), values[:, :-1], cells[:, indices])
        return cells

    def split_cells(self, cells: Any) -> SplitCells:
        """Split cells by likelihood."""
        empty, unseen_counts = np.empty((cells.shape[0], 0)), np.zeros(cells.shape[0], np.int64)
        if self.is_identity:
            return SplitCells(cells, empty, None, unseen_counts)
        if self.multinomial.size == len(self.columns):
            return SplitCells(empty, empty, cells, unseen_counts)
        continuous, discrete = cells.take(self.continuous, axis=1), cells.take(self.discrete, axis=1)
        for block, j in enumerate(self.discrete):
            column = self.columns[j]
            if column.point_masses:
                index = np.searchsorted(self.continuous, j)
                codes, continuous[:, index] = split_point_masses(cells[:, j], column.point_masses)
                discrete[:, block] = np.where(codes < 0, np.nan, codes)
            elif column.type == "categorical":
                is_unseen = cells[:, j] == len(column.categories)
                discrete[is_unseen, block] = np.nan
                unseen_counts += is_unseen
        unseen_counts += (continuous[:, self.is_logarithmic] == 0).sum(axis=1)
        multinomial = cells[:, self.multinomial] if self.multinomial.size else None
        return SplitCells(
            take_logarithms(continuous, self.is_logarithmic), discrete, multinomial, unseen_counts
        )

    def join_cells(self, continuous: np.ndarray, discrete: np.ndarray) -> np.ndarray:
        """The inverse of `split_cells` for complete rows. `discrete` ends with the multinomial columns."""
        if self.is_identity:
            return continuous
        cells = np.empty((len(continuous), len(self.columns)))
        cells[:, self.continuous] = self.restore_values(continuous, np.arange(self.continuous.size))
        cells[:, self.multinomial] = discrete[:, self.discrete.size :]
        for j, codes in zip(self.discrete, discrete.T, strict=False):
            masses = np.array([np.nan, *self.columns[j].point_masses])
            cells[:, j] = (
                np.where(codes > 0, masses[codes.astype(int)], cells[:, j]) if masses.size > 1 else codes
            )
        return cells

    def restore_values(self, values: np.ndarray, indices: Any) -> np.ndarray:
        """Undo the logarithms of `values`, whose last axis has the continuous columns at `indices`."""
        with np.errstate(over="ignore"):
            return np.exp(values, out=np.array(values), where=self.is_logarithmic[indices])

    def build_frame(self, cells: Any, index: pd.Index | None = None) -> pd.DataFrame:
        """Return cells as a user's frame, with each category in place of its index."""
        frame = pd.DataFrame(cells.toarray() if sparse.issparse(cells) else cells, index, list(self.names))
        for j in self._find_columns("categorical"):
            categories, codes = pd.Index(self.columns[j].categories), frame[self.names[j]].to_numpy()
            codes = np.where(codes < len(categories), codes, -1).astype(int)
            frame[self.names[j]] = pd.Series(categories).reindex(codes).to_numpy()
        return frame


def simplify_label(label: Any) -> Any:
    """Return a category or a column label in a type that JSON has, as text if there is no other."""
    if isinstance(label, tuple):
        return tuple(map(simplify_label, label))
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    return label if isinstance(label, str | int | float) else str(label)


def simplify_levels(table: Table) -> Table:
    """Replace levels such as intervals and dates by their text, which a stored result can match."""
    factors = {
        j: factor
        if factor.levels.inferred_type == "string"
        else factor._replace(
            levels=pd.Index([str(v) if isinstance(v, tuple) else simplify_label(v) for v in factor.levels])
        )
        for j, factor in table.factors.items()
    }
    return replace(table, factors=factors)


def take_logarithms(values: np.ndarray, is_logarithmic: np.ndarray) -> np.ndarray:
    """Replace some columns of `values` by their logarithms, in place, with NaN for 0. Return `values`."""
    positive = values[:, is_logarithmic]
    values[:, is_logarithmic] = np.log(np.where(positive > 0, positive, np.nan))
    return values
