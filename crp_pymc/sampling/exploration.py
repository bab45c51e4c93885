"""Search for other modes during tuning, so that the reallocation move can propose them.

No diagnostic can expose a mode that no chain visits, and the most probable one can be the hardest to reach.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from crp_pymc.sampling.chains.base import Chain, concatenate_chunks
from crp_pymc.sampling.templates import History, create_templates

_TRIAL_SWEEPS = 32
_MIN_TRIAL_COUNT, _MAX_TRIAL_COUNT = 6, 24
_MIN_RELATIVE_SIZE = 0.25
# A difference between two trials is a mode if the trials explain this fraction of its variance.
_MIN_PERSISTENCE = 0.9
_TEMPLATE_RATE = 0.125


def count_exploration_sweeps(tuning_sweep_count: int) -> int:
    """Return how many of the tuning sweeps explore: about a third, or none if that is too few."""
    trial_count = min(tuning_sweep_count // 3 // _TRIAL_SWEEPS, _MAX_TRIAL_COUNT)
    return _TRIAL_SWEEPS * trial_count if trial_count >= _MIN_TRIAL_COUNT else 0


def explore_modes(
    chain: Chain, sweep_count: int, starts: list[dict[str, Any]], truncation: int = 0
) -> Iterator[int]:
    """Run short trials, and yield each one's length.

    The first trials begin at `starts`. Each other one shuffles the rows of two neighboring components of the
    chain's state. A trial runs without split-merge, which would restore them, and then with it. The chain
    then returns to its state, with templates between the trials' results.
    """
    state, likelihood, rng, chunks = chain.get_state(), chain.problem.likelihood, chain.rng, []
    labels = state["labels"]
    pairs = rng.permutation(_find_neighbors(likelihood.compute_embedding(), labels, truncation))
    shuffled = [
        {"labels": np.where(np.isin(labels, pair), rng.choice(pair, len(labels)), labels)}
        for pair in np.resize(pairs, (sweep_count // _TRIAL_SWEEPS - len(starts), 2))
    ]
    for start in starts + shuffled:
        chain.set_state(**state | start | {"split_merge_count": 0})
        chain.advance(_TRIAL_SWEEPS // 4)
        chain.set_state(split_merge_count=state["split_merge_count"])
        chain.advance(_TRIAL_SWEEPS // 4)
        for _, draws in chain.run(_TRIAL_SWEEPS // 2, thin=1):
            chunks.append({name: draws[name] for name in draws if name not in ("imputed", "rounding")})
        yield _TRIAL_SWEEPS
    draws = concatenate_chunks(chunks)
    indicators = np.repeat(np.eye(sweep_count // _TRIAL_SWEEPS), _TRIAL_SWEEPS // 2, axis=0)
    history = History(draws["z"], likelihood.unconstrain_hyperparameters(draws), indicators)
    templates = create_templates(history, rng, _TEMPLATE_RATE, _MIN_PERSISTENCE * (_TRIAL_SWEEPS // 2))
    chain.set_state(**state | templates.get_state())


def _find_neighbors(x: np.ndarray, labels: np.ndarray, truncation: int) -> np.ndarray:
    """Pair the label of each large component with that of the nearest other, or with an unused label."""
    sizes = np.bincount(labels)
    large = np.flatnonzero(sizes >= _MIN_RELATIVE_SIZE * sizes[sizes > 0].mean())
    if len(large) == 1:
        return np.array([[large[0], np.append(sizes, 0)[: truncation or None].argmin()]])
    means = np.array([x[labels == k].mean(axis=0) for k in large])
    distances = cdist(means, means) + np.diag(np.full(len(large), np.inf))
    return np.column_stack([large, large[distances.argmin(axis=1)]])
