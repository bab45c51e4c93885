"""What results and posterior summaries need from a likelihood. `protocol` has what samplers need.

A model has a continuous part, a discrete part, or both. Given its component, a row's parts are independent,
so each part *adds* its log density to an `output` array. That has a row for each slot and at least as many
columns as there are data rows: the padding lets compiled code write whole spans, and may receive anything
finite. Slot 0 is a new component, and slots 1 to K are the occupied ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from crp_pymc.likelihoods.protocol import Generator, Likelihood


@dataclass(frozen=True)
class Variable:
    """How a sampled variable is stored: as ``offset + factor * value``, which is in the data's units.

    Attributes
    ----------
    dims : tuple of str
        Those after chain and draw. "obs" runs over the rows, "feature" over the continuous columns and
        "discrete_feature" over the discrete blocks. Any other name gets no coordinate.
    group : {"posterior", "partitions"}
        Whether every draw stores it, or only the draws that store their labels.
    offset, factor : float or array
        A `factor` of shape (1,) without `dims` marks a vector of length 1 that is stored as a number.
    bytes_per_draw : int
        What a variable of `partitions` takes from that group's memory budget.
    """

    dims: tuple[str, ...] = ()
    group: str = "posterior"
    offset: Any = 0
    factor: Any = 1
    bytes_per_draw: int = 0

    def convert_to_data_units(self, values: np.ndarray) -> np.ndarray:
        """Convert draws for storage."""
        if np.ndim(self.factor) == 0 and (self.offset, self.factor) == (0, 1):
            return values
        values = self.offset + self.factor * values
        return values[..., 0] if np.ndim(self.factor) > len(self.dims) else values

    def convert_to_model_units(self, values: Any) -> Any:
        """The inverse of `convert_to_data_units`."""
        if np.ndim(self.factor) > len(self.dims):
            values = np.asarray(values)[..., None]
        return (values - self.offset) / self.factor


@dataclass(frozen=True)
class Description:
    """A likelihood and its priors, in the data's units. Each value is a number, an array or a hyperprior.

    Attributes
    ----------
    title : str
    statements : list of str
        Such as ``"x[i] ~ Normal(mu[z[i]], Sigma[z[i]])"``.
    scalars : dict
        The hyperparameters that all columns share.
    by_column : dict of list
        The others, each with an entry for each column of this part.
    """

    title: str
    statements: list[str]
    scalars: dict[str, Any] = field(default_factory=dict)
    by_column: dict[str, list[Any]] = field(default_factory=dict)


class Components(Protocol):
    """One draw of some components' parameters, on some columns."""

    @property
    def means(self) -> np.ndarray:
        """Shape (components, columns)."""

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the covariances of pairs of these columns, shape (components, pairs)."""

    def draw_rows(self, counts: np.ndarray, rng: Generator) -> Any:
        """Draw ``counts[k]`` rows from each component k in turn."""

    def add_log_density(self, rows: Any, output: np.ndarray) -> None:
        """Add each component's log density of prepared `rows`, which have exactly these columns."""


class ComponentPosteriors(Protocol):
    """The posterior of each component's parameters, given one stored draw."""

    def load(self, slots: np.ndarray, state: Mapping[str, Any], weights: np.ndarray | None = None) -> None:
        """Condition on a draw, in place of the previous one.

        Parameters
        ----------
        slots : array of int32
            Each row's slot, from 1 to K without gaps. If it is empty, the result is the prior.
        state : mapping
            The fixed hyperparameters, each of `variables`, and as `x` the continuous columns with this
            draw's latent values.
        weights : array, optional
            How much each row counts in its component's statistics. Their sum in each is a whole number.
        """

    def add_log_predictive(self, rows: Any, output: np.ndarray) -> None:
        """Add each slot's log predictive density of the observed cells of prepared `rows`."""

    def add_leave_one_out(self, output: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Like `add_log_predictive` for the model's own rows, each excluded from its slot.

        The caller loads no `weights`, and ignores a singleton's entry for its own slot. If it gives the
        indices of some `rows`, their latent values may be taken as observed.
        """

    def sample_components(self, slots: np.ndarray, columns: np.ndarray | None, rng: Generator) -> Components:
        """Draw parameters from the posterior of each of `slots`, on `columns`, or on all if that is None."""


class LikelihoodPart(Likelihood, Protocol):
    """The continuous or the discrete columns of a model."""

    @property
    def variables(self) -> dict[str, Variable]:
        """What a result stores: the learned hyperparameters, and anything else that `load` needs."""

    @property
    def load_cost(self) -> float:
        """The approximate number of multiplications to load and use one draw."""

    def create_posteriors(self) -> ComponentPosteriors:
        """Return posteriors into which draws can be loaded."""

    def prepare_rows(self, rows: Any) -> Any:
        """Convert new rows, with NaN for missing cells, to the form in which many draws will score them."""

    def sample_prior(self, rng: Generator) -> dict[str, Any]:
        """Draw the variables of the `posterior` group from their priors."""

    def compute_subset_log_marginals(self) -> np.ndarray:
        """Return the log marginal likelihood of each subset of the rows, indexed by bit mask.

        It raises ValueError, with the remedy, unless the hyperparameters are fixed.
        """

    def describe(self) -> Description:
        """Return the model of this part."""


class ContinuousPrior(Protocol):
    """A base measure on standardized columns, with every default filled in."""

    @property
    def kind(self) -> str:
        """Its key in `registry.FAMILIES`, which stored results hold."""

    def serialize(self) -> dict[str, Any]:
        """Return it as JSON values, with `kind` under the key "family"."""

    @classmethod
    def deserialize(cls, entry: dict[str, Any]) -> Self:
        """The inverse of `serialize`."""


class Base(Protocol):
    """A base measure as a user states it, in the data's units."""

    @property
    def kind(self) -> str:
        """Its key in `registry.FAMILIES`."""

    @property
    def learns_scale(self) -> bool:
        """Whether components can shrink without bound, onto redundant columns or repeated rows."""

    @property
    def shares_units(self) -> bool:
        """Whether all columns must be standardized by the same spread."""

    def standardize(self, used: np.ndarray, center: np.ndarray, spread: np.ndarray) -> ContinuousPrior:
        """Express it on ``(values[:, used] - center) / spread``, where `used` is a mask."""
