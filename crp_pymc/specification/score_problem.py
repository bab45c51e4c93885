"""A factor model given its scores, which is a mixture of full-covariance Gaussians."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from crp_pymc.likelihoods.factor.likelihood import FactorLikelihood
from crp_pymc.likelihoods.gaussian.likelihood import GaussianLikelihood
from crp_pymc.likelihoods.product import ProductLikelihood
from crp_pymc.likelihoods.protocol import Likelihood
from crp_pymc.specification.problem import CONTINUOUS, Problem


@dataclass(frozen=True, eq=False)
class _WeightedScores(GaussianLikelihood):
    """The scores' likelihood, whose initial partitions weight each factor by `embedding_weights`."""

    embedding_weights: np.ndarray

    def compute_embedding(self) -> np.ndarray:
        return self.x * self.embedding_weights


@dataclass(frozen=True, eq=False)
class _ScoreProblem(Problem):
    embedding_weights: np.ndarray = field(kw_only=True)

    @cached_property
    def likelihood(self) -> Likelihood:
        scores = _WeightedScores(
            self.x, self.step, self.center, self.spread, self.base, self.embedding_weights
        )
        return scores if self.discrete is None else ProductLikelihood(scores, self.discrete)

    def select_rows(self, rows: np.ndarray) -> Problem:
        return replace(super().select_rows(rows), values=self.values[rows])


def condition_on_scores(problem: Problem) -> Problem:
    """Return `problem` with the initial scores as its continuous columns, or unchanged if it has none."""
    if not isinstance(likelihood := problem.parts.get(CONTINUOUS), FactorLikelihood):
        return problem
    zeros = np.zeros(likelihood.prior.rank)
    entries = {entry.name: getattr(problem, entry.name) for entry in fields(problem)}
    entries |= {"values": likelihood.initial_scores, "base": likelihood.prior.scores, "source": problem.input}
    entries |= {"center": zeros, "spread": zeros + 1, "resolution": zeros}
    return _ScoreProblem(**entries, embedding_weights=likelihood.embedding_weights)
