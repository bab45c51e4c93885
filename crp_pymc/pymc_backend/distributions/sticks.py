"""The truncated stick-breaking prior, in log weights."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import betaln, check_parameters
from pytensor.graph.basic import Constant
from scipy.special import log_expit

from crp_pymc._utils.validation import validate_integer
from crp_pymc.pymc_backend.distributions.numpy_rv import NumPyRV, as_discount, as_parameter
from crp_pymc.pymc_backend.graphs import Tensor


class ScaledBreakRV(NumPyRV):
    name = "ScaledBreak"
    signature = "(),()->()"
    dtype = "floatX"
    _print_name = ("ScaledBreak", "\\operatorname{ScaledBreak}")

    def draw(self, rng: np.random.Generator, *params: Any) -> float:
        a, b = params
        # Gamma(s) is Gamma(s + 1) * Uniform ** (1 / s), whose log does not underflow for a small s.
        log_a, log_b = (np.log(rng.gamma(s + 1)) - rng.exponential() / s for s in (a, b))
        return float(scale_breaks(log_a - log_b, b))


class ScaledBreak(pm.Continuous):
    """The u for which ``1 - exp(-softplus(u) / b)`` is Beta(a, b).

    At a = 1, u is standard logistic whatever b is, so the empty sticks do not constrain alpha in NUTS.
    """

    rv_op = ScaledBreakRV()

    @classmethod
    def dist(cls, a: Tensor, b: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([a, b], **kwargs)

    def support_point(rv: Tensor, size: Any, a: Tensor, b: Tensor) -> Tensor:
        return pt.zeros(rv.type.shape)

    def logp(value: Tensor, a: Tensor, b: Tensor) -> Tensor:
        log_fraction = pt.log1mexp(-pt.softplus(value) / b)
        logp = value - 2 * pt.softplus(value) + (a - 1) * log_fraction - pt.log(b) - betaln(a, b)
        return check_parameters(logp, a > 0, b > 0, msg="alpha > 0, 0 <= discount < 1")


def _compute_second_shapes(alpha: Any, discount: Any, break_count: int) -> Any:
    """Break k takes a fraction Beta(1 - discount, alpha + k * discount) of the remainder."""
    return alpha + discount * np.arange(1, break_count + 1)


def stick_breaking(
    name: str, alpha: Any, truncation: int, *, discount: Any = 0.0, dims: Any = None
) -> Tensor:
    """Add truncated stick-breaking weights to the current PyMC model, and return their logs.

    The last stick takes the remainder, so the weights sum to 1. No log weight underflows, however
    small alpha is. The free variable is ``f"{name}_breaks"``, on a scale that suits NUTS.

    Parameters
    ----------
    name : str
        The name of the ``pm.Deterministic`` that holds the log weights.
    alpha : float or TensorVariable
        The concentration, which is positive.
    truncation : int
        The number of sticks, at least 2.
    discount : float or TensorVariable, default 0
        In [0, 1). Above 0, the process is Pitman-Yor.
    dims : str, optional
        The name of a dimension whose length is `truncation`.

    Returns
    -------
    TensorVariable
        The log weights, of shape (truncation,).
    """
    break_count = validate_integer("truncation", truncation, minimum=2) - 1
    alpha, discount = as_parameter("alpha", alpha), as_discount(discount)
    if isinstance(discount, Constant) and discount.data == 0:
        b, breaks = alpha, pm.Logistic(f"{name}_breaks", 0.0, 1.0, shape=break_count)
    else:
        b = _compute_second_shapes(alpha, discount, break_count)
        breaks = ScaledBreak(f"{name}_breaks", 1 - discount, b, shape=break_count)
    log_complements = -pt.softplus(breaks) / b
    log_remainders = pt.concatenate([np.zeros(1), pt.cumsum(log_complements)])
    return pm.Deterministic(
        name, log_remainders + pt.concatenate([pt.log1mexp(log_complements), np.zeros(1)]), dims=dims
    )


def scale_breaks(logits: Any, b: Any) -> np.ndarray:
    """Return the `ScaledBreak` values of the fractions that have these logits."""
    softplus = np.maximum(-b * log_expit(-logits), np.finfo(float).tiny)
    return softplus + np.log(-np.expm1(-softplus))


def compute_breaks(log_weights: np.ndarray, alpha: float, discount: float) -> np.ndarray:
    """Return the value of the free variable at which `stick_breaking` gives these log weights."""
    log_tail_weights = np.logaddexp.accumulate(log_weights[:0:-1])[::-1]
    return scale_breaks(
        log_weights[:-1] - log_tail_weights, _compute_second_shapes(alpha, discount, len(log_tail_weights))
    )
