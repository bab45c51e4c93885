"""What the distributions share: draws written in NumPy, and checks on their arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import resolve_shapes
from pytensor.graph.basic import Apply, Variable
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable

from crp_pymc._numba.object_mode import wrap_python_sampler
from crp_pymc._utils.validation import validate_finite
from crp_pymc.pymc_backend.graphs import Tensor, create_interpreted_function


class NumPyRV(RandomVariable):
    """A random variable that is defined by a NumPy function for one draw."""

    def draw(self, rng: np.random.Generator, *params: Any) -> Any:
        """Make one draw, from parameters that have no batch dimensions."""
        raise NotImplementedError

    def create_output(self, *params: Tensor, size: Any = None) -> Tensor:
        """Return a variable with these parameters and a new generator."""
        return self(*params, size=size, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> np.ndarray:
        *params, size = args
        splits = [np.ndim(param) - ndim for param, ndim in zip(params, self.ndims_params, strict=True)]
        shapes = [(np.shape(p)[:split], np.shape(p)[split:]) for p, split in zip(params, splits, strict=True)]
        batch = np.broadcast_shapes(*(shape[0] for shape in shapes)) if size is None else size
        params = [np.broadcast_to(p, (*batch, *core)) for p, (_, core) in zip(params, shapes, strict=True)]
        draws = np.array([self.draw(rng, *(param[index] for param in params)) for index in np.ndindex(batch)])
        return draws.reshape(*batch, *draws.shape[1:]) if batch else draws[0]


class UnsizedRV(NumPyRV):
    """A vector whose length `n` is in its signature but not in its type.

    A model that is built again for other rows can then read the variable from the first model's trace.
    """

    @property
    def n(self) -> int:
        """The length of a draw."""
        return int(self.output_sig[0])

    def make_node(self, rng: Any, size: Any, *params: Any) -> Apply:
        node = super().make_node(rng, size, *params)
        next_rng, value = (output.type for output in node.outputs)
        return Apply(node.op, node.inputs, [next_rng(), value.clone(shape=(*value.shape[:-1], None))()])


def get_parameters(rv: Tensor) -> Sequence[Tensor]:
    """Return the parameters of a random variable."""
    return rv.owner.op.dist_params(rv.owner)


@numba_core_rv_funcify.register(NumPyRV)
def _call_draw_from_numba(op: NumPyRV, node: Any) -> tuple[Callable[..., Any], None]:
    # PyTensor's own fallback does the same, with a warning that users can do nothing about.
    return wrap_python_sampler(op.draw, op.dtype, op.ndim_supp), None


def as_parameter(name: str, value: Any, *, max_ndim: int = 0, positive: bool = True) -> Tensor:
    """Return a number, an array or a PyMC variable as a float tensor, checking what is known now."""
    if not isinstance(value, Variable):
        try:
            value = validate_finite(name, value, max_ndim=max_ndim, positive=positive)
        except ValueError as error:
            raise ValueError(f"{error} To learn it, pass a PyMC variable.") from None
    elif value.ndim > max_ndim:
        raise ValueError(f"`{name}` can have at most {max_ndim} dimensions, but has {value.ndim}.")
    return pt.cast(value, "float64") if isinstance(value, Variable) else pt.constant(value, dtype="float64")


def as_discount(discount: Any) -> Tensor:
    """Return a Pitman-Yor discount as a tensor."""
    tensor = as_parameter("discount", discount, positive=False)
    if not isinstance(discount, Variable) and not 0 <= discount < 1:
        raise ValueError(f"`discount` must be at least 0 and less than 1, not {discount}.")
    return tensor


def evaluate_shape(shape: Any) -> tuple[Any, ...]:
    """Return as numbers a shape that may come from a model's dims or from its data."""
    lengths = shape if isinstance(shape, tuple | list) or getattr(shape, "ndim", False) else (shape,)
    return tuple(
        int(create_interpreted_function([], resolve_shapes([n])[0])()) if isinstance(n, Variable) else n
        for n in lengths
    )


def evaluate_lengths(tensor: Tensor) -> tuple[int, ...]:
    """Return the current shape of a tensor, without drawing it."""
    return evaluate_shape([tensor.shape[i] if n is None else n for i, n in enumerate(tensor.type.shape)])
