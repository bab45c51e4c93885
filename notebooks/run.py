"""Execute the notebooks, and check that their outputs are fit to publish.

python notebooks/run.py               # check all of them
python notebooks/run.py --save 01 04  # execute two, and store their outputs
"""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

NOTEBOOK_DIRECTORY = Path(__file__).resolve().parent
CELL_TIMEOUT_SECONDS = 900
LOCAL_DIRECTORIES = "|".join(
    re.escape(str(path)) for path in (NOTEBOOK_DIRECTORY.parent, Path(sys.prefix).resolve())
)
OUTPUT_PROBLEMS = {
    "a local path": re.compile(
        rf"(?:{LOCAL_DIRECTORIES})[/\\]|(?<![\w./])/(?:home|Users|root|tmp|usr|opt|var)/|\b[A-Z]:\\|site-packages"
    ),
    "a stray warning": re.compile(r"\w*Warning: "),
    "a progress bar": re.compile(r"\r|━|\x1b\[|<progress|\d+%\|"),
    "the compile notice": re.compile("Compiling the sampler"),
}
_EMBEDDED_IMAGE = re.compile(r"base64,[\w+/=]+")


def find_output_problems(notebook: nbformat.NotebookNode) -> Iterator[str]:
    """Describe whatever a reader should not find in a notebook's outputs."""
    for number, cell in enumerate(notebook.cells, start=1):
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            texts = [output.get("text", ""), *(data[kind] for kind in data if kind.startswith("text/"))]
            text = _EMBEDDED_IMAGE.sub("", "\n".join(texts))
            if output.get("name") == "stderr":
                yield f"cell {number} wrote a warning or a log to stderr: {text[:300]!r}"
            if any("widget" in kind for kind in data):
                yield f"cell {number} holds a widget, such as a progress bar"
            for description, pattern in OUTPUT_PROBLEMS.items():
                if found := pattern.search(text):
                    yield f"cell {number} holds {description}: {text[found.start() :][:100]!r}"


def run_notebook(path: Path, save: bool) -> list[str]:
    """Execute one notebook and return its problems. Only one without any is saved."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as temporary_directory:
        client = NotebookClient(
            notebook, timeout=CELL_TIMEOUT_SECONDS, record_timing=False, coalesce_streams=True
        )
        if os.name == "posix":
            # Over TCP, the kernel warns at every start that it is not encrypted.
            client.config.KernelManager.update(transport="ipc", ip=str(Path(temporary_directory, "kernel")))
        try:
            client.execute(cwd=temporary_directory)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            return [str(error)]
    problems = list(find_output_problems(notebook))
    if save and not problems:
        notebook.metadata.pop("widgets", None)
        nbformat.write(notebook, path)
    return problems


def main() -> int:
    """Run the notebooks that the command line names, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="notebooks, or the starts of their names; by default all")
    parser.add_argument("--save", action="store_true", help="store the outputs in the notebooks")
    arguments = parser.parse_args()
    known, chosen = sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")), []
    for name in arguments.names:
        if not (matches := [path for path in known if path.name.startswith(Path(name).name)]):
            parser.error(f"No notebook starts with {name!r}. Choose from {[path.stem for path in known]}.")
        chosen += matches
    failed = False
    for path in chosen or known:
        start_time = time.perf_counter()
        problems = run_notebook(path, arguments.save)
        print(f"{path.name}: {'FAILED' if problems else 'ok'} in {time.perf_counter() - start_time:.0f} s")
        print("".join(f"  {problem}\n" for problem in problems), end="", flush=True)
        failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
