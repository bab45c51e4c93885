"""The best single partition of the rows into clusters, and its posterior uncertainty."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc._utils.validation import validate_finite, validate_integer
from crp_pymc.posterior.clustering.cluster_draws import draw_cluster_labels
from crp_pymc.posterior.clustering.credible_ball import CredibleBall
from crp_pymc.posterior.clustering.display import format_html, format_text
from crp_pymc.posterior.clustering.losses import find_loss
from crp_pymc.posterior.clustering.matched import MatchedDraws
from crp_pymc.posterior.clustering.partition import PartitionEstimate
from crp_pymc.posterior.clustering.profiles import ClusterProfiles
from crp_pymc.posterior.draws import get_label_draws, select_partitions
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors
from crp_pymc.posterior.traces import get_row_index, read_trace
from crp_pymc.results.reader import has_model, read_problem


def cluster(
    idata: xr.DataTree,
    loss: str = "vi",
    *,
    merge: bool = True,
    n_clusters: int | None = None,
    max_clusters: int | None = None,
    max_draws: int | None = None,
    var_name: str | None = None,
) -> Clustering:
    """Find the partition of the rows that minimizes the posterior expected loss.

    In each draw, the components that no significant density valley separates are first merged into
    one cluster, which can have any shape. The search for the best partition is a local one from several
    starts, and is not confined to the sampled partitions. It is deterministic, and builds no n x n matrix.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers, or the trace of a PyMC model with a `CRP` variable. Such a
        trace has no densities, so its components are not merged.
    loss : {"vi", "binder"}
        The variation of information tends to join clusters that the draws disagree on. Binder's loss
        keeps them apart, and tends to put doubtful rows in small clusters of their own.
    merge : bool, default True
        If False, each component is a cluster.
    n_clusters : int, optional
        Cut each draw's merge tree at this number of clusters. The search then uses Binder's loss.
    max_clusters : int, optional
        The most clusters that the estimate may have. By default 32, or the most in any draw if that
        is more. Without a limit, Binder's loss can make thousands of singletons from large data.
    max_draws : int, optional
        Thin the stored partitions evenly to about this many. By default 500, and fewer for large data.
        With ``merge=False``, the search uses all.
    var_name : str, optional
        In the trace of a PyMC model with several `CRP` variables, the one to summarize.

    Returns
    -------
    Clustering

    Examples
    --------
    >>> clusters = crp.cluster(model.sample_crp(random_seed=1))  # doctest: +SKIP
    >>> clusters.labels[clusters.probability > 0.9]  # doctest: +SKIP
    """
    return Clustering(read_trace(idata, var_name), loss, merge, n_clusters, max_clusters, max_draws)


class Clustering:
    """A point estimate of the partition, as `cluster` returns it.

    For `probability` and `membership`, each cluster of a draw is *matched* to the estimate's cluster with
    which it shares the most rows. For `summary`, `covariances` and new rows, each component is.

    Attributes
    ----------
    labels : array of shape (n,)
        One int64 for each input row. 0 is the largest cluster.
    loss : {"vi", "binder"}
    is_merged : bool
        Whether components were merged.
    max_clusters : int
        The limit that the search kept to.
    idata : xarray.DataTree
        The result that was summarized.
    partitions : xarray.Dataset
        The stored draws that were used.
    """

    def __init__(
        self,
        idata: xr.DataTree,
        loss: str,
        merge: bool,
        n_clusters: int | None,
        max_clusters: int | None,
        max_draws: int | None,
    ) -> None:
        find_loss(loss)
        if max_clusters is not None:
            max_clusters = validate_integer("max_clusters", max_clusters)
            if n_clusters is not None:
                raise ValueError("Pass either `n_clusters` or `max_clusters`, not both.")
        self.idata, self.loss, self._max_clusters, self._max_draws = idata, loss, max_clusters, max_draws
        self._weights = read_problem(idata).input.weights if has_model(idata) else None
        draws = draw_cluster_labels(idata, merge=merge, n_clusters=n_clusters, max_draws=max_draws)
        self.partitions, self.is_merged = draws.partitions, draws.cluster_counts is not None
        self.estimate = PartitionEstimate(
            draws.labels, loss, max_clusters=max_clusters, n_clusters=n_clusters, weights=self._weights
        )
        if self.is_merged and loss == "vi" and n_clusters is None:
            self.estimate.remove_unsupported_clusters()
        self.labels: np.ndarray = self.estimate.labels
        self.max_clusters = self.estimate.max_clusters
        self._cluster_counts = (
            self.estimate.signatures.k if draws.cluster_counts is None else draws.cluster_counts
        )

    @property
    def n_clusters(self) -> int:
        """The number of clusters in the estimate."""
        return int(self.labels.max()) + 1

    @cached_property
    def component_labels(self) -> np.ndarray:
        """The labels that `cluster` gives with ``merge=False``, shape (n,)."""
        if not self.is_merged:
            return self.labels
        z = get_label_draws(select_partitions(self.idata, self._max_draws))
        return PartitionEstimate(z, self.loss, max_clusters=self._max_clusters, weights=self._weights).labels

    @cached_property
    def posterior(self) -> xr.DataTree:
        """`n_clusters` and `K` by chain and draw, for ArviZ. `cluster`'s `n_clusters` does not affect it."""
        k = self.idata["posterior"]["K"].sel(chain=self.partitions["chain"], draw=self.partitions["draw"])
        k = k.transpose("chain", "draw").drop_encoding()
        return xr.DataTree(
            xr.Dataset({"n_clusters": k.copy(data=self._cluster_counts.reshape(k.shape)), "K": k}),
            name="posterior",
        )

    @cached_property
    def n_clusters_posterior(self) -> pd.Series:
        """The posterior probability of each number of clusters."""
        counts = pd.Series(self._cluster_counts, name="n_clusters")
        return counts.value_counts(normalize=True).sort_index().rename("probability")

    @cached_property
    def expected_loss(self) -> float:
        """The mean distance to the draws.

        For "vi" it is in bits. For "binder" it is the share of the n² ordered pairs of rows that one
        partition joins and the other separates.
        """
        return float(self.estimate.comparison.distances.mean())

    @cached_property
    def probability(self) -> np.ndarray:
        """Each row's probability of belonging to its own cluster, shape (n,). See `membership`."""
        return self.estimate.compute_probabilities()

    @cached_property
    def membership(self) -> pd.DataFrame:
        """The fraction of draws in which a row's cluster is matched to each of the estimate's clusters.

        It has the input's index and a column for each cluster, and each row sums to 1.
        """
        check_memory_requirement(
            16 * len(self.labels) * self.n_clusters, "The table of memberships", "Use `.probability` instead."
        )
        columns = pd.RangeIndex(self.n_clusters, name="cluster")
        return pd.DataFrame(
            self.estimate.compute_membership(), get_row_index(self.idata), columns, copy=False
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A table with a row for each cluster, largest first, in the data's units.

        It has `size`, the posterior mean of `weight`, and for each column c the posterior medians
        ``mean[c]`` and ``sd[c]``. Names with `_lower` and `_upper`, such as ``mean_lower[c]``, bound
        95% intervals. The weights leave room for new components, so they sum to less than 1.

        A positive column has those under the name ``log(c)``. It and each count column have the ``mean[c]``
        of the cluster's rows, and a categorical one their ``mode[c]`` and its frequency ``p_mode[c]``.
        """
        if not has_model(self.idata):
            return pd.DataFrame({"size": np.bincount(self.labels)}).rename_axis("cluster")
        return self.matched.build_summary().join(self.profiles.build_summary())

    @cached_property
    def covariances(self) -> xr.DataArray:
        """Each cluster's covariance matrix of the continuous columns, in the units of `summary`.

        It has dims (cluster, feature, other_feature). It is the posterior mean of the correlations, scaled
        by the posterior medians of the standard deviations.
        """
        return self.matched.estimate_covariances()

    def describe(self) -> pd.DataFrame:
        """Return a tidy profile of each cluster, with the columns that set it apart first.

        Returns
        -------
        pandas.DataFrame
            A row for each `cluster` and `column`, and for each `level` of a categorical column. `count`,
            `mean` and `sd` describe the cluster's observed cells, and a level's mean is its frequency.
            `difference` is ``mean - overall_mean`` in standard deviations of all the rows.
        """
        return self.profiles.build_table()

    @cached_property
    def profiles(self) -> ClusterProfiles:
        """The statistics behind `describe`."""
        return ClusterProfiles(read_problem(self.idata).input, self.labels)

    @cached_property
    def matched(self) -> MatchedDraws:
        """The draws of weights and components, carried over to this estimate's clusters."""
        return MatchedDraws(ConditionalPosteriors(self.idata, self._max_draws), self.labels)

    def predict(self, new: Any) -> np.ndarray:
        """Return the most probable existing cluster of each new row.

        A row that most likely opens a new component still gets an existing one's label. To find such
        rows, use ``predict_proba(new)["new"]``.

        Parameters
        ----------
        new : list, array, Series, DataFrame or DataArray
            Shape (m,) or (m, d). Cells may be missing. Columns are matched by name if both these and
            the data have names.

        Returns
        -------
        numpy.ndarray
            One int64 label for each row, whatever other rows are passed with it.
        """
        return self.matched.predict(new)

    def predict_proba(self, new: Any) -> pd.DataFrame:
        """Return each new row's probability of joining each cluster, and of opening a new one.

        Parameters
        ----------
        new : list, array, Series, DataFrame or DataArray
            As for `predict`.

        Returns
        -------
        pandas.DataFrame
            The new rows' index, a column for each label, and a last column "new". Each row sums to 1.
        """
        return self.matched.predict_proba(new)

    def sample(self, n_rows: int = 1, *, random_seed: Any = None) -> tuple[pd.DataFrame, np.ndarray]:
        """Draw new rows from the posterior predictive distribution, with their clusters.

        Parameters
        ----------
        n_rows : int, default 1
        random_seed : int or numpy.random.Generator, optional

        Returns
        -------
        rows : pandas.DataFrame
            The modelled columns, in the data's units and not rounded.
        labels : numpy.ndarray
            Each row's cluster, or -1 if it comes from a new one.
        """
        return self.matched.sample(n_rows, random_seed)

    def credible_ball(self, prob: float = 0.95) -> CredibleBall:
        """Describe the smallest ball around the estimate that holds a fraction `prob` of the draws.

        Parameters
        ----------
        prob : float
            Above 0 and at most 1.

        Returns
        -------
        CredibleBall
            Its radius, under the estimate's loss, and its horizontal and vertical bounds.
        """
        if not 0 < validate_finite("prob", prob) <= 1:
            raise ValueError(f"`prob` must be above 0 and at most 1, such as 0.95, not {prob!r}.")
        return self.estimate.compute_credible_ball(float(prob))

    def iter_matched_labels(self) -> Iterator[np.ndarray]:
        """Yield the draws, with each row's label replaced by the estimate's cluster that it is matched to.

        Yields
        ------
        array of shape (n,)
            One for each draw in `partitions`, chain by chain. Rows that share a cluster in the draw
            share a value here.
        """
        return self.estimate.iter_matched_labels()

    def __repr__(self) -> str:
        return format_text(self)

    def _repr_html_(self) -> str:
        return format_html(self)
