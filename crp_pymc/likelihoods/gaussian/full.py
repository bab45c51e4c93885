"""Full covariances: the Normal-inverse-Wishart family.

Matrices are packed by rows of the lower triangle. A factor holds an inverse matrix as WᵀDW, with W
unit lower triangular: W below the diagonal, and D on it.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from crp_pymc._numba.jit import inline, inner, lazy
from crp_pymc._numba.random import Generator, draw_gamma, draw_normal, reflect_gamma
from crp_pymc._numba.simd import (
    COMPONENT_WIDTH,
    broadcast_like,
    load_coordinate,
    load_element,
    load_like,
    make_component_index,
    maximum,
    store_element,
)
from crp_pymc._numba.simd_math import log
from crp_pymc.likelihoods.gaussian.family import LOG_2PI, LOG_PI, Family
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters, SufficientStatistics, Workspace


@dataclass(eq=False)
class FullFamily(Family):
    """Σ ~ InvWishart(df, scale) and μ ~ Normal(mean, Σ / kappa)."""

    dense: ClassVar[bool] = True

    @inline
    def add_outer_product(self, scatter: np.ndarray, k: int, residual: np.ndarray, weight: float) -> None:
        p = 0
        for j in range(self.d):
            weighted = weight * load_element(residual, 0, j)
            for m in range(j + 1):
                store_element(
                    scatter,
                    k,
                    p + m,
                    load_element(scatter, k, p + m) + weighted * load_element(residual, 0, m),
                )
            p += j + 1

    @inline
    def factorize(
        self,
        statistics: SufficientStatistics,
        k: int,
        weight: float,
        output: GaussianParameters,
        workspace: Workspace,
    ) -> float:
        p = 0
        for j in range(self.d):
            weighted = weight * load_element(workspace.residual, 0, j)
            for m in range(j + 1):
                entry = (
                    self.scale[p + m]
                    + load_element(statistics.scatter, k, p + m)
                    + weighted * load_element(workspace.residual, 0, m)
                )
                store_element(workspace.matrix, j, m, entry)
            store_element(
                workspace.matrix, j, j, max(load_element(workspace.matrix, j, j), self.scale[p + j])
            )
            p += j + 1
        log_determinant = _invert_factor(workspace, self.d)
        p = 0
        for j in range(self.d):
            for m in range(j + 1):
                store_element(output.factor, p + m, k, load_element(workspace.matrix, j, m))
            p += j + 1
        return log_determinant

    @inline
    def compute_squared_distance(
        self, table: GaussianParameters, k: Any, points: np.ndarray, i: Any, workspace: Workspace
    ) -> Any:
        total, p = broadcast_like(0.0, k, i), 0
        for j in range(self.d):
            whitened = load_coordinate(points, i, j) - load_element(table.location, j, k)
            store_element(workspace.residuals, j, 0, whitened)
            for m in range(j):
                whitened += load_element(table.factor, p + m, k) * load_like(workspace.residuals, m, whitened)
            total += load_element(table.factor, p + j, k) * whitened * whitened
            p += j + 1
        return total

    @inner
    def compute_log_normalizer(self, n: int) -> float:
        total = -0.5 * n * self.d * LOG_PI
        for j in range(self.d):
            total += math.lgamma(0.5 * (self.df + n - j))
        return total

    @inline
    def compute_log_normalizer_increment(self, n: int) -> float:
        half_df = 0.5 * (self.df + n + 1)
        return math.lgamma(half_df) - math.lgamma(half_df - 0.5 * self.d) - 0.5 * self.d * LOG_PI

    @lazy
    def sample_component(
        self,
        posterior: GaussianParameters,
        slot: int,
        n: int,
        output: GaussianParameters,
        k: int,
        rng: Generator,
        workspace: Workspace,
    ) -> None:
        """The precision is RᵀR, where R = B √D W and B is a lower triangular Bartlett factor."""
        root, row, shift = workspace.matrix, workspace.vectors, workspace.residual
        log_determinant, p = 0.0, 0
        for j in range(self.d):
            pivot = math.sqrt(load_element(posterior.factor, p + j, slot))
            for m in range(j):
                store_element(root, j, m, pivot * load_element(posterior.factor, p + m, slot))
            store_element(root, j, j, pivot)

            chi = math.sqrt(2 * draw_gamma(rng, 0.5 * (self.df + n - self.d + 1 + j)))
            for m in range(j + 1):
                store_element(row, 0, m, chi * load_element(root, j, m))
            for above in range(j):
                normal = draw_normal(rng)
                for m in range(above + 1):
                    store_element(row, 0, m, load_element(row, 0, m) + normal * load_element(root, above, m))

            inverse = 1 / (chi * pivot)
            offset = draw_normal(rng) / math.sqrt(self.kappa + n)
            for m in range(j):
                store_element(output.factor, p + m, k, load_element(row, 0, m) * inverse)
                offset -= load_element(row, 0, m) * load_element(shift, 0, m)
            store_element(output.factor, p + j, k, (chi * pivot) ** 2)
            store_element(shift, 0, j, offset * inverse)
            store_element(output.location, j, k, load_element(posterior.location, j, slot) + offset * inverse)
            log_determinant += 2 * math.log(inverse)
            p += j + 1
        output.log_determinant[k] = log_determinant

    @lazy
    def reflect_component(
        self,
        posterior: GaussianParameters,
        k: int,
        n: int,
        output: GaussianParameters,
        rng: Generator,
        workspace: Workspace,
    ) -> None:
        """Negate the normal variates of `sample_component`, and reflect its gamma variates."""
        old_shift, shift = workspace.point, workspace.residual
        output.log_determinant[k], p = 0.0, 0
        for j in range(self.d):
            # The diagonal entries of √D W and of R, before and after.
            pivot, old_root = math.sqrt(posterior.factor[p + j, k]), math.sqrt(output.factor[p + j, k])
            shape = 0.5 * (self.df + n - self.d + 1 + j)
            root = pivot * math.sqrt(2 * reflect_gamma(rng, 0.5 * (old_root / pivot) ** 2, shape))
            old_shift[0, j] = output.location[j, k] - posterior.location[j, k]
            offset = -old_root * old_shift[0, j]
            for m in range(j):
                old_entry = old_root * output.factor[p + m, k]
                entry = (root + old_root) * posterior.factor[p + m, k] - old_entry
                output.factor[p + m, k] = entry / root
                offset -= old_entry * old_shift[0, m] + entry * shift[0, m]
            output.factor[p + j, k], shift[0, j] = root**2, offset / root
            output.location[j, k] = posterior.location[j, k] + shift[0, j]
            output.log_determinant[k] -= 2 * math.log(root)
            p += j + 1

    @inline
    def whiten(self, table: GaussianParameters, k: Any, residuals: np.ndarray, r: Any) -> None:
        for j in range(self.d - 1, 0, -1):
            whitened = load_element(residuals, j, r)
            for m in range(j):
                whitened += load_element(table.factor, self.get_packed_index(j, m), k) * load_element(
                    residuals, m, r
                )
            store_element(residuals, j, r, whitened)

    @inline
    def compute_conditional_normal(
        self, table: GaussianParameters, k: Any, whitened: np.ndarray, r: Any, j: int
    ) -> tuple[Any, Any]:
        precision = load_element(table.factor, self.diagonal[j], k)
        gradient = precision * load_element(whitened, j, r)
        for m in range(j + 1, self.d):
            entry = load_element(table.factor, self.get_packed_index(m, j), k)
            weighted = entry * load_element(table.factor, self.diagonal[m], k)
            gradient += weighted * load_element(whitened, m, r)
            precision += weighted * entry
        return gradient, precision

    @inline
    def update_whitened_residual(
        self, table: GaussianParameters, k: Any, whitened: np.ndarray, r: Any, j: int, change: Any
    ) -> None:
        store_element(whitened, j, r, load_element(whitened, j, r) + change)
        for m in range(j + 1, self.d):
            store_element(
                whitened,
                m,
                r,
                load_element(whitened, m, r)
                + change * load_element(table.factor, self.get_packed_index(m, j), k),
            )

    @inner
    def compute_observed_deviance(
        self,
        table: GaussianParameters,
        start: int,
        x: np.ndarray,
        i: int,
        missing_count: int,
        workspace: Workspace,
    ) -> Any:
        """Eliminate the missing cells, last first, from the precision P and gradient P (x - μ).

        It writes `workspace.eliminated` for `impute_row`: a packed triangle with each cell's variance
        on its diagonal, and then the gradients.
        """
        k, lanes, missing_indices, eliminated = (
            make_component_index(start),
            make_component_index(0),
            workspace.missing_indices,
            workspace.eliminated,
        )
        whitened, gradient_offset = workspace.residuals, len(self.scale)
        for j in range(self.d):
            store_element(whitened, j, 0, load_element(x, i, j) - load_element(table.location, j, k))
        for a in range(missing_count):
            store_element(whitened, missing_indices[a], 0, broadcast_like(0.0, k, 0))
        self.whiten(table, k, whitened, lanes)
        deviance = table.log_determinant[k] + (self.d - missing_count) * LOG_2PI
        for j in range(self.d):
            deviance += (
                load_element(table.factor, self.diagonal[j], k)
                * load_element(whitened, j, lanes)
                * load_element(whitened, j, lanes)
            )

        for a in range(missing_count - 1, -1, -1):
            gradient = self.compute_conditional_normal(table, k, whitened, lanes, missing_indices[a])[0]
            for b in range(missing_count - 1, a - 1, -1):
                precision = self.compute_precision_entry(table, k, missing_indices[b], missing_indices[a])
                for c in range(b + 1, missing_count):
                    slope = load_element(eliminated, self.get_packed_index(c, b), lanes) * load_element(
                        eliminated, self.diagonal[c], lanes
                    )
                    precision -= slope * load_element(eliminated, self.get_packed_index(c, a), lanes)
                store_element(eliminated, self.get_packed_index(b, a), 0, precision)
                if b > a:
                    gradient -= (
                        precision
                        * load_element(eliminated, self.diagonal[b], lanes)
                        * load_element(eliminated, gradient_offset + b, lanes)
                    )
            # Only rounding error can take the pivot below the cell's own entry of D.
            pivot = maximum(
                load_element(eliminated, self.diagonal[a], lanes),
                load_element(table.factor, self.diagonal[missing_indices[a]], k),
            )
            variance = 1.0 / pivot
            store_element(eliminated, self.diagonal[a], 0, variance)
            store_element(eliminated, gradient_offset + a, 0, gradient)
            deviance += log(pivot) - variance * gradient * gradient
        return deviance

    @lazy
    def impute_row(
        self,
        table: GaussianParameters,
        k: int,
        x: np.ndarray,
        i: int,
        missing_count: int,
        rng: Generator,
        workspace: Workspace,
    ) -> None:
        lane, eliminated, residuals = k % COMPONENT_WIDTH, workspace.eliminated, workspace.residual
        self.compute_observed_deviance(table, k - lane, x, i, missing_count, workspace)
        for b in range(missing_count):
            variance, gradient = (
                load_element(eliminated, self.diagonal[b], lane),
                load_element(eliminated, len(self.scale) + b, lane),
            )
            for a in range(b):
                gradient += load_element(eliminated, self.get_packed_index(b, a), lane) * load_element(
                    residuals, 0, a
                )
            store_element(residuals, 0, b, math.sqrt(variance) * draw_normal(rng) - variance * gradient)
            x[i, workspace.missing_indices[b]] = load_element(
                table.location, workspace.missing_indices[b], k
            ) + load_element(residuals, 0, b)

    @inline
    def get_packed_index(self, j: int, m: int) -> int:
        """Return where row j and column m of a lower triangle are packed."""
        return j * (j + 1) // 2 + m

    @inline
    def compute_precision_entry(self, table: GaussianParameters, k: Any, j: int, m: int) -> Any:
        """Return the entry of WᵀDW in row j and column m ≤ j."""
        total = load_element(table.factor, self.diagonal[j], k)
        if m < j:
            total *= load_element(table.factor, self.get_packed_index(j, m), k)
        for row in range(j + 1, self.d):
            weighted = load_element(table.factor, self.diagonal[row], k) * load_element(
                table.factor, self.get_packed_index(row, j), k
            )
            total += weighted * load_element(table.factor, self.get_packed_index(row, m), k)
        return total


@inline
def _invert_factor(workspace: Workspace, size: int) -> float:
    """Replace `workspace.matrix` by its inverse's W and D, and return its log determinant."""
    matrix, rows = workspace.matrix, workspace.vectors
    for j in range(size):
        # Diagonal jitter: a distant outlier makes the matrix numerically singular.
        store_element(rows, 1, j, 1e-13 * load_element(matrix, j, j))
        store_element(matrix, j, j, load_element(matrix, j, j) + load_element(rows, 1, j))
    log_det, product = 0.0, 1.0
    for j in range(size):
        pivot = (
            load_element(matrix, j, j)
            if load_element(matrix, j, j) > 0.1 * load_element(rows, 1, j)
            else 1e13 * load_element(rows, 1, j)
        )
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_det, product = log_det + math.log(product), 1.0
        inverse = 1 / pivot
        store_element(matrix, j, j, inverse)
        # Gauss-Jordan elimination: W fills the eliminated columns.
        for m in range(j):
            store_element(rows, 0, m, load_element(matrix, j, m))
        store_element(rows, 0, j, 0.0)
        for below in range(j + 1, size):
            store_element(rows, 0, below, load_element(matrix, below, j))
            multiple = load_element(matrix, below, j) * inverse
            for m in range(below + 1):
                store_element(
                    matrix, below, m, load_element(matrix, below, m) - multiple * load_element(rows, 0, m)
                )
            store_element(matrix, below, j, -multiple)
    return log_det + math.log(product)
