import pytest
from numba.core.errors import TypingError

from crp_pymc._numba.jit import inline, inner, kernel, lazy


@inner
def double(x):
    return 2 * x


@inner
def double_in_dead_code(x):
    return double(x) if x != x else x


@inline
def double_and_increment(x):
    return double(x) + 1


@kernel
def call_both(x):
    return double_in_dead_code(x) + double_and_increment(x)


def test_a_function_whose_first_call_is_dead_code_is_linked():
    assert call_both(3) == 10


@lazy
def halve_even(x) -> int:
    if x % 2:
        raise ValueError("x is odd")
    return x // 2


@lazy
def fail_to_compile(x) -> float:
    return x.missing_attribute


@kernel
def call_lazy_function(x):
    return halve_even(x) if x >= 0 else fail_to_compile(x)


def test_a_lazy_function_is_compiled_only_when_it_is_called():
    assert call_lazy_function(6) == 3
    for _ in range(2):
        with pytest.raises(TypingError, match="missing_attribute"):
            call_lazy_function(-1)


def test_a_lazy_function_propagates_its_exception():
    with pytest.raises(ValueError, match="x is odd"):
        call_lazy_function(3)
