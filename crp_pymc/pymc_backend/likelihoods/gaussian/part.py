"""The Gaussian likelihood's variables in the forms of `to_pymc`, which are in the data's units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import PointType

from crp_pymc.hyperpriors import is_learned
from crp_pymc.pymc_backend.distributions.transforms import LogChiSquared, Standardized
from crp_pymc.pymc_backend.likelihoods.gaussian.collapsed import CollapsedGaussian
from crp_pymc.pymc_backend.likelihoods.gaussian.densities import has_matrices
from crp_pymc.pymc_backend.likelihoods.gaussian.explicit import (
    ExplicitGaussian,
    add_component_summaries,
    add_components,
    compute_bartlett_df,
)
from crp_pymc.pymc_backend.likelihoods.protocol import Term
from crp_pymc.specification.problem import Problem


class GaussianPart:
    """An implementation of `ConjugatePart`, which documents its methods.

    `dim` names its columns in the model, and `scale_variable` the scale.
    """

    def __init__(self, problem: Problem, dim: str = "feature", scale_variable: str = "scale") -> None:
        self.dim, self.scale_variable = dim, scale_variable
        self.columns, self.values, self.d = problem.columns, problem.values, problem.d
        self.base, self.center, self.spread = problem.base, problem.center, problem.spread
        self.scale_name = f"{scale_variable}{'_per_df' * self.base.scale_per_df}_log__"
        self.is_spherical = self.base.kind == "spherical"

    def add_collapsed(self) -> Term:
        mean, kappa, df, scale = (pt.as_tensor(np.float64(1) * v) for v in self._add_hyperparameters())
        if self.base.kind == "full" and scale.ndim < 2:
            scale = np.eye(self.d) * scale
        return Term(CollapsedGaussian(self.base.kind, self.d), [mean, kappa, df, pt.atleast_1d(scale)])

    def add_explicit(self, stick_count: int) -> Term:
        params = self.add_parameters(stick_count)
        return Term(ExplicitGaussian(self.d), params, add_component_summaries(*params))

    def add_parameters(self, stick_count: int) -> tuple[Any, Any, Any]:
        """Add the hyperparameters and the components, and return the parameters of `ExplicitGaussian`."""
        mean, kappa, df, scale = self._add_hyperparameters()
        return mean, *add_components(self.base.kind, stick_count, self.d, kappa, df, scale, self.dim)

    def _add_hyperparameters(self) -> tuple[Any, Any, Any, Any]:
        """Return mean, kappa, df and scale. The scale is a scalar, a diagonal, or a fixed full matrix."""
        base, center, spread = self.base, self.center, self.spread
        if is_learned(base.mean):
            mu, sigma = center + spread * base.mean.mu, spread * base.mean.sigma
            units = Standardized(center, spread)
            mean = pm.Normal("mean", mu, sigma, shape=self.d, dims=self.dim, default_transform=units)
        else:
            mean = center + spread * base.mean
        df, kappa = base.df, base.kappa
        if is_learned(df):
            df = pm.Deterministic("df", base.df_floor + pm.LogNormal("df_excess", df.mu, df.sigma))
        if is_learned(kappa):
            kappa = pm.Gamma("kappa", kappa.alpha, kappa.beta)
        return mean, kappa, df, self._add_scale(df)

    def _add_scale(self, df: Any) -> Any:
        base, scale, spread = self.base, self.base.scale, self.spread
        index, dims = (0, None) if base.kind in ("spherical", "known") else (slice(None), self.dim)
        if not is_learned(scale):
            if has_matrices(base.kind, self.d):
                return scale * np.outer(spread, spread)
            return scale.ravel()[index] * spread[index] ** 2
        shape, rate = scale.alpha[index], scale.beta[index] / spread[index] ** 2
        if not base.scale_per_df:
            return pm.Gamma(self.scale_variable, shape, rate, shape=np.shape(rate), dims=dims)
        per_df = pm.Gamma(f"{self.scale_variable}_per_df", shape, rate, shape=np.shape(rate), dims=dims)
        return pm.Deterministic(self.scale_variable, df * per_df, dims=dims)

    def read_hyperparameters(self, point: PointType) -> dict[str, Any]:
        state: dict[str, Any] = {}
        if is_learned(self.base.mean):
            state["mean"] = point["mean_standardized__"]
        if is_learned(self.base.kappa):
            state["kappa"] = np.exp(point["kappa_log__"])
        if is_learned(self.base.df):
            state["df"] = self.base.df_floor + np.exp(point["df_excess_log__"])
        if is_learned(self.base.scale):
            state["scale"] = np.exp(point[self.scale_name]) / self._compute_scale_factor(state)
        return state

    def write_hyperparameters(self, state: Mapping[str, Any]) -> dict[str, PointType]:
        entries: dict[str, PointType] = {}
        if is_learned(self.base.mean):
            entries["mean"] = {"mean_standardized__": state["mean"]}
        if is_learned(self.base.kappa):
            entries["kappa"] = {"kappa_log__": np.log(state["kappa"])}
        if is_learned(self.base.df):
            entries["df"] = {"df_excess_log__": np.log(state["df"] - self.base.df_floor)}
        if is_learned(self.base.scale):
            log_scale = np.log(state["scale"] * self._compute_scale_factor(state))
            entries["scale"] = {self.scale_name: log_scale[0] if self.is_spherical else log_scale}
        return entries

    def _compute_scale_factor(self, state: Mapping[str, Any]) -> np.ndarray:
        """Return the ratio of the free variable to the standardized scale."""
        df = state.get("df", self.base.df) if self.base.scale_per_df else 1.0
        return self.spread[: 1 if self.is_spherical else None] ** 2 / df

    def write_components(
        self, state: Mapping[str, Any], parameters: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> PointType:
        kind, d, scale, point = self.base.kind, self.d, state["scale"], {}
        roots, offsets = parameters["precision_roots"], parameters["means"] - state["mean"]
        if has_matrices(kind, d):
            shift = np.einsum("tij,tj->ti", roots, offsets)
            factor = roots @ np.linalg.cholesky(scale) if scale.ndim == 2 else roots * np.sqrt(scale)
            squares = np.diagonal(factor, axis1=1, axis2=2) ** 2
            point["bartlett_below"] = np.ascontiguousarray(factor[:, *np.tril_indices(d, -1)])
        else:
            roots = roots.reshape(len(roots), -1)
            shift, squares = roots * offsets, roots**2 * scale
        point["mean_shift"] = shift * np.sqrt(state["kappa"])
        if kind != "known":
            df = compute_bartlett_df(kind, d, state["df"])
            squares = squares[:, 0] if self.is_spherical else squares
            point["bartlett_squares_scaledlog__"] = LogChiSquared.standardize(squares, df)
        return point
