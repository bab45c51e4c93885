"""The limits that a container or a batch scheduler sets through Linux control groups, version 1 or 2."""

import math
from functools import cache
from pathlib import Path

_ROOT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def get_cpu_quota() -> float:
    """Return the number of CPUs' worth of time that the process may use, or infinity."""
    quotas = [math.inf]
    for directory in _find_directories("cpu", _ROOT, _MEMBERSHIP):
        quota_and_period = _read_fields(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if quota_and_period and quota_and_period[0].isdecimal():
            quotas.append(int(quota_and_period[0]) / int(quota_and_period[1]))
    return min(quotas)


def get_free_memory() -> float:
    """Return the bytes that the process may still allocate under its memory limits, or infinity."""
    free = [math.inf]
    for directory in _find_directories("memory", _ROOT, _MEMBERSHIP):
        limit = _read_fields(directory, "memory.max", "memory.limit_in_bytes")
        # Version 1 reports no limit as a number near 2**63.
        if limit and limit[0].isdecimal() and int(limit[0]) < 2**62:
            usage = sum(map(int, _read_fields(directory, "memory.current", "memory.usage_in_bytes")))
            fields = _read_fields(directory, "memory.stat")
            statistics = dict(zip(fields[::2], map(int, fields[1::2]), strict=True))
            # The usage includes the page cache, which the kernel evicts on demand.
            for name in ("active_file", "inactive_file"):
                usage -= statistics.get(f"total_{name}", statistics.get(name, 0))
            free.append(max(int(limit[0]) - usage, 0))
    return min(free)


@cache
def _find_directories(controller: str, root: Path, membership: Path) -> list[Path]:
    """Return the directories of the process's group and of its ancestors, whose limits also apply."""
    directories = []
    for entry in _read_fields(membership.parent, membership.name):
        controllers, _, path = entry.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            directories += [root / controllers / ancestor for ancestor in (group, *group.parents)]
    return directories


def _read_fields(directory: Path, *names: str) -> list[str]:
    """Return the whitespace-separated fields of those of the files that can be read."""
    fields = []
    for name in names:
        try:
            fields += (directory / name).read_text().split()
        except OSError:
            continue
    return fields
