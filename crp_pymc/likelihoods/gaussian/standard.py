"""A base measure on standardized columns, with every default filled in."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crp_pymc.hyperpriors import Gamma, Normal, deserialize_value, is_learned, serialize_value

# It peaks at the column's own variance. A lower peak would reward splitting noise, once in every column.
DEFAULT_SCALE_PER_DF = Gamma(2.0, 2.0)
DEFAULT_DF_SIGMA = 1.5
DEFAULT_KAPPA = Gamma(1.0, 20.0)
DEFAULT_MEAN_SIGMA = 10.0


@dataclass(frozen=True)
class StandardBase:
    """The base measure as samplers read it. Each parameter is a fixed value or a hyperprior.

    Attributes
    ----------
    kind : {"full", "diagonal", "spherical", "known"}
    mean : array of shape (d,), or Normal with such arrays
    kappa : float or Gamma
        For "known", ``sigma ** 2 / mean_sigma ** 2``.
    df : float, or LogNormal on ``df - df_floor``
        Unused by "known".
    df_floor : float
    scale : array, or Gamma with arrays for its diagonal entries
        Fixed, it has shape (d, d) for "full", (d,) for "diagonal", and (1,) for "spherical" and
        "known", where it is ``sigma ** 2``. A Gamma's arrays have shape (d,), or (1,) for "spherical".
    scale_per_df : bool
        Whether the Gamma is on ``scale / df``, a component's typical variance, as it is by default.
    """

    kind: str
    mean: Any
    kappa: Any
    df: Any
    df_floor: float
    scale: Any
    scale_per_df: bool = False

    @property
    def learned(self) -> list[str]:
        """The names of the parameters that have a hyperprior."""
        return [name for name in ("mean", "kappa", "df", "scale") if is_learned(getattr(self, name))]

    def serialize(self) -> dict[str, Any]:
        """Return it as JSON values."""
        values = {"mean": self.mean, "kappa": self.kappa, "df": self.df, "scale": self.scale}
        entry = {"family": self.kind, "df_floor": self.df_floor, "scale_per_df": self.scale_per_df}
        return entry | {name: serialize_value(value) for name, value in values.items()}

    @classmethod
    def deserialize(cls, entry: dict[str, Any]) -> Self:
        """The inverse of `serialize`."""
        mean, kappa, df, scale = (deserialize_value(entry[name]) for name in ("mean", "kappa", "df", "scale"))
        return cls(entry["family"], mean, kappa, df, entry["df_floor"], scale, entry["scale_per_df"])


def broadcast_to_columns(name: str, value: Any, used: np.ndarray) -> np.ndarray:
    """Return one value for each used column, given one in all or one for each entry of the mask `used`."""
    if np.ndim(value) and np.shape(value) != used.shape:
        raise ValueError(
            f"`{name}` has {len(value)} values, but the data have {used.size} continuous columns. "
            "Give one value, or one for each column."
        )
    return np.broadcast_to(value, used.shape)[used].astype(float)


def standardize_mean(mean: Any, used: np.ndarray, center: np.ndarray, spread: np.ndarray) -> Any:
    """Convert a fixed mean or its hyperprior. None is the center."""
    if mean is None:
        return np.zeros_like(center)
    if isinstance(mean, Normal):
        mu, sigma = (
            broadcast_to_columns("mean", mean.mu, used),
            broadcast_to_columns("mean", mean.sigma, used),
        )
        return Normal((mu - center) / spread, sigma / spread)
    return (broadcast_to_columns("mean", mean, used) - center) / spread


def standardize_scale(scale: Any, as_matrix: bool, used: np.ndarray, spread: np.ndarray) -> Any:
    """Convert a fixed scale or its hyperprior. None is the default prior of ``scale / df``."""
    if scale is None:
        ones = np.ones_like(spread)
        return Gamma(DEFAULT_SCALE_PER_DF.alpha * ones, DEFAULT_SCALE_PER_DF.beta * ones)
    if isinstance(scale, Gamma):
        return Gamma(
            broadcast_to_columns("scale", scale.alpha, used),
            broadcast_to_columns("scale", scale.beta, used) * spread**2,
        )
    if np.ndim(scale) < 2:
        diagonal = broadcast_to_columns("scale", scale, used) / spread**2
        return np.diag(diagonal) if as_matrix else diagonal
    if len(scale) != used.size:
        raise ValueError(f"`scale` must be {used.size} × {used.size} to match the data, not {scale.shape}.")
    return scale[np.ix_(used, used)] / np.outer(spread, spread)
