"""The checks in notebooks/run.py. Executing the notebooks themselves is that script's job."""

import pytest

nbformat = pytest.importorskip("nbformat")
run = pytest.importorskip("notebooks.run", exc_type=ModuleNotFoundError)
v4 = nbformat.v4

# Only CI's slow step installs the docs group, which these tests need.
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", sorted(run.NOTEBOOK_DIRECTORY.glob("*.ipynb")), ids=lambda path: path.stem)
def test_stored_notebooks_are_executed_and_clean(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert not list(run.find_output_problems(notebook))


@pytest.mark.parametrize(
    "output, problem",
    [
        (v4.new_output("stream", name="stderr", text="careful"), "stderr"),
        (v4.new_output("stream", text="RuntimeWarning: overflow"), "stray warning"),
        (v4.new_output("stream", text=f"saved to {run.NOTEBOOK_DIRECTORY / 'fit.nc'}"), "local path"),
        (v4.new_output("stream", text="Compiling the sampler, which takes"), "compile notice"),
        (v4.new_output("display_data", {"text/html": "<pre>━━━ 50%</pre>"}), "progress bar"),
        (v4.new_output("display_data", {"application/vnd.jupyter.widget-view+json": {}}), "widget"),
    ],
)
def test_output_problems_are_found(output, problem):
    (found,) = run.find_output_problems(v4.new_notebook(cells=[v4.new_code_cell(outputs=[output])]))
    assert problem in found


@pytest.mark.parametrize(
    "source, problem", [("1 / 0", "ZeroDivision"), ("import warnings; warnings.warn('x')", "stderr")]
)
def test_a_faulty_notebook_fails_and_is_not_saved(tmp_path, source, problem):
    path = tmp_path / "faulty.ipynb"
    nbformat.write(v4.new_notebook(cells=[v4.new_code_cell(source)]), path)
    before = path.read_text()
    assert problem in run.run_notebook(path, save=True)[0]
    assert path.read_text() == before
