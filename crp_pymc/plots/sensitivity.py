"""The posterior of K at each alpha, beside its prior."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from crp_pymc.plots.common import create_axes_grid, get_foreground_color, get_series_color, set_integer_ticks

if TYPE_CHECKING:
    from crp_pymc.workflows.sensitivity import AlphaSensitivity

_ROW_HEIGHT = 0.85
_MAX_LABELS = 10


def plot_sensitivity(sensitivity: AlphaSensitivity) -> np.ndarray:
    """See `AlphaSensitivity.plot`."""
    axes = create_axes_grid(1, 2, panel_size=(5, 4))[0]
    _draw_trend(axes[0], sensitivity)
    _draw_distributions(axes[1], sensitivity)
    return axes


def _draw_trend(ax: Axes, sensitivity: AlphaSensitivity) -> None:
    table, color, foreground = sensitivity.table, get_series_color(0), get_foreground_color()
    alpha, error = table.index, 2 * table["mcse_mean_K"]
    handles: list = [
        ax.errorbar(alpha, table["mean_K"], error, color=color, marker="o", markersize=4, capsize=3),
        ax.fill_between(alpha, table["lower_K"], table["upper_K"], color=color, alpha=0.25, lw=0),
        *ax.plot(alpha, table["prior_mean_K"], color=foreground, linestyle="--", linewidth=1),
        ax.fill_between(
            alpha, table["prior_lower_K"], table["prior_upper_K"], color=foreground, alpha=0.1, lw=0
        ),
    ]
    ax.legend(handles, ["posterior mean ± 2 MCSE", "posterior 95%", "prior mean", "prior 95%"])
    ax.set(xscale="log", xlabel="alpha", ylabel="K, the number of occupied components", ylim=(0, None))
    ax.xaxis.set_major_formatter("{x:g}")
    set_integer_ticks(ax.yaxis)


def _draw_distributions(ax: Axes, sensitivity: AlphaSensitivity) -> None:
    table = sensitivity.table
    first, last = (table.filter(like=end).to_numpy() for end in ("lower_K", "upper_K"))
    k = np.arange(max(first.min() - 1, 1), last.max() + 2)
    frames = sensitivity.p_k, sensitivity.p_k_mcse, sensitivity.prior_k
    p_k, mcse, prior_k = (frame.reindex(k, fill_value=0.0) for frame in frames)
    edges = np.append(k, k[-1] + 1) - 0.5
    for row, alpha in enumerate(table.index):
        height = _ROW_HEIGHT / max(p_k[alpha].max(), prior_k[alpha].max())
        bars = ax.bar(k, height * p_k[alpha], bottom=row, color=get_series_color(0))
        middle, error = row + height * p_k[alpha], 2 * height * mcse[alpha]
        ax.vlines(k, middle - error, middle + error, color=get_foreground_color(), linewidth=1)
        outline = ax.stairs(
            row + height * prior_k[alpha], edges, baseline=row, color=get_foreground_color(), alpha=0.6
        )
    labeled = np.arange(0, len(table), -(-len(table) // _MAX_LABELS))
    ax.set_yticks(labeled, [f"{alpha:.3g}" for alpha in table.index[labeled]])
    ax.set(xlabel="K, the number of occupied components", ylabel="alpha (each row scaled to its peak)")
    ax.set(xlim=(edges[0], edges[-1]), ylim=(-0.05, len(table)))
    ax.legend([bars, outline], ["posterior ± 2 MCSE", "prior"], loc="lower right")
    set_integer_ticks(ax.xaxis)
