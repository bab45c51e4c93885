"""Plot a partition as a restaurant, and animate the arrival of its customers."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from crp_pymc._utils.seeding import create_generator
from crp_pymc._utils.validation import validate_finite, validate_integer
from crp_pymc.partitions.priors import PartitionPrior, StickBreakingPrior
from crp_pymc.plots.common import (
    create_axes_grid,
    get_foreground_color,
    get_or_create_axes,
    get_series_color,
    set_integer_ticks,
)
from crp_pymc.teaching.common import NotebookAnimation, convert_to_prior, number_tables

MAX_TABLES = 200
# In units of the distance between neighboring tables.
_TABLE_RADIUS, _SEAT_RADIUS, _CUSTOMER_RADIUS = 0.27, 0.37, 0.055


def plot_seating(labels: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a partition as a restaurant: a table for each label, marked with its number of customers.

    Parameters
    ----------
    labels : array_like of shape (n,)
        Each customer's table, from a prior's `simulate`, a posterior draw or `cluster`. Tables are drawn
        in the order of their labels, and there can be at most 200.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    tables, _ = number_tables(labels)
    layout = TableLayout(tables)
    if ax is None:
        ax = get_or_create_axes(None)
        row_count, column_count = layout.shape
        ax.get_figure(root=True).set_size_inches(7, 0.5 + 7 * row_count / column_count)  # type: ignore[union-attr]
    layout.draw(ax, len(tables))
    return ax


def animate_arrivals(
    prior: Any, n: int = 30, *, random_seed: Any = None, fps: float = 1.5, controls: bool = False
) -> NotebookAnimation:
    """Animate customers arriving one by one, beside the probabilities with which each chose a table.

    Parameters
    ----------
    prior : float, DirichletProcess, PitmanYor or FiniteMixture
        A number is the alpha of a Dirichlet process. An alpha that has a prior is drawn once.
    n : int, default 30
        The number of customers, and of frames.
    random_seed : int or numpy.random.Generator, optional
    fps : float, default 1.5
        Frames per second.
    controls : bool, default False
        In Jupyter, show buttons to pause and step. They make the output several times larger.

    Returns
    -------
    matplotlib.animation.FuncAnimation
        It plays when it ends a Jupyter cell. Elsewhere, call ``plt.show()`` or ``.save("arrivals.gif")``.
    """
    prior, rng, fps = (
        convert_to_prior(prior),
        create_generator(random_seed),
        validate_finite("fps", fps, positive=True),
    )
    if isinstance(prior, StickBreakingPrior):
        prior = replace(prior, alpha=max(prior.draw_alpha(rng), np.finfo(float).tiny))
    tables = prior.simulate(validate_integer("n", n), rng)
    layout = TableLayout(tables)
    axes = create_axes_grid(1, 2, panel_size=(4.2, 3.2), width_ratios=[3, 2])[0]

    def draw_frame(customer: int) -> None:
        for ax in axes:
            ax.clear()
        layout.draw(axes[0], customer + 1)
        axes[0].add_patch(
            Circle(layout.seats[customer], 0.09, fill=False, color=get_foreground_color(), linewidth=1.5)
        )
        _draw_choice(axes[1], compute_seating_probabilities(prior, tables[:customer]), tables[customer])
        axes[1].set(xlim=(-0.7, tables.max() + 1.7), title=f"customer {customer + 1}'s choice")

    return NotebookAnimation(axes, draw_frame, n, fps, controls)


def compute_seating_probabilities(prior: PartitionPrior, tables: np.ndarray) -> np.ndarray:
    """Return the next customer's probability of joining each table, and last of opening a new one."""
    sizes = np.bincount(tables)
    new_table_weight = prior.compute_new_component_weight(len(tables) + 1, len(sizes)) if len(sizes) else 1.0
    weights = np.append(sizes + prior.size_offset, new_table_weight)
    return weights / weights.sum()


def _draw_choice(ax: Axes, probabilities: np.ndarray, chosen: int) -> None:
    new_index = len(probabilities) - 1
    ax.bar(
        range(new_index),
        probabilities[:new_index],
        color=[get_series_color(table) for table in range(new_index)],
    )
    ax.bar(
        new_index,
        probabilities[new_index],
        fill=False,
        edgecolor=get_foreground_color(),
        hatch="///",
        label="new table",
    )
    ax.plot(chosen, probabilities[chosen] + 0.05, "v", color=get_foreground_color(), label="chosen")
    ax.set(xlabel="table", ylabel="probability", ylim=(0, 1.12))
    ax.legend(loc="upper right", frameon=False)
    set_integer_ticks(ax.xaxis)


class TableLayout:
    """The final position of every table and customer, so that none moves between frames."""

    def __init__(self, tables: np.ndarray) -> None:
        self.tables, sizes = tables, np.bincount(tables)
        if len(sizes) > MAX_TABLES:
            raise ValueError(
                f"There are {len(sizes):,} tables, and at most {MAX_TABLES} can be drawn. Seat fewer "
                "customers, or plot the tables' sizes."
            )
        column_count = max(4, int(np.ceil(np.sqrt(2 * len(sizes)))))
        self.shape = -(-len(sizes) // column_count), column_count
        self.centers = np.column_stack(np.divmod(np.arange(len(sizes)), column_count)[::-1])
        angle_fractions = np.empty(len(tables))
        for table, size in enumerate(sizes):
            angle_fractions[tables == table] = np.arange(size) / size
        angles = 2 * np.pi * angle_fractions
        self.seats = self.centers[tables] + _SEAT_RADIUS * np.column_stack([np.sin(angles), -np.cos(angles)])

    def draw(self, ax: Axes, customer_count: int) -> None:
        tables, (row_count, column_count) = self.tables[:customer_count], self.shape
        sizes = np.bincount(tables)
        for table, size in enumerate(sizes):
            center, color = self.centers[table], get_series_color(table)
            ax.add_patch(Circle(center, _TABLE_RADIUS, color=color, alpha=0.3, linewidth=0))
            ax.text(
                center[0], center[1], str(size), ha="center", va="center", size=min(11, 90 / column_count)
            )
            seats, final_size = self.seats[:customer_count][tables == table], np.sum(self.tables == table)
            radius = np.clip(0.9 * np.pi * _SEAT_RADIUS / final_size, 0.02, _CUSTOMER_RADIUS)
            # At a large table the circles overlap into a ring, for which a few hundred suffice.
            for seat in seats[:: 1 + final_size // 200]:
                ax.add_patch(Circle(seat, radius, color=color, linewidth=0))
        title = f"{customer_count:,} seated, K = {len(sizes)}"
        ax.set(xlim=(-0.5, column_count - 0.5), ylim=(row_count - 0.5, -0.5), aspect="equal", title=title)
        ax.set_axis_off()
