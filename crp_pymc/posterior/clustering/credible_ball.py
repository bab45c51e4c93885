"""The credible ball around a partition (Wade & Ghahramani 2018)."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Bound:
    """A sampled partition at the edge of a credible ball.

    Attributes
    ----------
    labels : array of shape (n,)
        0 is the largest cluster.
    n_clusters : int
    distance : float
        From the ball's center.
    """

    labels: np.ndarray = field(repr=False)
    n_clusters: int
    distance: float


@dataclass(frozen=True, eq=False)
class CredibleBall:
    """The smallest ball around the estimate that holds a given posterior probability.

    Attributes
    ----------
    prob : float
    radius : float
        In the units of the estimate's loss.
    horizontal : Bound
        The draw in the ball that is farthest from the estimate.
    upper, lower : Bound
        The vertical bounds: the farthest of the ball's draws with the fewest clusters (upper, as it is
        the coarsest), and of those with the most.
    """

    prob: float
    radius: float
    horizontal: Bound
    upper: Bound
    lower: Bound


def find_bounding_draws(distances: np.ndarray, k: np.ndarray, prob: float) -> list[int]:
    """Return the indices of the draws that are the horizontal, upper and lower bounds."""
    inside = distances <= np.quantile(distances, prob, method="inverted_cdf")
    masks = inside, inside & (k == k[inside].min()), inside & (k == k[inside].max())
    return [int(np.where(mask, distances, -1).argmax()) for mask in masks]
