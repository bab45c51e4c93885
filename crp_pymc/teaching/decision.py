"""One decision of the collapsed Gibbs sampler, as its own kernels weigh it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from crp_pymc._numba.jit import kernel
from crp_pymc._numba.simd import COMPONENT_WIDTH, make_component_index
from crp_pymc._utils.validation import validate_integer
from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.mcmc.moves.collapsed_gibbs import compute_assignment_weights
from crp_pymc.mcmc.state import State
from crp_pymc.model import MixtureModel
from crp_pymc.results.reader import get_stored_partitions, iter_draws, read_problem
from crp_pymc.sampling.chains.collapsed import CRPChain
from crp_pymc.specification.hyperparameters import get_learned_hyperparameters
from crp_pymc.specification.problem import Problem
from crp_pymc.teaching.common import number_tables
from crp_pymc.teaching.decision_plot import plot_decision


@dataclass(frozen=True, eq=False, repr=False)
class GibbsDecision:
    """The result of `gibbs_decision`. It prints as its table.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each table at which others sit, and a last one, "new". `size` counts those others.
        `likelihood` is the row's predictive density there, in the data's units, and `log_likelihood` its
        log. `probability` is `prior_weight` times `likelihood`, normalised.
    row : int
        The position of the row that is being reseated.
    values : pandas.DataFrame
        The data, with the draw's true values for missing and rounded cells.
    tables : array of shape (n,)
        Each row's position in `table`. The row being reseated has that of "new" if it sat alone.
    """

    table: pd.DataFrame
    row: int
    values: pd.DataFrame
    tables: np.ndarray

    def plot(self) -> np.ndarray:
        """Draw the row among the others, in the first two columns, and the three factors for each table.

        Returns
        -------
        numpy.ndarray of matplotlib.axes.Axes
            Shape (4,).
        """
        return plot_decision(self)

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.4g}".format)


def gibbs_decision(source: MixtureModel | xr.DataTree, row: int, labels: Any = None) -> GibbsDecision:
    """Lift one row from its table, and weigh every table for it with the sampler's compiled kernels.

    Parameters
    ----------
    source : MixtureModel or xarray.DataTree
        A model with fixed hyperparameters and no missing cells, whose values are taken as exact; or any
        result, whose last stored draw gives the hyperparameters and the values.
    row : int
        The row's position, from 0.
    labels : array_like of shape (n,), optional
        Every row's current table. For a result, by default that draw's.

    Returns
    -------
    GibbsDecision
        With `.table` and `.plot()`.
    """
    problem, point = _read_source(source)
    if "scores" in point:
        raise ValueError(
            "gibbs_decision does not support FactorCovariance. Pass another `base` to the model."
        )
    if validate_integer("row", row, minimum=0) >= problem.n:
        raise ValueError(f"`row` is a position, so it must be less than {problem.n:,}, not {row:,}.")
    tables, names = number_tables(point.get("labels") if labels is None else labels, problem.n)
    chain = CRPChain(problem, np.random.default_rng(0))
    chain.set_state(**point | {"labels": tables})
    state = chain.state
    log_density, weight = np.zeros((2, len(state.partition.sizes)))
    new_weight = _compute_weights(state, int(row), log_density, weight)

    sizes = np.bincount(np.delete(tables, row), minlength=len(names))
    occupied = np.flatnonzero(sizes)
    slots = np.append(occupied + 1, PRIOR_SLOT)
    values = problem.center + problem.spread * point.get("x", problem.x)
    log_likelihood = log_density[slots] + problem.compute_log_jacobians(values[[row]])
    with np.errstate(over="ignore"):
        columns = {
            "size": np.append(sizes[occupied], 0),
            "prior_weight": np.append(sizes[occupied] + problem.partition.size_offset, new_weight),
            "likelihood": np.exp(log_likelihood),
            "log_likelihood": log_likelihood,
            "probability": weight[slots] / weight[slots].sum(),
        }
    table = pd.DataFrame(columns, index=pd.Index([*(names[t] for t in occupied), "new"], name="table"))
    frame = pd.DataFrame(values, problem.index, problem.columns)
    positions = np.where(sizes > 0, np.cumsum(sizes > 0) - 1, len(occupied))
    return GibbsDecision(table, int(row), frame, positions[tables])


def _read_source(source: Any) -> tuple[Problem, dict[str, Any]]:
    """Return the problem, and what a chain must load of its state."""
    if isinstance(source, MixtureModel):
        problem = source.problem
        if unknown := [
            *get_learned_hyperparameters(problem),
            *["missing cells"] * bool(problem.missing[0].size),
        ]:
            raise ValueError(
                f"A decision depends on what this model leaves open: {', '.join(unknown)}. Pass the result "
                "of model.sample_crp(), or a model with all of them fixed."
            )
        return problem, {}
    problem = read_problem(source)
    last = get_stored_partitions(source).isel(chain=[-1], draw=[-1])
    draw = next(iter_draws(source, problem, last))
    return problem, {"labels": draw.labels} | draw.state


@kernel
def _compute_weights(state: State, i: int, log_density: np.ndarray, weights: np.ndarray) -> float:
    """Write each slot's log density and Gibbs weight for row i. Return a new table's prior weight."""
    partition, likelihood = state.partition, state.likelihood
    state.recompute_statistics()
    likelihood.update_all_posteriors()
    for start in range(0, partition.slot_count, COMPONENT_WIDTH):
        slots = make_component_index(start)
        log_density[slots] = likelihood.compute_leave_one_out(int(partition.labels[i]), slots, i)
    own_weight, new_weight = partition.get_conditional_weights(i)
    current_slot, current_weight, _ = compute_assignment_weights(
        state, i, partition.weights, own_weight, new_weight, weights
    )
    weights[current_slot] = current_weight
    return new_weight
