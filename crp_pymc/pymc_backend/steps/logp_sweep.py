"""Gibbs sampling of labels through a model's logp, for models that the compiled moves cannot take."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import PointType

from crp_pymc.pymc_backend.graphs import Tensor


class LogpSweep:
    """Redraw each row's label in turn, with one evaluation of the model's logp for each candidate.

    A term such as ``mu[z]`` can distinguish labels, so each partition's probability is divided equally among
    its labelings. A new component then takes each unused label with the same prior probability, and one
    of them, chosen at random, represents all (Neal 2000, algorithm 8 with m = 1).
    """

    def __init__(
        self, model: pm.Model, z: Tensor, point: PointType, sweeps: int, compile_kwargs: dict[str, Any]
    ) -> None:
        self.name, self.value_names, self.sweeps = z.name, [v.name for v in model.value_vars], sweeps
        options = {"inputs": model.value_vars, "point_fn": False, "on_unused_input": "ignore"}
        self.logp = model.compile_fn(model.logp(), **options | compile_kwargs)
        # The first call compiles, which must happen once and before the chains fork.
        self.logp(*self._get_arguments(point))

    def _get_arguments(self, point: PointType) -> list[np.ndarray]:
        return [point[name] for name in self.value_names]

    def __call__(self, point: PointType, rng: np.random.Generator) -> tuple[PointType, float]:
        """Return the point after the sweeps, and its logp."""
        z = point[self.name].copy()
        point = point | {self.name: z}
        arguments, sizes = self._get_arguments(point), np.bincount(z, minlength=len(z))
        current_logp = float(self.logp(*arguments))
        for row in np.tile(np.arange(len(z)), self.sweeps):
            current_label = z[row]
            sizes[current_label] -= 1
            unused = current_label if sizes[current_label] == 0 else rng.choice(np.flatnonzero(sizes == 0))
            candidates = np.append(np.flatnonzero(sizes), unused)
            scores = np.empty(len(candidates))
            for i, label in enumerate(candidates):
                z[row] = label
                scores[i] = current_logp if label == current_label else self.logp(*arguments)
            chosen = np.nanargmax(scores + rng.gumbel(size=len(scores)))
            z[row], current_logp = candidates[chosen], scores[chosen]
            sizes[z[row]] += 1
        return point, current_logp
