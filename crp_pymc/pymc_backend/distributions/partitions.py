"""Distributions over partitions."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Discrete, _support_point
from pymc.logprob.abstract import _logprob

from crp_pymc._utils.validation import validate_integer
from crp_pymc.partitions.priors import DirichletProcess, FiniteMixture, PartitionPrior, PitmanYor
from crp_pymc.pymc_backend.distributions.numpy_rv import (
    UnsizedRV,
    as_discount,
    as_parameter,
    evaluate_lengths,
    evaluate_shape,
)
from crp_pymc.pymc_backend.graphs import Tensor


class PartitionRV(UnsizedRV):
    """Labels for n rows, under one of the priors in `partitions.priors`."""

    dtype = "int64"

    @staticmethod
    def get_prior(*params: Any) -> PartitionPrior:
        """Return the prior that these values of the parameters define."""
        raise NotImplementedError

    def compute_log_terms(self, k: Tensor, *params: Any) -> tuple[Tensor, Tensor]:
        """Return log V(n, k) and the size offset."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, *params: Any) -> np.ndarray:
        return self.get_prior(*params).simulate(self.n, rng)


class CRPRV(PartitionRV):
    name = "CRP"
    _print_name = ("CRP", "\\operatorname{CRP}")

    @staticmethod
    def get_prior(*params: Any) -> PartitionPrior:
        alpha, discount = map(float, params)
        # A vague prior's draws of alpha underflow to 0.
        alpha = alpha or float(np.finfo(float).tiny)
        return PitmanYor(alpha, discount) if discount else DirichletProcess(alpha)

    def compute_log_terms(self, k: Tensor, *params: Any) -> tuple[Tensor, Tensor]:
        alpha, discount = params
        others = np.arange(1, self.n)
        new_component_weights = pt.switch(others < k, pt.log(alpha + discount * others), 0.0)
        # Summed term by term, since a difference of log-gammas cancels when alpha is large.
        log_v = pt.sum(new_component_weights - pt.log(alpha + others))
        in_range = (alpha > 0, discount >= 0, discount < 1)
        return check_parameters(log_v, *in_range, msg="alpha > 0, 0 <= discount < 1"), -discount


class FiniteCRPRV(PartitionRV):
    name = "FiniteCRP"
    _print_name = ("FiniteCRP", "\\operatorname{FiniteCRP}")

    @staticmethod
    def get_prior(*params: Any) -> PartitionPrior:
        return FiniteMixture(*map(float, params))

    def compute_log_terms(self, k: Tensor, *params: Any) -> tuple[Tensor, Tensor]:
        prior = self.get_prior(*map(pt.get_underlying_scalar_constant_value, params))
        return pt.as_tensor(prior.compute_log_v(self.n, self.n))[k - 1], np.float64(prior.size_offset)


def is_partition_variable(variable: Tensor) -> bool:
    """Return whether the variable is a `CRP` or a `FiniteCRP`."""
    return variable.owner is not None and isinstance(variable.owner.op, PartitionRV)


def get_label_count(z: Tensor) -> int:
    """Return the current length of a vector of labels."""
    return z.owner.op.n if is_partition_variable(z) else evaluate_lengths(z)[0]


def count_labels(z: Tensor, label_count: Any) -> Tensor:
    """Return how many rows have each label from 0 to ``label_count - 1``."""
    return pt.zeros((label_count,), dtype="int64")[z].inc(1)


def compact_labels(z: Tensor) -> tuple[Tensor, Tensor]:
    """Return the labels renumbered from 0 without gaps, and each one's number of rows."""
    counts = count_labels(z, z.max() + 1)
    return (pt.cumsum(counts > 0) - 1)[z], counts[counts > 0]


def sum_by_component(rows: Tensor, labels: Tensor, sizes: Tensor) -> Tensor:
    """Return the sum of each component's rows, given what `compact_labels` returns."""
    shape = [rows.type.shape[axis] or rows.shape[axis] for axis in range(1, rows.ndim)]
    return pt.zeros((sizes.shape[0], *shape), dtype=rows.dtype)[labels].inc(rows)


def count_clusters(z: Any) -> Tensor:
    """Return K, the number of distinct labels, for use in a ``pm.Deterministic``.

    Parameters
    ----------
    z : tensor_like of shape (n,)
        Non-negative integer labels.

    Returns
    -------
    TensorVariable
        An integer scalar.
    """
    z = pt.as_tensor(z)
    return pt.sum(count_labels(z, z.max() + 1) > 0)


@_logprob.register(PartitionRV)
def _compute_logp(op: PartitionRV, values: Any, rng: Any, size: Any, *params: Any, **kwargs: Any) -> Tensor:
    def logp(z: Tensor, *scalars: Tensor) -> Tensor:
        sizes = count_labels(pt.clip(z, 0, op.n - 1), op.n)
        log_v, offset = op.compute_log_terms(pt.sum(sizes > 0), *scalars)
        log_cohesion = pt.sum(pt.gammaln(pt.maximum(sizes, 1) + offset) - pt.gammaln(1 + offset))
        return pt.switch(pt.all((z >= 0) & (z < op.n)), log_v + log_cohesion, -np.inf)

    z = pt.specify_shape(values[0], (*[None] * (values[0].ndim - 1), op.n)).astype("int64")
    if z.ndim == 1:
        return logp(z, *params)
    return pt.vectorize(lambda labels: logp(labels, *(p.squeeze() for p in params)), "(n)->()")(z)


@_support_point.register(PartitionRV)
def _get_support_point(op: PartitionRV, rv: Tensor, *inputs: Any) -> Tensor:
    return pt.zeros((*rv.type.shape[:-1], op.n), dtype="int64")


def _create_labels(rv_type: type[PartitionRV], params: list[Tensor], n: Any, shape: Any) -> Tensor:
    if n is None and shape is None:
        raise ValueError("A distribution over partitions needs the number of rows. Pass `n=` or `dims=`.")
    *batch, length = evaluate_shape(n if shape is None else shape)
    if n is not None and evaluate_shape(n) != (length,):
        raise ValueError(f"`n` is {n}, but the dims or the shape give {length} rows. Make them agree.")
    return rv_type(signature=f"(),()->({validate_integer('n', length)})").create_output(
        *params, size=batch or None
    )


class CRP(Discrete):
    """The Chinese restaurant process: a distribution over partitions of n rows, as a vector of labels.

    Any labels in 0..n-1 are allowed, and the logp is that of the partition that they describe, so it
    sums to 1 over partitions rather than over label vectors. Draws number their components in order of
    appearance. A bare ``pm.sample()`` gives the variable to `CRPGibbs`.

    Parameters
    ----------
    name : str
    alpha : float or TensorVariable
        The concentration, which is positive.
    discount : float or TensorVariable, default 0
        In [0, 1). Above 0, the process is Pitman-Yor.
    n : int, optional
        The number of rows. It can be left to `dims` or `shape`.
    """

    @classmethod
    def dist(cls, alpha: Any, discount: Any = 0.0, *, n: Any = None, shape: Any = None) -> Tensor:
        """Return the distribution as a variable that belongs to no model."""
        return _create_labels(CRPRV, [as_parameter("alpha", alpha), as_discount(discount)], n, shape)


class FiniteCRP(Discrete):
    """The partition of n rows under `FiniteMixture`, with the labels and the logp of `CRP`.

    Parameters
    ----------
    name : str
    rate : float, default 1
        The number of components, less one, is Poisson with this mean.
    gamma : float, default 1
        The weights are symmetric Dirichlet with this parameter.
    n : int, optional
        The number of rows. It can be left to `dims` or `shape`.
    """

    @classmethod
    def dist(cls, rate: float = 1.0, gamma: float = 1.0, *, n: Any = None, shape: Any = None) -> Tensor:
        """Return the distribution as a variable that belongs to no model."""
        prior = FiniteMixture(rate, gamma)
        params = [as_parameter("rate", prior.rate), as_parameter("gamma", prior.gamma)]
        return _create_labels(FiniteCRPRV, params, n, shape)
