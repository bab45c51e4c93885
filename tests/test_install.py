"""The command runs when the package is installed outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV") or shutil.which("uv")


@pytest.mark.slow
@pytest.mark.skipif(UV is None, reason="needs uv")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_compares_the_samplers(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        requirement = next(tmp_path.glob("*.whl"))
    run(UV, "venv", "--python", sys.executable, "env")
    run(UV, "pip", "install", "--python", "env", requirement)
    assert "Verdict: agree" in run(tmp_path / "env/bin/crp-pymc", "compare", "galaxies", "--seed", "1")
