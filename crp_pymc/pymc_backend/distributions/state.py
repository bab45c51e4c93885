"""The variable through which a trace holds the rows on which a collapsed mixture's components depend.

PyMC conditions a predictive draw only on the trace, and recomputes any ``pm.Deterministic`` that depends
on data that ``pm.set_data`` has changed. So the rows are stored in a free variable, which has no effect on
the posterior: `StateRecorder` overwrites it after each draw, and under any other sampler it is noise.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob

from crp_pymc.pymc_backend.distributions.inspection import IsFromTrace
from crp_pymc.pymc_backend.distributions.numpy_rv import UnsizedRV
from crp_pymc.pymc_backend.graphs import Tensor

# The first entry is a status times this, far outside the range of the standard normal noise.
_STATUS_UNIT = 1000
HEADER_SIZE = 2


class Status(IntEnum):
    """What a value of the state variable holds."""

    PRIOR = -1
    NOISE = 0
    REPLACED = 1
    """No rows, although the mixture's constant rows are not those that were observed."""
    STALE = 2
    """Rows recorded before another step changed them."""
    SHARED_LABELS = 3
    """Rows whose labels are data, or affect other terms of the model too."""
    EXCLUSIVE_LABELS = 4
    """Rows whose labels are a partition variable that affects no other term."""


class State(NamedTuple):
    """The labels and the values less `loc` of the fitted rows, in random order."""

    status: Status
    labels: np.ndarray
    residuals: np.ndarray
    jitter: float


def encode_state(status: Status, labels: np.ndarray, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the variable's value.

    The order of the rows and the header's fractions are random, because R-hat is undefined for a
    constant, and would otherwise warn about a variable that is no parameter.
    """
    rows = np.column_stack([labels, x])[rng.permutation(len(x))]
    return np.concatenate([[_STATUS_UNIT * status + rng.random(), rng.random()], rows.ravel()])


def decode_state(value: np.ndarray, width: int) -> State:
    """The inverse of `encode_state`. Noise and a draw from the prior hold no rows."""
    if value.size == 0 or value[0] < _STATUS_UNIT:
        status = Status.PRIOR if value.size == 0 or value[0] == value[1] != 0 else Status.NOISE
        return State(status, np.zeros(0, dtype=np.int64), np.zeros((0, width)), 0.0)
    (code, jitter), rows = divmod(value[0], _STATUS_UNIT), value[HEADER_SIZE:].reshape(-1, 1 + width)
    return State(Status(int(code)), rows[:, 0].astype(np.int64), rows[:, 1:].astype(float), float(jitter))


class StateRV(UnsizedRV):
    """Its one parameter makes the variables that it records precede it in any copy of the model."""

    name = "MixtureState"
    _print_name = ("MixtureState", "\\operatorname{MixtureState}")

    def draw(self, rng: np.random.Generator, *params: Any) -> np.ndarray:
        # Two equal entries tell a draw from the prior apart from a sampler's noise.
        value = rng.standard_normal(self.n)
        value[0] = value[1]
        return value


def create_state_variable(row_count: int, width: int, parents: list[Tensor]) -> Tensor:
    """Return a state variable for rows that depend on the free variables `parents`."""
    op = StateRV(signature=f"()->({HEADER_SIZE + row_count * (1 + width)})", dtype=pytensor.config.floatX)
    return op.create_output(IsFromTrace()(*parents))


def append_rows(header: Tensor, labels: Tensor, x: Tensor) -> Tensor:
    """Return the value of a state, given a state variable that was created with no rows."""
    return pt.concatenate([header, pt.concatenate([labels[:, None], x], axis=1).ravel()])


def is_state_variable(variable: Tensor) -> bool:
    """Return whether the variable is the state of a collapsed mixture."""
    return variable.owner is not None and isinstance(variable.owner.op, StateRV)


@_logprob.register(StateRV)
def _compute_logp(op: StateRV, values: Any, *inputs: Any, **kwargs: Any) -> Tensor:
    value = values[0]
    return pt.switch(value[0] < _STATUS_UNIT, -pt.sum(value**2 + np.log(2 * np.pi)) / 2, 0.0)


@_support_point.register(StateRV)
def _get_support_point(op: StateRV, rv: Tensor, *inputs: Any) -> Tensor:
    return pt.zeros(op.n)
