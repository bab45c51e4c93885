"""Convert a result in format 1 to the current format. It keeps the model under which it was sampled."""

import json
from typing import Any

import numpy as np
import xarray as xr

from crp_pymc.data.repeats import Repeats
from crp_pymc.results.observed_data import build_repeat_coordinates
from crp_pymc.results.schema import FORMAT_VERSION, SAMPLED_LABELS, SAMPLED_ROW_DIM

# For each class that format 1 names: the entry that replaces the name, and the fields' new keys.
_CLASSES = {
    "Gamma": ({"distribution": "gamma"}, {"alpha": "shape", "beta": "rate"}),
    "Normal": ({"distribution": "normal"}, {"mu": "mean", "sigma": "sd"}),
    "LogNormal": ({"distribution": "lognormal"}, {"mu": "log_mean", "sigma": "log_sd"}),
    "DirichletProcess": ({"prior": "dirichlet_process"}, {}),
    "PitmanYor": ({"prior": "pitman_yor"}, {}),
    "FiniteMixture": ({"prior": "finite_mixture"}, {}),
    "StandardBase": ({}, {"kind": "family"}),
}


def upgrade_format_1(idata: xr.DataTree) -> xr.DataTree:
    """Return a converted copy of `idata`."""
    old, observed = (
        json.loads(idata.attrs["model"], object_hook=_convert_entry),
        idata["observed_data"].to_dataset(),
    )
    modeled = set(map(str, observed["feature"].to_numpy()))
    model = {
        "named": old["named"],
        "columns": [
            {"name": name}
            | ({"type": "continuous"} if name in modeled else {"type": "ignore", "reason": "redundant"})
            for name in old["input_columns"]
        ],
        "partition": old["partition"],
        "continuous": {key: old[key] for key in ("center", "spread", "resolution", "base")},
        "discrete": None,
    }
    result = idata.copy()
    result.attrs |= {"crp_pymc_format": FORMAT_VERSION, "model": json.dumps(model)}
    if "distinct_row" in observed.coords:
        # Format 1 gave copied rows no weight.
        _, sources, representatives = np.unique(
            observed["distinct_row"], return_index=True, return_inverse=True
        )
        coordinates = build_repeat_coordinates(Repeats(sources, np.ones(len(sources)), representatives))
        result["observed_data"] = observed.drop_vars("distinct_row").assign_coords(coordinates)
        if "partitions" in idata.children and idata["partitions"].sizes["obs"] == len(representatives):
            result["partitions"] = _select_sampled_rows(idata["partitions"].to_dataset(), sources)
    return result


def _convert_entry(entry: dict[str, Any]) -> Any:
    if "class" not in entry:
        return entry.get("array", entry)
    tag, keys = _CLASSES[entry.pop("class")]
    return tag | {keys.get(key, key): value for key, value in entry.items()}


def _select_sampled_rows(partitions: xr.Dataset, sources: np.ndarray) -> xr.Dataset:
    partitions = partitions.drop_vars("distinct_row", errors="ignore")
    for old_name, name in (("z", SAMPLED_LABELS), ("rounding", "rounding")):
        if old_name in partitions:
            variable = partitions[old_name].variable.isel(obs=sources)
            partitions[name] = (
                [SAMPLED_ROW_DIM if dim == "obs" else dim for dim in variable.dims],
                variable.data,
            )
    if "imputed" in partitions:
        partitions = partitions.isel(cell=np.isin(partitions["cell_row"], sources))
        partitions.coords["cell_row"] = "cell", np.searchsorted(sources, partitions["cell_row"].to_numpy())
    return partitions
