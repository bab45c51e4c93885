"""Choose the number of sticks, and check that it was sufficient."""

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from crp_pymc._utils.validation import validate_integer
from crp_pymc._utils.warnings import TruncationWarning, warn
from crp_pymc.partitions.priors import StickBreakingPrior
from crp_pymc.sampling.chains.base import estimate_sweep_work
from crp_pymc.sampling.chains.collapsed import CRPChain
from crp_pymc.sampling.initialization import create_initial_state
from crp_pymc.specification.problem import Problem

MAX_TRUNCATION = 2000
# The truncated posterior differs from the true one only where a row reaches the last stick. The default
# truncation makes that this unlikely under the prior, and a run is repeated past this fraction of draws.
LAST_STICK_PRIOR_PROBABILITY = 0.002
MAX_LAST_STICK_FRACTION = 0.01
# Data often favor more components than the prior does.
SPARE_STICKS = 8
_PILOT_SWEEPS = (20, 500)
_PILOT_WORK = 5e8


def get_stick_prior(problem: Problem) -> StickBreakingPrior:
    """Return the prior over partitions, if it has a stick-breaking form."""
    if not isinstance(problem.partition, StickBreakingPrior):
        raise ValueError(
            'FiniteMixture has no stick-breaking form. Use sample_crp or to_pymc("crp"), or change '
            "`partition` to DirichletProcess() or PitmanYor()."
        )
    return problem.partition


def compute_required_truncation(n: int, discount: float, alphas: np.ndarray, log_weights: np.ndarray) -> int:
    """Return a number of sticks whose last one n rows are unlikely to reach, averaging over `alphas`.

    The probability is at most n times the last stick's expected weight (Ishwaran & James 2001, theorem 2).
    The answer exceeds `MAX_TRUNCATION` if no allowed number is enough.
    """
    log_remainder = log_weights + np.log(n / LAST_STICK_PRIOR_PROBABILITY)
    for breaks in range(1, MAX_TRUNCATION):
        log_remainder = log_remainder - np.log1p((1 - discount) / (alphas + breaks * discount))
        if log_remainder.max() < 0 and logsumexp(log_remainder) < 0:
            return breaks + 1 + SPARE_STICKS
    return MAX_TRUNCATION + 1


def choose_truncation(problem: Problem, truncation: int | None) -> int:
    """Check a user's truncation, or choose one from n and alpha's prior."""
    prior = get_stick_prior(problem)
    if truncation is None:
        return validate_truncation_limit(
            compute_required_truncation(problem.n, prior.discount, *prior.build_alpha_quadrature())
        )
    if validate_integer("truncation", truncation, minimum=2) > MAX_TRUNCATION:
        raise ValueError(
            f"`truncation` can be at most {MAX_TRUNCATION:,}, not {truncation:,}. Use sample_crp, which has "
            "no cap on the number of components."
        )
    return int(truncation)


def validate_truncation_limit(required: int) -> int:
    """Return the number of sticks that a model needs, or refuse if it is too large."""
    if required > MAX_TRUNCATION:
        raise ValueError(
            f"This model needs more than {MAX_TRUNCATION:,} sticks, the most that the stick-breaking forms "
            "allow: a large alpha or discount implies very many components. Use sample_crp, which "
            "has no cap on the number of components."
        )
    return required


def is_truncation_insufficient(result: xr.DataTree) -> bool:
    """Tell whether a run's last stick was occupied too often."""
    return result["posterior"].attrs.get("last_stick_share", 0) > MAX_LAST_STICK_FRACTION


def estimate_sufficient_truncation(problem: Problem, sticks: int, rng: np.random.Generator) -> int:
    """Return a truncation to use instead of an insufficient one.

    A truncated run cannot show how many components there are, so a short one with no cap measures it.
    """
    prior, chain = get_stick_prior(problem), CRPChain(problem, rng)
    chain.set_state(**create_initial_state(problem, 0, rng))
    sweeps = int(np.clip(_PILOT_WORK / estimate_sweep_work(problem), *_PILOT_SWEEPS))
    chain.advance(sweeps)
    chunks = [draws for _, draws in chain.run(sweeps, thin=1, stride=sweeps)]
    alphas = np.concatenate([draws.get("alpha", [prior.alpha]) for draws in chunks])
    required = compute_required_truncation(
        problem.n, prior.discount, alphas, np.full(len(alphas), -np.log(len(alphas)))
    )
    component_count = max(int(draws["K"].max()) for draws in chunks)
    return max(required, component_count + 2 * SPARE_STICKS, min(2 * sticks, MAX_TRUNCATION), sticks + 1)


def warn_if_truncation_insufficient(problem: Problem, result: xr.DataTree, rng: np.random.Generator) -> None:
    """Warn, and name a sufficient truncation, if the run's truncation is insufficient."""
    if not is_truncation_insufficient(result):
        return
    attrs = result["posterior"].attrs
    required = estimate_sufficient_truncation(problem, attrs["truncation"], rng)
    remedy = f"truncation={required}, or " if required <= MAX_TRUNCATION else ""
    warn(
        f"The truncation binds: the last of the {attrs['truncation']} sticks is occupied in "
        f"{attrs['last_stick_share']:.0%} of draws, so K may be too small. Use {remedy}sample_crp, which "
        "has no cap on the number of components.",
        TruncationWarning,
    )
