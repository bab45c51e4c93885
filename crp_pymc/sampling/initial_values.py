"""Validate a user's `initvals`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from crp_pymc._utils.validation import validate_finite
from crp_pymc.specification.hyperparameters import get_learned_hyperparameters
from crp_pymc.specification.problem import Problem


def read_initvals(
    problem: Problem, initvals: Any, chain_count: int, truncation: int = 0
) -> list[dict[str, Any]]:
    """Return each chain's initial values, as entries of its state."""
    if isinstance(initvals, Sequence) and len(initvals) == chain_count:
        return [_read_chain_values(problem, values, chain_count, truncation) for values in initvals]
    return [_read_chain_values(problem, initvals, chain_count, truncation)] * chain_count


def _read_chain_values(problem: Problem, values: Any, chain_count: int, truncation: int) -> dict[str, Any]:
    if not isinstance(values, Mapping | None):
        raise ValueError(
            f'`initvals` must be a dict, such as {{"z": labels}}, or a list of {chain_count} of them.'
        )
    state, allowed = {}, ["z", *get_learned_hyperparameters(problem)]
    for name, value in (values or {}).items():
        if name not in allowed:
            raise ValueError(
                f"`initvals` has {name!r}, which this model does not sample. Choose from {allowed}."
            )
        if name == "z":
            state["labels"] = _read_labels(problem, np.asarray(value), truncation)
        elif name == "alpha":
            state[name] = validate_finite("initvals['alpha']", value, positive=True)
        else:
            state[name] = problem.likelihood.standardize_initial_value(name, value)
    return state


def _read_labels(problem: Problem, labels: np.ndarray, truncation: int) -> np.ndarray:
    if labels.shape == problem.input.index.shape:
        labels = labels[problem.distinct_rows]
    if labels.shape != (problem.n,) or pd.isna(labels).any():
        raise ValueError(
            f"`initvals['z']` needs one label for each of the {problem.n} rows, with none missing."
        )
    labels = pd.factorize(labels)[0]
    if truncation and labels.max() >= truncation:
        raise ValueError(
            f"`initvals['z']` has more components than the {truncation} sticks. Raise `truncation`."
        )
    return labels
