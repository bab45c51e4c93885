"""The Gaussian implementation of `Components`, which documents its methods."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crp_pymc._numba.jit import kernel
from crp_pymc._numba.simd import ROW_WIDTH, load_element, make_row_index, store_element
from crp_pymc.likelihoods.gaussian.factory import AnyFamily
from crp_pymc.likelihoods.gaussian.marginal import Marginal
from crp_pymc.likelihoods.gaussian.patterns import Patterns
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters, Workspace
from crp_pymc.likelihoods.protocol import Generator


@dataclass(frozen=True)
class GaussianComponents:
    """Gaussians on standardized columns, as `family` lays them out in `parameters`."""

    family: AnyFamily
    parameters: GaussianParameters
    workspace: Workspace

    @property
    def means(self) -> np.ndarray:
        return self.parameters.location.T

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self.family.dense:
            return np.einsum("kpj,kpj->kp", self._roots[:, first], self._roots[:, second])
        return self._roots[:, first] ** 2 * (first == second)

    def draw_rows(self, counts: np.ndarray, rng: Generator) -> np.ndarray:
        rows = rng.standard_normal((counts.sum(), self.family.d))
        blocks = np.split(rows, counts.cumsum()[:-1])
        for block, mean, root in zip(blocks, self.means, self._roots, strict=True):
            block[:] = mean + (block @ root.T if self.family.dense else block * root)
        return rows

    def add_log_density(self, rows: list[Patterns], output: np.ndarray) -> None:
        (group,) = rows
        _add_log_density(self.family, self.parameters, group.points, len(group.rows), self.workspace, output)

    @cached_property
    def _roots(self) -> np.ndarray:
        """Each covariance's Cholesky factor, or only its diagonal if the family is not dense."""
        d, factor = self.family.d, self.parameters.factor.T
        sd = factor[:, self.family.diagonal.repeat(self.family.columns_per_variance)] ** -0.5
        if not self.family.dense:
            return sd
        whitening = np.zeros((len(factor), d, d))
        whitening[:, np.tri(d, dtype=bool)] = factor
        whitening[:, range(d), range(d)] = 1
        return np.linalg.inv(whitening) * sd[:, None, :]


def sample_components(
    marginal: Marginal, columns: np.ndarray, slots: np.ndarray, rng: Generator
) -> GaussianComponents:
    """Draw parameters on `columns` from the posterior of each of `slots`."""
    parameters = GaussianParameters.empty(len(slots), len(columns), len(marginal.part.family.scale))
    _sample_parameters(marginal, np.array([columns], np.int64), slots, parameters, rng)
    return GaussianComponents(marginal.part.family, parameters, marginal.part.workspace)


@kernel
def _sample_parameters(
    marginal: Marginal, columns: np.ndarray, slots: np.ndarray, output: GaussianParameters, rng: Generator
) -> None:
    marginal.select(columns, 0)
    part = marginal.part
    for index, k in enumerate(slots):
        marginal.set_df(k)
        part.family.sample_component(
            part.posterior, k, part.statistics.count[k], output, index, rng, part.workspace
        )


@kernel
def _add_log_density(
    family: AnyFamily,
    parameters: GaussianParameters,
    points: np.ndarray,
    row_count: int,
    workspace: Workspace,
    output: np.ndarray,
) -> None:
    for k in range(len(output)):
        for start in range(0, row_count, ROW_WIDTH):
            rows = make_row_index(start)
            log_density = family.compute_log_density(parameters, k, points, rows, workspace)
            store_element(output, k, rows, load_element(output, k, rows) + log_density)
