"""What the collapsed and the explicit mixture share: likelihood blocks, and a log density for each row."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.compile import optdb
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op, ancestors, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.dispatch.basic import numba_funcify

from crp_pymc._numba.object_mode import wrap_python_sampler
from crp_pymc.pymc_backend.distributions.inspection import check_interventions, is_function_input
from crp_pymc.pymc_backend.distributions.numpy_rv import NumPyRV
from crp_pymc.pymc_backend.graphs import Tensor

type Grid = tuple[tuple[int, float, float], ...]


class Block(Protocol):
    """A likelihood for `width` consecutive columns, with `parameter_count` parameters. It is hashable."""

    @property
    def width(self) -> int: ...

    @property
    def parameter_count(self) -> int: ...

    def compute_logp(self, x: Tensor, z: Tensor, *params: Any) -> Tensor:
        """Return the joint log density of the rows `x` given their labels, as a graph."""

    def get_support_point(self, *params: Any) -> Tensor:
        """Return a row, of shape (width,), at which the density is finite."""


class MixtureRV(NumPyRV):
    """Rows of shape (n,) or (n, d), each `loc` plus a draw from one component.

    The parameters are the labels or log weights, `loc`, the flat indices of the missing cells, the
    subclass's own parameters, and then those of each block. `grid` holds the column, the origin and the
    step of each rounded column, in which `loc` is the rounding error.
    """

    __props__ = (*NumPyRV.__props__, "blocks", "grid")
    leading_count: ClassVar[int]

    def __init__(self, blocks: tuple[Any, ...], grid: Grid = (), **kwargs: Any) -> None:
        self.blocks, self.grid = blocks, grid
        super().__init__(**kwargs)

    @classmethod
    def create_variable(cls, params: Sequence[Tensor], **props: Any) -> Tensor:
        """Return a variable that has the shape of `loc`."""
        params = [*map(pt.as_tensor, params)]
        axes = [",".join(f"a{i}_{j}" for j in range(param.ndim)) for i, param in enumerate(params)]
        signature = ",".join(f"({names})" for names in axes) + f"->({axes[1]})"
        return cls(signature=signature, dtype=pytensor.config.floatX, **props).create_output(*params)

    def iter_blocks(self, params: Sequence[Any]) -> Iterator[tuple[Any, slice, Sequence[Any]]]:
        """Yield each block with its columns and its parameters, given all the operation's parameters."""
        column, start = 0, self.leading_count
        for block in self.blocks:
            yield block, slice(column, column + block.width), params[start : start + block.parameter_count]
            column, start = column + block.width, start + block.parameter_count

    def iter_block_values(self, x: Tensor, params: Sequence[Any]) -> Iterator[tuple[Any, Tensor, Any]]:
        """Yield each block with its columns of the matrix `x` and its parameters."""
        for block, columns, block_params in self.iter_blocks(params):
            yield block, x if len(self.blocks) == 1 else x[:, columns], block_params

    def compute_logp(self, x: Tensor, *params: Tensor) -> Tensor:
        """Return the joint log density of `x`, the values less `loc` as a matrix."""
        return sum(block.compute_logp(v, params[0], *p) for block, v, p in self.iter_block_values(x, params))

    def select_row_parameters(self, *params: Tensor) -> Sequence[Tensor] | None:
        """Return the parameters for `compute_row_logp`, or None if the variable has no such terms."""
        return params

    def compute_row_logp(self, x: np.ndarray, observed: np.ndarray, *params: Any) -> np.ndarray:
        """Return each row's log likelihood, which counts only the cells where `observed` is True."""
        raise NotImplementedError

    def draw_residuals(self, rng: np.random.Generator, *params: Any) -> np.ndarray:
        """Draw the values less `loc`, as a matrix."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, *params: Any) -> np.ndarray:
        residuals, loc = self.draw_residuals(rng, *params), params[1]
        values = residuals + loc.reshape(residuals.shape)
        for column, origin, step in self.grid:
            values[:, column] = origin + step * np.rint((residuals[:, column] - origin) / step)
        return values.reshape(loc.shape)


def subtract_loc(value: Tensor, loc: Tensor) -> Tensor:
    """Return the values less `loc`, as a matrix."""
    residuals = value - loc
    return residuals if residuals.ndim == 2 else residuals[:, None]


@_support_point.register(MixtureRV)
def _get_support_point(op: MixtureRV, rv: Tensor, rng: Any, size: Any, *params: Any) -> Tensor:
    row = pt.concatenate([block.get_support_point(*p) for block, _, p in op.iter_blocks(params)])
    return params[1] + (row if rv.ndim == 2 else row[0])


@_logprob.register(MixtureRV)
def _compute_logp(op: MixtureRV, values: Any, rng: Any, size: Any, *params: Any, **kwargs: Any) -> Tensor:
    _, loc, missing, *_ = params
    check_interventions(params)
    x = subtract_loc(values[0], loc)
    logp, row_params = op.compute_logp(x, *params), op.select_row_parameters(*params)
    is_latent = missing.type.shape == (0,) and any(map(is_function_input, ancestors(values)))
    return logp if is_latent or row_params is None else ObservedLogp(op)(logp, x, *row_params)


class ObservedLogp(Op):
    """The term of an observed mixture: ``[logp]``, or the rows' log likelihoods if it is itself an output.

    PyMC sums a variable's term to sample, and compiles it unsummed for ``pm.compute_log_likelihood``. The
    values that leave-one-out needs do not sum to the joint density, so they are never part of a sum.
    """

    __props__ = ("mixture",)

    def __init__(self, mixture: MixtureRV) -> None:
        self.mixture = mixture

    def make_node(self, logp: Tensor, *inputs: Tensor) -> Apply:
        return Apply(self, [logp.astype("float64"), *inputs], [pt.vector(dtype="float64")])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.array([inputs[0]])

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[index == 0] for index in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [cotangents[0].sum(), *(disconnected_type() for _ in inputs[1:])]


class RowLogp(Op):
    """The log likelihood of each row that has an observed cell, computed in NumPy."""

    __props__ = ("mixture",)

    def __init__(self, mixture: MixtureRV) -> None:
        self.mixture = mixture

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.vector(dtype="float64")])

    def evaluate(self, x: np.ndarray, *params: Any) -> np.ndarray:
        """Return the operation's value."""
        observed = np.ones(x.shape, dtype=bool)
        observed.flat[params[2]] = False
        return self.mixture.compute_row_logp(x.astype(float), observed, *params)[observed.any(axis=1)]

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.evaluate(*inputs)


@numba_funcify.register(RowLogp)
def _call_row_logp_from_numba(op: RowLogp, node: Apply, **kwargs: Any) -> Any:
    return wrap_python_sampler(op.evaluate, "float64", 1)


@node_rewriter([ObservedLogp])
def _select_joint_or_rows(fgraph: Any, node: Apply) -> list[Tensor]:
    logp, *inputs = node.inputs
    is_only_output = len(fgraph.clients[node.outputs[0]]) == fgraph.outputs.count(node.outputs[0])
    return [RowLogp(node.op.mixture)(*inputs) if is_only_output else logp[None]]


optdb.register("crp_pymc_row_logp", in2out(_select_joint_or_rows), "fast_run", "fast_compile", position=0.05)
