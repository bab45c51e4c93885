"""Describe each cluster by its rows, in each column."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from crp_pymc.specification.problem import Source


class Moments(NamedTuple):
    """Weighted statistics of observed cells, each of shape (groups, features). NaN if there are too few."""

    counts: np.ndarray
    means: np.ndarray
    sds: np.ndarray


class ClusterProfiles:
    """The statistics of each cluster's observed cells.

    A *feature* is a numeric column, or the indicator of one level of a categorical column.

    Attributes
    ----------
    columns : tuple of str
        The modeled columns.
    feature_columns : array of shape (features,)
        The index of each feature's column, in ascending order.
    levels : list
        Each feature's level, or None if it is numeric.
    """

    def __init__(self, source: Source, labels: np.ndarray) -> None:
        self.columns, self._source, self._labels = source.encoder.names, source, labels
        self._level_counts = np.array([len(column.categories) for column in source.encoder.columns])
        self.feature_columns = np.arange(len(self.columns)).repeat(np.maximum(self._level_counts, 1))
        self.levels = [level for column in source.encoder.columns for level in column.categories or [None]]

    def rank_features(self) -> np.ndarray:
        """Sort the features by the fraction of their variance that lies between clusters, descending."""
        between, counts = (
            np.nansum(self.moments.counts * self.differences**2, axis=0),
            self._overall.counts[0],
        )
        return np.argsort(-between / np.where(counts > 0, counts, 1), kind="stable")

    def select_columns(self, count: int, candidates: np.ndarray | None = None) -> np.ndarray:
        """Return the sorted indices of the `count` columns, of all or `candidates`, that differ most."""
        ranked = pd.unique(self.feature_columns[self.rank_features()])
        return np.sort((ranked if candidates is None else ranked[np.isin(ranked, candidates)])[:count])

    @cached_property
    def moments(self) -> Moments:
        """Those of each cluster."""
        return self._compute_moments(self._labels)

    @cached_property
    def differences(self) -> np.ndarray:
        """Each cluster's mean minus that of all rows, in standard deviations of all rows."""
        return (self.moments.means - self._overall.means) / np.where(
            self._overall.sds > 0, self._overall.sds, np.inf
        )

    def build_table(self) -> pd.DataFrame:
        """See `Clustering.describe`."""
        counts, means, sds = self.moments
        cluster_count, feature_count = means.shape
        table = pd.DataFrame(
            {
                "cluster": np.arange(cluster_count).repeat(feature_count),
                "column": np.tile(np.array(self.columns, object)[self.feature_columns], cluster_count),
                "level": pd.Series(self.levels * cluster_count, dtype=object),
                "count": counts.ravel().astype(np.int64 if self._source.weights is None else float),
                "mean": means.ravel(),
                "sd": sds.ravel(),
                "overall_mean": np.tile(self._overall.means[0], cluster_count),
                "difference": self.differences.ravel(),
            }
        )
        # Rounded, so that of two complementary levels the more frequent than usual comes first.
        magnitudes = np.nan_to_num(table["difference"].abs().round(9), nan=-1)
        return table.take(np.lexsort((-table["difference"], -magnitudes, table["cluster"]))).reset_index(
            drop=True
        )

    def build_summary(self) -> pd.DataFrame:
        """Return the part of `Clustering.summary` for the columns whose type is not "continuous"."""
        starts, table = np.searchsorted(self.feature_columns, np.arange(len(self.columns))), {}
        for column, start in zip(self._source.encoder.columns, starts, strict=True):
            if column.type == "categorical":
                frequencies = self.moments.means[:, start : start + len(column.categories)]
                modes = pd.Series(column.categories).take(np.nan_to_num(frequencies).argmax(axis=1))
                table[f"mode[{column.name}]"] = modes.where(~np.isnan(frequencies[:, 0])).to_numpy()
                table[f"p_mode[{column.name}]"] = frequencies.max(axis=1)
            elif column.type != "continuous":
                table[f"mean[{column.name}]"] = self.moments.means[:, start]
        return pd.DataFrame(table, pd.RangeIndex(int(self._labels.max()) + 1, name="cluster"))

    @cached_property
    def _overall(self) -> Moments:
        return self._compute_moments(np.zeros_like(self._labels))

    def _compute_moments(self, labels: np.ndarray) -> Moments:
        cells, weights, n = self._source.cells, self._source.weights, len(labels)
        membership = sparse.csr_array((np.ones(n) if weights is None else weights, (labels, np.arange(n))))
        shape = membership.shape[0], len(self.levels)
        means, variances = np.empty(shape), np.empty(shape)
        is_level, is_numeric = self._level_counts[self.feature_columns] > 0, self._level_counts == 0
        is_observed = np.ones((n, 1)) if sparse.issparse(cells) else ~np.isnan(cells)
        # Weights below 1 still count as one row in the correction for the degrees of freedom.
        counts, row_counts = (
            np.broadcast_to(matrix @ is_observed, (shape[0], len(self.columns)))[:, self.feature_columns]
            for matrix in (membership, (membership > 0).astype(float))
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            if sparse.issparse(cells):
                means[:] = (membership @ cells).toarray() / counts
                variances[:] = np.maximum((membership @ cells.power(2)).toarray() / counts - means**2, 0)
            else:
                values, is_present, numeric_counts = (
                    cells[:, is_numeric],
                    is_observed[:, is_numeric],
                    counts[:, ~is_level],
                )
                means[:, ~is_level] = membership @ np.where(is_present, values, 0) / numeric_counts
                residuals = np.where(is_present, values - means[:, ~is_level][labels], 0)
                variances[:, ~is_level] = membership @ np.nan_to_num(residuals) ** 2 / numeric_counts
                indicators = _encode_indicators(cells[:, ~is_numeric], self._level_counts[~is_numeric])
                means[:, is_level] = frequencies = (membership @ indicators).toarray() / counts[:, is_level]
                variances[:, is_level] = np.maximum(frequencies * (1 - frequencies), 0)
            sizes = np.maximum(counts, row_counts)
            return Moments(counts, means, np.sqrt(variances * sizes / np.where(sizes > 1, sizes - 1, np.nan)))


def _encode_indicators(codes: np.ndarray, level_counts: np.ndarray) -> Any:
    """Return the sparse one-hot matrix of columns of category indices, which are NaN where missing."""
    rows, columns = np.nonzero(codes < level_counts)
    features = (level_counts.cumsum() - level_counts)[columns] + codes[rows, columns].astype(np.int64)
    return sparse.csr_array((np.ones(len(rows)), (rows, features)), (len(codes), level_counts.sum()))
