"""The exponential and the logarithm of lanes, accurate to about 1e-15."""

import math
from typing import Any

from crp_pymc._numba.jit import inline
from crp_pymc._numba.simd import binary_exponent, binary_mantissa, maximum, power_of_two

LOG_2 = math.log(2)
# A finite substitute for log(0): unlike -inf it can be subtracted from itself.
LOG_ZERO = -1e300

_ROUNDING_CONSTANT = 1.5 * 2**52
_E2, _E3, _E4, _E5, _E6, _E7, _E8, _E9, _E10, _E11 = (1 / math.factorial(i) for i in range(2, 12))


@inline
def exp(x: Any) -> Any:
    """Return exp(x) for x < 700. Below -600 it gives exp(-600), which avoids slow subnormals."""
    x = maximum(x, -600.0)
    shifted = x * (1 / LOG_2) + _ROUNDING_CONSTANT
    r = x - (shifted - _ROUNDING_CONSTANT) * LOG_2
    r2 = r * r
    r4 = r2 * r2
    # Taylor series in Estrin's scheme, which shortens the dependency chain.
    low = (1.0 + r) + r2 * (_E2 + r * _E3)
    middle = (_E4 + r * _E5) + r2 * (_E6 + r * _E7)
    high = (_E8 + r * _E9) + r2 * (_E10 + r * _E11)
    return (low + r4 * (middle + r4 * high)) * power_of_two(shifted)


@inline
def log(x: Any) -> Any:
    """Return log(x) for positive x, by the series of 2 atanh((m - 1) / (m + 1)) on its mantissa m."""
    m = binary_mantissa(x)
    s = (m - 1.0) / (m + 1.0)
    s2 = s * s
    s4 = s2 * s2
    s8 = s4 * s4
    low = (2.0 + s2 * (2 / 3)) + s4 * (2 / 5 + s2 * (2 / 7))
    high = (2 / 9 + s2 * (2 / 11)) + s4 * (2 / 13 + s2 * (2 / 15)) + s8 * (2 / 17)
    return binary_exponent(x) * LOG_2 + s * (low + s8 * high)
