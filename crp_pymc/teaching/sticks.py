"""Simulate the stick-breaking process, and assign customers to its pieces."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from crp_pymc._utils.seeding import create_generator
from crp_pymc._utils.validation import validate_integer
from crp_pymc.partitions.priors import StickBreakingPrior
from crp_pymc.plots.common import get_foreground_color, get_or_create_axes, get_series_color
from crp_pymc.teaching.common import convert_to_prior

MAX_PIECES = 10**6
_INITIAL_BATCH_SIZE = 32
_MAX_DRAWN_PIECES = 500
_MIN_LABELED_WEIGHT = 0.025


@dataclass(frozen=True, eq=False)
class BrokenStick:
    """One draw from `simulate_sticks`.

    Attributes
    ----------
    alpha : float
        The concentration, drawn from its prior if it has one.
    weights : array
        The lengths of the pieces, in the order in which they broke off, up to the last that is occupied.
        The rest of 1 is still unbroken.
    positions : array of shape (n,)
        Where in [0, 1) each customer landed.
    labels : array of shape (n,)
        The piece on which each landed. Some pieces may be empty.
    """

    alpha: float
    weights: np.ndarray
    positions: np.ndarray
    labels: np.ndarray

    @property
    def n_clusters(self) -> int:
        """K, the number of occupied pieces."""
        return len(np.unique(self.labels))

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the stick, with the customers above it. Empty pieces are pale.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        if ax is None:
            ax = get_or_create_axes(None)
            ax.get_figure(root=True).set_size_inches(8, 1.8)  # type: ignore[union-attr]
        starts = np.cumsum(self.weights) - self.weights
        for piece in np.argsort(-self.weights)[:_MAX_DRAWN_PIECES]:
            start, weight, opacity = starts[piece], self.weights[piece], 1 if piece in self.labels else 0.3
            ax.barh(0, weight, 1, start, color=get_series_color(piece), alpha=opacity, linewidth=0)
            if weight > _MIN_LABELED_WEIGHT:
                ax.text(
                    start + weight / 2, 0, str(piece), ha="center", va="center", color=get_foreground_color()
                )
        broken_length = self.weights.sum()
        ax.barh(
            0,
            1 - broken_length,
            1,
            broken_length,
            fill=False,
            hatch="///",
            edgecolor=get_foreground_color(),
            linewidth=0,
        )
        ax.vlines(self.positions, 0.6, 1.0, color=get_foreground_color(), linewidth=0.7)
        title = f"alpha = {self.alpha:.3g}: {len(self.labels):,} customers on {self.n_clusters} of the pieces"
        ax.set(xlim=(0, 1), ylim=(-0.5, 1.1), xlabel="position on the stick", title=title)
        ax.set_yticks([0, 0.8], ["pieces", "customers"])
        ax.grid(False)
        return ax


def simulate_sticks(prior: Any, n: int, random_seed: Any = None) -> BrokenStick:
    """Drop n customers uniformly on a stick of length 1, and break it until each lies on a piece.

    Nothing is truncated, so the partition has the same distribution as that of ``prior.simulate(n)``.

    Parameters
    ----------
    prior : float, DirichletProcess or PitmanYor
        A number is the alpha of a Dirichlet process.
    n : int
        The number of customers.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    BrokenStick
        With `.weights`, `.labels` and `.plot()`.
    """
    prior, rng = convert_to_prior(prior), create_generator(random_seed)
    if not isinstance(prior, StickBreakingPrior):
        raise ValueError("FiniteMixture has no stick-breaking form. Use its simulate method instead.")
    alpha, positions = prior.draw_alpha(rng), rng.random(validate_integer("n", n))
    fractions, remaining = np.empty(0), np.ones(1)
    while 1 - remaining[-1] <= positions.max():
        if len(fractions) > MAX_PIECES:
            raise ValueError(
                f"These customers need more than {MAX_PIECES:,} pieces. Lower alpha or the discount, or "
                "use the prior's simulate method, which makes only the occupied tables."
            )
        # Break k takes a fraction Beta(1 - discount, alpha + k * discount) of the remaining length.
        k = len(fractions) + 1 + np.arange(max(len(fractions), _INITIAL_BATCH_SIZE))
        beta_shape = np.maximum(alpha + k * prior.discount, np.finfo(float).tiny)
        fractions = np.append(fractions, rng.beta(1 - prior.discount, beta_shape))
        remaining = np.append(1.0, np.cumprod(1 - fractions))
    labels = np.searchsorted(1 - remaining[1:], positions, side="right")
    return BrokenStick(alpha, (fractions * remaining[:-1])[: labels.max() + 1], positions, labels)
