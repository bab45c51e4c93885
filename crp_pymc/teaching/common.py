"""Argument conversion and the Jupyter animation that the teaching tools share."""

from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from crp_pymc.partitions.priors import DirichletProcess, PartitionPrior
from crp_pymc.plots.common import get_series_color
from crp_pymc.plots.rows import compute_marker_area

_DPI = 80
_MARKERS = "os^DvP"


def convert_to_prior(prior: Any) -> PartitionPrior:
    """Return a prior over partitions, given one or the alpha of a Dirichlet process."""
    return prior if isinstance(prior, PartitionPrior) else DirichletProcess(prior)


def number_tables(labels: Any, n: int | None = None) -> tuple[np.ndarray, list[Any]]:
    """Return each customer's table as an index from 0, and the sorted labels."""
    if np.ndim(labels) != 1 or len(labels) == 0 or pd.isna(np.asarray(labels)).any():
        raise ValueError(
            "`labels` must hold one table for each customer, such as [0, 0, 1], with none missing. "
            'From a result, select one draw: idata["partitions"]["z"][0, -1].'
        )
    if n is not None and len(labels) != n:
        raise ValueError(f"`labels` has {len(labels):,} entries. Give one for each of the {n:,} rows.")
    tables, names = pd.factorize(np.asarray(labels), sort=True)
    return tables, names.tolist()


def scatter_tables(ax: Axes, points: np.ndarray, tables: np.ndarray) -> None:
    """Draw 2-D points in their tables' colors, with a new marker each time the color cycle repeats."""
    color_count = len(plt.rcParams["axes.prop_cycle"])
    for table in np.unique(tables):
        marker = _MARKERS[table // color_count % len(_MARKERS)]
        x, y = points[tables == table].T
        ax.scatter(
            x, y, compute_marker_area(len(points)), get_series_color(table), marker=marker, linewidths=0
        )


class NotebookAnimation(FuncAnimation):
    """A Matplotlib animation that plays when it ends a Jupyter cell.

    It plays as a GIF, which needs no script and so survives in a stored notebook; or, with `controls`,
    in Matplotlib's player, which can pause and step.
    """

    def __init__(
        self,
        axes: np.ndarray,
        draw_frame: Callable[[int], None],
        frame_count: int,
        fps: float,
        controls: bool,
    ) -> None:
        self.axes, self.figure, self.frame_count, self.controls = axes, axes[0].figure, frame_count, controls
        # The layout is fixed on the last frame, which has the most content, so that the axes do not move.
        draw_frame(frame_count - 1)
        self.figure.draw_without_rendering()
        self.figure.set_layout_engine("none")
        super().__init__(self.figure, draw_frame, frame_count, interval=1000 / fps)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<animation of {self.frame_count} frames>"

    def _repr_html_(self) -> str:
        # Otherwise Jupyter would show the static figure as well.
        plt.close(self.figure)
        with plt.rc_context({"savefig.dpi": _DPI, "figure.constrained_layout.use": False}):
            if self.controls:
                return self.to_jshtml()
            with TemporaryDirectory() as directory:
                path = Path(directory, "animation.gif")
                self.save(path, writer="pillow")
                gif = b64encode(path.read_bytes()).decode()
        return f'<img src="data:image/gif;base64,{gif}" alt="An animation of {self.frame_count} frames">'
