"""The group `sampler_state` of a result, from which its chains can continue."""

from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from crp_pymc.sampling.chains.base import Checkpoint
from crp_pymc.sampling.chains.factory import ChainSettings

_STATE_PREFIX = "state_"


@dataclass
class SamplerState:
    """A run's progress.

    Attributes
    ----------
    seed : int
        For the quantities that are drawn given the whole result.
    draw_count, sweep_count : int
        Per chain, since tuning ended.
    previous_seconds : float
        The sampling time of earlier calls.
    """

    settings: ChainSettings
    thin: int
    tuning_steps: int
    seed: int
    draw_count: int = 0
    sweep_count: int = 0
    previous_seconds: float = 0.0
    checkpoints: list[Checkpoint] = field(default_factory=list)


def write_sampler_state(state: SamplerState) -> xr.Dataset:
    """Return the group, with a leading `chain` dimension in every variable."""
    settings, checkpoints = state.settings, state.checkpoints
    generators = [checkpoint.generator_state for checkpoint in checkpoints]
    arrays = {
        _STATE_PREFIX + name: np.array([c.state[name] for c in checkpoints]) for name in checkpoints[0].state
    }
    arrays["generator"] = np.array(
        [[*g["state"]["state"].tolist(), g["has_uint32"], g["uinteger"]] for g in generators], np.uint64
    )
    arrays["replayed_sweeps"] = np.array([checkpoint.sweep_count for checkpoint in checkpoints])
    variables = {
        name: (("chain", *(f"{name}_dim_{axis}" for axis in range(array.ndim - 1))), array)
        for name, array in arrays.items()
        if array.size
    }
    attrs = {
        "algorithm": settings.algorithm,
        "auxiliary": settings.auxiliary,
        "split_merge": int(settings.split_merge),
    }
    return xr.Dataset(
        variables,
        attrs=attrs | {"seed": state.seed, "draw_count": state.draw_count, "sweep_count": state.sweep_count},
    )


def read_sampler_state(idata: xr.DataTree) -> SamplerState:
    """Return a result's state. It has no checkpoints if none is stored, or if draws have been removed."""
    attrs, draws = dict(idata["posterior"].attrs), idata["posterior"]["draw"].to_numpy()
    group = idata["sampler_state"].to_dataset() if "sampler_state" in idata.children else xr.Dataset()
    attrs |= group.attrs
    settings = ChainSettings(
        str(attrs.get("algorithm", "sticks")),
        int(attrs.get("auxiliary", 1)),
        int(attrs.get("truncation", 0)),
        bool(attrs.get("split_merge", True)),
    )
    thin = int(attrs.get("sweeps_per_draw", 1))
    state = SamplerState(
        settings, thin, int(attrs.get("tuning_steps", 0)), int(attrs.get("seed", 0)), len(draws)
    )
    state.sweep_count, state.previous_seconds = (
        (len(draws) - 1) * thin + 1,
        float(attrs.get("sampling_time", 0)),
    )
    if np.array_equal(draws, np.arange(attrs.get("draw_count", 0))):
        state.sweep_count = int(attrs["sweep_count"])
        state.checkpoints = [
            _read_checkpoint(group.sel(chain=chain)) for chain in idata["posterior"]["chain"]
        ]
    return state


def _read_checkpoint(group: xr.Dataset) -> Checkpoint:
    values = {str(name): variable.to_numpy() for name, variable in group.items()}
    words = values.pop("generator")
    generator = {
        "bit_generator": "SFC64",
        "state": {"state": words[:4]},
        "has_uint32": int(words[4]),
        "uinteger": int(words[5]),
    }
    sweep_count = int(values.pop("replayed_sweeps"))
    return Checkpoint(
        {name.removeprefix(_STATE_PREFIX): value for name, value in values.items()}, generator, sweep_count
    )
