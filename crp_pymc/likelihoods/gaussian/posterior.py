"""The conjugate posterior of each Gaussian component, with its parameters integrated out."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from crp_pymc._numba.jit import inline, inner, lazy
from crp_pymc._numba.simd import allocate_aligned, where
from crp_pymc._numba.simd_math import LOG_ZERO
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.gaussian.factory import AnyFamily
from crp_pymc.likelihoods.gaussian.family import clear_statistics
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters, SufficientStatistics, Workspace
from crp_pymc.likelihoods.protocol import PRIOR_SLOT, SPARE_SLOTS, Lanes, Span

_CACHE_SIZE = 256


@dataclass(eq=False)
class GaussianPosterior(Struct):
    """Each slot's statistics and predictive distribution.

    A new point's log density in slot k is ``log_normalizer[k] - exponent[k] * increment``, where the
    increment of the log determinant depends on ``quadratic_coefficient[k]``. The `leave_one_out_` arrays
    give the same for one of the slot's own rows, with that row excluded.

    Attributes
    ----------
    cached_size, cached_value : arrays
        A direct-mapped cache of the log-gamma terms, which depend only on a component's size. Its first
        half serves predictive densities, and its second half marginal likelihoods.
    """

    family: AnyFamily
    statistics: SufficientStatistics
    posterior: GaussianParameters
    workspace: Workspace
    log_normalizer: np.ndarray
    exponent: np.ndarray
    quadratic_coefficient: np.ndarray
    leave_one_out_log_normalizer: np.ndarray
    leave_one_out_exponent: np.ndarray
    leave_one_out_coefficient: np.ndarray
    cached_size: np.ndarray
    cached_value: np.ndarray

    @classmethod
    def empty(cls, family: AnyFamily, slot_count: int, *subclass_fields: object) -> Self:
        """Allocate empty slots."""
        shape = slot_count, family.d, len(family.scale)
        fields: list = [SufficientStatistics.empty(*shape), GaussianParameters.empty(*shape)]
        fields += [
            Workspace.empty(*shape[1:], family.dense),
            *(allocate_aligned(slot_count) for _ in range(6)),
        ]
        fields += [np.full(2 * _CACHE_SIZE, -1), np.zeros(2 * _CACHE_SIZE), *subclass_fields]
        return cls(family, *fields)

    @inline
    def get_first_spare_slot(self) -> int:
        """Return the first of the slots that hold proposals."""
        return len(self.exponent) - SPARE_SLOTS

    @inner
    def count_slots(self) -> int:
        """Return one more than the highest occupied slot."""
        k = self.get_first_spare_slot()
        while k > 1 and self.statistics.count[k - 1] == 0:
            k -= 1
        return k

    @inline
    def add_slot(self, target: int, source: int) -> None:
        self.family.add_slot(self.statistics, target, self.statistics, source, 1, self.workspace)

    @inline
    def clear_slot(self, k: int) -> None:
        clear_statistics(self.statistics, k)

    @inline
    def invalidate_cache(self) -> None:
        """Discard the cached terms, as a change of hyperparameters requires."""
        for entry in range(2 * _CACHE_SIZE):
            self.cached_size[entry] = -1

    @inline
    def invalidate_size(self, n: int) -> None:
        """Discard the cached terms that `update_posterior` reads for a slot of n rows."""
        self.cached_size[n & (_CACHE_SIZE - 1)] = self.cached_size[(n - 1) & (_CACHE_SIZE - 1)] = -1

    @inner
    def update_all_posteriors(self) -> None:
        self.invalidate_cache()
        for k in range(self.get_first_spare_slot()):
            self.update_posterior(k)

    @lazy
    def update_posterior(self, k: int) -> None:
        family, n = self.family, self.statistics.count[k]
        if n == 0 and k != PRIOR_SLOT:
            self.log_normalizer[k], self.exponent[k], self.quadratic_coefficient[k] = LOG_ZERO, 0.0, 0.0
            return
        family.compute_posterior(self.statistics, k, self.posterior, self.workspace)
        kappa = family.kappa + n
        log_scale = (
            family.compute_exponent(1) - family.compute_exponent(0)
        ) * self.posterior.log_determinant[k]
        self.log_normalizer[k] = self._compute_size_terms(n) - log_scale
        self.exponent[k], self.quadratic_coefficient[k] = family.compute_exponent(n + 1), kappa / (kappa + 1)
        if n > 1:
            self.leave_one_out_log_normalizer[k] = self._compute_size_terms(n - 1) - log_scale
            self.leave_one_out_exponent[k] = -family.compute_exponent(n - 1)
            self.leave_one_out_coefficient[k] = -kappa / (kappa - 1)
        else:
            self.leave_one_out_log_normalizer[k] = LOG_ZERO
            self.leave_one_out_exponent[k] = self.leave_one_out_coefficient[k] = 0.0

    @inline
    def _compute_size_terms(self, n: int) -> float:
        """Return the terms of the log predictive density that depend only on the component's size."""
        entry, family = n & (_CACHE_SIZE - 1), self.family
        if self.cached_size[entry] != n:
            mean_term = 0.5 * family.d * math.log1p(1 / (family.kappa + n))
            self.cached_size[entry] = n
            self.cached_value[entry] = family.compute_log_normalizer_increment(n) - mean_term
        return self.cached_value[entry]

    @inline
    def compute_log_density(self, k: Span, points: np.ndarray, i: Span) -> Lanes:
        """Return the log predictive density of new points. One of `k` and `i` is a span."""
        increment = self.family.compute_log_determinant_increment(
            self.posterior, k, points, i, self.quadratic_coefficient[k], self.workspace
        )
        return self.log_normalizer[k] - self.exponent[k] * increment

    @inline
    def compute_leave_one_out_density(self, own_slot: int, slots: Span, x: np.ndarray, i: int) -> Lanes:
        """Return the log predictive density of row i of `x`, with the row excluded from `own_slot`."""
        is_own = slots == own_slot
        coefficient = where(
            is_own, self.leave_one_out_coefficient[own_slot], self.quadratic_coefficient[slots]
        )
        increment = self.family.compute_log_determinant_increment(
            self.posterior, slots, x, i, coefficient, self.workspace
        )
        exponent = where(is_own, self.leave_one_out_exponent[own_slot], self.exponent[slots])
        log_normalizer = where(
            is_own, self.leave_one_out_log_normalizer[own_slot], self.log_normalizer[slots]
        )
        return log_normalizer - exponent * increment

    @inner
    def compute_log_marginal(self, k: int) -> float:
        family, n, log_determinant = self.family, self.statistics.count[k], self.posterior.log_determinant
        entry = _CACHE_SIZE + (n & (_CACHE_SIZE - 1))
        if self.cached_size[entry] != n:
            normalizers = family.compute_log_normalizer(n) - family.compute_log_normalizer(0)
            self.cached_size[entry] = n
            self.cached_value[entry] = normalizers - 0.5 * family.d * math.log1p(n / family.kappa)
        prior_term = family.compute_exponent(0) * log_determinant[PRIOR_SLOT]
        return self.cached_value[entry] - family.compute_exponent(n) * log_determinant[k] + prior_term
