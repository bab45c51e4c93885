"""The progress bar, and the notice that numba is compiling."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


def create_progress_bar(enabled: bool) -> Progress:
    """Return a bar that disappears when done. It is drawn only in a terminal or in Jupyter."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    visible = enabled and (console.is_terminal or console.is_jupyter)
    return Progress(*columns, console=console, transient=True, auto_refresh=False, disable=not visible)
