"""Join the segments of a run into one result, and thin it."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from crp_pymc.results.draws import list_variables
from crp_pymc.results.writer import build_result, select_complete_chains
from crp_pymc.sampling.chains.base import Draws
from crp_pymc.specification.problem import Problem

_DRAW_GROUPS = ("posterior", "sample_stats", "partitions", "sticks")


def build_segment(
    problem: Problem, chain_draws: list[Draws], first_draw: int, stride: int, truncation: int
) -> xr.DataTree | None:
    """Return a result of the draws from `first_draw` on, or None if there are none.

    After an interrupt the chains differ in length. This keeps those, and the length, that give most draws.
    """
    lengths = np.array([len(draws.get("K", ())) for draws in chain_draws])
    chains, length = select_complete_chains(first_draw + lengths)
    if length == first_draw:
        return None
    draw_numbers = np.arange(first_draw, length)
    stored_names = ["z", "log_weights"]
    stored_names += [name for name, v in list_variables(problem).items() if v.group == "partitions"]
    counts = {False: len(draw_numbers), True: np.count_nonzero(draw_numbers % stride == 0)}
    draws = {
        name: np.stack([chain_draws[chain].pop(name)[: counts[name in stored_names]] for chain in chains])
        for name in list(chain_draws[chains[0]])
    }
    stored = {name: draws.pop(name) for name in stored_names if name in draws}
    sample_stats, attrs = {"lp": draws.pop("lp")}, {}
    if truncation:
        attrs["last_stick_share"] = float(np.mean(draws.pop("highest_label") == truncation - 1))
    result = build_result(
        problem,
        posterior=draws,
        sample_stats=sample_stats,
        partitions=stored,
        stride=stride,
        attrs=attrs,
        first_draw=first_draw,
    )
    return map_draw_groups(result, lambda _, group: group.assign_coords(chain=chains))


def map_draw_groups(result: xr.DataTree, function: Callable[[str, xr.Dataset], xr.Dataset]) -> xr.DataTree:
    """Return a result's model and data, with `function` applied to each group of the sampler's draws."""
    groups = {
        name: function(name, result[name].to_dataset()) for name in _DRAW_GROUPS if name in result.children
    }
    return xr.DataTree.from_dict(
        {"/": result.to_dataset(), **groups, "observed_data": result["observed_data"].to_dataset()}
    )


def append_segment(result: xr.DataTree, segment: xr.DataTree, stride: int) -> xr.DataTree:
    """Return `result` followed by `segment`, with the earlier partitions thinned to about `stride`."""

    def concatenate(name: str, later: xr.Dataset) -> xr.Dataset:
        earlier = result[name].to_dataset()[list(later)].sel(chain=later["chain"])
        if name in ("partitions", "sticks") and earlier.sizes["draw"] > 1:
            earlier = earlier.isel(
                draw=slice(None, None, max(1, stride // int(np.diff(earlier["draw"])[-1])))
            )
        return xr.concat(
            [earlier, later],
            "draw",
            data_vars="minimal",
            coords="minimal",
            compat="override",
            join="override",
        )

    joined = map_draw_groups(segment, concatenate)
    if "sticks" in segment.children:
        parts = [part["posterior"] for part in (result, segment)]
        shares, counts = zip(
            *((part.attrs["last_stick_share"], part.sizes["draw"]) for part in parts), strict=True
        )
        joined["posterior"].attrs["last_stick_share"] = float(np.average(shares, weights=counts))
    return joined


def keep_draws(result: xr.DataTree, draw_numbers: np.ndarray) -> xr.DataTree:
    """Return the draws that have these increasing numbers, renumbered from 0."""

    def select(_: str, group: xr.Dataset) -> xr.Dataset:
        group = group.isel(draw=np.isin(group["draw"], draw_numbers))
        return group.assign_coords(draw=np.searchsorted(draw_numbers, group["draw"].to_numpy()))

    return map_draw_groups(result, select)
