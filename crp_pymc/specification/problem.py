"""The data and the priors in the one form that every sampler and summary reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from crp_pymc.data.column_types import Column
from crp_pymc.data.repeats import Repeats
from crp_pymc.data.table import Table
from crp_pymc.likelihoods.discrete.blocks import encode_count_rows
from crp_pymc.likelihoods.discrete.likelihood import DiscreteLikelihood
from crp_pymc.likelihoods.product import ProductLikelihood
from crp_pymc.likelihoods.protocol import Likelihood
from crp_pymc.likelihoods.registry import FAMILIES
from crp_pymc.likelihoods.summaries import LikelihoodPart, Variable
from crp_pymc.partitions.priors import PartitionPrior
from crp_pymc.specification.encoder import Encoder

MAX_SPREADS = 1e12
CONTINUOUS, DISCRETE = "continuous", "discrete"


@dataclass(frozen=True, eq=False)
class Source:
    """The input's rows.

    Attributes
    ----------
    cells : array or csr_array
        See `Encoder`.
    weights : array, optional
        The user's.
    repeats : Repeats, optional
        If it is None, these rows are the ones that are sampled.
    """

    encoder: Encoder
    cells: Any
    index: pd.Index
    weights: np.ndarray | None = None
    repeats: Repeats | None = None

    @property
    def sampled_rows(self) -> np.ndarray | slice:
        """The input row that each sampled row copies."""
        return slice(None) if self.repeats is None else self.repeats.sources


class EncodedRows(NamedTuple):
    """New rows as each part's `prepare_rows` takes them, and what converts their log densities' units."""

    parts: dict[str, Any]
    log_offsets: np.ndarray


@dataclass(frozen=True, eq=False)
class Problem:
    """A mixture model and the rows that are sampled. Samplers work on ``x = (values - center) / spread``.

    Attributes
    ----------
    values : array of shape (n, d)
        The continuous columns, of which there may be none: in the data's units or, for a positive column,
        its logarithm. A missing cell or a point mass is NaN.
    columns : tuple of str
        Their names.
    input_columns : tuple of str
        The names of all the input's columns.
    named : bool
        Whether the user named the columns.
    index : pandas.Index
        The rows' labels.
    center, spread, resolution : arrays of shape (d,)
        In the units of `values`. A recorded value represents a true one within half the resolution.
    partition : PartitionPrior
    base : ContinuousPrior or None
        In standardized units. It is None if d is 0.
    discrete : DiscreteLikelihood, optional
        The categorical, count and multinomial columns, and the indicators of point masses.
    source : Source, optional
        By default, the rows and columns of `values` are the input's.
    """

    values: np.ndarray
    columns: tuple[str, ...]
    input_columns: tuple[str, ...]
    named: bool
    index: pd.Index
    center: np.ndarray
    spread: np.ndarray
    resolution: np.ndarray
    partition: PartitionPrior
    base: Any
    discrete: DiscreteLikelihood | None = None
    source: Source | None = None

    @property
    def n(self) -> int:
        """The number of sampled rows."""
        return self.values.shape[0]

    @property
    def d(self) -> int:
        """The number of continuous columns."""
        return self.values.shape[1]

    @cached_property
    def input(self) -> Source:
        """The input's rows."""
        columns = tuple(Column(name, "continuous") for name in self.columns)
        return self.source or Source(Encoder(columns, self.named), self.values, self.index)

    @property
    def encoder(self) -> Encoder:
        """How each input column is modeled."""
        return self.input.encoder

    @cached_property
    def weights(self) -> np.ndarray | None:
        """Each sampled row's frequency, or None if they are all equal."""
        repeats = self.input.repeats
        return None if repeats is None or np.ptp(repeats.frequencies) == 0 else repeats.frequencies

    @cached_property
    def x(self) -> np.ndarray:
        """The standardized values, shape (n, d)."""
        return self.standardize(self.values)

    @cached_property
    def parts(self) -> dict[str, LikelihoodPart]:
        """The likelihood of the continuous columns, that of the discrete ones, or both."""
        parts: dict[str, LikelihoodPart] = {}
        if self.d:
            create_likelihood = FAMILIES[self.base.kind].likelihood
            parts[CONTINUOUS] = create_likelihood(self.x, self.step, self.center, self.spread, self.base)
        return parts if self.discrete is None else parts | {DISCRETE: self.discrete}

    @cached_property
    def likelihood(self) -> Likelihood:
        """All the columns, as samplers read them."""
        return ProductLikelihood(**self.parts) if len(self.parts) > 1 else next(iter(self.parts.values()))

    @property
    def variables(self) -> dict[str, Variable]:
        """The likelihoods' stored variables."""
        return {name: variable for part in self.parts.values() for name, variable in part.variables.items()}

    @property
    def step(self) -> np.ndarray:
        """The standardized resolution, shape (d,)."""
        return self.resolution / self.spread

    @cached_property
    def missing(self) -> tuple[np.ndarray, ...]:
        """The rows and the columns of the NaN in `values`, in row-major order."""
        return np.nonzero(np.isnan(self.values))

    @property
    def rounded(self) -> np.ndarray:
        """The indices of the columns whose resolution is not 0."""
        return np.flatnonzero(self.resolution)

    @property
    def has_latent_values(self) -> bool:
        """Whether any of `values` is NaN or rounded."""
        return bool(self.missing[0].size or self.rounded.size)

    @property
    def distinct_rows(self) -> np.ndarray | slice:
        """The input row that each sampled row copies."""
        return self.input.sampled_rows

    def with_source(self, source: Source) -> Problem:
        """Return the same priors on other rows."""
        values, discrete = self._split_rows(source.encoder, source.cells, source.sampled_rows)
        return replace(
            self, values=values, index=source.index[source.sampled_rows], discrete=discrete, source=source
        )

    def _split_rows(
        self, encoder: Encoder, cells: Any, rows: Any
    ) -> tuple[np.ndarray, DiscreteLikelihood | None]:
        split = encoder.split_cells(cells if isinstance(rows, slice) else cells[rows])
        if self.discrete is None:
            return split.continuous, None
        count_rows = encode_count_rows(self.discrete.blocks, split.discrete, split.multinomial)
        return split.continuous, replace(self.discrete, rows=count_rows)

    def select_rows(self, rows: np.ndarray) -> Problem:
        """Return the same model on a subset of the sampled rows."""
        source = self.input
        rows = rows if source.repeats is None else source.repeats.sources[rows]
        return self.with_source(Source(source.encoder, source.cells[rows], source.index[rows]))

    def with_copies(self) -> Problem:
        """Return the problem with one row for each of the input's."""
        return self if self.input.repeats is None else self._input_problem

    @cached_property
    def _input_problem(self) -> Problem:
        return self.with_source(replace(self.input, repeats=None))

    def get_input_rows(self, rows: Any = slice(None)) -> Table:
        """Return some of the input's rows, in a form that any function of new rows accepts."""
        return Table(self.input.cells[rows], self.encoder.names, self.input.index[rows], self.named)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Convert continuous columns from the units of `values`."""
        x = np.subtract(values, self.center, order="C")
        x /= self.spread
        return x

    def match_columns(self, new: Any) -> Table:
        """Return a table of the cells of new rows, as `Encoder` defines them. A `Table` already is one."""
        return new if isinstance(new, Table) else self.encoder.read_new_rows(new)

    def encode_cells(self, cells: Any) -> EncodedRows:
        """Convert the cells of new rows to the likelihoods' units."""
        split, parts = self.encoder.split_cells(cells), {}
        # An unseen category favors no component, and has the probability of one row in n + 1.
        log_offsets = -np.log(self.n + 1.0) * split.unseen_counts
        if self.d:
            parts[CONTINUOUS] = x = self.standardize(split.continuous)
            if (is_outlier := np.abs(x) > MAX_SPREADS).any():
                row, j = np.argwhere(is_outlier)[0]
                raise ValueError(
                    f"Column {self.columns[j]!r} of the new rows holds {split.continuous[row, j]:g}, more "
                    f"than {MAX_SPREADS:g} standard deviations from the data. If it marks a missing cell, "
                    "use NaN."
                )
            log_offsets += self.compute_log_jacobians(split.continuous)
        if self.discrete is None:
            return EncodedRows(parts, log_offsets)
        count_rows = encode_count_rows(self.discrete.blocks, split.discrete, split.multinomial)
        return EncodedRows(parts | {DISCRETE: count_rows}, log_offsets)

    def compute_log_jacobians(self, values: np.ndarray) -> np.ndarray:
        """Return what converts the log density of each row of `values` to the data's units."""
        logarithms = np.nansum(values[:, self.encoder.is_logarithmic], axis=1)
        return -(~np.isnan(values) @ np.log(self.spread)) - logarithms

    def decode_rows(self, parts: dict[str, np.ndarray], is_rounded: bool = False) -> np.ndarray:
        """Return the cells of rows that the parts' components drew, optionally rounded as the data are."""
        empty = np.empty((len(next(iter(parts.values()))), 0))
        values = self.center + self.spread * parts.get(CONTINUOUS, empty)
        for j in self.rounded if is_rounded else ():
            origin, step = np.nan_to_num(np.fmin.reduce(self.values[:, j])), self.resolution[j]
            values[:, j] = origin + step * np.rint((values[:, j] - origin) / step)
        return self.encoder.join_cells(values, parts.get(DISCRETE, empty))
