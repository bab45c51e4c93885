"""Refuse a request that cannot fit in memory."""

import psutil

from crp_pymc._utils.cgroups import get_free_memory

# Reading the limits takes longer than allocating this much.
_UNCHECKED_BYTES = 2**20


def check_memory_requirement(byte_count: float, description: str, remedy: str) -> None:
    """Raise MemoryError if `byte_count` exceeds the memory that the host and any container have left."""
    if byte_count <= _UNCHECKED_BYTES:
        return
    available = min(psutil.virtual_memory().available, get_free_memory())
    if byte_count > available:
        raise MemoryError(
            f"{description} would need {byte_count / 2**30:,.1f} GiB, and {available / 2**30:,.1f} GiB is "
            f"available. {remedy}"
        )
