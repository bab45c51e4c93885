"""Tables in which most numeric columns are cut off at a limit."""

import numpy as np
import pandas as pd
import pytest

import crp_pymc as crp

# Some rows are at the limit in every column.
pytestmark = pytest.mark.filterwarnings("ignore:.*exact copies:crp_pymc.DataWarning")


def make_values(column_count=24, row_count=400):
    rng = np.random.default_rng(0)
    return rng.normal(rng.normal(size=(row_count, 1)), size=(row_count, column_count))


@pytest.mark.parametrize(
    "clip",
    [lambda x: np.maximum(x, 0), lambda x: 1e9 * np.minimum(x, 1), lambda x: np.clip(5 * x, 0, 14).round()],
    ids=["lower limit", "upper limit", "15 levels"],
)
def test_many_clipped_columns_are_continuous_under_the_factor_model(clip):
    x = clip(make_values())
    problem = crp.MixtureModel(np.c_[x, x[:, 0] == x[:, 1]]).problem
    assert (problem.d, problem.discrete, problem.base.kind) == (25, None, "factor")
    assert not np.isnan(problem.values).any()


def test_text_and_stated_types_are_kept():
    frame = pd.DataFrame(np.maximum(make_values(), 0)).add_prefix("x")
    frame = frame.assign(site=np.resize(["a", "b"], 400), batch=np.arange(400) % 3)
    types = crp.MixtureModel(frame, column_types={"batch": "categorical"}).column_types
    assert [types[name] for name in ("x0", "site", "batch")] == ["continuous", "categorical", "categorical"]


@pytest.mark.parametrize(
    "x",
    [
        np.maximum(make_values(20), 0),
        np.maximum(make_values(50), np.where(np.arange(50) < 24, 0, -np.inf)),
        (10 + make_values()) * (np.random.default_rng(1).random((400, 24)) > 0.3),
        np.where(np.random.default_rng(1).random((400, 24)) > 0.3, make_values(), 0),
    ],
    ids=["20 columns", "a minority", "distant zeros", "filled-in means"],
)
def test_other_tables_keep_their_point_masses(x):
    np.testing.assert_array_equal(np.isnan(crp.MixtureModel(x).problem.values), x == 0)
