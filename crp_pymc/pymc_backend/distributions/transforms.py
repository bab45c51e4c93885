"""Changes of variable that keep the variables of NUTS near unit scale."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from crp_pymc.pymc_backend.graphs import Tensor


class Standardized(Transform):
    """For a variable in the data's units."""

    name = "standardized"
    ndim_supp = 0

    def __init__(self, center: np.ndarray, spread: np.ndarray) -> None:
        self.center, self.spread = center, spread

    def standardize(self, value: Any) -> Any:
        """Convert an array or a tensor from the data's units."""
        return (value - self.center) / self.spread

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.standardize(value).astype(value.dtype)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (self.center + self.spread * value).astype(value.dtype)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value) + np.log(self.spread)


class StandardizedCells(Standardized):
    """For missing cells, whose own logp term is empty, and so can take only a scalar Jacobian."""

    ndim_supp = 1

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.constant(np.log(self.spread).sum())


class LogChiSquared(Transform):
    """The roughly standardized log of a chi-squared variable, so that empty sticks do not constrain df."""

    name = "scaledlog"
    ndim_supp = 0

    @staticmethod
    def standardize(value: Any, df: Any) -> Any:
        """Transform an array or a tensor."""
        return np.log(value / df) * np.sqrt(df / 2)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.standardize(value, 2 * inputs[2]).astype(value.dtype)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        half_df = inputs[2]
        return (2 * half_df * pt.exp(value / pt.sqrt(half_df))).astype(value.dtype)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        half_df = inputs[2]
        return pt.log(4 * half_df) / 2 + value / pt.sqrt(half_df)
