"""Carry each draw's clusters over to a point estimate's: their parameters, and new rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc._utils.seeding import create_generator
from crp_pymc._utils.validation import validate_integer
from crp_pymc.posterior.arguments import (
    compute_interval_quantiles,
    find_column_indices,
    name_continuous_columns,
)
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosterior, ConditionalPosteriors
from crp_pymc.posterior.predictive.density import score_in_chunks
from crp_pymc.posterior.predictive.mixing_measure import MixingMeasure

NEW_CLUSTER = -1
INTERVAL_PROB = 0.95


class MomentDraws(NamedTuple):
    """Draws of each cluster's moments, in the data's units, with leading (draw, cluster) axes."""

    weight: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


class MatchedDraws:
    """Draws whose clusters are each matched to the estimate's cluster with which they share most rows."""

    def __init__(self, posteriors: ConditionalPosteriors, labels: np.ndarray) -> None:
        self.posteriors, self.problem, self._labels = posteriors, posteriors.problem, labels
        self._n_clusters = int(labels.max()) + 1

    def predict(self, new: Any) -> np.ndarray:
        """See `Clustering.predict`."""
        values = self.problem.match_columns(new).values
        return np.concatenate([scores[:, :-1].argmax(axis=1) for _, scores in self.iter_scores(values)])

    def predict_proba(self, new: Any, with_new: bool = True) -> pd.DataFrame:
        """See `Clustering.predict_proba`. Without the new cluster, it is given that a row opens none."""
        table, columns = self.problem.match_columns(new), [*range(self._n_clusters), *["new"] * with_new]
        shape = len(table.index), len(columns)
        check_memory_requirement(
            8 * shape[0] * shape[1], "The table of probabilities", "Pass the rows in batches."
        )
        probabilities = np.empty(shape)
        for chunk, scores in self.iter_scores(table.values):
            probabilities[chunk] = softmax(scores[:, : shape[1]], axis=1)
        return pd.DataFrame(probabilities, table.index, pd.Index(columns, name="cluster"), copy=False)

    def sample(self, n_rows: int, random_seed: Any) -> tuple[pd.DataFrame, np.ndarray]:
        """See `Clustering.sample`."""
        problem, rng, n_rows = self.problem, create_generator(random_seed), validate_integer("n_rows", n_rows)
        column_count = len(problem.encoder.columns)
        check_memory_requirement(8 * n_rows * (column_count + 3), f"{n_rows:,} rows", "Draw them in batches.")
        values, labels = np.empty((n_rows, column_count)), np.empty(n_rows, np.int64)
        counts = rng.multinomial(n_rows, np.full(len(self.posteriors), 1 / len(self.posteriors)))
        for posterior, rows in zip(
            self.posteriors, np.split(rng.permutation(n_rows), counts.cumsum()[:-1]), strict=True
        ):
            if rows.size:
                values[rows], slots = MixingMeasure(posterior, rng).draw_rows(rows.size)
                labels[rows] = self._match_components(posterior)[np.where(slots > posterior.k, 0, slots)]
        return problem.encoder.build_frame(values), labels

    def sample_moments(self, columns: np.ndarray, first: np.ndarray, second: np.ndarray) -> MomentDraws:
        """Draw weights, means of `columns`, and covariances of ``columns[first]`` with ``columns[second]``.

        The components matched to a cluster are pooled. If none is, the cluster has no weight in that
        draw, and takes the moments of the component that holds most of its rows.
        """
        shape, rng = (len(self.posteriors), self._n_clusters), create_generator(0)
        weight, mean, covariance = (np.empty(shape + last) for last in ((), columns.shape, first.shape))
        for s, posterior in enumerate(self.posteriors):
            measure, overlaps = MixingMeasure(posterior, rng), self._count_overlaps(posterior)
            matches = overlaps.argmax(axis=0)
            fractions = (matches == np.arange(self._n_clusters)[:, None]) * measure.weights[1:]
            weight[s] = fractions.sum(axis=1)
            unmatched = np.flatnonzero(weight[s] == 0)
            if not columns.size:
                continue
            components = measure.sample_components(columns)
            host_components = overlaps[unmatched].argmax(axis=1)
            fractions[unmatched, host_components] = 1
            fractions /= fractions.sum(axis=1, keepdims=True)
            mean[s] = fractions @ components.means
            residuals, within = components.means - mean[s, matches], components.covariances(first, second)
            covariance[s] = fractions @ (within + residuals[:, first] * residuals[:, second])
            covariance[s, unmatched] = within[host_components]
        center, spread = self.problem.center[columns], self.problem.spread[columns]
        covariance *= spread[first] * spread[second]
        return MomentDraws(weight, center + spread * mean, covariance)

    def build_summary(self) -> pd.DataFrame:
        """See `Clustering.summary`."""
        columns, quantiles = np.arange(self.problem.d), compute_interval_quantiles(INTERVAL_PROB)
        draws = self.sample_moments(columns, columns, columns)
        weights = np.vstack([draws.weight.mean(axis=0), np.quantile(draws.weight, quantiles, axis=0)])
        moments = [np.quantile(draws.mean, [0.5, *quantiles], axis=0)]
        moments.append(np.sqrt(np.quantile(draws.covariance, [0.5, *quantiles], axis=0)))
        by_column = np.concatenate(moments).transpose(1, 2, 0).reshape(self._n_clusters, 6 * len(columns))
        suffixes = "", "_lower", "_upper"
        names = [f"weight{suffix}" for suffix in suffixes] + [
            f"{moment}{suffix}[{column}]"
            for column in name_continuous_columns(self.problem)
            for moment in ("mean", "sd")
            for suffix in suffixes
        ]
        table = pd.DataFrame(np.hstack([weights.T, by_column]), columns=names).rename_axis("cluster")
        table.insert(0, "size", np.bincount(self._labels, self.problem.input.weights))
        return table

    def estimate_covariances(self) -> xr.DataArray:
        """See `Clustering.covariances`."""
        d, names = len(find_column_indices(self.problem, None)), name_continuous_columns(self.problem)
        check_memory_requirement(
            32 * len(self.posteriors) * self._n_clusters * d * d,
            "The covariance matrices",
            "Lower `max_draws`.",
        )
        draws = self.sample_moments(np.arange(d), *np.indices((d, d)).reshape(2, -1)).covariance
        draws = draws.reshape(-1, self._n_clusters, d, d)
        sd = np.sqrt(draws.diagonal(axis1=2, axis2=3))
        # Unlike entrywise medians this is positive definite, and unlike the mean it always exists.
        correlations, median_sd = (
            (draws / sd[..., None] / sd[..., None, :]).mean(axis=0),
            np.median(sd, axis=0),
        )
        coords = {"cluster": np.arange(self._n_clusters), "feature": names, "other_feature": names}
        return xr.DataArray(
            correlations * median_sd[..., None] * median_sd[:, None], coords, name="covariance"
        )

    def iter_scores(self, values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield chunks of the log joint density of rows and each cluster, with a new component last."""
        width = self._n_clusters + 1
        return score_in_chunks(
            self.posteriors, values, lambda posterior: self._match_components(posterior) % width, width
        )

    def _match_components(self, posterior: ConditionalPosterior) -> np.ndarray:
        return np.concatenate([[NEW_CLUSTER], self._count_overlaps(posterior).argmax(axis=0)])

    def _count_overlaps(self, posterior: ConditionalPosterior) -> np.ndarray:
        labels = self._labels[self.problem.distinct_rows]
        cells = np.bincount(
            labels * posterior.k + (posterior.slots - 1), minlength=self._n_clusters * posterior.k
        )
        return cells.reshape(self._n_clusters, posterior.k)
