"""The factor model as users state it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from crp_pymc._utils.validation import validate_integer
from crp_pymc.hyperpriors import Gamma, LogNormal, validate_hyperparameter
from crp_pymc.likelihoods.factor.directions import fill_latent_values, find_initial_scores
from crp_pymc.likelihoods.factor.likelihood import FactorPrior
from crp_pymc.likelihoods.gaussian.standard import DEFAULT_DF_SIGMA, DEFAULT_KAPPA

# Residuals are differences of sums of squares, which lose twice as many digits as an outlier has.
_MAX_SPREADS = 1e5


@dataclass(frozen=True)
class FactorCovariance:
    """Components in many correlated or irrelevant columns, with low-rank plus diagonal covariances.

    A row is ``mean + scores @ loadings`` plus independent noise in each column. Its `rank` scores follow a
    mixture with full covariances. All components share the noise and the loadings, each of which may be 0,
    so that a column need not depend on the component at all. The cost is linear in the columns, and no
    result depends on a column's units.

    Parameters
    ----------
    rank : int, optional
        The number of factors. By default, the number of directions in the data that stand out from noise:
        at most 50, one for every five rows, and the number that a full covariance needs.
    kappa : float or Gamma, optional
        As in `FullCovariance`, for the scores. By default it is learned.
    df : float or LogNormal, optional
        Likewise. A fixed value must exceed ``rank - 1``.
    """

    rank: int | None = None
    kappa: Any = None
    df: Any = None

    kind: ClassVar[str] = "factor"
    learns_scale: ClassVar[bool] = True
    shares_units: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.rank is not None:
            object.__setattr__(self, "rank", validate_integer("rank", self.rank))
        object.__setattr__(self, "kappa", validate_hyperparameter("kappa", self.kappa, Gamma))
        object.__setattr__(self, "df", validate_hyperparameter("df", self.df, LogNormal))

    def resolve_rank(self, x: np.ndarray, step: np.ndarray, names: tuple[str, ...]) -> Self:
        """Return it with the rank for the standardized columns `x`, which are rounded to `step`."""
        if (is_outlier := np.abs(x) > _MAX_SPREADS).any():
            row, column = np.argwhere(is_outlier)[0]
            raise ValueError(
                f"Column {names[column]!r} has a value {abs(x[row, column]):.1g} standard deviations from "
                f"the rest, and FactorCovariance supports at most {_MAX_SPREADS:g}. If it marks a missing "
                "cell, replace it with NaN. Otherwise transform the column, or use base=DiagonalCovariance()."
            )
        rank = self.rank or find_initial_scores(fill_latent_values(x, step)).shape[1]
        if rank > min(x.shape):
            raise ValueError(
                f"`rank` is {rank}, but the model has {len(x)} rows and {x.shape[1]} continuous columns. "
                f"Pass at most {min(x.shape)}, or omit `rank`."
            )
        if isinstance(self.df, float) and self.df <= rank - 1:
            raise ValueError(f"`df` must exceed {rank - 1}, which is `rank` less one, but is {self.df}.")
        return replace(self, rank=rank)

    def standardize(self, used: np.ndarray, center: np.ndarray, spread: np.ndarray) -> FactorPrior:
        """Fill in the other defaults, after `resolve_rank`. No parameter has units."""
        assert self.rank is not None
        df = self.df or LogNormal(np.log(self.rank + 1), DEFAULT_DF_SIGMA)
        return FactorPrior(self.rank, self.kappa or DEFAULT_KAPPA, df)
