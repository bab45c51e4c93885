"""What `to_pymc` needs of a likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from pymc.blocking import PointType

from crp_pymc.pymc_backend.graphs import Tensor


class Term(NamedTuple):
    """A collapsed or explicit block, its parameters, and the deterministics that only summarize them."""

    block: Any
    params: Sequence[Tensor]
    summaries: Sequence[Tensor] = ()


class Part(Protocol):
    """The PyMC side of one of a problem's likelihoods. It is constructed from the `Problem`.

    It suffices for the marginal form.
    """

    @property
    def columns(self) -> Sequence[str]:
        """The names of its columns of the variable `x`."""

    @property
    def values(self) -> np.ndarray:
        """Those columns. PyMC makes each NaN a free variable."""

    def add_explicit(self, stick_count: int) -> Term:
        """Add the hyperparameters and each stick's component to the current model."""


@runtime_checkable
class LatentPart(Part, Protocol):
    """A part whose likelihood stores variables beside each partition."""

    @property
    def required_variables(self) -> Sequence[str]:
        """The names of the model's variables that `convert_draws` reads."""

    def convert_draws(
        self, draws: Mapping[str, np.ndarray], partitions: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return the stored variables, standardized. Those that the model integrates out are drawn here."""


@runtime_checkable
class ConjugatePart(Part, Protocol):
    """A part whose components can be integrated out, which the forms with labels need.

    A *state* holds what `Chain.get_state` returns, in standardized units. A *point* holds the model's
    transformed variables, by name.
    """

    def add_collapsed(self) -> Term:
        """Add the hyperparameters to the current model."""

    def read_hyperparameters(self, point: PointType) -> dict[str, Any]:
        """Return the learned hyperparameters, as entries of a state."""

    def write_hyperparameters(self, state: Mapping[str, Any]) -> dict[str, PointType]:
        """Return, for each learned hyperparameter, the entries of a point that determine it."""

    def write_components(
        self, state: Mapping[str, Any], parameters: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> PointType:
        """Return the entries of a point at which the components have a chain's `parameters`."""
