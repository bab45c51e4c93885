"""Find the differences between a run's partitions that mix slowly, as templates for the reallocation move."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.ndimage import uniform_filter1d

from crp_pymc.mcmc.moves.reallocation import MAX_ANCHORS, Templates
from crp_pymc.results.reader import get_stored_partitions
from crp_pymc.results.schema import SAMPLED_LABELS
from crp_pymc.specification.problem import Problem

_MAX_DRAWS = 2_000
_TREND_WINDOWS_PER_CHAIN = 25
_PAIR_COUNT = 64
_TEMPLATE_COUNT = 256
_KEPT_TEMPLATE_COUNT = 32
# The error of an estimated shift grows with its length, and lowers the acceptance rate exponentially.
_MAX_SHIFT_LENGTH = 100
_MIN_SHIFT_FRACTION = 0.25


@dataclass(frozen=True)
class History:
    """Some stored draws of all the chains, with a row of each array for each draw.

    Attributes
    ----------
    labels : array of int, shape (draw, n)
    hyperparameters : array
        As `Likelihood.unconstrain_hyperparameters` returns them.
    trends : array of shape (draw, quantity)
        What templates should change: moving averages of the standardized K and `lp`, or each draw's trial.
    """

    labels: np.ndarray
    hyperparameters: np.ndarray
    trends: np.ndarray


def read_history(result: xr.DataTree, problem: Problem) -> History:
    """Return evenly spaced draws of a result."""
    partitions, posterior = get_stored_partitions(result, _MAX_DRAWS), result["posterior"].to_dataset()
    labels = partitions["z" if problem.input.repeats is None else SAMPLED_LABELS].to_numpy()
    is_selected = np.isin(posterior["draw"], partitions["draw"])

    def select(values: np.ndarray) -> np.ndarray:
        return np.concatenate(values[:, is_selected])

    draws = {"K": select(posterior["K"].to_numpy())} | {
        name: variable.convert_to_model_units(select(posterior[name].to_numpy()))
        for name, variable in problem.variables.items()
        if name in posterior
    }
    hyperparameters = problem.likelihood.unconstrain_hyperparameters(draws)
    traces = np.dstack([posterior["K"], result["sample_stats"]["lp"]])
    traces = np.nan_to_num((traces - traces.mean(axis=(0, 1))) / (traces.std(axis=(0, 1)) + 1e-9))
    trends = uniform_filter1d(traces, 1 + len(is_selected) // _TREND_WINDOWS_PER_CHAIN, axis=1)
    return History(np.concatenate(labels), hyperparameters, select(trends))


def create_templates(
    history: History, rng: np.random.Generator, rate: float, min_sum_of_squares: float = 0
) -> Templates:
    """Sample templates whose two groupings separate the trends, by their between-group sum of squares.

    The candidates are the differences within pairs of draws. The first of a pair is drawn in proportion to
    its squared trends, so that a rare mode is represented, and the second uniformly. If no candidate exceeds
    `min_sum_of_squares`, the templates have a rate of 0, and the shapes that those of other chains have.
    """
    labels, hyperparameters, trends = history.labels, history.hyperparameters, history.trends
    if hyperparameters.shape[1] > _MAX_SHIFT_LENGTH:
        hyperparameters = hyperparameters[:, :0]
    deviations = (trends**2).sum(axis=1) + 1e-9
    first_draws = rng.choice(len(labels), _PAIR_COUNT, p=deviations / deviations.sum())
    draw_pairs = np.column_stack([first_draws, rng.choice(len(labels), _PAIR_COUNT)])
    candidates, weights = [], []
    for index, pair in enumerate(draw_pairs):
        first, second = (np.unique(labels[draw], return_inverse=True)[1] for draw in pair)
        for cells in _iter_differences(first, second):
            anchors = [rng.choice(np.flatnonzero((first == a) & (second == b))) for a, b in cells]
            contrast = _compute_contrast(labels[:, anchors].T, pair)
            sum_of_squares = ((contrast @ trends) ** 2).sum() / (contrast @ contrast)
            if sum_of_squares > min_sum_of_squares:
                candidates.append((index, np.resize(anchors, MAX_ANCHORS), contrast @ hyperparameters))
                weights.append(np.sqrt(sum_of_squares))
    if not candidates:
        candidates, weights, rate = [(0, np.zeros(MAX_ANCHORS, int), 0 * hyperparameters[0])], [1], 0.0
    chosen = rng.choice(len(weights), _TEMPLATE_COUNT, p=np.divide(weights, sum(weights)))
    pairs, anchor_rows, shifts = (np.array(values)[chosen] for values in zip(*candidates, strict=True))
    # Part of an estimated shift is due to other components that tend to change as well.
    shifts *= rng.uniform(_MIN_SHIFT_FRACTION, 1, (_TEMPLATE_COUNT, 1))
    references = labels[draw_pairs].astype(np.int16)
    return Templates(references, pairs.astype(np.int32), anchor_rows.astype(np.int32), shifts, rate)


def combine_templates(earlier: Templates, later: Templates) -> Templates:
    """Return the first few `earlier` templates, which may lead to a mode that no draw is in, and `later`."""
    if not len(pairs := earlier.pairs[:_KEPT_TEMPLATE_COUNT]):
        return later
    return Templates(
        np.concatenate([earlier.references[pairs], later.references]),
        np.concatenate([np.arange(len(pairs), dtype=np.int32), len(pairs) + later.pairs]),
        np.concatenate([earlier.anchors[: len(pairs)], later.anchors]),
        np.concatenate([earlier.shifts[: len(pairs)], later.shifts]),
        max(earlier.rate, later.rate),
    )


def _compute_contrast(anchor_labels: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Return weights for the mean of the draws that group the anchors as `pair[1]`, less `pair[0]`'s."""
    groupings = np.concatenate(anchor_labels == anchor_labels[:, None])
    source, target = ((groupings == groupings[:, [draw]]).all(axis=0) for draw in pair)
    return target / target.sum() - source / source.sum()


def _iter_differences(first: np.ndarray, second: np.ndarray) -> Iterator[list[tuple[int, int]]]:
    """Return each group of components that two partitions, with no unused labels, divide differently.

    Each component is linked to the one in the other partition that shares most of its rows. A group is a
    connected set of links. It is given as the links' pairs of labels.
    """
    shape = int(first.max()) + 1, int(second.max()) + 1
    table = np.bincount(np.ravel_multi_index((first, second), shape), minlength=shape[0] * shape[1])
    table = table.reshape(shape)
    to_second, to_first = table.argmax(axis=1).tolist(), table.argmax(axis=0).tolist()
    links = {*enumerate(to_second), *((a, b) for b, a in enumerate(to_first))}
    groups: dict[int, list[tuple[int, int]]] = {}
    for a, b in sorted(links):
        # Following the links leads to two components that are linked both ways.
        root = a
        while root != to_first[to_second[root]]:
            root = to_first[to_second[root]]
        groups.setdefault(root, []).append((a, b))
    return (cells for cells in groups.values() if 1 < len(cells) <= MAX_ANCHORS)
