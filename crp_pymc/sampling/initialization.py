"""Overdispersed initial states, so that R-hat can expose a chain that is stuck."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from crp_pymc.sampling.chains.base import Chain
from crp_pymc.sampling.chains.blocked import BLOCKED_MIN_ROWS, BlockedChain
from crp_pymc.sampling.exploration import count_exploration_sweeps, explore_modes
from crp_pymc.specification.hyperparameters import get_learned_hyperparameters
from crp_pymc.specification.problem import Problem

SUBSAMPLING_MIN_ROWS = 8_000
_SUBSAMPLE_SIZE = 4_000
_SUBSAMPLE_SWEEPS = 300
_CANDIDATE_SWEEPS = 150
_SCORED_SWEEPS = 10
_MAX_SPLIT_COLUMNS = 20


def create_initial_state(
    problem: Problem,
    dispersion: float,
    rng: np.random.Generator,
    given: dict[str, Any] | None = None,
    truncation: int = 0,
) -> dict[str, Any]:
    """Return a state for `Chain.set_state`, in which label 0 is the largest component.

    `dispersion` runs from 0, for about 1.5 √n components, to 1, for a few. `given` entries take precedence.
    """
    given = given or {}
    if "labels" not in given and problem.n > SUBSAMPLING_MIN_ROWS:
        state = _fit_subsample(problem, dispersion, rng)
    else:
        labels = given.get("labels")
        if labels is None:
            labels = _create_initial_labels(
                problem.likelihood.compute_embedding(), dispersion, rng, truncation
            )
        state = problem.likelihood.create_initial_state(labels, rng) | {"labels": labels}
        if "alpha" in get_learned_hyperparameters(problem):
            state["alpha"] = len(np.unique(labels)) / np.log(problem.n + 1)
    ranks = np.argsort(np.argsort(-np.bincount(state["labels"]), kind="stable")).astype(np.int32)
    return state | given | {"labels": np.minimum(ranks, (truncation or problem.n) - 1)[state["labels"]]}


def tune_chain(chain: Chain, sweep_count: int, truncation: int = 0) -> Iterator[int]:
    """Tune a chain from its initial state, try other starts and modes, and yield each chunk's length."""
    problem, length = chain.problem, min(sweep_count // 3, _CANDIDATE_SWEEPS)
    explores = chain.has_split_merge and problem.n < BLOCKED_MIN_ROWS
    exploration_length = count_exploration_sweeps(sweep_count) if explores else 0
    has_local_modes = problem.likelihood.record_sizes[0] > 0 and problem.n <= SUBSAMPLING_MIN_ROWS
    if chain.has_split_merge and has_local_modes and length > _SCORED_SWEEPS:
        sweep_count -= length * (yield from _choose_start(chain, length, truncation))
    elif exploration_length:
        yield from chain.tune(length)
        sweep_count -= length
    if exploration_length:
        extremes: list[dict[str, Any]] = [{}, {"labels": np.zeros(problem.n, int)}]
        starts = [create_initial_state(problem, 0, chain.rng, given, truncation) for given in extremes]
        yield from explore_modes(chain, exploration_length, starts, truncation)
    yield from chain.tune(max(0, sweep_count - exploration_length))


def _choose_start(chain: Chain, sweep_count: int, truncation: int) -> Generator[int, None, int]:
    """Tune from several initial states for `sweep_count` sweeps each, keep one, and return their number.

    With learned hyperparameters, an under-segmented partition is a local mode: they adapt to it, and splits
    are rejected. So the chain also tries an initial state of many components, and continues from there if
    that scores higher by a clear margin, so that chains in comparable modes stay apart.
    In many columns, a component for each row is another local mode. A chain
    that reaches it tries a few components, and one.
    """
    problem = chain.problem
    scores = yield from _score_initial_state(chain, sweep_count)
    best_state, best_score = chain.get_state(), scores.max() + np.ptp(scores)
    candidates: list[tuple[float, dict[str, Any]]] = [(0, {})]
    if _is_oversegmented(best_state):
        best_score, candidates = -np.inf, [(2 / 3, {}), (1, {"labels": np.zeros(problem.n, int)})]
    for dispersion, given in candidates:
        chain.set_state(**create_initial_state(problem, dispersion, chain.rng, given, truncation))
        scores = yield from _score_initial_state(chain, sweep_count)
        if not _is_oversegmented(state := chain.get_state()) and np.median(scores) > best_score:
            best_state, best_score = state, np.median(scores)
    chain.set_state(**best_state)
    return 1 + len(candidates)


def _is_oversegmented(state: dict[str, Any]) -> bool:
    return len(np.unique(state["labels"])) > len(state["labels"]) / 2


def _score_initial_state(chain: Chain, sweep_count: int) -> Generator[int, None, np.ndarray]:
    """Tune, and return the last sweeps' log densities."""
    yield from chain.tune(sweep_count - _SCORED_SWEEPS)
    lp = np.concatenate(
        [draws["lp"] for _, draws in chain.run(_SCORED_SWEEPS, thin=1, stride=_SCORED_SWEEPS)]
    )
    yield _SCORED_SWEEPS
    return lp


def _fit_subsample(problem: Problem, dispersion: float, rng: np.random.Generator) -> dict[str, Any]:
    """Tune a chain on a random subset of the rows, where moves are cheap, and then assign all the rows."""
    # In few columns components overlap, and sweeps are cheap enough for a second, larger subsample.
    size = 4 * _SUBSAMPLE_SIZE if problem.n > 12 * _SUBSAMPLE_SIZE and problem.d <= 4 else _SUBSAMPLE_SIZE
    rows = rng.choice(problem.n, size, replace=False)
    pilot = BlockedChain(problem.select_rows(rows), rng)
    pilot.set_state(**create_initial_state(pilot.problem, dispersion, rng))
    list(tune_chain(pilot, _SUBSAMPLE_SWEEPS))
    if (x := pilot.problem.likelihood.compute_embedding()).shape[1] <= _MAX_SPLIT_COLUMNS:
        pilot.set_state(labels=_split_elongated_components(x, pilot.get_state()["labels"], rng))
    return pilot.extend_to(problem)


def _split_elongated_components(x: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split each component that is longer than most along its principal axis, as two of the usual length.

    A subsample merges overlapping components that all the rows can separate. On all the rows, a wrong split
    is soon merged again, but a right one is rarely proposed.
    """
    members = [rows for k in np.unique(labels) if len(rows := np.flatnonzero(labels == k)) > 20 * x.shape[1]]
    if len(members) < 2:
        return labels
    widths = np.median([x[rows].std(axis=0) for rows in members], axis=0) + 1e-100
    residuals = [(x[rows] - x[rows].mean(axis=0)) / widths for rows in members]
    projections = [values @ np.linalg.eigh(values.T @ values)[1][:, -1] for values in residuals]
    usual_variance = np.quantile([values.var() for values in projections], 0.25)
    for rows, values in zip(members, projections, strict=True):
        if values.var() > 1.25 * usual_variance > 0:
            log_odds = 2 * np.sqrt(values.var() - usual_variance) * values / usual_variance
            labels[rows[rng.logistic(size=len(rows)) < log_odds]] = labels.max() + 1
    return labels


def _create_initial_labels(
    x: np.ndarray, dispersion: float, rng: np.random.Generator, truncation: int
) -> np.ndarray:
    """Assign each row to the nearest of some centers, seeded as in k-means++."""
    n = len(x)
    # On coarse data, a component for every few distinct rows is a local mode of a learned scale.
    largest = min(
        truncation or n, n, 1.5 * np.sqrt(n), 15 ** min(x.shape[1], 2), max(4, len(np.unique(x, axis=0)) / 8)
    )
    labels, nearest = np.zeros(n, dtype=int), np.full(n, 1e300 / n)
    for k in range(round(largest ** (1 - 0.7 * dispersion))):
        if nearest.any():
            distances = cdist(x[rng.choice(n, 1, p=nearest / nearest.sum())], x, "sqeuclidean")[0]
            labels[distances < nearest] = k
            nearest = np.minimum(nearest, distances)
    return labels
