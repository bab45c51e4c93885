"""Gaussian components with their means and covariances integrated out.

Formulas are those of Murphy (2007), "Conjugate Bayesian analysis of the Gaussian distribution".
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from scipy.special import gammaln

from crp_pymc.likelihoods.gaussian.standard import StandardBase
from crp_pymc.pymc_backend.distributions.partitions import compact_labels, sum_by_component
from crp_pymc.pymc_backend.graphs import Tensor
from crp_pymc.pymc_backend.likelihoods.gaussian.densities import compute_mahalanobis, has_matrices
from crp_pymc.pymc_backend.likelihoods.gaussian.explicit import compute_bartlett_df


class _Posteriors(NamedTuple):
    """The parameters of components' conjugate posteriors, along the first axis."""

    mean: np.ndarray
    kappa: np.ndarray
    df: np.ndarray
    scale: np.ndarray

    def select(self, index: Any) -> _Posteriors:
        """Index the first axis of each array."""
        return _Posteriors(*(values[index] for values in self))


@dataclass(frozen=True)
class CollapsedGaussian:
    """A `CollapsedBlock` whose parameters are mean, kappa, df and scale, as in a `StandardBase`."""

    family: str
    width: int
    parameter_count = 4

    def get_support_point(self, *params: Any) -> Tensor:
        return params[0]

    def compute_logp(self, x: Tensor, z: Tensor, *params: Any) -> Tensor:
        (mean, kappa, df, scale), d = params, self.width
        x, (labels, sizes), n = x - mean, compact_labels(z), x.type.shape[0] or x.shape[0]
        averages = sum_by_component(x, labels, sizes) / sizes[:, None]
        deviations = x - averages[labels]
        shrinkage = kappa * sizes / (kappa + sizes)
        logp = -d / 2 * pt.sum(pt.log1p(sizes / kappa)) - n * d / 2 * np.log(np.pi)
        if has_matrices(self.family, d):
            scatter = sum_by_component(_compute_outer_products(deviations), labels, sizes) + shrinkage[
                :, None, None
            ] * _compute_outer_products(averages)
            logp += _compute_wishart_terms(
                sizes, df, d, _compute_log_determinant(scale), _compute_log_determinant(scale + scatter)
            )
            return check_parameters(logp, kappa > 0, df > d - 1, msg="kappa > 0, df > d - 1")

        scale = scale[0] if self.family == "full" else scale
        squares = sum_by_component(deviations**2, labels, sizes) + shrinkage[:, None] * averages**2
        if self.family == "known":
            logp -= n * d / 2 * pt.log(2 * scale[0]) + squares.sum() / (2 * scale[0])
        elif self.family == "spherical":
            logp += _compute_wishart_terms(
                sizes * d, df, 1, pt.log(scale[0]), pt.log(scale[0] + squares.sum(axis=1))
            )
        else:
            logp += d * _compute_wishart_terms(
                sizes, df, 1, pt.log(scale).mean(), pt.log(scale + squares).mean(axis=1)
            )
        return check_parameters(logp, kappa > 0, df > 0, scale > 0, msg="kappa > 0, df > 0, scale > 0")

    def score_rows(
        self, new: np.ndarray | None, observed: np.ndarray, x: np.ndarray, z: np.ndarray, count: int, *p: Any
    ) -> np.ndarray:
        posteriors, rows = self._compute_posteriors(x, z, count, *p), x if new is None else new
        scores = self._compute_log_predictive(posteriors, rows[:, None], None)
        if (incomplete := ~observed.all(axis=1)).any():
            subset = rows[incomplete, None], observed[incomplete, None]
            scores[incomplete] = self._compute_log_predictive(posteriors, *subset)
        if new is None:
            # The last component is empty, and is what remains of a singleton.
            own = np.where(np.bincount(z)[z] > 1, z, count - 1)
            others = self._remove_rows(posteriors.select(own), x, own == z)
            scores[np.arange(len(z)), z] = self._compute_log_predictive(others, x, observed)
        return scores

    def draw_rows(
        self, rng: np.random.Generator, new_z: np.ndarray, x: np.ndarray, z: np.ndarray, count: int, *p: Any
    ) -> np.ndarray:
        (mean, kappa, df, scale), d = self._compute_posteriors(x, z, count, *p), self.width
        shift = rng.standard_normal((count, d)) / np.sqrt(kappa)[:, None]
        white = shift[new_z] + rng.standard_normal((len(new_z), d))
        if self.family == "known":
            return mean[new_z] + white * np.sqrt(scale[new_z])
        squares = rng.chisquare(compute_bartlett_df(self.family, d, df[:, None]), scale.shape[:2])
        roots = np.sqrt(np.maximum(squares, np.finfo(float).tiny))
        if not has_matrices(self.family, d):
            return mean[new_z] + white * (np.sqrt(scale) / roots)[new_z]
        bartlett = np.tril(rng.standard_normal((count, d, d)), -1) + roots[:, :, None] * np.eye(d)
        coloring = np.linalg.cholesky(scale) @ np.linalg.inv(bartlett)
        return mean[new_z] + np.einsum("nij,nj->ni", coloring[new_z], white)

    def get_problem_fields(self, x: np.ndarray, *params: Any) -> dict[str, Any]:
        (mean, kappa, df, scale), d = params, self.width
        unit = np.sqrt((np.diag(scale) if self.family == "full" else scale) / df)
        scale = scale / (np.outer(unit, unit) if self.family == "full" else unit**2)
        columns = tuple(map(str, range(d)))
        return {
            "values": x,
            "columns": columns,
            "input_columns": columns,
            "center": mean,
            "spread": np.broadcast_to(unit, d),
            "resolution": np.zeros(d),
            "base": StandardBase(self.family, np.zeros(d), float(kappa), float(df), 0.0, scale),
        }

    def _compute_scatter(self, residuals: np.ndarray, weights: Any) -> np.ndarray:
        """Return each weighted residual's contribution to the scale."""
        weighted = residuals * np.reshape(weights, (-1, 1)) * (self.family != "known")
        if has_matrices(self.family, self.width):
            return weighted[:, :, None] * residuals[:, None]
        squares = weighted * residuals
        return squares.sum(axis=1, keepdims=True) if self.family in ("spherical", "known") else squares

    @property
    def _df_per_row(self) -> int:
        return self.width if self.family == "spherical" else 1

    def _compute_posteriors(self, x: np.ndarray, z: np.ndarray, count: int, *params: Any) -> _Posteriors:
        mean, kappa, df, scale = params
        x, sizes, sums = x - mean, np.bincount(z, minlength=count), np.zeros((count, self.width))
        np.add.at(sums, z, x)
        averages = sums / np.maximum(sizes, 1)[:, None]
        scatter = self._compute_scatter(averages, kappa * sizes / (kappa + sizes))
        np.add.at(scatter, z, self._compute_scatter(x - averages[z], 1.0))
        kappa = kappa + sizes
        return _Posteriors(
            mean + sums / kappa[:, None], kappa, df + self._df_per_row * sizes, scale + scatter
        )

    def _remove_rows(self, posteriors: _Posteriors, x: np.ndarray, is_member: np.ndarray) -> _Posteriors:
        """Remove row i from posterior i, where `is_member` is True."""
        residuals, kappa = (x - posteriors.mean) * is_member[:, None], posteriors.kappa - is_member
        scale = posteriors.scale - self._compute_scatter(residuals, posteriors.kappa / kappa)
        df = posteriors.df - self._df_per_row * is_member
        return _Posteriors(posteriors.mean - residuals / kappa[:, None], kappa, df, scale)

    def _compute_log_predictive(
        self, posteriors: _Posteriors, x: np.ndarray, observed: np.ndarray | None
    ) -> np.ndarray:
        """Return Student-t log densities, or normal ones for a known variance. Leading axes broadcast."""
        (mean, kappa, df, scale), d = posteriors, self.width
        counts: Any = d if observed is None else observed.sum(axis=-1)
        if has_matrices(self.family, d):
            distance, log_det = compute_mahalanobis(
                x - mean, scale * (1 + 1 / kappa)[:, None, None], observed
            )
            return _compute_log_t(distance, df - d + 1, counts) - log_det / 2
        scale, weights = scale * (1 + 1 / kappa)[:, None], np.ones(d) if observed is None else observed
        squares, log_det = (x - mean) ** 2 / scale * weights, np.sum(np.log(scale) * weights, axis=-1)
        if self.family == "known":
            return -(squares.sum(axis=-1) + log_det + counts * np.log(2 * np.pi)) / 2
        if self.family == "spherical":
            return _compute_log_t(squares.sum(axis=-1), df, counts) - log_det / 2
        return np.sum(_compute_log_t(squares, df[:, None], 1) * weights, axis=-1) - log_det / 2


def _compute_log_t(distance: np.ndarray, df: np.ndarray, d: Any) -> np.ndarray:
    """Return the log density of a t in d dimensions whose shape matrix is I / df."""
    return gammaln((df + d) / 2) - gammaln(df / 2) - (d * np.log(np.pi) + (df + d) * np.log1p(distance)) / 2


def _compute_outer_products(rows: Tensor) -> Tensor:
    return rows[:, :, None] * rows[:, None, :]


def _compute_log_determinant(matrices: Tensor) -> Tensor:
    return 2 * pt.log(pt.diagonal(pt.linalg.cholesky(matrices), axis1=-2, axis2=-1)).sum(axis=-1)


def _compute_wishart_terms(
    sizes: Tensor, df: Tensor, d: int, prior_log_determinant: Tensor, posterior_log_determinant: Tensor
) -> Tensor:
    """Return the log ratio of the inverse-Wishart's normalizers after and before each component's rows."""
    halves = (df - np.arange(d)) / 2
    log_gammas = pt.gammaln(halves + sizes[:, None] / 2) - pt.gammaln(halves)
    return (
        log_gammas.sum() + pt.sum(df * prior_log_determinant - (df + sizes) * posterior_log_determinant) / 2
    )
