"""The families whose columns are independent within a component. A factor holds inverse variances."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from crp_pymc._numba.jit import inline, inner, lazy
from crp_pymc._numba.random import Generator, draw_gamma, draw_normal, reflect_gamma
from crp_pymc._numba.simd import (
    binary_exponent,
    binary_mantissa,
    broadcast_like,
    load_coordinate,
    load_element,
    make_component_index,
    maximum,
    store_element,
)
from crp_pymc._numba.simd_math import LOG_2, log
from crp_pymc.likelihoods.gaussian.family import LOG_2PI, LOG_PI, MIN_DETERMINANT_RATIO, Family
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters, SufficientStatistics, Workspace


@dataclass(eq=False)
class DiagonalFamily(Family):
    """Each column's σ² ~ InvGamma(df / 2, scale / 2), and μ ~ Normal(mean, σ² / kappa)."""

    @inline
    def get_variance_index(self, j: int) -> int:
        """Return which of the variances is column j's."""
        return j

    @inline
    def add_outer_product(self, scatter: np.ndarray, k: int, residual: np.ndarray, weight: float) -> None:
        for j in range(self.d):
            store_element(
                scatter,
                k,
                self.get_variance_index(j),
                load_element(scatter, k, self.get_variance_index(j))
                + weight * load_element(residual, 0, j) ** 2,
            )

    @inline
    def factorize(
        self,
        statistics: SufficientStatistics,
        k: int,
        weight: float,
        output: GaussianParameters,
        workspace: Workspace,
    ) -> float:
        for p in range(len(self.scale)):
            store_element(
                workspace.point, 0, p, max(load_element(statistics.scatter, k, p), 0.0) + self.scale[p]
            )
        self.add_outer_product(workspace.point, 0, workspace.residual, weight)
        log_determinant, product = 0.0, 1.0
        for p in range(len(self.scale)):
            store_element(output.factor, p, k, 1 / load_element(workspace.point, 0, p))
            product *= load_element(workspace.point, 0, p)
            if not 1e-100 < product < 1e100:
                log_determinant, product = log_determinant + math.log(product), 1.0
        return log_determinant + math.log(product)

    @inline
    def compute_squared_distance(
        self, table: GaussianParameters, k: Any, points: np.ndarray, i: Any, workspace: Workspace
    ) -> Any:
        total = broadcast_like(0.0, k, i)
        for j in range(self.d):
            residual = load_coordinate(points, i, j) - load_element(table.location, j, k)
            total += load_element(table.factor, self.get_variance_index(j), k) * residual * residual
        return total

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
        # One logarithm for the whole product, whose exponent is accumulated separately to prevent overflow.
        product, exponent = broadcast_like(1.0, k, i), broadcast_like(0.0, k, i)
        for j in range(self.d):
            residual = load_coordinate(points, i, j) - load_element(table.location, j, k)
            product *= maximum(
                1.0 + quadratic_coefficient * load_element(table.factor, j, k) * residual * residual,
                MIN_DETERMINANT_RATIO,
            )
            if j % 4 == 3:
                product, exponent = binary_mantissa(product), exponent + binary_exponent(product)
        return log(product) + LOG_2 * exponent

    @inner
    def compute_log_normalizer(self, n: int) -> float:
        return len(self.scale) * math.lgamma(self.compute_exponent(n)) - 0.5 * n * self.d * LOG_PI

    @inline
    def compute_log_normalizer_increment(self, n: int) -> float:
        return self.compute_log_normalizer(n + 1) - self.compute_log_normalizer(n)

    @inline
    def sample_precision(
        self, posterior: GaussianParameters, slot: int, n: int, p: int, rng: Generator
    ) -> float:
        """Draw the inverse of variance p."""
        return 2 * draw_gamma(rng, self.compute_exponent(n)) * load_element(posterior.factor, p, slot)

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
        output.log_determinant[k] = 0.0
        for p in range(len(self.scale)):
            store_element(output.factor, p, k, self.sample_precision(posterior, slot, n, p, rng))
            output.log_determinant[k] -= math.log(load_element(output.factor, p, k))
        for j in range(self.d):
            noise = draw_normal(rng) / math.sqrt(
                (self.kappa + n) * load_element(output.factor, self.get_variance_index(j), k)
            )
            store_element(output.location, j, k, load_element(posterior.location, j, slot) + noise)

    @inline
    def reflect_precision(self, precision: float, inverse_scale: float, n: int, rng: Generator) -> float:
        """Reflect a draw of `sample_precision`."""
        return (
            2 * inverse_scale * reflect_gamma(rng, 0.5 * precision / inverse_scale, self.compute_exponent(n))
        )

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
        sd_ratios, output.log_determinant[k] = workspace.point[0], 0.0
        for p in range(len(self.scale)):
            precision = self.reflect_precision(output.factor[p, k], posterior.factor[p, k], n, rng)
            sd_ratios[p], output.factor[p, k] = math.sqrt(output.factor[p, k] / precision), precision
            output.log_determinant[k] -= math.log(precision)
        for j in range(self.d):
            shift = output.location[j, k] - posterior.location[j, k]
            output.location[j, k] = posterior.location[j, k] - shift * sd_ratios[self.get_variance_index(j)]

    @inline
    def whiten(self, table: GaussianParameters, k: Any, residuals: np.ndarray, r: Any) -> None:
        """Independent columns need no decorrelating."""

    @inline
    def compute_conditional_normal(
        self, table: GaussianParameters, k: Any, whitened: np.ndarray, r: Any, j: int
    ) -> tuple[Any, Any]:
        precision = load_element(table.factor, self.get_variance_index(j), k)
        return precision * load_element(whitened, j, r), precision

    @inline
    def update_whitened_residual(
        self, table: GaussianParameters, k: Any, whitened: np.ndarray, r: Any, j: int, change: Any
    ) -> None:
        store_element(whitened, j, r, load_element(whitened, j, r) + change)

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
        k = make_component_index(start)
        deviance, a = (
            self.columns_per_variance * table.log_determinant[k] + (self.d - missing_count) * LOG_2PI,
            0,
        )
        for j in range(self.d):
            precision, residual = (
                load_element(table.factor, self.get_variance_index(j), k),
                load_element(x, i, j) - load_element(table.location, j, k),
            )
            if a < missing_count and workspace.missing_indices[a] == j:
                deviance, a = deviance + log(precision), a + 1
            else:
                deviance += precision * residual * residual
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
        for a in range(missing_count):
            j = workspace.missing_indices[a]
            x[i, j] = load_element(table.location, j, k) + draw_normal(rng) / math.sqrt(
                load_element(table.factor, self.get_variance_index(j), k)
            )


@dataclass(eq=False)
class SphericalFamily(DiagonalFamily):
    """The diagonal family with one variance for all columns."""

    @inline
    def get_variance_index(self, j: int) -> int:
        return 0

    compute_log_determinant_increment = Family.compute_log_determinant_increment


@dataclass(eq=False)
class KnownFamily(SphericalFamily):
    """The spherical family with its variance fixed at `scale`. Its `log_determinant` is a sum of squares."""

    @inline
    def compute_exponent(self, n: int) -> float:
        return 0.5

    @inline
    def factorize(
        self,
        statistics: SufficientStatistics,
        k: int,
        weight: float,
        output: GaussianParameters,
        workspace: Workspace,
    ) -> float:
        store_element(workspace.point, 0, 0, load_element(statistics.scatter, k, 0))
        self.add_outer_product(workspace.point, 0, workspace.residual, weight)
        store_element(output.factor, 0, k, 1 / self.scale[0])
        return load_element(workspace.point, 0, 0) / self.scale[0]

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
        return quadratic_coefficient * self.compute_squared_distance(table, k, points, i, workspace)

    @inline
    def compute_log_normalizer(self, n: int) -> float:
        return -0.5 * n * self.d * (LOG_2PI + math.log(self.scale[0]))

    @inline
    def sample_precision(
        self, posterior: GaussianParameters, slot: int, n: int, p: int, rng: Generator
    ) -> float:
        return 1 / self.scale[0]

    @inline
    def reflect_precision(self, precision: float, inverse_scale: float, n: int, rng: Generator) -> float:
        return precision
