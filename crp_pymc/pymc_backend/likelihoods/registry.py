"""The PyMC side of each likelihood. A new one is registered here."""

from collections.abc import Callable

from crp_pymc.likelihoods.discrete.likelihood import DiscreteLikelihood
from crp_pymc.likelihoods.factor.likelihood import FactorLikelihood
from crp_pymc.likelihoods.gaussian.likelihood import GaussianLikelihood
from crp_pymc.pymc_backend.likelihoods.discrete import DiscretePart
from crp_pymc.pymc_backend.likelihoods.factor import FactorPart
from crp_pymc.pymc_backend.likelihoods.gaussian.part import GaussianPart
from crp_pymc.pymc_backend.likelihoods.protocol import ConjugatePart, Part
from crp_pymc.specification.problem import Problem

PARTS: dict[type, Callable[[Problem], Part]] = {
    GaussianLikelihood: GaussianPart,
    DiscreteLikelihood: DiscretePart,
    FactorLikelihood: FactorPart,
}


def has_pymc_form(problem: Problem) -> bool:
    """Return whether each of the problem's likelihoods is registered."""
    return all(type(likelihood) in PARTS for likelihood in problem.parts.values())


def has_label_forms(problem: Problem) -> bool:
    """Return whether the problem has the "stick_breaking" and "crp" forms."""
    return has_pymc_form(problem) and all(isinstance(part, ConjugatePart) for part in create_parts(problem))


def create_parts(problem: Problem) -> list[Part]:
    """Return a part for each of the problem's likelihoods, with that of the continuous columns first."""
    if not has_pymc_form(problem):
        raise ValueError(
            f"The {problem.base.kind!r} base measure has no PyMC form. Use sample_crp, or "
            'sample_stick_breaking with method="gibbs", or pass another `base`.'
        )
    return [PARTS[type(likelihood)](problem) for likelihood in problem.parts.values()]


def create_conjugate_parts(problem: Problem) -> list[ConjugatePart]:
    """Return the same parts, if they support the "stick_breaking" and "crp" forms."""
    parts = [part for part in create_parts(problem) if isinstance(part, ConjugatePart)]
    if len(parts) < len(problem.parts):
        raise ValueError(
            f'The {problem.base.kind!r} base measure has only the PyMC form "marginal". For labels in the '
            "chain, use sample_crp, or sample_stick_breaking without arguments for pm.sample."
        )
    return parts
