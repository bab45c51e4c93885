"""The posterior predictive density of new rows, with the components' parameters integrated out."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from crp_pymc._numba.jit import kernel
from crp_pymc._numba.log_sums import add_log
from crp_pymc._numba.simd import ROW_WIDTH, load_element, make_row_index, store_element
from crp_pymc._numba.simd_math import LOG_ZERO
from crp_pymc.posterior.predictive.conditional_posterior import (
    ConditionalPosterior,
    ConditionalPosteriors,
    PreparedRows,
    compute_padded_length,
)

_MIN_CHUNK_ROWS = 2**13
_MAX_CHUNK_CELLS = 2**22

type Targets = Callable[[ConditionalPosterior], np.ndarray]


def log_density(idata: xr.DataTree, new: Any, *, max_draws: int | None = None) -> np.ndarray:
    """Return the log posterior predictive density of each new row, in the data's units.

    It includes the chance of a new component, so it integrates to 1. New values are taken as exact. A row
    with missing cells gets the density of its observed ones, and a row with none gets log 1. A
    discrete cell, or one at a point mass, contributes its probability. A category that the model has not
    seen counts as missing, with the probability 1 / (n + 1).

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers.
    new : list, array, Series, DataFrame or DataArray
        Shape (m,) or (m, d). Columns are matched by name if both these and the data have names.
    max_draws : int, optional
        Thin the stored draws evenly to at most this many. By default 500, and fewer for large data.

    Returns
    -------
    numpy.ndarray
        Shape (m,).
    """
    posteriors = ConditionalPosteriors(idata, max_draws)
    return compute_log_density(posteriors, posteriors.problem.match_columns(new).values)


def compute_log_density(posteriors: ConditionalPosteriors, cells: Any) -> np.ndarray:
    """Return the log density of rows of cells."""
    return np.concatenate(
        [scores[:, 0] for _, scores in score_in_chunks(posteriors, cells, map_to_single_target, 1)]
    )


def map_to_single_target(posterior: ConditionalPosterior) -> np.ndarray:
    """Assign every slot's term to the same sum."""
    return np.zeros(posterior.k + 1, np.int64)


def score_in_chunks(
    posteriors: ConditionalPosteriors, cells: Any, targets: Targets, target_count: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield chunks of the rows of `cells`, with the log joint density of each row and each target.

    `targets` returns, for each slot of a draw, the index of the sum to which its term belongs.
    """
    problem, row_count = posteriors.problem, cells.shape[0]
    width = cells.size // row_count + target_count + posteriors.max_component_count
    # Each chunk loads the draws again, so it should not be much smaller than the data.
    size = min(max(_MIN_CHUNK_ROWS, 4 * problem.n), max(ROW_WIDTH, _MAX_CHUNK_CELLS // width))
    for start in range(0, row_count, size):
        chunk = slice(start, min(start + size, row_count))
        average = RunningLogMean(PreparedRows(problem, cells[chunk]), target_count)
        for posterior in posteriors:
            average.add(posterior, targets(posterior))
        yield chunk, average.compute_log_mean()


class RunningLogMean:
    """The mean over draws of the joint density of each row and each target."""

    def __init__(self, rows: PreparedRows, target_count: int) -> None:
        self.rows, self._draw_count = rows, 0
        self._maxima = np.full((target_count, compute_padded_length(rows.count)), LOG_ZERO)
        self._totals = np.ones_like(self._maxima)

    def add(self, posterior: ConditionalPosterior, targets: np.ndarray) -> None:
        """Add one draw's predictive density."""
        self.add_mixture(
            posterior.compute_log_predictive(self.rows), posterior.compute_log_weights(), targets
        )

    def add_mixture(self, scores: np.ndarray, log_weights: np.ndarray, targets: np.ndarray) -> None:
        """Add one draw, given each component's log density of the rows."""
        _add_terms(scores, log_weights, targets, self.rows.count, self._maxima, self._totals)
        self._draw_count += 1

    def compute_log_mean(self) -> np.ndarray:
        """Return the logarithms of the means in the data's units, shape (rows, targets)."""
        log_means = (self._maxima + np.log(self._totals / self._draw_count)).T[: self.rows.count]
        return log_means + self.rows.log_offsets[:, None]


@kernel
def _add_terms(
    scores: np.ndarray,
    log_weights: np.ndarray,
    targets: np.ndarray,
    row_count: int,
    maxima: np.ndarray,
    totals: np.ndarray,
) -> None:
    for k, target in enumerate(targets):
        for start in range(0, row_count, ROW_WIDTH):
            rows = make_row_index(start)
            term = log_weights[k] + load_element(scores, k, rows)
            largest, total = add_log(
                load_element(maxima, target, rows), load_element(totals, target, rows), term
            )
            store_element(maxima, target, rows, largest)
            store_element(totals, target, rows, total)
