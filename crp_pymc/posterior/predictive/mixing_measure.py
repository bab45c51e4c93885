"""Draws of the random mixing measure, given one draw of the partition.

Given K occupied components, their weights and that of the unoccupied remainder are Dirichlet. The
remainder breaks into sticks Beta(1 - discount, strength + j * discount) for j = 1, 2, ..., each with a
component from the base measure (Pitman 1996, corollary 20). A finite mixture has a discount of -gamma.
"""

from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np

from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.likelihoods.summaries import Components
from crp_pymc.partitions.priors import FiniteMixture
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosterior
from crp_pymc.specification.problem import CONTINUOUS

_NEGLIGIBLE_WEIGHT = 1e-3
_MAX_STICKS = 64


class MixingMeasure:
    """One draw of the weights, from which components and rows can be drawn.

    Attributes
    ----------
    weights : array of shape (K + 1,)
        By slot, so that the unoccupied remainder comes first.
    """

    def __init__(self, posterior: ConditionalPosterior, rng: np.random.Generator) -> None:
        prior, self._posterior, self._rng = posterior.problem.partition, posterior, rng
        self._discount = -prior.size_offset
        if not isinstance(prior, FiniteMixture):
            self._strength = prior.compute_new_component_weight(
                len(posterior.slots) + 1, posterior.k, posterior.draw.state["alpha"]
            )
        elif posterior.k:
            components = prior.draw_components(len(posterior.slots), np.array([posterior.k]), rng)[0]
            self._strength = prior.gamma * (components - posterior.k)
        else:
            self._strength = prior.gamma * (1 + rng.poisson(prior.rate))
        masses = rng.standard_gamma(np.concatenate([[self._strength], posterior.compute_occupied_weights()]))
        self.weights = masses / masses.sum() if masses.any() else np.eye(len(masses))[-1]

    def sample_components(self, columns: np.ndarray) -> Components:
        """Draw the occupied components' parameters on some of the continuous columns."""
        return self.sample_parts(columns, names=[CONTINUOUS])[CONTINUOUS]

    def sample_parts(
        self, columns: np.ndarray | None = None, new_count: int = 0, names: Iterable[str] | None = None
    ) -> dict[str, Components]:
        """Draw the occupied components and `new_count` new ones, in the parts with these `names` or in all.

        `columns` selects some of the continuous columns.
        """
        slots = np.concatenate([np.arange(1, self._posterior.k + 1), np.full(new_count, PRIOR_SLOT)])
        parts = self._posterior.get_parts()
        return {
            name: parts[name].sample_components(slots, columns, self._rng)
            for name in (parts if names is None else names)
        }

    def sample_atom_weights(self) -> np.ndarray:
        """Return weights that sum to 1: those of the occupied components, and then those of new ones.

        The remainder after the last stick goes to as many equal atoms as match its variance, up to a
        limit. The mean of the measure is exact either way.
        """
        sticks, remaining = [], 1.0
        for fraction in self._iter_stick_fractions():
            sticks.append(remaining * fraction)
            remaining *= 1 - fraction
            if remaining < _NEGLIGIBLE_WEIGHT or len(sticks) == _MAX_STICKS:
                break
        atom_count = (1 + self._strength + len(sticks) * self._discount) / (1 - self._discount)
        atom_count = int(np.clip(atom_count, 1, _MAX_STICKS))
        new_weights = self.weights[PRIOR_SLOT] * np.array(sticks + [remaining / atom_count] * atom_count)
        return np.concatenate([self.weights[1:], new_weights[new_weights > 0]])

    def draw_rows(self, row_count: int, is_rounded: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Draw the cells of new rows, without truncation, and their slots, which past K are new."""
        remaining, *counts = self._rng.multinomial(row_count, self.weights)
        fractions = self._iter_stick_fractions()
        # Sticks come in size-biased order, so the next one is the component of the next unassigned row.
        while remaining:
            counts.append(1 + self._rng.binomial(remaining - 1, next(fractions)))
            remaining -= counts[-1]
        parts = self.sample_parts(new_count=len(counts) - self._posterior.k)
        rows = {name: components.draw_rows(np.array(counts), self._rng) for name, components in parts.items()}
        cells, order = self._posterior.problem.decode_rows(rows, is_rounded), self._rng.permutation(row_count)
        return cells[order], np.repeat(np.arange(1, len(counts) + 1), counts)[order]

    def _iter_stick_fractions(self) -> Iterator[float]:
        for j in count(1):
            rest = self._strength + j * self._discount
            # A finite mixture's last component takes all that is left, whatever the rounding error.
            yield self._rng.beta(1 - self._discount, rest) if rest > max(0, -self._discount / 2) else 1.0
