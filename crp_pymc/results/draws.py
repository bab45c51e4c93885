"""Convert recorded variables to one state of a chain after another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from crp_pymc.likelihoods.summaries import Variable
from crp_pymc.specification.hyperparameters import get_fixed_hyperparameters
from crp_pymc.specification.problem import Problem


@dataclass(frozen=True)
class Draw:
    """One stored state of a chain, in standardized units.

    Attributes
    ----------
    labels : array of shape (n,)
        As stored: they may have gaps, and their order means nothing.
    state : dict
        Each hyperparameter, whether fixed or learned, and any other stored variable. `x` holds the
        continuous columns, with this draw's true values for missing and rounded cells.
    """

    labels: np.ndarray
    state: dict[str, Any]


def list_variables(problem: Problem) -> dict[str, Variable]:
    """Return every variable but the labels that a state consists of."""
    variables, columns = problem.variables, problem.missing[1]
    if "alpha" not in get_fixed_hyperparameters(problem) and hasattr(problem.partition, "alpha"):
        variables["alpha"] = Variable()
    if columns.size:
        variables["imputed"] = Variable(
            ("cell",), "partitions", problem.center[columns], problem.spread[columns]
        )
    if problem.rounded.size:
        variables["rounding"] = Variable(("obs", "rounded_column"), "partitions")
    return variables


def iter_states(problem: Problem, labels: np.ndarray, arrays: Mapping[str, np.ndarray]) -> Iterator[Draw]:
    """Yield the draws of standardized arrays with leading (chain, draw) axes, chain by chain."""
    fixed = get_fixed_hyperparameters(problem)
    for index in np.ndindex(labels.shape[:2]):
        state = fixed | {name: array[index] for name, array in arrays.items()}
        state["x"] = x = problem.x.copy() if problem.has_latent_values else problem.x
        if "rounding" in state:
            x[:, problem.rounded] += state.pop("rounding") * problem.step[problem.rounded]
        if "imputed" in state:
            x[problem.missing] = state.pop("imputed")
        yield Draw(labels[index], state)
