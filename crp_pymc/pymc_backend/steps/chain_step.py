"""What the two step methods share."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from crp_pymc._utils.validation import validate_integer
from crp_pymc.sampling.chains.base import Chain, estimate_sweep_work
from crp_pymc.sampling.initialization import create_initial_state
from crp_pymc.specification.problem import Problem

# A draw costs a few tenths of a millisecond in Python, and its sweeps should outweigh that.
_WORK_PER_DRAW = 2e5


class ChainStep(BlockedStep):
    """A step that loads a chain from the point at each draw, so that its only state is its generator."""

    _state_class = StepMethodState

    def __init__(self, vars: Any, model: pm.Model, sweeps: int | None, rng: Any) -> None:
        self.vars = get_value_vars_from_user_vars(vars, model)
        self.sweeps = None if sweeps is None else validate_integer("sweeps", sweeps)
        self.rng = get_random_generator(rng)
        self.is_initial_draw = False

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Prepare for a new chain."""
        super().setup_chain(rng, tune, draws)
        self.is_initial_draw = tune > 0

    def consume_initial_draw(self, labels: np.ndarray) -> bool:
        """Return whether this is the first tuning draw, at the default partition of one component."""
        is_initial_draw, self.is_initial_draw = self.is_initial_draw, False
        return is_initial_draw and not labels.any()


def create_random_state(problem: Problem, rng: np.random.Generator, truncation: int = 0) -> dict[str, Any]:
    """Return a random one of the initial states of `sample_crp`. A step is not given its chain's index."""
    return create_initial_state(problem, rng.random(), rng, truncation=truncation)


def choose_sweep_count(chain: Chain, minimum: int, maximum: int) -> int:
    """Return a number of sweeps for each draw."""
    return int(np.clip(_WORK_PER_DRAW / estimate_sweep_work(chain.problem), minimum, maximum))
