"""Base measures: the prior of one component's mean and covariance, as users state it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from crp_pymc._utils.validation import validate_finite
from crp_pymc.hyperpriors import Gamma, LogNormal, Normal, validate_hyperparameter
from crp_pymc.likelihoods.gaussian.standard import (
    DEFAULT_DF_SIGMA,
    DEFAULT_KAPPA,
    DEFAULT_MEAN_SIGMA,
    StandardBase,
    standardize_mean,
    standardize_scale,
)


@dataclass(frozen=True)
class LearnedCovariance:
    """The families in which each component has a covariance of its own."""

    mean: Any = None
    kappa: Any = None
    df: Any = None
    scale: Any = None

    kind: ClassVar[str]
    scale_ndim: ClassVar[int]
    shares_units: ClassVar[bool] = False

    def __post_init__(self) -> None:
        validated = {
            "mean": validate_hyperparameter("mean", self.mean, Normal, max_ndim=1, positive=False),
            "kappa": validate_hyperparameter("kappa", self.kappa, Gamma),
            "df": validate_hyperparameter("df", self.df, LogNormal),
            "scale": validate_hyperparameter(
                "scale", self.scale, Gamma, max_ndim=self.scale_ndim, positive=self.scale_ndim < 2
            ),
        }
        for name, value in validated.items():
            object.__setattr__(self, name, value)

    @property
    def learns_scale(self) -> bool:
        """Whether `scale` has a hyperprior."""
        return self.scale is None or isinstance(self.scale, Gamma)

    def standardize(self, used: np.ndarray, center: np.ndarray, spread: np.ndarray) -> StandardBase:
        """Express it on ``(values[:, used] - center) / spread``, where `used` is a mask."""
        size = len(center) if self.kind == "full" else 1
        if isinstance(self.df, float) and self.df <= size - 1:
            raise ValueError(
                f"`df` must exceed {size - 1}, the number of columns less one, but is {self.df}."
            )
        df = LogNormal(np.log(size + 1), DEFAULT_DF_SIGMA) if self.df is None else self.df
        mean = standardize_mean(self.mean, used, center, spread)
        if self.mean is None and self.kappa is None:
            # A mean fixed at the data's own pays no Occam factor, which in many columns favors singletons.
            mean = Normal(mean, np.full(len(mean), DEFAULT_MEAN_SIGMA))
        if self.shares_units:
            used, spread = np.ones(1, dtype=bool), spread[:1]
        scale = standardize_scale(self.scale, self.kind == "full", used, spread)
        kappa = self.kappa or DEFAULT_KAPPA
        return StandardBase(self.kind, mean, kappa, df, size + 1.0, scale, scale_per_df=self.scale is None)


@dataclass(frozen=True)
class FullCovariance(LearnedCovariance):
    """Components of any elliptical shape: Σ ~ InvWishart(df, scale) and μ ~ Normal(mean, Σ / kappa).

    Arguments are in the data's units. A number fixes one; by default all four are learned. If
    `kappa` is given, an omitted `mean` is fixed at the center of the data.

    Parameters
    ----------
    mean : float, array_like of shape (d,) or Normal, optional
    kappa : float or Gamma, optional
        How many rows the prior mean is worth. Small values spread the components widely.
    df : float or LogNormal, optional
        More than d - 1. Large values make the components alike in shape.
    scale : float, array_like of shape (d,) or (d, d), or Gamma, optional
        A number or a vector gives a diagonal matrix, and a hyperprior is on each diagonal entry.
    """

    kind: ClassVar[str] = "full"
    scale_ndim: ClassVar[int] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learns_scale:
            return
        if np.ndim(self.scale) < 2:
            validate_finite("scale", self.scale, max_ndim=1, positive=True)
        elif not _is_covariance(self.scale):
            raise ValueError("`scale` must be a symmetric, positive definite matrix, or positive numbers.")


def _is_covariance(matrix: np.ndarray) -> bool:
    if matrix.shape[0] != matrix.shape[1] or (np.diag(matrix) <= 0).any():
        return False
    sd = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(sd, sd)
    return np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > 1e-12


@dataclass(frozen=True)
class DiagonalCovariance(LearnedCovariance):
    """Axis-aligned components: each column's σ² ~ InvGamma(df / 2, scale / 2), μ ~ Normal(mean, σ² / kappa).

    Defaults and units are those of `FullCovariance`. The cost per row is linear in d.

    Parameters
    ----------
    mean : float, array_like of shape (d,) or Normal, optional
    kappa : float or Gamma, optional
    df : float or LogNormal, optional
    scale : float, array_like of shape (d,) or Gamma, optional
    """

    kind: ClassVar[str] = "diagonal"
    scale_ndim: ClassVar[int] = 1


@dataclass(frozen=True)
class SphericalCovariance(LearnedCovariance):
    """Round components: one σ² ~ InvGamma(df / 2, scale / 2) each, and μ ~ Normal(mean, σ² I / kappa).

    The columns must share their units. Defaults are those of `FullCovariance`.

    Parameters
    ----------
    mean : float, array_like of shape (d,) or Normal, optional
    kappa : float or Gamma, optional
    df : float or LogNormal, optional
    scale : float or Gamma, optional
    """

    kind: ClassVar[str] = "spherical"
    scale_ndim: ClassVar[int] = 0
    shares_units: ClassVar[bool] = True


@dataclass(frozen=True)
class KnownVariance:
    """Round components of known width: x ~ Normal(μ, sigma² I) and μ ~ Normal(mean, mean_sigma² I).

    Parameters
    ----------
    sigma : float
        The standard deviation within every component, in the data's units.
    mean : float, array_like of shape (d,) or Normal, optional
        By default, the center of the data.
    mean_sigma : float, optional
        The standard deviation of the components' means. By default, that of the data.
    """

    sigma: float
    mean: Any = None
    mean_sigma: float | None = None

    kind: ClassVar[str] = "known"
    learns_scale: ClassVar[bool] = False
    shares_units: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", validate_finite("sigma", self.sigma, positive=True))
        object.__setattr__(
            self, "mean", validate_hyperparameter("mean", self.mean, Normal, max_ndim=1, positive=False)
        )
        if self.mean_sigma is not None:
            object.__setattr__(
                self, "mean_sigma", validate_finite("mean_sigma", self.mean_sigma, positive=True)
            )

    def standardize(self, used: np.ndarray, center: np.ndarray, spread: np.ndarray) -> StandardBase:
        """Express it on ``(values[:, used] - center) / spread``, where `used` is a mask."""
        kappa = (self.sigma / (self.mean_sigma or max(spread[0], self.sigma))) ** 2
        mean = standardize_mean(self.mean, used, center, spread)
        return StandardBase("known", mean, kappa, 1.0, 0.0, (self.sigma / spread[:1]) ** 2)
