"""The posterior predictive distribution of one column, given the others.

It is the ratio of two predictive densities, with and without the column. Only those are evaluated, so any
likelihood is supported: discrete values are enumerated, and continuous ones integrated by quadrature.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from crp_pymc.data.conversion import convert_to_frame
from crp_pymc.data.table import Table
from crp_pymc.posterior.arguments import compute_interval_quantiles, find_modeled_columns
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors, PreparedRows
from crp_pymc.posterior.predictive.density import compute_log_density
from crp_pymc.posterior.quadrature import build_panels
from crp_pymc.specification.problem import Problem

DEFAULT_DRAWS = 200
_CHUNK_CELLS = 2**16
# The first panels, in the inverse hyperbolic sine of the standardized value.
_EDGES = np.array([-27, -12, -6, -3, -1.5, -0.75, 0, 0.75, 1.5, 3, 6, 12, 27])
_MAX_LOG_VALUE = 600
# From here on, the sum over counts equals the integral of their smooth probability function.
_ENUMERATED_COUNTS = 64
_MIN_MODE_WEIGHT = 1e-4
_MODE_SEARCH_STEPS = 40
_WINSORIZED_PROB = 0.999


def predict_conditional(
    idata: xr.DataTree, new: Any, target: str | int, *, prob: float = 0.95, max_draws: int | None = None
) -> pd.DataFrame:
    """Return the posterior predictive distribution of one column, given the other columns of new rows.

    This makes the mixture a nonparametric regression, or for a categorical `target` a classifier.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers.
    new : list, array, Series, DataFrame or DataArray
        The data's columns, with or without `target`, whose values are ignored. Missing cells are
        integrated out.
    target : str or int
        The column's name, or its index in the data.
    prob : float, default 0.95
        The probability of the equal-tailed interval, which is for a new value and not for its mean.
    max_draws : int, optional
        Thin the stored draws evenly to at most this many. By default 200, and fewer for large data.

    Returns
    -------
    pandas.DataFrame
        With the index of `new`. For a numeric `target`: `mean`, `median`, `lower` and `upper`. For a
        categorical one, the probability of each category. The exact mean of a "positive" column is
        infinite, so there it is that of the values clipped to their central 99.9%.

    Examples
    --------
    >>> crp.predict_conditional(idata, pd.DataFrame({"eruptions": [2, 4.5]}), "waiting")  # doctest: +SKIP
    """
    quantiles, posteriors = compute_interval_quantiles(prob), select_posteriors(idata, max_draws)
    index = find_target(posteriors.problem, target)
    table = _read_predictors(posteriors.problem, new, index)
    return summarize_conditionals(posteriors, table.values, index, quantiles).set_axis(table.index)


def select_posteriors(idata: xr.DataTree, max_draws: int | None) -> ConditionalPosteriors:
    """Select the draws for `predict_conditional`'s `max_draws`."""
    posteriors = ConditionalPosteriors(idata, max_draws)
    is_thinned = max_draws is None and len(posteriors) > DEFAULT_DRAWS
    return ConditionalPosteriors(idata, DEFAULT_DRAWS) if is_thinned else posteriors


def find_target(problem: Problem, target: Any, argument: str = "target") -> int:
    """Return the index among the modeled columns of one that has a distribution of its own."""
    if target is None or np.ndim(target):
        raise ValueError(f"`{argument}` must be one column's name or index, not {target!r}.")
    index = int(find_modeled_columns(problem, target)[0])
    if problem.encoder.columns[index].type == "multinomial":
        raise ValueError(
            f"`{argument}` is the multinomial column {target!r}, which is modeled given its row's total. "
            'Choose another column, or give this one the type "count".'
        )
    return index


def summarize_conditionals(
    posteriors: ConditionalPosteriors, cells: np.ndarray, index: int, quantiles: list[float]
) -> pd.DataFrame:
    """Return the table of `predict_conditional` for the modeled column `index` of rows of `cells`."""
    column = posteriors.problem.encoder.columns[index]
    chunks = np.array_split(cells, min(len(cells), 1 + cells.size // _CHUNK_CELLS + len(cells) // 2**12))
    conditionals = (Conditionals(posteriors, chunk, index) for chunk in chunks)
    if column.type == "categorical":
        codes = np.arange(len(column.categories))
        probabilities = np.concatenate([part.compute_probabilities(codes) for part in conditionals])
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return pd.DataFrame(probabilities, columns=pd.Index(column.categories, name=column.name))
    statistics = np.concatenate([part.summarize([0.5, *quantiles]) for part in conditionals])
    return pd.DataFrame(statistics, columns=["mean", "median", "lower", "upper"])


def _read_predictors(problem: Problem, new: Any, index: int) -> Table:
    frame, name = convert_to_frame(new).copy(), problem.encoder.names[index]
    if problem.named and not frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        frame = frame.loc[:, frame.columns.map(str) != name].assign(**{name: np.nan})
    elif frame.shape[1] in (len(problem.input_columns) - 1, len(problem.input_columns)):
        position = problem.input_columns.index(name)
        frame.columns = pd.RangeIndex(frame.shape[1])
        if frame.shape[1] < len(problem.input_columns):
            frame.insert(position, -1, np.nan)
            frame.columns = pd.RangeIndex(frame.shape[1])
        frame[position] = np.nan
    return problem.match_columns(frame)


class Conditionals:
    """The distribution of one modeled column, given the other cells of each row.

    It has *atoms*, which are single values of positive probability, and may have a density between them.
    The density is integrated over a *coordinate* in which its tails are light.
    """

    def __init__(self, posteriors: ConditionalPosteriors, cells: np.ndarray, index: int) -> None:
        self._posteriors, self._problem, self._index = posteriors, posteriors.problem, index
        self._column, self._cells = self._problem.encoder.columns[index], np.array(cells, float)
        self._cells[:, index] = np.nan
        self._log_marginals = compute_log_density(posteriors, self._cells)
        if self._column.type == "count":
            self._atoms, self._center, self._spread = (
                np.arange(_ENUMERATED_COUNTS),
                np.log(_ENUMERATED_COUNTS - 0.5),
                1.0,
            )
            self._edges = np.arcsinh([0, 0.5, 1, 2, 4, 8, 24])
        elif self._column.type != "categorical":
            j = self._problem.columns.index(self._column.name)
            self._atoms, self._edges = np.sort(self._column.point_masses), _EDGES
            self._center, self._spread = self._problem.center[j], self._problem.spread[j]
        if self._column.type == "positive":
            limits = (np.array([-_MAX_LOG_VALUE, _MAX_LOG_VALUE]) - self._center) / self._spread
            self._edges = np.unique(np.clip(_EDGES, *np.arcsinh(limits)))

    def compute_probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return the probability of each of the discrete `values`, shape (rows, values)."""
        rows = np.arange(len(self._cells))
        if len(values) == 0:
            return np.empty((len(rows), 0))
        return self._compute_densities(rows.repeat(len(values)), np.tile(values, len(rows))).reshape(
            len(rows), -1
        )

    def summarize(self, quantiles: list[float]) -> np.ndarray:
        """Return the mean and the `quantiles` of each row's distribution, as columns."""
        panels = build_panels(self._compute_coordinate_densities, self._edges, self._find_modes())
        masses = self.compute_probabilities(self._atoms)
        totals = panels.integrate() + masses.sum(axis=1)
        lower_masses = [panels.compute_cdf(point) for point in self._convert_to_coordinates(self._atoms)]

        def compute_quantile(quantile: float) -> np.ndarray:
            remaining, result = quantile * totals, np.full(len(totals), np.nan)
            for atom, mass, below in zip(self._atoms, masses.T, lower_masses, strict=True):
                is_past = np.isnan(result) & (remaining > below)
                result[is_past & (remaining <= below + mass)] = atom
                remaining -= mass * is_past
            values = self._convert_to_values(panels.invert_cdf(remaining))
            return np.where(
                np.isnan(result), values.round() if self._column.type == "count" else values, result
            )

        values = self._convert_to_values(panels.nodes)
        if self._column.type == "positive":
            low, high = map(compute_quantile, compute_interval_quantiles(_WINSORIZED_PROB))
            values = np.clip(values, low[panels.owners, None], high[panels.owners, None])
        means = (panels.integrate(values) + masses @ self._atoms) / totals
        return np.column_stack([means, *map(compute_quantile, quantiles)])

    def _complete_rows(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        cells = self._cells[rows]
        cells[:, self._index] = values
        return cells

    def _compute_densities(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        log_joint = compute_log_density(self._posteriors, self._complete_rows(rows, values))
        return np.exp(log_joint - self._log_marginals[rows])

    def _compute_coordinate_densities(self, rows: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        values, jacobians = self._convert_to_values(coordinates), self._spread * np.cosh(coordinates)
        return (
            self._compute_densities(rows, values)
            * jacobians
            * (1 if self._column.type == "continuous" else values)
        )

    def _convert_to_values(self, coordinates: np.ndarray) -> np.ndarray:
        values = self._center + self._spread * np.sinh(coordinates)
        return values if self._column.type == "continuous" else np.exp(values)

    def _convert_to_coordinates(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            values = values if self._column.type == "continuous" else np.log(values)
        return np.arcsinh((values - self._center) / self._spread)

    def _find_modes(self) -> np.ndarray:
        """Return the coordinate of each likely component's mode in one draw, shape (rows, slots), or NaN."""
        posterior, row_count = next(iter(self._posteriors)), len(self._cells)
        scores = posterior.compute_log_predictive(PreparedRows(self._problem, self._cells))[:, :row_count]
        weights = softmax(scores.T + posterior.compute_log_weights(), axis=1)
        rows, slots = np.nonzero(weights > _MIN_MODE_WEIGHT)
        low, high = np.full(len(rows), self._edges[0]), np.full(len(rows), self._edges[-1])
        for _ in range(_MODE_SEARCH_STEPS):
            # The probes are off center, so that they do not fall on an atom at the column's mean.
            probes = low + (high - low) * np.array([[0.47], [0.51]])
            cells = self._complete_rows(np.tile(rows, 2), self._convert_to_values(probes.ravel()))
            scores = posterior.compute_log_predictive(PreparedRows(self._problem, cells))
            left, right = scores[np.tile(slots, 2), np.arange(probes.size)].reshape(2, -1)
            low, high = np.where(left < right, (probes[0], high), (low, probes[1]))
        modes = np.full(weights.shape, np.nan)
        modes[rows, slots] = low
        return modes
