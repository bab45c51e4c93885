"""Random generators from a user's seed."""

from typing import Any

import numpy as np


def spawn_generators(random_seed: Any, count: int) -> list[np.random.Generator]:
    """Return independent generators from a user's seed."""
    try:
        entropy = np.random.default_rng(random_seed).integers(2**63, size=2)
    except TypeError, ValueError:
        raise ValueError(
            f"`random_seed` must be None, a non-negative integer or a NumPy Generator, not {random_seed!r}."
        ) from None
    return [
        np.random.Generator(np.random.SFC64(seed)) for seed in np.random.SeedSequence(entropy).spawn(count)
    ]


def create_generator(random_seed: Any) -> np.random.Generator:
    """Return a generator from a user's seed."""
    return spawn_generators(random_seed, 1)[0]
