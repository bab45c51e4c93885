"""What all covariance families share: conjugate updating of a component's mean.

With e(n) the exponent, c(n) the log normalizer and D(n) the log determinant of the posterior scale, the
log marginal likelihood of a component's n rows is (Murphy 2007)

    d/2 log(kappa / (kappa + n)) + c(n) - c(0) - e(n) D(n) + e(0) D(0).

A family supplies:

    add_outer_product                  add a weighted outer product to a packed scatter matrix
    factorize                          factorize the posterior scale, and return D
    compute_squared_distance           a point's squared Mahalanobis distance
    compute_log_normalizer(_increment) c(n), and c(n + 1) - c(n)
    sample_component                   draw a component's mean and covariance
    reflect_component                  move them to the opposite side of their posterior
    whiten, compute_conditional_normal, update_whitened_residual
                                       one coordinate's conditional distribution, for the columns of a tile
    compute_observed_deviance          -2 log density of a row's observed cells, in consecutive slots
    impute_row                         draw the row's missing cells
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.simd import load_element, maximum, store_element
from crp_pymc._numba.simd_math import log
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters, SufficientStatistics, Workspace

LOG_PI = math.log(math.pi)
LOG_2PI = math.log(2 * math.pi)
# Lower bound on the determinant ratio after a rank-one downdate, which cancellation can make non-positive.
MIN_DETERMINANT_RATIO = 1e-30


@dataclass(eq=False)
class Family(Struct):
    """A base measure at its current hyperparameters.

    Attributes
    ----------
    d : int
    mean : array of shape (1, d)
    kappa, df : float
    scale : array
        Packed as the family packs scatter.
    diagonal : array of int
        Where in `scale` its diagonal entries are.
    columns_per_variance : int
        How many columns share each variance.
    """

    d: int
    mean: np.ndarray
    kappa: float
    df: float
    scale: np.ndarray
    diagonal: np.ndarray
    columns_per_variance: int

    dense: ClassVar[bool] = False

    @inline
    def compute_exponent(self, n: int) -> float:
        """Return the exponent of the posterior scale's determinant in the marginal likelihood of n rows."""
        return 0.5 * (self.df + n * self.columns_per_variance)

    @inline
    def compute_log_density(
        self, parameters: GaussianParameters, k: Any, points: np.ndarray, i: Any, workspace: Workspace
    ) -> Any:
        """Return the log density of points under explicit parameters. One of `k` and `i` is a span."""
        distance = self.compute_squared_distance(parameters, k, points, i, workspace)  # type: ignore[attr-defined]
        return -0.5 * (
            distance + (self.columns_per_variance * parameters.log_determinant[k] + self.d * LOG_2PI)
        )

    @inline
    def compute_log_determinant_increment(
        self,
        table: GaussianParameters,
        k: Any,
        points: np.ndarray,
        i: Any,
        quadratic_coefficient: Any,
        workspace: Workspace,
    ) -> Any:
        """Return what one more point adds to D, where that is a rank-one update."""
        distance = self.compute_squared_distance(table, k, points, i, workspace)  # type: ignore[attr-defined]
        return log(maximum(1.0 + quadratic_coefficient * distance, MIN_DETERMINANT_RATIO))

    @inline
    def compute_posterior(
        self, statistics: SufficientStatistics, k: int, posterior: GaussianParameters, workspace: Workspace
    ) -> None:
        """Write the posterior location, scale and log determinant of slot k."""
        n = statistics.count[k]
        fraction = n / (self.kappa + n)
        for j in range(self.d):
            residual = load_element(statistics.mean, k, j) - load_element(self.mean, 0, j)
            store_element(workspace.residual, 0, j, residual)
            store_element(posterior.location, j, k, load_element(self.mean, 0, j) + fraction * residual)
        posterior.log_determinant[k] = self.factorize(  # type: ignore[attr-defined]
            statistics, k, self.kappa * fraction, posterior, workspace
        )

    @inline
    def add_row(
        self, statistics: SufficientStatistics, k: int, x: np.ndarray, i: int, sign: int, workspace: Workspace
    ) -> None:
        """Add row i of `x` to slot k, or with a `sign` of -1 remove it."""
        before = statistics.count[k]
        if before + sign == 0:
            clear_statistics(statistics, k)
            return
        statistics.count[k] = before + sign
        self.add_weighted_row(statistics, k, x, i, before, sign, workspace)

    @inline
    def add_weighted_row(
        self,
        statistics: SufficientStatistics,
        k: int,
        x: np.ndarray,
        i: int,
        before: float,
        weight: float,
        workspace: Workspace,
    ) -> None:
        """Update the mean and the scatter of slot k, whose rows' weights sum to `before` (Welford 1962)."""
        fraction = weight / (before + weight)
        for j in range(self.d):
            residual = load_element(x, i, j) - load_element(statistics.mean, k, j)
            store_element(workspace.residual, 0, j, residual)
            store_element(statistics.mean, k, j, load_element(statistics.mean, k, j) + fraction * residual)
        self.add_outer_product(statistics.scatter, k, workspace.residual, before * fraction)  # type: ignore[attr-defined]

    @inner
    def add_slot(
        self,
        statistics: SufficientStatistics,
        k: int,
        source: SufficientStatistics,
        slot: int,
        sign: int,
        workspace: Workspace,
    ) -> None:
        """Add all the rows of another slot to slot k, or remove them (Chan, Golub & LeVeque 1983)."""
        if source.count[slot]:
            for p in range(len(self.scale)):
                store_element(
                    statistics.scatter,
                    k,
                    p,
                    load_element(statistics.scatter, k, p) + sign * load_element(source.scatter, slot, p),
                )
            self.add_row(statistics, k, source.mean, slot, sign * source.count[slot], workspace)


@inner
def clear_statistics(statistics: SufficientStatistics, k: int) -> None:
    """Empty slot k."""
    statistics.count[k] = 0
    for j in range(statistics.mean.shape[1]):
        store_element(statistics.mean, k, j, 0.0)
    for p in range(statistics.scatter.shape[1]):
        store_element(statistics.scatter, k, p, 0.0)
