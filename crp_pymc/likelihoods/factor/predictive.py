"""The factor model's `ComponentPosteriors` and `Components`, whose protocols document the methods.

A stored draw fixes the loadings and the noise. The components' parameters and a new row's scores are
integrated out.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import chdtri, gammaln, logsumexp

from crp_pymc.likelihoods.factor.loadings import ColumnParameters
from crp_pymc.likelihoods.factor.scores import (
    NormalInverseWishart,
    ScoreComponents,
    ScoreLikelihood,
    ScorePosterior,
)

_NODE_COUNT = 96
_NODE_SPACING = 0.75
_TAIL_PROBABILITY = 1e-9


@dataclass(frozen=True)
class GroupedRows:
    """Rows, and for each pattern of missing cells its rows' indices and its observed columns' indices."""

    x: np.ndarray
    groups: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def from_values(cls, x: np.ndarray) -> Self:
        """Group the rows of `x`, in which NaN is a missing cell."""
        members: dict[bytes, list[int]] = {}
        for i, pattern in enumerate(np.packbits(np.isnan(x), axis=1)):
            members.setdefault(pattern.tobytes(), []).append(i)
        return cls(x, [(np.array(rows), np.flatnonzero(~np.isnan(x[rows[0]]))) for rows in members.values()])

    def iter_likelihoods(
        self, columns: ColumnParameters
    ) -> Iterator[tuple[np.ndarray, ScoreLikelihood, np.ndarray]]:
        """Yield each group's indices, its likelihood of the scores, and its log densities at scores of 0."""
        for indices, observed in self.groups:
            selected = columns.select(observed)
            residuals = self.x.take(indices, axis=0).take(observed, axis=1) - selected.mean
            weights = (selected.loadings / selected.noise).T
            squares = residuals**2 @ (1 / selected.noise)
            log_densities = -0.5 * (squares + np.log(2 * np.pi * selected.noise).sum())
            yield indices, ScoreLikelihood(residuals @ weights, selected.loadings @ weights), log_densities


@dataclass(frozen=True)
class FactorComponents:
    """Gaussians whose covariances are low-rank plus diagonal."""

    columns: ColumnParameters
    scores: ScoreComponents

    @property
    def means(self) -> np.ndarray:
        return self.columns.mean + self.scores.means @ self.columns.loadings

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        roots = np.linalg.solve(self.scores.roots, self.columns.loadings)
        shared = np.array([np.einsum("hp,hp->p", root[:, first], root[:, second]) for root in roots])
        return shared + np.equal(first, second) * self.columns.noise[first]

    def draw_rows(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        scores = [
            mean + rng.standard_normal((count, len(mean))) @ root
            for mean, root, count in zip(
                self.scores.means, np.linalg.inv(self.scores.roots), counts, strict=True
            )
        ]
        return rng.normal(
            self.columns.mean + np.vstack(scores) @ self.columns.loadings, np.sqrt(self.columns.noise)
        )

    def add_log_density(self, rows: GroupedRows, output: np.ndarray) -> None:
        for indices, likelihood, log_densities in rows.iter_likelihoods(self.columns):
            log_likelihoods = ScorePosterior(likelihood, self.scores).log_likelihoods
            output[: len(log_likelihoods), indices] += log_likelihoods + log_densities


class FactorPosteriors:
    """The components' posteriors given one draw of the scores, for a model of the standardized rows `x`."""

    def __init__(self, x: np.ndarray) -> None:
        self._own_rows, self._x = GroupedRows.from_values(x), x

    def load(self, slots: np.ndarray, state: Mapping[str, Any], weights: np.ndarray | None = None) -> None:
        self._slots, self._columns, self._x = (
            slots,
            ColumnParameters.from_state(state),
            state.get("x", self._x),
        )
        self._scores = (
            np.asarray(state["scores"], float) if len(slots) else np.zeros((0, len(state["score_scale"])))
        )
        memberships = (slots == np.arange(slots.max(initial=0) + 1)[:, None]) * (
            1.0 if weights is None else weights
        )
        self._posteriors = NormalInverseWishart.from_scores(
            self._scores, memberships, state, state["score_scale"]
        )

    def add_log_predictive(self, rows: GroupedRows, output: np.ndarray) -> None:
        self._add_log_predictive(rows, output, row_indices=None)

    def add_leave_one_out(self, output: np.ndarray, rows: np.ndarray | None = None) -> None:
        if rows is None:
            self._add_log_predictive(self._own_rows, output, np.arange(len(self._slots)))
        else:
            self._add_log_predictive(GroupedRows.from_values(self._x[rows]), output, rows)

    def sample_components(
        self, slots: np.ndarray, columns: np.ndarray | None, rng: np.random.Generator
    ) -> FactorComponents:
        selected = self._columns if columns is None else self._columns.select(columns)
        return FactorComponents(selected, self._posteriors.select(slots).sample(rng))

    def _add_log_predictive(
        self, rows: GroupedRows, output: np.ndarray, row_indices: np.ndarray | None
    ) -> None:
        """If `rows` are the model's own, with these `row_indices`, each is excluded from its slot."""
        posteriors = self._posteriors
        for indices, likelihood, log_densities in rows.iter_likelihoods(self._columns):
            # In the coordinates of `bases`, the posterior scale is I and the likelihood's precision diagonal.
            precisions, rotations = np.linalg.eigh(
                posteriors.cholesky.mT @ likelihood.precision @ posteriors.cholesky
            )
            precisions, bases = np.maximum(precisions, 0), posteriors.cholesky @ rotations
            for k, (mean, kappa, df) in enumerate(
                zip(posteriors.means, posteriors.kappas, posteriors.dfs, strict=True)
            ):
                values = _integrate_scores(likelihood, mean, kappa, df, bases[k], precisions[k])
                if (
                    row_indices is not None
                    and df > posteriors.dfs[0] + 1.5
                    and (own := np.flatnonzero(self._slots[row_indices[indices]] == k)).size
                ):
                    residuals = self._scores[row_indices[indices[own]]] - mean
                    values[own] = _integrate_scores(
                        ScoreLikelihood(likelihood.linear[own], likelihood.precision),
                        *(mean - residuals / (kappa - 1), kappa - 1, df - 1, bases[k], precisions[k]),
                        removed=np.linalg.solve(bases[k], residuals.T).T * np.sqrt(kappa / (kappa - 1)),
                    )
                output[k, indices] += values + log_densities


def _integrate_scores(
    likelihood: ScoreLikelihood,
    means: np.ndarray,
    kappa: float,
    df: float,
    basis: np.ndarray,
    precisions: np.ndarray,
    removed: np.ndarray | None = None,
) -> np.ndarray:
    """Return the log of each row's likelihood, averaged over the Student t predictive of its scores.

    The Student t is a Gaussian whose covariance is a random multiple of the posterior scale. Given the
    multiple the average has a closed form, and the trapezoid rule integrates over its logarithm. The
    posterior scale of row i is ``I - outer(removed[i], removed[i])`` in the coordinates of `basis`.
    """
    student_df, spacing = df - len(basis) + 1, _NODE_SPACING * np.sqrt(2 / (df + 1))
    chi_squares = chdtri(df + 1, _TAIL_PROBABILITY) * np.exp(-spacing * np.arange(_NODE_COUNT))
    log_terms = (
        0.5 * (student_df * np.log(chi_squares / 2) - chi_squares) - gammaln(student_df / 2) + np.log(spacing)
    )
    multiples = (1 + 1 / kappa) / chi_squares
    gains = precisions[:, None] * multiples
    variances, mean_terms = multiples / (1 + gains), means @ likelihood.precision
    gradients = (likelihood.linear - mean_terms) @ basis
    log_terms = log_terms + 0.5 * (gradients**2 @ variances - np.log1p(gains).sum(axis=0))
    if removed is not None:
        # The Sherman-Morrison formula. Cancellation can make a determinant ratio non-positive.
        ratios = np.maximum(1 - removed**2 @ (gains / (1 + gains)), np.finfo(float).eps)
        log_terms -= 0.5 * (((gradients * removed) @ variances) ** 2 / (multiples * ratios) + np.log(ratios))
    return logsumexp(log_terms, axis=1) + np.vecdot(likelihood.linear - 0.5 * mean_terms, means)
