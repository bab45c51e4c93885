"""Priors over partitions.

Each gives a partition of n rows into K components the probability
V(n, K) * prod over components of Gamma(size + size_offset) / Gamma(1 + size_offset).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import betaln, gammainccinv, gammaln, logsumexp

from crp_pymc._utils.validation import validate_finite, validate_integer
from crp_pymc.hyperpriors import Gamma, validate_hyperparameter
from crp_pymc.partitions.stirling import compute_log_stirling

DEFAULT_ALPHA = Gamma(2.0, 4.0)
# Time and memory grow in proportion to a finite mixture's rate.
_MAX_RATE = 1e5


class PartitionPrior(ABC):
    """The interface of a prior over partitions."""

    kind: ClassVar[str]

    @property
    @abstractmethod
    def size_offset(self) -> float:
        """A row joins a component in proportion to the component's size plus this."""

    @abstractmethod
    def compute_log_v(self, n: int, max_k: int) -> np.ndarray:
        """Return log V(n, k) for k = 1..max_k, with a learned alpha integrated out."""

    @abstractmethod
    def compute_new_component_weight(self, n: int, k: Any, alpha: Any = None) -> Any:
        """Return the weight with which the last of n rows opens a component beside k others."""

    @abstractmethod
    def _draw_new_component_weights(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the prior's own parameters, and return the weight of opening component k + 1."""

    def prior_k(self, n: int, *, max_k: int | None = None) -> pd.Series:
        """Return the exact prior of K, the number of occupied components.

        Parameters
        ----------
        n : int
            The number of rows.
        max_k : int, optional
            Stop at this k. The cost is proportional to n times the largest k.

        Returns
        -------
        pandas.Series
            P(K = k), indexed by k from 1 up to n or `max_k`, or to where less than 1e-12 remains.
        """
        n = validate_integer("n", n)
        size = 64 if max_k is None else validate_integer("max_k", max_k)
        while True:
            size = min(n, size)
            p = np.exp(self.compute_log_v(n, size) + compute_log_stirling(n, self.size_offset, size))
            is_complete = size == n or (p.sum() > 0.99 and p[-1] * n < 1e-12)
            if is_complete or max_k is not None:
                index = pd.RangeIndex(1, size + 1, name="K")
                return pd.Series(p / p.sum() if is_complete else p, index=index, name="prior")
            size *= 2

    def simulate(self, n: int, random_seed: Any = None) -> np.ndarray:
        """Seat n customers in the restaurant, one after another.

        Parameters
        ----------
        n : int
            The number of customers.
        random_seed : int or numpy.random.Generator, optional

        Returns
        -------
        numpy.ndarray
            Each customer's table, shape (n,). Tables are numbered in the order in which they open.
        """
        rng = np.random.default_rng(random_seed)
        labels = np.zeros(validate_integer("n", n), dtype=np.int64)
        new_weights = self._draw_new_component_weights(n, rng)
        # A table's weight is 1 + size_offset for its first customer and 1 for each who joined.
        first_weight, k = 1 + self.size_offset, 1
        joined: list[int] = []
        for i, uniform in enumerate(rng.random(n - 1), start=1):
            u = uniform * (len(joined) + k * first_weight + new_weights[k])
            if u < len(joined) + k * first_weight:
                table: int = joined[int(u)] if u < len(joined) else int((u - len(joined)) / first_weight)
                joined.append(table)
            else:
                table, k = k, k + 1
            labels[i] = table
        return labels


@dataclass(frozen=True)
class StickBreakingPrior(PartitionPrior):
    """The priors that have a concentration and a stick-breaking form."""

    alpha: Any = None
    discount: ClassVar[float]

    def __post_init__(self) -> None:
        alpha = validate_hyperparameter("alpha", self.alpha, Gamma)
        object.__setattr__(self, "alpha", DEFAULT_ALPHA if alpha is None else alpha)

    @property
    def size_offset(self) -> float:
        return -self.discount

    def build_alpha_quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Return nodes and normalized log weights for an average over alpha's prior."""
        if not isinstance(self.alpha, Gamma):
            return np.array([self.alpha]), np.zeros(1)
        shape, rate = self.alpha.alpha, self.alpha.beta
        log_max = np.log(gammainccinv(shape, 1e-30) / rate)
        log_min = np.log(shape / rate) - 40 / shape - 10 / np.sqrt(shape)
        # The trapezoid rule in t, with log alpha = log_max - sinh(t): dense where the data can matter.
        t = np.linspace(0, np.arcsinh(log_max - log_min), 1500)
        log_alpha = log_max - np.sinh(t)
        log_weight = shape * log_alpha - rate * np.exp(log_alpha) + np.log(np.cosh(t))
        return np.exp(np.maximum(log_alpha, -700)), log_weight - logsumexp(log_weight)

    def compute_log_v(self, n: int, max_k: int) -> np.ndarray:
        result = np.full(max_k, -np.inf)
        for alpha, log_weight in zip(*self.build_alpha_quadrature(), strict=True):
            new_component_weights = np.append(
                0.0, np.log(alpha + self.discount * np.arange(1, max_k)).cumsum()
            )
            # Gamma(alpha + 1) / Gamma(alpha + n), in a form that does not cancel when alpha is large.
            normalizer = betaln(alpha + 1, n) + np.log(alpha + n) - gammaln(n)
            result = np.logaddexp(result, log_weight + new_component_weights + normalizer)
        return result

    def compute_new_component_weight(self, n: int, k: Any, alpha: Any = None) -> Any:
        return (self.alpha if alpha is None else alpha) + self.discount * k

    def draw_alpha(self, rng: np.random.Generator) -> float:
        """Draw alpha from its prior."""
        learned = isinstance(self.alpha, Gamma)
        return rng.gamma(self.alpha.alpha, 1 / self.alpha.beta) if learned else self.alpha

    def _draw_new_component_weights(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.compute_new_component_weight(n, np.arange(n), self.draw_alpha(rng))


@dataclass(frozen=True)
class DirichletProcess(StickBreakingPrior):
    """A row joins a component in proportion to its size, and opens one in proportion to alpha.

    Parameters
    ----------
    alpha : float or Gamma, optional
        The concentration. By default it is learned, under ``Gamma(2, 4)``.
    """

    kind: ClassVar[str] = "dp"
    discount: ClassVar[float] = 0.0


@dataclass(frozen=True)
class PitmanYor(StickBreakingPrior):
    """A row joins a component in proportion to size - discount, and opens one to alpha + discount * K.

    Parameters
    ----------
    alpha : float or Gamma, optional
        The concentration, which must be positive. By default it is learned, under ``Gamma(2, 4)``.
    discount : float, default 0.25
        In [0, 1). K grows like ``n ** discount``.
    """

    kind: ClassVar[str] = "py"
    discount: float = 0.25  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "discount", validate_finite("discount", self.discount))
        if not 0 <= self.discount < 1:
            raise ValueError(f"`discount` must be at least 0 and less than 1, not {self.discount}.")


@dataclass(frozen=True)
class FiniteMixture(PartitionPrior):
    """A mixture with an unknown, finite number of components (Miller & Harrison 2018).

    Unlike under a Dirichlet process, K converges as n grows: use it when K itself is the question.

    Parameters
    ----------
    rate : float, default 1
        The number of components, less one, is Poisson with this mean, which is at most 100,000.
    gamma : float, default 1
        The weights are symmetric Dirichlet with this parameter.
    """

    kind: ClassVar[str] = "finite"
    rate: float = 1.0
    gamma: float = 1.0

    def __post_init__(self) -> None:
        for name in ("rate", "gamma"):
            object.__setattr__(self, name, validate_finite(name, getattr(self, name), positive=True))
        if self.rate > _MAX_RATE:
            raise ValueError(
                f"`rate` must be at most {_MAX_RATE:g}, not {self.rate:g}. For so many components, use "
                "DirichletProcess(alpha=rate * gamma), which is the limit for a small `gamma`."
            )

    @property
    def size_offset(self) -> float:
        return self.gamma

    def _iter_log_terms(self, n: int, ks: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the terms of V(n, k) for each of `ks`: one for each number of components m from k upwards."""
        term_count = int(self.rate + 12 * np.sqrt(self.rate)) + 60
        m, log_factorials = np.arange(1, ks.max() + term_count), gammaln(np.arange(term_count) + 1)
        # The Poisson probability of m, times m!, times the Dirichlet normalizer.
        by_m = (m - 1) * np.log(self.rate) - self.rate + np.log(m)
        by_m += gammaln(self.gamma * m) - gammaln(self.gamma * m + n)
        for k in ks:
            yield by_m[k - 1 : k - 1 + term_count] - log_factorials + k * np.log(self.gamma)

    def compute_log_v(self, n: int, max_k: int) -> np.ndarray:
        return np.array([_sum_log_terms(terms) for terms in self._iter_log_terms(n, np.arange(1, max_k + 1))])

    def compute_new_component_weight(self, n: int, k: Any, alpha: Any = None) -> Any:
        return np.exp(np.diff(self.compute_log_v(n, int(np.max(k)) + 1))[np.asarray(k) - 1])

    def draw_components(self, n: int, k: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the number of components given K, on which alone it depends."""
        components, values = k.copy(), np.unique(k)
        for occupied, terms in zip(values, self._iter_log_terms(n, values), strict=True):
            p = np.exp(terms - logsumexp(terms))
            components[k == occupied] += rng.choice(p.size, size=(k == occupied).sum(), p=p / p.sum())
        return components

    def _draw_new_component_weights(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.gamma * np.maximum(1 + rng.poisson(self.rate) - np.arange(n), 0)


def _sum_log_terms(terms: np.ndarray) -> float:
    """Like SciPy's `logsumexp`, whose overhead would dominate for the usual few terms."""
    largest = terms.max()
    return largest + np.log(np.exp(terms[terms > largest - 40] - largest).sum())
