"""Explicit Gaussian components, one for each stick, and the distribution of rows drawn from them.

A component is a lower-triangular whitening matrix W and a shift s: W (x - mean) - s is standard normal.
With Bartlett's factor B and scale = C C', W = B inv(C), so no gradient passes through a batch of solves.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from crp_pymc.pymc_backend.distributions.transforms import LogChiSquared
from crp_pymc.pymc_backend.graphs import Tensor
from crp_pymc.pymc_backend.likelihoods.gaussian.densities import compute_mahalanobis, has_matrices


def compute_bartlett_df(kind: str, d: int, df: Any) -> Any:
    """Return the degrees of freedom of the squares on the diagonal of Bartlett's factor."""
    return df - np.arange(d)[::-1] if has_matrices(kind, d) else df


def add_components(
    kind: str, stick_count: int, d: int, kappa: Tensor, df: Tensor, scale: Tensor, dim: str
) -> tuple[Tensor, Tensor]:
    """Add each stick's component to the current model, and return the whitenings and the shifts.

    `scale` is a matrix only if it is fixed and `has_matrices`, and otherwise a diagonal or a scalar. `dim`
    names the `d` columns.
    """
    shift = pm.Normal("mean_shift", shape=(stick_count, d), dims=("stick", dim)) / pt.sqrt(kappa)
    if kind == "known":
        return pt.ones((stick_count, 1)) / pt.sqrt(scale), shift
    shape, dims = ((stick_count,), "stick") if kind == "spherical" else ((stick_count, d), ("stick", dim))
    squares = pm.ChiSquared(
        "bartlett_squares",
        compute_bartlett_df(kind, d, df),
        shape=shape,
        dims=dims,
        default_transform=LogChiSquared(),
    )
    if not has_matrices(kind, d):
        return pt.sqrt((squares[:, None] if kind == "spherical" else squares) / scale), shift

    rows, columns = np.tril_indices(d, -1)
    pm.modelcontext(None).add_coord(f"{dim}_pair", np.arange(rows.size))
    below = pm.Normal("bartlett_below", shape=(stick_count, rows.size), dims=("stick", f"{dim}_pair"))
    factor = pt.zeros((stick_count, d, d))[:, rows, columns].set(below) + pt.sqrt(squares)[
        :, :, None
    ] * np.eye(d)
    if np.ndim(scale) < 2:
        return factor / pt.sqrt(scale), shift
    return pt.tensordot(factor, np.linalg.inv(np.linalg.cholesky(scale)), 1), shift


def add_component_summaries(mean: Tensor, whitening: Tensor, shift: Tensor) -> list[Tensor]:
    """Record and return each component's mean and each column's standard deviation within it."""
    if whitening.ndim == 3:
        coloring = pt.linalg.solve_triangular(whitening, np.eye(shift.type.shape[1]), lower=True)
        offset, sd = (coloring * shift[:, None]).sum(axis=-1), pt.sqrt((coloring**2).sum(axis=-1))
    else:
        offset, sd = shift / whitening, pt.ones_like(shift) / whitening
    return record_component_summaries(mean + offset, sd)


def record_component_summaries(means: Tensor, sd: Tensor) -> list[Tensor]:
    """Add `means` and `sd`, each of shape (sticks, d), to the current model as deterministics."""
    summaries = {"cluster_mean": means, "cluster_sd": sd}
    return [pm.Deterministic(name, value, dims=("stick", "feature")) for name, value in summaries.items()]


@dataclass(frozen=True)
class ExplicitGaussian:
    """An `ExplicitBlock` whose parameters are the mean, the whitenings and the shifts."""

    width: int
    parameter_count = 3

    def get_support_point(self, *params: Any) -> Tensor:
        return params[0]

    def _compute_log_normalizers(self, whitening: Tensor) -> Tensor:
        factors = pt.diagonal(whitening, axis1=1, axis2=2) if whitening.ndim == 3 else whitening
        return self.width * (pt.log(factors).mean(axis=1) - np.log(2 * np.pi) / 2)

    def compute_logp(self, x: Tensor, z: Tensor, *params: Any) -> Tensor:
        mean, whitening, shift = params
        x = x - mean
        white = (whitening[z] * x[:, None]).sum(axis=-1) if whitening.ndim == 3 else whitening[z] * x
        return self._compute_log_normalizers(whitening)[z].sum() - ((white - shift[z]) ** 2).sum() / 2

    def compute_scores(self, x: Tensor, *params: Any) -> Tensor:
        (mean, whitening, shift), d = params, self.width
        x = x - mean
        if d == 1:
            squares = (x * whitening[:, 0] - shift[:, 0]) ** 2
        elif whitening.ndim == 2:
            squares = ((x[:, None] * whitening - shift) ** 2).sum(axis=-1)
        else:
            white = x @ whitening.reshape((-1, d)).T - shift.ravel()
            squares = (white**2).reshape((x.shape[0], -1, d)).sum(axis=-1)
        return self._compute_log_normalizers(whitening) - squares / 2

    def score_rows(self, x: np.ndarray, observed: np.ndarray, *params: Any) -> np.ndarray:
        (mean, whitening, shift), observed = params, observed[:, None]
        x = x - mean
        if whitening.ndim == 2:
            terms = np.log(whitening / np.sqrt(2 * np.pi)) - (x[:, None] * whitening - shift) ** 2 / 2
            return np.sum(terms * observed, axis=-1)
        squares = np.sum((np.tensordot(x, whitening, (1, 2)) - shift) ** 2, axis=-1)
        squares -= 2 * np.log(np.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1)
        if (incomplete := ~observed.all(axis=(1, 2))).any():
            coloring = np.linalg.inv(whitening)
            residuals = x[incomplete, None] - np.matvec(coloring, shift)
            squares[incomplete] = sum(
                compute_mahalanobis(residuals, coloring @ coloring.mT, observed[incomplete])
            )
        return -(squares + observed.sum(axis=-1) * np.log(2 * np.pi)) / 2

    def draw_rows(self, rng: np.random.Generator, z: np.ndarray, *params: Any) -> np.ndarray:
        mean, whitening, shift = params
        white = shift[z] + rng.standard_normal((len(z), self.width))
        if whitening.ndim == 2:
            return mean + white / whitening[z]
        return mean + np.linalg.solve(whitening[z], white[..., None])[..., 0]
