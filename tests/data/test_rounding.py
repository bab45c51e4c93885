import numpy as np
import pytest

from crp_pymc.data.rounding import infer_rounding_steps

RNG = np.random.default_rng(0)
NORMAL, OTHER, UNIFORM = RNG.normal(size=500), RNG.normal(size=500), RNG.random(500)


def infer_step(cells, weights=None):
    spread = np.std(cells)
    return infer_rounding_steps((cells[:, None] - np.mean(cells)) / spread, weights)[0] * spread


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (NORMAL, 0),
        (2.54 * (3 * NORMAL).round(), 2.54),
        (np.append((1.5 * NORMAL).round(), [0.5, 0.5, -1.4]), 1),
        (np.where(UNIFORM < 0.5, (4 * NORMAL).round() / 2, (2 * NORMAL).round(1)), 0.1),
        ((70 + 10 * NORMAL + 0.3 * OTHER).round(1) - (70 + 10 * NORMAL).round(1), 0.1),
        (np.repeat(2.0 ** np.arange(7), [200, 20, 10, 10, 10, 20, 200]), 0.1),
        (np.repeat([1.0, 7.3], 500), 0.63),
    ],
    ids=["exact", "inches", "off-grid values", "heaped", "differences", "doses", "separate points"],
)
def test_the_step_is_the_spacing_of_the_grid(cells, expected):
    assert infer_step(cells) == pytest.approx(expected, rel=1e-6)


def test_the_step_of_an_uneven_grid_covers_most_gaps():
    cells = np.log1p(np.random.default_rng(0).poisson(6, 500))
    assert np.median(np.diff(np.unique(cells))) < infer_step(cells) <= 1.5 * np.std(cells)


def test_a_fine_grid_is_negligible():
    assert not infer_rounding_steps(np.column_stack([NORMAL, OTHER]).round(2)).any()


def test_weights_count_as_repeated_rows():
    cells, weights = np.arange(10.0), np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
    assert infer_step(cells) == 0
    assert infer_step(cells, weights) == pytest.approx(infer_step(np.repeat(cells, weights)))
