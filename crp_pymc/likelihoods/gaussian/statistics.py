"""Storage for Gaussian components, indexed by slot."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from crp_pymc._numba.jit import inline
from crp_pymc._numba.simd import COMPONENT_WIDTH, ROW_WIDTH, allocate_aligned, load_element, store_element
from crp_pymc._numba.struct import Struct


@dataclass(eq=False)
class SufficientStatistics(Struct):
    """Each slot's number of rows, their mean, and their packed scatter about that mean."""

    count: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def empty(cls, slots: int, d: int, packed: int) -> Self:
        """Allocate empty slots."""
        return cls(
            np.zeros(slots, dtype=np.int64), allocate_aligned(slots, d), allocate_aligned(slots, packed)
        )


@dataclass(eq=False)
class GaussianParameters(Struct):
    """A center and a factorized matrix for each slot. Slots are the last axis, so spans can read them.

    The family defines the layout of `factor`, and `log_determinant` is the matrix's log determinant.
    """

    location: np.ndarray
    factor: np.ndarray
    log_determinant: np.ndarray

    @classmethod
    def empty(cls, slots: int, d: int, packed: int) -> Self:
        """Allocate slots."""
        return cls(allocate_aligned(d, slots), allocate_aligned(packed, slots), allocate_aligned(slots))

    @inline
    def copy_slot(self, k: int, output: Self, target: int) -> None:
        """Copy slot k to a slot of this table or another."""
        output.log_determinant[target] = self.log_determinant[k]
        for j in range(len(self.location)):
            store_element(output.location, j, target, load_element(self.location, j, k))
        for p in range(len(self.factor)):
            store_element(output.factor, p, target, load_element(self.factor, p, k))


@dataclass(eq=False)
class Workspace(Struct):
    """One thread's working memory, since compiled helpers cannot allocate.

    `tile` holds the rows that `load_tile` put there, and `added` and `removed` those of `stage_row`.
    """

    point: np.ndarray
    residual: np.ndarray
    residuals: np.ndarray
    matrix: np.ndarray
    vectors: np.ndarray
    missing_indices: np.ndarray
    eliminated: np.ndarray
    gathered: GaussianParameters
    rounding: np.ndarray
    tile: np.ndarray
    added: SufficientStatistics
    removed: SufficientStatistics

    @classmethod
    def empty(cls, d: int, packed: int, dense: bool, staged_slots: int = 0) -> Self:
        """Allocate it, with a d × d matrix if the family is `dense`."""
        side = d if dense else 1
        return cls(
            point=allocate_aligned(1, d),
            residual=allocate_aligned(1, d),
            residuals=allocate_aligned(side, ROW_WIDTH),
            matrix=allocate_aligned(side, side),
            vectors=allocate_aligned(2, side),
            missing_indices=np.zeros(d, dtype=np.int64),
            eliminated=allocate_aligned(side * (side + 3) // 2, COMPONENT_WIDTH),
            gathered=GaussianParameters.empty(COMPONENT_WIDTH, d, packed),
            rounding=allocate_aligned(6, COMPONENT_WIDTH),
            tile=allocate_aligned(d, ROW_WIDTH),
            added=SufficientStatistics.empty(staged_slots, d, packed),
            removed=SufficientStatistics.empty(staged_slots, d, packed),
        )


@dataclass(eq=False)
class GaussianRows(Struct):
    """The continuous columns, standardized.

    Attributes
    ----------
    x : array of shape (n, d)
        The current true values.
    recorded : array of shape (n, d)
        The recorded values, with NaN for a missing cell.
    step : array of shape (d,)
        The width of the interval around each recorded value.
    incomplete : array of bool, shape (n,)
        Whether each row has a missing cell.
    missing_cells, rounded_columns : arrays of int
        Flat indices into `x`, and the columns whose step is not 0.
    """

    x: np.ndarray
    recorded: np.ndarray
    step: np.ndarray
    incomplete: np.ndarray
    missing_cells: np.ndarray
    rounded_columns: np.ndarray

    @inline
    def find_missing_indices(self, i: int, output: np.ndarray) -> int:
        """Write the indices of row i's missing columns to `output`, and return their number."""
        missing_count = 0
        for j in range(len(self.step)):
            if np.isnan(load_element(self.recorded, i, j)):
                output[missing_count] = j
                missing_count += 1
        return missing_count
