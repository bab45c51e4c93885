"""Updates of the blocks' concentrations, with the components' parameters integrated out."""

import math
from dataclasses import dataclass

import numpy as np

from crp_pymc._numba.jit import inline, inner, lazy
from crp_pymc._numba.random import draw_log_uniform, draw_normal
from crp_pymc._numba.simd import COMPONENT_WIDTH, make_component_index, reduce_sum
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.discrete.blocks import LOG_CONCENTRATION_SIGMA, MAX_LOG_CONCENTRATION, MEAN_PRIOR
from crp_pymc.likelihoods.discrete.posterior import DiscretePosterior
from crp_pymc.likelihoods.protocol import Generator

_MEAN_MU, _MEAN_SIGMA = MEAN_PRIOR.mu, MEAN_PRIOR.sigma


@dataclass(eq=False)
class Concentrations(Struct):
    """Each block's concentration, and the mean of their logarithms' prior."""

    values: np.ndarray
    log_mean: float
    is_learned: bool

    @inline
    def compute_block_log_prior(self, value: float) -> float:
        """Return the log prior density of one log concentration, up to a constant."""
        if abs(math.log(value)) > MAX_LOG_CONCENTRATION:
            return -math.inf
        return -0.5 * ((math.log(value) - self.log_mean) / LOG_CONCENTRATION_SIGMA) ** 2

    @inner
    def compute_log_prior(self) -> float:
        """Return the log prior density of all the logarithms and their mean, up to a constant."""
        total = -0.5 * ((self.log_mean - _MEAN_MU) / _MEAN_SIGMA) ** 2
        for value in self.values:
            total += self.compute_block_log_prior(value)
        return total if self.is_learned else 0.0


@lazy
def sample_concentrations(
    posterior: DiscretePosterior, concentrations: Concentrations, slot_count: int, rng: Generator
) -> None:
    """Update each concentration by Metropolis, then their mean by Gibbs, and then all of them together."""
    values, log_likelihood, log_sum = concentrations.values, 0.0, 0.0
    for block in range(len(values)):
        current = _evaluate_block(posterior, block, values[block], slot_count)
        proposal = values[block] * math.exp(_draw_step(rng))
        proposed = _evaluate_block(posterior, block, proposal, slot_count)
        log_ratio = proposed + concentrations.compute_block_log_prior(proposal)
        if draw_log_uniform(rng) < log_ratio - current - concentrations.compute_block_log_prior(
            values[block]
        ):
            values[block], current = proposal, proposed
        log_likelihood, log_sum = log_likelihood + current, log_sum + math.log(values[block])

    precision = 1 / _MEAN_SIGMA**2 + len(values) / LOG_CONCENTRATION_SIGMA**2
    center = (_MEAN_MU / _MEAN_SIGMA**2 + log_sum / LOG_CONCENTRATION_SIGMA**2) / precision
    concentrations.log_mean = center + draw_normal(rng) / math.sqrt(precision)

    # Where the likelihood is flat, the mean and the concentrations constrain only each other.
    step, log_ratio = _draw_step(rng), -log_likelihood - concentrations.compute_log_prior()
    _shift(concentrations, step)
    for block in range(len(values)):
        log_ratio += _evaluate_block(posterior, block, values[block], slot_count)
    if not draw_log_uniform(rng) < log_ratio + concentrations.compute_log_prior():
        _shift(concentrations, -step)
    for block in range(len(values)):
        _set_concentration(posterior, block, values[block])


@inline
def _draw_step(rng: Generator) -> float:
    """Draw a random-walk step from a mixture of scales, so that it needs no tuning."""
    return 3 * draw_normal(rng) * math.exp(-5 * rng.random() ** 2)


@inline
def _shift(concentrations: Concentrations, step: float) -> None:
    concentrations.log_mean += step
    for block in range(len(concentrations.values)):
        concentrations.values[block] *= math.exp(step)


@inner
def _set_concentration(posterior: DiscretePosterior, block: int, value: float) -> None:
    for feature in range(posterior.block_starts[block], posterior.block_starts[block + 1]):
        posterior.prior[feature] = value * posterior.unit_prior[feature]
    index = posterior.feature_count + block
    posterior.prior[index] = value * posterior.unit_prior[index]


@inner
def _evaluate_block(posterior: DiscretePosterior, block: int, value: float, slot_count: int) -> float:
    """Set a block's concentration, and return its log marginal likelihood. Empty slots add 0."""
    _set_concentration(posterior, block, value)
    total = 0.0
    for start in range(0, slot_count, COMPONENT_WIDTH):
        total += reduce_sum(posterior.compute_block_log_marginal(block, make_component_index(start)))
    return total
