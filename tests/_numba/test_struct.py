import sys
from dataclasses import dataclass

import numpy as np
import pytest
from numba.core.errors import NumbaError

from crp_pymc._numba.jit import inline, inner, kernel
from crp_pymc._numba.struct import Struct


@dataclass(eq=False)
class Accumulator(Struct):
    values: np.ndarray
    count: int = 0
    total: float = 0.0
    is_full: bool = False

    @inner
    def append(self, value):
        self.values[self.count] = value
        self.count += 1
        self.total += value
        self.is_full = self.count == len(self.values)


@dataclass(eq=False)
class SquaringAccumulator(Accumulator):
    @inline
    def append(self, value):
        self.total += value * value


@dataclass(eq=False)
class Owner(Struct):
    accumulator: Accumulator


@kernel
def append_range(owner, stop):
    for value in range(stop):
        owner.accumulator.append(value)


def test_scalar_fields_of_a_nested_struct_are_written_back():
    accumulator = Accumulator(np.zeros(4))
    append_range(Owner(accumulator), 4)
    assert (accumulator.count, accumulator.total, accumulator.is_full) == (4, 6.0, True)
    assert accumulator.values.tolist() == [0, 1, 2, 3]


def test_fields_of_another_dtype_or_layout_get_another_type():
    for values in (np.zeros(4), np.zeros(4, np.int32), np.zeros(8)[::2]):
        append_range(Owner(Accumulator(values)), 4)
        assert values.tolist() == [0, 1, 2, 3]


def test_a_subclass_overrides_a_method():
    accumulator = SquaringAccumulator(np.zeros(4))
    append_range(Owner(accumulator), 4)
    assert (accumulator.count, accumulator.total) == (0, 14.0)


def test_a_call_leaks_no_reference():
    owner = Owner(Accumulator(np.zeros(4)))
    append_range(owner, 0)
    objects = owner, owner.accumulator, owner.accumulator.values, owner.__dict__
    before = list(map(sys.getrefcount, objects))
    append_range(owner, 1)
    assert list(map(sys.getrefcount, objects)) == before


def test_an_array_field_cannot_be_replaced():
    @kernel
    def replace_values(accumulator, values):
        accumulator.values = values

    with pytest.raises((TypeError, NumbaError), match="only to a scalar field"):
        replace_values(Accumulator(np.zeros(1)), np.ones(1))
