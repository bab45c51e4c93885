"""Which of a model's hyperparameters are fixed, and which are learned."""

from typing import Any

from crp_pymc.hyperpriors import is_learned
from crp_pymc.partitions.priors import StickBreakingPrior
from crp_pymc.specification.problem import Problem


def get_fixed_hyperparameters(problem: Problem) -> dict[str, Any]:
    """Return the standardized values of the hyperparameters that are not learned."""
    return {name: value for name, value in _collect_hyperparameters(problem).items() if not is_learned(value)}


def get_learned_hyperparameters(problem: Problem) -> dict[str, Any]:
    """Return the standardized hyperpriors of the others."""
    return {name: value for name, value in _collect_hyperparameters(problem).items() if is_learned(value)}


def _collect_hyperparameters(problem: Problem) -> dict[str, Any]:
    partition = problem.partition
    values = {"alpha": partition.alpha} if isinstance(partition, StickBreakingPrior) else {}
    return values | problem.likelihood.hyperparameters
