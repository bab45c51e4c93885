"""The base measures of continuous columns. A new family is registered here."""

from dataclasses import dataclass
from typing import Any

from crp_pymc.likelihoods.factor.base import FactorCovariance
from crp_pymc.likelihoods.factor.directions import ROWS_PER_FACTOR
from crp_pymc.likelihoods.factor.likelihood import FactorLikelihood, FactorPrior
from crp_pymc.likelihoods.gaussian.bases import (
    DiagonalCovariance,
    FullCovariance,
    KnownVariance,
    SphericalCovariance,
)
from crp_pymc.likelihoods.gaussian.likelihood import GaussianLikelihood
from crp_pymc.likelihoods.gaussian.standard import StandardBase
from crp_pymc.likelihoods.summaries import Base


@dataclass(frozen=True)
class Registration:
    """The classes of one family.

    Attributes
    ----------
    base : type of Base
        What a user passes as `base`.
    prior : type of ContinuousPrior
        What its `standardize` returns.
    likelihood : type of LikelihoodPart
        It is called with ``(x, step, center, spread, prior)``, where ``x = (values - center) / spread`` is
        rounded to `step`.
    """

    base: type
    prior: Any
    likelihood: Any


FAMILIES = {
    base.kind: Registration(base, StandardBase, GaussianLikelihood)
    for base in (FullCovariance, DiagonalCovariance, SphericalCovariance, KnownVariance)
} | {FactorCovariance.kind: Registration(FactorCovariance, FactorPrior, FactorLikelihood)}


def validate_base(base: Any) -> None:
    """Refuse anything but a registered base measure or None."""
    classes = tuple(registration.base for registration in FAMILIES.values())
    if base is not None and not isinstance(base, classes):
        names = ", ".join(f"{cls.__name__}(...)" for cls in classes)
        raise ValueError(f"`base` must be one of {names}, not {base!r}.")


def choose_base(row_count: int, column_count: int) -> Base:
    """Return the most flexible family that the shape of the continuous columns can support."""
    covariance_parameter_count = column_count * (column_count + 1) // 2
    has_enough_rows = column_count <= 10 or row_count >= covariance_parameter_count
    if has_enough_rows and column_count <= 100:
        return FullCovariance()
    # Fewer rows than two factors need cannot distinguish a correlation from a cluster.
    return FactorCovariance() if row_count >= 2 * ROWS_PER_FACTOR else DiagonalCovariance()
