"""Update alpha given the partition."""

import math

from crp_pymc._numba.jit import inner
from crp_pymc._numba.random import Generator, draw_gamma, draw_log_gamma
from crp_pymc.mcmc.partition import Partition


@inner
def sample_alpha(partition: Partition, rng: Generator) -> None:
    """Draw alpha by auxiliary variables (Escobar & West 1995, and Teh 2006 for a discount)."""
    prior, n = partition.prior, len(partition.labels)
    if prior.alpha_shape == 0:
        return
    shape, rate = prior.alpha_shape, prior.alpha_rate
    for k in range(1, partition.component_count):
        shape += rng.random() * prior.get_new_component_weight(k) <= prior.alpha
    if n > 1:
        # Minus the log of a Beta(alpha + 1, n - 1) variable.
        rate += math.log1p(draw_gamma(rng, n - 1.0) / draw_gamma(rng, prior.alpha + 1))
    prior.alpha = max(math.exp(draw_log_gamma(rng, shape)) / rate, 1e-100)
