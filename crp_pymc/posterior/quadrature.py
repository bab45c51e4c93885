"""Adaptive Gauss-Legendre quadrature of many one-dimensional densities at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

_NODES, _WEIGHTS = legendre.leggauss(8)
# Multiplying a panel's values by this gives the Legendre coefficients of their interpolant.
_TO_COEFFICIENTS = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1)).T
# On the two highest coefficients. The error of an integral is far smaller.
_TOLERANCE = 5e-4
_MAX_DEPTH = 45
_BISECTION_STEPS = 52

type Densities = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Panels(NamedTuple):
    """Intervals that tile the domain of each density, sorted by density and then by position.

    Attributes
    ----------
    owners : array of shape (panels,)
        The index of each panel's density.
    centers, radii : arrays of shape (panels,)
    values : array of shape (panels, nodes)
    """

    owners: np.ndarray
    centers: np.ndarray
    radii: np.ndarray
    values: np.ndarray

    @property
    def nodes(self) -> np.ndarray:
        """The points at which `values` were computed."""
        return self.centers[:, None] + self.radii[:, None] * _NODES

    def integrate(self, factors: np.ndarray | float = 1.0) -> np.ndarray:
        """Return the integral of each density times `factors`, which are given at `nodes`."""
        return np.bincount(self.owners, self.radii * ((self.values * factors) @ _WEIGHTS))

    def compute_cdf(self, point: float) -> np.ndarray:
        """Return each density's integral up to `point`."""
        offsets = np.clip((point - self.centers) / self.radii, -1, 1)
        return np.bincount(self.owners, _evaluate_polynomials(self._integrate_interpolants(), offsets))

    def invert_cdf(self, masses: np.ndarray) -> np.ndarray:
        """Return the point up to which each density's integral is its entry of `masses`."""
        cumulative = np.append(0, np.cumsum(self.radii * (self.values @ _WEIGHTS)))
        starts = np.searchsorted(self.owners, np.arange(len(masses) + 1))
        targets = cumulative[starts[:-1]] + masses
        indices = np.clip(np.searchsorted(cumulative, targets) - 1, starts[:-1], starts[1:] - 1)
        antiderivatives, offsets = self._integrate_interpolants()[indices], np.zeros(len(masses))
        for step in range(1, _BISECTION_STEPS):
            errors = cumulative[indices] + _evaluate_polynomials(antiderivatives, offsets) - targets
            offsets -= np.sign(errors) * 0.5**step
        return self.centers[indices] + self.radii[indices] * offsets

    def _integrate_interpolants(self) -> np.ndarray:
        return self.radii[:, None] * legendre.legint(self.values @ _TO_COEFFICIENTS, lbnd=-1, axis=1)


def _evaluate_polynomials(coefficients: np.ndarray, points: np.ndarray) -> np.ndarray:
    return legendre.legval(points, coefficients.T, tensor=False)


def build_panels(compute_densities: Densities, edges: np.ndarray, modes: np.ndarray) -> Panels:
    """Bisect the intervals between `edges` until polynomials fit densities whose integrals are at most 1.

    `compute_densities` takes the indices of densities, and a point for each. `modes` has a row for each
    density, with the locations of peaks that could fall between the nodes, and NaN as padding.
    """
    density_count, has_mode = len(modes), ~np.isnan(modes)
    peaks = np.zeros(modes.shape)
    peaks[has_mode] = compute_densities(np.nonzero(has_mode)[0], modes[has_mode])
    centers, radii = (
        np.tile(values / 2, density_count) for values in (edges[1:] + edges[:-1], np.diff(edges))
    )
    pending, finished = (
        Panels(np.arange(density_count).repeat(len(edges) - 1), centers, radii, np.empty(0)),
        [],
    )
    for depth in range(_MAX_DEPTH + 1):
        owners, centers, radii, _ = pending
        values = compute_densities(owners.repeat(len(_NODES)), pending.nodes.ravel()).reshape(len(owners), -1)
        errors = radii * np.abs(values @ _TO_COEFFICIENTS[:, -2:]).sum(axis=1)
        is_inside = np.abs(modes[owners] - centers[:, None]) <= radii[:, None]
        misses_peak = (peaks[owners] * is_inside).max(axis=1) > 2 * values.max(axis=1)
        is_split = ((errors > _TOLERANCE) | misses_peak) & (depth < _MAX_DEPTH)
        finished.append([field[~is_split] for field in (owners, centers, radii, values)])
        if not is_split.any():
            break
        halves = centers[is_split, None] + radii[is_split, None] * [-0.5, 0.5]
        pending = Panels(owners[is_split].repeat(2), halves.ravel(), radii[is_split].repeat(2) / 2, values)
    fields = [np.concatenate(parts) for parts in zip(*finished, strict=True)]
    order = np.lexsort((fields[1], fields[0]))
    return Panels(*(field[order] for field in fields))
