"""Select the stored draws that a summary uses."""

import numpy as np
import xarray as xr

from crp_pymc._utils.validation import validate_integer
from crp_pymc.results.reader import get_stored_partitions


def select_partitions(idata: xr.DataTree, max_draws: int | None) -> xr.Dataset:
    """Return the stored partitions, thinned to a user's `max_draws`."""
    return get_stored_partitions(
        idata, None if max_draws is None else validate_integer("max_draws", max_draws)
    )


def get_label_draws(partitions: xr.Dataset) -> np.ndarray:
    """Return the labels as an array of shape (draws, n), chain by chain."""
    z = partitions["z"].transpose("chain", "draw", "obs").to_numpy()
    if z.dtype.kind not in "iu":
        raise ValueError(
            f"The stored labels are {z.dtype}, not integers, as happens when results are masked or padded. "
            "Select draws with idata.sel instead."
        )
    return z.reshape(-1, z.shape[-1])
