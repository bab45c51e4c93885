"""The group `observed_data`: the input's rows, their weights, and which of them were sampled."""

import numpy as np
import xarray as xr
from scipy import sparse

from crp_pymc.data.repeats import Repeats
from crp_pymc.results.row_index import build_index_coordinates, read_index
from crp_pymc.results.schema import SAMPLED_ROW_DIM
from crp_pymc.specification.encoder import Encoder
from crp_pymc.specification.problem import Problem, Source


def build_observed_group(problem: Problem) -> xr.Dataset:
    """Return the modeled columns, as a result stores them."""
    source, cells = problem.input, problem.input.cells
    # Not "column": ArviZ's plots reserve that dimension for their own grids.
    coords = build_index_coordinates(source.index) | {"feature": list(source.encoder.names)}
    if source.weights is not None:
        coords["weight"] = "obs", source.weights
    if source.repeats is not None:
        coords |= build_repeat_coordinates(source.repeats)
    if not sparse.issparse(cells):
        return xr.Dataset({"x": (("obs", "feature"), cells.copy())}, coords)
    rows, features = cells.tocoo().coords
    coords |= {"entry_row": ("entry", rows), "entry_feature": ("entry", features)}
    return xr.Dataset({"x": ("entry", cells.data.copy())}, coords)


def build_repeat_coordinates(repeats: Repeats) -> dict[str, tuple[str, np.ndarray]]:
    """Return the coordinates that relate the sampled rows to the input's."""
    return {
        "representative": ("obs", repeats.representatives),
        "source_row": (SAMPLED_ROW_DIM, repeats.sources),
        "frequency": (SAMPLED_ROW_DIM, repeats.frequencies),
    }


def read_source(group: xr.Dataset, encoder: Encoder) -> Source:
    """The inverse of `build_observed_group`."""
    if "entry" in group.dims:
        entries = group["x"].to_numpy(), (group["entry_row"].to_numpy(), group["entry_feature"].to_numpy())
        cells = sparse.csr_array(entries, (group.sizes["obs"], group.sizes["feature"]))
    else:
        cells = np.ascontiguousarray(group["x"].transpose("obs", "feature").to_numpy(), float)
    weights, repeats = group["weight"].to_numpy() if "weight" in group.coords else None, None
    if "source_row" in group.coords:
        repeats = Repeats(*(group[name].to_numpy() for name in ("source_row", "frequency", "representative")))
    return Source(encoder, cells, read_index(group), weights, repeats)
