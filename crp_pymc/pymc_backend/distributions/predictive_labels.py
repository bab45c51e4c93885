"""The labels of new rows, given those of the fitted rows."""

from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete

from crp_pymc.partitions.priors import FiniteMixture, PartitionPrior, PitmanYor, StickBreakingPrior
from crp_pymc.pymc_backend.distributions.numpy_rv import NumPyRV, get_parameters
from crp_pymc.pymc_backend.distributions.partitions import PartitionRV, is_partition_variable
from crp_pymc.pymc_backend.graphs import Tensor


def draw_predictive_labels(
    prior: PartitionPrior, z: np.ndarray, row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the labels of `row_count` more rows jointly. New components are numbered from ``len(z)``.

    Given the partition, the weights of the occupied components and of the remainder are Dirichlet, and the
    remainder is partitioned by a prior of the same family (Pitman 1996; Miller & Harrison 2018).
    """
    labels, sizes = np.unique(z, return_counts=True)
    if isinstance(prior, StickBreakingPrior):
        remainder = PitmanYor(prior.alpha + prior.discount * len(sizes), prior.discount)
        empty = np.array([remainder.alpha])
    else:
        assert isinstance(prior, FiniteMixture)
        component_count = prior.draw_components(len(z), np.array([len(sizes)]), rng)[0]
        empty = np.full(component_count - len(sizes), prior.gamma)
    cumulative = rng.standard_gamma(np.concatenate([sizes + prior.size_offset, empty])).cumsum()
    indices = np.searchsorted(cumulative, rng.random(row_count) * cumulative[-1])
    new_z = np.concatenate([labels, len(z) + np.arange(len(empty))])[indices]
    if (is_new := indices >= len(sizes)).any():
        if isinstance(prior, StickBreakingPrior):
            new_z[is_new] = remainder.simulate(int(is_new.sum()), rng)
        new_z[is_new] = len(z) + np.unique(new_z[is_new], return_inverse=True)[1]
    return new_z


def compute_predictive_weights(prior: PartitionPrior, z: np.ndarray, leave_one_out: bool) -> np.ndarray:
    """Return the probability that a row joins each component of the consecutive labels `z`, or a new one.

    The row is one more than those of `z`; or, with `leave_one_out`, each of them in turn given the others.
    """
    sizes = np.bincount(z)[None]
    if leave_one_out:
        sizes = sizes - (z[:, None] == np.arange(sizes.size))
    n, k = len(z) + 1 - leave_one_out, sizes.shape[1]
    is_singleton = (sizes == 0).any(axis=1)
    new = np.where(is_singleton, _compute_new_weight(prior, n, k - 1), _compute_new_weight(prior, n, k))
    weights = np.column_stack([np.where(sizes > 0, sizes + prior.size_offset, 0.0), new])
    return weights / weights.sum(axis=1, keepdims=True)


@lru_cache(maxsize=1024)
def _compute_new_weight(prior: PartitionPrior, n: int, k: int) -> float:
    return float(prior.compute_new_component_weight(n, k)) if 0 < k < n else 1.0


class PredictiveLabelsRV(NumPyRV):
    """Its parameters are the fitted labels, those of their prior, and a vector as long as the result."""

    __props__ = (*NumPyRV.__props__, "partition")
    name = "PredictiveCRP"
    signature = "(n),(p),(m)->(m)"
    dtype = "int64"
    _print_name = ("PredictiveCRP", "\\operatorname{PredictiveCRP}")

    def __init__(self, partition: type[PartitionRV], **kwargs: Any) -> None:
        self.partition = partition
        super().__init__(**kwargs)

    def draw(self, rng: np.random.Generator, *params: Any) -> np.ndarray:
        z, partition_params, rows = params
        return draw_predictive_labels(self.partition.get_prior(*partition_params), z, len(rows), rng)


class PredictiveCRP(Discrete):
    """The labels of new rows given a `CRP` or `FiniteCRP` variable, for ``pm.sample_posterior_predictive``.

    A new row joins a component of `z` and takes its label, or starts a new one. New components are
    numbered from the length of `z`, so a variable that these labels index needs `n` more entries, drawn
    from its prior. Add the variable after sampling: it has no logp.

    Parameters
    ----------
    name : str
    z : TensorVariable
        The `CRP` or `FiniteCRP` variable of the fitted rows.
    n : int or TensorVariable, optional
        The number of new rows. It can be left to `dims` or `shape`.
    """

    @classmethod
    def dist(cls, z: Any, *, n: Any = None, shape: Any = None) -> Tensor:
        """Return the distribution as a variable that belongs to no model."""
        if not (hasattr(z, "owner") and is_partition_variable(z) and z.ndim == 1):
            raise ValueError("`z` must be one CRP or FiniteCRP variable.")
        if (n is None) == (shape is None) or (rows := pt.zeros(shape if n is None else (n,))).ndim != 1:
            raise ValueError("PredictiveCRP needs the number of new rows. Pass either `n` or one of `dims`.")
        return PredictiveLabelsRV(type(z.owner.op)).create_output(z, pt.stack(get_parameters(z)), rows)
