"""Read a model's graph: which terms depend on a variable, and what a likelihood is made of."""

from collections.abc import Iterable
from hashlib import sha256

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.compile import SharedVariable, ViewOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor import TensorType

from crp_pymc.pymc_backend.distributions.collapsed_mixture import CollapsedMixtureRV
from crp_pymc.pymc_backend.distributions.inspection import Inspection
from crp_pymc.pymc_backend.distributions.numpy_rv import get_parameters
from crp_pymc.pymc_backend.graphs import Tensor


def depends_on(model: pm.Model, expressions: Iterable[Tensor], rv: Tensor) -> bool:
    """Return whether any expression depends on the value of `rv`, other than through a random variable."""
    blockers = set(model.basic_RVs)

    def get_inputs(variable: Tensor) -> list[Tensor]:
        is_leaf = variable.owner is None or variable in blockers or isinstance(variable.owner.op, Inspection)
        return [] if is_leaf else variable.owner.inputs

    return rv in walk(expressions, get_inputs)


def find_dependent_terms(model: pm.Model, rv: Tensor) -> list[Tensor]:
    """Return the model's random variables and potentials whose logp depends on `rv`, apart from itself."""
    observations = {term: [model.rvs_to_values[term]] for term in model.observed_RVs}
    variables = [
        v for v in model.basic_RVs if depends_on(model, v.owner.inputs + observations.get(v, []), rv)
    ]
    return variables + [potential for potential in model.potentials if depends_on(model, [potential], rv)]


def find_collapsed_likelihood(model: pm.Model, z: Tensor) -> Tensor | None:
    """Return the `CollapsedMixture` whose labels are `z`, if the model depends on `z` in no other way."""
    terms = find_dependent_terms(model, z)
    # The observed and the missing cells of one variable are two terms of one node.
    if len({term.owner for term in terms}) != 1 or terms[0] in model.potentials:
        return None
    distribution, value = get_distribution_and_value(model, terms[0])
    if not isinstance(distribution.owner.op, CollapsedMixtureRV):
        return None
    labels, loc, _, _state, *others = get_parameters(distribution)
    return terms[0] if labels is z and not depends_on(model, [value, loc, *others], z) else None


def summarize_terms(model: pm.Model) -> list[tuple[str, ...]]:
    """Describe each term of the logp by its name and by digests of its graph and of its value.

    A copy of the model has the same description, and one that a transform has changed has another.
    """
    digests = {rv: rv.name for rv in model.basic_RVs}

    def describe(variable: Tensor) -> str:
        if variable in digests or not isinstance(variable.type, TensorType):
            return digests.get(variable, "")
        if not isinstance(variable, Constant | SharedVariable):
            return str(variable)
        values = variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)
        return sha256(np.asarray(values).tobytes()).hexdigest()

    def describe_node(node: Tensor) -> str:
        inputs = [*map(describe, node.inputs)]
        return inputs[0] if isinstance(node.op, ViewOp) else sha256(f"{node.op}{inputs}".encode()).hexdigest()

    terms = model.basic_RVs + model.potentials
    for node in toposort([*terms, *model.rvs_to_values.values()]):
        for index, output in enumerate(node.outputs):
            digests.setdefault(output, describe_node(node) + "'" * index)
    values = {rv: describe(value) for rv, value in model.rvs_to_values.items()}
    return sorted((term.name, describe_node(term.owner), values.get(term, "")) for term in terms)


def get_distribution_and_value(model: pm.Model, rv: Tensor) -> tuple[Tensor, Tensor]:
    """Return a variable's distribution and its value, joining the parts of a partly observed one."""
    if not isinstance(rv.owner.op, PartialObservedRV):
        return rv, model.rvs_to_values[rv] if rv in model.observed_RVs else rv
    (distribution, mask), (observed, unobserved) = rv.owner.inputs, rv.owner.outputs
    mask = mask.data
    return distribution, pt.zeros(mask.shape)[~mask].set(model.rvs_to_values[observed])[mask].set(unobserved)
