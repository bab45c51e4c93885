"""Store a pandas index as coordinates in types that netCDF has, and read it back."""

import re
from contextlib import suppress
from datetime import UTC, timezone
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def build_index_coordinates(index: pd.Index) -> dict[str, Any]:
    """Return `obs` and, for a MultiIndex, a coordinate for each level."""
    if not isinstance(index, pd.MultiIndex):
        return _build_level_coordinates("obs", index)
    coordinates = {"obs": np.arange(len(index))}
    for level in range(index.nlevels):
        coordinates |= _build_level_coordinates(f"obs_level_{level}", index.get_level_values(level))
    return coordinates


def _build_level_coordinates(name: str, level: pd.Index) -> dict[str, Any]:
    attrs = {} if level.name is None else {"index_name": str(level.name)}
    coordinates: dict[str, Any] = {}
    if isinstance(level, pd.CategoricalIndex) and not level.hasnans:
        level = level.astype(level.categories.dtype)
    if isinstance(level, pd.IntervalIndex):
        attrs |= {"index_type": "interval", "closed": level.closed}
        coordinates |= _build_level_coordinates(f"left_of_{name}", level.left)
        coordinates |= _build_level_coordinates(f"right_of_{name}", level.right)
    elif isinstance(level, pd.PeriodIndex):
        attrs |= {"index_type": "period", "frequency": level.freqstr}
        level = level.to_timestamp()
    elif isinstance(level, pd.DatetimeIndex) and level.tz is not None:
        level, attrs["time_zone"] = level.tz_convert(None), _name_time_zone(level.tz)
    elif level.inferred_type in ("date", "boolean") and not level.hasnans:
        attrs["index_type"] = level.inferred_type
        level = pd.DatetimeIndex(level) if level.inferred_type == "date" else level.astype(np.int8)
    values = level.to_numpy()
    values = values if values.dtype.kind in "iufMm" else np.array([*map(str, values)])
    return coordinates | {name: xr.Variable("obs", values, attrs)}


def _name_time_zone(zone: Any) -> str:
    """Return its IANA name or its fixed offset. A zone that has neither is stored as UTC."""
    if match := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(\w[\w/+-]*)'\)", repr(zone)):
        return f"dateutil/{match[1]}"
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    offset = zone.utcoffset(None)
    return str(UTC if offset is None else timezone(offset))


def read_index(group: xr.Dataset) -> pd.Index:
    """The inverse of `build_index_coordinates`."""
    level_count = sum(str(name).startswith("obs_level_") for name in group.coords)
    if not level_count:
        return _read_level(group, "obs")
    return pd.MultiIndex.from_arrays([_read_level(group, f"obs_level_{i}") for i in range(level_count)])


def _read_level(group: xr.Dataset, name: str) -> pd.Index:
    attrs, level = group[name].attrs, pd.Index(group[name].to_numpy())
    match attrs.get("index_type"):
        case "interval":
            ends = (_read_level(group, f"{side}_of_{name}") for side in ("left", "right"))
            level = pd.IntervalIndex.from_arrays(*ends, attrs["closed"])
        case "period":
            level = level.to_period(attrs["frequency"])
        case "date":
            level = pd.Index(level.date)
        case "boolean":
            level = level.astype(bool)
    if "time_zone" in attrs:
        level = level.tz_localize("UTC")
        # Format 1 stored any zone's text, which may name none. The instants are right in UTC.
        with suppress(KeyError, ValueError):
            level = level.tz_convert(attrs["time_zone"])
    return level.rename(attrs.get("index_name"))
