"""The compiled CRP moves, for labels that only one collapsed likelihood depends on."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import PointType

from crp_pymc.pymc_backend.distributions.collapsed_mixture import CollapsedMixtureRV
from crp_pymc.pymc_backend.distributions.numpy_rv import get_parameters
from crp_pymc.pymc_backend.distributions.transforms import Standardized
from crp_pymc.pymc_backend.graphs import Tensor, create_interpreted_function
from crp_pymc.pymc_backend.models.dependence import (
    find_dependent_terms,
    get_distribution_and_value,
)
from crp_pymc.pymc_backend.steps.chain_step import choose_sweep_count, create_random_state
from crp_pymc.sampling.chains.collapsed import CRPChain
from crp_pymc.specification.problem import Problem

_NO_CONTINUOUS_COLUMNS: dict[str, Any] = {"columns": (), "input_columns": (), "base": None}
_NO_CONTINUOUS_COLUMNS |= dict.fromkeys(("center", "spread", "resolution"), np.zeros(0))


class CollapsedSweep:
    """Run `CRPChain` with every hyperparameter fixed at its value in the current point."""

    def __init__(
        self, model: pm.Model, z: Tensor, likelihood: Tensor, point: PointType, sweeps: int | None
    ) -> None:
        distribution, value = get_distribution_and_value(model, likelihood)
        self.name, self.partition_op, self.mixture_op = z.name, z.owner.op, distribution.owner.op
        params = get_parameters(distribution)
        block_params = params[self.mixture_op.leading_count :]
        inputs = model.replace_rvs_by_values([value, params[1], pt.stack(get_parameters(z)), *block_params])
        self.value_names = [v.name for v in model.value_vars]
        self.inputs = create_interpreted_function(model.value_vars, inputs)
        self._find_missing_cells(model, likelihood)

        chain, _ = self._create_chain(point, np.random.default_rng(0))
        self.sweeps = sweeps or choose_sweep_count(chain, minimum=2, maximum=20)
        # This compiles, which must happen once and before the chains fork.
        chain.advance(1)

    def _find_missing_cells(self, model: pm.Model, likelihood: Tensor) -> None:
        """Let the moves redraw missing cells, since values left to NUTS would keep a row in its component."""
        self.missing, cells = None, likelihood.owner.outputs[1]
        if isinstance(likelihood.owner.op, CollapsedMixtureRV) or find_dependent_terms(model, cells):
            return
        self.transform = model.rvs_to_transforms[cells]
        if isinstance(self.transform, Standardized | None):
            mask = likelihood.owner.inputs[1].data
            self.missing, self.missing_name = mask.reshape(len(mask), -1), model.rvs_to_values[cells].name

    def _create_chain(self, point: PointType, rng: np.random.Generator) -> tuple[CRPChain, np.ndarray]:
        value, loc, partition_params, *params = self.inputs(*(point[v] for v in self.value_names))
        n, fields = len(value), dict(_NO_CONTINUOUS_COLUMNS)
        loc = loc.reshape(n, -1)
        values = value.reshape(n, -1) - loc
        x = values if self.missing is None else np.where(self.missing, np.nan, values)
        padded = [None] * self.mixture_op.leading_count + params
        for block, columns, block_params in self.mixture_op.iter_blocks(padded):
            fields |= block.get_problem_fields(x[:, columns], *block_params)
        partition = self.partition_op.get_prior(*partition_params)
        fields.setdefault("values", x[:, :0])
        problem = Problem(named=False, index=pd.RangeIndex(n), partition=partition, **fields)
        chain = CRPChain(problem, rng)
        chain.set_state(labels=point[self.name], x=problem.standardize(values[:, : problem.d]))
        return chain, loc[:, : problem.d]

    def draw_initial_labels(self, point: PointType, rng: np.random.Generator) -> np.ndarray:
        """Return initial labels that differ from chain to chain."""
        return create_random_state(self._create_chain(point, rng)[0].problem, rng)["labels"]

    def __call__(self, point: PointType, rng: np.random.Generator) -> tuple[PointType, float]:
        """Return the point after the sweeps, and the log density of its partition and its values."""
        chain, loc = self._create_chain(point, rng)
        problem = chain.problem
        chain.advance(self.sweeps)
        lp = chain.compute_log_joint() - problem.n * np.log(problem.spread).sum()
        state = chain.get_state()
        updates: dict[str, Any] = {self.name: np.unique(state["labels"], return_inverse=True)[1]}
        if self.missing is not None:
            cells = (loc + problem.center + problem.spread * state["x"])[self.missing[:, : problem.d]]
            cells = self.transform.standardize(cells) if self.transform else cells
            updates[self.missing_name] = cells.astype(point[self.missing_name].dtype)
        return point | updates, lp
