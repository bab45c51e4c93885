"""Animate the sweeps of the Gibbs sampler on two columns."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from crp_pymc._utils.seeding import create_generator
from crp_pymc._utils.validation import validate_finite, validate_integer
from crp_pymc.model import MixtureModel
from crp_pymc.plots.common import create_axes_grid, get_foreground_color, set_integer_ticks
from crp_pymc.plots.rows import describe_axis
from crp_pymc.posterior.arguments import find_column_indices
from crp_pymc.posterior.clustering.search import rank_by_size
from crp_pymc.sampling.driver import RunOptions, choose_crp_settings, run_sampler
from crp_pymc.sampling.initialization import create_initial_state
from crp_pymc.teaching.common import NotebookAnimation, number_tables, scatter_tables


def animate_gibbs(
    model: MixtureModel,
    sweeps: int = 30,
    *,
    labels: Any = None,
    columns: Any = None,
    algorithm: str | int = 3,
    random_seed: Any = None,
    fps: float = 3,
    controls: bool = False,
) -> NotebookAnimation:
    """Animate one chain of `sample_crp`, a sweep to a frame, beside the trace of K.

    Parameters
    ----------
    model : MixtureModel
        With at least two continuous columns.
    sweeps : int, default 30
    labels : array_like of shape (n,), optional
        The starting tables. By default there are too many, as for `sample_crp`'s first chain.
    columns : pair of str or int, optional
        The columns to show; by default the first two. The sampler uses all of them.
    algorithm : {3, 2, 8, "collapsed", "blocked"}, default 3
        As for `sample_crp`. The default is plain collapsed Gibbs, and "collapsed" adds split-merge.
    random_seed : int or numpy.random.Generator, optional
    fps, controls
        As for `animate_arrivals`.

    Returns
    -------
    matplotlib.animation.FuncAnimation
        It plays when it ends a Jupyter cell. Elsewhere, call ``plt.show()`` or ``.save("gibbs.gif")``.
    """
    if not isinstance(model, MixtureModel):
        raise ValueError(
            f"`model` must be a MixtureModel, not a {type(model).__name__}. Wrap the data in one."
        )
    problem, rng, fps = (
        model.problem,
        create_generator(random_seed),
        validate_finite("fps", fps, positive=True),
    )
    column_indices = find_column_indices(problem, columns)[: 2 if columns is None else None]
    if len(column_indices) != 2:
        raise ValueError(
            f"The animation shows two continuous columns, not {len(column_indices)}. Name two in "
            "`columns`; for a model of one column, use plot_k_trace."
        )
    if labels is None:
        initial_labels = create_initial_state(problem, 0, rng)["labels"]
    else:
        initial_labels = number_tables(labels, len(problem.input.index))[0][problem.distinct_rows]
    options = RunOptions(
        validate_integer("sweeps", sweeps),
        0,
        chains=1,
        random_seed=rng,
        progressbar=False,
        initvals={"z": initial_labels},
    )
    partitions = run_sampler(problem, choose_crp_settings(problem, algorithm), options).result["partitions"]
    sweep_counts = np.append(0, partitions["draw"] + 1)
    seatings = [initial_labels, *partitions["sampled_z" if "sampled_z" in partitions else "z"].to_numpy()[0]]
    # Relabel from the last frame, so that the tables that persist get the first, distinct colors.
    seatings[-1] = rank_by_size(seatings[-1])[seatings[-1]]
    for frame in reversed(range(len(seatings) - 1)):
        seatings[frame] = align_labels(seatings[frame + 1], seatings[frame])
    k = np.array([len(np.unique(seating)) for seating in seatings])
    axes = create_axes_grid(1, 2, panel_size=(4.2, 3.6), width_ratios=[3, 2])[0]

    def draw_frame(frame: int) -> None:
        for ax in axes:
            ax.clear()
        scatter_tables(axes[0], problem.values[:, column_indices], seatings[frame])
        for axis, column in zip("xy", column_indices, strict=True):
            describe_axis(axes[0], axis, problem, column)
        axes[0].set_title(f"{f'after sweep {sweep_counts[frame]}' if frame else 'start'}: K = {k[frame]}")
        axes[1].plot(
            sweep_counts[: frame + 1], k[: frame + 1], marker="o", markersize=3, color=get_foreground_color()
        )
        axes[1].set(xlabel="sweep", ylabel="K", xlim=(-0.5, sweep_counts[-1] + 0.5), ylim=(0, k.max() + 1))
        for panel_axis in axes[1].xaxis, axes[1].yaxis:
            set_integer_ticks(panel_axis)

    return NotebookAnimation(axes, draw_frame, len(seatings), fps, controls)


def align_labels(reference: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Permute `labels` to agree with `reference` on the most rows, so that colors persist."""
    tables, names = number_tables(labels)
    overlap_counts = np.zeros((len(names), max(len(names), reference.max() + 1)))
    np.add.at(overlap_counts, (tables, reference), 1)
    return linear_sum_assignment(overlap_counts, maximize=True)[1][tables]
