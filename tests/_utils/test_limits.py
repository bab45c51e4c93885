import os
import subprocess
import sys

import pytest

from crp_pymc._utils import cgroups
from crp_pymc._utils.cores import count_available_cores
from crp_pymc._utils.memory import check_memory_requirement

MIB = 2**20
VERSION_2 = {
    "membership": "0::/job/step\n",
    "job/cpu.max": "150000 100000",
    "job/step/cpu.max": "max 100000",
    "job/step/memory.max": "max",
    "job/memory.max": 100 * MIB,
    "job/memory.current": 90 * MIB,
    "job/memory.stat": f"anon {60 * MIB}\nactive_file {10 * MIB}\ninactive_file {20 * MIB}\n",
}
# Inside a container, the group's own directory is mounted as the root.
VERSION_1 = {
    "membership": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
    "cpu,cpuacct/cpu.cfs_quota_us": 150_000,
    "cpu,cpuacct/cpu.cfs_period_us": 100_000,
    "memory/memory.limit_in_bytes": 100 * MIB,
    "memory/memory.usage_in_bytes": 90 * MIB,
    "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {30 * MIB}\n",
}
UNLIMITED = VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096}


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(content))

    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    return write_files


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_container_limits_apply(mock_cgroups, files):
    mock_cgroups(files)
    assert count_available_cores() == 2
    check_memory_requirement(40 * MIB, "The array", "Use fewer rows.")
    with pytest.raises(MemoryError, match="The array would need .* Use fewer rows"):
        check_memory_requirement(41 * MIB, "The array", "Use fewer rows.")


@pytest.mark.parametrize("files", [{}, UNLIMITED])
def test_host_limits_apply_without_a_container(mock_cgroups, files):
    mock_cgroups(files)
    assert count_available_cores() == 64
    check_memory_requirement(101 * MIB, "The array", "")
    with pytest.raises(MemoryError):
        check_memory_requirement(2**60, "The array", "")


def test_python_cpu_count_applies():
    code = "from crp_pymc._utils.cores import count_available_cores; print(count_available_cores())"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHON_CPU_COUNT": "1"})
    assert int(output) == 1
