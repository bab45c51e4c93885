"""How much each column separates the clusters."""

import pandas as pd
import xarray as xr

from crp_pymc.posterior.clustering.estimate import Clustering, cluster


def compute_column_relevance(idata: xr.DataTree | Clustering) -> pd.Series:
    """Return the fraction of each column's variance that lies between the clusters.

    It is near 1 for a column that is constant within each cluster. With c clusters of n rows, chance alone
    gives about (c - 1) / n. A categorical column has the largest value among its levels' indicators.

    Parameters
    ----------
    idata : xarray.DataTree or Clustering
        A result under any `base`, whose default clusters are used; or what `cluster` returned.

    Returns
    -------
    pandas.Series
        One value in [0, 1] for each modeled column, in the data's order.
    """
    profiles = (idata if isinstance(idata, Clustering) else cluster(idata)).profiles
    table = profiles.build_table()
    table["between"] = table["count"] * table["difference"] ** 2
    sums = table.groupby(["column", "level"], sort=False, dropna=False)[["between", "count"]].sum()
    relevance = (sums["between"] / sums["count"]).groupby(level="column").max().fillna(0)
    return relevance.reindex(pd.Index(profiles.columns, name="column")).rename("relevance")
