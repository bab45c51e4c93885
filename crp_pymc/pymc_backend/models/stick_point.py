"""Translate between the state of a `StickChain` and a point of the stick-breaking form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor
from pymc.blocking import PointType
from scipy.special import expit, logit

from crp_pymc.hyperpriors import is_learned
from crp_pymc.pymc_backend.distributions.sticks import compute_breaks
from crp_pymc.pymc_backend.likelihoods.registry import create_conjugate_parts
from crp_pymc.pymc_backend.models.forms import find_rounded_cells
from crp_pymc.sampling.chains.sticks import StickChain
from crp_pymc.sampling.truncation import get_stick_prior
from crp_pymc.specification.problem import Problem

_MIN_FRACTION = 1e-15


class StickPoint:
    """A state is what `Chain.get_state` returns. A point holds transformed variables."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.prior = problem, get_stick_prior(problem)
        self.parts = create_conjugate_parts(problem)
        self.dtype = pytensor.config.floatX
        self.rounded = find_rounded_cells(problem)
        self.steps = problem.step[self.rounded[1]]

    def read_state(self, point: PointType) -> dict[str, Any]:
        """Return the labels, the learned hyperparameters and any latent values."""
        problem, state = self.problem, {"labels": point["z"]}
        if is_learned(self.prior.alpha):
            state["alpha"] = np.exp(point["alpha_log__"])
        for part in self.parts:
            state |= part.read_hyperparameters(point)
        if problem.has_latent_values:
            x = state["x"] = problem.x.copy()
            if problem.missing[0].size:
                x[problem.missing] = point["x_unobserved_standardized__"]
            if problem.rounded.size:
                x[self.rounded] += self.steps * (expit(point["rounding_interval__"]) - 0.5)
        return state

    def write_hyperparameters(self, state: Mapping[str, Any]) -> dict[str, PointType]:
        """Return, for each learned hyperparameter, the entries of a point that determine it."""
        entries = {"alpha": {"alpha_log__": np.log(state["alpha"])}} if is_learned(self.prior.alpha) else {}
        for part in self.parts:
            entries |= part.write_hyperparameters(state)
        return entries

    def write_state(self, state: Mapping[str, Any]) -> PointType:
        """The inverse of `read_state`."""
        point: PointType = {}
        problem = self.problem
        for entries in self.write_hyperparameters(state).values():
            point |= entries
        if problem.missing[0].size:
            point["x_unobserved_standardized__"] = state["x"][problem.missing]
        if problem.rounded.size:
            fractions = 0.5 + (state["x"][self.rounded] - problem.x[self.rounded]) / self.steps
            point["rounding_interval__"] = logit(np.clip(fractions, _MIN_FRACTION, 1 - _MIN_FRACTION))
        return self._cast(point) | {"z": state["labels"].astype(np.int64)}

    def write_chain(self, chain: StickChain) -> PointType:
        """Return the whole point, with the sticks and the components."""
        state, parameters = chain.get_state(), chain.get_parameters()
        breaks = compute_breaks(chain.log_weights, state["alpha"], self.prior.discount)
        point = {"log_weights_breaks": breaks}
        for part in self.parts:
            point |= part.write_components(state, parameters, chain.rng)
        return self._cast(point) | self.write_state(state)

    def _cast(self, point: PointType) -> PointType:
        return {name: np.asarray(value, self.dtype) for name, value in point.items()}
