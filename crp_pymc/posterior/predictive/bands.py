"""Credible bands for the density."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from crp_pymc._numba.simd import ROW_WIDTH
from crp_pymc._utils.seeding import create_generator
from crp_pymc.data.scaling import is_outlier
from crp_pymc.posterior.arguments import compute_interval_quantiles, find_modeled_columns
from crp_pymc.posterior.predictive.conditional_posterior import (
    ConditionalPosterior,
    ConditionalPosteriors,
    PreparedRows,
)
from crp_pymc.posterior.predictive.density import RunningLogMean, compute_log_density, map_to_single_target
from crp_pymc.posterior.predictive.mixing_measure import MixingMeasure
from crp_pymc.specification.problem import CONTINUOUS, Problem

_GRID_POINTS = {1: 400, 2: 80}
_GRID_MARGIN = 0.1
_CHUNK_CELLS = 2**23


def density_bands(
    idata: xr.DataTree,
    columns: Any = None,
    *,
    at: Any = None,
    prob: float = 0.95,
    log: bool = False,
    max_draws: int | None = None,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """Return the density of some columns, with a pointwise credible band.

    Each stored draw gives one draw of the random mixing measure, with its unoccupied remainder, and so
    one density. The band holds the central fraction `prob` of these at each point.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers.
    columns : str, int or a list of them, optional
        Names or indices. The other columns are integrated out. By default, all.
    at : list, array, Series or DataFrame, optional
        Points in those columns, shape (m,) or (m, columns). For one or two columns, the default is a
        regular grid over the data, or a discrete column's values. There, and at a point mass, the density
        is a probability.
    prob : float, default 0.95
    log : bool, default False
        Return logs, which do not underflow when there are many columns.
    max_draws : int, optional
        Thin the stored draws evenly to at most this many. By default 500, and fewer for large data.
    random_seed : int or numpy.random.Generator, default 0

    Returns
    -------
    pandas.DataFrame
        `density`, which is the posterior mean, `lower` and `upper`, in the data's units. The index
        holds the points for one or two columns, and is that of `at` for more.
    """
    posteriors, quantiles = ConditionalPosteriors(idata, max_draws), compute_interval_quantiles(prob)
    problem = posteriors.problem
    indices, encoder = find_modeled_columns(problem, columns), problem.encoder
    if columns is not None:
        encoder = replace(encoder, inputs=tuple(encoder.columns[j] for j in indices), relations=())
    if 0 < encoder.multinomial.size < problem.encoder.multinomial.size:
        raise ValueError(
            "The multinomial columns have a probability only together. Select all of them, or none."
        )
    table = None if at is None else encoder.read_new_rows(at).to_dense()
    points = _make_default_grid(problem, indices) if table is None else table.values
    if np.isnan(points).any():
        raise ValueError("`at` has missing cells. To integrate a column out, leave it out of `columns`.")

    seed, bands = create_generator(random_seed).integers(2**63), np.empty((len(points), 3))
    size = max(ROW_WIDTH, _CHUNK_CELLS // (len(posteriors) + len(problem.encoder.columns)))
    for start in range(0, len(bands), size):
        cells = _embed_points(problem, points[start : start + size], indices)
        # Every chunk uses the same measures.
        bands[start : start + size] = _compute_log_bands(
            posteriors, [cells], quantiles, create_generator(seed)
        )[0]
    if table is None or len(indices) in _GRID_POINTS:
        index = encoder.build_frame(points).set_index(list(encoder.names)).index
    else:
        index = table.index
    return pd.DataFrame(bands if log else np.exp(bands), index, ["density", "lower", "upper"])


def compute_marginal_bands(
    posteriors: ConditionalPosteriors, indices: np.ndarray, prob: float
) -> list[tuple[np.ndarray, ...]]:
    """Return a grid, the density and the band's ends for some continuous columns, in one pass over the draws.

    They describe `problem.values`: the logarithm of a positive column, and the cells off any point mass.
    """
    problem, quantiles = posteriors.problem, compute_interval_quantiles(prob)
    grids = [make_grid_axis(problem, j, _GRID_POINTS[1]) for j in indices]
    converted = [_convert_values(problem, grid[:, None], [j]) for j, grid in zip(indices, grids, strict=True)]
    log_bands = _compute_log_bands(
        posteriors, [cells for cells, _ in converted], quantiles, create_generator(0)
    )
    return [
        (grid, *np.exp(bands.T + log_factors))
        for grid, bands, (_, log_factors) in zip(grids, log_bands, converted, strict=True)
    ]


def compute_marginal_log_density(
    posteriors: ConditionalPosteriors, points: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Return the log density of points in some continuous columns, in the units of `problem.values`."""
    cells, log_factors = _convert_values(posteriors.problem, points, indices)
    return compute_log_density(posteriors, cells) + log_factors


def _convert_values(problem: Problem, points: np.ndarray, indices: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells of `points`, and what converts their log densities to those of `problem.values`."""
    encoder, log_factors = problem.encoder, points @ problem.encoder.is_logarithmic[indices]
    values, modeled = encoder.restore_values(points, indices), encoder.continuous[indices]
    for column, j, index in zip(values.T, modeled, indices, strict=True):
        if masses := encoder.columns[j].point_masses:
            column[:] = np.where(np.isin(column, masses), np.nextafter(column, np.inf), column)
            observed_count = np.count_nonzero(~np.isnan(problem.input.cells[problem.distinct_rows, j]))
            log_factors += np.log(observed_count / max(1, int(np.sum(~np.isnan(problem.values[:, index])))))
    return _embed_points(problem, values, modeled), log_factors


def _embed_points(problem: Problem, points: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return cells that hold `points` in the modeled columns at `indices`, and are missing elsewhere."""
    cells = np.full((len(points), len(problem.encoder.columns)), np.nan)
    cells[:, indices] = points
    return cells


def make_grid_axis(problem: Problem, column: int, point_count: int) -> np.ndarray:
    """Return evenly spaced values over a column of `problem.values`, with a margin, and without outliers."""
    values = problem.values[:, column]
    inliers = values[~np.isnan(values) & ~is_outlier(values)]
    low, high = (inliers.min(), inliers.max()) if inliers.size else (problem.center[column],) * 2
    margin = _GRID_MARGIN * (high - low) or 3 * problem.spread[column]
    margin += problem.resolution[column] / 2
    return np.linspace(low - margin, high + margin, point_count)


def make_grid_points(axes: list[np.ndarray]) -> np.ndarray:
    """Return every combination of the axes' values as rows, with the last axis changing fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _make_default_grid(problem: Problem, indices: np.ndarray) -> np.ndarray:
    encoder, point_count, axes = problem.encoder, _GRID_POINTS.get(len(indices)), []
    if point_count is None or np.isin(indices, encoder.multinomial).any():
        raise ValueError(
            f"There is no default grid for {len(indices)} columns. Choose one or two with `columns=`, or "
            "give the points with `at=`."
        )
    for j in indices:
        if encoder.columns[j].type == "categorical":
            axes.append(np.arange(len(encoder.columns[j].categories), dtype=float))
        elif encoder.columns[j].type == "count":
            largest = np.fmax.reduce(problem.input.cells[:, j], initial=0)
            axes.append(np.unique(np.linspace(0, (1 + _GRID_MARGIN) * largest + 1, point_count).round()))
        else:
            column = int(np.searchsorted(encoder.continuous, j))
            axes.append(encoder.restore_values(make_grid_axis(problem, column, point_count), column))
    return make_grid_points(axes)


def _compute_log_bands(
    posteriors: ConditionalPosteriors, tables: list[np.ndarray], quantiles: Any, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the log mean density of each table's rows and the quantiles of its draws, shape (rows, 3)."""
    return [
        np.column_stack([mean, *np.quantile(draws, quantiles, axis=0)])
        for mean, draws in sample_log_densities(posteriors, tables, rng)
    ]


def sample_log_densities(
    posteriors: ConditionalPosteriors, tables: list[np.ndarray], rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the log mean density of each table of cells, and that under each draw's measure."""
    problem, groups = posteriors.problem, []
    results = [(np.empty(len(cells)), np.empty((len(posteriors), len(cells)))) for cells in tables]
    for cells, result in zip(tables, results, strict=True):
        # A cell at a point mass has no continuous value, so a table's rows may differ in their columns.
        is_observed = ~np.isnan(problem.encoder.split_cells(cells).continuous)
        used = np.flatnonzero(is_observed.any(axis=0))
        for pattern in np.unique(is_observed[:, used], axis=0) if used.size else [used > 0]:
            rows = np.flatnonzero((is_observed[:, used] == pattern).all(axis=1))
            groups.append(
                (result, rows, used[pattern], RunningLogMean(PreparedRows(problem, cells[rows]), 1))
            )
    for index, posterior in enumerate(posteriors):
        measure = MixingMeasure(posterior, rng)
        for (_, draws), rows, columns, average in groups:
            average.add(posterior, map_to_single_target(posterior))
            draws[index, rows] = _sample_log_density(posterior, measure, average.rows, columns)
    for (mean, _), rows, _, average in groups:
        mean[rows] = average.compute_log_mean()[:, 0]
    return results


def _sample_log_density(
    posterior: ConditionalPosterior, measure: MixingMeasure, rows: PreparedRows, columns: np.ndarray
) -> np.ndarray:
    log_weights = np.log(np.maximum(measure.sample_atom_weights(), np.finfo(float).tiny))
    names = [name for name in rows.parts if name != CONTINUOUS or columns.size]
    scores, mixture = posterior.allocate_scores(len(log_weights), rows.count), RunningLogMean(rows, 1)
    for name, components in measure.sample_parts(columns, len(log_weights) - posterior.k, names).items():
        components.add_log_density(rows.parts[name], scores)
    mixture.add_mixture(scores, log_weights, np.zeros(len(log_weights), np.int64))
    return mixture.compute_log_mean()[:, 0]
