"""Convergence of the labels and the density, which needs far fewer sweeps than that of K."""

import numpy as np
import xarray as xr

from crp_pymc.posterior.predictive.density import log_density
from crp_pymc.results.reader import get_stored_partitions, read_problem

MAX_DENSITY_DIFFERENCE = 0.05
MAX_LABEL_DIFFERENCE = 0.03
_CHECKED_ROWS = 1_000


def has_predictive_converged(idata: xr.DataTree, labels: np.ndarray) -> bool:
    """Return whether the chains, or the two halves of a single chain, agree.

    Each part's log density at a typical row must be within 0.05 of the parts' mean, in one column, and
    sqrt(d) times that in d. The parts' mean distances from `labels` must differ by less than 0.03.
    """
    problem, sizes = read_problem(idata).with_copies(), idata["posterior"].sizes
    if sizes["draw"] < 4:
        return False
    draws = idata["posterior"]["draw"].to_numpy()
    halves = [{"draw": slice(half[0], half[-1])} for half in np.array_split(draws, 2)]
    chains = [{"chain": [chain]} for chain in idata["posterior"]["chain"].to_numpy()]
    parts = [idata.sel(selection) for selection in (chains if len(chains) > 1 else halves)]

    rows = np.random.default_rng(0).choice(problem.n, min(problem.n, _CHECKED_ROWS), replace=False)
    # With many rows, the density hardly varies between draws.
    draw_count = int(np.clip(2e5 / problem.n, 3, 100))
    densities = np.array(
        [log_density(part, problem.get_input_rows(rows), max_draws=draw_count) for part in parts]
    )
    density_difference = np.median(np.abs(densities - densities.mean(axis=0)), axis=1).max()
    distances = []
    for part in parts:
        label_draws = get_stored_partitions(part, 100)["z"].isel(obs=rows).to_numpy().reshape(-1, len(rows))
        distances.append(np.mean([_compute_pair_distance(labels[rows], z) for z in label_draws]))
    return bool(
        density_difference < MAX_DENSITY_DIFFERENCE * np.sqrt(len(problem.encoder.columns))
        and np.ptp(distances) < MAX_LABEL_DIFFERENCE
    )


def _compute_pair_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return one minus the Dice overlap of the pairs of rows that two partitions join."""
    joint_pairs, first_pairs, second_pairs = (
        (np.bincount(z) ** 2).sum() for z in (first * (int(second.max()) + 1) + second, first, second)
    )
    return 1 - 2 * joint_pairs / (first_pairs + second_pairs)
