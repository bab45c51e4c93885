"""The continuous and the discrete columns together. They are independent given a row's component."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crp_pymc._numba.jit import inline
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.protocol import CompiledLikelihood, Generator, Lanes, Likelihood, Span, Workspace


@dataclass(eq=False)
class ProductWorkspace(Struct):
    """A workspace for each part."""

    continuous: Workspace
    discrete: Workspace


@dataclass(eq=False)
class CompiledProduct(Struct):
    """An implementation of `CompiledLikelihood`. Only the continuous part has latent values."""

    continuous: CompiledLikelihood
    discrete: CompiledLikelihood
    workspace: ProductWorkspace
    has_latent_values: bool
    learns_hyperparameters: bool

    @inline
    def add_row(self, k: int, i: int, sign: int) -> None:
        self.continuous.add_row(k, i, sign)
        self.discrete.add_row(k, i, sign)

    @inline
    def add_slot(self, target: int, source: int) -> None:
        self.continuous.add_slot(target, source)
        self.discrete.add_slot(target, source)

    @inline
    def clear_slot(self, k: int) -> None:
        self.continuous.clear_slot(k)
        self.discrete.clear_slot(k)

    @inline
    def stage_row(self, workspace: ProductWorkspace, k: int, i: int, sign: int) -> None:
        self.continuous.stage_row(workspace.continuous, k, i, sign)
        self.discrete.stage_row(workspace.discrete, k, i, sign)

    @inline
    def merge_staged_rows(self, workspace: ProductWorkspace, k: int) -> None:
        self.continuous.merge_staged_rows(workspace.continuous, k)
        self.discrete.merge_staged_rows(workspace.discrete, k)

    @inline
    def update_posterior(self, k: int) -> None:
        self.continuous.update_posterior(k)
        self.discrete.update_posterior(k)

    @inline
    def update_all_posteriors(self) -> None:
        self.continuous.update_all_posteriors()
        self.discrete.update_all_posteriors()

    @inline
    def compute_log_predictive(self, slots: Span, i: int) -> Lanes:
        log_density = self.continuous.compute_log_predictive(slots, i)
        return log_density + self.discrete.compute_log_predictive(slots, i)

    @inline
    def compute_leave_one_out(self, own_slot: int, slots: Span, i: int) -> Lanes:
        log_density = self.continuous.compute_leave_one_out(own_slot, slots, i)
        return log_density + self.discrete.compute_leave_one_out(own_slot, slots, i)

    @inline
    def compute_tile_log_predictive(self, k: int, lanes: Span) -> Lanes:
        log_density = self.continuous.compute_tile_log_predictive(k, lanes)
        return log_density + self.discrete.compute_tile_log_predictive(k, lanes)

    @inline
    def compute_log_marginal(self, k: int) -> float:
        return self.continuous.compute_log_marginal(k) + self.discrete.compute_log_marginal(k)

    @inline
    def compute_log_affinity(self, slots: Span, k: int) -> Lanes:
        log_density = self.continuous.compute_log_affinity(slots, k)
        return log_density + self.discrete.compute_log_affinity(slots, k)

    @inline
    def load_tile(self, workspace: ProductWorkspace, lane: int, i: int) -> None:
        self.continuous.load_tile(workspace.continuous, lane, i)
        self.discrete.load_tile(workspace.discrete, lane, i)

    @inline
    def prefetch_row(self, i: int) -> None:
        self.continuous.prefetch_row(i)
        self.discrete.prefetch_row(i)

    @inline
    def sample_parameters(self, source: int, target: int, rng: Generator) -> None:
        self.continuous.sample_parameters(source, target, rng)
        self.discrete.sample_parameters(source, target, rng)

    @inline
    def reflect_parameters(self, k: int, rng: Generator) -> None:
        self.continuous.reflect_parameters(k, rng)
        self.discrete.reflect_parameters(k, rng)

    @inline
    def copy_parameters(self, source: int, target: int) -> None:
        self.continuous.copy_parameters(source, target)
        self.discrete.copy_parameters(source, target)

    @inline
    def compute_log_likelihood(self, workspace: ProductWorkspace, start: int, i: int) -> Lanes:
        log_density = self.continuous.compute_log_likelihood(workspace.continuous, start, i)
        return log_density + self.discrete.compute_log_likelihood(workspace.discrete, start, i)

    @inline
    def compute_tile_log_likelihood(self, workspace: ProductWorkspace, k: int, lanes: Span) -> Lanes:
        log_density = self.continuous.compute_tile_log_likelihood(workspace.continuous, k, lanes)
        return log_density + self.discrete.compute_tile_log_likelihood(workspace.discrete, k, lanes)

    @inline
    def is_incomplete(self, i: int) -> bool:
        return self.continuous.is_incomplete(i)

    @inline
    def impute_row(self, workspace: ProductWorkspace, k: int, i: int, rng: Generator) -> None:
        self.continuous.impute_row(workspace.continuous, k, i, rng)

    @inline
    def sample_rounded_values(
        self, workspace: ProductWorkspace, labels: np.ndarray, start: int, stop: int, rng: Generator
    ) -> None:
        self.continuous.sample_rounded_values(workspace.continuous, labels, start, stop, rng)

    @inline
    def sample_hyperparameters(self, rng: Generator) -> None:
        self.continuous.sample_hyperparameters(rng)
        self.discrete.sample_hyperparameters(rng)

    @inline
    def sample_collapsed_hyperparameters(self, is_blocked: bool, rng: Generator) -> None:
        self.continuous.sample_collapsed_hyperparameters(is_blocked, rng)
        self.discrete.sample_collapsed_hyperparameters(is_blocked, rng)

    @inline
    def shift_hyperparameters(self, shifts: np.ndarray, sign: int) -> float:
        return self.continuous.shift_hyperparameters(shifts, sign)

    @inline
    def compute_log_hyperprior(self) -> float:
        return self.continuous.compute_log_hyperprior() + self.discrete.compute_log_hyperprior()

    @inline
    def write_hyperparameters(self, output: np.ndarray, draw: int, offset: int) -> int:
        offset = self.continuous.write_hyperparameters(output, draw, offset)
        return self.discrete.write_hyperparameters(output, draw, offset)

    @inline
    def write_latent_values(self, output: np.ndarray, draw: int, offset: int) -> int:
        return self.continuous.write_latent_values(output, draw, offset)

    def create_workspace(self) -> ProductWorkspace:
        return ProductWorkspace(self.continuous.create_workspace(), self.discrete.create_workspace())

    def get_state(self) -> dict[str, Any]:
        return self.continuous.get_state() | self.discrete.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.continuous.set_state(state)
        self.discrete.set_state(state)

    def adopt_parameters(self, source: Self) -> None:
        self.continuous.adopt_parameters(source.continuous)
        self.discrete.adopt_parameters(source.discrete)

    def get_parameters(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        return self.continuous.get_parameters(slots) | self.discrete.get_parameters(slots)


@dataclass(frozen=True, eq=False)
class ProductLikelihood:
    """An implementation of `Likelihood`. A model with only one of the parts uses that part directly."""

    continuous: Likelihood
    discrete: Likelihood

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return self.continuous.hyperparameters | self.discrete.hyperparameters

    @property
    def record_sizes(self) -> tuple[int, int]:
        hyperparameter_count, latent_count = self.continuous.record_sizes
        return hyperparameter_count + self.discrete.record_sizes[0], latent_count

    @property
    def row_cost(self) -> float:
        return self.continuous.row_cost + self.discrete.row_cost

    def allocate(self, slot_count: int) -> CompiledProduct:
        continuous, discrete = self.continuous.allocate(slot_count), self.discrete.allocate(slot_count)
        workspace = ProductWorkspace(continuous.workspace, discrete.workspace)
        learns_hyperparameters = continuous.learns_hyperparameters or discrete.learns_hyperparameters
        return CompiledProduct(
            continuous, discrete, workspace, continuous.has_latent_values, learns_hyperparameters
        )

    def estimate_bytes(self, slot_count: int) -> float:
        return self.continuous.estimate_bytes(slot_count) + self.discrete.estimate_bytes(slot_count)

    def read_records(self, hyperparameters: np.ndarray, latent_values: np.ndarray) -> dict[str, np.ndarray]:
        continuous, discrete = np.split(hyperparameters, [self.continuous.record_sizes[0]], axis=1)
        draws = self.continuous.read_records(continuous, latent_values)
        return draws | self.discrete.read_records(discrete, latent_values[:, :0])

    def compute_embedding(self) -> np.ndarray:
        return np.hstack([self.continuous.compute_embedding(), self.discrete.compute_embedding()])

    def create_initial_state(self, labels: np.ndarray, rng: Generator) -> dict[str, Any]:
        state = self.continuous.create_initial_state(labels, rng)
        return state | self.discrete.create_initial_state(labels, rng)

    def unconstrain_hyperparameters(self, draws: dict[str, np.ndarray]) -> np.ndarray:
        return self.continuous.unconstrain_hyperparameters(draws)

    def standardize_initial_value(self, name: str, value: Any) -> Any:
        part = self.continuous if name in self.continuous.hyperparameters else self.discrete
        return part.standardize_initial_value(name, value)
