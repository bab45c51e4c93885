"""Checks on the arguments that several summaries and plots share."""

from numbers import Integral
from typing import Any

import numpy as np

from crp_pymc._utils.validation import validate_finite
from crp_pymc.specification.problem import Problem


def compute_interval_quantiles(prob: Any) -> list[float]:
    """Return the quantiles that bound an equal-tailed interval."""
    if not 0 < validate_finite("prob", prob) < 1:
        raise ValueError(f"`prob` must lie between 0 and 1, such as 0.95, not {prob!r}.")
    return [(1 - prob) / 2, (1 + prob) / 2]


def find_column_indices(problem: Problem, columns: Any) -> np.ndarray:
    """Return indices into the continuous columns, given names or indices in the input. None selects all."""
    if not problem.d:
        raise ValueError("The model has no continuous column. Use Clustering.describe() or plot_profiles.")
    return _find_columns(problem, columns, problem.columns)


def name_continuous_columns(problem: Problem) -> list[str]:
    """Return a name for each column of `problem.values`, which holds the logarithms of positive columns."""
    pairs = zip(problem.columns, problem.encoder.is_logarithmic, strict=True)
    return [f"log({name})" if is_logarithmic else name for name, is_logarithmic in pairs]


def find_modeled_columns(problem: Problem, columns: Any) -> np.ndarray:
    """Like `find_column_indices`, among the modeled columns of any type."""
    return _find_columns(problem, columns, problem.encoder.names)


def _find_columns(problem: Problem, columns: Any, choices: tuple[str, ...]) -> np.ndarray:
    if columns is None:
        return np.arange(len(choices))
    names = [
        _find_column_name(problem, column, choices) for column in (columns if np.ndim(columns) else [columns])
    ]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"`columns` must name at least one column, and each only once, not {columns!r}.")
    return np.array([choices.index(name) for name in names])


def _find_column_name(problem: Problem, column: Any, choices: tuple[str, ...]) -> str:
    name, inputs = str(column), problem.input_columns
    if name not in inputs and isinstance(column, Integral) and 0 <= int(column) < len(inputs):
        name = inputs[int(column)]
    if name not in choices:
        cause = "was left out of the model" if name in inputs else "is not in the data"
        cause = "is not continuous" if name in problem.encoder.names else cause
        listed = ", ".join(map(repr, choices[:10])) + (" and so on" if len(choices) > 10 else "")
        raise ValueError(f"Column {column!r} {cause}. Choose from {listed}.")
    return name
