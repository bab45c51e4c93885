"""Draw the true values behind rounded cells, for several rows at once."""

import math
from typing import Any

import numpy as np

from crp_pymc._numba.jit import inline, lazy
from crp_pymc._numba.random import Generator, draw_truncated_normal
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    load_element,
    make_component_index,
    maximum,
    minimum,
    store_element,
    where,
)
from crp_pymc._numba.simd_math import exp
from crp_pymc.likelihoods.gaussian.factory import AnyFamily
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters, GaussianRows, Workspace

# The rows of `workspace.rounding`.
_LOW, _PROPOSAL, _THRESHOLD, _MEAN, _PRECISION, _CHANGE = range(6)


@lazy
def sample_rounded_values(
    rows: GaussianRows,
    labels: np.ndarray,
    start: int,
    stop: int,
    family: AnyFamily,
    parameters: GaussianParameters,
    rng: Generator,
    workspace: Workspace,
) -> None:
    """Draw each rounded cell of the rows from `start` to `stop`, given its component and its other cells."""
    gathered, whitened, lanes = workspace.gathered, workspace.tile, make_component_index(0)
    for first in range(start, stop, COMPONENT_WIDTH):
        width = min(COMPONENT_WIDTH, stop - first)
        for lane in range(width):
            parameters.copy_slot(labels[first + lane], gathered, lane)
            for j in range(family.d):
                store_element(
                    whitened,
                    j,
                    lane,
                    load_element(rows.x, first + lane, j) - load_element(gathered.location, j, lane),
                )
        family.whiten(gathered, lanes, whitened, lanes)
        for j in range(family.d):
            if rows.step[j] > 0:
                gradient, precision = family.compute_conditional_normal(gathered, lanes, whitened, lanes, j)
                change = _sample_column(
                    rows, first, width, j, 0.0 - gradient / precision, precision, rng, workspace
                )
                family.update_whitened_residual(gathered, lanes, whitened, lanes, j, change)


@inline
def _sample_column(
    rows: GaussianRows,
    first: int,
    width: int,
    j: int,
    mean: Any,
    precision: Any,
    rng: Generator,
    workspace: Workspace,
) -> Any:
    """Move column j of these rows by Normal changes that keep each in its interval, and return them.

    All rows make one rejection-sampling proposal together, and each rejected row is then drawn separately.
    """
    table, lanes, step = workspace.rounding, make_component_index(0), rows.step[j]
    for lane in range(width):
        store_element(
            table,
            _LOW,
            lane,
            load_element(rows.recorded, first + lane, j) - 0.5 * step - load_element(rows.x, first + lane, j),
        )
        store_element(table, _PROPOSAL, lane, rng.random())
        store_element(table, _THRESHOLD, lane, rng.random())
    lows = load_element(table, _LOW, lanes)
    proposal = lows + step * load_element(table, _PROPOSAL, lanes)
    residual, nearest = proposal - mean, maximum(lows - mean, minimum(lows + step - mean, 0.0))
    acceptance = exp(0.5 * precision * (nearest - residual) * (nearest + residual))
    store_element(
        table, _CHANGE, lanes, where(load_element(table, _THRESHOLD, lanes) < acceptance, proposal, math.nan)
    )
    store_element(table, _MEAN, lanes, mean)
    store_element(table, _PRECISION, lanes, precision)

    for lane in range(width):
        low, change = load_element(table, _LOW, lane), load_element(table, _CHANGE, lane)
        if math.isnan(low):
            change = 0.0
        elif math.isnan(change):
            center, root = load_element(table, _MEAN, lane), math.sqrt(load_element(table, _PRECISION, lane))
            z = draw_truncated_normal(rng, (low - center) * root, (low + step - center) * root)
            change = min(max(center + z / root, low), low + step)
        store_element(table, _CHANGE, lane, change)
        store_element(rows.x, first + lane, j, load_element(rows.x, first + lane, j) + change)
    return load_element(table, _CHANGE, lanes)
