"""Write files whole or not at all, and never over the input."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from crp_pymc.cli import print_diagnostic


def check_output_path(path: Path, source: Path) -> None:
    """Refuse a path that cannot or must not be written, before any time is spent on sampling."""
    if path.exists():
        if source.exists() and path.samefile(source):
            raise ValueError(f"{path} is the input file. Choose another name for the output.")
        if not path.is_file():
            raise ValueError(f"{path} is a directory or a device. Name a file to write.")
        if not os.access(path, os.W_OK):
            raise ValueError(f"{path} is read-only. Choose another name for the output.")
    directory = path.resolve().parent
    if not directory.is_dir():
        raise ValueError(f"Cannot write {path}: there is no directory {directory}. Create it first.")
    if not os.access(directory, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write {path}: its directory is read-only. Choose another.")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block succeeds."""
    target = path.resolve()
    with TemporaryDirectory(dir=target.parent, prefix=".crp-pymc-") as directory:
        temporary_path = Path(directory, path.name)
        try:
            yield temporary_path
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    print_diagnostic(f"Wrote {path}.")
