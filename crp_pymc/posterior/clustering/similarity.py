"""The posterior probability that two rows share a cluster."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from crp_pymc._numba.jit import kernel
from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.posterior.clustering.cluster_draws import draw_cluster_labels
from crp_pymc.posterior.clustering.estimate import Clustering
from crp_pymc.posterior.traces import get_row_index, read_trace


def similarity_matrix(
    idata: xr.DataTree | Clustering,
    rows: Any = None,
    *,
    merge: bool = True,
    max_draws: int | None = None,
    var_name: str | None = None,
) -> pd.DataFrame:
    """Return the posterior probability that each pair of rows shares a cluster.

    Parameters
    ----------
    idata : xarray.DataTree or Clustering
        As for `cluster`, or what it returned. A `Clustering` supplies its own draws and options.
    rows : sequence of int, boolean mask or slice, optional
        The indices of the rows to compare, in output order. By default, all of them.
    merge, max_draws, var_name
        As for `cluster`. With ``merge=False``, it is the probability of sharing a component.

    Returns
    -------
    pandas.DataFrame
        Square and symmetric, with the input's index on both axes.

    Raises
    ------
    MemoryError
        If the matrix cannot fit in memory. `cluster` needs no such matrix.
    """
    trace = idata.idata if isinstance(idata, Clustering) else read_trace(idata, var_name)
    index = get_row_index(trace)
    indices = _parse_row_indices(rows, len(index))
    check_memory_requirement(
        8 * len(indices) ** 2,
        f"The similarity matrix of {len(indices):,} rows",
        "Choose fewer with `rows=`, or use `cluster`, which needs no such matrix.",
    )
    if isinstance(idata, Clustering):
        by_row = idata.estimate.signatures.labels[idata.estimate.row_signatures[indices]]
    else:
        by_row = draw_cluster_labels(trace, merge=merge, n_clusters=None, max_draws=max_draws).labels.T[
            indices
        ]
    similarity = np.empty((len(indices), len(indices)))
    _compute_match_fractions(np.ascontiguousarray(by_row), similarity)
    return pd.DataFrame(similarity, index[indices], index[indices], copy=False)


def _parse_row_indices(rows: Any, n: int) -> np.ndarray:
    message = f"`rows` must be integer indices below {n}, a slice or a mask of length {n}, and select a row."
    try:
        indices = np.arange(n)[
            slice(None) if rows is None else rows if isinstance(rows, slice) else np.asarray(rows)
        ]
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{message} To select by label, pass data.index.get_indexer(labels).") from error
    if indices.ndim != 1 or indices.size == 0:
        raise ValueError(message)
    return indices


@kernel
def _compute_match_fractions(by_row: np.ndarray, similarity: np.ndarray) -> None:
    n, draws = by_row.shape
    for row in range(n):
        for other in range(row + 1):
            matches = np.int32(0)
            for draw in range(draws):
                # Narrow sums fill more vector lanes than numba's default int64.
                matches = np.int32(matches + (by_row[row, draw] == by_row[other, draw]))
            similarity[row, other] = similarity[other, row] = matches / draws
