"""The plot of one Gibbs decision."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from crp_pymc.plots.common import create_axes_grid, escape_mathtext, get_foreground_color, get_series_color
from crp_pymc.teaching.common import scatter_tables

if TYPE_CHECKING:
    from crp_pymc.teaching.decision import GibbsDecision


def plot_decision(decision: GibbsDecision) -> np.ndarray:
    """See `GibbsDecision.plot`."""
    table, new_index = decision.table, len(decision.table) - 1
    height = np.clip(0.22 * len(table), 3.2, 12)
    axes = create_axes_grid(1, 4, panel_size=(2.6, height), width_ratios=[2, 1, 1, 1])[0]
    _draw_rows(axes[0], decision)
    panels = {
        "prior weight": table["prior_weight"],
        "× likelihood\n(relative to the best)": np.exp(
            table["log_likelihood"] - table["log_likelihood"].max()
        ),
        "∝ probability": table["probability"],
    }
    for ax, (label, widths) in zip(axes[1:], panels.items(), strict=True):
        bars = ax.barh(
            range(new_index + 1), widths, color=[get_series_color(t) for t in range(new_index + 1)]
        )
        bars[new_index].set(fill=False, edgecolor=get_foreground_color(), hatch="///")
        ax.bar_label(bars, [f"{round(width, 3):g}" for width in widths], padding=3, fontsize="small")
        ax.set(
            xlabel=label, xlim=(0, 1.35 * widths.max()), ylim=(new_index + 0.6, -0.6), xticks=[], yticks=[]
        )
    axes[1].set_yticks(range(new_index + 1), [escape_mathtext(name) for name in table.index])
    axes[1].set_ylabel("table")
    return axes


def _draw_rows(ax: Axes, decision: GibbsDecision) -> None:
    plotted_values = decision.values.iloc[:, :2]
    points, names = plotted_values.to_numpy(), [escape_mathtext(name) for name in plotted_values.columns]
    if not names:
        # The model has only discrete columns.
        points, names = np.arange(len(points))[:, None], ["row"]
    if len(names) == 1:
        points, names = np.column_stack([points, -decision.tables]), [*names, "a line for each table"]
        ax.axvline(points[decision.row, 0], color=get_foreground_color(), linestyle="--", linewidth=0.8)
        ax.set(yticks=[], ylim=(0.4 - len(decision.table), 0.6))
    is_other_row = np.arange(len(points)) != decision.row
    scatter_tables(ax, points[is_other_row], decision.tables[is_other_row])
    ax.plot(*points[decision.row], "*", markersize=14, color=get_foreground_color())
    ax.set(xlabel=names[0], ylabel=names[1], title=f"Where does row {decision.row} (the star) sit?")
