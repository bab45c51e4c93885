"""Parameter grids of long tests."""

from itertools import product

import pytest


def create_grid(*axes):
    """Return every combination. All but a third, spread evenly over each axis, are `exhaustive`."""
    return [
        pytest.param(
            *(value for _, value in cell),
            marks=[pytest.mark.exhaustive] if sum(index for index, _ in cell) % 3 else [],
        )
        for cell in product(*map(enumerate, axes))
    ]
