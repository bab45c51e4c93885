"""What a likelihood provides: a compiled object for the moves, and a Python object for everything else.

Each component occupies a numbered *slot*. A *span* is a run of consecutive slots or rows, for which a
method returns one SIMD lane each (see `crp_pymc._numba.simd`).
"""

from typing import Any, Protocol, Self

import numpy as np

from crp_pymc._numba.simd import COMPONENT_WIDTH

# Slot 0 stays empty, so that its posterior is the prior of a new component.
PRIOR_SLOT = 0
# The last slots hold proposals.
SPARE_SLOTS = 8

type Lanes = Any
type Span = Any
type Workspace = Any
type Generator = np.random.Generator


def compute_slot_count(capacity: int) -> int:
    """Return the number of slots to allocate for `capacity` components."""
    # An odd number of cache lines per row keeps a slot's entries from evicting each other.
    return COMPONENT_WIDTH * (-(-(capacity + 1 + SPARE_SLOTS) // COMPONENT_WIDTH) | 1)


class CompiledLikelihood(Protocol):
    """One chain's rows, sufficient statistics, component parameters and hyperparameters, as a `Struct`.

    A method that takes a `workspace` may run on several threads at once, for different rows.

    Attributes
    ----------
    workspace
        The workspace of the chain's own thread.
    has_latent_values : bool
        Whether the statistics include sampled values, of missing or rounded cells.
    learns_hyperparameters : bool
        Whether `sample_hyperparameters` updates any, and so needs sampled parameters.
    """

    workspace: Workspace
    has_latent_values: bool
    learns_hyperparameters: bool

    # Sufficient statistics. After a change, a slot's collapsed densities need `update_posterior`.

    def add_row(self, k: int, i: int, sign: int) -> None:
        """Add row i to slot k, or with a `sign` of -1 remove it."""

    def add_slot(self, target: int, source: int) -> None:
        """Add the rows of slot `source` to slot `target`."""

    def clear_slot(self, k: int) -> None:
        """Remove every row from slot k."""

    def stage_row(self, workspace: Workspace, k: int, i: int, sign: int) -> None:
        """Like `add_row`, but deferred until `merge_staged_rows`."""

    def merge_staged_rows(self, workspace: Workspace, k: int) -> None:
        """Apply the changes that are staged for slot k, and reset them."""

    def update_posterior(self, k: int) -> None:
        """Recompute slot k's posterior from its statistics."""

    def update_all_posteriors(self) -> None:
        """Do so for all but the spare slots, also after a change of hyperparameters."""

    # Densities with the component parameters integrated out. Empty slots but the prior's give LOG_ZERO.

    def compute_log_predictive(self, slots: Span, i: int) -> Lanes:
        """Return the log density of row i as a new row of each slot."""

    def compute_leave_one_out(self, own_slot: int, slots: Span, i: int) -> Lanes:
        """Like `compute_log_predictive`, with row i excluded from `own_slot`, which holds it."""

    def compute_tile_log_predictive(self, k: int, lanes: Span) -> Lanes:
        """Return the log density of the rows in the tile of `self.workspace` as new rows of slot k."""

    def compute_log_marginal(self, k: int) -> float:
        """Return the log marginal likelihood of slot k's rows."""

    def compute_log_affinity(self, slots: Span, k: int) -> Lanes:
        """Return the log density of a typical row of slot k in each slot. It only guides proposals."""

    def load_tile(self, workspace: Workspace, lane: int, i: int) -> None:
        """Put row i in one lane of the workspace's tile."""

    def prefetch_row(self, i: int) -> None:
        """Hint that row i will soon be read."""

    # Explicit component parameters.

    def sample_parameters(self, source: int, target: int, rng: Generator) -> None:
        """Draw the parameters of slot `target` from the posterior of slot `source`."""

    def reflect_parameters(self, k: int, rng: Generator) -> None:
        """Move slot k's parameters so as to keep their posterior: to its opposite side, or by a new draw."""

    def copy_parameters(self, source: int, target: int) -> None:
        """Give slot `target` the parameters of slot `source`."""

    def compute_log_likelihood(self, workspace: Workspace, start: int, i: int) -> Lanes:
        """Return the log density of row i's observed cells in the span of slots from `start`."""

    def compute_tile_log_likelihood(self, workspace: Workspace, k: int, lanes: Span) -> Lanes:
        """Return the log density of the tile's rows in slot k, up to a constant for each row."""

    # Latent values, given the parameters. The caller updates the statistics.

    def is_incomplete(self, i: int) -> bool:
        """Return whether row i has imputed cells."""

    def impute_row(self, workspace: Workspace, k: int, i: int, rng: Generator) -> None:
        """Draw row i's missing cells from the component in slot k."""

    def sample_rounded_values(
        self, workspace: Workspace, labels: np.ndarray, start: int, stop: int, rng: Generator
    ) -> None:
        """Draw the true values of the rounded cells in rows `start` to `stop`."""

    # Hyperparameters.

    def sample_hyperparameters(self, rng: Generator) -> None:
        """Update them given the occupied slots' parameters. The posteriors are then out of date."""

    def sample_collapsed_hyperparameters(self, is_blocked: bool, rng: Generator) -> None:
        """Update them with the parameters integrated out. `is_blocked` sweeps afford fewer proposals."""

    def shift_hyperparameters(self, shifts: np.ndarray, sign: int) -> float:
        """Add `sign` times `shifts` to their unconstrained coordinates, and return the log Jacobian.

        The posteriors are then out of date.
        """

    def compute_log_hyperprior(self) -> float:
        """Return the log prior density of the learned ones, up to a constant."""

    # Recording. Each method fills row `draw` of `output` from column `offset`, and returns the next column.

    def write_hyperparameters(self, output: np.ndarray, draw: int, offset: int) -> int:
        """Record the learned hyperparameters."""

    def write_latent_values(self, output: np.ndarray, draw: int, offset: int) -> int:
        """Record the latent values."""

    # Called from Python.

    def create_workspace(self) -> Workspace:
        """Allocate the workspace of one shard."""

    def get_state(self) -> dict[str, Any]:
        """Return a copy of the hyperparameters and latent values, as numbers and arrays."""

    def set_state(self, state: dict[str, Any]) -> None:
        """Set the entries of `state` that belong to this likelihood."""

    def adopt_parameters(self, source: Self) -> None:
        """Copy every slot's sampled parameters from the same likelihood on other rows."""

    def get_parameters(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        """Return the sampled parameters of `slots`, each with a leading axis over them."""


class Likelihood(Protocol):
    """Some of a model's columns, with the prior of a component's parameters. It is immutable.

    Values are in the sampler's standardized units, unless a method says otherwise.
    """

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Each hyperparameter's fixed value or hyperprior."""

    @property
    def record_sizes(self) -> tuple[int, int]:
        """The numbers of values that `write_hyperparameters` and `write_latent_values` record."""

    @property
    def row_cost(self) -> float:
        """The approximate number of multiplications in one row's density under one component."""

    def allocate(self, slot_count: int) -> CompiledLikelihood:
        """Return a compiled likelihood with empty slots, and its fixed hyperparameters set."""

    def estimate_bytes(self, slot_count: int) -> float:
        """Return the approximate size of what `allocate` returns."""

    def read_records(self, hyperparameters: np.ndarray, latent_values: np.ndarray) -> dict[str, np.ndarray]:
        """Split recorded draws into named arrays, each with a leading axis over draws."""

    def compute_embedding(self) -> np.ndarray:
        """Return a finite vector for each row, in which k-means finds the initial partitions."""

    def create_initial_state(self, labels: np.ndarray, rng: Generator) -> dict[str, Any]:
        """Return learned hyperparameters and latent values under which `labels` are plausible."""

    def unconstrain_hyperparameters(self, draws: dict[str, np.ndarray]) -> np.ndarray:
        """Return the coordinates that `shift_hyperparameters` translates, with a row for each draw."""

    def standardize_initial_value(self, name: str, value: Any) -> Any:
        """Validate a user's initial value of a hyperparameter, and convert it from the data's units."""
