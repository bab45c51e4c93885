"""Allocate a covariance family by name, and set its hyperparameters."""

from typing import Any

import numpy as np

from crp_pymc.likelihoods.gaussian.axis_aligned import DiagonalFamily, KnownFamily, SphericalFamily
from crp_pymc.likelihoods.gaussian.family import Family
from crp_pymc.likelihoods.gaussian.full import FullFamily

type AnyFamily = FullFamily | DiagonalFamily

FAMILIES: dict[str, type[AnyFamily]] = {
    "full": FullFamily,
    "diagonal": DiagonalFamily,
    "spherical": SphericalFamily,
    "known": KnownFamily,
}


def create_family(kind: str, d: int) -> AnyFamily:
    """Allocate a family for d columns. Give it hyperparameters with `set_hyperparameters`."""
    columns_per_variance = d if issubclass(FAMILIES[kind], SphericalFamily) else 1
    entries = np.arange(d // columns_per_variance)
    diagonal = entries * (entries + 3) // 2 if FAMILIES[kind].dense else entries
    return FAMILIES[kind](
        d, np.zeros((1, d)), 1.0, 1.0, np.zeros(diagonal[-1] + 1), diagonal, columns_per_variance
    )


def set_hyperparameters(
    family: Family, mean: Any = None, kappa: Any = None, df: Any = None, scale: Any = None
) -> None:
    """Set those that are given. `scale` is a matrix, or the diagonal of one."""
    if mean is not None:
        family.mean[0] = mean
    if kappa is not None:
        family.kappa = float(kappa)
    if df is not None:
        family.df = float(df)
    if np.ndim(scale) == 2:
        family.scale[:] = scale[np.tril_indices(family.d)]
    elif scale is not None:
        family.scale[:] = 0
        family.scale[family.diagonal] = scale
