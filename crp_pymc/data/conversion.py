"""Convert any array, frame or sparse matrix to a pandas DataFrame or a CSR array."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse


def convert_to_frame(data: Any) -> pd.DataFrame:
    """Return `data` as a pandas DataFrame, without copying it where possible."""
    if isinstance(data, xr.DataArray) and data.ndim in (1, 2):
        data = data.to_pandas()
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    if isinstance(data, Mapping):
        return pd.DataFrame(dict(data))
    native = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(native, nw.LazyFrame):
        native = native.collect()
    if isinstance(native, nw.DataFrame):
        return pd.DataFrame({series.name: _convert_series(series) for series in native.iter_columns()})
    if isinstance(native, nw.Series):
        return _convert_series(native).to_frame(native.name or 0)
    return _convert_array(data)


def convert_to_csr(matrix: Any) -> sparse.csr_array:
    """Return a copy of a SciPy sparse matrix with float entries, sorted indices and no duplicates."""
    if matrix.ndim > 2:
        raise ValueError(f"The data must have 1 or 2 dimensions, not {matrix.ndim}.")
    if matrix.dtype.kind not in "iufb":
        raise ValueError(f"A sparse matrix must hold real numbers, not {matrix.dtype}.")
    csr = sparse.csr_array(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix, dtype=float, copy=True)
    csr.sum_duplicates()
    csr.eliminate_zeros()
    return csr


def _convert_series(series: Any) -> pd.Series:
    if series.dtype.is_numeric():
        return pd.Series(series.cast(nw.Float64).to_numpy())
    if series.dtype.is_temporal():
        return pd.Series(series.to_numpy())
    if isinstance(series.dtype, nw.Categorical | nw.Enum):
        return pd.Series(series.to_list(), dtype="category")
    return pd.Series(series.to_list(), dtype=object)


def _convert_array(data: Any) -> pd.DataFrame:
    try:
        array = np.asanyarray(data)
    except ValueError:
        raise ValueError("The rows differ in length. Pad them with NaN or None.") from None
    if array.dtype.kind in "US":
        # NumPy converts every cell of a list to a string if one of them is.
        array = np.asanyarray(data, dtype=object)
    if array.ndim not in (1, 2):
        found = f"{array.ndim} dimensions" if array.ndim else f"a single {type(data).__name__}"
        raise ValueError(f"The data must be one column or a table whose rows are observations, not {found}.")
    return pd.DataFrame(array, copy=False)
