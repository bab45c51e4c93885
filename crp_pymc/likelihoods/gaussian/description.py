"""Describe a Gaussian base measure in the data's units."""

from typing import Any

import numpy as np

from crp_pymc.hyperpriors import Gamma, Normal, is_learned
from crp_pymc.likelihoods.gaussian.standard import StandardBase
from crp_pymc.likelihoods.summaries import Description

_SHARED_VARIANCE = ["x[i] ~ Normal(mu[z[i]], sigma2[z[i]] I)", "mu[k] ~ Normal(mean, sigma2[k] I / kappa)"]
_FAMILIES = {
    "full": (
        "FullCovariance",
        "x[i] ~ Normal(mu[z[i]], Sigma[z[i]])",
        "mu[k] ~ Normal(mean, Sigma[k] / kappa)",
        "Sigma[k] ~ InvWishart(df, scale)",
    ),
    "diagonal": (
        "DiagonalCovariance",
        "x[i,j] ~ Normal(mu[z[i],j], sigma2[z[i],j])",
        "mu[k,j] ~ Normal(mean[j], sigma2[k,j] / kappa)",
        "sigma2[k,j] ~ InvGamma(df / 2, scale[j] / 2)",
    ),
    "spherical": ("SphericalCovariance", *_SHARED_VARIANCE, "sigma2[k] ~ InvGamma(df / 2, scale / 2)"),
    "known": ("KnownVariance", "x[i] ~ Normal(mu[z[i]], sigma^2 I)", "mu[k] ~ Normal(mean, mean_sigma^2 I)"),
}


def describe_base(base: StandardBase, center: np.ndarray, spread: np.ndarray) -> Description:
    """Return the description of `base` on the columns ``(values - center) / spread``."""
    (title, *statements), columns = _FAMILIES[base.kind], range(len(center))
    by_column = {"mean": [_convert_mean(base.mean, j, center[j], spread[j]) for j in columns]}
    if base.kind == "known":
        sigma = np.sqrt(base.scale[0]) * spread[0]
        scalars = {"sigma": sigma, "mean_sigma": sigma / np.sqrt(base.kappa)}
        return Description(title, statements, scalars, by_column)
    scalars = {"kappa": base.kappa, f"df - {base.df_floor:g}" if is_learned(base.df) else "df": base.df}
    scale_name = "scale / df" if base.scale_per_df else "scale"
    if base.kind == "spherical":
        scalars[scale_name] = _convert_scale(base.scale, 0, spread)
    else:
        by_column[scale_name] = [_convert_scale(base.scale, j, spread) for j in columns]
    return Description(title, statements, scalars, by_column)


def _convert_mean(mean: Any, j: int, center: float, spread: float) -> Any:
    if isinstance(mean, Normal):
        return Normal(center + spread * mean.mu[j], spread * mean.sigma[j])
    # Rounding to the column's precision removes the floating-point error of standardization.
    return round(center + spread * mean[j], 10 - int(np.log10(spread))) + 0.0


def _convert_scale(scale: Any, j: int, spread: np.ndarray) -> Any:
    if isinstance(scale, Gamma):
        return Gamma(scale.alpha[j], scale.beta[j] / spread[j] ** 2)
    if scale.ndim == 1:
        return scale[j] * spread[j] ** 2
    row = scale[j] * spread[j] * spread
    return row if np.count_nonzero(scale) > len(spread) else row[j]
