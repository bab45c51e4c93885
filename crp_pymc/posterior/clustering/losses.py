"""Distances between partitions.

Both have the form ``(sum f(a) + sum f(b) - 2 sum f(ab)) / normalizer(n)``, where a and b run over the two
partitions' cluster sizes and ab over the sizes of their intersections (Wade & Ghahramani 2018).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Loss:
    """A distance between partitions.

    Attributes
    ----------
    title : str
    term : callable
        The function f of a size. It is 0 at sizes 0 and 1.
    normalizer : callable
        Of the number of rows.
    fixed_point_scale : int
        The search stores f times this, as an integer, so that its sums are exact in any order.
    """

    title: str
    term: Callable[[np.ndarray], np.ndarray]
    normalizer: Callable[[int], float]
    fixed_point_scale: int

    def tabulate_terms(self, n: int) -> np.ndarray:
        """Return f in fixed point, for sizes 0 to n + 1."""
        return np.rint(self.fixed_point_scale * self.term(np.arange(n + 2))).astype(np.int64)


def _compute_entropy_term(size: np.ndarray) -> np.ndarray:
    return size * np.log2(np.maximum(size, 1))


def _count_pairs(size: np.ndarray) -> np.ndarray:
    return size * (size - 1.0) / 2


def _halve_square(n: int) -> float:
    return n * n / 2


# Named functions, so that a `Clustering` can be pickled.
LOSSES = {
    "vi": Loss("variation of information", _compute_entropy_term, float, 2**22),
    "binder": Loss("Binder loss", _count_pairs, _halve_square, 1),
}


def find_loss(name: Any) -> Loss:
    """Return the loss called `name`."""
    if not isinstance(name, str) or name not in LOSSES:
        raise ValueError(f'`loss` must be "vi" or "binder", not {name!r}.')
    return LOSSES[name]
