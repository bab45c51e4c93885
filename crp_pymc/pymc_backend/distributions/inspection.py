"""Scalars that depend on where their inputs come from in a compiled function, and not on their values.

PyMC derives prior draws, posterior predictive draws and log densities from one graph. They differ only
in which variables are drawn, which are inputs of the function, and which ``pm.do`` has made constant.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable, optdb
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op, ancestors, node_rewriter
from pytensor.graph.basic import Constant
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import in2out
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import SpecifyShape

from crp_pymc.pymc_backend.graphs import Tensor


def is_function_input(variable: Tensor) -> bool:
    """Return whether the caller supplies the variable, as PyMC does for each variable of a trace."""
    return variable.owner is None and not isinstance(variable, Constant | SharedVariable)


def _is_drawn(variable: Tensor) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, RNGConsumerOp)


class Inspection(Op):
    """An operation that is replaced at compile time by the result of `inspect`."""

    __props__: tuple[str, ...] = ()
    vectorized_result = False

    def inspect(self, *variables: Tensor) -> bool:
        """Return the result for these inputs, or raise a `ValueError`."""
        raise NotImplementedError

    def make_node(self, *variables: Tensor) -> Apply:
        return Apply(self, [*map(pt.as_tensor, variables)], [pt.scalar(dtype="int8")])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.asarray(self.inspect(*node.inputs), dtype="int8")

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [disconnected_type() for _ in inputs]


class IsFromTrace(Inspection):
    """1 if the variable is an input of the function."""

    vectorized_result = True

    def inspect(self, *variables: Tensor) -> bool:
        return all(map(is_function_input, variables))


class IsFixed(Inspection):
    """1 if the variables are functions of constants and data alone."""

    def inspect(self, *variables: Tensor) -> bool:
        return not any(is_function_input(v) or _is_drawn(v) for v in ancestors(variables))


class RequireInTrace(Inspection):
    """0, or an error if one of the first `count` inputs is drawn while another input comes from a trace."""

    __props__ = ("count", "message")

    def __init__(self, count: int, message: str) -> None:
        self.count, self.message = count, message

    def inspect(self, *variables: Tensor) -> bool:
        if any(map(_is_drawn, variables[: self.count])) and any(map(is_function_input, variables)):
            raise ValueError(self.message)
        return False


class RefuseIntervention(Inspection):
    """0, or an error if ``pm.do`` has replaced an input that only summarizes other variables."""

    def inspect(self, *variables: Tensor) -> bool:
        roots = [
            v.owner.inputs[0] if v.owner and isinstance(v.owner.op, SpecifyShape) else v for v in variables
        ]
        if names := [v.name for v in roots if isinstance(v, Constant | SharedVariable) and v.name]:
            raise ValueError(
                f"{names} only summarize the components, so an intervention on them would have no effect. "
                "Intervene on the free variables from which they are computed."
            )
        return False


def check_interventions(variables: Sequence[Tensor]) -> None:
    """Raise now the error that a `RefuseIntervention` among the ancestors would raise at run time."""
    for ancestor in ancestors(variables):
        if ancestor.owner and isinstance(ancestor.owner.op, RefuseIntervention):
            ancestor.owner.op.inspect(*ancestor.owner.inputs)


@node_rewriter([Inspection])
def _evaluate_inspection(fgraph: Any, node: Apply) -> list[Tensor]:
    try:
        return [pt.constant(node.op.inspect(*node.inputs), dtype="int8")]
    except ValueError as error:
        # PyTensor logs and discards an exception in a rewrite, so the function has to raise it.
        return [CheckAndRaise(ValueError, str(error))(pt.constant(0, dtype="int8"), False)]


@_vectorize_node.register(Inspection)
def _vectorize_inspection(op: Inspection, node: Apply, *inputs: Tensor) -> list[Tensor]:
    # ``pm.vectorize_over_posterior`` inserts the trace as constants with batch dimensions.
    if all(new.ndim == old.ndim for new, old in zip(inputs, node.inputs, strict=True)):
        return op.make_node(*inputs).outputs
    return [pt.constant(op.vectorized_result, dtype="int8")]


optdb.register("crp_pymc_inspection", in2out(_evaluate_inspection), "fast_run", "fast_compile", position=0.1)
