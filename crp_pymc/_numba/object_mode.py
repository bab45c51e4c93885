"""Call a Python function from code that PyTensor compiles with numba."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def wrap_python_sampler(sampler: Callable[..., Any], dtype: str, ndim: int) -> Callable[..., Any]:
    """Return a compiled function that calls ``sampler(rng, *params)`` in the interpreter."""
    scalar = numba.from_dtype(np.dtype(dtype))
    result_type = numba.types.Array(scalar, ndim, "C") if ndim else scalar

    def draw_in_python(rng: np.random.Generator, params: tuple[Any, ...]) -> Any:
        return np.array(sampler(rng, *params), dtype=dtype, order="C")[()]

    @numba.njit
    def draw(rng: np.random.Generator, *params: Any) -> Any:
        with numba.objmode(result=result_type):
            result = draw_in_python(rng, params)
        return result

    return draw
