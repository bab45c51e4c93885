"""The number of cores that the process may use."""

import math
import os

from crp_pymc._utils.cgroups import get_cpu_quota


def count_available_cores() -> int:
    """Return the number of usable cores, given the affinity, PYTHON_CPU_COUNT and a container's quota."""
    return math.ceil(min(os.process_cpu_count() or 1, get_cpu_quota()))
