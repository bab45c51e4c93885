"""Each row's predictive density in each slot, with the row excluded from its own."""

import math

import numpy as np

from crp_pymc._numba.jit import inline, inner, kernel
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    ROW_WIDTH,
    make_component_index,
    make_row_index,
    reduce_max,
    reduce_sum,
)
from crp_pymc._numba.simd_math import exp
from crp_pymc.likelihoods.gaussian.marginal import Marginal
from crp_pymc.likelihoods.gaussian.posterior import GaussianPosterior

_LATTICE_POINTS = ROW_WIDTH // 2
_LATTICE_GENERATOR = (1, 7, 3, 5)


@kernel
def add_completed_leave_one_out(
    posterior: GaussianPosterior, x: np.ndarray, slots: np.ndarray, rows: np.ndarray, output: np.ndarray
) -> None:
    """Add the log densities of `rows`, with every cell of `x` taken as observed."""
    posterior.update_all_posteriors()
    buffer = np.empty(COMPONENT_WIDTH)
    for index, i in enumerate(rows):
        _add_exact_row(posterior, x, i, slots[i], buffer, output, index)


@kernel
def add_observed_leave_one_out(
    marginal: Marginal,
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    points: np.ndarray,
    x: np.ndarray,
    slots: np.ndarray,
    step: np.ndarray,
    output: np.ndarray,
) -> None:
    """Add the log densities of the observed cells of some `Patterns`, averaged over rounding intervals."""
    is_exact, buffer = marginal.part.family.d == len(step) and step.max() == 0, np.empty(COMPONENT_WIDTH)
    for pattern in range(len(columns)):
        marginal.select(columns, pattern)
        for index in range(starts[pattern], starts[pattern + 1]):
            i = rows[index]
            if is_exact:
                _add_exact_row(marginal.part, x, i, slots[i], buffer, output, i)
            else:
                _fill_tile_with_lattice(marginal, points, index, x, i, step)
                _add_tile_average(marginal, x, i, slots[i], output)


@inline
def _add_exact_row(
    posterior: GaussianPosterior,
    x: np.ndarray,
    i: int,
    own_slot: int,
    buffer: np.ndarray,
    output: np.ndarray,
    index: int,
) -> None:
    for start in range(0, len(output), COMPONENT_WIDTH):
        slots = make_component_index(start)
        buffer[make_component_index(0)] = posterior.compute_leave_one_out_density(own_slot, slots, x, i)
        for k in range(start, min(start + COMPONENT_WIDTH, len(output))):
            output[np.uintp(k), np.uintp(index)] += buffer[np.uintp(k - start)]


@inner
def _fill_tile_with_lattice(
    marginal: Marginal, recorded: np.ndarray, index: int, x: np.ndarray, i: int, step: np.ndarray
) -> None:
    """Fill the tile with points in row i's rounding cell: a lattice through its true value, mirrored.

    The points are the true value's orbit under a group of maps that preserve the cell. That makes the
    reciprocal of the mean density over them, which is the importance weight, exactly unbiased.
    """
    tile = marginal.part.workspace.tile
    for j in range(marginal.part.family.d):
        column, center = marginal.columns[j], recorded[j, index]
        offset = (x[i, column] - center) / step[column] if step[column] else 0.0
        stride = _LATTICE_GENERATOR[j % len(_LATTICE_GENERATOR)] / _LATTICE_POINTS
        for m in range(_LATTICE_POINTS):
            shifted = offset + m * stride
            residual = (shifted - np.rint(shifted)) * step[column]
            tile[j, m], tile[j, _LATTICE_POINTS + m] = center + residual, center - residual


@inner
def _add_tile_average(marginal: Marginal, x: np.ndarray, i: int, own_slot: int, output: np.ndarray) -> None:
    whole, part, spare = marginal.whole, marginal.part, marginal.whole.get_first_spare_slot()
    whole.clear_slot(spare)
    whole.add_slot(spare, own_slot)
    whole.family.add_row(whole.statistics, spare, x, i, -1, whole.workspace)
    marginal.update_posterior(spare)
    for k in range(len(output)):
        log_density = part.compute_log_density(
            spare if k == own_slot else k, part.workspace.tile, make_row_index(0)
        )
        largest = reduce_max(log_density)
        output[k, i] += largest + math.log(reduce_sum(exp(log_density - largest)) / ROW_WIDTH)
