"""The posterior of each missing cell."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.posterior.arguments import compute_interval_quantiles
from crp_pymc.posterior.draws import select_partitions
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors
from crp_pymc.posterior.predictive.mixing_measure import MixingMeasure
from crp_pymc.results.reader import read_problem, validate_cell_coordinates
from crp_pymc.specification.problem import DISCRETE, Problem

_STATISTICS = ["mean", "sd", "median", "lower", "upper"]


def imputations(idata: xr.DataTree, *, prob: float = 0.95, max_draws: int | None = None) -> pd.DataFrame:
    """Summarize the posterior of each missing cell.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers. The continuous draws are ``idata["partitions"]["imputed"]``.
    prob : float, default 0.95
        The probability of the equal-tailed interval.
    max_draws : int, optional
        Thin the stored draws evenly to at most this many. By default all are used for continuous columns,
        and at most 500 for the others.

    Returns
    -------
    pandas.DataFrame
        `mean`, `sd`, `median`, `lower` and `upper`, in the data's units, or NaN for categories that are not
        numbers. It has a row for each missing cell, indexed by the input's row and column labels, and is
        empty if no cell is missing. If categorical cells are missing, it also has their most probable
        category `mode`, and ``probability[category]`` for each. Multinomial cells, whose total is unknown,
        and rows of weight 0 are left out.

    Examples
    --------
    >>> filled = data.fillna(crp.imputations(idata)["median"].unstack())  # doctest: +SKIP
    """
    problem, quantiles = read_problem(idata), [0.5, *compute_interval_quantiles(prob)]
    partitions, encoder, repeats = select_partitions(idata, max_draws), problem.encoder, problem.input.repeats
    validate_cell_coordinates(problem, partitions)
    candidates = np.setdiff1d(np.arange(len(encoder.columns)), encoder.multinomial)
    is_missing = np.isnan(problem.input.cells[:, candidates]) if candidates.size else np.zeros((0, 0), bool)
    rows, columns = np.nonzero(
        is_missing
        if repeats is None or not candidates.size
        else is_missing & (repeats.representatives >= 0)[:, None]
    )
    sampled_rows, columns = rows if repeats is None else repeats.representatives[rows], candidates[columns]

    is_discrete, frames = np.isin(columns, encoder.discrete), []
    if (cells := np.flatnonzero(~is_discrete)).size:
        draws = _read_imputed_values(problem, partitions, sampled_rows[cells], columns[cells])
        frames.append(_summarize_draws(draws, quantiles).set_axis(cells))
    if (cells := np.flatnonzero(is_discrete)).size:
        posteriors = ConditionalPosteriors(idata, max_draws)
        frames += _summarize_discrete_cells(posteriors, cells, sampled_rows[cells], columns[cells], quantiles)
    summary = pd.concat([pd.DataFrame(columns=_STATISTICS, dtype=float), *frames]).sort_index()
    return summary.set_axis(_build_cell_index(problem, rows, columns))


def _build_cell_index(problem: Problem, rows: np.ndarray, columns: np.ndarray) -> pd.MultiIndex:
    encoder, index = problem.encoder, problem.input.index[rows]
    labels = pd.Index(encoder.labels or problem.input_columns, tupleize_cols=False)
    labels = labels[[column.type != "ignore" for column in encoder.inputs]][columns]
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return pd.MultiIndex.from_arrays(
        [*levels, labels], names=[*(index.names if len(levels) > 1 else ["row"]), "column"]
    )


def _read_imputed_values(
    problem: Problem, partitions: xr.Dataset, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the stored draws of some sampled rows' cells in the data's units, shape (draws, cells)."""
    columns = np.searchsorted(problem.encoder.continuous, columns)
    cells = np.searchsorted(
        np.ravel_multi_index(problem.missing, problem.values.shape), rows * problem.d + columns
    )
    draws = partitions["imputed"].transpose("chain", "draw", "cell").to_numpy()[..., cells]
    return problem.encoder.restore_values(np.ascontiguousarray(draws.reshape(-1, len(cells))), columns)


def _summarize_draws(draws: np.ndarray, quantiles: list[float]) -> pd.DataFrame:
    statistics = np.vstack([draws.mean(axis=0), draws.std(axis=0), np.quantile(draws, quantiles, axis=0)])
    return pd.DataFrame(statistics.T, columns=_STATISTICS)


def _summarize_discrete_cells(
    posteriors: ConditionalPosteriors,
    cells: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    quantiles: list[float],
) -> list[pd.DataFrame]:
    """Return a frame for each column. Probabilities are exact given a draw, and values are sampled."""
    problem, rng = posteriors.problem, np.random.default_rng(0)
    encoder, slices = problem.encoder, problem.discrete.slices if problem.discrete else []
    members = {j: np.flatnonzero(columns == j) for j in np.unique(columns)}
    features = {j: slices[np.searchsorted(encoder.discrete, j)] for j in members}
    categories = {category for j in members for category in encoder.columns[j].categories}
    check_memory_requirement(
        8 * len(cells) * (3 * len(categories) + len(posteriors)), "The imputations", "Lower `max_draws`."
    )
    totals: dict[int, Any] = {j: 0.0 for j in members if encoder.columns[j].type == "categorical"}
    draws = {j: np.empty((len(posteriors), len(members[j]))) for j in members if j not in totals}
    for j in set(draws).intersection(encoder.continuous):
        draws[j] = _read_imputed_values(problem, posteriors.partitions, rows[members[j]], columns[members[j]])
    for index, posterior in enumerate(posteriors):
        means = posterior.get_parts()[DISCRETE].compute_means()  # type: ignore[attr-defined]
        for j in totals:
            totals[j] += means[posterior.slots[rows[members[j]]], features[j]]
        sampled = (
            MixingMeasure(posterior, rng).sample_parts(names=[DISCRETE])[DISCRETE].means if draws else means
        )
        for j, values in draws.items():
            parameters = sampled[posterior.slots[rows[members[j]]] - 1, features[j]]
            if encoder.columns[j].type == "count":
                values[index] = rng.poisson(parameters[:, 0])
            else:
                codes = rng.multinomial(1, parameters).argmax(axis=1)
                values[index, codes > 0] = np.array(encoder.columns[j].point_masses)[codes[codes > 0] - 1]
    frames = {j: _summarize_draws(values, quantiles) for j, values in draws.items()}
    for j, total in totals.items():
        frames[j] = _summarize_categories(
            encoder.columns[j].categories, total / total.sum(axis=1, keepdims=True), quantiles
        )
    return [frames[j].set_axis(cells[members[j]]) for j in members]


def _summarize_categories(
    categories: tuple[Any, ...], probabilities: np.ndarray, quantiles: list[float]
) -> pd.DataFrame:
    summary = pd.DataFrame(np.nan, range(len(probabilities)), _STATISTICS)
    if not any(isinstance(category, str | bool) for category in categories):
        order = np.argsort(categories)
        values, cumulative = np.array(categories, float), probabilities[:, order].cumsum(axis=1)[:, :-1]
        summary["mean"] = mean = probabilities @ values
        summary["sd"] = np.sqrt((probabilities * (values - mean[:, None]) ** 2).sum(axis=1))
        for name, quantile in zip(_STATISTICS[2:], quantiles, strict=True):
            summary[name] = values[order][(cumulative < quantile).sum(axis=1)]
    summary["mode"] = pd.Series(np.array(categories, object)[probabilities.argmax(axis=1)], dtype=object)
    return summary.join(
        pd.DataFrame(probabilities, columns=[f"probability[{category}]" for category in categories])
    )
