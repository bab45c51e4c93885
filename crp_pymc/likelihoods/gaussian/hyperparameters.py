"""Updates of the base measure's parameters, which only the occupied components inform."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crp_pymc._numba.jit import inline, inner, lazy
from crp_pymc._numba.random import draw_gamma, draw_log_uniform, draw_normal, slice_sample
from crp_pymc._numba.simd import load_element, store_element
from crp_pymc._numba.simd_math import LOG_2
from crp_pymc._numba.struct import Struct
from crp_pymc.hyperpriors import Gamma, LogNormal, Normal
from crp_pymc.likelihoods.gaussian.factory import AnyFamily
from crp_pymc.likelihoods.gaussian.posterior import GaussianPosterior
from crp_pymc.likelihoods.gaussian.standard import StandardBase
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters
from crp_pymc.likelihoods.protocol import PRIOR_SLOT, Generator

_MIN_SCALE = 1e-60


@dataclass(eq=False)
class GaussianHyperprior(Struct):
    """The priors of the base measure's parameters, and working memory for their updates."""

    learns_mean: bool
    mean_mu: np.ndarray
    mean_sigma: np.ndarray
    learns_kappa: bool
    kappa_shape: float
    kappa_rate: float
    learns_df: bool
    df_floor: float
    df_mu: float
    df_sigma: float
    learns_scale: bool
    scale_per_df: bool
    scale_shape: np.ndarray
    scale_rate: np.ndarray
    precision_sums: np.ndarray
    whitened_means: np.ndarray

    @classmethod
    def from_base(cls, base: StandardBase, d: int, scale_count: int, slot_count: int) -> Self:
        """Convert a base measure's hyperpriors. Those of fixed parameters get unused placeholders."""

        def get_prior(value: Any, placeholder: Any) -> Any:
            return value if isinstance(value, type(placeholder)) else placeholder

        mean, scale = get_prior(base.mean, Normal(0, 1)), get_prior(base.scale, Gamma(1, 1))
        kappa, df = get_prior(base.kappa, Gamma(1, 1)), get_prior(base.df, LogNormal(0, 1))
        return cls(
            learns_mean="mean" in base.learned,
            mean_mu=np.full(d, mean.mu),
            mean_sigma=np.full(d, mean.sigma),
            learns_kappa="kappa" in base.learned,
            kappa_shape=kappa.alpha,
            kappa_rate=kappa.beta,
            learns_df="df" in base.learned,
            df_floor=base.df_floor,
            df_mu=df.mu,
            df_sigma=df.sigma,
            learns_scale="scale" in base.learned,
            scale_per_df=base.scale_per_df,
            scale_shape=np.full(scale_count, scale.alpha),
            scale_rate=np.full(scale_count, scale.beta),
            precision_sums=np.zeros(scale_count),
            whitened_means=np.zeros((d, slot_count)),
        )

    @inline
    def get_scale_rate(self, j: int, df: float) -> float:
        """Return the rate of the Gamma prior on diagonal entry j of the scale."""
        return self.scale_rate[j] / df if self.scale_per_df else self.scale_rate[j]


@lazy
def sample_given_components(
    gaussian: GaussianPosterior, parameters: GaussianParameters, prior: GaussianHyperprior, rng: Generator
) -> None:
    """Draw each learned hyperparameter given the occupied slots' `parameters`."""
    family, count, sums = gaussian.family, gaussian.statistics.count, prior.precision_sums
    slot_count, component_count, log_determinant_sum = gaussian.count_slots(), 0, 0.0
    if prior.learns_mean:
        _sample_mean(family, count, slot_count, parameters, prior, rng)
    kappa_rate = prior.kappa_rate
    for j in range(len(sums)):
        sums[j] = 0.0
    for k in range(slot_count):
        if count[k]:
            component_count += 1
            log_determinant_sum += parameters.log_determinant[k]
            kappa_rate += 0.5 * family.compute_squared_distance(
                parameters, k, family.mean, 0, gaussian.workspace
            )
            for j in range(len(sums) * prior.learns_scale):
                sums[j] += family.compute_conditional_normal(parameters, k, gaussian.workspace.tile, 0, j)[1]
    if prior.learns_kappa:
        family.kappa = draw_gamma(rng, prior.kappa_shape + 0.5 * component_count * family.d) / kappa_rate
    if prior.learns_df:
        context = gaussian, prior, component_count, log_determinant_sum
        log_excess = slice_sample(rng, _compute_df_log_density, context, math.log(family.df - prior.df_floor))
        family.df = prior.df_floor + math.exp(log_excess)
    for j in range(len(sums) * prior.learns_scale):
        shape = prior.scale_shape[j] + 0.5 * component_count * family.df
        scale = draw_gamma(rng, shape) / (prior.get_scale_rate(j, family.df) + 0.5 * sums[j])
        if not scale > _MIN_SCALE:
            raise ValueError(
                "The learned scale collapsed to zero, as it does on tied values that are taken as exact. "
                "Set `resolution` to the step to which the values were rounded, or fix `scale`."
            )
        family.scale[family.diagonal[j]] = scale


@inner
def _sample_mean(
    family: AnyFamily,
    count: np.ndarray,
    slot_count: int,
    parameters: GaussianParameters,
    prior: GaussianHyperprior,
    rng: Generator,
) -> None:
    """Draw the mean one coordinate at a time."""
    whitened = prior.whitened_means
    for k in range(slot_count):
        for j in range(family.d):
            residual = load_element(family.mean, 0, j) - load_element(parameters.location, j, k)
            store_element(whitened, j, k, residual)
        family.whiten(parameters, k, whitened, k)
    for j in range(family.d):
        precision = 1 / prior.mean_sigma[j] ** 2
        gradient = precision * (family.mean[0, j] - prior.mean_mu[j])
        for k in range(slot_count):
            if count[k]:
                slot_gradient, slot_precision = family.compute_conditional_normal(
                    parameters, k, whitened, k, j
                )
                gradient += family.kappa * slot_gradient
                precision += family.kappa * slot_precision
        change = draw_normal(rng) / math.sqrt(precision) - gradient / precision
        family.mean[0, j] += change
        for k in range(slot_count):
            family.update_whitened_residual(parameters, k, whitened, k, j, change)


@inner
def _compute_df_log_density(
    context: tuple[GaussianPosterior, GaussianHyperprior, int, float], log_excess: float
) -> float:
    """Set df, and return its log density given the covariances, with a learned scale integrated out."""
    gaussian, prior, component_count, log_determinant_sum = context
    family = gaussian.family
    family.df = prior.df_floor + math.exp(log_excess)
    if not family.df > prior.df_floor:
        return -math.inf
    half_df = 0.5 * family.df
    total = -0.5 * ((log_excess - prior.df_mu) / prior.df_sigma) ** 2 - half_df * log_determinant_sum
    total -= component_count * (family.compute_log_normalizer(0) + half_df * len(family.diagonal) * LOG_2)
    if not prior.learns_scale:
        return total + component_count * half_df * gaussian.posterior.log_determinant[PRIOR_SLOT]
    shape, shape_terms = 0.0, 0.0
    for j in range(len(family.diagonal)):
        if prior.scale_shape[j] != shape:
            shape = prior.scale_shape[j]
            shape_terms = math.lgamma(shape + component_count * half_df)
            shape_terms -= shape * math.log(family.df) if prior.scale_per_df else 0.0
        rate = prior.get_scale_rate(j, family.df) + 0.5 * prior.precision_sums[j]
        total += shape_terms - (shape + component_count * half_df) * math.log(rate)
    return total


@lazy
def update_df_and_scale(
    gaussian: GaussianPosterior, prior: GaussianHyperprior, rate: float, rng: Generator
) -> None:
    """Make `rate` proposals, on average, to multiply df and a learned scale by one factor.

    The components are integrated out: when they are similar, they and a large df constrain each other,
    so that `sample_given_components` alone mixes slowly.
    """
    if not prior.learns_df:
        return
    family = gaussian.family
    for _ in range(math.ceil(rate - rng.random())):
        df, log_density = family.df, _compute_collapsed_log_density(gaussian, prior)
        log_change = draw_normal(rng) * math.exp(-4 * rng.random() ** 2)
        proposal = prior.df_floor + (df - prior.df_floor) * math.exp(log_change)
        if proposal > prior.df_floor:
            _set_df(gaussian, prior, proposal)
            log_jacobian = log_change + prior.learns_scale * len(family.diagonal) * math.log(proposal / df)
            log_ratio = _compute_collapsed_log_density(gaussian, prior) - log_density + log_jacobian
            if not draw_log_uniform(rng) < log_ratio:
                _set_df(gaussian, prior, df)


@inner
def _compute_collapsed_log_density(gaussian: GaussianPosterior, prior: GaussianHyperprior) -> float:
    total = compute_log_hyperprior(gaussian.family, prior)
    for k in range(gaussian.get_first_spare_slot()):
        if gaussian.statistics.count[k]:
            total += gaussian.compute_log_marginal(k)
    return total


@inner
def _set_df(gaussian: GaussianPosterior, prior: GaussianHyperprior, df: float) -> None:
    family = gaussian.family
    if prior.learns_scale:
        for p in family.diagonal:
            family.scale[p] *= df / family.df
    family.df = df
    gaussian.update_all_posteriors()


@inner
def shift_hyperparameters(
    family: AnyFamily, prior: GaussianHyperprior, shifts: np.ndarray, sign: int
) -> float:
    """Translate the learned mean, log kappa, log excess of df and log scale, and return the log Jacobian."""
    offset, log_jacobian = family.d * prior.learns_mean, 0.0
    for j in range(offset):
        family.mean[0, j] += sign * shifts[j]
    for j in range(offset, len(shifts)):
        log_jacobian += sign * shifts[j]
    if prior.learns_kappa:
        family.kappa, offset = family.kappa * math.exp(sign * shifts[offset]), offset + 1
    if prior.learns_df:
        excess = (family.df - prior.df_floor) * math.exp(sign * shifts[offset])
        family.df, offset = prior.df_floor + excess, offset + 1
    for j in range(len(family.diagonal) * prior.learns_scale):
        family.scale[family.diagonal[j]] *= math.exp(sign * shifts[offset + j])
    return log_jacobian


@inner
def compute_log_hyperprior(family: AnyFamily, prior: GaussianHyperprior) -> float:
    """Return the log prior density of the learned hyperparameters, up to a constant."""
    total = 0.0
    for j in range(family.d * prior.learns_mean):
        total -= 0.5 * ((family.mean[0, j] - prior.mean_mu[j]) / prior.mean_sigma[j]) ** 2
    if prior.learns_kappa:
        total += (prior.kappa_shape - 1) * math.log(family.kappa) - prior.kappa_rate * family.kappa
    if prior.learns_df:
        log_excess = math.log(family.df - prior.df_floor)
        total -= log_excess + 0.5 * ((log_excess - prior.df_mu) / prior.df_sigma) ** 2
    for j in range(len(family.diagonal) * prior.learns_scale):
        scale, rate = family.scale[family.diagonal[j]], prior.get_scale_rate(j, family.df)
        total += prior.scale_shape[j] * math.log(rate * scale) - math.log(scale) - rate * scale
    return total
