"""The exact posterior of each component on some of the columns, with the others integrated out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from crp_pymc._numba.jit import inner
from crp_pymc._numba.struct import Struct
from crp_pymc.likelihoods.gaussian.factory import create_family
from crp_pymc.likelihoods.gaussian.posterior import GaussianPosterior


@dataclass(eq=False)
class Marginal(Struct):
    """Components on a fixed number of columns, computed from their statistics on all the columns.

    Each family is closed under this. An inverse Wishart loses a degree of freedom per dropped column.
    A variance that the columns share keeps what the dropped ones say about it.

    Attributes
    ----------
    whole, part : GaussianPosterior
    columns : array of int
        The columns of `whole` that `part` represents. With a dense family, their order is that of
        the factors.
    is_selected : array of bool
        The same as a mask.
    entries : array of int
        Where each entry of the part's packed scatter is in the whole's.
    """

    whole: GaussianPosterior
    part: GaussianPosterior
    dense: bool
    columns: np.ndarray
    is_selected: np.ndarray
    entries: np.ndarray

    @classmethod
    def share_storage(
        cls, kind: str, size: int, whole: GaussianPosterior, storage: GaussianPosterior
    ) -> Self:
        """Create one for `size` columns, which uses the arrays of `storage`."""
        family = create_family(kind, max(size, 1))
        if size == 0:
            family = replace(
                family, d=0, columns_per_variance=0, scale=np.ones(1), diagonal=family.diagonal[:0]
            )
        columns, entries = np.zeros(size, np.int64), np.zeros(len(family.scale), np.int64)
        is_selected = np.zeros(whole.family.d, bool)
        return cls(whole, replace(storage, family=family), family.dense, columns, is_selected, entries)

    @inner
    def select(self, patterns: np.ndarray, pattern: int) -> None:
        """Update the prior's slot, and every occupied one, on the columns ``patterns[pattern]``."""
        source, family = self.whole.family, self.part.family
        for column in range(source.d):
            self.is_selected[column] = False
        for j in range(family.d):
            self.columns[j] = patterns[pattern, j]
            self.is_selected[self.columns[j]] = True
            family.mean[0, j] = source.mean[0, self.columns[j]]
        for j in range(len(family.diagonal)):
            self.entries[family.diagonal[j]] = source.diagonal[self.columns[j] // source.columns_per_variance]
            for m in range(j if self.dense else 0):
                high, low = max(self.columns[j], self.columns[m]), min(self.columns[j], self.columns[m])
                self.entries[family.diagonal[j] - j + m] = source.diagonal[high] - high + low
        for p in range(len(family.scale)):
            family.scale[p] = source.scale[self.entries[p]]
        family.kappa = source.kappa
        self.part.invalidate_cache()
        for k in range(self.whole.count_slots()):
            self.update_posterior(k)

    @inner
    def update_posterior(self, k: int) -> None:
        """Bring the part's slot k up to date with the whole's statistics."""
        source, family = self.whole.family, self.part.family
        whole, part, n = self.whole.statistics, self.part.statistics, self.whole.statistics.count[k]
        part.count[k] = n
        for j in range(family.d):
            part.mean[k, j] = whole.mean[k, self.columns[j]]
        for p in range(len(family.scale)):
            part.scatter[k, p] = whole.scatter[k, self.entries[p]]
        if source.columns_per_variance > family.columns_per_variance:
            shrinkage = source.kappa * n / (source.kappa + n)
            for column in range(source.d):
                if not self.is_selected[column]:
                    part.scatter[k, 0] += shrinkage * (whole.mean[k, column] - source.mean[0, column]) ** 2
            # Here df depends on the size, so cached terms of another slot do not apply.
            self.part.invalidate_size(n)
        self.set_df(k)
        self.part.update_posterior(k)

    @inner
    def set_df(self, k: int) -> None:
        """Give the part's family the degrees of freedom under which slot k has its true posterior."""
        source, family = self.whole.family, self.part.family
        dropped_count = source.d - family.d if self.dense else 0
        family.df = (
            source.df
            - dropped_count
            + self.whole.statistics.count[k] * (source.columns_per_variance - family.columns_per_variance)
        )
