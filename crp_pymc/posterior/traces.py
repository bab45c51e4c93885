"""Read the labels of a `CRP` variable from the trace of any PyMC model."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from crp_pymc.results.reader import has_model, read_problem

_SAMPLE_DIMS = ("chain", "draw")


def read_trace(idata: Any, var_name: str | None = None) -> xr.DataTree:
    """Return a tree with the `posterior`, `sample_stats` and `partitions` groups of a result.

    A result, or a tree that this function returned, is returned as it is. For any other trace, the
    tree holds `K` and the labels of the variable `var_name`, and no model: `has_model` is False.
    """
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ValueError(
            f"`idata` must be a sampler's DataTree, with a posterior group, not a {type(idata).__name__}."
        )
    if "partitions" in idata.children and (has_model(idata) or "var_name" in idata.attrs):
        if var_name not in (None, stored_name := idata.attrs.get("var_name", "z")):
            raise ValueError(f"This result has only the labels {stored_name!r}. Omit var_name={var_name!r}.")
        return idata
    z = _select_labels(idata["posterior"].to_dataset(), var_name).transpose(*_SAMPLE_DIMS, ...)
    coords = {dim: z[dim].to_numpy() for dim in _SAMPLE_DIMS}
    labels = z.to_numpy().astype(np.min_scalar_type(-int(z.max()) - 1))
    k = 1 + np.count_nonzero(np.diff(np.sort(labels), axis=-1), axis=-1)
    rows = xr.Variable("obs", z[z.dims[-1]].to_numpy())
    groups = {
        "/": xr.Dataset(attrs={"var_name": str(z.name)}),
        "posterior": xr.Dataset({"K": (_SAMPLE_DIMS, k)}, coords, idata["posterior"].attrs),
        "partitions": xr.Dataset({"z": ((*_SAMPLE_DIMS, "obs"), labels)}, coords | {"obs": rows}),
    }
    if "sample_stats" in idata.children:
        groups["sample_stats"] = idata["sample_stats"].to_dataset()
    return xr.DataTree.from_dict(groups)


def get_row_index(idata: xr.DataTree) -> pd.Index:
    """Return the index of the rows of a tree from `read_trace`."""
    if has_model(idata):
        return read_problem(idata).with_copies().index
    return pd.Index(idata["partitions"]["obs"].to_numpy())


def find_label_variables(posterior: xr.Dataset) -> list[str]:
    """Return the names of the variables that a `CRP` could have drawn: n integers in 0..n-1."""
    return [
        str(name)
        for name, values in posterior.data_vars.items()
        if _is_label_vector(values) and values.max() < values.transpose(*_SAMPLE_DIMS, ...).shape[-1]
    ]


def _is_label_vector(values: xr.DataArray) -> bool:
    has_dims = values.ndim == 3 and set(_SAMPLE_DIMS) <= set(values.dims)
    return has_dims and values.dtype.kind in "iu" and values.size > 0 and bool(values.min() >= 0)


def _select_labels(posterior: xr.Dataset, var_name: str | None) -> xr.DataArray:
    if not all(posterior.sizes.get(dim) for dim in _SAMPLE_DIMS):
        raise ValueError("The posterior has no chain or draw dimension, or is empty. Select with a list.")
    if var_name in posterior.data_vars and _is_label_vector(posterior[var_name]):
        return posterior[var_name]
    names = find_label_variables(posterior)
    if var_name is not None:
        raise ValueError(
            f"var_name={var_name!r} is not a vector of non-negative integer labels in the posterior. "
            f"The label variables are {names}."
        )
    if not names:
        raise ValueError(
            "The posterior has no CRP variable: none is a vector of n integer labels in 0..n-1. Keep it in "
            '`var_names` of pm.sample, or convert a trace of the "marginal" form with MixtureModel.from_pymc.'
        )
    if len(names) > 1:
        raise ValueError(f"The posterior has several label variables, {names}. Select one with `var_name`.")
    return posterior[names[0]]
