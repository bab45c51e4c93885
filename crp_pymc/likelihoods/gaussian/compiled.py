"""The Gaussian implementation of `CompiledLikelihood`, which documents its methods."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crp_pymc._numba.jit import inline, inner
from crp_pymc._numba.simd import load_element, make_component_index, prefetch, store_element
from crp_pymc.likelihoods.gaussian.factory import set_hyperparameters
from crp_pymc.likelihoods.gaussian.family import clear_statistics
from crp_pymc.likelihoods.gaussian.hyperparameters import (
    GaussianHyperprior,
    compute_log_hyperprior,
    sample_given_components,
    shift_hyperparameters,
    update_df_and_scale,
)
from crp_pymc.likelihoods.gaussian.posterior import GaussianPosterior
from crp_pymc.likelihoods.gaussian.rounding import sample_rounded_values
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters, GaussianRows, Workspace
from crp_pymc.likelihoods.protocol import Generator, Lanes, Span

# Proposals for df in each sweep. Each updates every posterior twice, which costs little beside a
# collapsed pass in many columns, where df mixes slowest.
_DF_PROPOSAL_RATE, _WIDE_DF_PROPOSAL_RATE, _WIDE_COLUMN_COUNT = 0.3, 3.0, 20


@dataclass(eq=False)
class CompiledGaussian(GaussianPosterior):
    """Gaussian components of any covariance family.

    Attributes
    ----------
    parameters : GaussianParameters
        A sampled mean and precision for each slot, valid until a move integrates them out.
    """

    rows: GaussianRows
    parameters: GaussianParameters
    hyperprior: GaussianHyperprior
    has_latent_values: bool
    learns_hyperparameters: bool

    @inline
    def add_row(self, k: int, i: int, sign: int) -> None:
        self.family.add_row(self.statistics, k, self.rows.x, i, sign, self.workspace)

    @inline
    def stage_row(self, workspace: Workspace, k: int, i: int, sign: int) -> None:
        self.family.add_row(
            workspace.added if sign > 0 else workspace.removed, k, self.rows.x, i, 1, workspace
        )

    @inner
    def merge_staged_rows(self, workspace: Workspace, k: int) -> None:
        for staged, sign in ((workspace.added, 1), (workspace.removed, -1)):
            if staged.count[k]:
                self.family.add_slot(self.statistics, k, staged, k, sign, self.workspace)
                clear_statistics(staged, k)

    @inline
    def compute_log_predictive(self, slots: Span, i: int) -> Lanes:
        return self.compute_log_density(slots, self.rows.x, i)

    @inline
    def compute_leave_one_out(self, own_slot: int, slots: Span, i: int) -> Lanes:
        return self.compute_leave_one_out_density(own_slot, slots, self.rows.x, i)

    @inline
    def compute_tile_log_predictive(self, k: int, lanes: Span) -> Lanes:
        return self.compute_log_density(k, self.workspace.tile, lanes)

    @inline
    def compute_log_affinity(self, slots: Span, k: int) -> Lanes:
        return self.compute_log_density(slots, self.statistics.mean, k)

    @inline
    def load_tile(self, workspace: Workspace, lane: int, i: int) -> None:
        for j in range(self.family.d):
            store_element(workspace.tile, j, lane, load_element(self.rows.x, i, j))

    @inline
    def prefetch_row(self, i: int) -> None:
        prefetch(self.rows.x, i)

    @inline
    def sample_parameters(self, source: int, target: int, rng: Generator) -> None:
        size = self.statistics.count[source]
        self.family.sample_component(
            self.posterior, source, size, self.parameters, target, rng, self.workspace
        )

    @inline
    def reflect_parameters(self, k: int, rng: Generator) -> None:
        self.family.reflect_component(
            self.posterior, k, self.statistics.count[k], self.parameters, rng, self.workspace
        )

    @inline
    def copy_parameters(self, source: int, target: int) -> None:
        self.parameters.copy_slot(source, self.parameters, target)

    @inner
    def compute_log_likelihood(self, workspace: Workspace, start: int, i: int) -> Lanes:
        family, x = self.family, self.rows.x
        if not self.is_incomplete(i):
            return family.compute_log_density(self.parameters, make_component_index(start), x, i, workspace)
        missing_count = self.rows.find_missing_indices(i, workspace.missing_indices)
        return -0.5 * family.compute_observed_deviance(self.parameters, start, x, i, missing_count, workspace)

    @inline
    def compute_tile_log_likelihood(self, workspace: Workspace, k: int, lanes: Span) -> Lanes:
        return self.family.compute_log_density(self.parameters, k, workspace.tile, lanes, workspace)

    @inline
    def is_incomplete(self, i: int) -> bool:
        return self.has_latent_values and self.rows.incomplete[np.uintp(i)]

    @inline
    def impute_row(self, workspace: Workspace, k: int, i: int, rng: Generator) -> None:
        missing_count = self.rows.find_missing_indices(i, workspace.missing_indices)
        self.family.impute_row(self.parameters, k, self.rows.x, i, missing_count, rng, workspace)

    @inline
    def sample_rounded_values(
        self, workspace: Workspace, labels: np.ndarray, start: int, stop: int, rng: Generator
    ) -> None:
        if len(self.rows.rounded_columns):
            sample_rounded_values(
                self.rows, labels, start, stop, self.family, self.parameters, rng, workspace
            )

    @inline
    def sample_hyperparameters(self, rng: Generator) -> None:
        sample_given_components(self, self.parameters, self.hyperprior, rng)

    @inline
    def sample_collapsed_hyperparameters(self, is_blocked: bool, rng: Generator) -> None:
        is_wide = not is_blocked and self.family.d > _WIDE_COLUMN_COUNT
        update_df_and_scale(
            self, self.hyperprior, _WIDE_DF_PROPOSAL_RATE if is_wide else _DF_PROPOSAL_RATE, rng
        )

    @inline
    def shift_hyperparameters(self, shifts: np.ndarray, sign: int) -> float:
        return shift_hyperparameters(self.family, self.hyperprior, shifts, sign)

    @inline
    def compute_log_hyperprior(self) -> float:
        return compute_log_hyperprior(self.family, self.hyperprior)

    @inner
    def write_hyperparameters(self, output: np.ndarray, draw: int, offset: int) -> int:
        family, prior = self.family, self.hyperprior
        for j in range(family.d * prior.learns_mean):
            output[draw, offset], offset = family.mean[0, j], offset + 1
        if prior.learns_kappa:
            output[draw, offset], offset = family.kappa, offset + 1
        if prior.learns_df:
            output[draw, offset], offset = family.df, offset + 1
        for j in range(len(family.diagonal) * prior.learns_scale):
            output[draw, offset], offset = family.scale[family.diagonal[j]], offset + 1
        return offset

    @inner
    def write_latent_values(self, output: np.ndarray, draw: int, offset: int) -> int:
        rows = self.rows
        for cell in rows.missing_cells:
            output[draw, offset], offset = rows.x[cell // self.family.d, cell % self.family.d], offset + 1
        for i in range(len(rows.x) if len(rows.rounded_columns) else 0):
            for j in rows.rounded_columns:
                output[draw, offset], offset = (rows.x[i, j] - rows.recorded[i, j]) / rows.step[j], offset + 1
        return offset

    def create_workspace(self) -> Workspace:
        return Workspace.empty(self.family.d, len(self.family.scale), self.family.dense, len(self.exponent))

    def get_state(self) -> dict[str, Any]:
        family = self.family
        scale = family.scale[family.diagonal]
        if family.dense and np.count_nonzero(family.scale) > len(scale):
            scale = np.zeros((family.d, family.d))
            scale[np.tril_indices(family.d)] = family.scale
            scale += np.tril(scale, -1).T
        state = {"mean": family.mean[0].copy(), "kappa": family.kappa, "df": family.df, "scale": scale}
        return state | ({"x": self.rows.x.copy()} if self.has_latent_values else {})

    def set_state(self, state: dict[str, Any]) -> None:
        if state.get("x") is not None:
            self.rows.x[:] = state["x"]
        set_hyperparameters(self.family, *map(state.get, ("mean", "kappa", "df", "scale")))

    def adopt_parameters(self, source: Self) -> None:
        for name in ("location", "factor", "log_determinant"):
            getattr(self.parameters, name)[:] = getattr(source.parameters, name)

    def get_parameters(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        """Return `means`, and `precision_roots` R, where RᵀR is the precision.

        R is lower triangular for full covariances. Otherwise it holds the inverse standard deviations,
        with one column if they are shared.
        """
        family, factor = self.family, self.parameters.factor[:, slots].T
        roots = np.sqrt(factor[:, family.diagonal])
        if family.dense:
            unit = np.zeros((len(slots), family.d, family.d))
            unit[:, *np.tril_indices(family.d)] = factor
            unit[:, *np.diag_indices(family.d)] = 1
            roots = roots[..., None] * unit
        return {"means": self.parameters.location[:, slots].T, "precision_roots": roots}
