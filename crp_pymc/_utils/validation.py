"""Validation of the arguments of public functions."""

from concurrent.futures import Executor
from numbers import Integral
from typing import Any

import numpy as np


def validate_finite(name: str, value: Any, *, max_ndim: int = 0, positive: bool = False) -> Any:
    """Return `value` as a float or a float array, or raise an error that names the argument."""
    expected = f"a {'positive ' if positive else ''}finite number" + (
        " or an array of them" if max_ndim else ""
    )
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or array.ndim > max_ndim or array.size == 0:
        raise ValueError(f"`{name}` must be {expected}, not {value!r}.")
    if not np.isfinite(array).all() or (positive and (array <= 0).any()):
        raise ValueError(f"`{name}` must be {expected}, not {value!r}.")
    return array.astype(float) if array.ndim else float(array)


def validate_integer(name: str, value: Any, *, minimum: int = 1) -> int:
    """Return `value` as an int, or raise an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def validate_executor(executor: Any) -> None:
    """Raise an error unless `executor` is an Executor or None."""
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(
            "`executor` must be a concurrent.futures.Executor. With Dask, pass client.get_executor()."
        )
