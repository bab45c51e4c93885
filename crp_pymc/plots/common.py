"""What every plot shares: its axes, colors from the active style, and safe labels."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def create_axes_grid(
    rows: int, columns: int, *, panel_size: tuple[float, float], **options: Any
) -> np.ndarray:
    """Return the axes of a new figure, with shape (rows, columns). `panel_size` is in inches."""
    size = panel_size[0] * columns, panel_size[1] * rows
    return plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained", **options)[1]


def get_series_color(index: int) -> str:
    """Return a color from the active style's cycle."""
    return f"C{index}"


def get_foreground_color() -> Any:
    """Return the active style's text color, which shows on its background."""
    return plt.rcParams["text.color"]


def escape_mathtext(text: object) -> str:
    """Escape a user's text, so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def add_legend(ax: Axes, handles: Sequence[Artist | tuple], labels: Sequence[str], **options: Any) -> None:
    """Draw a legend whose labels may be a user's text, even text that starts with an underscore."""
    ax.legend(handles, [escape_mathtext(label) for label in labels], **options)


def set_integer_ticks(axis: Axis) -> None:
    """Put ticks at integers only."""
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
