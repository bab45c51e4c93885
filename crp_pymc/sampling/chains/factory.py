"""Create a chain from settings that a result can store."""

from dataclasses import dataclass

import numpy as np

from crp_pymc.likelihoods.factor.likelihood import FactorLikelihood
from crp_pymc.sampling.chains.base import Chain
from crp_pymc.sampling.chains.blocked import BlockedChain
from crp_pymc.sampling.chains.collapsed import CRPChain, ExplicitChain
from crp_pymc.sampling.chains.factor import FactorChain
from crp_pymc.sampling.chains.sticks import StickChain
from crp_pymc.specification.problem import CONTINUOUS, Problem


@dataclass(frozen=True)
class ChainSettings:
    """A sampler's moves. `algorithm` is "collapsed", "blocked", "2", "3", "8" or "sticks"."""

    algorithm: str
    auxiliary: int = 1
    truncation: int = 0
    split_merge: bool = True


def create_chain(
    problem: Problem, settings: ChainSettings, rng: np.random.Generator, thread_count: int = 1
) -> Chain:
    """Return a chain whose state is not yet set."""
    if isinstance(likelihood := problem.parts.get(CONTINUOUS), FactorLikelihood):
        return FactorChain(
            problem, likelihood, rng, lambda scores: create_chain(scores, settings, rng, thread_count)
        )
    match settings.algorithm:
        case "sticks":
            return StickChain(problem, rng, settings.truncation, settings.split_merge)
        case "blocked":
            return BlockedChain(problem, rng, thread_count=thread_count)
        case "collapsed":
            return CRPChain(problem, rng)
        case "3":
            return CRPChain(problem, rng, split_merge_count=0)
        case _:
            return ExplicitChain(problem, rng, settings.auxiliary if settings.algorithm == "8" else 0)
