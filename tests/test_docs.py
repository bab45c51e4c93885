"""The manual's examples run, and its reference is complete."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import crp_pymc as crp

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples_run_in_order_as_a_script(page, tmp_path):
    code = "import matplotlib; matplotlib.use('agg')\n" + EXAMPLES[page]
    (tmp_path / "example.py").write_text(code)
    run = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE))
    public = [getattr(crp, name) for name in crp.__all__ if name != "datasets"]
    assert listed >= {f"{item.__module__}.{item.__name__}" for item in public}
