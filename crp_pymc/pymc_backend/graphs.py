"""Evaluate small PyTensor graphs without compiling them, and guard PyTensor's global configuration."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import pytensor

type Tensor = Any

_CONFIG_LOCK = RLock()


@contextmanager
def lock_config(**flags: Any) -> Iterator[None]:
    """Give this thread exclusive use of ``pytensor.config``, with `flags` set.

    PyTensor saves, sets and restores global flags whenever it infers a shape or compiles a function.
    If two threads interleave those steps, the second restores the first one's temporary values.
    """
    with _CONFIG_LOCK, pytensor.config.change_flags(**flags):
        yield


def disable_compilation() -> Any:
    """Return a context in which PyTensor runs graphs in NumPy: slower for each call, but ready at once."""
    return lock_config(mode="FAST_COMPILE", cxx="")


def create_interpreted_function(inputs: list[Tensor], outputs: Any) -> Any:
    """Return a function that evaluates `outputs` in NumPy."""
    with disable_compilation():
        return pytensor.function(
            inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore", allow_input_downcast=True
        )
