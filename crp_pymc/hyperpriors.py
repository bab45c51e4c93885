"""Hyperpriors, with PyMC's parameter names."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crp_pymc._utils.validation import validate_finite


@dataclass(frozen=True)
class Gamma:
    """A Gamma hyperprior, for `alpha` or a positive parameter of the base measure.

    Parameters
    ----------
    alpha : float or array_like
        The shape. On `scale`, one value or one per column.
    beta : float or array_like
        The rate, so that the mean is ``alpha / beta``. On `scale`, one value or one per column.
    """

    alpha: Any
    beta: Any

    def __post_init__(self) -> None:
        for name in ("alpha", "beta"):
            value = validate_finite(f"Gamma's {name}", getattr(self, name), max_ndim=1, positive=True)
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class Normal:
    """A Normal hyperprior for `mean`, independent across columns.

    Parameters
    ----------
    mu, sigma : float or array_like
        The mean and the standard deviation: one value, or one per column.
    """

    mu: Any
    sigma: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "mu", validate_finite("Normal's mu", self.mu, max_ndim=1))
        object.__setattr__(
            self, "sigma", validate_finite("Normal's sigma", self.sigma, max_ndim=1, positive=True)
        )


@dataclass(frozen=True)
class LogNormal:
    """A log-normal hyperprior for the excess of `df` over its floor.

    The floor is d + 1 for `FullCovariance` and 2 for the other families: above it, a component's
    covariance has a prior mean.

    Parameters
    ----------
    mu, sigma : float
        The mean and the standard deviation of ``log(df - floor)``.
    """

    mu: float
    sigma: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "mu", validate_finite("LogNormal's mu", self.mu))
        object.__setattr__(self, "sigma", validate_finite("LogNormal's sigma", self.sigma, positive=True))


# Each distribution's name in stored results, and its parameters' stored names and attributes.
_STORED_DISTRIBUTIONS: dict[str, tuple[type, dict[str, str]]] = {
    "gamma": (Gamma, {"shape": "alpha", "rate": "beta"}),
    "normal": (Normal, {"mean": "mu", "sd": "sigma"}),
    "lognormal": (LogNormal, {"log_mean": "mu", "log_sd": "sigma"}),
}


def serialize_value(value: Any) -> Any:
    """Return None, a number, an array or a hyperprior as JSON values."""
    for name, (cls, parameters) in _STORED_DISTRIBUTIONS.items():
        if isinstance(value, cls):
            return {"distribution": name} | {
                key: serialize_value(getattr(value, attribute)) for key, attribute in parameters.items()
            }
    return np.asarray(value).tolist()


def deserialize_value(entry: Any) -> Any:
    """The inverse of `serialize_value`."""
    if isinstance(entry, dict):
        cls, parameters = _STORED_DISTRIBUTIONS[entry["distribution"]]
        return cls(**{attribute: entry[key] for key, attribute in parameters.items()})
    return np.array(entry, float) if isinstance(entry, list) else entry


def is_learned(value: object) -> bool:
    """Return whether `value` is a hyperprior rather than a fixed value."""
    return isinstance(value, Gamma | Normal | LogNormal)


def validate_hyperparameter(
    name: str, value: Any, allowed: type, *, max_ndim: int = 0, positive: bool = True
) -> Any:
    """Validate an argument that is None, a fixed value, or a hyperprior of the `allowed` class."""
    if value is None:
        return None
    if not is_learned(value):
        try:
            return validate_finite(name, value, max_ndim=max_ndim, positive=positive)
        except ValueError as error:
            raise ValueError(f"{error} To learn it, pass a crp.{allowed.__name__} hyperprior.") from None
    if not isinstance(value, allowed):
        raise ValueError(f"`{name}` takes a number or a crp.{allowed.__name__} hyperprior, not {value!r}.")
    if not max_ndim and not all(isinstance(parameter, float) for parameter in vars(value).values()):
        raise ValueError(f"`{name}` is one number, so its hyperprior needs single numbers, not {value!r}.")
    return value
